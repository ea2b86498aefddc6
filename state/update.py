"""One rating's way through memory: its profile, its pairs and their lists, its item."""

import math

import numpy as np

from toprecs.state.heat import follow
from toprecs.state.index import TAIL, Head, Index, Rules
from toprecs.state.jit import Array, Record, inline_step, kernel, step
from toprecs.state.levels import LOVED
from toprecs.state.machine import Box, prefetch
from toprecs.state.neighbours import admit, settle
from toprecs.state.pairs import add_moments, clear_row, pair_of, strength_of, walk_row
from toprecs.state.queues import entry_of, update
from toprecs.state.rows import Rows, append, cells_of, copy_cell, find, has_room, write_cell

ERASED = -math.inf
"""As a rating: remove the cell, and leave no tombstone."""
RATING_UNIT = 2.0**30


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
def _set_strength(head: Head, slot: int, other: int, new: int) -> None:
    old, scales = head.strengths[slot, other], head.scales
    head.strengths[slot, other] = head.strengths[other, slot] = new
    scale = scales[other]
    update(head.near, slot, entry_of(old, scale, other), entry_of(new, scale, other))
    scale = scales[slot]
    update(head.near, other, entry_of(old, scale, slot), entry_of(new, scale, slot))


@step
def _shift_cosines(head: Head, profiles: Rows, user: int, slot: int, change: int) -> bool:
    """Update a head item's pairs with a profile's head items. Are there tail items too?"""
    width, has_tail = len(head.members), False
    for cell in cells_of(profiles, user):
        other = head.slots[profiles.links[cell].id]
        if other != TAIL:
            prefetch(head.strengths, slot * width + other)
    for cell in cells_of(profiles, user):
        link = profiles.links[cell]
        other = head.slots[link.id]
        if link.level and other != TAIL:
            here, there = np.uint32(slot), np.uint32(other)
            _set_strength(head, here, there, head.strengths[here, there] + change * link.level)  # type: ignore[arg-type]
        has_tail |= other == TAIL
    return has_tail


@step
def _shift_correlations(index: Index, user: int, slot: int, old: int, new: int) -> None:
    head = index.head
    for cell in cells_of(index.profiles, user):
        link = index.profiles.links[cell]
        other = head.slots[link.id]
        if link.level and other != TAIL:
            pair = pair_of(slot, other)
            for level, sign in ((old, -1), (new, 1)):
                if level:
                    x, y = (level, link.level) if slot > other else (link.level, level)
                    add_moments(head.moments, pair, x, y, sign)
            _set_strength(head, slot, other, strength_of(index.rules, head.moments, pair))


@step
def _shift_tail_partners(index: Index, user: int, number: int, change: int) -> None:
    """Update a head item's list for a profile's tail items, whose dot products are not kept."""
    head, raters, levels = index.head, index.raters, index.scratch.levels
    slot, marked = head.slots[number], False
    for cell in cells_of(index.profiles, user):
        link = index.profiles.links[cell]
        if link.level == 0 or head.slots[link.id] != TAIL:
            continue
        partner = index.items[link.id]
        at_most = entry_of(LOVED * partner.level_sum, partner.scale, link.id)
        if at_most <= head.far.extents[slot].floor:
            continue
        if not marked:
            marked = True
            for rater in cells_of(raters, number):
                levels[raters.links[rater].id] = raters.links[rater].level
        dot = 0
        for rater in cells_of(raters, link.id):
            dot += levels[raters.links[rater].id] * raters.links[rater].level
        new = entry_of(dot + change * link.level, partner.scale, link.id)
        update(head.far, slot, entry_of(dot, partner.scale, link.id), new)
    if marked:
        for rater in cells_of(raters, number):
            levels[raters.links[rater].id] = 0


@step
def _shift_tail_item(index: Index, user: int, number: int, change: int) -> None:
    """Move a tail item in the lists of a profile's head items."""
    head, scale = index.head, index.items[number].scale
    touched = walk_row(index.rules.pearson, index.profiles, index.raters, index.scratch, number)
    for cell in cells_of(index.profiles, user):
        link = index.profiles.links[cell]
        if link.level and head.slots[link.id] != TAIL:
            dot = index.scratch.sums[link.id, 0]
            new = entry_of(dot + change * link.level, scale, number)
            update(head.far, head.slots[link.id], entry_of(dot, scale, number), new)
    clear_row(index.scratch, touched)


@step
def _shift_pairs(index: Index, user: int, number: int, old: int, new: int) -> None:
    """Update the pairs of an item with the rest of a profile, before `raters` changes."""
    rules, head, totals, item = index.rules, index.head, index.totals[0], index.items[number]
    if head.slots[number] == TAIL and item.supporters == 0:
        item.scale = 1 / math.sqrt(new * new + rules.damping)
        if totals.members < len(head.members):
            totals.members += 1
            admit(index, number, totals.members - 1)
    slot = head.slots[number]
    if rules.pearson:
        if slot != TAIL:
            _shift_correlations(index, user, slot, old, new)
    elif slot != TAIL:
        if _shift_cosines(head, index.profiles, user, slot, new - old):
            _shift_tail_partners(index, user, number, new - old)
    elif totals.members:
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
        user, item = np.int64(users[row]), np.int64(items[row])
        if not (has_room(index.profiles, user) and has_room(index.raters, item)):  # type: ignore[arg-type]
            return row
        _put(index, user, item, np.int64(levels[row]), ratings[row], times[row])  # type: ignore[arg-type]
    settle(index, items)
    return len(users)
