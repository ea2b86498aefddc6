"""Rows of events in time order, in an order that depends on the facts alone."""

from typing import NamedTuple

import numpy as np
from numba import int64

from toprecs.state.kernels.growth import grown, zeros
from toprecs.state.kernels.intrinsics import move
from toprecs.state.kernels.jit import Array, Record, inline_step, step
from toprecs.state.kernels.spans import can_grow, cells_needed, claim, lay_out, release

USER_CELL = np.dtype([("time", np.float64), ("id", np.uint32), ("grade", np.uint8)])
CELL = np.dtype(
    [
        ("time", np.float64),
        ("id", np.uint32),
        ("hint", np.uint16),  # in an item's row: where the event last stood in its user's
        ("grade", np.uint8),
    ]
)


class Rows(NamedTuple):
    """Laid out as `state/kernels/spans.py` says.

    Cells are sorted by time, then by the product of the row's hash and their own id's, then by
    grade. The product shuffles simultaneous events differently in every row.
    """

    spans: Array
    cells: Array
    free: Array


def empty_rows(lengths: Array, cell: np.dtype[np.void] = CELL) -> Rows:
    """Rows with room for these lengths."""
    spans, free, cells = lay_out(lengths)
    return Rows(spans, zeros(cells, cell), free)


def with_room(rows: Rows, row: int) -> Rows:
    """The same rows, with cells enough for `row` to grow."""
    return rows._replace(cells=grown(rows.cells, cells_needed(rows.spans, rows.free, row)))


@inline_step
def has_room(rows: Rows, row: int) -> bool:
    return can_grow(rows.spans[row], rows.free, len(rows.cells))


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
            cell.time == time and (time, own_hash * hashes[cell.id], int64(cell.grade)) <= key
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
        start, capacity = claim(rows.free, cells, int64(span.length))
        move(cells, span.start, start, span.length)
        release(rows.free, cells, int64(span.start), int64(span.capacity))
        span.start, span.capacity = start, capacity
    if place < span.length:
        move(cells, span.start + place, span.start + place + 1, span.length - place)
    span.length += 1
    cell = cells[span.start + place]
    cell.time, cell.id, cell.grade = time, number, grade
    return int(span.start + place)


@step
def remove(rows: Rows, row: int, place: int) -> None:
    """Close the gap from the nearer end, since expiry takes the oldest cells."""
    span, cells = rows.spans[row], rows.cells
    span.length -= 1
    if place < span.length // 2:
        move(cells, span.start, span.start + 1, place)
        span.start += 1
        span.capacity -= 1
    else:
        move(cells, span.start + place + 1, span.start + place, span.length - place)


@inline_step
def _is_after(cell: Record, other: Record, own_hash: int, hashes: Array) -> bool:
    if cell.time != other.time:
        return bool(cell.time > other.time)
    key = own_hash * hashes[cell.id], int64(cell.grade)
    return bool(key > (own_hash * hashes[other.id], int64(other.grade)))


@step
def sort_row(rows: Rows, row: int, own_hash: int, hashes: Array) -> bool:
    """Put a row in order, and say whether it was not. A Shell sort needs only one spare cell."""
    cells, start, length, spare = (
        rows.cells,
        rows.spans[row].start,
        rows.spans[row].length,
        rows.free[0],
    )
    disorder = 0
    for at in range(start + 1, start + length):
        disorder += _is_after(cells[at - 1], cells[at], own_hash, hashes)
    gap = int64(length) if disorder else 0
    while gap > 1:
        gap = max(gap * 5 // 11, 1) | 1
        for at in range(start + gap, start + length):
            if _is_after(cells[at - gap], cells[at], own_hash, hashes):
                cells[spare], place = cells[at], at
                while place - gap >= start and _is_after(
                    cells[place - gap], cells[spare], own_hash, hashes
                ):
                    cells[place] = cells[place - gap]
                    place -= gap
                cells[place] = cells[spare]
    return disorder > 0
