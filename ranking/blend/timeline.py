"""Each user's events and each item's, in time order, kept in step with the history."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from toprecs.ranking.blend.ordered import (
    USER_CELL,
    Rows,
    count_up_to,
    empty_rows,
    grade_of,
    has_room,
    insert,
    remove,
    sort_row,
    with_room,
)
from toprecs.ranking.blend.pairs import PAIR, home_of, key_of, place_of, with_places
from toprecs.ranking.blend.recent import (
    ENTRY,
    HORIZONS,
    KEPT,
    LARGEST_BATCH,
    Recent,
    merge,
    no_recent,
)
from toprecs.state.kernels.growth import give_back, grown, zeros
from toprecs.state.kernels.intrinsics import Box, boxed, prefetch
from toprecs.state.kernels.jit import Array, Record, inline_step, kernel, step
from toprecs.state.lock import aside
from toprecs.state.packed_ids import PackedIds, hashes_of

TOP_LEVEL = 12

EVENT = np.dtype(
    [
        ("time", np.float64),
        ("user", np.int32),
        ("item", np.int32),
        ("level", np.uint8),  # of liking; at 0 the event is in no row
        ("verb", np.uint8),
        ("verdict", np.bool_),  # a rating or a dislike
        ("sign", np.int8),  # 1 adds the event, -1 removes it
    ],
    align=True,
)
ITEM = np.dtype(
    [
        ("first", np.float64),
        ("last", np.float64),
        ("level_sum", np.int64),
        ("users", np.int32),
        ("dislikes", np.int32),
    ]
)
_AHEAD = 8
_LONG = 128  # A user with more events has them counted in `pairs`.


class Arrays(NamedTuple):
    by_user: Rows
    by_item: Rows
    user_hashes: Array
    item_hashes: Array
    items: Array
    pairs: Array
    pair_count: Array  # one number
    recent: Recent


def sorted_events(events: Array, user_hashes: Array, item_hashes: Array) -> Array:
    """In the order of the rows, with each addition before its removal."""
    ties = user_hashes[events["user"]] * item_hashes[events["item"]]
    keys = events["verb"], events["verdict"], -events["sign"], events["level"], ties, events["time"]
    return events.take(np.lexsort(keys))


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
        by_user, by_item = np.zeros(user_count, np.int32), np.zeros(item_count, np.int32)
        verdicts = sum(_count(part, by_user, by_item) for part in parts())
        arrays = Arrays(
            by_user=empty_rows(by_user, USER_CELL),
            by_item=empty_rows(by_item),
            user_hashes=self._user_hashes(0, user_count),
            item_hashes=hashes_of(items[:item_count]),
            items=zeros(item_count, ITEM),
            pairs=with_places(np.zeros(0, PAIR), int(verdicts + by_user[by_user > _LONG].sum()))[0],
            pair_count=np.zeros(1, np.int64),
            recent=no_recent(item_count),
        )
        self._hold(arrays)
        liked = int(by_item.sum())
        del by_user, by_item
        give_back()  # Memory is at its fullest once the rows are written.
        newest, hashes = np.zeros(0, EVENT), (arrays.user_hashes, arrays.item_hashes)
        for part in parts():
            _append(self.box, part)
            newest = _newest(newest, part, *hashes)
        _finish(self.box)
        newest = sorted_events(newest, *hashes)
        for start in range(0, len(newest), LARGEST_BATCH):
            _note_recent(self.box, newest[start : start + LARGEST_BATCH])
        arrays.recent.extent["trimmed"] |= len(newest) < liked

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
            arrays, event = self.arrays, events[done]
            with aside():
                if 4 * (arrays.pair_count[0] + _LONG) >= 3 * len(arrays.pairs):
                    pairs, arrays.pair_count[0] = with_places(arrays.pairs, len(events))
                    arrays = arrays._replace(pairs=pairs)
                by_user = with_room(arrays.by_user, event["user"])
                by_item = with_room(arrays.by_item, event["item"])
            self._hold(arrays._replace(by_user=by_user, by_item=by_item))
        _note_recent(self.box, events)

    def reserve(self, users: int, items: int) -> None:
        """Make room for so many ids."""
        arrays = self.arrays
        if users > len(arrays.user_hashes) or items > len(arrays.item_hashes):
            with aside():
                arrays = _with_ids(arrays, users, items)
            self._hold(arrays)

    def cover_new_ids(self) -> None:
        """Give every numbered user and item its place in the arrays."""
        counts = users, items = len(self._users), len(self._items)
        if counts == self._covered:
            return
        arrays, (old_users, old_items) = self.arrays, self._covered
        if users > len(arrays.user_hashes) or items > len(arrays.item_hashes):
            self._hold(arrays := _with_ids(arrays, users, items))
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


def _with_ids(arrays: Arrays, users: int, items: int) -> Arrays:
    return arrays._replace(
        by_user=arrays.by_user._replace(spans=grown(arrays.by_user.spans, users)),
        by_item=arrays.by_item._replace(spans=grown(arrays.by_item.spans, items)),
        user_hashes=grown(arrays.user_hashes, users),
        item_hashes=grown(arrays.item_hashes, items),
        items=grown(arrays.items, items),
        recent=arrays.recent._replace(heat=grown(arrays.recent.heat, items)),
    )


def _newest(events: Array, more: Array, *hashes: Array) -> Array:
    """All that `Recent` keeps of these, and perhaps some more."""
    are_liked = more["level"] > 0
    times = np.concatenate([events["time"], more["time"][are_liked]])
    least = np.partition(times, -KEPT)[-KEPT] if len(times) > KEPT else -np.inf
    parts = (
        events.compress(events["time"] >= least),
        more.compress(are_liked & (more["time"] >= least)),
    )
    events = np.concatenate(parts)
    return sorted_events(events, *hashes)[-KEPT:] if len(events) > 2 * KEPT else events


@inline_step
def events_with(arrays: Arrays, user: int, item: int) -> int:
    """How many of the user's events show interest in the item."""
    span, count = arrays.by_user.spans[user], 0
    if span.length > _LONG:
        return int(int64(arrays.pairs[place_of(arrays.pairs, key_of(user, item))].events))
    for cell in range(span.start, span.start + span.length):
        count += arrays.by_user.cells[uint64(cell)].id == item
    return count


@kernel
def _has(box: Box, user: int, item: int) -> bool:
    pair = box.value.pairs[place_of(box.value.pairs, key_of(user, item))]
    return bool(pair.verdicts or events_with(box.value, user, item))


@inline_step
def _pair(arrays: Arrays, user: int, item: int) -> Record:
    """The pair's entry, made if there is none."""
    pair = arrays.pairs[place_of(arrays.pairs, key_of(user, item))]
    arrays.pair_count[0] += pair.key == 0
    pair.key = key_of(user, item)
    return pair


@step
def _count_in_pairs(arrays: Arrays, user: int, sign: int) -> None:
    span = arrays.by_user.spans[user]
    for cell in range(span.start, span.start + span.length):
        _pair(arrays, user, int64(arrays.by_user.cells[cell].id)).events += sign


@inline_step
def _tally(arrays: Arrays, event: Record) -> None:
    totals, dislikes = arrays.items[event.item], event.sign * (event.level == 0)
    totals.level_sum += event.sign * event.level
    totals.dislikes += dislikes
    if event.verdict or dislikes:
        pair = _pair(arrays, int64(event.user), int64(event.item))
        pair.verdicts += event.sign * event.verdict
        pair.dislikes += dislikes


@kernel
def _count(events: Array, by_user: Array, by_item: Array) -> int:
    """Add to the rows' lengths, and say how many verdicts there are."""
    verdicts = 0
    for at in range(len(events)):
        event = events[at]
        by_user[event.user] += event.level > 0
        by_item[event.item] += event.level > 0
        verdicts += event.verdict or event.level == 0
    return verdicts


@kernel
def _append(box: Box, events: Array) -> None:
    """Put events at the ends of rows that were made for them. `_finish` must follow."""
    arrays, last = box.value, len(events) - 1
    by_user, by_item = arrays.by_user, arrays.by_item
    for at in range(len(events)):
        event, soon, later = (
            events[at],
            events[min(at + _AHEAD, last)],
            events[min(at + 2 * _AHEAD, last)],
        )
        prefetch(by_user.spans, later.user)
        prefetch(by_item.spans, later.item)
        prefetch(arrays.items, later.item)
        prefetch(by_user.cells, by_user.spans[soon.user].start + by_user.spans[soon.user].length)
        prefetch(by_item.cells, by_item.spans[soon.item].start + by_item.spans[soon.item].length)
        _tally(arrays, event)
        if event.level:
            user, item, grade = int64(event.user), int64(event.item), grade_of(event)
            in_user, in_item = int64(by_user.spans[user].length), int64(by_item.spans[item].length)
            insert(by_user, user, in_user, event.time, item, grade)
            by_item.cells[insert(by_item, item, in_item, event.time, user, grade)].hint = in_user


@kernel
def _finish(box: Box) -> None:
    arrays = box.value
    by_user, by_item, users, items = arrays[:4]
    last_user, was_sorted = np.full(len(items), -1, np.int32), np.zeros(len(users), np.bool_)
    counts = np.zeros(len(items), np.int32)
    for user in range(len(users)):
        span, was_sorted[user] = by_user.spans[user], sort_row(by_user, user, users[user], items)
        for cell in range(span.start, span.start + span.length):
            item = by_user.cells[cell].id
            counts[item] += last_user[item] != user
            last_user[item] = user
        if span.length > _LONG:
            _count_in_pairs(arrays, user, 1)
    any_sorted = was_sorted.any()
    for number in range(len(items)):
        sort_row(by_item, number, items[number], users)
        span, totals = by_item.spans[number], arrays.items[number]
        totals.users = counts[number]
        if span.length:
            totals.first = by_item.cells[span.start].time
            totals.last = by_item.cells[span.start + span.length - 1].time
        for cell in range(span.start, span.start + span.length * any_sorted):
            event = by_item.cells[cell]
            if was_sorted[event.id]:
                key = users[event.id], items, event.time, number, grade_of(event)
                event.hint = count_up_to(by_user, int64(event.id), *key) - 1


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
    had, was_long = events_with(arrays, user, item), by_user.spans[user].length > _LONG
    if event.sign > 0:
        insert(by_user, user, in_user, time, item, grade)
        by_item.cells[insert(by_item, item, in_item, time, user, grade)].hint = in_user
    else:
        remove(by_user, user, in_user - 1)
        remove(by_item, item, in_item - 1)
    if was_long:
        _pair(arrays, user, item).events += event.sign
    if was_long != (by_user.spans[user].length > _LONG):
        _count_in_pairs(arrays, user, int64(event.sign))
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
        is_full = 4 * (arrays.pair_count[0] + _LONG) >= 3 * len(pairs)
        if is_full or not (
            has_room(arrays.by_user, event.user) and has_room(arrays.by_item, event.item)
        ):
            return at
        _tally(arrays, event)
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
