"""One rating's way through memory: its profile, its pairs and their lists, its item."""

import math

from numba import int64, uint32, uint64

from toprecs.state.index.arrays import TAIL, Head, Index, Rules, Scratch
from toprecs.state.index.clock import add_time, remove_time
from toprecs.state.index.heat import change_heat
from toprecs.state.index.levels import LOVED, liking_in
from toprecs.state.index.lists import apply_moves, changes_list, entry_of, queue_move
from toprecs.state.index.similarity import (
    MOMENTS,
    add_moments,
    clear_row,
    pair_of,
    pair_value,
    walk_row,
)
from toprecs.state.index.upkeep import admit, refresh_items
from toprecs.state.kernels.intrinsics import Box, prefetch
from toprecs.state.kernels.jit import Array, Record, inline_step, kernel, step
from toprecs.state.kernels.rows import Rows, append, cells_of, copy_cell, find, has_room, write_cell
from toprecs.state.kernels.selection import number_of

ERASED = -math.inf
"""As a rating: remove the cell, and leave no tombstone."""
RATING_UNIT = 2.0**30
_AHEAD = 48  # pairs whose cache lines are on their way


@inline_step
def tally(rules: Rules, raters: Rows, totals: Record, item: Record, cell: int, sign: int) -> None:
    """Add a cell of `raters` to its item's sums and to the totals, or take it out."""
    level, liking, fact = (
        raters.links[cell].level,
        liking_in(rules, raters, cell),
        raters.facts[cell],
    )
    share = (min(fact.rating, rules.high) - rules.low) / (rules.high - rules.low)
    fixed = sign * int(share * RATING_UNIT + 0.5)
    item.rating_sum += fixed
    totals.rating_sum += fixed
    totals.ratings += sign
    totals.supported -= item.supporters > 0
    item.supporters += sign * (level > 0)
    totals.supported += item.supporters > 0
    item.square_sum += 0 if rules.pearson else sign * level * level
    totals.likes += sign * (liking > 0)
    totals.liking += sign * liking
    totals.liking_squares += liking * (liking + 2 * sign * item.liking)
    item.liking += sign * liking
    item.newest, totals.newest = max(item.newest, fact.time), max(totals.newest, fact.time)


@inline_step
def _add_rater(
    index: Index, user: int, number: int, level: int, rating: float, time: float
) -> None:
    rules, raters, totals = index.rules, index.raters, index.totals[0]
    cell = append(raters, number)
    write_cell(raters, cell, user, level, rating, time)
    tally(rules, raters, totals, index.items[number], cell, 1)
    liking = liking_in(rules, raters, cell)
    if liking:
        add_time(index.like_times, totals, time)
        change_heat(index, number, liking, time, 1)


@inline_step
def _remove_rater(index: Index, user: int, number: int) -> None:
    rules, raters, totals, item = index.rules, index.raters, index.totals[0], index.items[number]
    cell, span = find(raters, number, user), raters.spans[number]
    liking, time = liking_in(rules, raters, cell), raters.facts[cell].time
    tally(rules, raters, totals, item, cell, -1)
    span.length -= 1
    copy_cell(raters, span.start + span.length, cell)
    if liking:
        remove_time(index.like_times, totals, time)
        change_heat(index, number, liking, time, -1)
    if time == item.newest:
        item.newest = 0.0
        for other in cells_of(raters, number):
            item.newest = max(item.newest, raters.facts[other].time)
            if item.newest == time:
                return
        totals.newest_removed |= time == totals.newest


@inline_step
def _pick(flags: Array, count: int, bit: int, places: Array) -> int:
    size = 0
    for at in range(count):
        places[uint64(size)] = at
        size += flags[at] & bit != 0
    return size


@step
def _move_in_lists(head: Head, scratch: Scratch, slot: int, count: int) -> None:
    """Follow the changed pairs in the slot's own list and in its partners'.

    A branch on whether a list feels a change would be mispredicted, so flags are set first.
    """
    near, felt, moves, moved = head.head_lists, scratch.touched, scratch.moves, 0
    others, olds, news, scales, floors, flags = scratch.changes
    own_scale, own_floor = head.slot_norms[slot], near.extents[slot].floor
    for at in range(count):
        here = changes_list(olds[at], news[at], scales[at], own_floor)
        flags[at] = here + 2 * changes_list(olds[at], news[at], own_scale, floors[at])
    for at in felt[: _pick(flags, count, 1, felt)]:
        change, scale = (olds[at], news[at]), scales[at]
        moved = queue_move(near, moves, moved, slot, others[at], change, (scale, scale))
    for at in felt[: _pick(flags, count, 2, felt)]:
        change = olds[at], news[at]
        moved = queue_move(near, moves, moved, others[at], slot, change, (own_scale, own_scale))
    apply_moves(near, moves, moved)


@step
def _shift_head(index: Index, user: int, slot: int, old: int, new: int) -> bool:
    """Update a head item's pairs with a profile's head items. Are there tail items too?"""
    rules, head, profiles, scratch = index.rules, index.head, index.profiles, index.scratch
    partners, count, has_tail = scratch.keys, 0, False
    for cell in cells_of(profiles, user):
        link = profiles.links[cell]
        other = int64(head.slots[link.id])
        partners[uint64(count)] = int64(link.level) << 32 | uint32(other)
        count += (link.level > 0) & (other != TAIL)
        has_tail |= other == TAIL

    here, width = uint32(slot), len(head.members)
    others, olds, news, scales, floors, _ = scratch.changes
    for at in range(-_AHEAD, count):
        if at + _AHEAD < count:
            soon = int64(number_of(partners[uint64(at + _AHEAD)]))
            prefetch(head.pair_values, slot * width + soon)
            prefetch(head.pair_values, soon * width + slot)
            if rules.pearson:
                prefetch(head.moments, pair_of(slot, soon) * MOMENTS)
                prefetch(head.moments, pair_of(slot, soon) * MOMENTS + MOMENTS - 1)
        if at < 0:
            continue
        there, level = number_of(partners[uint64(at)]), partners[uint64(at)] >> 32
        if rules.pearson:
            pair = pair_of(slot, int64(there))
            for own, sign in ((old, -1), (new, 1)):
                if own:
                    x, y = (own, level) if here > there else (level, own)
                    add_moments(head.moments, pair, x, y, sign)
            strength = pair_value(rules, head.moments, pair)
        else:
            strength = head.pair_values[here, there] + (new - old) * level
        place = uint64(at)
        others[place], olds[place], news[place] = there, head.pair_values[here, there], strength
        scales[place], floors[place] = head.slot_norms[there], head.head_lists.extents[there].floor
        head.pair_values[here, there] = head.pair_values[there, here] = strength
    _move_in_lists(head, scratch, slot, count)
    return has_tail


@step
def _shift_tail_partners(index: Index, user: int, number: int, change: int) -> None:
    """Update a head item's list for a profile's tail items, whose dot products are not kept."""
    head, raters, levels = index.head, index.raters, index.scratch.levels
    slot, moves, moved, marked = head.slots[number], index.scratch.moves, 0, False
    for cell in cells_of(index.profiles, user):
        link = index.profiles.links[cell]
        if link.level == 0 or head.slots[link.id] != TAIL:
            continue
        scale = head.frozen_norms[link.id]
        at_most = entry_of(head.tail_lists, LOVED * index.items[link.id].liking, scale, link.id)
        if at_most <= head.tail_lists.extents[slot].floor:
            continue
        if not marked:
            marked = True
            for rater in cells_of(raters, number):
                levels[raters.links[rater].id] = raters.links[rater].level
        dot = 0
        for rater in cells_of(raters, link.id):
            dot += levels[raters.links[rater].id] * raters.links[rater].level
        dots = dot, dot + change * link.level
        moved = queue_move(head.tail_lists, moves, moved, slot, link.id, dots, (scale, scale))
    apply_moves(head.tail_lists, moves, moved)
    if marked:
        for rater in cells_of(raters, number):
            levels[raters.links[rater].id] = 0


@step
def _shift_tail_item(index: Index, user: int, number: int, change: int) -> None:
    """Move a tail item in the lists of a profile's head items."""
    head, scale, moves, moved = index.head, index.head.frozen_norms[number], index.scratch.moves, 0
    touched = walk_row(index.rules.pearson, index.profiles, index.raters, index.scratch, number)
    for cell in cells_of(index.profiles, user):
        link = index.profiles.links[cell]
        if link.level and head.slots[link.id] != TAIL:
            slot, dot = head.slots[link.id], index.scratch.sums[link.id, 0]
            dots = dot, dot + change * link.level
            moved = queue_move(head.tail_lists, moves, moved, slot, number, dots, (scale, scale))
    apply_moves(head.tail_lists, moves, moved)
    clear_row(index.scratch, touched)


@step
def _shift_pairs(index: Index, user: int, number: int, old: int, new: int) -> None:
    """Update the pairs of an item with the rest of a profile, before `raters` changes."""
    rules, head, totals, item = index.rules, index.head, index.totals[0], index.items[number]
    if head.slots[number] == TAIL and item.supporters == 0:
        head.frozen_norms[number] = 1 / math.sqrt(new * new + rules.damping)
        if totals.members < len(head.members):
            totals.members += 1
            admit(index, number, totals.members - 1)
    slot = head.slots[number]
    if slot != TAIL:
        if _shift_head(index, user, int64(slot), old, new) and not rules.pearson:
            _shift_tail_partners(index, user, number, new - old)
    elif totals.members and not rules.pearson:
        _shift_tail_item(index, user, number, new - old)


@step
def _put(index: Index, user: int, number: int, level: int, rating: float, time: float) -> None:
    profiles, totals, profile = index.profiles, index.totals[0], index.profiles.spans[user]

    # 1. Take the pair's old row out of the profile.
    old_level, old_rating = 0, math.nan
    cell = find(profiles, user, number)
    if cell >= 0:
        old_level, old_rating = profiles.links[cell].level, profiles.facts[cell].rating
        profile.length -= 1
        for later in range(cell, profile.start + profile.length):
            copy_cell(profiles, later + 1, later)
        profile.unrates -= math.isnan(old_rating)
        totals.tombstones -= math.isnan(old_rating)

    # 2. The pairs between the item and what remains of the profile.
    if level != old_level:
        _shift_pairs(index, user, number, old_level, level)

    # 3. The profile, in time order.
    if rating != ERASED:
        cell = append(profiles, user)
        while cell > profile.start and profiles.facts[cell - 1].time > time:
            copy_cell(profiles, cell - 1, cell)
            cell -= 1
        write_cell(profiles, cell, number, level, rating, time)
        profile.unrates += math.isnan(rating)
        totals.tombstones += math.isnan(rating)

    # 4. The item's raters, sums and heat.
    if old_rating > ERASED:
        _remove_rater(index, user, number)
    if rating > ERASED:
        _add_rater(index, user, number, level, rating, time)


@kernel
def apply_rows(
    box: Box, users: Array, items: Array, levels: Array, ratings: Array, times: Array, start: int
) -> int:
    """Apply rows from `start` on. Stops at a row that needs larger arrays, and returns it."""
    index = box.value
    for row in range(start, len(users)):
        user, item = int64(users[row]), int64(items[row])
        if not (has_room(index.profiles, user) and has_room(index.raters, item)):
            return row
        # The next rows' profiles are cache misses, so they set out now.
        prefetch(index.profiles.spans, users[min(row + 2, len(users) - 1)])
        soon = index.profiles.spans[users[min(row + 1, len(users) - 1)]]
        prefetch(index.profiles.facts, soon.start + soon.length)
        for cell in range(soon.start, soon.start + min(soon.length, 256), 8):
            prefetch(index.profiles.links, cell)
        _put(index, user, item, int64(levels[row]), ratings[row], times[row])
    refresh_items(index, items)
    return len(users)
