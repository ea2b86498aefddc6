"""Builds the timeline's arrays from many events at once."""

from collections.abc import Callable, Iterable

import numpy as np
from numba import int64

from toprecs.ranking.blend.arrays import ITEM, LONG, Arrays, count_in_pairs, tally
from toprecs.ranking.blend.events import EVENT, grade_of, sorted_events
from toprecs.ranking.blend.ordered import USER_CELL, count_up_to, empty_rows, insert, sort_row
from toprecs.ranking.blend.pairs import PAIR, with_places
from toprecs.ranking.blend.recent import KEPT, no_recent
from toprecs.state.kernels.growth import give_back, zeros
from toprecs.state.kernels.intrinsics import Box, boxed, prefetch
from toprecs.state.kernels.jit import Array, kernel

_AHEAD = 8


def build(
    parts: Callable[[], Iterable[Array]], user_hashes: Array, item_hashes: Array
) -> tuple[Arrays, Array]:
    """The arrays, and the newest events in order, which `recent` has yet to take."""
    by_user, by_item = np.zeros(len(user_hashes), np.int32), np.zeros(len(item_hashes), np.int32)
    verdicts = sum(_count(part, by_user, by_item) for part in parts())
    arrays = Arrays(
        by_user=empty_rows(by_user, USER_CELL),
        by_item=empty_rows(by_item),
        user_hashes=user_hashes,
        item_hashes=item_hashes,
        items=zeros(len(item_hashes), ITEM),
        pairs=with_places(np.zeros(0, PAIR), int(verdicts + by_user[by_user > LONG].sum()))[0],
        pair_count=np.zeros(1, np.int64),
        recent=no_recent(len(item_hashes)),
    )
    del by_user, by_item
    give_back()  # Memory is at its fullest once the rows are written.
    box, newest = boxed(arrays), np.zeros(0, EVENT)
    for part in parts():
        _append(box, part)
        newest = _newest(newest, part, user_hashes, item_hashes)
    _finish(box)
    return arrays, sorted_events(newest, user_hashes, item_hashes)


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
        tally(arrays, event)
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
        if span.length > LONG:
            count_in_pairs(arrays, user, 1)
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
                key = users[event.id], items, event.time, number, int64(event.grade)
                event.hint = count_up_to(by_user, int64(event.id), *key) - 1
