"""Neighbour lists: bounded priority queues of upper bounds on similarity."""

from typing import NamedTuple

import numpy as np

from toprecs.state.jit import Array, Record, inline_step, step
from toprecs.state.keys import partition, sort_descending

# Bounds are rounded up to a grid of 16 steps an octave. A list is touched only when a pair
# crosses a grid line; a finer grid prunes better, but crosses more often.
_GRID = (1 << 19) - 1

EXTENT = np.dtype([("floor", np.int64), ("length", np.int64)])


class Queues(NamedTuple):
    """One list a row. A list holds exactly the entries above its floor, in falling order."""

    entries: Array
    extents: Array


def empty_queues(lists: int, depth: int) -> Queues:
    return Queues(np.zeros((lists, depth), np.int64), np.zeros(lists, EXTENT))


@inline_step
def entry_of(strength: int, scale: float, neighbour: int) -> int:
    """A pair's key in a list, or 0 where the pair has no similarity."""
    bits = np.float32(np.float32(strength) * np.float32(scale)).view(np.int32)
    bound = (np.int64(bits) + _GRID) & ~_GRID
    return (bound << 32) | neighbour if bound else 0  # type: ignore[return-value]


@inline_step
def update(queues: Queues, row: int, old: int, new: int) -> None:
    """Follow a change of one pair's entry."""
    if (old != new) & (max(old, new) > queues.extents[row].floor):
        _move(queues.entries[row], queues.extents[row], old, new)


@step
def _move(entries: Array, extent: Record, old: int, new: int) -> None:
    size = extent.length
    if old > extent.floor:
        place, span = 0, size
        while span > 1:
            half = span >> 1
            place += half * (entries[np.uint64(place + half)] >= old)
            span -= half
    elif size < len(entries):
        place = size
        size += 1
    elif new < entries[size - 1]:
        extent.floor = new
        return
    else:
        place = size - 1
        extent.floor = entries[place]
    while place > 0 and entries[np.uint64(place - 1)] < new:
        entries[np.uint64(place)] = entries[np.uint64(place - 1)]
        place -= 1
    while place + 1 < size and entries[np.uint64(place + 1)] > new:
        entries[np.uint64(place)] = entries[np.uint64(place + 1)]
        place += 1
    entries[place] = new
    extent.length = size - (new <= extent.floor)


@step
def refill(queues: Queues, row: int, keys: Array, count: int) -> None:
    """Make a list anew from all of its item's entries, which `keys` holds in any order."""
    depth = queues.entries.shape[1]
    partition(keys, 0, count, depth)
    size = min(count, depth)
    sort_descending(keys, size)
    for place in range(size):
        queues.entries[row, place] = keys[place]
    queues.extents[row].length = size
    queues.extents[row].floor = keys[depth] if count > depth else 0


@step
def is_drained(queues: Queues, row: int, share: float) -> bool:
    """Whether a list is down to `share` of its depth, though there are more neighbours."""
    extent = queues.extents[row]
    return bool(extent.floor > 0 and extent.length < share * queues.entries.shape[1])
