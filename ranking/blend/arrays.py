"""What the timeline holds, and how it grows."""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from toprecs.ranking.blend.ordered import Rows, has_room, with_room
from toprecs.ranking.blend.pairs import key_of, place_of, with_places
from toprecs.ranking.blend.recent import Recent
from toprecs.state.kernels.growth import grown
from toprecs.state.kernels.jit import Array, Record, inline_step, step

ITEM = np.dtype(
    [
        ("first", np.float64),
        ("last", np.float64),
        ("level_sum", np.int64),
        ("users", np.int32),
        ("dislikes", np.int32),
    ]
)
LONG = 128  # A user with more events has them counted in `pairs`.


class Arrays(NamedTuple):
    by_user: Rows
    by_item: Rows
    user_hashes: Array
    item_hashes: Array
    items: Array
    pairs: Array
    pair_count: Array  # one number
    recent: Recent


def with_ids(arrays: Arrays, users: int, items: int) -> Arrays:
    return arrays._replace(
        by_user=arrays.by_user._replace(spans=grown(arrays.by_user.spans, users)),
        by_item=arrays.by_item._replace(spans=grown(arrays.by_item.spans, items)),
        user_hashes=grown(arrays.user_hashes, users),
        item_hashes=grown(arrays.item_hashes, items),
        items=grown(arrays.items, items),
        recent=arrays.recent._replace(heat=grown(arrays.recent.heat, items)),
    )


def with_room_for(arrays: Arrays, event: Record, coming: int) -> Arrays:
    """Arrays that `can_take` the event. `coming` is the size of its batch."""
    if _are_pairs_full.py_func(arrays):  # type: ignore[attr-defined]
        pairs, arrays.pair_count[0] = with_places(arrays.pairs, coming)
        arrays = arrays._replace(pairs=pairs)
    return arrays._replace(
        by_user=with_room(arrays.by_user, event["user"]),
        by_item=with_room(arrays.by_item, event["item"]),
    )


@inline_step
def _are_pairs_full(arrays: Arrays) -> bool:
    return bool(4 * (arrays.pair_count[0] + LONG) >= 3 * len(arrays.pairs))


@inline_step
def can_take(arrays: Arrays, event: Record) -> bool:
    have_room = has_room(arrays.by_user, event.user) and has_room(arrays.by_item, event.item)
    return have_room and not _are_pairs_full(arrays)


@inline_step
def events_with(arrays: Arrays, user: int, item: int) -> int:
    """How many of the user's events show interest in the item."""
    span, count = arrays.by_user.spans[user], 0
    if span.length > LONG:
        return int(int64(arrays.pairs[place_of(arrays.pairs, key_of(user, item))].events))
    for cell in range(span.start, span.start + span.length):
        count += arrays.by_user.cells[uint64(cell)].id == item
    return count


@inline_step
def pair_of(arrays: Arrays, user: int, item: int) -> Record:
    """The pair's entry, made if there is none."""
    pair = arrays.pairs[place_of(arrays.pairs, key_of(user, item))]
    arrays.pair_count[0] += pair.key == 0
    pair.key = key_of(user, item)
    return pair


@step
def count_in_pairs(arrays: Arrays, user: int, sign: int) -> None:
    span = arrays.by_user.spans[user]
    for cell in range(span.start, span.start + span.length):
        pair_of(arrays, user, int64(arrays.by_user.cells[cell].id)).events += sign


@inline_step
def tally(arrays: Arrays, event: Record) -> None:
    totals, dislikes = arrays.items[event.item], event.sign * (event.level == 0)
    totals.level_sum += event.sign * event.level
    totals.dislikes += dislikes
    if event.verdict or dislikes:
        pair = pair_of(arrays, int64(event.user), int64(event.item))
        pair.verdicts += event.sign * event.verdict
        pair.dislikes += dislikes
