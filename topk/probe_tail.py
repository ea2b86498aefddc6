"""The probe for the tail's candidates under `ranking`. They are too many to give each a bound.

So the base is kept below what a tail item needs, and only items with some excess can win.
"""

from numba import int64, uint64

from toprecs.state.index.arrays import TAIL, Index
from toprecs.state.index.lists import bound_in, neighbour_in
from toprecs.state.index.upkeep import MAX_TAIL_CORRECTION
from toprecs.state.kernels.intrinsics import prefetch
from toprecs.state.kernels.jit import Array, inline_step, step
from toprecs.state.kernels.selection import number_of, pack, sort_descending, value_of
from toprecs.topk.co_raters import TINY, add_credit, credit_tail, queue_raters
from toprecs.topk.login import is_open
from toprecs.topk.workspace import Workspace

# The base, as a share of the need. Exactness asks only that it stays under 1.
_LEAST_BASE = 0.15
_BASE_BEFORE_WALKING = 0.3  # and more for an item with many raters, which is slow to walk
_BASE_PER_RATER = 1 / 2000
_MOST_BASE = 0.9

_ROUND_UP = 1 + 1e-6  # A key's float32 may round down by 6e-8, and a cut must not pass its floor.
_PREFETCH_DISTANCE = 64  # items


@inline_step
def _read_lists(
    index: Index, work: Workspace, allowed: Array, need: float, top_weight: float
) -> float:
    """Credit the candidates with their excesses, and return the base.

    A list is read at most to its floor. Where that cut would make the base too large, the item's
    raters are walked instead, which gives all that it contributes: a cut of 0.
    """
    lists, profile, cuts = index.head.tail_lists, work.profile, work.probe.tail_cuts
    heads, threshold = profile.state[0].heads, _LEAST_BASE * need / max(top_weight, TINY)
    for position in range(heads):
        floor = bound_in(lists, lists.extents[profile.slots[position]].floor)
        cut = max(floor * max(profile.gains[position], TINY), threshold * profile.weights[position])
        cuts[position] = pack(cut * _ROUND_UP, position)
    sort_descending(cuts, heads)
    base, cut, uncounted = 0.0, 0.0, index.rules.neighbours
    for at in range(heads):
        position = int64(number_of(cuts[at]))
        if uncounted:  # After N cuts the rest add nothing to the base, and equal the N-th.
            expected = base
            for key in cuts[at : min(at + uncounted, heads)]:
                expected += value_of(key)
            raters = index.items[profile.items[position]].likers
            if expected > need * min(_BASE_BEFORE_WALKING + _BASE_PER_RATER * raters, _MOST_BASE):
                queue_raters(index, work, position)
                work.effort[0].rows_read += 1
                continue
            cut = value_of(cuts[at])
            base, uncounted = base + cut, uncounted - 1
        slot, gain = profile.slots[position], profile.gains[position]
        for entry in lists.entries[slot, : lists.extents[slot].length]:
            excess, item = gain * bound_in(lists, entry) - cut, neighbour_in(lists, entry)
            if excess <= 0:
                break
            add_credit(work.walk, item, excess / index.head.frozen_norms[item])
            work.effort[0].entries_read += 1
    credit_tail(index, work, allowed)
    return base


@inline_step
def _need(work: Workspace, drift: float) -> float:
    """The least sum, in frozen norms, with which any tail item could reach the k-th score."""
    most_correction = MAX_TAIL_CORRECTION * drift * work.scoring[0].margin
    return float(work.hits.state[0].kth_score / most_correction)


@step
def probe_tail(
    index: Index, work: Workspace, allowed: Array, top_weight: float, drift: float
) -> int:
    """Queue the tail's candidates whose bound reaches the k-th score, and count them."""
    head, walk, queue, scoring = index.head, work.walk, work.candidates.queue, work.scoring[0]
    base = _read_lists(index, work, allowed, _need(work, drift), top_weight)

    # First a rough bound, which needs no item's record: each would be a cache miss.
    enough, credited, hopeful = _need(work, drift) - base, walk.state[0].credited, 0
    for at in range(credited):
        item, soon = walk.credited[at], walk.credited[min(at + _PREFETCH_DISTANCE, credited - 1)]
        prefetch(walk.credits, soon)
        prefetch(head.frozen_norms, soon)
        if walk.credits[item].partial_score * head.frozen_norms[item] >= enough:
            queue[uint64(hopeful)] = pack(0.0, item)
            hopeful += 1

    count, kth_score, margin = 0, work.hits.state[0].kth_score, scoring.margin * drift
    for at in range(hopeful):
        item = number_of(queue[at])
        record = index.items[item]
        bound = base / head.frozen_norms[item] + walk.credits[item].partial_score
        bound *= record.norm * (record.trend_factor if scoring.trended else 1.0) * margin
        queue[uint64(count)] = pack(bound, item)
        count += (bound >= kth_score) & (head.slots[item] == TAIL) & is_open(work, allowed, item)
    return count
