"""A sparse matrix whose rows grow: ratings by user, and again by item."""

from typing import NamedTuple

import numpy as np
from numba import uint64

from toprecs.state.ids import grown
from toprecs.state.kernels.jit import Array, inline_step, step

SPAN = np.dtype([("start", np.int64), ("length", np.int32), ("capacity", np.int32)])
LINK = np.dtype([("id", np.uint32), ("level", np.int32)])
LINKS_PER_LINE = 64 // LINK.itemsize  # of the cache
FACT = np.dtype([("time", np.float64), ("rating", np.float64)])


class Rows(NamedTuple):
    """Row r is `spans[r].length` cells from `spans[r].start`. Cells from `end[0]` on are free.

    A cell is a link and a fact, kept apart because the hot loops read only links.
    """

    spans: Array
    links: Array
    facts: Array
    end: Array


def allocate(lengths: Array) -> Rows:
    """Empty rows, each with room for its length and a little more."""
    spans = np.zeros(len(lengths), SPAN)
    spans["capacity"] = capacities = lengths + lengths // 8 + (lengths > 0)
    spans["start"] = np.cumsum(capacities) - capacities
    end = int(capacities.sum())
    cells = end + end // 2 + 1024  # Pages cost nothing until they are written.
    return Rows(spans, np.zeros(cells, LINK), np.zeros(cells, FACT), np.array([end]))


def with_room(rows: Rows, row: int) -> Rows:
    """The same rows, in arrays large enough for one more cell in `row`."""
    cells = int(rows.end[0]) + 2 * int(rows.spans[row]["length"]) + 4
    return rows._replace(links=grown(rows.links, cells), facts=grown(rows.facts, cells))


@inline_step
def cells_of(rows: Rows, row: int) -> range:
    span = rows.spans[row]
    return range(uint64(span.start), uint64(span.start + span.length))


@inline_step
def copy_cell(rows: Rows, source: int, target: int) -> None:
    rows.links[target] = rows.links[source]
    rows.facts[target] = rows.facts[source]


@inline_step
def write_cell(rows: Rows, cell: int, number: int, level: int, rating: float, time: float) -> None:
    link, fact = rows.links[cell], rows.facts[cell]
    link.id, link.level, fact.rating, fact.time = number, level, rating, time


@step
def find(rows: Rows, row: int, number: int) -> int:
    """The row's cell that links to `number`, or -1. A recent one is found soonest."""
    span = rows.spans[row]
    for cell in range(span.start + span.length - 1, span.start - 1, -1):
        if rows.links[uint64(cell)].id == number:
            return cell
    return -1


@step
def has_room(rows: Rows, row: int) -> bool:
    span = rows.spans[row]
    return bool(span.length < span.capacity or rows.end[0] + 2 * span.length + 4 <= len(rows.links))


@step
def append(rows: Rows, row: int) -> int:
    """Add a last cell to a row that `has_room`, moving the row to the free end if it is full."""
    span = rows.spans[row]
    if span.length == span.capacity:
        for offset in range(span.length):
            copy_cell(rows, span.start + offset, rows.end[0] + offset)
        span.start, span.capacity = rows.end[0], span.length + span.length // 2 + 4
        rows.end[0] += span.capacity
    span.length += 1
    return int(span.start + span.length - 1)
