"""One row's way through the index: its profile, its pairs and their lists, its item."""

import math

from numba import int64

from toprecs.state.index.arrays import TAIL, Index, Rules
from toprecs.state.index.clock import add_time, expect_silence, remove_time
from toprecs.state.index.heat import change_heat
from toprecs.state.index.levels import level_of, write_rating
from toprecs.state.index.pairs import change_pairs
from toprecs.state.index.upkeep import refresh_items
from toprecs.state.kernels.intrinsics import Box, prefetch
from toprecs.state.kernels.jit import Array, Record, inline_step, kernel
from toprecs.state.kernels.rows import (
    LINKS_PER_LINE,
    close_cell,
    find,
    first_from,
    has_room,
    level_at,
    liking_at,
    open_cell,
    rating_at,
    write_link,
)

ERASED = -math.inf
"""As a rating: the user has none of this item."""
RATING_UNIT = 2.0**30  # the whole scale, in fixed point
_PREFETCHED_LINKS = 256  # of a profile, at most
_PREFETCHED_PARTS = 16


@kernel
def apply_rows(
    box: Box, users: Array, items: Array, ratings: Array, times: Array, start: int, stop: int
) -> int:
    """Apply the rows from `start` to `stop`. Returns where it stopped for lack of room."""
    index, last = box.value, stop - 1
    profiles, totals = index.profiles, index.totals[0]
    for row in range(start, stop):
        user, item = int64(users[row]), int64(items[row])
        if not (has_room(profiles, user) and has_room(index.raters, item)):
            stop = row
            break
        # The next rows' profiles are cache misses, so ask for them now.
        prefetch(profiles.spans, users[min(row + 2, last)])
        soon = profiles.spans[users[min(row + 1, last)]]
        prefetch(profiles.times, soon.start + soon.length)
        for offset in range(0, min(soon.length, _PREFETCHED_LINKS), LINKS_PER_LINE):
            prefetch(profiles.links, soon.start + offset)
        row_soon = index.raters.spans[items[min(row + 1, last)]]
        for part in range(1, _PREFETCHED_PARTS + 1):  # where a search of its raters begins
            prefetch(
                index.raters.links, row_soon.start + row_soon.length * part // _PREFETCHED_PARTS - 1
            )
        _put(index, user, item, ratings[row], times[row])
        totals.is_overfull |= (
            index.head.slots[item] != TAIL and index.items[item].square_sum >= totals.most_squares
        )
    refresh_items(index, items[start:stop])
    return stop


@inline_step
def _put(index: Index, user: int, number: int, rating: float, time: float) -> None:
    """Set a user's rating of an item, or erase it, whatever was there."""
    rules, profiles, raters, totals = index.rules, index.profiles, index.raters, index.totals[0]
    profile, row, item = profiles.spans[user], raters.spans[number], index.items[number]

    # 1. Take the old rating out of the profile.
    old_cell, old_level, old_liking = find(profiles, user, number), 0, 0
    old_rating, old_time = ERASED, 0.0
    if old_cell >= 0:
        old_level, old_liking = level_at(profiles, old_cell), liking_at(profiles, old_cell)
        old_rating, old_time = rating_at(profiles, old_cell), profiles.times[old_cell]
        close_cell(profiles, user, old_cell)

    # 2. The pairs between the item and the rest of the profile.
    totals.pairs += profile.length * (int64(rating != ERASED) - int64(old_cell >= 0))
    level, liking = level_of(rules, rating), 0
    if level != old_level:
        change_pairs(index, user, number, old_level, level)

    # 3. The profile in time order, and the raters in theirs. A new user comes last.
    rater = row.start + row.length
    if row.length and raters.links[rater - 1].id >= user:
        rater = first_from(raters.links, int64(row.start), int64(row.length), user)
    if rating != ERASED:
        place = int64(profile.length)
        while place and profiles.times[profile.start + place - 1] > time:
            place -= 1
        cell = open_cell(profiles, user, place)
        write_rating(rules, profiles, cell, number, rating, time)
        liking = liking_at(profiles, cell)
        if old_cell < 0:
            rater = open_cell(raters, number, rater - row.start)
        write_link(raters, rater, user, level, liking)
    elif old_cell >= 0:
        close_cell(raters, number, rater)

    # 4. The item's sums and heat. With the new like first, its epoch seldom has to go back.
    if old_cell >= 0:
        tally(rules, totals, item, old_level, old_liking, old_rating, -1)
        totals.newest_removed |= old_time == totals.newest
    if rating != ERASED:
        tally(rules, totals, item, level, liking, rating, 1)
        if time >= totals.newest:
            totals.newest, totals.newest_removed = time, False
    if liking:
        expect_silence(index, time)
        add_time(index.like_times, totals, time)
        change_heat(index, number, liking, time)
    if old_liking:
        remove_time(index.like_times, totals, old_time)
        change_heat(index, number, -old_liking, old_time)


@inline_step
def tally(
    rules: Rules, totals: Record, item: Record, level: int, liking: int, rating: float, sign: int
) -> None:
    """Add a rating to its item's sums and to the totals, or take it out."""
    share = (min(rating, rules.high) - rules.low) / (rules.high - rules.low)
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
