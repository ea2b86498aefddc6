"""A candidate's exact score under `rating`: the weighted mean rating of its N nearest neighbours.

Values are correlations in fixed point. They are first read rounded up, by less than 1, and only
those that may be among the N largest are then worked out from their moments.
"""

import math

from numba import int64, uint32

from toprecs.state.index.arrays import TAIL, Index
from toprecs.state.index.similarity import (
    MOMENTS,
    PEARSON_UNIT,
    correlation,
    pair_of,
    pair_value,
    rounded,
)
from toprecs.state.kernels.intrinsics import prefetch
from toprecs.state.kernels.jit import Array, fast_step, inline_step, step
from toprecs.topk.co_raters import has_unkept_pairs, sum_unkept_pairs
from toprecs.topk.hits import is_full, offer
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


@fast_step
def _shortfall_above(values: Array, ratings: Array, top: float, size: int, cut: float) -> float:
    """At least the sum, over values above the cut, of each times its rating's distance from top."""
    total = 0.0
    for position in range(size):
        value = values[position]
        total += (top - ratings[position]) * (value - 1 if value > cut else 0.0)
    return total


@step
def _find_cut(
    values: Array, ratings: Array, top: float, size: int, neighbours: int, tolerated: float,
    guess: float,
) -> float:  # fmt: skip
    """Bisect for a cut that N values exceed, giving up once the mean must fall short of `top` by
    more than is `tolerated`.

    If at most N exceed a cut, all of them count; at best the rest are top ratings at the cut.
    """
    wanted = min(neighbours, size)
    low, high, cut = 0.0, math.inf, guess if size > neighbours else 0.0
    for _ in range(BISECTIONS):
        count, total = sum_above(values, size, cut)
        weight = (total + (wanted - count) * cut) * SLACK
        if (
            count <= wanted
            and _shortfall_above(values, ratings, top, size, cut) > tolerated * weight
        ):
            return RULED_OUT
        low, high = (cut, high) if count >= wanted else (low, cut)
        if count == wanted or high == 0:
            break
        cut = next_cut(low, high, count, total)
    return low


@inline_step
def _read_rounded(index: Index, work: Workspace, item: int) -> None:
    profile, sizes, pairs = work.profile, work.profile.state[0], work.pairs
    slot = index.head.slots[item]
    if slot != TAIL:
        # Candidates come in slot order, so down a column they share cache lines.
        for position in range(sizes.heads):
            pairs.values[position] = index.head.pair_values[profile.slots[position], uint32(slot)]
        for position in range(sizes.heads, sizes.size):
            pairs.values[position] = 0
    if has_unkept_pairs(index, work, item):
        for position in range(sum_unkept_pairs(index, work, item), sizes.size):
            pairs.values[position] = pair_value(index.rules, pairs.sums, position)


@inline_step
def _make_exact(index: Index, work: Workspace, slot: int, picked: Array) -> None:
    profile, moments, shrinkage = work.profile, index.head.moments, index.rules.shrinkage
    kept = profile.state[0].heads if slot != TAIL else 0
    for position in picked:
        if position < kept:
            prefetch(moments, pair_of(slot, int64(profile.slots[position])) * MOMENTS)
    for position in picked:
        if position < kept:
            exact = correlation(moments, pair_of(slot, int64(profile.slots[position])), shrinkage)
        else:
            exact = correlation(work.pairs.sums, int64(position), shrinkage)
        work.pairs.values[position] = exact * PEARSON_UNIT


@inline_step
def nearest_by_correlation(index: Index, work: Workspace, item: int, prune: bool) -> int:
    """Fill `pairs.nearest`, and count them. With `prune`, none if it cannot make the list."""
    profile, pairs, hits, scoring = work.profile, work.pairs, work.hits, work.scoring[0]
    size, neighbours, cut = profile.state[0].size, index.rules.neighbours, 0.0
    work.effort[0].scored += 1
    work.effort[0].entries_read += size
    _read_rounded(index, work, item)
    if prune and scoring.averaged:
        top, frozen_norm = scoring.top_rating, index.head.frozen_norms[item]
        tolerated = top - hits.heap[0].score + (SLACK - 1) * hits.state[0].kth_score
        cut = _find_cut(
            pairs.values, profile.ratings, top, size, neighbours,
            tolerated if is_full(hits) else math.inf, pairs.cut[0] / frozen_norm,
        )  # fmt: skip
        if cut == RULED_OUT:
            return 0
        pairs.cut[0] = cut * frozen_norm
    elif prune:
        if sum_above(pairs.values, size, 0.0)[1] * SLACK < hits.state[0].kth_score * PEARSON_UNIT:
            return 0
    else:
        picked = pick_above(pairs, size, 0.0)
        found = sort_picked(index.spellings, profile.items, pairs, picked, neighbours)
        # Rounded values are whole, so this keeps all that tie with the N-th.
        cut = pairs.nearest_values[found - 1] - 0.5 if found else 0.0
    picked = pick_above(pairs, size, cut)
    _make_exact(index, work, int64(index.head.slots[item]), pairs.picked[:picked])
    return sort_picked(index.spellings, profile.items, pairs, picked, neighbours)


@inline_step
def score_mean(index: Index, work: Workspace, item: int, prune: bool) -> None:
    """Score a candidate exactly, and offer it to the hits. For `similar` the score is the sum."""
    neighbours = nearest_by_correlation(index, work, item, prune)
    if not neighbours:
        return
    nearest, ratings = work.pairs.nearest, work.profile.ratings
    # Around the first neighbour's rating, so that equal ratings give exactly that rating.
    anchor, weight, deviation = ratings[nearest[0]], 0.0, 0.0
    for at in range(neighbours):
        weight += work.pairs.nearest_values[at]
        deviation += work.pairs.nearest_values[at] * (ratings[nearest[at]] - anchor)
    score = anchor + deviation / weight if work.scoring[0].averaged else weight / PEARSON_UNIT
    offer(index, work, item, rounded(score), neighbours)
