"""The sums that a pair of items shares, and its similarity."""

import math

import numpy as np
from numba import int64, uint64

from toprecs.state.index.arrays import Rules, Scratch
from toprecs.state.kernels.intrinsics import prefetch
from toprecs.state.kernels.jit import Array, inline_step, step
from toprecs.state.kernels.rows import Rows, cells_of, first_from, level_at

MOMENTS = 6  # n, Σx, Σy, Σx², Σy², Σxy
PEARSON_UNIT = 2.0**30
_AHEAD = 8  # raters


@inline_step
def rounded(value: float) -> float:
    """To 12 digits, so that values which are equal on paper compare equal."""
    bits = np.float64(value).view(np.int64)
    return np.int64((bits + 2048) & ~4095).view(np.float64)


@inline_step
def add_moments(moments: Array, pair: int, x: int, y: int, sign: int) -> None:
    moments[pair, 0] += sign
    moments[pair, 1] += sign * x
    moments[pair, 2] += sign * y
    moments[pair, 3] += sign * x * x
    moments[pair, 4] += sign * y * y
    moments[pair, 5] += sign * x * y


@inline_step
def add_rater(pearson: bool, sums: Array, pair: int, x: int, y: int) -> None:
    """Count one user's levels for both items."""
    if pearson:
        add_moments(sums, pair, x, y, 1)
    else:
        sums[pair, 0] += x * y


@inline_step
def pair_of(slot: int, other: int) -> int:
    """Where two slots' moments are. The larger slot is x."""
    larger = max(slot, other)
    return (larger * (larger - 1) >> 1) + min(slot, other)


@inline_step
def correlation(moments: Array, pair: int, shrinkage: float) -> float:
    """Shrunk Pearson correlation, or 0 where it is not positive."""
    n, x, y = float(moments[pair, 0]), float(moments[pair, 1]), float(moments[pair, 2])
    covariance = n * moments[pair, 5] - x * y
    variances = (n * moments[pair, 3] - x * x) * (n * moments[pair, 4] - y * y)
    if covariance <= 0 or variances <= 0:
        return 0.0
    return rounded(covariance / math.sqrt(variances) * (n / (n + shrinkage)))


@inline_step
def pair_value(rules: Rules, sums: Array, pair: int) -> int:
    if rules.pearson:
        return math.ceil(correlation(sums, pair, rules.shrinkage) * PEARSON_UNIT)
    return int(sums[pair, 0])


@step
def walk_row(pearson: bool, profiles: Rows, raters: Rows, scratch: Scratch, item: int) -> int:
    """Put an item's sums with every other in `scratch`, and return how many it touched."""
    sums, touched, count = scratch.sums, scratch.touched, 0
    span = raters.spans[item]
    last = span.start + span.length - 1
    for cell in range(span.start, last + 1):
        prefetch(profiles.spans, raters.links[uint64(min(cell + 2 * _AHEAD, last))].id)
        soon = profiles.spans[raters.links[uint64(min(cell + _AHEAD, last))].id]
        prefetch(profiles.links, soon.start)
        prefetch(profiles.links, soon.start + soon.length)
        level = level_at(raters, cell)
        if level:
            for other_cell in cells_of(profiles, raters.links[uint64(cell)].id):
                other = profiles.links[other_cell]
                if other.level and other.id != item:
                    touched[count] = other.id
                    count += sums[other.id, 0] == 0
                    other_level = level_at(profiles, other_cell) if pearson else int64(other.level)
                    add_rater(pearson, sums, other.id, level, other_level)
    return count


@step
def dot_of(raters: Rows, item: int, other: int) -> int:
    """One pair's sum under `ranking`. It strides through the longer row of raters."""
    links, few, many = raters.links, raters.spans[item], raters.spans[other]
    if few.length > many.length:
        few, many = many, few
    at, end, dot = int64(many.start), many.start + many.length, 0
    stride = 2 * many.length // max(few.length, 1) + 2
    for cell in range(few.start, few.start + few.length):
        link = links[uint64(cell)]
        while at + stride < end and links[uint64(at + stride)].id <= link.id:
            at += stride
        found = first_from(links, at, min(stride, end - at), int64(link.id))
        if found < end and links[uint64(found)].id == link.id:
            dot += link.level * links[uint64(found)].level
    return dot


@step
def clear_row(scratch: Scratch, count: int) -> None:
    for at in range(count):
        for moment in range(scratch.sums.shape[1]):
            scratch.sums[scratch.touched[at], moment] = 0
