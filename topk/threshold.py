"""Chooses the probe's threshold by its expected cost. Any choice gives the same answer."""

import math

from numba import float32

from toprecs.state.index.arrays import Index
from toprecs.state.kernels.jit import Array, fast_step, step

# Costs, in the time that it takes to read one list entry.
_FINISHING = 280  # a candidate, besides its rescan
_RESCAN = 2.5  # each item of the profile
_ROW = 0.2  # each cell of a whole row, which is read in order

_SHARES = tuple(share / 20 for share in range(6, 19))
_SPREAD = 0.4  # Among candidates, the deviation of the logarithm of the entries they get.


@step
def _exceeding(index: Index, similarity: float) -> float:
    shares = index.exceeding
    place = min(similarity, 1.0) * (len(shares) - 1)
    below = min(int(place), len(shares) - 2)
    return float(shares[below] + (place - below) * (shares[below + 1] - shares[below]))


@step
def _reading(index: Index, share: float) -> float:
    """What a list costs, down to where `share` of the similarities lie above.

    The longer the read, the likelier that the list ends first and the whole row is needed.
    """
    members = index.totals[0].members
    entries = share * members
    ends_first = min((entries / index.head.near.entries.shape[1]) ** 2 / 2, 1.0)
    return float((1 - ends_first) * entries + ends_first * _ROW * members)


@fast_step
def _crowd(factors: Array) -> float:
    """How many candidates the base alone would carry to the bar, were it the k-th score.

    They are mostly trending ones. Their number falls with about the 16th power of the base.
    """
    total = float32(0)
    for slot in range(len(factors)):
        power = min(factors[slot], float32(1.6))
        for _ in range(4):
            power *= power
        total += power
    return float(total / 30)


@step
def sum_threshold(
    index: Index, factors: Array, lists: float, profile: int, k: int, ceiling: float
) -> float:
    """Under `ranking`. At the `ceiling` the base is the k-th score, and nothing is ruled out."""
    best, least, crowd = 0.0, math.inf, _crowd(factors)
    surplus = k * min(max(lists - index.rules.neighbours / 2, 0), 150) / 2
    for share in _SHARES:
        # A low threshold lets more than N contributions into a bound; a high one lifts all bounds.
        finished = surplus * max(0.85 - share, 0) ** 2 + 2 * k * share**2 + crowd * share**16
        cost = lists * _reading(index, _exceeding(index, share * ceiling))
        cost += finished * (_FINISHING + _RESCAN * profile)
        if cost < least:
            best, least = share * ceiling, cost
    return best


@step
def mean_threshold(index: Index, profile: int) -> float:
    """Under `rating`. A candidate is rescanned if it gets over N entries, or under N / 4."""
    wanted, shares = index.rules.neighbours, index.exceeding
    best, least = 1.0, math.inf
    for edge in range(len(shares) - 1):
        expected = max(shares[edge] * profile, 1e-9)
        if expected > 2 * wanted or (edge and 8 * expected < min(wanted, profile)):
            continue  # Nearly every candidate would be rescanned.
        too_many = math.erfc(math.log(wanted / expected) / _SPREAD / math.sqrt(2)) / 2
        too_few = (
            math.erfc(math.log(4 * expected / min(wanted, profile)) / _SPREAD / math.sqrt(2)) / 2
        )
        rescans = (too_few + too_many * (profile > wanted)) * index.totals[0].members
        cost = profile * _reading(index, shares[edge]) + rescans * (_FINISHING + _RESCAN * profile)
        if cost < least:
            best, least = edge / (len(shares) - 1), cost
    return best
