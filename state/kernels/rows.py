"""A sparse matrix whose rows grow: ratings by user, and again by item."""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from toprecs.state.kernels.growth import grown, zeros
from toprecs.state.kernels.intrinsics import move
from toprecs.state.kernels.jit import Array, inline_step, step
from toprecs.state.kernels.spans import can_grow, cells_needed, claim, lay_out, release

LINK = np.dtype([("id", np.uint32), ("level", np.int8)])
LINKS_PER_LINE = 64 // LINK.itemsize  # of the cache
_NOTHING_USUAL = np.zeros(16)


class Rows(NamedTuple):
    """The cells are in columns, because the hot loops read only links. An unused one is empty.

    A link's level is its liking. Under `rating` it is one more, and `steps` has the true level.
    """

    spans: Array
    free: Array
    links: Array
    steps: Array
    times: Array
    ratings: Array  # the bits that differ from the `usual` one's, so that actions write none
    usual: Array  # by a link's level: the bits of an action's rating


def allocate(
    lengths: Array, usual: Array = _NOTHING_USUAL, *, steps: bool = False, facts: bool = True
) -> Rows:
    """Empty rows, each with room for its length. Only with `facts` have they times and ratings."""
    spans, free, cells = lay_out(lengths)
    columns = (True, LINK), (steps, np.int32), (facts, np.float64), (facts, np.int64)
    links, fine, times, ratings = (zeros(cells * is_used, kind) for is_used, kind in columns)
    return Rows(spans, free, links, fine, times, ratings, usual.view(np.int64))


def with_room(rows: Rows, row: int) -> Rows:
    """The same rows, in arrays large enough for one more cell in `row`."""
    cells = cells_needed(rows.spans, rows.free, row)
    links, steps, times, ratings = (grown(c, cells) if len(c) else c for c in rows[2:6])
    return Rows(rows.spans, rows.free, links, steps, times, ratings, rows.usual)


def bytes_of(rows: Rows) -> int:
    """As far as they are in use, and as if no rating were usual."""
    return int(rows.spans.nbytes + rows.free[0] * sum(c.itemsize for c in rows[2:6] if len(c)))


@inline_step
def cells_of(rows: Rows, row: int) -> range:
    span = rows.spans[row]
    return range(uint64(span.start), uint64(span.start + span.length))


@inline_step
def level_at(rows: Rows, cell: int) -> int:
    """What the cell adds to its pairs with."""
    return int(int64(rows.steps[cell]) if len(rows.steps) else int64(rows.links[cell].level))


@inline_step
def liking_at(rows: Rows, cell: int) -> int:
    """In twelfths, under either objective. A *like* is a rating with any."""
    return int(int64(rows.links[cell].level) - (len(rows.steps) > 0))


@inline_step
def rating_at(rows: Rows, cell: int) -> float:
    return np.int64(rows.ratings[cell] ^ rows.usual[rows.links[cell].level]).view(np.float64)


@inline_step
def _set_rating_bits(rows: Rows, cell: int, bits: int) -> None:
    if rows.ratings[cell] != bits:  # A page that is only read takes no memory.
        rows.ratings[cell] = bits


@inline_step
def write_link(rows: Rows, cell: int, number: int, level: int, liking: int) -> None:
    link = rows.links[cell]
    link.id, link.level = number, liking + (len(rows.steps) > 0)
    if len(rows.steps):
        rows.steps[cell] = level


@inline_step
def write_fact(rows: Rows, cell: int, rating: float, time: float) -> None:
    """After the cell's link."""
    bits = np.float64(rating).view(np.int64) ^ rows.usual[rows.links[cell].level]
    rows.times[cell] = time
    _set_rating_bits(rows, cell, int64(bits))


@step
def move_cells(rows: Rows, source: int, target: int, count: int) -> None:
    move(rows.links, source, target, count)
    if len(rows.steps):
        move(rows.steps, source, target, count)
    if len(rows.times):
        move(rows.times, source, target, count)
        bits = 0
        for offset in range(count):
            bits |= rows.ratings[uint64(source + offset)] | rows.ratings[uint64(target + offset)]
        if bits:
            move(rows.ratings, source, target, count)


@step
def find(rows: Rows, row: int, number: int) -> int:
    """The row's cell that links to `number`, or -1. A recent one is found soonest."""
    span = rows.spans[row]
    for cell in range(span.start + span.length - 1, span.start - 1, -1):
        if rows.links[uint64(cell)].id == number:
            return cell
    return -1


@inline_step
def first_from(links: Array, start: int, count: int, number: int) -> int:
    """Among cells in the order of their ids, the first with at least this one, or their end."""
    while count > 1:
        half = count >> 1
        start += half * (links[uint64(start + half - 1)].id < number)
        count -= half
    return start + (count > 0 and links[uint64(start)].id < number)


@inline_step
def has_room(rows: Rows, row: int) -> bool:
    return can_grow(rows.spans[row], rows.free, len(rows.links))


@step
def open_cell(rows: Rows, row: int, place: int) -> int:
    """Make a new cell at a place in a row that `has_room`, and say which it is."""
    span = rows.spans[row]
    if span.length == span.capacity:
        start, capacity = claim(rows.free, rows.links, int64(span.length))
        move_cells(rows, int64(span.start), start, int64(span.length))
        release(rows.free, rows.links, int64(span.start), int64(span.capacity))
        span.start, span.capacity = start, capacity
    if place < span.length:
        move_cells(rows, span.start + place, span.start + place + 1, span.length - place)
    span.length += 1
    return int(span.start + place)


@inline_step
def close_cell(rows: Rows, row: int, cell: int) -> None:
    span = rows.spans[row]
    span.length -= 1
    move_cells(rows, cell + 1, cell, span.start + span.length - cell)
