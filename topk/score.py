"""A candidate's exact score under `ranking`: its boost times its N largest contributions.

Here a contribution is a gain times a dot product; the candidate's norm is part of its boost.
A *need* is the sum of contributions below which the candidate cannot make the list.
"""

import math

from numba import uint32

from toprecs.state.index.arrays import TAIL, Index
from toprecs.state.index.heat import trend_of
from toprecs.state.index.similarity import rounded
from toprecs.state.kernels.jit import Array, inline_step, step
from toprecs.topk.co_raters import co_rater, has_unkept_pairs, sum_unkept_pairs
from toprecs.topk.hits import beats, is_full, offer
from toprecs.topk.nearest import (
    BISECTIONS,
    RULED_OUT,
    SLACK,
    next_cut,
    pick_above,
    sort_picked,
    sum_above,
)
from toprecs.topk.workspace import Workspace

_SPARE_VALUES = 3  # Sorting this many more than N costs less than another bisection.


@inline_step
def boost_of(index: Index, work: Workspace, item: int) -> float:
    record, totals = index.items[item], index.totals[0]
    if not work.scoring[0].trended:
        return float(record.norm)
    return float(record.norm * trend_of(index.rules, totals, record, totals.unit, totals.ratio))


@inline_step
def _read_kept(index: Index, work: Workspace, slot: int, positions: int) -> None:
    profile, row = work.profile, index.head.pair_values[uint32(slot)]
    for position in range(positions):
        work.pairs.values[position] = profile.gains[position] * row[profile.slots[position]]


@inline_step
def _is_hopeless(index: Index, work: Workspace, slot: int, need: float) -> bool:
    """By the few recent ratings' exact contributions, and the probe's sums for the many others.

    For any cut c, N contributions sum to at most N c plus every excess over c.
    """
    probe, state, values = work.probe, work.probe.state[0], work.pairs.values
    neighbours, frozen_norm = index.rules.neighbours, index.head.slot_norms[slot]
    _read_kept(index, work, slot, state.recent)
    work.effort[0].entries_read += state.recent
    cut = state.lowest_cut / frozen_norm
    count, total = sum_above(values, state.recent, cut)
    at_most = total + (neighbours - count) * cut + probe.other_excess[slot] / frozen_norm
    if state.squared and probe.other_squares[slot] > 0:
        # Raise the cut by a step s. What is left of an excess e is at most e² / 4s, since
        # (e - 2s)² >= 0. With m of the N places open, m s + Σe² / 4s is least at s = √(Σe² / 4m).
        root_squares = math.sqrt(probe.other_squares[slot]) / frozen_norm
        root_places = math.sqrt(max(neighbours - count, 1))
        cut += root_squares / (2 * root_places)
        count, total = sum_above(values, state.recent, cut)
        at_most = min(at_most, total + (neighbours - count) * cut + root_squares * root_places / 2)
    return bool((at_most + state.raised / frozen_norm) * work.scoring[0].margin < need)


@step
def _find_cut(values: Array, size: int, neighbours: int, need: float, guess: float) -> float:
    """Bisect for a cut that about N values exceed, giving up once `need` is out of reach."""
    wanted = min(neighbours, size)
    low, high, cut = 0.0, math.inf, guess if size > neighbours else 0.0
    for _ in range(BISECTIONS):
        count, total = sum_above(values, size, cut)
        if (total + (wanted - count) * cut) * SLACK < need:
            return RULED_OUT
        low, high = (cut, high) if count >= wanted else (low, cut)
        if wanted <= count <= wanted + _SPARE_VALUES or high == 0:
            break
        cut = next_cut(low, high, count, total)
    return low


@inline_step
def nearest_by_contribution(
    index: Index, work: Workspace, item: int, need: float, prune: bool
) -> int:
    """Fill `pairs.nearest`, and count them. With `prune`, none where they fall short of `need`."""
    profile, sizes, pairs = work.profile, work.profile.state[0], work.pairs
    slot, frozen_norm = index.head.slots[item], index.head.frozen_norms[item]
    if work.probe.state[0].recent and slot != TAIL and _is_hopeless(index, work, slot, need):
        return 0
    work.effort[0].scored += 1
    work.effort[0].entries_read += sizes.size
    if slot != TAIL:
        _read_kept(index, work, slot, sizes.heads)
        for position in range(sizes.heads, sizes.size):
            pairs.values[position] = 0

    neighbours, guess = index.rules.neighbours, pairs.cut[0] / frozen_norm
    incomplete, cut, has_cut = has_unkept_pairs(index, work, item), 0.0, False
    if incomplete and prune and slot != TAIL:
        # Unkept pairs are slow to sum. Together they add just the partial score, and often that
        # is too little to save the candidate, or for any of them to be among the N largest.
        unkept = work.walk.credits[item].partial_score * work.scoring[0].margin
        cut = _find_cut(pairs.values, sizes.size, neighbours, need - unkept, guess)
        has_cut = cut == RULED_OUT or cut > unkept
    if incomplete and not has_cut:
        for position in range(sum_unkept_pairs(index, work, item), sizes.size):
            pairs.values[position] = profile.gains[position] * pairs.sums[position, 0]
    if prune and not has_cut:
        cut = _find_cut(pairs.values, sizes.size, neighbours, need, guess)
    if cut == RULED_OUT:
        return 0
    pairs.cut[0] = cut * frozen_norm
    picked = pick_above(pairs, sizes.size, cut)
    return sort_picked(index.spellings, profile.items, pairs, picked, neighbours)


@inline_step
def score_sum(index: Index, work: Workspace, item: int, prune: bool) -> None:
    """Score a candidate exactly, and offer it to the hits."""
    boost, full, worst = boost_of(index, work, item), is_full(work.hits), work.hits.heap[0]
    need = worst.score / boost if full else 0.0

    # A heavy user's otherwise unrated items tie by the thousand: sum only the first of them.
    span = index.raters.spans[item]
    alone = prune and span.length == 1 and not work.profile.positions[item]
    link = index.raters.links[span.start]
    if alone:
        rater, need = co_rater(work.walk, link.id), 0.0
        known = full and rater.alone_level == link.level
        if known and not beats(index.spellings, rounded(rater.alone_sum * boost), item, worst):
            return

    neighbours, total = nearest_by_contribution(index, work, item, need, prune), 0.0
    for at in range(neighbours):
        total += work.pairs.nearest_values[at]
    if alone:
        rater = co_rater(work.walk, link.id)
        rater.alone_level, rater.alone_sum = link.level, total
    if neighbours:
        offer(index, work, item, rounded(total * boost), neighbours)
