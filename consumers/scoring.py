"""Scores a sample of arriving events against the lists that their users had just before."""

import logging
import math
import random
import threading
import time
from collections import Counter, deque
from collections.abc import Sequence

from msgspec import Struct

from toprecs.consumers.engine import Engine
from toprecs.ranking.registry import NO_RANKER
from toprecs.stream.events import Event, Rate
from toprecs.stream.logins import Login

LISTS = ("served", "neighbours", "popularity")
K = 10
SHARE = 0.02
WINDOW = 1000  # scored events that a rate is taken over
BURST = 0.05  # seconds that may be saved up, and so about the longest that one batch is delayed
POINTS = 240
_LONGEST_PAUSE = 20.0  # seconds, after an error or a stall such as compiling
_TRIES = 100  # events of one batch
_FIRST_STEP, _LAST_STEP = 2.0, 2048.0  # seconds between the curve's points

_log = logging.getLogger("toprecs")


class Point(Struct):
    """By kind of list: the share of the last `events` that it held, and of all items."""

    time: float
    events: int
    hit_rate: dict[str, float]
    coverage: dict[str, float]


class Quality(Struct):
    """How often a top `k` held the user's next item. `scored` and `hits` count from the start."""

    k: int
    share: float
    scored: int
    hits: dict[str, int]
    curve: list[Point]


class Scorer:
    """Spends at most `share` of the time that passes. It keeps no user's id."""

    def __init__(self, engine: Engine, share: float) -> None:
        self._engine, self._share = engine, share
        self.is_on = False
        """Off until the kernels are compiled."""
        self._credit, self._credited_at = BURST, time.perf_counter()
        self._busy = threading.Lock()
        self._window: deque[list[tuple[bool, list[str]]]] = deque()
        self._recent_hits: Counter[str] = Counter()
        self._shown: dict[str, Counter[str]] = {name: Counter() for name in LISTS}
        self._step = _FIRST_STEP
        self.quality = Quality(K, share, 0, dict.fromkeys(LISTS, 0), [])
        """Replaced and never changed, so that any thread may read it."""

    def before(self, events: Sequence[Event]) -> None:
        """Call it with a batch that is about to be applied."""
        if not (self.is_on and self._share and self._busy.acquire(blocking=False)):
            return
        try:
            now = time.perf_counter()
            credit = max(self._credit, -_LONGEST_PAUSE * self._share)
            self._credit = min(BURST, credit + self._share * (now - self._credited_at))
            self._credited_at = now
            tries = min(len(events), _TRIES) if self._credit > 0 else 0
            for place in random.sample(range(len(events)), tries):
                if self._credit > 0 and isinstance(event := events[place], Rate):
                    # A wait for the lock is not charged, since the batch would wait anyway.
                    with self._engine.lookup.at_one_moment():
                        started = time.perf_counter()
                        self._score(event)
                        self._credit -= time.perf_counter() - started
        except Exception:  # A measurement must never cost an event.
            _log.exception("an event could not be scored")
            self._credit = -math.inf
        finally:
            self._busy.release()

    def _score(self, event: Rate) -> None:
        engine, user = self._engine, event.user
        if engine.lookup.elsewhere(user):
            return
        if engine.costs.are_costly([Login(user=user)])[0] or not engine.lookup.is_discovery(event):
            return
        answers = (engine.answer(Login(user=user, k=K, ranker=each)) for each in (None, NO_RANKER))
        lists = [[hit.item for hit in answer] for answer in answers]
        lists.append(engine.lookup.trending(user, K))
        if any(lists):
            self._note([(event.item in listed, listed) for listed in lists], engine.lookup.items)

    def _note(self, outcomes: list[tuple[bool, list[str]]], items: int) -> None:
        self._window.append(outcomes)
        self._count(outcomes, 1)
        if len(self._window) > WINDOW:
            self._count(self._window.popleft(), -1)
        old, size = self.quality, len(self._window)
        point = Point(
            time.time(),
            size,
            {name: self._recent_hits[name] / size for name in LISTS},
            {name: len(self._shown[name]) / items for name in LISTS},
        )
        hits = {name: old.hits[name] + hit for name, (hit, _) in zip(LISTS, outcomes, strict=True)}
        self.quality = Quality(
            K, self._share, old.scored + 1, hits, self._extended(old.curve, point)
        )

    def _count(self, outcomes: list[tuple[bool, list[str]]], sign: int) -> None:
        for name, (hit, listed) in zip(LISTS, outcomes, strict=True):
            self._recent_hits[name] += sign * hit
            shown = self._shown[name]
            for item in listed:
                shown[item] += sign
                if not shown[item]:
                    del shown[item]

    def _extended(self, curve: list[Point], point: Point) -> list[Point]:
        """The last point of each step. Steps double as the curve fills, until it spans days."""
        if curve and curve[-1].time // self._step == point.time // self._step:
            return [*curve[:-1], point]
        if len(curve) >= POINTS and self._step < _LAST_STEP:
            self._step *= 2
            return list({each.time // self._step: each for each in (*curve, point)}.values())
        return [*curve[1 - POINTS :], point]
