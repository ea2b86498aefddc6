"""Rows of events in time order, in an order that depends on the facts alone."""

from typing import NamedTuple

import numpy as np
from numba import int64

from toprecs.state.kernels.jit import Array, Record, inline_step, step

SPAN = np.dtype([("start", np.int64), ("length", np.int32), ("capacity", np.int32)])
CELL = np.dtype(
    [
        ("time", np.float64),
        ("id", np.uint32),
        ("hint", np.uint16),  # in an item's row: where the event last stood in its user's
        ("level", np.uint8),
        ("verb", np.uint8),
    ]
)


class Rows(NamedTuple):
    """Row r is `spans[r].length` cells from `spans[r].start`. Cells from `end[0]` on are free.

    Cells are sorted by time, then by the product of the row's hash and their own id's, then by
    grade. The product shuffles simultaneous events differently in every row.
    """

    spans: Array
    cells: Array
    end: Array


def empty_rows(lengths: Array) -> Rows:
    """Rows with room for these lengths, and a little more."""
    spans = np.zeros(len(lengths), SPAN)
    spans["capacity"] = capacities = lengths + lengths // 8
    spans["start"] = np.cumsum(capacities) - capacities
    end = int(capacities.sum())
    return Rows(spans, np.zeros(end + end // 2 + 1024, CELL), np.array([end]))


def padded(array: Array, size: int) -> Array:
    """`array` itself if it has `size` rows, else a longer copy that ends in zeros."""
    if len(array) >= size:
        return array
    longer = np.zeros(size + size // 2, array.dtype)
    longer[: len(array)] = array
    return longer


def with_room(rows: Rows, row: int) -> Rows:
    """The same rows, with cells enough for `row` to grow."""
    needed = int(rows.end[0]) + 2 * int(rows.spans[row]["length"]) + 4
    return rows._replace(cells=padded(rows.cells, needed))


@inline_step
def has_room(rows: Rows, row: int) -> bool:
    span = rows.spans[row]
    return bool(span.length < span.capacity or rows.end[0] + 2 * span.length + 4 <= len(rows.cells))


@inline_step
def grade_of(event: Record) -> int:
    return int(int64(event.level) << 8 | int64(event.verb))


@step
def count_up_to(
    rows: Rows, row: int, own_hash: int, hashes: Array, time: float, number: int, grade: int
) -> int:
    """How many of the row's cells sort no later than this one."""
    span = rows.spans[row]
    low, high = 0, int64(span.length)
    if high == 0 or rows.cells[span.start + high - 1].time < time:
        return int(high)
    key = time, own_hash * hashes[number], grade
    while low < high:
        middle = (low + high) >> 1
        cell = rows.cells[span.start + middle]
        if cell.time < time or (
            cell.time == time and (time, own_hash * hashes[cell.id], grade_of(cell)) <= key
        ):
            low = middle + 1
        else:
            high = middle
    return low


@step
def insert(rows: Rows, row: int, place: int, time: float, number: int, grade: int) -> int:
    """Put a cell at a place in a row that `has_room`, and say which cell it is."""
    span, cells = rows.spans[row], rows.cells
    if span.length == span.capacity:
        for offset in range(span.length):
            cells[rows.end[0] + offset] = cells[span.start + offset]
        span.start, span.capacity = rows.end[0], span.length + span.length // 2 + 4
        rows.end[0] += span.capacity
    for at in range(span.start + span.length, span.start + place, -1):
        cells[at] = cells[at - 1]
    span.length += 1
    cell = cells[span.start + place]
    cell.time, cell.id, cell.level, cell.verb = time, number, grade >> 8, grade & 255
    return int(span.start + place)


@step
def remove(rows: Rows, row: int, place: int) -> None:
    """Close the gap from the nearer end, since expiry takes the oldest cells."""
    span, cells = rows.spans[row], rows.cells
    span.length -= 1
    if place < span.length // 2:
        for at in range(span.start + place, span.start, -1):
            cells[at] = cells[at - 1]
        span.start += 1
        span.capacity -= 1
    else:
        for at in range(span.start + place, span.start + span.length):
            cells[at] = cells[at + 1]
