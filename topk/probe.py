"""The two-phase search under `ranking`. plain.py states the bound, and is the same in brief.

These kernels add four things to it:

- A list holds only an item's best neighbours. If it ends above the cut, the whole row is read.
- The profile's tail items have no lists. All that they contribute counts as excess.
- The tail's candidates have lists of their own (probe_tail.py).
- Sums are in the candidates' frozen norms, and are corrected at the end.
"""

import numpy as np
from numba import float32, uint64

from toprecs.state.index.arrays import TAIL, Index, has_tail
from toprecs.state.index.lists import ENTRIES_PER_LINE, bound_in, neighbour_in
from toprecs.state.kernels.intrinsics import Box, prefetch
from toprecs.state.kernels.jit import Array, fast_step, inline_step, kernel, step
from toprecs.state.kernels.selection import number_of, pack, partition
from toprecs.topk.co_raters import TINY, walk_tail
from toprecs.topk.explore import explore
from toprecs.topk.login import begin, end
from toprecs.topk.probe_tail import probe_tail
from toprecs.topk.seed import seed_top_k
from toprecs.topk.threshold import cheapest_threshold
from toprecs.topk.workspace import Workspace

# These change only speed.
_PREFETCH_DISTANCE = 4  # lists
_MOST_RAISE = 0.1  # of one cut, to save reading a whole row
_MOST_RAISED = 0.04  # of the k-th score, by all cuts together
_LISTS_FOR_SQUARES = 4  # times N

# The square of an excess under 1e-19 vanishes in float32. Even a million of them, times N, have
# a root under 1e-13, which the margin covers where the k-th score is above this.
_LEAST_FOR_SQUARES = 1e-6


@kernel
def two_phase_ranking(
    index_box: Box, work_box: Box, user: int, mode: int, k: int, allowed: Array, excluded: Array,
    repeats: bool, share: float,
) -> int:  # fmt: skip
    """The top k. A `share` of 0 or more fixes the base, as a share of the seeds' k-th score."""
    index, work = index_box.value, work_box.value
    begin(index, work, user, mode, k, allowed, excluded, repeats)

    # 1. Find what the profile's tail items contribute.
    walk_tail(index, work, allowed)
    _start_excesses(index, work)

    # 2. Score a few likely winners. A base as high as their k-th score would rule nothing out.
    nth_weight, top_weight, lists = _weigh_profile(index, work)
    seed_top_k(index, work, allowed)
    ceiling = work.hits.state[0].kth_score / top_weight if top_weight else 0.0
    threshold = share * ceiling if share >= 0 else cheapest_threshold(index, work, lists, ceiling)
    work.effort[0].threshold = threshold

    # 3. Probe: add up each head candidate's excesses, and queue it if its bound leaves a chance.
    _probe_head(index, work, threshold, nth_weight, lists)
    drift = index.totals[0].drift if work.scoring[0].trended else 1.0
    count = _queue_head(index, work, threshold * top_weight + work.probe.state[0].raised, drift)

    # 4. Explore.
    explore(index, work, count)

    # 5. The same for the tail's candidates, against a k-th score that has now risen.
    if has_tail(index):
        explore(index, work, probe_tail(index, work, allowed, top_weight, drift))
    return end(index, work, user, excluded)


@inline_step
def _start_excesses(index: Index, work: Workspace) -> None:
    head, walk, probe, members = index.head, work.walk, work.probe, index.totals[0].members
    for slot in range(members):
        probe.other_excess[slot] = 0
    credited = walk.state[0].credited
    for item in head.members[:members] if members < credited else walk.credited[:credited]:
        slot, partial_score = head.slots[item], walk.credits[item].partial_score
        if slot != TAIL and partial_score:
            probe.other_excess[slot] = max(partial_score * head.slot_norms[slot], TINY)


@inline_step
def _weigh_profile(index: Index, work: Workspace) -> tuple[float, float, float]:
    """The N-th largest weight in the head, the sum of the N largest, and the lists to be read.

    A light item's list counts as a fraction, since less of it lies above the cut.
    """
    heads, weights, heaviest = (
        work.profile.state[0].heads,
        work.profile.weights,
        work.probe.heaviest,
    )
    wanted = min(index.rules.neighbours, heads)
    for position in range(heads):
        heaviest[position] = pack(weights[position], position)
    partition(heaviest, 0, heads, max(wanted - 1, 0))
    nth_weight = weights[number_of(heaviest[wanted - 1])] if wanted else 0.0
    # Keys are float32, and may misplace the N-th. Summed like this, the total is still a bound.
    top_weight, lists = wanted * nth_weight, 0.0
    for position in range(heads):
        top_weight += max(weights[position] - nth_weight, 0.0)
        lists += min(weights[position] / nth_weight, 1.0) ** 2
    return nth_weight, top_weight, lists


@inline_step
def _probe_head(
    index: Index, work: Workspace, threshold: float, nth_weight: float, lists: float
) -> None:
    """Where a few recent ratings outweigh many others, keep their excesses apart.

    Explore can then rule a candidate out by reading just the recent ones (score.py).
    """
    probe, state, members = work.probe, work.probe.state[0], index.totals[0].members
    recent = heads = work.profile.state[0].heads
    while recent and work.profile.weights[recent - 1] <= nth_weight:
        recent -= 1
    state.recent = recent if 2 * recent < heads else 0
    state.lowest_cut, state.raised = threshold * nth_weight, 0.0
    state.squared = (
        lists > _LISTS_FOR_SQUARES * index.rules.neighbours
        and work.hits.state[0].kth_score > _LEAST_FOR_SQUARES
    )
    recent_excess, other_excess = probe.recent_excess[:members], probe.other_excess[:members]
    squares = probe.other_squares[: members if state.squared else 0]
    for slot in range(members):
        recent_excess[slot] = 0
    for slot in range(len(squares)):
        squares[slot] = other_excess[slot] * other_excess[slot]
    if state.recent:
        _read_lists(index, work, 0, state.recent, threshold, recent_excess, squares[:0])
    _read_lists(index, work, state.recent, heads, threshold, other_excess, squares)


@step
def _read_lists(
    index: Index, work: Workspace, start: int, stop: int, threshold: float, excesses: Array,
    squares: Array,
) -> None:  # fmt: skip
    """Add these positions' excesses up by candidate, and their squares unless that is empty."""
    lists, profile, probe, state = (
        index.head.head_lists,
        work.profile,
        work.probe,
        work.probe.state[0],
    )
    entries, most_raised = lists.entries, _MOST_RAISED * work.hits.state[0].kth_score
    short = read = 0
    for position in range(start, stop):
        soon = position + _PREFETCH_DISTANCE
        if soon < profile.state[0].heads:
            for line in range(4 if profile.weights[soon] * threshold >= state.lowest_cut else 1):
                prefetch(entries, profile.slots[soon] * entries.shape[1] + line * ENTRIES_PER_LINE)
        slot, gain = profile.slots[position], float32(max(profile.gains[position], TINY))
        cut = float32(max(profile.weights[position] * threshold, state.lowest_cut))
        unlisted_excess = gain * bound_in(lists, lists.extents[slot].floor) - cut
        if 0 < unlisted_excess < min(most_raised - state.raised, _MOST_RAISE * cut):
            # The list ends too soon, but only just: raise its cut, and the base by as much.
            state.raised += unlisted_excess
            cut += unlisted_excess
        elif unlisted_excess > 0:
            probe.short_lists[short], probe.short_cuts[short] = position, cut
            short += 1
            continue
        for entry in entries[slot, : lists.extents[slot].length]:
            excess = gain * bound_in(lists, entry) - cut
            if excess <= 0:
                break
            excesses[neighbour_in(lists, entry)] += excess
            if len(squares):
                squares[neighbour_in(lists, entry)] += excess * excess
            read += 1
    if short:
        _read_rows(index, work, short, excesses, squares)
    work.effort[0].entries_read += read + short * len(excesses)
    work.effort[0].rows_read += short


@inline_step
def _short_row(index: Index, work: Workspace, at: int, count: int) -> tuple[Array, float, float]:
    """A short list's row, gain and cut. Past the last, a row that adds nothing."""
    last = min(at, count - 1)
    position = work.probe.short_lists[last]
    gain = float32(max(work.profile.gains[position], TINY) * (at < count))
    return index.head.pair_values[work.profile.slots[position]], gain, work.probe.short_cuts[last]


@fast_step
def _read_rows(index: Index, work: Workspace, count: int, excesses: Array, squares: Array) -> None:
    """The same for the short lists, from their whole rows; four at a time, to share the pass."""
    norms, zero = index.head.slot_norms, float32(0)
    for at in range(0, count, 4):
        a, gain_a, cut_a = _short_row(index, work, at, count)
        b, gain_b, cut_b = _short_row(index, work, at + 1, count)
        c, gain_c, cut_c = _short_row(index, work, at + 2, count)
        d, gain_d, cut_d = _short_row(index, work, at + 3, count)
        for slot in range(len(excesses)):
            w = max(float32(a[slot]) * norms[slot] * gain_a - cut_a, zero)
            x = max(float32(b[slot]) * norms[slot] * gain_b - cut_b, zero)
            y = max(float32(c[slot]) * norms[slot] * gain_c - cut_c, zero)
            z = max(float32(d[slot]) * norms[slot] * gain_d - cut_d, zero)
            excesses[slot] += w + x + y + z
            if len(squares):
                squares[slot] += w * w + x * x + y * y + z * z


@step
def _queue_head(index: Index, work: Workspace, base: float, drift: float) -> int:
    """Queue the head's candidates whose bound reaches the k-th score, and count them."""
    probe, members, bounds = work.probe, index.totals[0].members, work.probe.bounds
    squared, neighbours = probe.state[0].squared, float32(index.rules.neighbours)
    margin, kth_score = (
        float32(work.scoring[0].margin * drift),
        float32(work.hits.state[0].kth_score),
    )
    for slot in range(members):
        other = probe.other_excess[slot]
        if squared:  # Only N excesses count, and by Cauchy-Schwarz their sum is at most this.
            other = min(other, np.sqrt(neighbours * probe.other_squares[slot]))
        total = float32(base) + probe.recent_excess[slot] + other
        bound = total * work.candidates.corrections[slot] * margin
        bounds[slot] = bound if bound >= kth_score else float32(0)

    count, two_bounds = 0, bounds.view(np.int64)
    for block in range(0, members, 8):  # Most blocks of eight are all zero.
        bits = 0
        for at in range(4):
            bits |= two_bounds[uint64(block // 2 + at)]
        for slot in range(block, min(block + 8, members) if bits else block):
            bound = bounds[uint64(slot)]
            work.candidates.queue[uint64(count)] = pack(bound, index.head.members[uint64(slot)])
            count += bound > 0
    return count
