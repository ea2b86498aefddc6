"""The sequence walk: what others did just before and just after the user's latest items.

For each seed it reads the histories of the item's latest users, around that event. Every item
there earns credit in several channels, each a *gain* of the history times a *shape* of the place.
"""

import numpy as np
from numba import float32, int64, uint32, uint64

from toprecs.ranking.blend.arrays import Arrays
from toprecs.ranking.blend.events import TOP_LEVEL, level_in, verb_in
from toprecs.ranking.blend.ordered import count_up_to
from toprecs.ranking.blend.profile import SITTING
from toprecs.ranking.blend.recent import HORIZONS, time_back
from toprecs.ranking.blend.vectors import LANES, add_product
from toprecs.ranking.blend.workspace import Workspace, place_in, ranking_key, slot_for
from toprecs.state.kernels.intrinsics import prefetch
from toprecs.state.kernels.jit import Array, Record, inline_step, step
from toprecs.state.kernels.selection import partition, sort_descending

REACH = 8  # events on either side
_HISTORIES = 1200  # that a login reads in all
_HISTORIES_A_STEP, _SHORT_REACH = 12, 3  # in the second step
_ENDING = 4  # events of a history, which say what its user is choosing now
_AHEAD = 6

(
    AFTER_LAST, BEFORE_LAST, NEXT, AFTER_RECENT, BEFORE_RECENT, AFTER_OLDER, BEFORE_OLDER,
    NEAR, SAME_SITTING, TASTE, AFTER_MATCH, BEFORE_MATCH, BEST_MATCH, OVERLAP, LATELY, OVERALL,
) = range(LANES)  # fmt: skip


def _shapes() -> Array:
    """Each channel's share, by side (before, after), by being in one sitting, and by distance."""
    shapes = np.zeros((2, 2, REACH, LANES), np.float32)
    before, after = shapes
    distance = np.arange(1.0, REACH + 1)[:, None]
    after[..., [AFTER_LAST, AFTER_RECENT, AFTER_OLDER, AFTER_MATCH]] = 1 / distance
    before[..., [BEFORE_LAST, BEFORE_RECENT, BEFORE_OLDER, BEFORE_MATCH]] = 1 / distance
    after[:, 0, NEXT] = 1
    shapes[..., [NEAR, TASTE, OVERLAP]] = 1
    shapes[:, 1, :, SAME_SITTING] = 1
    after[..., [BEST_MATCH, LATELY, OVERALL]] = 2 / (1 + distance)
    before[..., [BEST_MATCH, LATELY, OVERALL]] = 1 / (1 + distance)
    return shapes.reshape(-1, LANES) / np.float32(TOP_LEVEL)


SHAPES = _shapes()


@inline_step
def _place_in_history(arrays: Arrays, item: int, event: Record) -> int:
    """Where an event of the item's row stands in its user's."""
    span = arrays.by_user.spans[event.id]
    if event.hint < span.length:
        cell = arrays.by_user.cells[uint64(span.start + event.hint)]
        if cell.id == item and cell.time == event.time and cell.grade == event.grade:
            after = arrays.by_user.cells[uint64(span.start + min(event.hint + 1, span.length - 1))]
            if event.hint + 1 == span.length or after.id != item or after.time != event.time:
                return int(int64(event.hint))
    user, hashes, grade = int64(event.id), arrays.item_hashes, int64(event.grade)
    user_hash = arrays.user_hashes[user]
    place = count_up_to(arrays.by_user, user, user_hash, hashes, event.time, item, grade) - 1
    event.hint = place
    return place


@inline_step
def _set_gains(
    work: Workspace, seed: int, share: float, match: float, overlap: float, is_late: bool
) -> None:
    gains, weight = work.gains, work.seeds[seed].weight * share
    gains[AFTER_LAST] = gains[BEFORE_LAST] = gains[NEXT] = weight * (seed == 0)
    gains[AFTER_RECENT] = gains[BEFORE_RECENT] = weight * (1 <= seed <= 2)
    gains[AFTER_OLDER] = gains[BEFORE_OLDER] = weight * (seed > 2)
    gains[NEAR] = gains[SAME_SITTING] = weight
    gains[TASTE] = share
    gains[AFTER_MATCH] = gains[BEFORE_MATCH] = weight * match * match
    gains[BEST_MATCH] = work.seeds[seed].weight * (match * match) * (match * match) * match
    gains[OVERLAP] = overlap * overlap
    gains[LATELY] = weight * is_late
    gains[OVERALL] = (weight + 0.05 * share) * (1 + 2 * match * match)


@inline_step
def _ask_for_history(arrays: Arrays, event: Record) -> None:
    """Start loading the cells around an event of an item's row, and the last of its user's."""
    span, cells = arrays.by_user.spans[event.id], arrays.by_user.cells
    for offset in range(-REACH, REACH + 1, 4):
        prefetch(cells, span.start + event.hint + offset)
    prefetch(cells, span.start + span.length - _ENDING)
    prefetch(cells, span.start + span.length)


@step
def _walk_from(arrays: Arrays, work: Workspace, seed: int, most: int) -> int:
    """Read up to `most` histories around one seed, and say how many there were."""
    run, item = work.run[0], int64(work.seeds[seed].item)
    events, spans, cells = arrays.by_item.cells, arrays.by_user.spans, arrays.by_user.cells
    window, owned, vote = work.window, run.owned, uint32(1 << seed)
    stop = arrays.by_item.spans[item].start + arrays.by_item.spans[item].length
    count = min(arrays.by_item.spans[item].length, most)
    own = work.owned[seed + 1]
    others = min(arrays.by_item.spans[item].length - own.events + own.unstored, most)
    share = work.seeds[seed].liking / (others + 3) / TOP_LEVEL
    late = time_back(arrays.recent, HORIZONS[3])
    for at in range(stop - 1 + 2 * _AHEAD, stop - count - 1, -1):
        if at - 2 * _AHEAD >= stop - count:
            prefetch(spans, events[uint64(at - 2 * _AHEAD)].id)
        if stop - count <= at - _AHEAD < stop:
            _ask_for_history(arrays, events[uint64(at - _AHEAD)])
        if at >= stop:  # These first turns only set the reads going.
            continue
        event = events[uint64(at)]
        if event.id == run.user:
            continue
        span = spans[event.id]
        centre = span.start + _place_in_history(arrays, item, event)
        first = max(centre - REACH, span.start)
        last = min(centre + REACH, span.start + span.length - 1)

        match, overlap, new = float32(0), 0, 0
        for cell in range(first, last + 1):
            slot = window[uint64(cell - first)] = slot_for(work, cells[uint64(cell)].id)
            is_other_own = (slot <= owned) & (slot != seed + 1)
            match += work.owned[uint64(slot * is_other_own)].weight
            overlap += is_other_own
            new += slot > owned
        _set_gains(work, seed, share * level_in(event), match + 0.1, overlap, event.time >= late)
        # A history with nothing new may be this very visitor's, and must not dilute the others.
        for channel in range(LANES if new else 0):
            work.gain_sums[channel] += work.gains[channel]
        gain = float32(work.gains[OVERALL] / (1 + span.length / 64))
        run.latest_sum += gain
        end = span.start + span.length
        for cell in range(max(end - _ENDING, centre + 1), end):
            work.slots[slot_for(work, cells[uint64(cell)].id)].latest += gain

        time = event.time
        for side in range(2):
            direction, distance = 2 * side - 1, 0
            for away in range(1, (last - centre if side else centre - first) + 1):
                place = centre + direction * away
                cell, slot = cells[uint64(place)], window[uint64(place - first)]
                shape = (2 * side + (abs(cell.time - time) <= SITTING)) * REACH + distance
                add_product(work.credits, slot, work.gains, SHAPES, shape, float32(level_in(cell)))
                work.slots[slot].voters |= vote
                work.slots[slot].verb = verb_in(cell)
                distance += slot > owned  # What the user has had already is not in the way.
    return int(count)


@step
def _walk_on(arrays: Arrays, work: Workspace, histories: int) -> None:
    """Where the seeds have few histories, take a second step from the best items so far."""
    run, keys, events, cells = work.run[0], work.keys, arrays.by_item.cells, arrays.by_user.cells
    count = run.slots - run.owned
    for at in range(count):
        keys[at] = ranking_key(work.credits[run.owned + 1 + at, OVERALL], run.owned + 1 + at)
    sources = min(count, histories // _HISTORIES_A_STEP)
    partition(keys, 0, count, sources)
    sort_descending(keys, sources)
    for source in range(sources):
        origin = place_in(keys[source])
        item = int64(work.slots[origin].item)
        row = arrays.by_item.spans[item]
        taken = min(row.length, _HISTORIES_A_STEP)
        gain = float32(work.credits[origin, OVERALL] / (taken + 3))
        for at in range(row.start + row.length - taken, row.start + row.length):
            prefetch(cells, arrays.by_user.spans[events[at].id].start + events[at].hint)
        for at in range(row.start + row.length - taken, row.start + row.length):
            event = events[uint64(at)]
            if event.id == run.user:
                continue
            span = arrays.by_user.spans[event.id]
            centre = span.start + _place_in_history(arrays, item, event)
            stop = min(centre + _SHORT_REACH + 1, span.start + span.length)
            for cell in range(max(centre - _SHORT_REACH, span.start), stop):
                slot = slot_for(work, cells[uint64(cell)].id)
                work.slots[slot].two_steps += gain * (slot != origin)


@inline_step
def _allowance(work: Workspace, seed: int, left: int) -> int:
    """Later seeds get fewer of the histories that are left. The items of one order share alike."""
    seeds, tied = work.seeds, 1
    while seed + tied < work.run[0].seeds and seeds[seed + tied].weight == seeds[seed].weight:
        tied += 1
    return max(left // (tied + 2) if tied > 2 else left // 5 if seed else 2 * left // 5, 16)


@step
def walk(arrays: Arrays, work: Workspace) -> None:
    for channel in range(LANES):
        work.gain_sums[channel] = 0
    left, work.run[0].latest_sum = _HISTORIES, 0.0
    for seed in range(work.run[0].seeds):
        row = arrays.by_item.spans[work.seeds[seed].item]
        for back in range(1, 2 * _AHEAD, 4):
            prefetch(arrays.by_item.cells, row.start + row.length - back)
    for seed in range(work.run[0].seeds):
        if left > 0 and work.seeds[seed].liking:
            left -= _walk_from(arrays, work, seed, _allowance(work, seed, left))
    if left > 0:
        _walk_on(arrays, work, left // 3)
