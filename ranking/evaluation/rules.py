"""The one-line rules that a recommender has to beat."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from toprecs.ranking.evaluation.timeline import Timeline
from toprecs.state.kernels.jit import Array

HOUR, DAY = 3600.0, 86_400.0


class Ask(NamedTuple):
    """A login, and when it comes."""

    user: str
    k: int
    repeats: bool
    time: float


class Past:
    """Counts of the events that have been fed so far."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline, self._items = timeline, timeline.rows.items
        self._fed = np.zeros(len(timeline), np.bool_)
        self._end = 0
        self._totals = np.zeros(len(self._items), np.int64)
        self._own: dict[str, Counter[str]] = defaultdict(Counter)
        """Each user's items, the latest last."""
        self._judged: dict[str, set[str]] = defaultdict(set)
        self._windows: dict[float, tuple[int, Array]] = {}
        self._best: dict[float | None, list[str]] = {}

    def feed(self, chosen: Array) -> None:
        """Take more rows, by their rising numbers."""
        timeline, rows = self._timeline, self._timeline.rows
        counted = chosen[timeline.shows_interest[chosen]]
        self._fed[counted], self._end = True, int(chosen[-1]) + 1
        for counts in (self._totals, *(counts for _, counts in self._windows.values())):
            np.add.at(counts, rows.item[counted], 1)
        self._best.clear()
        for user, item in zip(
            rows.user[counted].tolist(), rows.item[counted].tolist(), strict=True
        ):
            own, name = self._own[rows.users[user]], self._items[item]
            own[name] = own.pop(name, 0) + 1
        for row in chosen[timeline.is_verdict[chosen]].tolist():
            self._judged[rows.users[rows.user[row]]].add(self._items[rows.item[row]])

    def barred(self, ask: Ask) -> set[str]:
        """The items that the login may not bring."""
        return self._judged[ask.user].union(() if ask.repeats else self._own[ask.user])

    def popular(self, ask: Ask, window: float | None = None) -> list[str]:
        """The most acted on, ever or in the last seconds. All-time counts break ties."""
        barred = self.barred(ask)
        counts = self._totals if window is None else self._recent(window, ask.time)
        needed = min(ask.k + len(barred), len(counts))
        if len(self._best.get(window, ())) < needed:
            scores = counts * (self._end + 1) + self._totals
            best = np.argpartition(-scores, needed - 1)[:needed]
            best = best[np.lexsort((best, -scores[best]))]
            self._best[window] = [self._items[item] for item in best[scores[best] > 0].tolist()]
        return list(islice((item for item in self._best[window] if item not in barred), ask.k))

    def own(self, ask: Ask, by_count: bool) -> list[str]:
        """The user's own items, the latest or the most frequent first; then popular ones."""
        own, barred = self._own[ask.user], self._judged[ask.user]
        items = [item for item in reversed(own) if item not in barred]
        if by_count:
            items.sort(key=own.__getitem__, reverse=True)
        return list(dict.fromkeys(chain(items[: ask.k], self.popular(ask))))

    def _recent(self, window: float, now: float) -> Array:
        """A window only moves forward, so each event enters and leaves it once."""
        rows = self._timeline.rows
        start, counts = self._windows.get(window) or (0, self._totals.copy())
        new_start = max(start, min(int(np.searchsorted(rows.time, now - window)), self._end))
        if new_start > start:
            np.subtract.at(counts, rows.item[start:new_start][self._fed[start:new_start]], 1)
            self._best.pop(window, None)
        self._windows[window] = new_start, counts
        return counts


class Rule(NamedTuple):
    """A contender that needs no training. One `for_repeats` has nothing to say without them."""

    recommend: Callable[[Ask], Iterable[str]]
    for_repeats: bool = False

    def train(self) -> float:
        return 0.0

    def predict(self, user: str, items: list[str]) -> None:
        return None


def rules(past: Past, *, timed: bool) -> dict[str, Rule]:
    """Each rule by its name. Those that go by the clock need a `timed` split."""
    recent = {
        "popular-hour": Rule(lambda ask: past.popular(ask, HOUR)),
        "popular-day": Rule(lambda ask: past.popular(ask, DAY)),
        "own-recent": Rule(lambda ask: past.own(ask, by_count=False), for_repeats=True),
        "own-frequent": Rule(lambda ask: past.own(ask, by_count=True), for_repeats=True),
    }
    return {"popular": Rule(past.popular), **(recent if timed else {})}
