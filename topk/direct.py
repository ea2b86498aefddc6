"""Scoring candidates one by one, with no lists: Naive-1, and queries that name few candidates."""

import math

from toprecs.state.index.heat import heat_of, reference, trend_factor
from toprecs.state.index.similarity import PEARSON_UNIT
from toprecs.state.kernels.intrinsics import Box
from toprecs.state.kernels.jit import Array, kernel
from toprecs.state.kernels.selection import pack
from toprecs.topk.explore import end, finish_keys, is_open
from toprecs.topk.nearest import nearest_of
from toprecs.topk.walk import walk_tail
from toprecs.topk.work import SIMILAR, begin, clear


@kernel
def score_each(
    index_box: Box, work_box: Box, user: int, mode: int, k: int, allowed: Array, excluded: Array,
    candidates: Array, prune: bool,
) -> int:  # fmt: skip
    """The top k of the candidates. Over all items and without pruning, this is Naive-1."""
    index, work = index_box.value, work_box.value
    begin(index, work, user, mode, k, allowed, excluded)
    walk_tail(index, work)
    count = 0
    for item in candidates:
        work.keys[count] = pack(math.inf, item)
        count += index.items[item].supporters > 0 and is_open(work, allowed, item)
    finish_keys(index, work, count, prune)
    return end(index, work, user, excluded)


@kernel
def neighbours_of(
    index_box: Box, work_box: Box, user: int, item: int, allowed: Array, excluded: Array,
    items: Array, similarities: Array,
) -> int:  # fmt: skip
    """Write out the N rated items most similar to one item, and count them."""
    index, work = index_box.value, work_box.value
    begin(index, work, user, SIMILAR, 1, allowed, excluded)
    walk_tail(index, work)
    size = nearest_of(index, work, item, -math.inf, False)
    boost = 1 / PEARSON_UNIT if index.rules.pearson else index.items[item].norm
    for at in range(size):
        items[at] = work.profile.items[work.profile.nearest[at]]
        similarities[at] = work.profile.nearest_values[at] * boost
    end(index, work, user, excluded)
    return size


@kernel
def trend_factors(index_box: Box, items: Array, factors: Array) -> None:
    index = index_box.value
    rules, totals = index.rules, index.totals[0]
    unit, ratio = reference(rules, totals)
    for at, item in enumerate(items):
        count = index.raters.spans[item].length
        factors[at] = trend_factor(rules, index.items[item], count, totals.epoch, unit, ratio)


@kernel
def mark_open(
    index_box: Box, work_box: Box, user: int, allowed: Array, excluded: Array, items: Array,
    are_open: Array,
) -> None:  # fmt: skip
    """Say which of these items are candidates that someone has rated. -1 is none."""
    index, work = index_box.value, work_box.value
    begin(index, work, user, SIMILAR, 1, allowed, excluded)
    for at, item in enumerate(items):
        is_rated = item >= 0 and index.raters.spans[item].length > 0
        are_open[at] = is_rated and is_open(work, allowed, item)
    clear(index, work, user, excluded)


@kernel
def first_open(
    index_box: Box, work_box: Box, user: int, k: int, allowed: Array, excluded: Array, items: Array
) -> int:
    """The first k of these items that are candidates, as hits scored by their heat."""
    index, work = index_box.value, work_box.value
    begin(index, work, user, SIMILAR, k, allowed, excluded)
    size = 0
    for item in items:
        if size == k:
            break
        hit = work.found[size]
        hit.score = heat_of(index.items[item], index.totals[0].epoch, work.run[0].unit)
        hit.item, hit.first, hit.second, hit.third = item, -1, -1, -1
        size += is_open(work, allowed, item)
    clear(index, work, user, excluded)
    return size
