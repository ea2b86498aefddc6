"""A candidate's N nearest neighbours in the profile, or the proof that it cannot make the list."""

import math

from numba import int64, uint32, uint64

from toprecs.state.ids import Spellings, sorts_before
from toprecs.state.index.arrays import TAIL, Index
from toprecs.state.index.similarity import MOMENTS, PEARSON_UNIT, correlation, pair_of, strength_of
from toprecs.state.kernels.intrinsics import prefetch
from toprecs.state.kernels.jit import Array, Record, fast_step, inline_step, step
from toprecs.topk.walk import sum_with_all, sum_with_tail
from toprecs.topk.work import LIGHT, SQUARES, Profile, Work

_REJECTED = -1.0
_SLACK = 1 + 1e-9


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
