"""Each user's events and each item's, in time order, kept in step with the history."""

from hashlib import blake2b
from typing import NamedTuple

import numpy as np
from numba import int64

from toprecs.ranking.blend.ordered import (
    Rows,
    count_up_to,
    empty_rows,
    grade_of,
    has_room,
    insert,
    padded,
    remove,
    with_room,
)
from toprecs.ranking.blend.pairs import PAIR, home_of, key_of, place_of, with_places
from toprecs.ranking.blend.recent import ENTRY, HORIZONS, LARGEST_BATCH, Recent, merge, no_recent
from toprecs.state.kernels.intrinsics import Box, boxed, prefetch
from toprecs.state.kernels.jit import Array, Record, kernel, step
from toprecs.state.lock import aside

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


class Arrays(NamedTuple):
    by_user: Rows
    by_item: Rows
    user_hashes: Array
    item_hashes: Array
    items: Array
    pairs: Array
    pair_count: Array  # one number
    recent: Recent


def hashes_of(ids: list[str]) -> Array:
    """An odd number for each id, the same on every instance."""
    digests = b"".join([blake2b(name.encode(), digest_size=8).digest() for name in ids])
    hashes: Array = np.frombuffer(digests, "<i8") | 1
    return hashes


def sorted_events(events: Array, user_hashes: Array, item_hashes: Array) -> Array:
    """In the order of the rows, with each addition before its removal."""
    ties = user_hashes[events["user"]] * item_hashes[events["item"]]
    keys = events["verb"], events["verdict"], -events["sign"], events["level"], ties, events["time"]
    return events.take(np.lexsort(keys))


class Timeline:
    """`users` and `items` are lists of ids, which may grow. `box` holds `arrays` for kernels."""

    def __init__(self, users: list[str], items: list[str], events: Array) -> None:
        self._users, self._items = users, items
        self._covered = user_count, item_count = len(users), len(items)
        liked = events["level"] > 0
        arrays = Arrays(
            by_user=empty_rows(np.bincount(events["user"][liked], minlength=user_count)),
            by_item=empty_rows(np.bincount(events["item"][liked], minlength=item_count)),
            user_hashes=hashes_of(users[:user_count]),
            item_hashes=hashes_of(items[:item_count]),
            items=np.zeros(item_count, ITEM),
            pairs=with_places(np.zeros(0, PAIR), len(events))[0],
            pair_count=np.zeros(1, np.int64),
            recent=no_recent(item_count),
        )
        self._hold(arrays)
        self.apply(events)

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
                if 4 * arrays.pair_count[0] >= 3 * len(arrays.pairs):
                    pairs, arrays.pair_count[0] = with_places(arrays.pairs, len(events))
                    arrays = arrays._replace(pairs=pairs)
                by_user = with_room(arrays.by_user, event["user"])
                by_item = with_room(arrays.by_item, event["item"])
            self._hold(arrays._replace(by_user=by_user, by_item=by_item))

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
        arrays.user_hashes[old_users:users] = hashes_of(self._users[old_users:users])
        arrays.item_hashes[old_items:items] = hashes_of(self._items[old_items:items])
        self._covered = counts

    def _hold(self, arrays: Arrays) -> None:
        self.arrays, self.box = arrays, boxed(arrays)


def _with_ids(arrays: Arrays, users: int, items: int) -> Arrays:
    item_hashes, heat = padded(arrays.item_hashes, items), arrays.recent.heat
    return arrays._replace(
        by_user=arrays.by_user._replace(spans=padded(arrays.by_user.spans, users)),
        by_item=arrays.by_item._replace(spans=padded(arrays.by_item.spans, items)),
        user_hashes=padded(arrays.user_hashes, users),
        item_hashes=item_hashes,
        items=padded(arrays.items, items),
        recent=arrays.recent._replace(
            heat=np.pad(heat, ((0, len(item_hashes) - len(heat)), (0, 0)))
        ),
    )


@kernel
def _has(box: Box, user: int, item: int) -> bool:
    pair = box.value.pairs[place_of(box.value.pairs, key_of(user, item))]
    return bool(pair.events or pair.verdicts)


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
    user, item, level = int64(event.user), int64(event.item), int64(event.level)
    by_user, by_item, time, grade = arrays.by_user, arrays.by_item, event.time, grade_of(event)
    users, items = arrays.user_hashes, arrays.item_hashes
    in_user = count_up_to(by_user, user, users[user], items, time, item, grade)
    in_item = count_up_to(by_item, item, items[item], users, time, user, grade)
    if event.sign > 0:
        insert(by_user, user, in_user, time, item, grade)
        by_item.cells[insert(by_item, item, in_item, time, user, grade)].hint = in_user
    else:
        remove(by_user, user, in_user - 1)
        remove(by_item, item, in_item - 1)
    span, totals = by_item.spans[item], arrays.items[item]
    totals.level_sum += event.sign * level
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
        is_full = 4 * arrays.pair_count[0] >= 3 * len(pairs)
        if is_full or not (
            has_room(arrays.by_user, event.user) and has_room(arrays.by_item, event.item)
        ):
            return at
        key = key_of(event.user, event.item)
        pair, totals = pairs[place_of(pairs, key)], arrays.items[event.item]
        arrays.pair_count[0] += pair.key == 0
        pair.key = key
        pair.verdicts += event.sign * event.verdict
        if event.level:
            totals.users += (pair.events + event.sign > 0) - (pair.events > 0)
            pair.events += event.sign
            _change_rows(arrays, event)
        else:
            totals.dislikes += event.sign
            pair.dislikes += event.sign

    entries, signs = np.empty(len(events), ENTRY), np.empty(len(events), np.int8)
    for at in range(len(events)):
        event, entry = events[at], entries[at]
        entry.time, entry.item, entry.level = event.time, event.item, event.level
        entry.tie = arrays.user_hashes[event.user] * arrays.item_hashes[event.item]
        signs[at] = event.sign
    merge(arrays.recent, entries, signs)
    return len(events)
