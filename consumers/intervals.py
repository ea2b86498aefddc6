"""95% intervals for rates, where users are drawn at random and their events are not."""

import math

import numpy as np
from msgspec import Struct
from scipy.special import betaincinv, stdtrit

from toprecs.state.kernels.jit import Array

_TAIL = 0.025


class Estimate(Struct):
    """A value, and its 95% interval."""

    value: float
    low: float
    high: float


def rate(responses: Array, impressions: Array) -> Estimate | None:
    """Responses an impression, from each user's counts. None if impressions are missing.

    This is Korn and Graubard's interval: Clopper and Pearson's, for the number of independent
    impressions that would vary as much as these users do.
    """
    total = float(impressions.sum())
    if not total or responses.sum() > total:
        return None
    value = float(responses.sum()) / total
    users = total**2 / float(np.square(impressions, dtype=float).sum())  # Fewer, if some dominate.
    if users <= 1:
        return Estimate(value, 0.0, 1.0)
    # The jackknife: how far the rate moves when each user is left out.
    variance = float(np.square((responses - value * impressions) / (total - impressions)).sum())
    size = min(value * (1 - value) / variance, total) if variance > 1e-24 else users
    size *= (stdtrit(total, _TAIL) / stdtrit(max(users - 1, 1), _TAIL)) ** 2
    hits, misses = value * size, (1 - value) * size
    low = float(betaincinv(hits, misses + 1, _TAIL)) if hits else 0.0
    high = float(betaincinv(hits + 1, misses, 1 - _TAIL)) if misses else 1.0
    return Estimate(value, low, high)


def difference(one: Estimate | None, other: Estimate | None) -> Estimate | None:
    """`one` less `other`, by Newcombe's rule for joining two intervals."""
    if not (one and other):
        return None
    value = one.value - other.value
    below = math.hypot(one.value - one.low, other.high - other.value)
    above = math.hypot(one.high - one.value, other.value - other.low)
    return Estimate(value, value - below, value + above)
