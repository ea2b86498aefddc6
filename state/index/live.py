"""The index, kept in step with the ratings: row by row, or by a rebuild where that is cheaper."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from toprecs.state.ids import Ids, SpelledIds, grown
from toprecs.state.index.arrays import TAIL, Index, Rules
from toprecs.state.index.build import Columns, build_index, build_rows, head_capacity, scratch_for
from toprecs.state.index.histogram import Distribution
from toprecs.state.index.trending import Trending
from toprecs.state.index.update import ERASED, apply_rows
from toprecs.state.kernels.intrinsics import Box, boxed
from toprecs.state.kernels.jit import Array, kernel
from toprecs.state.kernels.rows import Rows, cells_of, with_room

NO_ROWS = Columns(np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0), np.zeros(0))
_SMALL_BATCH = 2000  # rows, never worth a rebuild
_OUTGROWN = 1.25  # times the head's capacity
_ROWS_AT_A_TIME = 2**20
_ONE_ROW = np.zeros(1, np.intp)


def joined(parts: list[Columns]) -> Columns:
    parts = [part for part in parts if len(part.user)] or [NO_ROWS]
    if len(parts) == 1:
        return parts[0]
    return Columns(*map(np.concatenate, zip(*parts, strict=True)))


class Memory:
    """Holds the index. `box` is the same for kernels; both are replaced when arrays grow."""

    def __init__(
        self, rules: Rules, budget: int, users: Ids, items: SpelledIds, rows: Columns
    ) -> None:
        self._rules, self._budget, self._users, self._items = rules, budget, users, items
        self._build(*build_rows(rules, rows, len(users), len(items)))

    def apply(self, rows: Columns) -> None:
        """Set or erase each row's pair. Their ids are numbered already."""
        if self._is_cheaper_to_rebuild(rows):
            if self.totals["ratings"]:
                self.cover_new_ids()
                _mark_erased(self.box, rows.user, rows.item)
                rows = joined([*self.all_rows(), rows])
            del self.index, self.box
            self._build(*build_rows(self._rules, rows, len(self._users), len(self._items)))
            return
        self.cover_new_ids()
        user, item, done = rows.user, rows.item, 0
        # Neighbouring slots share cache lines.
        order = _ONE_ROW if len(item) == 1 else self.index.head.slots[item].argsort(kind="stable")
        while (done := apply_rows(self.box, *rows, order, done)) < len(order):
            profiles = with_room(self.index.profiles, user[order[done]])
            raters = with_room(self.index.raters, item[order[done]])
            self._hold(self.index._replace(profiles=profiles, raters=raters))
        if self._has_outgrown_head():
            profiles, raters = self.index.profiles, self.index.raters
            del self.index, self.box  # The old head and the new would not both fit the budget.
            self._build(profiles, raters)
        else:
            self.trending.note(item)
            self.distribution.note(self.index, len(item))

    def cover_new_ids(self) -> None:
        """Give every numbered user and item its place in the arrays."""
        index, users, items = self.index, len(self._users), len(self._items)
        if users > len(index.profiles.spans):
            spans = grown(index.profiles.spans, users)
            scratch = index.scratch._replace(levels=np.zeros(len(spans), np.int32))
            index = index._replace(profiles=index.profiles._replace(spans=spans), scratch=scratch)
        if items > len(index.items):
            slots, norms = grown(index.head.slots, items), grown(index.head.frozen_norms, items)
            slots[len(index.items) :], norms[len(index.items) :] = TAIL, 1
            index = index._replace(
                raters=index.raters._replace(spans=grown(index.raters.spans, items)),
                items=grown(index.items, items),
                head=index.head._replace(slots=slots, frozen_norms=norms),
                scratch=scratch_for(self._rules, len(index.profiles.spans), len(slots)),
            )
        if index.spellings is not self._items.spellings:
            index = index._replace(spellings=self._items.spellings)
        self.totals["items"] = items
        if index is not self.index:
            self._hold(index)

    def profile(self, user: int) -> Columns:
        """A user's rows, oldest first."""
        if user >= len(self._profile_lengths):
            return NO_ROWS
        return self._rows(user, user + 1, self._profile_lengths[user])

    def all_rows(self) -> Iterator[Columns]:
        """Every profile, about a million rows at a time."""
        ends = np.append(0, np.cumsum(self._profile_lengths))
        bounds = np.searchsorted(ends[1:], np.arange(_ROWS_AT_A_TIME, ends[-1], _ROWS_AT_A_TIME))
        for start, stop in pairwise([0, *bounds.tolist(), len(ends) - 1]):
            yield self._rows(start, stop, ends[stop] - ends[start])

    @property
    def rater_counts(self) -> Array:
        """By item. It is a view, and may be longer than there are items."""
        counts: Array = self.index.raters.spans["length"]
        return counts

    def warm_up(self) -> None:
        """Compile the update, and the build of a head, which an empty store has not needed yet."""
        self.apply(NO_ROWS)
        self._rows(0, 0, 0)
        _mark_erased(self.box, NO_ROWS.user, NO_ROWS.item)
        first = np.zeros(1, np.int32)
        one = Columns(first, first, np.array([self._rules.high]), np.zeros(1))
        build_index(self._rules, *build_rows(self._rules, one, 1, 1), self._items.spellings, 2**20)

    def size_in_bytes(self) -> int:
        """Of the arrays, as far as they are in use."""
        index, head = self.index, self.index.head
        cells = (index.profiles.end[0] + index.raters.end[0]) * 24
        arrays = (
            index.items,
            head.pair_values,
            head.moments,
            head.head_lists.entries,
            head.tail_lists.entries,
        )
        return int(cells + sum(array.nbytes for array in arrays))

    def _rows(self, start: int, stop: int, size: int) -> Columns:
        # Made here, since numba takes microseconds to hand back each array of its own.
        rows = np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size), np.empty(size)
        _copy_profiles(self.box, start, stop, *rows)
        return Columns(*rows)

    def _build(self, profiles: Rows, raters: Rows) -> None:
        self._hold(build_index(self._rules, profiles, raters, self._items.spellings, self._budget))
        self.trending, self.distribution = Trending(self._items.names), Distribution()
        self.distribution.note(self.index, 0)

    def _hold(self, index: Index) -> None:
        self.index, self.box, self.totals = index, boxed(index), index.totals[0]
        self._profile_lengths = index.profiles.spans["length"]

    def _is_cheaper_to_rebuild(self, rows: Columns) -> bool:
        if len(rows.user) <= _SMALL_BATCH or not self.totals["ratings"]:
            return len(rows.user) > _SMALL_BATCH
        arriving = np.bincount(rows.user, minlength=len(self._profile_lengths)).astype(float)
        held = np.zeros(len(arriving))
        held[: len(self._profile_lengths)] = self._profile_lengths
        after = held + arriving
        # Both in rough nanoseconds, as measured.
        one_by_one = 500 * len(rows.user) + 15 * arriving @ (held + arriving / 2)
        at_once = 150 * after.sum() + after @ after / 2 + 8 * self.index.head.pair_values.size
        return bool(at_once < one_by_one)

    def _has_outgrown_head(self) -> bool:
        capacity, totals = len(self.index.head.members), self.totals
        if totals["members"] < capacity:
            return False
        wanted = head_capacity(self._rules, self._budget, totals["liked_items"], totals["ratings"])
        return wanted > _OUTGROWN * capacity


@kernel
def _mark_erased(box: Box, users: Array, items: Array) -> None:
    """Give these pairs the rating `ERASED` in the profiles. Only a rebuild may follow."""
    profiles = box.value.profiles
    last_row, previous_row = np.full(len(profiles.spans), -1), np.empty(len(users), np.int64)
    for row, user in enumerate(users):
        previous_row[row], last_row[user] = last_row[user], row
    marked_by = np.full(len(box.value.items), -1)
    for user in range(len(profiles.spans)):
        row = last_row[user]
        while row >= 0:
            marked_by[items[row]], row = user, previous_row[row]
        for cell in cells_of(profiles, user):
            if marked_by[profiles.links[cell].id] == user:
                profiles.facts[cell].rating = ERASED


@kernel
def _copy_profiles(
    box: Box, start: int, stop: int, users: Array, items: Array, ratings: Array, times: Array
) -> None:
    profiles, row = box.value.profiles, 0
    for user in range(start, stop):
        for cell in cells_of(profiles, user):
            users[row], items[row] = user, profiles.links[cell].id
            ratings[row], times[row] = profiles.facts[cell].rating, profiles.facts[cell].time
            row += 1
