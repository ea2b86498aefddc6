"""What a changed rating does to its item's pairs with the rest of the profile, and to the lists."""

import math

from numba import int64, uint32, uint64

from toprecs.state.index.arrays import TAIL, Head, Index, Scratch
from toprecs.state.index.head import admit
from toprecs.state.index.levels import LOVED
from toprecs.state.index.lists import apply_moves, changes_list, entry_of, queue_move
from toprecs.state.index.similarity import (
    MOMENTS,
    add_moments,
    clear_row,
    dot_of,
    pair_of,
    pair_value,
    walk_row,
)
from toprecs.state.kernels.intrinsics import prefetch
from toprecs.state.kernels.jit import Array, inline_step, step
from toprecs.state.kernels.rows import cells_of, level_at

_PREFETCH_DISTANCE = 48  # pairs
_MOST_INTERSECTED = 3  # pairs of a tail item; one walk is cheaper than more
_OWN_LIST, _PARTNERS_LIST = 1, 2  # flags: the lists that a pair's change moves it in


@step
def change_pairs(index: Index, user: int, number: int, old: int, new: int) -> None:
    """Follow a change of level. The item is out of the profile, and `raters` has the old level."""
    rules, head, totals, item = index.rules, index.head, index.totals[0], index.items[number]
    if head.slots[number] == TAIL and item.likers == 0:  # It is in no list, so any norm will do.
        head.frozen_norms[number] = 1 / math.sqrt(new * new + rules.damping)
        if totals.members < len(head.members):
            totals.members += 1
            admit(index, number, totals.members - 1)
    slot = int64(head.slots[number])
    if slot == TAIL:
        if totals.members and not rules.pearson:
            _move_tail_item(index, user, number, new - old)
        return
    count, has_tail_items = _find_partners(index, user)
    _change_kept_pairs(index, slot, count, old, new)
    _move_in_head_lists(head, index.scratch, slot, count)
    if has_tail_items and not rules.pearson:
        _move_tail_partners(index, user, number, new - old)


@inline_step
def _find_partners(index: Index, user: int) -> tuple[int, bool]:
    """List the profile's head items that have a level, and count them. Has it tail items too?"""
    changes, count, has_tail_items = index.scratch.changes, 0, False
    for cell in cells_of(index.profiles, user):
        link = index.profiles.links[cell]
        slot = index.head.slots[link.id]
        changes.partners[uint64(count)] = slot
        changes.levels[uint64(count)] = level_at(index.profiles, cell)
        count += (link.level > 0) & (slot != TAIL)
        has_tail_items |= slot == TAIL
    return count, has_tail_items


@inline_step
def _change_kept_pairs(index: Index, slot: int, count: int, old: int, new: int) -> None:
    rules, head, changes = index.rules, index.head, index.scratch.changes
    here, width = uint32(slot), len(head.members)
    for at in range(-_PREFETCH_DISTANCE, count):
        if at + _PREFETCH_DISTANCE < count:
            soon = int64(changes.partners[uint64(at + _PREFETCH_DISTANCE)])
            prefetch(head.pair_values, slot * width + soon)
            prefetch(head.pair_values, soon * width + slot)
            if rules.pearson:
                prefetch(head.moments, pair_of(slot, soon) * MOMENTS)
                prefetch(head.moments, pair_of(slot, soon) * MOMENTS + MOMENTS - 1)
        if at < 0:
            continue
        place = uint64(at)
        there, level = uint32(changes.partners[place]), int64(changes.levels[place])
        if rules.pearson:
            pair = pair_of(slot, int64(there))
            for own, sign in ((old, -1), (new, 1)):
                if own:
                    x, y = (own, level) if here > there else (level, own)
                    add_moments(head.moments, pair, x, y, sign)
            value = pair_value(rules, head.moments, pair)
        else:
            value = head.pair_values[here, there] + (new - old) * level
        changes.olds[place], changes.news[place] = head.pair_values[here, there], value
        changes.norms[place] = head.slot_norms[there]
        changes.floors[place] = head.head_lists.extents[there].floor
        head.pair_values[here, there] = head.pair_values[there, here] = value


@inline_step
def _pick(flags: Array, count: int, flag: int, places: Array) -> int:
    size = 0
    for at in range(count):
        places[uint64(size)] = at
        size += flags[at] & flag != 0
    return size


@step
def _move_in_head_lists(head: Head, scratch: Scratch, slot: int, count: int) -> None:
    """Follow the changed pairs in the slot's own list and in its partners'.

    A branch on whether a pair moves would be mispredicted, so flags are set first.
    """
    lists, moves, moved = head.head_lists, scratch.moves, 0
    partners, _, olds, news, norms, floors, flags, places = scratch.changes
    own_norm, own_floor = head.slot_norms[slot], lists.extents[slot].floor
    for at in range(count):
        own = changes_list(olds[at], news[at], norms[at], own_floor)
        theirs = changes_list(olds[at], news[at], own_norm, floors[at])
        flags[at] = _OWN_LIST * own + _PARTNERS_LIST * theirs
    for at in places[: _pick(flags, count, _OWN_LIST, places)]:
        values, norm = (olds[at], news[at]), norms[at]
        moved = queue_move(lists, moves, moved, slot, partners[at], values, (norm, norm))
    for at in places[: _pick(flags, count, _PARTNERS_LIST, places)]:
        values = olds[at], news[at]
        moved = queue_move(lists, moves, moved, partners[at], slot, values, (own_norm, own_norm))
    apply_moves(lists, moves, moved)


@step
def _move_tail_partners(index: Index, user: int, number: int, change: int) -> None:
    """Update a head item's list for a profile's tail items, whose dot products are not kept."""
    head, lists, raters, profiles = index.head, index.head.tail_lists, index.raters, index.profiles
    slot, moves, moved = head.slots[number], index.scratch.moves, 0
    for cell in cells_of(profiles, user):
        prefetch(index.items, profiles.links[cell].id)
        prefetch(raters.links, raters.spans[profiles.links[cell].id].start)
    for cell in cells_of(profiles, user):
        link = profiles.links[cell]
        if link.level == 0 or head.slots[link.id] != TAIL:
            continue
        # At most, all who like the partner love this item. Often even that is under the floor.
        norm = head.frozen_norms[link.id]
        at_most = entry_of(lists, LOVED * index.items[link.id].liking, norm, link.id)
        if at_most > lists.extents[slot].floor:
            dot = dot_of(raters, number, int64(link.id))
            dots = dot, dot + change * link.level
            moved = queue_move(lists, moves, moved, slot, link.id, dots, (norm, norm))
    apply_moves(lists, moves, moved)


@step
def _move_tail_item(index: Index, user: int, number: int, change: int) -> None:
    """Move a tail item in the lists of a profile's head items."""
    head, scratch, norm, moved = index.head, index.scratch, index.head.frozen_norms[number], 0
    lists, partners, levels = head.tail_lists, scratch.changes.partners, scratch.changes.levels
    liking, count = index.items[number].liking + max(change, 0), 0
    at_most = entry_of(lists, LOVED * liking, norm, number)
    for at in range(_find_partners(index, user)[0]):
        partners[count], levels[count] = partners[at], levels[at]
        count += at_most > lists.extents[partners[at]].floor
    walks, touched = count > _MOST_INTERSECTED, 0
    if walks:
        touched = walk_row(False, index.profiles, index.raters, scratch, number)
    for at in range(count):
        slot, partner = partners[at], int64(head.members[partners[at]])
        dot = scratch.sums[partner, 0] if walks else dot_of(index.raters, number, partner)
        dots = dot, dot + change * levels[at]
        moved = queue_move(lists, scratch.moves, moved, slot, number, dots, (norm, norm))
    apply_moves(lists, scratch.moves, moved)
    clear_row(scratch, touched)
