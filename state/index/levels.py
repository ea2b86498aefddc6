"""Ratings as the integers that pair sums add, so that a delete leaves no residue."""

import math

import numpy as np

from toprecs.state.index.arrays import Rules
from toprecs.state.kernels.jit import Array, inline_step, kernel
from toprecs.state.kernels.rows import Rows, write_fact, write_link
from toprecs.stream.events import Scale
from toprecs.stream.ratings import CLICK

LOVED = 12
"""The level of the scale's top under the `ranking` objective: weights are twelfths."""
_FIXED_POINT_STEPS = 100_000


@inline_step
def liked_level(rating: float, low: float, high: float) -> int:
    """0 up to two fifths of the scale; then rising to `LOVED` at its top."""
    share = (min(rating, high) - low) / (high - low)
    return int(np.rint((share - 0.4) / 0.6 * LOVED)) if rating > low and share > 0.4 else 0


@inline_step
def level_of(rules: Rules, rating: float) -> int:
    """What a rating adds to its pairs with; 0 for nothing. Under `rating` it is fixed point."""
    if not rules.pearson:
        return liked_level(rating, rules.low, rules.high)
    unit = 10.0 ** math.floor(math.log10(_FIXED_POINT_STEPS / (rules.high - rules.low)))
    steps = (min(rating, rules.high) - rules.low) * unit
    return int(np.rint(steps)) + 1 if rating >= rules.low else 0


@inline_step
def write_rating(
    rules: Rules, rows: Rows, cell: int, item: int, rating: float, time: float
) -> None:
    liking = liked_level(rating, rules.low, rules.high)
    write_link(rows, cell, item, level_of(rules, rating) if rules.pearson else liking, liking)
    write_fact(rows, cell, rating, time)


@kernel
def _fill(ratings: Array, low: float, high: float, levels: Array) -> None:
    for row, rating in enumerate(ratings):
        levels[row] = liked_level(rating, low, high)


def liked_levels(ratings: Array, scale: Scale) -> Array:
    """Each rating's liking, in twelfths."""
    result = np.empty(len(ratings), np.int32)
    _fill(np.ascontiguousarray(ratings, float), float(scale[0]), float(scale[1]), result)
    return result


def liking(ratings: Array, scale: Scale) -> Array:
    """Each rating's weight, from 0 to 1."""
    return liked_levels(ratings, scale) / LOVED


def rating_with_liking(weights: Array, scale: Scale) -> Array:
    """The rating that has each weight; the lowest, for a weight of 0 or less."""
    low, high = scale
    return np.where(weights > 0, low + (0.4 + 0.6 * weights) * (high - low), low)


def ratings_by_level(scale: Scale) -> Array:
    """An action goes to the index as the rating with the same liking."""
    low, high = scale
    shares = 0.4 + 0.6 * np.arange(1, LOVED) / LOVED
    return np.array([low, *(low + shares * (high - low)), CLICK])
