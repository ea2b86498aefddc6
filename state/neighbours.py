"""Upkeep between batches: norms, scales and factors, drained lists, and who is in the head."""

import math

from toprecs.state.heat import reference, settle_total, trend_factor
from toprecs.state.index import TAIL, Head, Index, Scratch
from toprecs.state.jit import Array, Record, step
from toprecs.state.pairs import MOMENTS, clear_row, pair_of, strength_of, walk_row
from toprecs.state.queues import entry_of, is_drained, refill, update

MAX_TAIL_FACTOR = 1.1
_MAX_DRIFT = 1.04


@step
def refill_near(head: Head, members: int, slot: int, keys: Array) -> None:
    count = 0
    for other in range(members):
        keys[count] = entry_of(head.strengths[slot, other], head.scales[other], other)
        count += head.strengths[slot, other] > 0
    refill(head.near, slot, keys, count)


@step
def refill_far(head: Head, items: Array, slot: int, walked: Scratch, touched: int) -> None:
    """Make a slot's list of tail neighbours from its row, as `walk_row` left it."""
    count = 0
    for at in range(touched):
        other = walked.touched[at]
        if head.slots[other] == TAIL:
            walked.keys[count] = entry_of(walked.sums[other, 0], items[other].scale, other)
            count += 1
    refill(head.far, slot, walked.keys, count)


@step
def typical_scale(strengths: Array) -> float:
    """Brings a row of correlations to a typical 0.1, so that one threshold suits all candidates."""
    squares = 0.0
    for strength in strengths:
        squares += float(strength) * strength
    return 0.1 * math.sqrt(len(strengths) / squares) if squares else 1.0


@step
def measure(index: Index, number: int) -> None:
    """Bring an item's norm and lift up to date."""
    rules, item, totals = index.rules, index.items[number], index.totals[0]
    item.norm = 1 / math.sqrt(item.square_sum + rules.damping) if item.square_sum else 0.0
    count = index.raters.spans[number].length
    item.lift = trend_factor(
        rules, item, count, totals.epoch, totals.swept_unit, totals.swept_ratio
    )


@step
def tail_scale(item: Record) -> float:
    """Trend is part of a tail item's scale, since no login looks at all of their factors."""
    return float(item.norm * max(item.lift, 1.0))


@step
def set_factors(head: Head, slot: int, item: Record) -> None:
    head.scales[slot] = item.scale
    head.factors[0, slot] = item.norm / item.scale
    head.factors[1, slot] = item.norm / item.scale * item.lift


@step
def _rescale_near(head: Head, members: int, slot: int, old: float, new: float) -> None:
    """Move a slot in the others' lists. At a scale of 0 it is in none."""
    for other in range(members):
        strength = head.strengths[slot, other]
        update(head.near, other, entry_of(strength, old, slot), entry_of(strength, new, slot))


@step
def _rescale_far(
    head: Head, walked: Scratch, touched: int, item: int, old: float, new: float
) -> None:
    for at in range(touched):
        other = walked.touched[at]
        if head.slots[other] != TAIL:
            dot = walked.sums[other, 0]
            update(head.far, head.slots[other], entry_of(dot, old, item), entry_of(dot, new, item))


@step
def _evict(index: Index, slot: int) -> None:
    head, members = index.head, index.totals[0].members
    number = head.members[slot]
    item = index.items[number]
    _rescale_near(head, members, slot, item.scale, 0.0)
    head.slots[number] = TAIL
    if item.supporters and not index.rules.pearson:
        item.scale = tail_scale(item)
    for other in range(members):
        if not index.rules.pearson:
            update(head.far, other, 0, entry_of(head.strengths[slot, other], item.scale, number))
        elif other != slot:
            for moment in range(MOMENTS):
                head.moments[pair_of(slot, other), moment] = 0
        head.strengths[slot, other] = head.strengths[other, slot] = 0


@step
def admit(index: Index, number: int, slot: int) -> None:
    """Move a tail item into an empty slot."""
    rules, head, scratch, item = index.rules, index.head, index.scratch, index.items[number]
    members = index.totals[0].members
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
        _rescale_far(head, scratch, touched, number, item.scale, 0.0)
        refill_far(head, index.items, slot, scratch, touched)
    clear_row(scratch, touched)
    head.slots[number], head.members[slot] = slot, number
    set_factors(head, slot, item)
    _rescale_near(head, members, slot, 0.0, item.scale)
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
def _review_head(index: Index, number: int) -> None:
    head, item, members = index.head, index.items[number], index.totals[0].members
    slot, old = head.slots[number], item.scale
    if index.rules.pearson:
        if abs(item.supporters - item.scaled_at) > item.scaled_at // 4:
            item.scale = typical_scale(head.strengths[slot, :members])
            item.scaled_at = item.supporters
    elif item.supporters and not 0.8 < item.norm / old < 1.25:
        item.scale = item.norm
    if item.scale != old:
        _rescale_near(head, members, slot, old, item.scale)
    set_factors(head, slot, item)
    if is_drained(head.near, slot, 0.75):
        refill_near(head, members, slot, index.scratch.keys)


@step
def _review(index: Index, number: int) -> None:
    head, item, totals = index.head, index.items[number], index.totals[0]
    measure(index, number)
    if head.slots[number] == TAIL and totals.members and item.supporters > 2 * totals.weakest + 2:
        _challenge(index, number)
    slot = head.slots[number]
    if slot != TAIL:
        _review_head(index, number)
        needs_row = is_drained(head.far, slot, 0.25)
    else:
        in_step = 0.7 < tail_scale(item) / item.scale <= MAX_TAIL_FACTOR
        needs_row = item.supporters > 0 and not in_step and not index.rules.pearson
    if needs_row:
        touched = walk_row(index.rules.pearson, index.profiles, index.raters, index.scratch, number)
        if slot != TAIL:
            refill_far(head, index.items, slot, index.scratch, touched)
        else:
            old, item.scale = item.scale, tail_scale(item)
            _rescale_far(head, index.scratch, touched, number, old, item.scale)
        clear_row(index.scratch, touched)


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
        _review(index, at if sweep else changed[at])
