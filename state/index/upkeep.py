"""Upkeep between batches: norms, scales and factors, drained lists, and who is in the head."""

import math
from typing import Any

import numpy as np
from numba import float32, int64

from toprecs.state.index.arrays import TAIL, Head, Index, Scratch
from toprecs.state.index.heat import reference, settle_total, trend_factor
from toprecs.state.index.lists import carry_out, defer, entry_of, is_drained, refill
from toprecs.state.index.similarity import MOMENTS, clear_row, pair_of, strength_of, walk_row
from toprecs.state.kernels.jit import Array, Record, inline_step, step

MAX_TAIL_FACTOR = 1.1
_MIN_TAIL_FACTOR = 0.65
_MAX_DRIFT = 1.04
_ABSENT: Any = np.float32(0)


@step
def refill_near(head: Head, members: int, slot: int, keys: Array) -> None:
    count = 0
    for other in range(members):
        keys[count] = entry_of(head.near, head.strengths[slot, other], head.scales[other], other)
        count += head.strengths[slot, other] > 0
    refill(head.near, slot, keys, count)


@step
def refill_far(head: Head, slot: int, walked: Scratch, touched: int) -> None:
    """Make a slot's list of tail neighbours from its row, as `walk_row` left it."""
    count = 0
    for at in range(touched):
        other = walked.touched[at]
        if head.slots[other] == TAIL:
            walked.keys[count] = entry_of(
                head.far, walked.sums[other, 0], head.item_scales[other], other
            )
            count += 1
    refill(head.far, slot, walked.keys, count)


@step
def typical_scale(head: Head, items: Array, members: int, slot: int) -> float:
    """Brings an item's larger correlations to about 0.2, so that one threshold suits every item.

    That is their fourth-power mean, in which each neighbour counts as often as it is rated.
    """
    powers = weights = 0.0
    for other in range(members):
        weight, square = (
            items[head.members[other]].supporters,
            float(head.strengths[slot, other]) ** 2,
        )
        powers, weights = powers + weight * square * square, weights + weight
    return 0.2 * math.sqrt(math.sqrt(weights / powers)) if powers else 1.0


@inline_step
def measure(index: Index, number: int) -> None:
    """Bring an item's norm and lift up to date."""
    rules, item, totals = index.rules, index.items[number], index.totals[0]
    item.norm = 1 / math.sqrt(item.square_sum + rules.damping) if item.square_sum else 0.0
    count = index.raters.spans[number].length
    item.lift = trend_factor(
        rules, item, count, totals.epoch, totals.swept_unit, totals.swept_ratio
    )


@inline_step
def tail_scale(item: Record) -> float:
    """Trend is part of a tail item's scale, since no login looks at all of their factors."""
    return float(item.norm * max(item.lift, 1.0))


@inline_step
def set_factors(head: Head, slot: int, item: Record) -> None:
    head.scales[slot] = scale = head.item_scales[head.members[slot]]
    head.factors[0, slot] = item.norm / scale
    head.factors[1, slot] = item.norm / scale * item.lift


@step
def _rescale_near(
    head: Head, moves: Array, members: int, slot: int, old: float, new: float
) -> None:
    """Move a slot in the others' lists. At a scale of 0 it is in none."""
    count = 0
    for other in range(members):
        strength = head.strengths[slot, other]
        count = defer(head.near, moves, count, other, slot, (strength, strength), (old, new))
    carry_out(head.near, moves, count)


@step
def _rescale_far(
    head: Head, walked: Scratch, touched: int, item: int, old: float, new: float
) -> None:
    count = 0
    for at in range(touched):
        other = walked.touched[at]
        if head.slots[other] != TAIL:
            slot, dot = head.slots[other], walked.sums[other, 0]
            count = defer(head.far, walked.moves, count, slot, item, (dot, dot), (old, new))
    carry_out(head.far, walked.moves, count)


@step
def _evict(index: Index, slot: int) -> None:
    head, members, moves, count = index.head, index.totals[0].members, index.scratch.moves, 0
    number = int64(head.members[slot])
    _rescale_near(head, moves, members, slot, head.scales[slot], _ABSENT)
    head.slots[number] = TAIL
    if index.items[number].supporters and not index.rules.pearson:
        head.item_scales[number] = tail_scale(index.items[number])
    for other in range(members):
        if not index.rules.pearson:
            dot, scale = head.strengths[slot, other], head.item_scales[number]
            count = defer(head.far, moves, count, other, number, (dot, dot), (_ABSENT, scale))
        elif other != slot:
            for moment in range(MOMENTS):
                head.moments[pair_of(slot, other), moment] = 0
        head.strengths[slot, other] = head.strengths[other, slot] = 0
    carry_out(head.far, moves, count)


@step
def admit(index: Index, number: int, slot: int) -> None:
    """Move a tail item into an empty slot."""
    rules, head, scratch, item = index.rules, index.head, index.scratch, index.items[number]
    members, scale = index.totals[0].members, head.item_scales[number]
    touched = walk_row(rules.pearson, index.profiles, index.raters, scratch, number)
    for at in range(touched):
        other = scratch.touched[at]
        other_slot = head.slots[other]
        if other_slot != TAIL:
            strength = strength_of(rules, scratch.sums, other)
            head.strengths[slot, other_slot] = head.strengths[other_slot, slot] = strength
            for moment in range(MOMENTS if rules.pearson else 0):
                swapped = moment + 1 if moment % 2 else moment - 1
                source = swapped if other_slot > slot and 1 <= moment <= 4 else moment
                head.moments[pair_of(slot, other_slot), moment] = scratch.sums[other, source]
    if not rules.pearson:
        _rescale_far(head, scratch, touched, number, scale, _ABSENT)
        refill_far(head, slot, scratch, touched)
    clear_row(scratch, touched)
    head.slots[number], head.members[slot] = slot, number
    set_factors(head, slot, item)
    _rescale_near(head, scratch.moves, members, slot, _ABSENT, scale)
    refill_near(head, members, slot, scratch.keys)


@step
def _challenge(index: Index, number: int) -> None:
    """Swap a tail item for the weakest head item, if it has clearly outgrown that one."""
    items, head, totals = index.items, index.head, index.totals[0]
    weakest = 0
    for slot in range(totals.members):
        if items[head.members[slot]].supporters < items[head.members[weakest]].supporters:
            weakest = slot
    totals.weakest = items[head.members[weakest]].supporters
    if items[number].supporters > 2 * totals.weakest + 2:
        _evict(index, weakest)
        admit(index, number, weakest)


@step
def _rescale(index: Index, number: int, scale: float) -> None:
    head, scratch, old = index.head, index.scratch, index.head.item_scales[number]
    head.item_scales[number] = new = float32(scale)
    if head.slots[number] != TAIL:
        _rescale_near(
            head, scratch.moves, index.totals[0].members, int64(head.slots[number]), old, new
        )
    else:
        touched = walk_row(index.rules.pearson, index.profiles, index.raters, scratch, number)
        _rescale_far(head, scratch, touched, number, old, new)
        clear_row(scratch, touched)


@inline_step
def _review(index: Index, number: int) -> None:
    head, item, totals, scratch = index.head, index.items[number], index.totals[0], index.scratch
    pearson = index.rules.pearson
    measure(index, number)
    if head.slots[number] == TAIL and totals.members and item.supporters > 2 * totals.weakest + 2:
        _challenge(index, number)
    slot, scale = int64(head.slots[number]), head.item_scales[number]
    if slot == TAIL:
        in_step = _MIN_TAIL_FACTOR < tail_scale(item) / scale <= MAX_TAIL_FACTOR
        if item.supporters and not in_step and not pearson:
            _rescale(index, number, tail_scale(item))
        return
    if pearson and abs(item.supporters - item.scaled_at) > item.scaled_at // 4:
        item.scaled_at = item.supporters
        _rescale(index, number, typical_scale(head, index.items, totals.members, slot))
    elif item.norm and not 0.8 < item.norm / scale < 1.25:
        _rescale(index, number, item.norm)
    set_factors(head, slot, item)
    if is_drained(head.near, slot, 0.75):
        refill_near(head, totals.members, slot, scratch.keys)
    if is_drained(head.far, slot, 0.25):
        touched = walk_row(pearson, index.profiles, index.raters, scratch, number)
        refill_far(head, slot, scratch, touched)
        clear_row(scratch, touched)


@step
def settle(index: Index, changed: Array) -> None:
    """Review the changed items; or all of them, once time or the total heat has drifted."""
    rules, totals = index.rules, index.totals[0]
    new_epoch = settle_total(rules, index.items, totals)
    unit, ratio = reference(rules, totals)
    most_raters = len(index.profiles.spans)
    hotter = totals.swept_unit / unit
    rarer = (totals.swept_ratio * most_raters + 1) / (ratio * most_raters + 1)
    drifted = max(hotter, 1 / hotter) * max(rarer, 1 / rarer) > _MAX_DRIFT
    sweep = new_epoch or (drifted and rules.trend > 0)
    if sweep:
        totals.swept_unit, totals.swept_ratio, totals.weakest = unit, ratio, 0
    totals.drift = 1.0 if sweep else (max(hotter, 1.0) * max(rarer, 1.0)) ** rules.trend
    for at in range(totals.items if sweep else len(changed)):
        _review(index, int64(at if sweep else changed[at]))
