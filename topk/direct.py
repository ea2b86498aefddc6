"""Kernels that take items one by one, with no lists: Naive-1, and queries that name their items."""

import math

from toprecs.state.index.heat import heat_of, trend_of
from toprecs.state.index.similarity import PEARSON_UNIT
from toprecs.state.kernels.intrinsics import Box
from toprecs.state.kernels.jit import Array, kernel
from toprecs.state.kernels.selection import pack
from toprecs.topk.co_raters import walk_tail
from toprecs.topk.explore import score_exactly
from toprecs.topk.login import begin, end, is_open, set_closed
from toprecs.topk.rating.score import nearest_by_correlation
from toprecs.topk.score import nearest_by_contribution
from toprecs.topk.workspace import SIMILAR


@kernel
def score_each(
    index_box: Box, work_box: Box, user: int, mode: int, k: int, allowed: Array, excluded: Array,
    repeats: bool, candidates: Array, prune: bool,
) -> int:  # fmt: skip
    """The top k of the candidates. Over all items and without pruning, this is Naive-1."""
    index, work = index_box.value, work_box.value
    begin(index, work, user, mode, k, allowed, excluded, repeats)
    walk_tail(index, work, allowed)
    count = 0
    for item in candidates:
        work.candidates.queue[count] = pack(math.inf, item)
        count += index.items[item].likers > 0 and is_open(work, allowed, item)
    score_exactly(index, work, count, prune)
    return end(index, work, user, excluded)


@kernel
def neighbours_of(
    index_box: Box, work_box: Box, user: int, item: int, allowed: Array, excluded: Array,
    items: Array, similarities: Array,
) -> int:  # fmt: skip
    """Write out the N rated items most similar to one item, and count them."""
    index, work = index_box.value, work_box.value
    begin(index, work, user, SIMILAR, 1, allowed, excluded, False)
    walk_tail(index, work, allowed)
    if index.rules.pearson:
        size, unit = nearest_by_correlation(index, work, item, False), 1 / PEARSON_UNIT
    else:
        size, unit = nearest_by_contribution(index, work, item, 0.0, False), index.items[item].norm
    for at in range(size):
        items[at] = work.profile.items[work.pairs.nearest[at]]
        similarities[at] = work.pairs.nearest_values[at] * unit
    end(index, work, user, excluded)
    return size


@kernel
def trend_factors(index_box: Box, items: Array, factors: Array) -> None:
    index = index_box.value
    totals = index.totals[0]
    for at, item in enumerate(items):
        factors[at] = trend_of(index.rules, totals, index.items[item], totals.unit, totals.ratio)


@kernel
def which_are_open(
    index_box: Box, work_box: Box, user: int, allowed: Array, excluded: Array, repeats: bool,
    items: Array, are_open: Array,
) -> None:  # fmt: skip
    """Say which of these items are candidates that someone has rated. -1 is none."""
    index, work = index_box.value, work_box.value
    set_closed(index, work, user, repeats, excluded, True)
    for at, item in enumerate(items):
        is_rated = item >= 0 and index.raters.spans[item].length > 0
        are_open[at] = is_rated and is_open(work, allowed, item)
    set_closed(index, work, user, repeats, excluded, False)


@kernel
def first_open(
    index_box: Box, work_box: Box, user: int, allowed: Array, excluded: Array, repeats: bool,
    k: int, items: Array,
) -> int:  # fmt: skip
    """The first k of these items that are candidates, as hits scored by their heat."""
    index, work = index_box.value, work_box.value
    set_closed(index, work, user, repeats, excluded, True)
    totals, size = index.totals[0], 0
    for item in items:
        if size == k:
            break
        hit = work.hits.heap[size]
        hit.score = heat_of(index.items[item], totals.epoch, totals.unit)
        hit.item, hit.first, hit.second, hit.third = item, -1, -1, -1
        size += is_open(work, allowed, item)
    set_closed(index, work, user, repeats, excluded, False)
    return size
