"""The store and the memory derived from it. A batch is written first, and only then applied."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from threading import RLock
from typing import NamedTuple, cast

import numpy as np

from toprecs.state.catalogue import Catalogue, TrustGraph
from toprecs.state.ids import Ids, SpelledIds
from toprecs.state.index.arrays import Rules
from toprecs.state.index.build import Columns
from toprecs.state.index.levels import LOVED
from toprecs.state.index.live import Memory, joined
from toprecs.state.index.update import ERASED
from toprecs.state.kernels.jit import Array
from toprecs.state.parameters import DAY, Parameters, size_in_bytes
from toprecs.state.store.log import Batch, Position, Store
from toprecs.stream.errors import InvalidInput, StoreError
from toprecs.stream.events import (
    DEFAULT_SCALE,
    Describe,
    Event,
    Forget,
    Rate,
    Scale,
    Trust,
    Unrate,
    off_scale,
)
from toprecs.stream.ratings import Ratings

_ROWS = Rate, Unrate
MAX_USERS = 2**31 // LOVED**2  # More could overflow a pair's dot product.


class Facts(NamedTuple):
    """What rankers train on: live ratings by user, oldest first, with clicks as the top."""

    ratings: Ratings
    scale: Scale
    tags: dict[str, list[str]]
    trust: list[tuple[str, str, float]]


class State:
    """One thread may write at a time. It holds `lock` while memory changes; so must readers."""

    def __init__(self, store: Store, parameters: Parameters, like: "State | None" = None) -> None:
        """Rebuild memory from the store; given `like`, with that state's numbers for ids."""
        self.store, self.parameters = store, parameters
        self.scale: Scale = parameters.scale or store.scale or DEFAULT_SCALE
        self.users: Ids = like.users if like else Ids()
        self.items: SpelledIds = like.items if like else SpelledIds()
        self.lock, self.events = RLock(), 0
        if store.position and store.scale and self.scale != store.scale:
            raise InvalidInput(
                f"the store follows {store.position.topic} on the scale {store.scale[0]:g} to "
                f"{store.scale[1]:g}, which decided what it rejected; another needs an empty folder"
            )
        self._read_store()
        if parameters.scale not in (None, store.scale) and not store.read_only:
            store.set_scale(self.scale)

    def apply(self, events: Sequence[Event], position: Position | None) -> None:
        """Store checked events in one atomic write, then apply them."""
        ratings = [event for event in events if isinstance(event, _ROWS)]
        others = events if len(ratings) < len(events) else ()
        forgets = [event for event in others if isinstance(event, Forget)]
        notes = [event for event in others if isinstance(event, Describe | Trust)]
        self._commit(Ratings.of(ratings), forgets, notes, position)

    def load(self, ratings: Ratings, notes: list[Describe | Trust]) -> None:
        self._commit(ratings, [], notes, None)

    def set_scale(self, scale: Scale) -> None:
        """Change the scale to one that holds every stored rating."""
        for rows in self.memory.all_rows():
            _check_scale(rows.rating, scale)
        self.store.set_scale(scale)
        if scale != self.scale:
            with self.lock:
                self.scale = scale
                self._read_store()

    def forgotten_at(self, user: str) -> float | None:
        return self._forgotten.get(self._hashed(user)) if self._forgotten else None

    def trusted(self, user: str) -> dict[str, float]:
        return self.trust.trusted(user)

    def facts(self) -> Facts:
        rows = joined(list(self.memory.all_rows(live=True)))
        rows = rows._replace(rating=np.minimum(rows.rating, self.scale[1]))
        trust = [(str(e.user), str(e.trusted), e.weight) for e in self.trust.events() if e.weight]
        ratings = self.named(rows).take(slice(None))
        return Facts(ratings, self.scale, self.catalogue.tags(), trust)

    def named(self, rows: Columns) -> Ratings:
        return Ratings(self.users.names, self.items.names, *rows)

    def snapshot(self) -> Iterator[Batch]:
        """The shortest log that gives this state. It names no user who has nothing left."""
        notes: list[Describe | Trust] = [*self.catalogue.events(), *self.trust.events()]
        yield Batch(forgets=list(self._forgotten.items()), notes=notes)
        for rows in self.memory.all_rows():
            yield Batch(self.named(rows).take(slice(None)))

    def _commit(
        self,
        ratings: Ratings,
        forgets: list[Forget],
        notes: list[Describe | Trust],
        position: Position | None,
    ) -> None:
        if position is None and self.store.position:
            raise StoreError(
                f"the store in {self.store.folder} follows the topic {self.store.position.topic}, "
                "and a local write would part it from the other instances; send it to the topic"
            )

        # 1. Leave out what is forgotten, so that a replay cannot put a purged id back on disk.
        newly: dict[bytes, float] = {}
        for forget in forgets:
            _keep_latest(newly, self._hashed(str(forget.user)), cast(float, forget.time))
        if self._forgotten or newly:
            remembered = ratings.time > self._horizons(ratings.users, newly)[ratings.user]
            ratings = ratings if remembered.all() else ratings.take(remembered)
            notes = [note for note in notes if self._is_remembered(note, newly)]
        if len(self.users) + len(ratings.users) > MAX_USERS:
            self._check_room(ratings.users)

        # 2. One durable write. If it fails, nothing has changed.
        self._compact_if_due()
        scale = self.scale if len(ratings) else self.store.scale
        batch = Batch(ratings, list(newly.items()), notes)
        self.store.append(batch, position, scale)

        # 3. Memory. If that is interrupted, it starts again from the store.
        with self.lock:
            self.events += len(batch)
            try:
                for hashed, time in newly.items():
                    _keep_latest(self._forgotten, hashed, time)
                erased = [
                    self._forget(str(event.user), cast(float, event.time)) for event in forgets
                ]
                self._note(notes)
                self.memory.apply(joined([*erased, self._numbered(ratings)]))
            except BaseException:
                self._read_store()
                raise

    def _read_store(self) -> None:
        self.catalogue, self.trust = Catalogue(self.items), TrustGraph()
        self._forgotten: dict[bytes, float] = {}
        parts, notes = [], []
        for batch in self.store.batches():
            parts.append(self._numbered(batch.ratings))
            notes += batch.notes
            for hashed, time in batch.forgets:
                _keep_latest(self._forgotten, hashed, time)
        rows = joined(parts)
        del parts
        noted = (cast(float, note.time) for note in notes)
        self.latest_at_start = max(rows.time.max(initial=0), *self._forgotten.values(), *noted, 0.0)
        if self._forgotten:
            remembered = rows.time > self._horizons(self.users.names, {})[rows.user]
            rows = Columns(*(column[remembered] for column in rows))
            notes = [note for note in notes if self._is_remembered(note, {})]
        self._note(notes)
        budget = size_in_bytes(self.parameters.memory)
        self.memory = Memory(self._rules(), budget, self.users, self.items, rows)
        if self.scale != self.store.scale:
            for rows in self.memory.all_rows():
                _check_scale(rows.rating, self.scale)

    def _rules(self) -> Rules:
        given = self.parameters
        return Rules(
            pearson=given.objective == "rating",
            neighbours=given.neighbours,
            shrinkage=float(given.shrinkage),
            damping=float(given.damping * LOVED**2),
            decay=0.5 ** (1 / given.recency) if given.recency else 1.0,
            trend=float(given.trend),
            half_life=given.half_life * DAY,
            low=float(self.scale[0]),
            high=float(self.scale[1]),
        )

    def _numbered(self, ratings: Ratings) -> Columns:
        user, item = self.users.number(ratings.users), self.items.number(ratings.items)
        # A read-only or strided column would have the kernels compiled a second time.
        rating, time = (
            np.require(column, float, ["C", "W"]) for column in (ratings.rating, ratings.time)
        )
        return Columns(user[ratings.user], item[ratings.item], rating, time)

    def _note(self, notes: list[Describe | Trust]) -> None:
        if notes:
            self.items.number([str(note.item) for note in notes if isinstance(note, Describe)])
        for note in notes:
            if isinstance(note, Describe):
                self.catalogue.apply(note)
            else:
                self.trust.apply(note)

    def _forget(self, user: str, time: float) -> Columns:
        """Drop a user's trust, and return the rows that erase their ratings."""
        self.trust.forget(user, time)
        rows = self.memory.profile(self.users.index.get(user, len(self.users)), live=False)
        # Newest first, so that no erasure has to close a gap in the profile.
        old = Columns(*(column[rows.time <= time][::-1].copy() for column in rows))
        return old._replace(rating=np.full(len(old.user), ERASED))

    def _hashed(self, user: str) -> bytes:
        return hashlib.blake2b(user.encode(), digest_size=16, key=self.store.salt).digest()

    def _horizons(self, users: list[str], newly: dict[bytes, float]) -> Array:
        """The time up to which each user is forgotten."""
        hashes = map(self._hashed, users)
        times = [max(self._forgotten.get(key, -1.0), newly.get(key, -1.0)) for key in hashes]
        return np.array(times)

    def _is_remembered(self, note: Describe | Trust, newly: dict[bytes, float]) -> bool:
        if isinstance(note, Describe):
            return True
        return bool(note.time > self._horizons([str(note.user), str(note.trusted)], newly).max())

    def _check_room(self, users: list[str]) -> None:
        if len(self.users) + sum(user not in self.users.index for user in users) > MAX_USERS:
            raise InvalidInput(f"one store holds at most {MAX_USERS:,} users")

    def _compact_if_due(self) -> None:
        """Keep the log, and so the time to open it, in proportion to what it holds."""
        store, totals = self.store, self.memory.totals
        held = int(totals["ratings"] + totals["tombstones"])
        held += len(self._forgotten) + self.catalogue.size + self.trust.size
        if store.batch_count > 1000 + held // 200 or store.row_count > 2 * held + 10**5:
            store.rewrite(self.snapshot())


def _keep_latest(times: dict[bytes, float], key: bytes, time: float) -> None:
    times[key] = max(time, times.get(key, -math.inf))


def _check_scale(ratings: Array, scale: Scale) -> None:
    outside = ratings[np.isfinite(ratings) & ((ratings < scale[0]) | (ratings > scale[1]))]
    if len(outside):
        raise InvalidInput(f"the stored {off_scale(outside[0], scale)}")
