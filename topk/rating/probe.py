"""The two-phase search under `rating`.

The probe reads each rated item's list down to a threshold, which *confirms* those neighbours. If
a candidate has at most N confirmed, all are among its nearest. At best the others have the user's
top rating and the threshold's weight, and that bounds its score. Explore scores the candidates
whom the bound leaves a chance, and those with more than N confirmed.
"""

import math

from numba import float32, int64

from toprecs.state.index.arrays import TAIL, Index, has_tail
from toprecs.state.index.lists import GRID_STEP, bound_in, neighbour_in, on_grid
from toprecs.state.kernels.intrinsics import Box
from toprecs.state.kernels.jit import Array, fast_step, kernel, step
from toprecs.state.kernels.selection import pack
from toprecs.topk.co_raters import queue_raters, walk_queue, walk_tail
from toprecs.topk.explore import score_exactly
from toprecs.topk.login import begin, end, is_open
from toprecs.topk.threshold import reading_cost, scoring_cost
from toprecs.topk.workspace import Confirmed, Workspace

_SPREAD = 0.4  # Among candidates, the deviation of the logarithm of their confirmed neighbours.
_ROUND_UP = 1 + 1e-6  # A key's float32 may round down by 6e-8, and a bound must not.


@kernel
def two_phase_rating(
    index_box: Box, work_box: Box, user: int, mode: int, k: int, allowed: Array, excluded: Array,
    repeats: bool, threshold: float,
) -> int:  # fmt: skip
    """The top k by predicted rating. A `threshold` below 0 leaves the choice to the cost model."""
    index, work = index_box.value, work_box.value
    begin(index, work, user, mode, k, allowed, excluded, repeats)
    if threshold < 0:
        threshold = _cheapest_threshold(index, max(work.profile.state[0].size, 1))
    work.effort[0].threshold = work.pairs.cut[0] = cut = on_grid(threshold)
    walk_tail(index, work, allowed)
    _probe(index, work, cut)
    count = _queue_tail(index, work, allowed) if has_tail(index) else 0
    score_exactly(index, work, _queue_head(index, work, count, cut), True)
    return end(index, work, user, excluded)


@step
def _share_beyond(ratio: float) -> float:
    """Of the candidates, with more than `ratio` times the expected neighbours confirmed."""
    return math.erfc(math.log(ratio) / _SPREAD / math.sqrt(2)) / 2


@step
def _cheapest_threshold(index: Index, size: int) -> float:
    """A candidate has to be scored if it has over N neighbours confirmed, or under N / 4."""
    wanted, shares = index.rules.neighbours, index.exceeding
    best, least = 1.0, math.inf
    for edge in range(len(shares) - 1):
        expected = max(shares[edge] * size, 1e-9)
        if expected > 2 * wanted or (edge and 8 * expected < min(wanted, size)):
            continue  # Nearly every candidate would be scored.
        too_many = _share_beyond(wanted / expected) * (size > wanted)
        too_few = _share_beyond(4 * expected / min(wanted, size))
        scored = (too_few + too_many) * index.totals[0].members
        cost = size * reading_cost(index, shares[edge]) + scored * scoring_cost(size)
        if cost < least:
            best, least = edge / (len(shares) - 1), cost
    return best


@fast_step
def _read_row(
    confirmed: Confirmed, row: Array, norms: Array, threshold: float, shortfall: float
) -> None:
    zero, one = float32(0), float32(1)
    for slot in range(len(row)):
        value = float32(row[slot]) * norms[slot]
        counted = one if value > threshold else zero
        confirmed.counts[slot] += counted
        confirmed.weights[slot] += counted * value
        confirmed.shortfalls[slot] += counted * value * shortfall


@step
def _probe(index: Index, work: Workspace, threshold: float) -> None:
    head, lists, members = index.head, index.head.head_lists, index.totals[0].members
    profile, confirmed, effort = work.profile, work.confirmed, work.effort[0]
    for slot in range(members):
        confirmed.counts[slot] = confirmed.weights[slot] = confirmed.shortfalls[slot] = 0
    for position in range(profile.state[0].heads):
        slot = profile.slots[position]
        shortfall = float32(work.scoring[0].top_rating - profile.ratings[position])
        if bound_in(lists, lists.extents[slot].floor) > threshold:  # The list ends too soon.
            row = head.pair_values[slot, :members]
            _read_row(confirmed, row, head.slot_norms, threshold, shortfall)
            effort.entries_read += members
            effort.rows_read += 1
            continue
        # An entry overstates its pair by up to a grid step, and a shortfall must be understated.
        shortfall *= float32(1 / GRID_STEP)
        for entry in lists.entries[slot, : lists.extents[slot].length]:
            value, other = bound_in(lists, entry), neighbour_in(lists, entry)
            if value <= threshold:
                break
            confirmed.counts[other] += float32(1)
            confirmed.weights[other] += value
            confirmed.shortfalls[other] += value * shortfall
            effort.entries_read += 1


@step
def _queue_tail(index: Index, work: Workspace, allowed: Array) -> int:
    """Queue the tail items that could correlate: those that share two raters with the profile.

    One weak neighbour can put such an item on top, so no bound rules any of them out.
    """
    walk, count = work.walk, 0
    for position in range(work.profile.state[0].heads):
        queue_raters(index, work, position)
    walk_queue(index, work, allowed, False)
    for item in walk.credited[: walk.state[0].credited]:
        if walk.credits[item].partial_score > 1 and index.head.slots[item] == TAIL:
            work.candidates.queue[count] = pack(math.inf, item)
            count += is_open(work, allowed, item)
    return count


@step
def _queue_head(index: Index, work: Workspace, count: int, threshold: float) -> int:
    """Add the head's candidates, rarest first: those tend to win, and so rule others out early."""
    head, confirmed, scoring = index.head, work.confirmed, work.scoring[0]
    wanted = min(index.rules.neighbours, work.profile.state[0].size)
    best = scoring.top_rating + scoring.shift if scoring.averaged else math.inf
    for slot in range(index.totals[0].members - 1, -1, -1):
        item, missing = int64(head.members[slot]), wanted - confirmed.counts[slot]
        weight = (confirmed.weights[slot] + missing * threshold) * scoring.margin
        # Each of at most N pair values is rounded up by under 1, and falls short by under `best`.
        rounding = wanted * head.slot_norms[slot] * best
        shortfall = confirmed.shortfalls[slot] / scoring.margin - rounding
        # The probe has not seen its pairs with the profile's tail items.
        bounded = missing >= 0 and shortfall > 0 and work.walk.credits[item].chain == 0
        bound = best - shortfall / weight if bounded else best
        work.candidates.queue[count] = pack(bound * _ROUND_UP, item)
        count += work.candidates.corrections[slot] > 0
    return count
