"""Explore: a candidate's exact score, from its N nearest neighbours in the profile.

Every algorithm ends here, so that all give the same answer to the last bit.
"""

import math

from numba import int64

from toprecs.state.index.arrays import TAIL, Index
from toprecs.state.index.heat import trend_factor
from toprecs.state.index.similarity import PEARSON_UNIT, rounded
from toprecs.state.kernels.intrinsics import prefetch
from toprecs.state.kernels.jit import Array, Record, inline_step, step
from toprecs.state.kernels.selection import number_of, partition, sort_descending, value_of
from toprecs.topk.hits import beats, push, sort_hits
from toprecs.topk.nearest import nearest_of
from toprecs.topk.walk import co_rater, credit
from toprecs.topk.work import Work, clear

_AHEAD = 4  # candidates whose records are on their way


@inline_step
def boost_of(index: Index, run: Record, item: int) -> float:
    """What turns a candidate's sum of contributions into its score."""
    record = index.items[item]
    if index.rules.pearson:
        return 1 / PEARSON_UNIT
    if not run.trended:
        return float(record.norm)
    count, epoch = index.raters.spans[item].length, index.totals[0].epoch
    return float(record.norm * trend_factor(index.rules, record, count, epoch, run.unit, run.ratio))


@inline_step
def as_bound(low: float, run: Record, score: float) -> float:
    """A score as bounds and the bar express it, which is always positive."""
    return score - low + 1 if run.averaged else score


@inline_step
def _offer(index: Index, work: Work, item: int, score: float, size: int) -> None:
    run, profile, found = work.run[0], work.profile, work.found
    if run.found == run.k and not beats(index.spellings, score, item, found[0]):
        return
    hit = found[run.k]
    hit.score, hit.item, hit.first, hit.second, hit.third = score, item, -1, -1, -1
    first = second = third = -1.0
    for at in range(size if run.averaged else min(size, 3)):
        position, merit = profile.nearest[at], profile.nearest_values[at]
        if run.averaged:
            merit *= run.top_rating - profile.deficits[position] - index.rules.low
        reason = profile.items[position]
        if merit > first:
            hit.first, hit.second, hit.third = reason, hit.first, hit.second
            first, second, third = merit, first, second
        elif merit > second:
            hit.second, hit.third, second, third = reason, hit.second, merit, second
        elif merit > third:
            hit.third, third = reason, merit
    push(index.spellings, found, run)
    if run.found == run.k:
        bar = as_bound(index.rules.low, run, found[0].score)
        run.bar = bar if bar > 1e-18 else 0.0  # Bounds are float32, and mean nothing down there.


@inline_step
def _finish(index: Index, work: Work, item: int, prune: bool) -> None:
    """Score a candidate exactly, and keep it if it is among the k best so far."""
    run, profile, span = work.run[0], work.profile, index.raters.spans[item]
    boost, full = boost_of(index, run, item), run.found == run.k
    if run.averaged:
        need = (run.top_rating - work.found[0].score) + 1e-9 * run.bar if full else math.inf
    else:
        need = work.found[0].score / boost if full else 0.0

    # A heavy user's otherwise unrated items tie by the thousand: sum only the first of them.
    alone = prune and span.length == 1 and not index.rules.pearson
    link = index.raters.links[span.start]
    if alone:
        rater, need = co_rater(work.walk, run, link.id), 0.0
        score = rounded(rater.alone_sum * boost)
        known = full and rater.alone_level == link.level
        if known and not beats(index.spellings, score, item, work.found[0]):
            return

    size = nearest_of(index, work, item, need, prune)
    total = deviation = 0.0
    for at in range(size):
        total += profile.nearest_values[at]
    if alone:
        rater = co_rater(work.walk, run, link.id)
        rater.alone_level, rater.alone_sum = link.level, total
    if size and run.averaged:
        # Around the first neighbour's rating, so that equal ratings give exactly that rating.
        anchor = profile.deficits[profile.nearest[0]]
        for at in range(size):
            deviation += profile.nearest_values[at] * (
                profile.deficits[profile.nearest[at]] - anchor
            )
        _offer(index, work, item, rounded(run.top_rating - anchor - deviation / total), size)
    elif size:
        _offer(index, work, item, rounded(total * boost), size)


@step
def finish_keys(index: Index, work: Work, count: int, prune: bool) -> None:
    """Finish those of the first `keys` whose bound still reaches the bar, and close them."""
    run, keys, head = work.run[0], work.keys, index.head
    for at in range(-_AHEAD, count):
        if at + _AHEAD < count:
            prefetch(index.items, number_of(keys[at + _AHEAD]))
            prefetch(index.raters.spans, number_of(keys[at + _AHEAD]))
        if at >= 0 and value_of(keys[at]) >= run.bar:
            item = int64(number_of(keys[at]))
            _finish(index, work, item, prune)
            if head.slots[item] == TAIL:
                credit(work.walk, run, item, 0.0)
                work.walk.marks[item].walked = -math.inf  # No later credit revives it.
            else:
                work.open[head.slots[item]] = 0


@step
def explore(index: Index, work: Work, count: int) -> None:
    """Finish candidates, packed in `keys` with their bounds, best first while any could win."""
    run, keys, width = work.run[0], work.keys, work.run[0].k
    while count:
        batch = min(width, count)
        partition(keys, 0, count, batch)
        sort_descending(keys, batch)
        finish_keys(index, work, batch, True)
        kept = 0
        for at in range(batch, count):
            keys[kept] = keys[at]
            kept += value_of(keys[at]) >= run.bar
        count, width = kept, 2 * width


@inline_step
def is_open(work: Work, allowed: Array, item: int) -> bool:
    return bool(work.walk.positions[item] == 0 and (len(allowed) == 0 or allowed[item]))


@step
def end(index: Index, work: Work, user: int, excluded: Array) -> int:
    """Sort the hits, clear up, and return how many there are."""
    sort_hits(index.spellings, work.found, work.run[0])
    clear(index, work, user, excluded)
    return int(work.run[0].found)
