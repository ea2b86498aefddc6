"""The index, kept in step with the ratings: row by row, or by a rebuild where that is cheaper."""

from collections.abc import Callable, Iterator, Sized
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise

import numpy as np

from toprecs.state.ids import SpelledIds
from toprecs.state.index.arrays import TAIL, Index, Rules
from toprecs.state.index.build import (
    Columns,
    Contents,
    build_index,
    build_rows,
    head_capacity,
    scratch_for,
)
from toprecs.state.index.histogram import Distribution
from toprecs.state.index.trending import Trending
from toprecs.state.index.update import apply_rows
from toprecs.state.index.upkeep import has_drifted, sweep
from toprecs.state.kernels.growth import grown
from toprecs.state.kernels.intrinsics import Box, boxed
from toprecs.state.kernels.jit import Array, kernel
from toprecs.state.kernels.rows import Rows, bytes_of, cells_of, rating_at, with_room
from toprecs.state.lock import aside, has_readers, turns

NO_ROWS = Columns(np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0), np.zeros(0))
_SMALL_BATCH = 2000  # rows, never worth a rebuild
_OUTGROWN = 1.25  # times the head's capacity
_ROWS_AT_A_TIME = 2**20
_MOST_SWEPT = 2048  # items in a turn
_FIRST_TURN, _LONGEST_TURN = 32, 256  # rows; one may cost a hundred times what the last did


def joined(parts: list[Columns]) -> Columns:
    parts = [part for part in parts if len(part.user)] or [NO_ROWS]
    if len(parts) == 1:
        return parts[0]
    return Columns(*map(np.concatenate, zip(*parts, strict=True)))


def _last_of(parts: list[Columns]) -> Columns:
    """The last row for each pair, of parts that have no pair twice."""
    if len(parts) == 1:
        return parts[0]
    with _aside_if_many(sum(len(part.user) for part in parts)):
        rows = joined(parts)
        pairs = rows.user.astype(np.int64) << 32 | rows.item
        lasts = np.sort(len(pairs) - 1 - np.unique(pairs[::-1], return_index=True)[1])
        rows = Columns(*(column[lasts] for column in rows))
    return rows


def _aside_if_many(rows: int) -> AbstractContextManager[None]:
    return aside() if rows > _SMALL_BATCH else nullcontext()


class Memory:
    """Holds the index. `box` is the same for kernels; both are replaced when arrays grow."""

    def __init__(
        self,
        rules: Rules,
        budget: int,
        users: Sized,
        items: SpelledIds,
        contents: Callable[[], Contents],
    ) -> None:
        """`contents` is asked again for each rebuild, and then includes the rows being applied."""
        self._rules, self._budget, self._users, self._items = rules, budget, users, items
        self._contents = contents
        self._rebuild(contents)

    def apply(self, parts: list[Columns]) -> None:
        """Set or erase each row's pair, and empty `parts`. Their ids are numbered already."""
        count = sum(len(part.user) for part in parts)
        if count > _SMALL_BATCH and len(parts) == 1 and not self.totals["ratings"]:
            return self._rebuild(lambda: Contents.of(parts.pop(), len(self._users)))
        if count > _SMALL_BATCH and self._is_cheaper_to_rebuild(parts, count):
            parts.clear()
            return self._rebuild(self._contents)
        rows = _last_of(parts)
        self.cover_new_ids()
        # Neighbouring slots share cache lines.
        if len(rows.item) > 1:
            with _aside_if_many(len(rows.item)):
                order = self.index.head.slots[rows.item].argsort(kind="stable")
                rows = Columns(*(column[order] for column in rows))
        for part in turns(len(rows.item), _FIRST_TURN, _LONGEST_TURN):
            self._apply(rows, part.start, part.stop)
            if has_drifted(self.box):
                for items in turns(len(self._items), _LONGEST_TURN, _MOST_SWEPT):
                    sweep(self.box, items.start, items.stop)
        if self._has_outgrown_head():
            self._choose_head()

    def reserve(self, users: int, items: int) -> None:
        """Make room for so many ids."""
        if users > len(self.index.profiles.spans) or items > len(self.index.items):
            with aside():
                index = self._with_room(users, items)
            self._hold(index)

    def cover_new_ids(self) -> None:
        """Give every numbered user and item its place in the arrays."""
        index = self._with_room(len(self._users), len(self._items))
        if index.spellings is not self._items.spellings:
            index = index._replace(spellings=self._items.spellings)
        self.totals["items"] = len(self._items)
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
    def newest(self) -> float:
        """The time of the newest rating."""
        if self.totals["newest_removed"]:
            spans = self.index.profiles.spans
            lasts = (spans["start"] + spans["length"] - 1)[spans["length"] > 0]
            self.totals["newest"] = self.index.profiles.times[lasts].max(initial=0.0)
            self.totals["newest_removed"] = False
        return float(self.totals["newest"])

    @property
    def rater_counts(self) -> Array:
        """By item. It is a view, and may be longer than there are items."""
        counts: Array = self.index.raters.spans["length"]
        return counts

    def warm_up(self) -> None:
        """Compile the update, and the build of a head, which an empty store has not needed yet."""
        self.apply([NO_ROWS])
        sweep(self.box, 0, len(self._items))
        self._rows(0, 0, 0)
        first = np.zeros(1, np.int32)
        one = Columns(first, first, np.array([self._rules.high]), np.zeros(1))
        rows = build_rows(self._rules, Contents.of(one, 1), 1)
        build_index(self._rules, *rows, self._items.spellings, 2**20)

    def size_in_bytes(self) -> int:
        """Of the arrays, as far as they are in use."""
        index, head = self.index, self.index.head
        cells = bytes_of(index.profiles) + bytes_of(index.raters)
        arrays = (
            index.items,
            index.warmths,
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

    def _with_room(self, users: int, items: int) -> Index:
        index = self.index
        if users > len(index.profiles.spans):
            spans = grown(index.profiles.spans, users)
            index = index._replace(profiles=index.profiles._replace(spans=spans))
        if items > len(index.items):
            slots, norms = grown(index.head.slots, items), grown(index.head.frozen_norms, items)
            slots[len(index.items) :], norms[len(index.items) :] = TAIL, 1
            index = index._replace(
                raters=index.raters._replace(spans=grown(index.raters.spans, items)),
                items=grown(index.items, items),
                warmths=grown(index.warmths, items),
                head=index.head._replace(slots=slots, frozen_norms=norms),
                scratch=scratch_for(self._rules, len(slots)),
            )
        return index

    def _apply(self, rows: Columns, start: int, stop: int) -> None:
        while True:
            # So few rows cannot overflow a head that is not overfull.
            end = min(stop, start + _ROWS_AT_A_TIME)
            done = apply_rows(self.box, *rows, start, end)
            self.trending.note(rows.item[start:done])
            self.distribution.note(self.index, done - start)
            if self.totals["is_overfull"]:
                self._choose_head()
            if (start := done) == stop:
                return
            with aside():
                profiles = with_room(self.index.profiles, rows.user[done])
                raters = with_room(self.index.raters, rows.item[done])
            self._hold(self.index._replace(profiles=profiles, raters=raters))

    def _choose_head(self) -> None:
        profiles, raters = self.index.profiles, self.index.raters
        self._build(lambda: (profiles, raters))

    def _rebuild(self, contents: Callable[[], Contents]) -> None:
        self._build(lambda: build_rows(self._rules, contents(), len(self._items)))

    def _build(self, make_rows: Callable[[], tuple[Rows, Rows]]) -> None:
        """Readers keep the old index meanwhile. With none, the new one gets its memory."""
        if not has_readers():
            for part in ("index", "box", "_profile_lengths"):
                vars(self).pop(part, None)
        with aside():
            index = build_index(self._rules, *make_rows(), self._items.spellings, self._budget)
            distribution = Distribution()
            distribution.note(index, 0)
        old = vars(self).copy()
        self._hold(index)
        self.trending, self.distribution = Trending(self._items.names), distribution
        with aside():  # Freeing gigabytes takes a while too.
            old.clear()

    def _hold(self, index: Index) -> None:
        self.index, self.box, self.totals = index, boxed(index), index.totals[0]
        self._profile_lengths = index.profiles.spans["length"]

    def _is_cheaper_to_rebuild(self, parts: list[Columns], count: int) -> bool:
        """The costs are in rough nanoseconds, as measured."""
        index, totals = self.index, self.totals
        if count > totals["ratings"]:
            return True
        with aside():
            users, arriving = np.unique(np.concatenate([p.user for p in parts]), return_counts=True)
            lengths = self._profile_lengths
            held = lengths[users.clip(max=len(lengths) - 1)] * (users < len(lengths)) * 1.0
            pairs = arriving @ (held + arriving / 2)
        has_tail = len(self._items) > len(index.head.members)
        one_by_one = (5000 if has_tail else 500) * count + 15 * pairs
        at_once = 200 * (totals["ratings"] + count) + pairs + totals["pairs"]
        return bool(at_once + 8 * index.head.pair_values.size < one_by_one)

    def _has_outgrown_head(self) -> bool:
        capacity, totals = len(self.index.head.members), self.totals
        if totals["members"] < capacity:
            return False
        sizes = totals["liked_items"], totals["ratings"], totals["pairs"]
        wanted = head_capacity(self._rules, self._budget, *sizes)
        return bool(wanted > _OUTGROWN * totals["planned"])


@kernel
def _copy_profiles(
    box: Box, start: int, stop: int, users: Array, items: Array, ratings: Array, times: Array
) -> None:
    profiles, row = box.value.profiles, 0
    for user in range(start, stop):
        for cell in cells_of(profiles, user):
            users[row], items[row] = user, profiles.links[cell].id
            ratings[row], times[row] = rating_at(profiles, cell), profiles.times[cell]
            row += 1
