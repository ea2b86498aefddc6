"""Explore: a candidate's exact score, from its N nearest neighbours in the profile.

Every algorithm ends here, so that all give the same answer to the last bit.
"""

import math

from numba import int64, uint32, uint64

from toprecs.state.heat import trend_factor
from toprecs.state.ids import Spellings, sorts_before
from toprecs.state.index import TAIL, Index
from toprecs.state.jit import Array, Record, fast_step, inline_step, step
from toprecs.state.keys import number_of, partition, sort_descending, value_of
from toprecs.state.machine import prefetch
from toprecs.state.pairs import MOMENTS, PEARSON_UNIT, correlation, pair_of, rounded, strength_of
from toprecs.topk.hits import beats, push, sort_hits
from toprecs.topk.walk import co_rater, credit, sum_with_all, sum_with_tail
from toprecs.topk.work import LIGHT, SQUARES, Profile, Work, clear

_REJECTED = -1.0
_SLACK = 1 + 1e-9
_AHEAD = 4  # candidates whose records are on their way


@inline_step
def _gather_kept(index: Index, work: Work, slot: int) -> None:
    """The head's contributions to a head candidate: before its own norm, or as strengths."""
    run, profile, strengths, own = work.run[0], work.profile, index.head.strengths, uint32(slot)
    values = profile.values
    if index.rules.pearson:  # Many candidates, in slot order: down a column, they share lines.
        for position in range(run.heads):
            values[position] = strengths[profile.slots[position], own]
    else:
        for position in range(run.heads):
            values[position] = profile.gains[position] * strengths[own, profile.slots[position]]
    for position in range(run.heads, run.positions):
        values[position] = 0


@inline_step
def _is_hopeless(index: Index, work: Work, slot: int, need: float) -> bool:
    """By the recent ratings' exact contributions, and the probe's bound for the many old ones."""
    run, profile, scale = work.run[0], work.profile, index.head.scales[slot]
    neighbours, cut, values = index.rules.neighbours, run.light_cut / scale, profile.values
    for position in range(run.recent):
        strength = index.head.strengths[uint32(slot), profile.slots[position]]
        values[position] = profile.gains[position] * strength
    run.entries_read += run.recent
    count, total = _above(values, run.recent, cut)
    at_most = total + (neighbours - count) * cut + work.sums[LIGHT, slot] / scale
    if run.squared and work.sums[SQUARES, slot] > 0:
        # Raise the cut by a step s. What is left of an excess e is then at most e² / 4s.
        root = math.sqrt(work.sums[SQUARES, slot]) / scale
        room = math.sqrt(max(neighbours - count, 1))
        cut += root / (2 * room)
        count, total = _above(values, run.recent, cut)
        at_most = min(at_most, total + (neighbours - count) * cut + root * room / 2)
    return bool((at_most + run.raised / scale) * run.margin < need)


@step
def _gather_walked(index: Index, work: Work, item: int, slot: int) -> None:
    """The contributions through pairs that the head does not keep."""
    rules, run, profile = index.rules, work.run[0], work.profile
    first = 0 if slot == TAIL else run.heads
    for moment in range(profile.sums.shape[1]):
        for position in range(first, run.positions):
            profile.sums[position, moment] = 0
    if slot == TAIL:
        sum_with_all(index, work, item)
    else:
        sum_with_tail(index, work, item)
    for position in range(first, run.positions):
        strength = strength_of(rules, profile.sums, position)
        profile.values[position] = strength if rules.pearson else profile.gains[position] * strength
    if work.walk.positions[item] > 0:  # `predict` on a rated item, which is not its own neighbour.
        profile.values[work.walk.positions[item] - 1] = 0


@fast_step
def _above(values: Array, size: int, cut: float) -> tuple[int, float]:
    count, total = 0, 0.0
    for position in range(size):
        value = values[position]
        count += value > cut
        total += value if value > cut else 0.0
    return count, total


@fast_step
def _deficit_above(values: Array, deficits: Array, size: int, cut: float) -> float:
    total = 0.0
    for position in range(size):
        value = values[position]
        total += deficits[position] * (value - 1 if value > cut else 0.0)  # Strengths round up.
    return total


@step
def _narrow(profile: Profile, run: Record, neighbours: int, need: float, guess: float) -> float:
    """Bisect for a cut that about N contributions exceed, giving up once `need` is out of reach.

    `need` is the least sum that makes the list or, for a mean, the greatest mean deficit.
    """
    wanted = min(neighbours, run.positions)
    low, high, cut = 0.0, math.inf, guess if run.positions > neighbours else 0.0
    for _ in range(10):
        count, total = _above(profile.values, run.positions, cut)
        at_most = (total + (wanted - count) * cut) * _SLACK
        if not run.averaged:
            if at_most < need:
                return _REJECTED
        elif count <= wanted and (
            _deficit_above(profile.values, profile.deficits, run.positions, cut) > need * at_most
        ):
            return _REJECTED
        if count >= wanted:
            low = cut
            if count == wanted or (count <= wanted + 3 and not run.averaged):
                break
        elif cut == 0:
            break
        else:
            high = cut
        if high == math.inf:
            cut = (2 * cut + total / count) / 3
        else:
            cut = (low + high) / 2 if low else 0.75 * high * (count > 0)
    return low


@inline_step
def keep_nearest(
    spellings: Spellings, items: Array, values: Array, positions: Array, size: int, limit: int,
    value: float, position: int,
) -> int:  # fmt: skip
    """Insert into a falling list of at most `limit` neighbours, and return its new size."""
    place = uint64(size)
    while place:
        before = place - uint64(1)
        if values[before] > value or (
            values[before] == value
            and sorts_before(spellings, items[positions[before]], items[position])
        ):
            break
        values[place], positions[place] = values[before], positions[before]
        place = before
    values[place], positions[place] = value, position
    return min(size + 1, limit)


@step
def _rank(profile: Profile, count: int) -> bool:
    """Sort the picked into `nearest` by counting the larger ones, with no branch to mispredict.

    Fails where two are equal in float32, since ids or finer digits must then decide.
    """
    rough, places = profile.rough, 0
    for at in range(len(rough)):
        rough[at] = 0
    for at in range(count):
        rough[at] = profile.values[profile.picked[at]]
    for at in range(count):
        value, place = rough[at], uint32(0)
        for other in range(len(rough)):
            place = uint32(place + uint32(rough[other] > value))
        profile.nearest[place] = profile.picked[at]
        profile.nearest_values[place] = profile.values[profile.picked[at]]
        places += place
    return bool(2 * places == count * (count - 1))


@inline_step
def _choose(index: Index, work: Work, slot: int, cut: float, from_moments: bool) -> int:
    """Sort the N largest contributions above the cut into `nearest`, and count them."""
    rules, run, profile = index.rules, work.run[0], work.profile
    values, nearest_values, picked, size = profile.values, profile.nearest_values, 0, 0
    for position in range(run.positions):
        profile.picked[uint64(picked)] = position
        picked += values[position] > cut
    for at in range(picked if from_moments and slot != TAIL else 0):
        if profile.picked[at] < run.heads:
            pair = pair_of(slot, int64(profile.slots[profile.picked[at]]))
            prefetch(index.head.moments, pair * MOMENTS)
    if not from_moments and picked <= len(profile.rough) and _rank(profile, picked):
        return min(picked, rules.neighbours)
    for at in range(picked):
        position = profile.picked[at]
        value = values[position]
        if size == rules.neighbours and value < nearest_values[size - 1]:
            continue
        if from_moments and slot != TAIL and position < run.heads:
            pair = pair_of(slot, int64(profile.slots[position]))
            value = correlation(index.head.moments, pair, rules.shrinkage) * PEARSON_UNIT
        elif from_moments:
            value = correlation(profile.sums, position, rules.shrinkage) * PEARSON_UNIT
        size = keep_nearest(
            index.spellings, profile.items, nearest_values, profile.nearest, size,
            rules.neighbours, value, position,
        )  # fmt: skip
    return size


@inline_step
def nearest_of(index: Index, work: Work, item: int, need: float, prune: bool) -> int:
    """Find a candidate's nearest neighbours. With `prune`, none where it falls short of `need`."""
    run, slot, cut = work.run[0], index.head.slots[item], 0.0
    if run.recent and slot != TAIL and _is_hopeless(index, work, slot, need):
        return 0
    run.finished += 1
    run.entries_read += run.positions
    rules, scale = index.rules, index.head.item_scales[item]
    if slot != TAIL:
        _gather_kept(index, work, slot)
    lacking = slot == TAIL or (run.heads < run.positions and work.walk.marks[item].chain != 0)
    narrowed, size = False, 0
    if lacking and prune and slot != TAIL and not rules.pearson:
        # Following the chain is slow, and often all that it could add changes nothing.
        walked = work.walk.marks[item].walked * run.margin
        cut = _narrow(work.profile, run, rules.neighbours, need - walked, run.cut / scale)
        narrowed = cut == _REJECTED or cut > walked
    if lacking and not narrowed:
        _gather_walked(index, work, item, slot)
    if prune and not narrowed:
        cut = _narrow(work.profile, run, rules.neighbours, need, run.cut / scale)
    if cut == _REJECTED:
        return 0
    run.cut = cut * scale
    # Unpruned, a first round on the strengths picks the N whose moments are worth reading.
    for from_moments in range(int(rules.pearson and prune), int(rules.pearson) + 1):
        size = _choose(index, work, slot, cut, from_moments == 1)
        cut = work.profile.nearest_values[size - 1] - 0.5 if size else 0.0
    return size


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
