"""Ratings as the integers that pair sums add, so that a delete leaves no residue."""

import math

import numpy as np

from toprecs.state.jit import Array
from toprecs.stream.events import Scale

LOVED = 12
"""The level of the scale's top under the `ranking` objective: weights are twelfths."""
_FIXED_POINT_STEPS = 100_000


def liking(ratings: Array, scale: Scale) -> Array:
    """Each rating's weight: 0 up to two fifths of the scale, then rising to 1 at its top."""
    low, high = scale
    share = (np.minimum(ratings, high) - low) / (high - low)
    weights: Array = np.rint(np.fmax(0, share - 0.4) / 0.6 * LOVED) / LOVED
    return weights


def levels(ratings: Array, scale: Scale, pearson: bool) -> Array:
    """Each rating's level; 0 where it adds nothing to a pair, as an unrate does not."""
    if not pearson:
        return (liking(ratings, scale) * LOVED + 0.5).astype(np.int32)
    low, high = scale
    unit = 10.0 ** math.floor(math.log10(_FIXED_POINT_STEPS / (high - low)))
    return np.fmax(0, np.rint((np.minimum(ratings, high) - low) * unit) + 1).astype(np.int32)
