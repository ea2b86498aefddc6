"""Neighbour lists: bounded priority lists of upper bounds on similarity."""

from typing import Any, NamedTuple

import numpy as np
from numba import float32, int32, int64, uint32, uint64
from numba.extending import intrinsic

from toprecs.state.kernels.jit import Array, Record, inline_step, step
from toprecs.state.kernels.selection import partition, sort_descending

# Bounds are rounded up to a grid of 16 steps an octave. A list is touched only when a pair
# crosses a grid line; a finer grid prunes better, but crosses more often.
_GRID = (1 << 19) - 1
GRID_STEP = 1 + 1 / 16  # the most that a bound overstates
ENTRIES_PER_LINE = 16  # of the cache, in a list of 32 bits
_SEARCHES = 32  # that run in lockstep

EXTENT = np.dtype([("floor", np.int64), ("length", np.int64)])
MOVE = np.dtype([(field, np.int64) for field in ("row", "old", "new", "place", "span")])


class Lists(NamedTuple):
    """One list a row. A list holds exactly the entries above its floor, in falling order."""

    entries: Array
    extents: Array


def empty_lists(lists: int, depth: int, entry_type: type) -> Lists:
    """Entries of 32 bits, which halve the cache misses, have room for a slot but not an item."""
    return Lists(np.zeros((lists, depth), entry_type), np.zeros(lists, EXTENT))


@intrinsic  # type: ignore[untyped-decorator]
def _shift(typing: Any, lists: Any) -> Any:
    """How far left an entry holds its bound. Unlike `itemsize`, it is known while compiling."""
    bits = lists.types[0].dtype.bitwidth - 32
    return int64(lists), lambda context, *_: context.get_constant(int64, bits)


@inline_step
def entry_of(lists: Lists, value: int, norm: float, neighbour: int) -> int:
    """A pair's place in a list: the bits of its bound, then the neighbour. 0 for no similarity."""
    bits = np.float32(float32(value) * float32(norm)).view(np.int32)
    bound = (int64(bits) + _GRID) & ~_GRID
    return (bound << _shift(lists)) | neighbour if bound else 0


@inline_step
def bound_in(lists: Lists, entry: int) -> float:
    return np.int32((entry >> _shift(lists)) & ~_GRID).view(np.float32)  # type: ignore[return-value]


@inline_step
def neighbour_in(lists: Lists, entry: int) -> int:
    return uint32(entry if _shift(lists) else entry & _GRID)  # type: ignore[no-any-return]


@inline_step
def on_grid(threshold: float) -> float:
    """The grid line at or below a threshold. A bound exceeds it only if its pair does."""
    return np.int32(np.float32(threshold).view(np.int32) & ~_GRID).view(np.float32)  # type: ignore[return-value]


@inline_step
def changes_list(old: int, new: int, norm: float, floor: int) -> bool:
    """For lists of 32 bits, a test that vectorises. If it fails, there is no move to queue."""
    before = int32((np.float32(float32(old) * norm).view(np.int32) + _GRID) | _GRID)
    after = int32((np.float32(float32(new) * norm).view(np.int32) + _GRID) | _GRID)
    return bool((before != after) & (max(before, after) > int32(floor)))


@inline_step
def queue_move(
    lists: Lists, moves: Array, count: int, row: int, neighbour: int,
    values: tuple[int, int], norms: tuple[float, float],
) -> int:  # fmt: skip
    """Queue a pair's change from old to new, if its list must change. Returns the new count."""
    old = entry_of(lists, values[0], norms[0], neighbour)
    new = entry_of(lists, values[1], norms[1], neighbour)
    extent = lists.extents[row]
    if (old != new) & (max(old, new) > extent.floor):
        move = moves[uint64(count)]
        move.row, move.old, move.new = row, old, new
        move.place, move.span = 0, extent.length
        return count + 1
    return count


@step
def apply_moves(lists: Lists, moves: Array, count: int) -> None:
    """Make the queued moves.

    Their binary searches advance in lockstep, so that the cache misses overlap.
    """
    entries, depth = lists.entries, lists.entries.shape[1]
    for first in range(0, count, _SEARCHES):
        group, width = moves[first : min(first + _SEARCHES, count)], depth
        while width > 1:
            width = (width + 1) >> 1
            for at in range(len(group)):
                move = group[at]
                half = move.span >> 1
                middle = entries[uint64(move.row), uint64(move.place + half)]
                move.place += half * (middle >= move.old)
                move.span -= half
        for at in range(len(group)):
            move = group[at]
            _move(entries[move.row], lists.extents[move.row], move.old, move.new, move.place)


@inline_step
def _move(entries: Array, extent: Record, old: int, new: int, near: int) -> None:
    """`near` is where the old entry was, before any earlier moves in the same list."""
    size, one = extent.length, uint64(1)
    if old > extent.floor:
        place = uint64(min(near, size - 1))
        while entries[place] > old:
            place += one
        while entries[place] < old:
            place -= one
    elif new <= extent.floor:
        return
    elif size < len(entries):
        place = uint64(size)
        size += 1
    elif new < entries[size - 1]:
        extent.floor = new
        return
    else:
        place = uint64(size - 1)
        extent.floor = entries[place]
    while place and entries[place - one] < new:
        entries[place] = entries[place - one]
        place -= one
    while place + one < uint64(size) and entries[place + one] > new:
        entries[place] = entries[place + one]
        place += one
    entries[place] = new
    extent.length = size - (new <= extent.floor)


@step
def refill(lists: Lists, row: int, entries: Array, count: int) -> None:
    """Make a list anew from all of its item's entries, given in any order; low ones may be left out
    if more than it can hold remain."""
    depth = lists.entries.shape[1]
    partition(entries, 0, count, depth)
    size = min(count, depth)
    sort_descending(entries, size)
    for place in range(size):
        lists.entries[row, place] = entries[place]
    lists.extents[row].length = size
    lists.extents[row].floor = entries[depth] if count > depth else 0


@inline_step
def is_drained(lists: Lists, row: int, share: float) -> bool:
    """Whether a list is down to `share` of its depth, though there are more neighbours."""
    extent = lists.extents[row]
    return bool(extent.floor > 0 and extent.length < share * lists.entries.shape[1])
