"""Runs a query's kernel on the live index. Callers hold the state's lock."""

import struct
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from toprecs.state.index.levels import levels
from toprecs.state.kernels.intrinsics import Box, boxed
from toprecs.state.kernels.jit import Array
from toprecs.state.parameters import size_in_bytes
from toprecs.state.state import State
from toprecs.stream.errors import InvalidInput
from toprecs.stream.logins import MAX_K, Login
from toprecs.topk.baselines import (
    CLASSIC_CANDIDATES,
    CLASSIC_RATED,
    NAIVE_2,
    SortedLists,
    nothing_seen,
    read_sorted,
    sorted_lists,
)
from toprecs.topk.direct import first_open, mark_open, neighbours_of, score_each, trend_factors
from toprecs.topk.many import two_phase_for_each
from toprecs.topk.predict import predicted_rating
from toprecs.topk.probe import two_phase_ranking
from toprecs.topk.probe_rating import two_phase_rating
from toprecs.topk.query import EVERYTHING, NO_ITEMS, Filters, Query
from toprecs.topk.work import FOUND, REASONS, RECOMMEND, RUN, VISITOR, seat_visitor, work_for

_SORTED_ACCESS = {
    "naive-2": NAIVE_2,
    "classic-rated": CLASSIC_RATED,
    "classic-candidates": CLASSIC_CANDIDATES,
}
ALGORITHMS = ("two-phase", "naive-1", *_SORTED_ACCESS)
BY_COST = -1.0

Row = tuple[float, int, int, int, int]
"""A `FOUND` record: a score, an item, and three reasons padded with -1."""
_unpack_rows = struct.Struct(f"d{1 + REASONS}i").iter_unpack


class Found(NamedTuple):
    """Items, best first; a search's are good until the next. `because` is padded with -1."""

    items: Array
    scores: Array
    because: Array

    def rows(self) -> Iterable[Row]:
        return zip(self.scores.tolist(), self.items.tolist(), *self.because.T.tolist(), strict=True)


class Effort(NamedTuple):
    """What the last search took."""

    entries_read: int
    rows_read: int
    finished: int
    threshold: float


class Search:
    def __init__(self, state: State) -> None:
        self._state = state
        self._filters = Filters(state)
        self._ready_for: weakref.ref[Box] | None = None
        self._sorted: tuple[object, SortedLists] | None = None

    def query(self, login: Login) -> Query:
        return Query(self._state, login, self._filters.allowed(login))

    def top(
        self, query: Query, count: int, algorithm: str = "two-phase", threshold: float = BY_COST
    ) -> Found:
        """The exact best. `threshold` overrides the probe's own choice, to measure its cost."""
        return self._found(self._explore(query, count, algorithm, threshold))

    def top_rows(self, query: Query, count: int, algorithm: str) -> Iterable[Row]:
        """`top`, without the cost of arrays."""
        size = self._explore(query, count, algorithm, BY_COST)
        return _unpack_rows(self._result_bytes[: size * FOUND.itemsize])

    def top_of_each(self, queries: list[Query], count: int) -> list[list[Row]]:
        """`top_rows` under the `ranking` objective, for stored users who set no filter."""
        index, work, _ = self._prepare(queries[0])
        users, mask = np.array([query.number for query in queries]), queries[0].allowed.mask
        found, sizes = np.empty((len(users), count), FOUND), np.empty_like(users)
        two_phase_for_each(index, work, users, count, mask, NO_ITEMS, BY_COST, found, sizes)
        return [
            list(_unpack_rows(hits[:size].data)) for hits, size in zip(found, sizes, strict=True)
        ]

    def effort(self) -> Effort:
        run = self._work.run[0] if self._ready_for else np.zeros(1, RUN)[0]
        return Effort(*(run[field].item() for field in Effort._fields))

    def eligible(self, query: Query, items: Array) -> Array:
        """Which items are rated by someone, but not in this profile, nor hidden or filtered out."""
        eligible = np.empty(len(items), np.bool_)
        mark_open(*self._prepare(query), query.allowed.mask, query.excluded, items, eligible)
        return eligible

    def boosts(self, items: Array) -> Array:
        """The items' trend factors."""
        factors = np.empty(len(items))
        trend_factors(self._state.memory.box, items.astype(np.int32), factors)
        return factors

    def trending(self, query: Query, count: int, taken: Array) -> Found:
        """The hottest eligible items besides those taken, scored by their heat."""
        memory, few = self._state.memory, query.allowed.items
        index, trending = memory.index, memory.trending
        blocked = np.concatenate([query.excluded, taken]) if len(taken) else query.excluded
        task = *self._prepare(query), count, query.allowed.mask, blocked
        size = first_open(*task, trending.leaders(index))
        if size < count and not trending.is_whole:
            items = self._every_item() if few is None else few
            enough = count + len(blocked) + len(query.items)
            size = first_open(*task, trending.hottest_of(index, items, enough))
        return self._found(size)

    def predict(self, query: Query, item: str) -> float:
        """The rating that the profile's owner would give."""
        number = self._state.items.index.get(item)
        neighbours, similarities = np.empty(len(query.items), np.int32), np.empty(len(query.items))
        size = 0
        if number is not None:
            task = *self._prepare(query), number, EVERYTHING.mask, NO_ITEMS
            size = neighbours_of(*task, neighbours, similarities)
        index = self._state.memory.index
        return predicted_rating(index, query, number, neighbours[:size], similarities[:size])

    def warm_up(self) -> None:
        """Run each kernel that a login can need."""
        query = Query(self._state, Login(profile={}), EVERYTHING)
        task = *self._prepare(query), RECOMMEND, 1, EVERYTHING.mask, NO_ITEMS
        score_each(*task, NO_ITEMS, True)
        if self._state.memory.index.rules.pearson:
            two_phase_rating(*task, BY_COST)
        else:
            two_phase_ranking(*task, BY_COST)
            self.top_of_each([query], 1)
        levels(query.weights, self._state.scale, False)
        self.trending(query, 1, NO_ITEMS)
        self.eligible(query, NO_ITEMS)

    def _explore(self, query: Query, count: int, algorithm: str, threshold: float) -> int:
        memory, few = self._state.memory, query.allowed.items
        task = *self._prepare(query), query.mode, count, query.allowed.mask, query.excluded
        if query.number == VISITOR and not len(query.items) and algorithm in ALGORITHMS:
            return 0
        pearson = memory.index.rules.pearson
        if algorithm != "two-phase":
            return self._baseline(algorithm, query, task)
        if few is not None and len(few) <= 100 + 4 * count + self._slots // 50:
            return score_each(*task, few, True)
        return (two_phase_rating if pearson else two_phase_ranking)(*task, threshold)

    def _baseline(self, algorithm: str, query: Query, task: tuple[Any, ...]) -> int:
        state = self._state
        if algorithm not in ALGORITHMS:
            raise InvalidInput(f"no algorithm {algorithm!r}; there are {', '.join(ALGORITHMS)}")
        if algorithm == "naive-1" or not len(query.items):
            return score_each(*task, self._every_item(), False)  # type: ignore[call-arg]
        version = state.events, state.scale
        if not self._sorted or self._sorted[0] != version:
            self._sorted = None
            budget = size_in_bytes(state.parameters.memory)
            self._sorted = version, sorted_lists(state.memory.box, len(state.items), budget)
        seen = nothing_seen(len(state.items), min(state.parameters.neighbours, len(query.items)))
        return read_sorted(*task, _SORTED_ACCESS[algorithm], self._sorted[1], seen)  # type: ignore[call-arg]

    def _every_item(self) -> Array:
        return np.arange(len(self._state.items), dtype=np.int32)

    def _found(self, size: int) -> Found:
        items, scores, because = self._results
        return Found(items[:size], scores[:size], because[:size])

    def _prepare(self, query: Query) -> tuple[Box, Box, int]:
        """The first arguments of every kernel: the index, the working space and the user."""
        memory = self._state.memory
        if not self._ready_for or self._ready_for() is not memory.box:
            self._make_room()
        if query.number == VISITOR:
            rules, rows = memory.index.rules, query.rows
            level = levels(rows.rating, self._state.scale, rules.pearson)
            seat_visitor(self._work_box, rows.item, level, rows.rating, rows.time)
        return memory.box, self._work_box, query.number

    def _make_room(self) -> None:
        memory = self._state.memory
        self._work = work = work_for(memory.index, 2 * MAX_K)
        self._work_box, self._ready_for = boxed(work), weakref.ref(memory.box)
        because = work.found.view(np.int32).reshape(len(work.found), -1)[:, -REASONS:]
        self._results = work.found["item"], work.found["score"], because
        self._result_bytes = work.found.view(np.uint8).data
        self._slots = len(memory.index.head.members)
