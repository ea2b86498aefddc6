"""Ratings as the integers that pair sums add, so that a delete leaves no residue."""

import math

import numpy as np

from toprecs.state.index.arrays import Rules
from toprecs.state.kernels.jit import Array, inline_step, kernel
from toprecs.state.kernels.rows import Rows
from toprecs.stream.events import Scale

LOVED = 12
"""The level of the scale's top under the `ranking` objective: weights are twelfths."""
_FIXED_POINT_STEPS = 100_000


@inline_step
def liked_level(rating: float, low: float, high: float) -> int:
    """0 up to two fifths of the scale, and for an unrate; then rising to `LOVED` at its top."""
    share = (min(rating, high) - low) / (high - low)
    return int(np.rint((share - 0.4) / 0.6 * LOVED)) if rating > low and share > 0.4 else 0


@inline_step
def liking_in(rules: Rules, rows: Rows, cell: int) -> int:
    """A cell's liking in twelfths, under either objective. A *like* is a rating with any."""
    if rules.pearson:
        return liked_level(rows.facts[cell].rating, rules.low, rules.high)
    return int(rows.links[cell].level)


@kernel
def _fill(ratings: Array, low: float, high: float, pearson: bool, levels: Array) -> None:
    unit = 10.0 ** math.floor(math.log10(_FIXED_POINT_STEPS / (high - low)))
    for row, rating in enumerate(ratings):
        if pearson:
            levels[row] = np.rint((min(rating, high) - low) * unit) + 1 if rating >= low else 0
        else:
            levels[row] = liked_level(rating, low, high)


def levels(ratings: Array, scale: Scale, pearson: bool) -> Array:
    """Each rating's level; 0 where it adds nothing to a pair. Under `rating` it is fixed point."""
    result = np.empty(len(ratings), np.int32)
    _fill(np.ascontiguousarray(ratings, float), float(scale[0]), float(scale[1]), pearson, result)
    return result


def liking(ratings: Array, scale: Scale) -> Array:
    """Each rating's weight, from 0 to 1."""
    return levels(ratings, scale, False) / LOVED
