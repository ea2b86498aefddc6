"""One row's way through the index: its profile, its pairs and their lists, its item."""

import math

from numba import int64

from toprecs.state.index.arrays import Index, Rules
from toprecs.state.index.clock import add_time, remove_time
from toprecs.state.index.heat import change_heat
from toprecs.state.index.levels import level_of, liking_in
from toprecs.state.index.pairs import change_pairs
from toprecs.state.index.upkeep import refresh_items
from toprecs.state.kernels.intrinsics import Box, prefetch
from toprecs.state.kernels.jit import Array, Record, inline_step, kernel, step
from toprecs.state.kernels.rows import (
    LINKS_PER_LINE,
    Rows,
    append,
    cells_of,
    copy_cell,
    find,
    has_room,
    write_cell,
)

ERASED = -math.inf
"""As a rating: the user has none of this item."""
RATING_UNIT = 2.0**30  # the whole scale, in fixed point
_PREFETCHED_LINKS = 256  # of a profile, at most


@kernel
def apply_rows(
    box: Box, users: Array, items: Array, ratings: Array, times: Array, start: int, stop: int
) -> int:
    """Apply the rows from `start` to `stop`. Returns where it stopped for lack of room."""
    index, last = box.value, stop - 1
    profiles = index.profiles
    for row in range(start, stop):
        user, item = int64(users[row]), int64(items[row])
        if not (has_room(profiles, user) and has_room(index.raters, item)):
            stop = row
            break
        # The next rows' profiles are cache misses, so ask for them now.
        prefetch(profiles.spans, users[min(row + 2, last)])
        soon = profiles.spans[users[min(row + 1, last)]]
        prefetch(profiles.facts, soon.start + soon.length)
        for offset in range(0, min(soon.length, _PREFETCHED_LINKS), LINKS_PER_LINE):
            prefetch(profiles.links, soon.start + offset)
        _put(index, user, item, ratings[row], times[row])
    refresh_items(index, items[start:stop])
    return stop


@inline_step
def _put(index: Index, user: int, number: int, rating: float, time: float) -> None:
    """Set a user's rating of an item, or erase it, whatever was there."""
    profiles, profile = index.profiles, index.profiles.spans[user]

    # 1. Take the old rating out of the profile.
    old_cell, old_level = find(profiles, user, number), 0
    if old_cell >= 0:
        old_level = profiles.links[old_cell].level
        profile.length -= 1
        for later in range(old_cell, profile.start + profile.length):
            copy_cell(profiles, later + 1, later)

    # 2. The pairs between the item and the rest of the profile.
    level = level_of(index.rules, rating)
    if level != old_level:
        change_pairs(index, user, number, old_level, level)

    # 3. The item's raters, sums and heat.
    if old_cell >= 0:
        _remove_rater(index, user, number)
    if rating == ERASED:
        return
    _add_rater(index, user, number, level, rating, time)

    # 4. The profile, in time order.
    cell = append(profiles, user)
    while cell > profile.start and profiles.facts[cell - 1].time > time:
        copy_cell(profiles, cell - 1, cell)
        cell -= 1
    write_cell(profiles, cell, number, level, rating, time)


@inline_step
def tally(rules: Rules, raters: Rows, totals: Record, item: Record, cell: int, sign: int) -> None:
    """Add a cell of `raters` to its item's sums and to the totals, or take it out."""
    level, fact, liking = (
        raters.links[cell].level,
        raters.facts[cell],
        liking_in(rules, raters, cell),
    )
    share = (min(fact.rating, rules.high) - rules.low) / (rules.high - rules.low)
    fixed = sign * int(share * RATING_UNIT + 0.5)
    item.rating_sum += fixed
    totals.rating_sum += fixed
    totals.ratings += sign
    totals.liked_items -= item.likers > 0
    item.likers += sign * (level > 0)
    totals.liked_items += item.likers > 0
    item.square_sum += 0 if rules.pearson else sign * level * level
    totals.likes += sign * (liking > 0)
    totals.liking += sign * liking
    totals.liking_squares += liking * (liking + 2 * sign * item.liking)  # (L ± w)² - L²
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


@step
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
