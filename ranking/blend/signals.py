"""What the network is told about each candidate. Training and logins both come through here.

A change to any signal's meaning must raise `LAYOUT`, in stream/blend.py.
"""

from numba import float32, int64

from toprecs.ranking.blend.arrays import Arrays, events_with
from toprecs.ranking.blend.content import Terms
from toprecs.ranking.blend.events import TOP_LEVEL
from toprecs.ranking.blend.likeness import cosines, mark_terms, term_count
from toprecs.ranking.blend.recent import HORIZONS
from toprecs.ranking.blend.vectors import LANES, log_1p
from toprecs.ranking.blend.walk import AFTER_MATCH, BEST_MATCH, LATELY, NEAR, NEXT, OVERALL, OVERLAP
from toprecs.ranking.blend.workspace import OF_CANDIDATE, SIGNALS, Workspace
from toprecs.state.kernels.intrinsics import prefetch
from toprecs.state.kernels.jit import Array, inline_step, step

# Each signal's row, after those of the walk's channels and of the heat at each horizon. A factor
# only brings a signal to where its logarithm tells values apart.
_HEAT = LANES
(
    _VOTERS, _SHARE_OF_BEST, _NEAR_PER_USER, _OVERLAP_SUM,  # the walk
    _TWO_STEPS, _TWO_STEPS_PER_USER, _LATEST,
    _NEIGHBOUR_RANK, _NEIGHBOUR_SCORE, _NEIGHBOUR_SHARE,  # probe and explore
    _LIKING, _USERS, _MEAN_LIKING, _REPEAT_RATE, _AGE, _IDLE, _DISLIKES,  # others' events
    _IS_OWN, _OWN_EVENTS, _OWN_DECAYED, _OWN_LEVEL, _OWN_PLACE,  # the user's events
    _OWN_AGE, _OWN_GAP, _OWN_LAG, _OWN_SHARE,
    _TAGS_LAST, _TAGS_LATEST, _WORDS_LAST, _WORDS_LATEST,  # content
    _LIKE_LAST, _LIKE_LATEST, _RARE_TERMS, _TERMS,
) = range(_HEAT + len(HORIZONS), OF_CANDIDATE)  # fmt: skip
(
    _LENGTH, _SITTING, _LAST_LEVEL, _ABSENCE, _REPEAT_SHARE, _NEXT_SUM,
    _MEAN_MATCH, _BEST_MATCH_SUM, _BEST_WALK, _LAST_ITEM_EVENTS, _LAST_GAP, _IS_STRANGER,
) = range(OF_CANDIDATE, SIGNALS)  # fmt: skip
OF_SITE_TIME = [LATELY, *range(_HEAT, _HEAT + len(HORIZONS) - 1), _AGE, _IDLE]
"""The signals that tell how lately others chose an item."""
_AHEAD = 8
_HOUR = 3600.0
_NEVER = 1e5  # hours


@inline_step
def _hours(now: float, time: float) -> float:
    return max(now - time, 0.0) / _HOUR


@inline_step
def _bits(mask: int) -> int:
    count = 0
    while mask:
        mask &= mask - 1
        count += 1
    return count


@inline_step
def _popularity(arrays: Arrays, work: Workspace, slot: int, out: Array) -> None:
    """Others' events alone count, so that a user and a visitor with their profile look alike."""
    run, item = work.run[0], work.slots[slot].item
    totals, span = arrays.items[item], arrays.by_item.spans[item]
    own = work.owned[slot if slot <= run.owned else 0]
    stored = own.events - own.unstored
    events, users = span.length - stored, totals.users - (stored > 0)
    liking = (totals.level_sum - own.level_sum) / TOP_LEVEL
    for horizon in range(len(HORIZONS)):
        heat = max(arrays.recent.heat[item, horizon] - own.heat[horizon], 0)
        out[_HEAT + horizon] = heat / TOP_LEVEL
    last = totals.last
    for cell in range(span.start + span.length - 1, span.start + span.length - stored - 2, -1):
        if stored == 0 or events == 0:
            break
        last = arrays.by_item.cells[cell].time
        if arrays.by_item.cells[cell].id != run.user:
            break
    out[_LIKING], out[_USERS] = liking, users
    out[_MEAN_LIKING] = 16 * (liking + 1) / (events + totals.dislikes + 2)
    out[_REPEAT_RATE] = 16 * (events - users + 0.2) / (events + 2)
    out[_AGE] = _hours(run.now, totals.first) if events else 0.0
    out[_IDLE] = 12 * _hours(run.now, last) if events else 12 * _NEVER
    out[_DISLIKES] = totals.dislikes


@inline_step
def _own(arrays: Arrays, work: Workspace, slot: int, out: Array) -> None:
    run, found = work.run[0], work.slots[slot]
    own = work.owned[slot if slot <= run.owned else 0]
    events = own.unstored
    if found.owned and run.user >= 0:
        events += events_with(arrays, int64(run.user), int64(found.item))
    is_read = slot <= run.owned
    out[_IS_OWN], out[_OWN_EVENTS] = 3 * found.owned, events
    out[_OWN_DECAYED], out[_OWN_LEVEL] = own.decayed, own.level
    out[_OWN_PLACE] = 64 / (1 + own.later) * is_read
    out[_OWN_AGE] = _hours(run.now, own.time) * is_read
    out[_OWN_GAP] = _hours(own.time, own.first_time) / max(own.events - 1, 1)
    out[_OWN_LAG] = _hours(work.owned[1].time, own.time) * is_read
    out[_OWN_SHARE] = 64 * events / (run.length + 1)


@inline_step
def _context(arrays: Arrays, work: Workspace, out: Array) -> None:
    run, last = work.run[0], work.owned[min(work.run[0].owned, 1)]
    out[_LENGTH], out[_SITTING], out[_LAST_LEVEL] = run.length, run.sitting, last.level
    out[_ABSENCE] = 12 * _hours(run.now, last.time) if run.owned else 0.0
    out[_REPEAT_SHARE] = 16 * (run.events - run.owned) / (run.events + 1)
    out[_NEXT_SUM] = 16 * work.gain_sums[NEXT]
    out[_MEAN_MATCH] = 16 * work.gain_sums[AFTER_MATCH] / (work.gain_sums[NEAR] + 1e-6)
    out[_BEST_MATCH_SUM], out[_BEST_WALK] = work.gain_sums[BEST_MATCH], 1000 * run.best_walk
    out[_LAST_ITEM_EVENTS] = 0
    if run.owned:
        events = arrays.by_item.spans[work.seeds[0].item].length
        out[_LAST_ITEM_EVENTS] = events - last.events + last.unstored
    out[_LAST_GAP] = _hours(last.time, work.owned[2].time) if run.owned > 1 else 0.0
    out[_IS_STRANGER] = 15 * (run.owned == 0)


@inline_step
def _ask_ahead(arrays: Arrays, content: Terms, work: Workspace, at: int) -> None:
    """Start loading a later candidate's records."""
    later = int64(work.slots[work.candidates[min(at + _AHEAD, work.run[0].candidates - 1)]].item)
    prefetch(arrays.items, later)
    prefetch(arrays.by_item.spans, later)
    prefetch(arrays.recent.heat, later * len(HORIZONS))
    prefetch(content.of_item, later)


@step
def write_signals(arrays: Arrays, content: Terms, work: Workspace) -> None:
    """Fill a column of `signals` for each candidate, all on a logarithmic scale."""
    run, signals, scales = work.run[0], work.signals, work.gains
    for channel in range(LANES):
        is_share = AFTER_MATCH <= channel <= OVERLAP
        scales[channel] = 500 / (work.gain_sums[channel] + 0.1) if is_share else 500
    mark_terms(content, work, 1)
    for at in range(run.candidates):
        _ask_ahead(arrays, content, work, at)
        slot, out = int64(work.candidates[at]), signals[:, at]
        found, credits = work.slots[slot], work.credits[slot]
        for channel in range(LANES):
            out[channel] = credits[channel] * scales[channel]
        out[_VOTERS] = _bits(int64(found.voters))
        out[_SHARE_OF_BEST] = 16 * credits[OVERALL] / run.best_walk
        out[_NEAR_PER_USER] = 4000 * credits[NEAR] / (arrays.items[found.item].users + 3)
        out[_OVERLAP_SUM] = credits[OVERLAP]
        out[_TWO_STEPS] = 5000 * found.two_steps
        out[_TWO_STEPS_PER_USER] = 50_000 * found.two_steps / (arrays.items[found.item].users + 3)
        out[_LATEST] = 500 * found.latest / (run.latest_sum + 0.01)
        out[_NEIGHBOUR_RANK] = 64 / found.neighbour_rank if found.neighbour_rank else 0.0
        out[_NEIGHBOUR_SCORE] = 32 * found.neighbour_score
        out[_NEIGHBOUR_SHARE] = 8 * found.neighbour_score / run.best_neighbour
        _popularity(arrays, work, slot, out)
        _own(arrays, work, slot, out)
        tags_last, tags_latest, words_last, words_latest = cosines(content, work, int64(found.item))
        out[_TAGS_LAST], out[_TAGS_LATEST] = 8 * tags_last, 8 * tags_latest
        out[_WORDS_LAST], out[_WORDS_LATEST] = 8 * words_last, 8 * words_latest
        out[_LIKE_LAST] = 16 * (tags_last + words_last) ** 2
        out[_LIKE_LATEST] = 8 * (tags_latest + words_latest) ** 2
        out[_RARE_TERMS] = 8 * found.shared
        out[_TERMS] = term_count(content, int64(found.item))
    mark_terms(content, work, 0)

    _context(arrays, work, signals[:, 0])
    for signal in range(SIGNALS):
        row, shared = signals[signal], log_1p(signals[signal, 0])
        for at in range(run.candidates):
            row[at] = log_1p(row[at]) if signal < OF_CANDIDATE else float32(shared)
