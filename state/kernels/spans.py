"""Where each row of a sparse matrix lies among its cells, and which cells are free.

Row r is `spans[r].length` cells from `spans[r].start`. Cells from `free[0]` on were never used.
A row that is full moves to a larger block, and its old one is used again: `free[n]` begins the
chain of the free blocks of size class n, which runs through their first cells' `id`.
"""

import numpy as np
from numba import int64

from toprecs.state.kernels.growth import zeros
from toprecs.state.kernels.jit import Array, Record, inline_step, step

SPAN = np.dtype([("start", np.int32), ("length", np.int32), ("capacity", np.int32)])
_CLASSES = 120  # each size up to 8, and then four to an octave


def lay_out(lengths: Array) -> tuple[Array, Array, int]:
    """The `spans` and `free` of empty rows with room for these lengths, and how many cells."""
    spans, free = zeros(len(lengths), SPAN), np.zeros(_CLASSES, np.int64)
    spans["capacity"] = capacities = lengths + lengths // 32
    free[0] = capacities.sum()
    cells = _addressable(int(free[0]))
    spans["start"][1:] = np.cumsum(capacities[:-1], dtype=np.int32)
    return spans, free, cells + cells // 4 + 1024  # Pages cost nothing until they are written.


def cells_needed(spans: Array, free: Array, row: int) -> int:
    """For the row to take one more."""
    return _addressable(int(free[0]) + 2 * int(spans[row]["length"]) + 4)


def _addressable(cells: int) -> int:
    if cells >= 1_700_000_000:  # With room to spare, a `start` would overflow.
        raise MemoryError("one instance cannot hold so many events; set `retention`, or shard")
    return cells


@inline_step
def can_grow(span: Record, free: Array, cells: int) -> bool:
    return bool(span.length < span.capacity or free[0] + 2 * span.length + 4 <= cells)


@inline_step
def _class_of(size: int) -> int:
    """The largest that is no larger than `size`."""
    octave = 0
    while size >> octave >= 8:
        octave += 1
    return 4 * octave + (size >> octave)


@inline_step
def _size_of(size_class: int) -> int:
    return size_class if size_class < 8 else (4 + size_class % 4) << (size_class // 4 - 1)


@step
def release(free: Array, cells: Array, start: int, size: int) -> None:
    while size:
        size_class = _class_of(size)
        cells[start].id, free[size_class] = free[size_class], start + 1
        start, size = start + _size_of(size_class), size - _size_of(size_class)


@step
def claim(free: Array, cells: Array, length: int) -> tuple[int, int]:
    """The start and size of a block for a row that has outgrown this length."""
    wanted = _class_of(length + length // 8) + 1
    size = _size_of(wanted)
    for size_class in range(wanted, _CLASSES):
        if free[size_class]:
            start = free[size_class] - 1
            free[size_class] = int64(cells[start].id)
            release(free, cells, start + size, _size_of(size_class) - size)
            return start, size
    free[0] += size
    return free[0] - size, size
