"""Chooses the probe's threshold by its expected cost. Any choice gives the same answer.

Costs are in the time that it takes to read one list entry. The constants were fitted on MovieLens.
"""

import math

from numba import float32

from toprecs.state.index.arrays import Index
from toprecs.state.kernels.jit import Array, fast_step, inline_step
from toprecs.topk.workspace import Workspace

_CANDIDATE_COST = 280  # scoring one, besides its pairs
_PAIR_COST = 2.5  # each item of the profile
_UNKEPT_PAIR = 20  # times as much, for a tail item
_CELL_COST = 0.2  # in a whole row, which is read in order

_SHARES = tuple(share / 20 for share in range(6, 19))  # of the ceiling, to try
_TIGHT_SHARE = 0.85  # above which hardly any bound holds more than N contributions
_MOST_SURPLUS_LISTS = 150
_MOST_CORRECTION = 1.6  # that the crowd is estimated with
_CROWD_DIVISOR = 30


@inline_step
def _share_above(index: Index, similarity: float) -> float:
    shares = index.exceeding
    place = min(similarity, 1.0) * (len(shares) - 1)
    below = min(int(place), len(shares) - 2)
    return float(shares[below] + (place - below) * (shares[below + 1] - shares[below]))


@inline_step
def reading_cost(index: Index, share: float) -> float:
    """What a list costs, down to where `share` of the similarities lie above.

    The longer the read, the likelier that the list ends first and the whole row is needed.
    """
    members = index.totals[0].members
    entries = share * members
    ends_first = min((entries / index.head.head_lists.entries.shape[1]) ** 2 / 2, 1.0)
    return float((1 - ends_first) * entries + ends_first * _CELL_COST * members)


@inline_step
def scoring_cost(pairs: int) -> float:
    return _CANDIDATE_COST + _PAIR_COST * pairs


@fast_step
def _crowd(corrections: Array) -> float:
    """How many candidates the base alone would carry to the k-th score, were it that high.

    They are mostly trending ones. Their number falls with about the 16th power of the base.
    """
    total = float32(0)
    for slot in range(len(corrections)):
        power = min(corrections[slot], float32(_MOST_CORRECTION))
        for _ in range(4):
            power *= power
        total += power
    return float(total / _CROWD_DIVISOR)


@inline_step
def cheapest_threshold(index: Index, work: Workspace, lists: float, ceiling: float) -> float:
    """Under `ranking`. At the `ceiling` the base is the k-th score, and nothing is ruled out."""
    sizes, k = work.profile.state[0], work.hits.state[0].k
    scoring = scoring_cost(sizes.heads + _UNKEPT_PAIR * (sizes.size - sizes.heads))
    crowd = _crowd(work.candidates.corrections[: index.totals[0].members])
    surplus = k * min(max(lists - index.rules.neighbours / 2, 0), _MOST_SURPLUS_LISTS) / 2
    best, least = 0.0, math.inf
    for share in _SHARES:
        # A low threshold lets more than N contributions into a bound; a high one lifts all bounds.
        scored = surplus * max(_TIGHT_SHARE - share, 0) ** 2 + 2 * k * share**2 + crowd * share**16
        cost = lists * reading_cost(index, _share_above(index, share * ceiling)) + scored * scoring
        if cost < least:
            best, least = share * ceiling, cost
    return best
