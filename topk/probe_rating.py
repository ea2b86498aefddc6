"""Two-phase probe for the `rating` objective, whose score is a weighted mean of ratings.

Phase 1 reads each rated item's list down to a threshold. A candidate that got at most N entries
has those among its nearest neighbours, and the rest can at best carry the user's top rating at the
threshold's weight: that bounds its score. Phase 2 rescans the profile for the candidates whom the
bound leaves a chance, and for those that got more than N.
"""

import math

from numba import float32, int64

from toprecs.state.index.arrays import TAIL, Index, has_tail
from toprecs.state.index.lists import GRID_STEP, bound_in, neighbour_in, on_grid
from toprecs.state.kernels.intrinsics import Box
from toprecs.state.kernels.jit import Array, fast_step, kernel, step
from toprecs.state.kernels.selection import pack
from toprecs.topk.explore import as_bound, end, finish_keys, is_open
from toprecs.topk.threshold import mean_threshold
from toprecs.topk.walk import queue_raters, walk_queue, walk_tail
from toprecs.topk.work import Work, begin

_COUNT, _WEIGHT, _DEFICIT = range(3)  # rows of `Work.sums`


@fast_step
def _confirm_row(sums: Array, row: Array, scales: Array, threshold: float, deficit: float) -> None:
    counts, weights, deficits = sums[_COUNT], sums[_WEIGHT], sums[_DEFICIT]
    zero, one = float32(0), float32(1)
    for slot in range(len(row)):
        value = float32(row[slot]) * scales[slot]
        confirmed = one if value > threshold else zero
        counts[slot] += confirmed
        weights[slot] += confirmed * value
        deficits[slot] += confirmed * value * deficit


@step
def _probe(index: Index, work: Work, threshold: float) -> None:
    run, head, members, sums = work.run[0], index.head, index.totals[0].members, work.sums
    for kind in _COUNT, _WEIGHT, _DEFICIT:
        for slot in range(members):
            sums[kind, slot] = 0
    for position in range(run.heads):
        slot, deficit = work.profile.slots[position], float32(work.profile.deficits[position])
        extent = head.near.extents[slot]
        if bound_in(head.near, extent.floor) > threshold:
            _confirm_row(sums, head.strengths[slot, :members], head.scales, threshold, deficit)
            run.entries_read += members
            run.rows_read += 1
            continue
        deficit *= float32(1 / GRID_STEP)
        for entry in head.near.entries[slot, : extent.length]:
            value, other = bound_in(head.near, entry), neighbour_in(head.near, entry)
            if value <= threshold:
                break
            sums[_COUNT, other] += float32(1)
            sums[_WEIGHT, other] += value
            sums[_DEFICIT, other] += value * deficit
            run.entries_read += 1


@step
def _collect_tail(index: Index, work: Work, allowed: Array) -> int:
    """Pack the tail items that could correlate: those that share two raters with the profile.

    One weak neighbour can put such an item on top, so no bound rules any of them out.
    """
    run, walk, count = work.run[0], work.walk, 0
    for position in range(run.heads):
        queue_raters(index, work, position)
    walk_queue(index, work, False)
    for item in walk.touched[: run.touched]:
        if walk.marks[item].walked > 1 and index.head.slots[item] == TAIL:
            work.keys[count] = pack(math.inf, item)
            count += is_open(work, allowed, item)
    return count


@step
def _collect(index: Index, work: Work, allowed: Array, threshold: float) -> int:
    """Pack the candidates into `keys`, rarest first: those tend to win, and raise the bar early."""
    run, head, sums = work.run[0], index.head, work.sums
    wanted = min(index.rules.neighbours, run.positions)
    best = as_bound(index.rules.low, run, run.top_rating) if run.averaged else math.inf
    count = _collect_tail(index, work, allowed) if has_tail(index) else 0
    for slot in range(index.totals[0].members - 1, -1, -1):
        item, missing = int64(head.members[slot]), wanted - sums[_COUNT, slot]
        weight = (sums[_WEIGHT, slot] + missing * threshold) * run.margin
        # Strengths round up, each by less than 1.
        deficit = sums[_DEFICIT, slot] / run.margin - wanted * head.scales[slot] * best
        bounded = missing >= 0 and deficit > 0 and work.walk.marks[item].chain == 0
        work.keys[count] = pack((best - deficit / weight if bounded else best) * (1 + 1e-6), item)
        count += work.open[slot] > 0
    return count


@kernel
def two_phase_rating(
    index_box: Box, work_box: Box, user: int, mode: int, k: int, allowed: Array, excluded: Array,
    threshold: float,
) -> int:  # fmt: skip
    """The top k by predicted rating. A `threshold` below 0 leaves the choice to the cost model."""
    index, work = index_box.value, work_box.value
    begin(index, work, user, mode, k, allowed, excluded)
    if threshold < 0:
        threshold = mean_threshold(index, max(work.run[0].positions, 1))
    work.run[0].threshold = work.run[0].cut = cut = on_grid(threshold)
    walk_tail(index, work)
    _probe(index, work, cut)
    finish_keys(index, work, _collect(index, work, allowed, cut), True)
    return end(index, work, user, excluded)
