"""Sums all of the head's pairs at once, a block of rows at a time, and then mirrors them."""

from typing import NamedTuple

import numpy as np
from numba import int32, uint16, uint32, uint64

from toprecs.state.index.arrays import Index
from toprecs.state.index.similarity import add_moments, pair_of, pair_value
from toprecs.state.kernels.intrinsics import Box, prefetch
from toprecs.state.kernels.jit import Array, inline_step, kernel
from toprecs.state.kernels.rows import cells_of, level_at

# Adding a dense column costs so little that it pays for items which one user in so many likes.
_USERS_PER_LIKER = 32
_LANES = 64  # Dense rows are a multiple of it, so that no vector loop has a remainder.
_AHEAD = 8  # raters
_RATERS_PER_SUM = 400  # Each adds at most 144, and sums are of 16 bits.


class HeadLevels(NamedTuple):
    """Each user's levels for the head's items. The first, most liked slots are dense."""

    dense: Array  # users × slots
    starts: Array  # by user: where their other slots begin in `sparse`
    sparse: Array  # each `slot << 32 | level`, in rising order


def head_levels(index: Index, box: Box) -> HeadLevels:
    spans, members = index.profiles.spans, index.head.members[: index.totals["members"][0]]
    popular = np.count_nonzero(index.items["likers"][members] * _USERS_PER_LIKER > len(spans))
    dense = np.zeros(
        (len(spans), 0 if index.rules.pearson else popular - popular % _LANES), np.uint8
    )
    starts = np.empty(len(spans) + 1, np.int32)
    _find_starts(box, dense.shape[1], starts)
    levels = HeadLevels(dense, starts, np.empty(starts[-1], np.int64))
    _fill_levels(box, levels)
    return levels


@kernel
def _find_starts(box: Box, dense: int, starts: Array) -> None:
    profiles, slots, size = box.value.profiles, box.value.head.slots, 0
    for user in range(len(profiles.spans)):
        starts[user] = size
        for cell in cells_of(profiles, user):
            size += (slots[profiles.links[cell].id] >= dense) & (profiles.links[cell].level > 0)
    starts[-1] = size


@kernel
def _fill_levels(box: Box, levels: HeadLevels) -> None:
    index, ends = box.value, levels.starts.copy()
    for slot in range(index.totals[0].members):
        for cell in cells_of(index.raters, index.head.members[slot]):
            user, level = index.raters.links[cell].id, level_at(index.raters, cell)
            if slot < levels.dense.shape[1]:
                levels.dense[user, slot] = level
            elif level:
                levels.sparse[ends[user]] = slot << 32 | level
                ends[user] += 1


@inline_step
def _add_dense(index: Index, dense: Array, slot: int, sums: Array) -> None:
    row, span = index.head.pair_values[slot], index.raters.spans[index.head.members[slot]]
    links = index.raters.links[span.start : span.start + span.length]
    width = min(slot + -slot % _LANES, dense.shape[1])
    for first in range(0, len(links) if width else 0, _RATERS_PER_SUM):
        for other in range(width):
            sums[other] = 0
        for at in range(first, min(first + _RATERS_PER_SUM, len(links))):
            level, others = uint16(links[at].level), dense[links[at].id]
            for other in range(width if level else 0):
                sums[other] += level * others[other]
        for other in range(min(slot, width)):
            row[other] += sums[other]


@inline_step
def _add_sparse(index: Index, levels: HeadLevels, slot: int) -> None:
    head, sparse = index.head, levels.sparse
    row, first_pair = head.pair_values[slot], pair_of(slot, 0)
    links, span = index.raters.links, index.raters.spans[head.members[slot]]
    last = span.start + span.length - 1
    for cell in range(span.start, last + 1):
        prefetch(levels.starts, links[uint64(min(cell + 2 * _AHEAD, last))].id)
        prefetch(sparse, levels.starts[links[uint64(min(cell + _AHEAD, last))].id])
        level, at = level_at(index.raters, cell), uint64(levels.starts[links[uint64(cell)].id])
        while level and sparse[at] < slot << 32:  # The rater's cell for this very slot ends it.
            other, other_level = uint32(sparse[at] >> 32), int32(sparse[at])
            if index.rules.pearson:
                add_moments(head.moments, first_pair + other, level, other_level, 1)
            else:
                row[other] += level * other_level
            at += uint64(1)


@kernel
def sum_pairs(box: Box, levels: HeadLevels, start: int, stop: int) -> None:
    """Fill these slots' rows, up to the diagonal."""
    index, sums = box.value, np.empty(levels.dense.shape[1], np.uint16)
    head = index.head
    for slot in range(start, stop):
        _add_dense(index, levels.dense, slot, sums)
        if slot >= len(sums):
            _add_sparse(index, levels, slot)
        for lower in range(slot if index.rules.pearson else 0):
            head.pair_values[slot, lower] = pair_value(
                index.rules, head.moments, pair_of(slot, lower)
            )


@kernel
def mirror(pair_values: Array, start: int, stop: int) -> None:
    """Copy these slots' rows into their columns."""
    for other in range(uint64(stop)):
        for slot in range(max(uint64(start), other + uint64(1)), uint64(stop)):
            pair_values[other, slot] = pair_values[slot, other]
