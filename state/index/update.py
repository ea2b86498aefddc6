"""One rating's way through memory: its profile, its pairs and their lists, its item."""

import math

from numba import int64, uint32, uint64

from toprecs.state.index.arrays import TAIL, Head, Index, Rules, Scratch
from toprecs.state.index.heat import follow
from toprecs.state.index.levels import LOVED
from toprecs.state.index.lists import carry_out, defer, entry_of, is_felt
from toprecs.state.index.similarity import (
    MOMENTS,
    add_moments,
    clear_row,
    pair_of,
    strength_of,
    walk_row,
)
from toprecs.state.index.upkeep import admit, settle
from toprecs.state.kernels.intrinsics import Box, prefetch
from toprecs.state.kernels.jit import Array, Record, inline_step, kernel, step
from toprecs.state.kernels.rows import append, cells_of, copy_cell, find, has_room, write_cell
from toprecs.state.kernels.selection import number_of

ERASED = -math.inf
"""As a rating: remove the cell, and leave no tombstone."""
RATING_UNIT = 2.0**30
_AHEAD = 48  # pairs whose cache lines are on their way


@inline_step
def tally(rules: Rules, totals: Record, item: Record, level: int, rating: float, sign: int) -> None:
    """Add a live rating to its item's sums, or take it out."""
    share = (min(rating, rules.high) - rules.low) / (rules.high - rules.low)
    fixed = sign * int(share * RATING_UNIT + 0.5)
    item.rating_sum += fixed
    totals.rating_sum += fixed
    totals.ratings += sign
    totals.supported -= item.supporters > 0
    item.supporters += sign * (level > 0)
    totals.supported += item.supporters > 0
    item.level_sum += sign * level
    item.square_sum += 0 if rules.pearson else sign * level * level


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
    near, felt, moves, moved = head.near, scratch.touched, scratch.moves, 0
    others, olds, news, scales, floors, flags = scratch.changes
    own_scale, own_floor = head.scales[slot], near.extents[slot].floor
    for at in range(count):
        here = is_felt(olds[at], news[at], scales[at], own_floor)
        flags[at] = here + 2 * is_felt(olds[at], news[at], own_scale, floors[at])
    for at in felt[: _pick(flags, count, 1, felt)]:
        change, scale = (olds[at], news[at]), scales[at]
        moved = defer(near, moves, moved, slot, others[at], change, (scale, scale))
    for at in felt[: _pick(flags, count, 2, felt)]:
        change = olds[at], news[at]
        moved = defer(near, moves, moved, others[at], slot, change, (own_scale, own_scale))
    carry_out(near, moves, moved)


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
            prefetch(head.strengths, slot * width + soon)
            prefetch(head.strengths, soon * width + slot)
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
            strength = strength_of(rules, head.moments, pair)
        else:
            strength = head.strengths[here, there] + (new - old) * level
        place = uint64(at)
        others[place], olds[place], news[place] = there, head.strengths[here, there], strength
        scales[place], floors[place] = head.scales[there], head.near.extents[there].floor
        head.strengths[here, there] = head.strengths[there, here] = strength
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
        scale = head.item_scales[link.id]
        at_most = entry_of(head.far, LOVED * index.items[link.id].level_sum, scale, link.id)
        if at_most <= head.far.extents[slot].floor:
            continue
        if not marked:
            marked = True
            for rater in cells_of(raters, number):
                levels[raters.links[rater].id] = raters.links[rater].level
        dot = 0
        for rater in cells_of(raters, link.id):
            dot += levels[raters.links[rater].id] * raters.links[rater].level
        dots = dot, dot + change * link.level
        moved = defer(head.far, moves, moved, slot, link.id, dots, (scale, scale))
    carry_out(head.far, moves, moved)
    if marked:
        for rater in cells_of(raters, number):
            levels[raters.links[rater].id] = 0


@step
def _shift_tail_item(index: Index, user: int, number: int, change: int) -> None:
    """Move a tail item in the lists of a profile's head items."""
    head, scale, moves, moved = index.head, index.head.item_scales[number], index.scratch.moves, 0
    touched = walk_row(index.rules.pearson, index.profiles, index.raters, index.scratch, number)
    for cell in cells_of(index.profiles, user):
        link = index.profiles.links[cell]
        if link.level and head.slots[link.id] != TAIL:
            slot, dot = head.slots[link.id], index.scratch.sums[link.id, 0]
            dots = dot, dot + change * link.level
            moved = defer(head.far, moves, moved, slot, number, dots, (scale, scale))
    carry_out(head.far, moves, moved)
    clear_row(index.scratch, touched)


@step
def _shift_pairs(index: Index, user: int, number: int, old: int, new: int) -> None:
    """Update the pairs of an item with the rest of a profile, before `raters` changes."""
    rules, head, totals, item = index.rules, index.head, index.totals[0], index.items[number]
    if head.slots[number] == TAIL and item.supporters == 0:
        head.item_scales[number] = 1 / math.sqrt(new * new + rules.damping)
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
    rules, profiles, raters = index.rules, index.profiles, index.raters
    totals, item, profile = index.totals[0], index.items[number], profiles.spans[user]

    # 1. The latest time wins. Take the loser out of the profile.
    old_level, old_rating, old_time = 0, math.nan, math.nan
    cell = find(profiles, user, number)
    if cell >= 0:
        old_level, old_rating = profiles.links[cell].level, profiles.facts[cell].rating
        old_time = profiles.facts[cell].time
        if old_time > time:
            return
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
    was_live, is_live = old_rating > ERASED, rating > ERASED
    if was_live:
        span = raters.spans[number]
        copy_cell(raters, span.start + span.length - 1, find(raters, number, user))
        span.length -= 1
        tally(rules, totals, item, old_level, old_rating, -1)
    if is_live:
        write_cell(raters, append(raters, number), user, level, rating, time)
        tally(rules, totals, item, level, rating, 1)
    gone, new = old_time if was_live else math.nan, time if is_live else math.nan
    follow(rules, raters, totals, number, item, gone, new)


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
    settle(index, items)
    return len(users)
