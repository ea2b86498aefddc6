"""A login in the index's terms: whose profile, and which items are candidates."""

import sys
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

import numpy as np

from toprecs.state.index.build import Columns
from toprecs.state.index.levels import LOVED, liked_level
from toprecs.state.index.live import NO_ROWS, joined
from toprecs.state.kernels.jit import Array, kernel
from toprecs.state.state import State
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import off_scale
from toprecs.stream.logins import Login
from toprecs.stream.ratings import CLICK
from toprecs.topk.workspace import RECOMMEND, SIMILAR, VISITOR

Value = TypeVar("Value")

NO_ITEMS = np.zeros(0, np.int32)
_VISIT_STEP = 1e-3  # seconds


class Allowed:
    """The items that filters leave, as a mask and as a list. An empty mask leaves them all.

    A mask is longer than there are items, and `size` counts what it leaves.
    """

    def __init__(self, mask: Array, items: Array | None = None, size: int | None = None) -> None:
        self.mask, self._items = mask, items
        if size is None:
            size = int(np.count_nonzero(mask)) if items is None else len(items)
        self.size = size

    @property
    def is_open(self) -> bool:
        """Whether it only takes items away. Its `size` then counts the mask's spare places too."""
        return not len(self.mask) or self.mask.item(-1)

    @property
    def items(self) -> Array | None:
        """None for an empty mask. Listing many takes longer than a search, so see `size` first."""
        if self._items is None and len(self.mask):
            self._items = np.flatnonzero(self.mask[:-1]).astype(np.int32)
        return self._items


EVERYTHING = Allowed(np.zeros(0, np.bool_), size=sys.maxsize)


class _Lazy(Generic[Value]):
    """`cached_property`, without the lock that all instances share in Python 3.11."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute

    def __get__(self, instance: object, _: object) -> Value:
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value


class Query:
    """Good only while the state's lock is held.

    `owner` is the user after merges, and `account` their number in the history, or `VISITOR`.
    `number` is their row of the index; it is `VISITOR` too where the kernels must read `rows`.
    `visit` holds the login's own `profile` or `item`, oldest first, as far as the items are known.
    `left_out` holds the items that the login excludes or has listed already. With `repeats`,
    `excluded` adds the rated and disliked ones.
    """

    def __init__(self, state: State, login: Login, allowed: Allowed) -> None:
        self._state, self.login, self.allowed = state, login, allowed
        self.mode = RECOMMEND if login.item is None else SIMILAR
        repeats = state.parameters.repeats if login.repeats is None else login.repeats
        self.repeats = repeats and self.mode == RECOMMEND
        self.owner = None if login.user is None else state.dataset.owner(login.user)
        self.account = state.users.get(self.owner) if self.owner else VISITOR
        is_visit = login.item is not None or login.profile
        self.visit = self._visit() if is_visit else NO_ROWS
        self.number = (
            VISITOR if is_visit or state.history.is_crawler(self.account) else self.account
        )
        self.left_out = state.items.known(login.exclude) if login.exclude else NO_ITEMS
        if not self.repeats:
            self.excluded = self.left_out

    def narrowed(self, allowed: Allowed, without: Array = NO_ITEMS) -> Self:
        """The same query over fewer candidates."""
        query = object.__new__(type(self))
        vars(query).update(vars(self), allowed=allowed)
        if len(without):
            query.left_out = np.concatenate([self.left_out, without])
            query.excluded = np.concatenate([self.excluded, without])
        return query

    @_Lazy
    def excluded(self) -> Array:
        """With `repeats`, the rated and disliked items too. The blend never reads them."""
        rated = self.visit.item[self.visit.rating != CLICK]
        return np.concatenate([self.left_out, self._state.history.judged_by(self.account), rated])

    @_Lazy
    def rows(self) -> Columns:
        """The profile, oldest first: one row an item, with the visit as the newest."""
        state, visit = self._state, self.visit
        if self.account == VISITOR:
            stored = NO_ROWS
        elif state.history.is_crawler(self.account):
            stored = state.history.profile(self.account)
        else:
            stored = state.memory.profile(self.account)
        if not len(visit.item):
            return stored
        counts = state.memory.rater_counts
        last = {item: row for row, item in enumerate(visit.item.tolist()) if counts[item]}
        if len(stored.item) and isinstance(self.login.profile, list):  # A rating outranks a click.
            for item in state.history.judged_by(self.account).tolist():
                last.pop(item, None)
        if len(last) < len(visit.item):
            latest = np.array(sorted(last.values()), np.intp)
            visit = Columns(*(column[latest] for column in visit))
        if not len(stored.item):
            return visit
        kept = ~np.isin(stored.item, visit.item)
        return joined([Columns(*(column[kept] for column in stored)), visit])

    @property
    def items(self) -> Array:
        return self.rows.item

    @property
    def ratings(self) -> Array:
        ratings: Array = np.minimum(self.rows.rating, self._state.scale[1])
        return ratings

    @property
    def times(self) -> Array:
        return self.rows.time

    @property
    def weights(self) -> Array:
        """Each rating's liking, times its recency."""
        weights, rules = np.empty(len(self.times)), self._state.memory.index.rules
        _weigh(self.rows.rating, self.times, rules.low, rules.high, rules.decay, weights)
        return weights

    def _visit(self) -> Columns:
        """Ratings all come at one time, and a list's clicks one after another."""
        state, login = self._state, self.login
        given = login.profile if login.item is None else {login.item: state.scale[1]}
        items, scale = state.items.known(list(given or ())), state.rules.scale
        start = state.store.meta.newest + _VISIT_STEP
        if isinstance(given, dict):
            for item, rating in given.items():
                if not scale[0] <= rating <= scale[1]:
                    raise InvalidInput(f"profile item {item!r}: {off_scale(rating, scale)}")
            ratings = np.array([given[name] for name in given if name in state.items.index], float)
            times = np.full(len(items), start)
        else:
            ratings, times = np.full(len(items), CLICK), start + _VISIT_STEP * np.arange(len(items))
        return Columns(np.zeros(len(items), np.int32), items, ratings, times)


class Probe(Query):
    """What probe and explore reads of a query, given directly."""

    def __init__(
        self, number: int, rows: Columns, allowed: Allowed, excluded: Array, repeats: bool = False
    ) -> None:
        self.number, self.rows, self.allowed, self.excluded = number, rows, allowed, excluded
        self.mode, self.repeats = RECOMMEND, repeats


@kernel
def _weigh(
    ratings: Array, times: Array, low: float, high: float, decay: float, weights: Array
) -> None:
    recency = next_recency = 1.0
    for row in range(len(times) - 1, -1, -1):
        if row + 1 < len(times) and times[row] < times[row + 1]:
            recency = next_recency
        weights[row] = liked_level(ratings[row], low, high) / LOVED * recency
        next_recency *= decay
