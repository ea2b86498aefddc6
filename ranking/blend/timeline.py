"""Each user's events and each item's, in time order, kept in step with the history."""

from collections.abc import Callable, Iterable

import numpy as np
from numba import int64

from toprecs.ranking.blend.arrays import (
    LONG,
    Arrays,
    can_take,
    count_in_pairs,
    events_with,
    pair_of,
    tally,
    with_ids,
    with_room_for,
)
from toprecs.ranking.blend.build import build
from toprecs.ranking.blend.events import grade_of, sorted_events
from toprecs.ranking.blend.ordered import count_up_to, insert, remove
from toprecs.ranking.blend.pairs import home_of, key_of, place_of
from toprecs.ranking.blend.recent import ENTRY, HORIZONS, LARGEST_BATCH, merge
from toprecs.state.kernels.intrinsics import Box, boxed, prefetch
from toprecs.state.kernels.jit import Array, Record, kernel, step
from toprecs.state.lock import aside
from toprecs.state.packed_ids import PackedIds, hashes_of

_AHEAD = 8


class Timeline:
    """`users` and `items` are ids, which may grow. `box` holds `arrays` for kernels."""

    def __init__(
        self,
        users: list[str] | PackedIds,
        items: list[str],
        events: Array | Callable[[], Iterable[Array]],
    ) -> None:
        """The first `events` come in any order, as one array or in parts that are read twice."""
        self._users, self._items = users, items
        self._covered = user_count, item_count = len(users), len(items)
        parts = events if callable(events) else lambda: [events]
        hashes = self._user_hashes(0, user_count), hashes_of(items[:item_count])
        arrays, newest = build(parts, *hashes)
        self._hold(arrays)
        for start in range(0, len(newest), LARGEST_BATCH):
            _note_recent(self.box, newest[start : start + LARGEST_BATCH])
        arrays.recent.extent["trimmed"] |= len(newest) < arrays.by_item.spans["length"].sum()

    @property
    def is_spent(self) -> bool:
        """Whether so many recent events were removed that it must be built again."""
        size, trimmed = self.arrays.recent.extent.item(0)
        return bool(trimmed and size <= HORIZONS[-1])

    def apply(self, events: Array) -> None:
        """Add and remove `EVENT`s, in any order. One that is removed must have been added."""
        self.cover_new_ids()
        if not _are_in_order(self.box, events):
            events = sorted_events(events, self.arrays.user_hashes, self.arrays.item_hashes)
        for start in range(0, len(events), LARGEST_BATCH):
            self.apply_in_order(events[start : start + LARGEST_BATCH])

    def has(self, user: int, item: int) -> bool:
        """Whether the user has any event with the item."""
        return _has(self.box, user, item)

    def apply_in_order(self, events: Array) -> None:
        """`apply`, for at most `LARGEST_BATCH` events that `sorted_events` has ordered."""
        done = 0
        while (done := _apply(self.box, events, done)) < len(events):
            with aside():
                arrays = with_room_for(self.arrays, events[done], len(events))
            self._hold(arrays)
        _note_recent(self.box, events)

    def reserve(self, users: int, items: int) -> None:
        """Make room for so many ids."""
        arrays = self.arrays
        if users > len(arrays.user_hashes) or items > len(arrays.item_hashes):
            with aside():
                arrays = with_ids(arrays, users, items)
            self._hold(arrays)

    def cover_new_ids(self) -> None:
        """Give every numbered user and item its place in the arrays."""
        counts = users, items = len(self._users), len(self._items)
        if counts == self._covered:
            return
        arrays, (old_users, old_items) = self.arrays, self._covered
        if users > len(arrays.user_hashes) or items > len(arrays.item_hashes):
            self._hold(arrays := with_ids(arrays, users, items))
        arrays.user_hashes[old_users:users] = self._user_hashes(old_users, users)
        arrays.item_hashes[old_items:items] = hashes_of(self._items[old_items:items])
        self._covered = counts

    def _user_hashes(self, start: int, stop: int) -> Array:
        users = self._users
        return (
            hashes_of(users[start:stop]) if isinstance(users, list) else users.hashes(start, stop)
        )

    def _hold(self, arrays: Arrays) -> None:
        self.arrays, self.box = arrays, boxed(arrays)


@kernel
def _has(box: Box, user: int, item: int) -> bool:
    pair = box.value.pairs[place_of(box.value.pairs, key_of(user, item))]
    return bool(pair.verdicts or events_with(box.value, user, item))


@kernel
def _are_in_order(box: Box, events: Array) -> bool:
    users, items = box.value.user_hashes, box.value.item_hashes
    for at in range(1, len(events)):
        one, other = events[at - 1], events[at]
        if (one.time, users[one.user] * items[one.item], one.level, -one.sign) > (
            other.time, users[other.user] * items[other.item], other.level, -other.sign,
        ):  # fmt: skip
            return False
    return True


@step
def _change_rows(arrays: Arrays, event: Record) -> None:
    user, item = int64(event.user), int64(event.item)
    by_user, by_item, time, grade = arrays.by_user, arrays.by_item, event.time, grade_of(event)
    users, items = arrays.user_hashes, arrays.item_hashes
    in_user = count_up_to(by_user, user, users[user], items, time, item, grade)
    in_item = count_up_to(by_item, item, items[item], users, time, user, grade)
    had, was_long = events_with(arrays, user, item), by_user.spans[user].length > LONG
    if event.sign > 0:
        insert(by_user, user, in_user, time, item, grade)
        by_item.cells[insert(by_item, item, in_item, time, user, grade)].hint = in_user
    else:
        remove(by_user, user, in_user - 1)
        remove(by_item, item, in_item - 1)
    if was_long:
        pair_of(arrays, user, item).events += event.sign
    if was_long != (by_user.spans[user].length > LONG):
        count_in_pairs(arrays, user, int64(event.sign))
    span, totals = by_item.spans[item], arrays.items[item]
    totals.users += (had + event.sign > 0) - (had > 0)
    if span.length:
        totals.last = by_item.cells[span.start + span.length - 1].time
        if in_item <= 1:
            totals.first = by_item.cells[span.start].time


@kernel
def _apply(box: Box, events: Array, start: int) -> int:
    """Apply events from `start` until one lacks room, and say which that is."""
    arrays = box.value
    pairs = arrays.pairs
    for at in range(start, len(events)):
        event, coming = events[at], events[min(at + _AHEAD, len(events) - 1)]
        prefetch(pairs, home_of(pairs, key_of(coming.user, coming.item)))
        if not can_take(arrays, event):
            return at
        tally(arrays, event)
        if event.level:
            _change_rows(arrays, event)
    return len(events)


@kernel
def _note_recent(box: Box, events: Array) -> None:
    arrays = box.value
    entries, signs = np.empty(len(events), ENTRY), np.empty(len(events), np.int8)
    for at in range(len(events)):
        event, entry = events[at], entries[at]
        entry.time, entry.item, entry.level = event.time, event.item, event.level
        entry.tie = arrays.user_hashes[event.user] * arrays.item_hashes[event.item]
        signs[at] = event.sign
    merge(arrays.recent, entries, signs)
