"""Upkeep after each batch: norms and trend, drained lists, and who is in the head."""

import math

from numba import int64

from toprecs.state.index.arrays import TAIL, Head, Index
from toprecs.state.index.head import (
    admit,
    evict,
    refill_head_list,
    refill_tail_list,
    refreeze,
    set_corrections,
    tail_norm,
)
from toprecs.state.index.heat import EPOCH, refresh_heat, trend_of
from toprecs.state.index.lists import is_drained
from toprecs.state.index.similarity import clear_row, walk_row
from toprecs.state.kernels.brief import brief_kernel
from toprecs.state.kernels.intrinsics import Box
from toprecs.state.kernels.jit import Array, Record, inline_step, kernel, step

MAX_TAIL_CORRECTION = 1.1
"""No tail item's norm and stored trend exceed its frozen norm by more. The probe relies on it."""

# These change only speed.
_MIN_TAIL_CORRECTION = 0.65
_MAX_HEAD_CORRECTION = 1.25  # before trend, and either way
_MAX_DRIFT = 1.04
_HEAD_LIST_DRAINED = 0.75  # of its depth
_TAIL_LIST_DRAINED = 0.25  # lower, since filling it takes a walk
_TYPICAL_CORRELATION = 0.2  # in frozen norms


@step
def refresh_items(index: Index, changed: Array) -> None:
    """Review the changed items; or *sweep* over all, if their trend may have jumped."""
    totals = index.totals[0]
    epoch, silences, thin = totals.epoch, totals.silences, totals.thin_liking
    if refresh_heat(index):
        if abs(totals.epoch - epoch) > 1 or (silences, thin) != (
            totals.silences,
            totals.thin_liking,
        ):
            _sweep(index, 0, totals.items)
            return
        totals.swept_unit = math.ldexp(totals.swept_unit, EPOCH * (epoch - totals.epoch))
    hotter, rarer = _changes_since_sweep(index)
    totals.drift = (max(hotter, 1.0) * max(rarer, 1.0)) ** index.rules.trend
    for number in changed:
        _review(index, int64(number))


@inline_step
def _changes_since_sweep(index: Index) -> tuple[float, float]:
    """A trend factor is a power of (heat / unit + 1) / (ratio × liking + 1).

    The top has grown by at most the first. The bottom has shrunk by at most the second, its change
    for the greatest liking possible. Capping a thin item's factor only lessens a rise.
    """
    totals, most_liking = index.totals[0], len(index.profiles.spans)
    rarer = (totals.swept_ratio * most_liking + 1) / (totals.ratio * most_liking + 1)
    return totals.swept_unit / totals.unit, rarer


@brief_kernel
def has_drifted(box: Box) -> bool:
    """Whether a sweep would pay. Answers are exact without it."""
    hotter, rarer = _changes_since_sweep(box.value)
    most = _MAX_DRIFT if box.value.rules.trend > 0 else 2.0**EPOCH
    return bool(max(hotter, 1 / hotter) * max(rarer, 1 / rarer) > most)


@kernel
def sweep(box: Box, start: int, stop: int) -> None:
    """Review these items. Logins may come between the parts of a sweep, but no event."""
    _sweep(box.value, start, stop)


@step
def _sweep(index: Index, start: int, stop: int) -> None:
    totals = index.totals[0]
    if start == 0:
        totals.swept_unit, totals.swept_ratio, totals.weakest = totals.unit, totals.ratio, 0
    for number in range(start, stop):
        _review(index, number)
    if stop == totals.items:
        totals.drift = 1.0


@inline_step
def measure(index: Index, number: int) -> None:
    """Bring an item's norm and stored trend factor up to date."""
    rules, item, totals = index.rules, index.items[number], index.totals[0]
    item.norm = 1 / math.sqrt(item.square_sum + rules.damping) if item.square_sum else 0.0
    item.trend_factor = trend_of(rules, totals, item, totals.swept_unit, totals.swept_ratio)


@step
def correlation_norm(head: Head, items: Array, members: int, slot: int) -> float:
    """Brings an item's larger correlations to one typical size, so one threshold suits all items.

    That is their fourth-power mean, in which each neighbour counts as often as it is rated.
    """
    powers = weights = 0.0
    for other in range(members):
        weight = items[head.members[other]].likers
        square = float(head.pair_values[slot, other]) ** 2
        powers, weights = powers + weight * square * square, weights + weight
    return _TYPICAL_CORRELATION * math.sqrt(math.sqrt(weights / powers)) if powers else 1.0


@inline_step
def _has_outgrown_weakest(item: Record, totals: Record) -> bool:
    """By so much that two items do not keep changing places."""
    return bool(item.likers > 2 * totals.weakest + 2 and item.square_sum < totals.most_squares)


@step
def _replace_weakest(index: Index, number: int) -> None:
    items, head, totals = index.items, index.head, index.totals[0]
    weakest = 0
    for slot in range(totals.members):
        if items[head.members[slot]].likers < items[head.members[weakest]].likers:
            weakest = slot
    totals.weakest = items[head.members[weakest]].likers
    if _has_outgrown_weakest(items[number], totals):
        evict(index, weakest)
        admit(index, number, weakest)


@inline_step
def _review(index: Index, number: int) -> None:
    head, item, totals, scratch = index.head, index.items[number], index.totals[0], index.scratch
    pearson = index.rules.pearson
    measure(index, number)
    if head.slots[number] == TAIL and totals.members and _has_outgrown_weakest(item, totals):
        _replace_weakest(index, number)
    slot, frozen = int64(head.slots[number]), head.frozen_norms[number]
    if slot == TAIL:
        is_close = _MIN_TAIL_CORRECTION < tail_norm(item) / frozen <= MAX_TAIL_CORRECTION
        if item.likers and not is_close and not pearson:
            refreeze(index, number, tail_norm(item))
        return
    if pearson and abs(item.likers - item.frozen_at) > item.frozen_at // 4:
        item.frozen_at = item.likers
        refreeze(index, number, correlation_norm(head, index.items, totals.members, slot))
    elif item.norm and max(item.norm / frozen, frozen / item.norm) >= _MAX_HEAD_CORRECTION:
        refreeze(index, number, item.norm)
    set_corrections(head, slot, item)
    if is_drained(head.head_lists, slot, _HEAD_LIST_DRAINED):
        refill_head_list(head, totals.members, slot, slot, scratch)
    if is_drained(head.tail_lists, slot, _TAIL_LIST_DRAINED):
        touched = walk_row(pearson, index.profiles, index.raters, scratch, number)
        refill_tail_list(head, slot, scratch, touched)
        clear_row(scratch, touched)
