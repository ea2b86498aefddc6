"""Changes to a whole slot: filling its lists, freezing its norm anew, and who holds it."""

from typing import Any

import numpy as np
from numba import float32, int64, uint64

from toprecs.state.index.arrays import TAIL, Head, Index, Scratch
from toprecs.state.index.lists import apply_moves, bound_in, entry_of, queue_move, refill
from toprecs.state.index.similarity import MOMENTS, clear_row, pair_of, pair_value, walk_row
from toprecs.state.kernels.jit import Array, Record, inline_step, step

_ABSENT: Any = np.float32(0)  # as a frozen norm: the item is in no list
_FLOOR_GUESS = 0.8  # of a similar list's floor


@inline_step
def tail_norm(item: Record) -> float:
    """Trend is part of a tail item's frozen norm, since no login looks at all of their trends."""
    return float(item.norm * max(item.trend_factor, 1.0))


@inline_step
def set_corrections(head: Head, slot: int, item: Record) -> None:
    head.slot_norms[slot] = frozen = head.frozen_norms[head.members[slot]]
    head.corrections[0, slot] = item.norm / frozen
    head.corrections[1, slot] = item.norm / frozen * item.trend_factor


@step
def refill_head_list(head: Head, members: int, slot: int, similar: int, scratch: Scratch) -> None:
    """Make a slot's list of head neighbours from its row.

    Most of the row lies far under the floor, which the list of a `similar` slot gives a guess at.
    """
    lists, row, entries = head.head_lists, head.pair_values[slot], scratch.row_entries
    for other in range(members):
        entries[other] = entry_of(lists, row[other], head.slot_norms[other], other)
    guess = float32(_FLOOR_GUESS * bound_in(lists, lists.extents[similar].floor))
    for least in entry_of(lists, 1, guess, 0), entry_of(lists, 1, guess * float32(0.5), 0), 0:
        count = 0
        for other in range(members):
            scratch.entries[uint64(count)] = entries[other]
            count += entries[other] > least
        if count > lists.entries.shape[1] or least == 0:
            break
    refill(lists, slot, scratch.entries, count)


@step
def refill_tail_list(head: Head, slot: int, walked: Scratch, touched: int) -> None:
    """Make a slot's list of tail neighbours from its row, as `walk_row` left it."""
    lists, count = head.tail_lists, 0
    for other in walked.touched[:touched]:
        if head.slots[other] == TAIL:
            norm = head.frozen_norms[other]
            walked.entries[count] = entry_of(lists, walked.sums[other, 0], norm, other)
            count += 1
    refill(lists, slot, walked.entries, count)


@step
def _move_in_head_lists(
    head: Head, moves: Array, members: int, slot: int, old: float, new: float
) -> None:
    """Follow a change of a slot's frozen norm in the others' lists."""
    count = 0
    for other in range(members):
        value = head.pair_values[slot, other]
        count = queue_move(head.head_lists, moves, count, other, slot, (value, value), (old, new))
    apply_moves(head.head_lists, moves, count)


@step
def _move_in_tail_lists(
    head: Head, walked: Scratch, touched: int, item: int, old: float, new: float
) -> None:
    """The same for a tail item, from its row as `walk_row` left it."""
    lists, count = head.tail_lists, 0
    for other in walked.touched[:touched]:
        if head.slots[other] != TAIL:
            slot, dot = head.slots[other], walked.sums[other, 0]
            count = queue_move(lists, walked.moves, count, slot, item, (dot, dot), (old, new))
    apply_moves(lists, walked.moves, count)


@step
def refreeze(index: Index, number: int, norm: float) -> None:
    """Give an item a new frozen norm."""
    head, scratch, slot = index.head, index.scratch, int64(index.head.slots[number])
    old, new = head.frozen_norms[number], float32(norm)
    head.frozen_norms[number] = new
    if slot != TAIL:
        _move_in_head_lists(head, scratch.moves, index.totals[0].members, slot, old, new)
    else:
        touched = walk_row(index.rules.pearson, index.profiles, index.raters, scratch, number)
        _move_in_tail_lists(head, scratch, touched, number, old, new)
        clear_row(scratch, touched)


@step
def evict(index: Index, slot: int) -> None:
    """Move a slot's item to the tail, and leave the slot empty."""
    head, members, moves, count = index.head, index.totals[0].members, index.scratch.moves, 0
    number = int64(head.members[slot])
    _move_in_head_lists(head, moves, members, slot, head.slot_norms[slot], _ABSENT)
    head.slots[number] = TAIL
    if index.items[number].likers and not index.rules.pearson:
        head.frozen_norms[number] = tail_norm(index.items[number])
    for other in range(members):
        if not index.rules.pearson:
            dot, norms = head.pair_values[slot, other], (_ABSENT, head.frozen_norms[number])
            count = queue_move(head.tail_lists, moves, count, other, number, (dot, dot), norms)
        elif other != slot:
            for moment in range(MOMENTS):
                head.moments[pair_of(slot, other), moment] = 0
        head.pair_values[slot, other] = head.pair_values[other, slot] = 0
    apply_moves(head.tail_lists, moves, count)


@step
def admit(index: Index, number: int, slot: int) -> None:
    """Move a tail item into an empty slot."""
    rules, head, scratch = index.rules, index.head, index.scratch
    members, norm = index.totals[0].members, head.frozen_norms[number]
    touched = walk_row(rules.pearson, index.profiles, index.raters, scratch, number)
    for other in scratch.touched[:touched]:
        other_slot = head.slots[other]
        if other_slot == TAIL:
            continue
        value = pair_value(rules, scratch.sums, other)
        head.pair_values[slot, other_slot] = head.pair_values[other_slot, slot] = value
        for moment in range(MOMENTS if rules.pearson else 0):
            # The walk made this item x, but in the table the larger slot is.
            swapped = moment + 1 if moment % 2 else moment - 1
            source = swapped if other_slot > slot and 1 <= moment <= 4 else moment
            head.moments[pair_of(slot, other_slot), moment] = scratch.sums[other, source]
    if not rules.pearson:
        _move_in_tail_lists(head, scratch, touched, number, norm, _ABSENT)
        refill_tail_list(head, slot, scratch, touched)
    clear_row(scratch, touched)
    head.slots[number], head.members[slot] = slot, number
    set_corrections(head, slot, index.items[number])
    _move_in_head_lists(head, scratch.moves, members, slot, _ABSENT, norm)
    refill_head_list(head, members, slot, slot, scratch)
