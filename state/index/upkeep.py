"""Upkeep between batches: norms, scales and factors, drained lists, and who is in the head."""

import math
from typing import Any

import numpy as np
from numba import float32, int64

from toprecs.state.index.arrays import TAIL, Head, Index, Scratch
from toprecs.state.index.heat import refresh_heat, trend_of
from toprecs.state.index.lists import apply_moves, entry_of, is_drained, queue_move, refill
from toprecs.state.index.similarity import MOMENTS, clear_row, pair_of, pair_value, walk_row
from toprecs.state.kernels.jit import Array, Record, inline_step, step

MAX_TAIL_CORRECTION = 1.1
_MIN_TAIL_CORRECTION = 0.65
_MAX_DRIFT = 1.04
_ABSENT: Any = np.float32(0)


@step
def refill_head_list(head: Head, members: int, slot: int, keys: Array) -> None:
    count = 0
    for other in range(members):
        keys[count] = entry_of(
            head.head_lists, head.pair_values[slot, other], head.slot_norms[other], other
        )
        count += head.pair_values[slot, other] > 0
    refill(head.head_lists, slot, keys, count)


@step
def refill_tail_list(head: Head, slot: int, walked: Scratch, touched: int) -> None:
    """Make a slot's list of tail neighbours from its row, as `walk_row` left it."""
    count = 0
    for at in range(touched):
        other = walked.touched[at]
        if head.slots[other] == TAIL:
            walked.keys[count] = entry_of(
                head.tail_lists, walked.sums[other, 0], head.frozen_norms[other], other
            )
            count += 1
    refill(head.tail_lists, slot, walked.keys, count)


@step
def correlation_norm(head: Head, items: Array, members: int, slot: int) -> float:
    """Brings an item's larger correlations to about 0.2, so that one threshold suits every item.

    That is their fourth-power mean, in which each neighbour counts as often as it is rated.
    """
    powers = weights = 0.0
    for other in range(members):
        weight, square = (
            items[head.members[other]].supporters,
            float(head.pair_values[slot, other]) ** 2,
        )
        powers, weights = powers + weight * square * square, weights + weight
    return 0.2 * math.sqrt(math.sqrt(weights / powers)) if powers else 1.0


@inline_step
def measure(index: Index, number: int) -> None:
    """Bring an item's norm and lift up to date."""
    rules, item, totals = index.rules, index.items[number], index.totals[0]
    item.norm = 1 / math.sqrt(item.square_sum + rules.damping) if item.square_sum else 0.0
    item.trend_factor = trend_of(rules, totals, item, totals.swept_unit, totals.swept_ratio)


@inline_step
def tail_norm(item: Record) -> float:
    """Trend is part of a tail item's scale, since no login looks at all of their factors."""
    return float(item.norm * max(item.trend_factor, 1.0))


@inline_step
def set_corrections(head: Head, slot: int, item: Record) -> None:
    head.slot_norms[slot] = scale = head.frozen_norms[head.members[slot]]
    head.corrections[0, slot] = item.norm / scale
    head.corrections[1, slot] = item.norm / scale * item.trend_factor


@step
def _rescale_near(
    head: Head, moves: Array, members: int, slot: int, old: float, new: float
) -> None:
    """Move a slot in the others' lists. At a scale of 0 it is in none."""
    count = 0
    for other in range(members):
        strength = head.pair_values[slot, other]
        count = queue_move(
            head.head_lists, moves, count, other, slot, (strength, strength), (old, new)
        )
    apply_moves(head.head_lists, moves, count)


@step
def _rescale_far(
    head: Head, walked: Scratch, touched: int, item: int, old: float, new: float
) -> None:
    count = 0
    for at in range(touched):
        other = walked.touched[at]
        if head.slots[other] != TAIL:
            slot, dot = head.slots[other], walked.sums[other, 0]
            count = queue_move(
                head.tail_lists, walked.moves, count, slot, item, (dot, dot), (old, new)
            )
    apply_moves(head.tail_lists, walked.moves, count)


@step
def _evict(index: Index, slot: int) -> None:
    head, members, moves, count = index.head, index.totals[0].members, index.scratch.moves, 0
    number = int64(head.members[slot])
    _rescale_near(head, moves, members, slot, head.slot_norms[slot], _ABSENT)
    head.slots[number] = TAIL
    if index.items[number].supporters and not index.rules.pearson:
        head.frozen_norms[number] = tail_norm(index.items[number])
    for other in range(members):
        if not index.rules.pearson:
            dot, scale = head.pair_values[slot, other], head.frozen_norms[number]
            count = queue_move(
                head.tail_lists, moves, count, other, number, (dot, dot), (_ABSENT, scale)
            )
        elif other != slot:
            for moment in range(MOMENTS):
                head.moments[pair_of(slot, other), moment] = 0
        head.pair_values[slot, other] = head.pair_values[other, slot] = 0
    apply_moves(head.tail_lists, moves, count)


@step
def admit(index: Index, number: int, slot: int) -> None:
    """Move a tail item into an empty slot."""
    rules, head, scratch, item = index.rules, index.head, index.scratch, index.items[number]
    members, scale = index.totals[0].members, head.frozen_norms[number]
    touched = walk_row(rules.pearson, index.profiles, index.raters, scratch, number)
    for at in range(touched):
        other = scratch.touched[at]
        other_slot = head.slots[other]
        if other_slot != TAIL:
            strength = pair_value(rules, scratch.sums, other)
            head.pair_values[slot, other_slot] = head.pair_values[other_slot, slot] = strength
            for moment in range(MOMENTS if rules.pearson else 0):
                swapped = moment + 1 if moment % 2 else moment - 1
                source = swapped if other_slot > slot and 1 <= moment <= 4 else moment
                head.moments[pair_of(slot, other_slot), moment] = scratch.sums[other, source]
    if not rules.pearson:
        _rescale_far(head, scratch, touched, number, scale, _ABSENT)
        refill_tail_list(head, slot, scratch, touched)
    clear_row(scratch, touched)
    head.slots[number], head.members[slot] = slot, number
    set_corrections(head, slot, item)
    _rescale_near(head, scratch.moves, members, slot, _ABSENT, scale)
    refill_head_list(head, members, slot, scratch.keys)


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
    head, scratch, old = index.head, index.scratch, index.head.frozen_norms[number]
    head.frozen_norms[number] = new = float32(scale)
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
    slot, scale = int64(head.slots[number]), head.frozen_norms[number]
    if slot == TAIL:
        in_step = _MIN_TAIL_CORRECTION < tail_norm(item) / scale <= MAX_TAIL_CORRECTION
        if item.supporters and not in_step and not pearson:
            _rescale(index, number, tail_norm(item))
        return
    if pearson and abs(item.supporters - item.frozen_at) > item.frozen_at // 4:
        item.frozen_at = item.supporters
        _rescale(index, number, correlation_norm(head, index.items, totals.members, slot))
    elif item.norm and not 0.8 < item.norm / scale < 1.25:
        _rescale(index, number, item.norm)
    set_corrections(head, slot, item)
    if is_drained(head.head_lists, slot, 0.75):
        refill_head_list(head, totals.members, slot, scratch.keys)
    if is_drained(head.tail_lists, slot, 0.25):
        touched = walk_row(pearson, index.profiles, index.raters, scratch, number)
        refill_tail_list(head, slot, scratch, touched)
        clear_row(scratch, touched)


@step
def refresh_items(index: Index, changed: Array) -> None:
    """Review the changed items; or all of them, once time or the total heat has drifted."""
    rules, totals = index.rules, index.totals[0]
    if totals.newest_removed:
        totals.newest, totals.newest_removed = 0.0, False
        for number in range(totals.items):
            totals.newest = max(totals.newest, index.items[number].newest)
    jumped = refresh_heat(index)
    unit, ratio = totals.unit, totals.ratio
    most_raters = len(index.profiles.spans)
    hotter = totals.swept_unit / unit
    rarer = (totals.swept_ratio * most_raters + 1) / (ratio * most_raters + 1)
    drifted = max(hotter, 1 / hotter) * max(rarer, 1 / rarer) > _MAX_DRIFT
    sweep = jumped or (drifted and rules.trend > 0)
    if sweep:
        totals.swept_unit, totals.swept_ratio, totals.weakest = unit, ratio, 0
    totals.drift = 1.0 if sweep else (max(hotter, 1.0) * max(rarer, 1.0)) ** rules.trend
    for at in range(totals.items if sweep else len(changed)):
        _review(index, int64(at if sweep else changed[at]))
