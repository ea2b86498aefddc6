"""Runs a query's kernel on the live index.

Any number of threads may search at once, while nothing changes the index.
"""

import struct
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np

from toprecs.state.catalogue import Catalogue
from toprecs.state.columns import Numbers
from toprecs.state.ids import SpelledIds
from toprecs.state.index.levels import liking
from toprecs.state.index.live import Memory
from toprecs.state.kernels.intrinsics import Box, boxed
from toprecs.state.kernels.jit import Array
from toprecs.state.parameters import size_in_bytes
from toprecs.state.state import State
from toprecs.stream.errors import InvalidInput
from toprecs.stream.logins import MAX_K, Login
from toprecs.topk.baselines import SORTED_ACCESS, SortedLists, nothing_seen, read_sorted, sort_lists
from toprecs.topk.best import best_open
from toprecs.topk.direct import first_open, neighbours_of, score_each, trend_factors, which_are_open
from toprecs.topk.filters import Filters
from toprecs.topk.login import write_visitor
from toprecs.topk.newest import newest_unrated
from toprecs.topk.predict import predicted_rating
from toprecs.topk.probe import two_phase_ranking
from toprecs.topk.query import EVERYTHING, NO_ITEMS, Allowed, Query
from toprecs.topk.rating.probe import two_phase_rating
from toprecs.topk.workspace import (
    EFFORT,
    HIT,
    REASONS,
    RECOMMEND,
    VISITOR,
    Workspace,
    workspace_for,
)

ALGORITHMS = ("two-phase", "naive-1", *SORTED_ACCESS)
BY_COST = -1.0

Row = tuple[float, int, int, int, int]
"""A `HIT` record: a score, an item, and three reasons padded with -1."""
_Task = tuple[Box, Box, int, int, int, Array, Array, bool]  # a search kernel's first arguments
_unpack_rows = struct.Struct(f"d{1 + REASONS}i").iter_unpack


class Found(NamedTuple):
    """Items, best first; good until the thread's next search. `because` is padded with -1."""

    items: Array
    scores: Array
    because: Array

    def rows(self) -> Iterable[Row]:
        return zip(self.scores.tolist(), self.items.tolist(), *self.because.T.tolist(), strict=True)


class Effort(NamedTuple):
    """What the last search took."""

    entries_read: int
    rows_read: int
    scored: int
    threshold: float


class _ThreadSpace:
    """One thread's workspace for one index, in the forms that kernels and callers need."""

    def __init__(self, index_box: Box, work: Workspace) -> None:
        self.work, self.box, self.index_box = work, boxed(work), weakref.ref(index_box)
        heap = work.hits.heap
        because = heap.view(np.int32).reshape(len(heap), -1)[:, -REASONS:]
        self.hits, self.hit_bytes = (heap["item"], heap["score"], because), heap.view(np.uint8).data
        self.catalogue_version = -1

    def found(self, size: int) -> Found:
        items, scores, because = self.hits
        return Found(items[:size], scores[:size], because[:size])


class Searched(Protocol):
    @property
    def memory(self) -> Memory: ...
    @property
    def items(self) -> SpelledIds: ...
    @property
    def catalogue(self) -> Catalogue: ...


class IndexSearch:
    """The searches that need no history, so that they also run on a replay of the past."""

    def __init__(self, state: Searched) -> None:
        self._state = state
        self._thread = threading.local()
        self._effort = np.zeros(1, EFFORT)

    def top(
        self, query: Query, count: int, algorithm: str = "two-phase", threshold: float = BY_COST
    ) -> Found:
        """The exact best. `threshold` overrides the probe's own choice, to measure its cost."""
        space = self._space()
        return space.found(self._search(space, query, count, algorithm, threshold))

    def top_rows(self, query: Query, count: int, algorithm: str) -> Iterable[Row]:
        """`top`, without the cost of arrays."""
        space = self._space()
        size = self._search(space, query, count, algorithm, BY_COST)
        return _unpack_rows(space.hit_bytes[: size * HIT.itemsize])

    def top_for_visitor(self, allowed: Allowed, excluded: Array, count: int) -> int:
        """`top` for kernels, which write the workspace's visitor and read so many of its hits."""
        space = self._space()
        boxes, self._effort = (self._state.memory.box, space.box), space.work.effort
        task = *boxes, VISITOR, RECOMMEND, count, allowed.mask, excluded, False
        return self._two_phase(task, allowed, count, BY_COST)

    def workspace_box(self) -> Box:
        return self._space().box

    def effort(self) -> Effort:
        return Effort(*self._effort[0].item())

    def workspace(self) -> Workspace:
        """This thread's, as its last search left it."""
        return self._space().work

    def hidden(self, items: Array) -> Array:
        """Which of these items are hidden."""
        hidden: Array = self._space().work.hits.hidden.take(items)
        return hidden

    def eligible(self, query: Query, items: Array) -> Array:
        """Which items are candidates for this query, and rated by someone."""
        eligible = np.empty(len(items), np.bool_)
        filters = query.allowed.mask, query.excluded, query.repeats
        which_are_open(*self._arguments(self._space(), query), *filters, items, eligible)
        return eligible

    def boosts(self, items: Array) -> Array:
        """The items' trend factors."""
        factors = np.empty(len(items))
        trend_factors(self._state.memory.box, items.astype(np.int32), factors)
        return factors

    def trending(self, query: Query, count: int, taken: Array) -> Found:
        """The hottest eligible items besides those taken, scored by their heat."""
        memory, space = self._state.memory, self._space()
        index, trending = memory.index, memory.trending
        closed = np.concatenate([query.excluded, taken]) if len(taken) else query.excluded
        task = *self._arguments(space, query), query.allowed.mask, closed, query.repeats, count
        size = first_open(*task, trending.leaders(index))
        if size < count and not trending.is_whole:
            items = self._every_item() if (few := query.allowed.items) is None else few
            enough = count + len(closed) + len(query.items)
            size = first_open(*task, trending.hottest_of(index, items, enough))
        return space.found(size)

    def run(self, kernel: Callable[..., int], query: Query, count: int, *more: Any) -> Found:
        """The hits of a kernel that takes a query's candidates, k, and then `more`."""
        space, filters = self._space(), (query.allowed.mask, query.excluded, query.repeats)
        return space.found(kernel(*self._arguments(space, query), *filters, count, *more))

    def best(self, query: Query, items: Array, scores: Array, count: int) -> Found:
        """The eligible ones of these items that have the highest scores."""
        space, filters = self._space(), (query.allowed.mask, query.excluded, query.repeats)
        return space.found(
            best_open(*self._arguments(space, query), *filters, count, items, scores)
        )

    def _search(
        self, space: _ThreadSpace, query: Query, count: int, algorithm: str, threshold: float
    ) -> int:
        allowed = query.allowed
        if query.number == VISITOR and not len(query.items) and algorithm in ALGORITHMS:
            return 0
        filters = allowed.mask, query.excluded, query.repeats
        task = *self._arguments(space, query), query.mode, count, *filters
        self._effort = space.work.effort
        if algorithm != "two-phase":
            return self._baseline(algorithm, query, task)
        return self._two_phase(task, allowed, count, threshold)

    def _two_phase(self, task: _Task, allowed: Allowed, count: int, threshold: float) -> int:
        index = self._state.memory.index
        # A probe costs about as much as scoring this many candidates.
        are_few = allowed.size <= 100 + 4 * count + len(index.head.members) // 50
        if are_few and (few := allowed.items) is not None:
            return score_each(*task, few, True)
        return (two_phase_rating if index.rules.pearson else two_phase_ranking)(*task, threshold)

    def _baseline(self, algorithm: str, query: Query, task: tuple[Any, ...]) -> int:
        raise InvalidInput(f"no algorithm {algorithm!r}; there are {', '.join(ALGORITHMS)}")

    def _every_item(self) -> Array:
        return np.arange(len(self._state.items), dtype=np.int32)

    def _arguments(self, space: _ThreadSpace, query: Query) -> tuple[Box, Box, int]:
        """The first of every kernel: the index, the workspace and the user."""
        memory = self._state.memory
        if query.number == VISITOR:
            rows = query.rows
            write_visitor(memory.box, space.box, rows.item, rows.rating, rows.time)
        return memory.box, space.box, query.number

    def _space(self) -> _ThreadSpace:
        memory, catalogue = self._state.memory, self._state.catalogue
        space: _ThreadSpace | None = getattr(self._thread, "space", None)
        if space is None or space.index_box() is not memory.box:
            work = workspace_for(memory.index, 2 * MAX_K)
            self._thread.space = space = _ThreadSpace(memory.box, work)
        if space.catalogue_version != catalogue.version:
            hidden = space.work.hits.hidden  # Where it is longer, nothing was ever hidden.
            hidden[: len(catalogue.is_hidden)] = catalogue.is_hidden[: len(hidden)]
            space.catalogue_version = catalogue.version
        return space


class Search(IndexSearch):
    """Every search of a store, for its logins."""

    _state: State

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.filters = Filters(state)
        self._sorted: tuple[object, SortedLists] | None = None

    def query(self, login: Login) -> Query:
        return Query(self._state, login, self.filters.allowed(login))

    def newest(self, query: Query, count: int) -> Found:
        """The eligible items that are described and have no events, the latest described first."""
        query = query.narrowed(query.allowed, query.visit.item)
        return self.run(newest_unrated, query, count, self._state.catalogue.described_at)

    def predict(self, query: Query, item: str) -> float:
        """The rating that the profile's owner would give."""
        number = self._state.items.index.get(item)
        neighbours, similarities = np.empty(len(query.items), np.int32), np.empty(len(query.items))
        size = 0
        if number is not None:
            task = *self._arguments(self._space(), query), number, EVERYTHING.mask, NO_ITEMS
            size = neighbours_of(*task, neighbours, similarities)
        index = self._state.memory.index
        return predicted_rating(index, query, number, neighbours[:size], similarities[:size])

    def warm_up(self) -> None:
        """Run each kernel that a login can need."""
        query = Query(self._state, Login(profile={}), EVERYTHING)
        task = (
            *self._arguments(self._space(), query),
            RECOMMEND,
            1,
            EVERYTHING.mask,
            NO_ITEMS,
            False,
        )
        score_each(*task, NO_ITEMS, True)
        pearson = self._state.memory.index.rules.pearson
        (two_phase_rating if pearson else two_phase_ranking)(*task, BY_COST)
        liking(query.weights, self._state.scale)
        self.trending(query, 1, NO_ITEMS)
        self.eligible(query, NO_ITEMS)
        self.newest(query, 1)
        Numbers(()).between(0.0, 0.0, 1)

    def _baseline(self, algorithm: str, query: Query, task: tuple[Any, ...]) -> int:
        state = self._state
        if algorithm not in ALGORITHMS:
            return super()._baseline(algorithm, query, task)
        if algorithm == "naive-1" or not len(query.items):
            return score_each(*task, self._every_item(), False)  # type: ignore[call-arg]
        version, held = (state.events, state.scale), self._sorted
        if not held or held[0] != version:
            self._sorted = held = None  # Two sets of lists would not fit the budget.
            budget = size_in_bytes(state.parameters.memory)
            lists = sort_lists(state.memory.index, state.memory.box, budget)
            self._sorted = held = version, lists
        seen = nothing_seen(len(state.items), min(state.parameters.neighbours, len(query.items)))
        return read_sorted(*task, SORTED_ACCESS[algorithm], held[1], seen)  # type: ignore[call-arg]
