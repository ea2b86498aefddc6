"""What the network is told about each candidate. Training and logins both come through here.

A change to any signal's meaning must raise `LAYOUT`, in stream/blend.py.
"""

from numba import float32, int64

from toprecs.ranking.blend.content import Terms
from toprecs.ranking.blend.likeness import cosines, mark_terms, term_count
from toprecs.ranking.blend.recent import HORIZONS
from toprecs.ranking.blend.timeline import TOP_LEVEL, Arrays, events_with
from toprecs.ranking.blend.vectors import LANES, log_1p
from toprecs.ranking.blend.walk import AFTER_MATCH, BEST_MATCH, LATELY, NEAR, NEXT, OVERALL, OVERLAP
from toprecs.ranking.blend.workspace import OF_CANDIDATE, SIGNALS, Workspace
from toprecs.state.kernels.jit import Array, inline_step, step

# Where each group of signals starts. The walk's channels come first.
_WALK, _NEIGHBOURS, _POPULARITY, _OWN, _CONTENT, _CONTEXT = 16, 23, 26, 39, 48, OF_CANDIDATE
OF_SITE_TIME = [LATELY, *range(_POPULARITY, _POPULARITY + 5), _POPULARITY + 10, _POPULARITY + 11]
"""The signals that tell how lately others chose an item."""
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
        out[horizon] = max(arrays.recent.heat[item, horizon] - own.heat[horizon], 0) / TOP_LEVEL
    last = totals.last
    for cell in range(span.start + span.length - 1, span.start + span.length - stored - 2, -1):
        if stored == 0 or events == 0:
            break
        last = arrays.by_item.cells[cell].time
        if arrays.by_item.cells[cell].id != run.user:
            break
    out[6], out[7] = liking, users
    out[8] = 16 * (liking + 1) / (events + totals.dislikes + 2)
    out[9] = 16 * (events - users + 0.2) / (events + 2)
    out[10] = _hours(run.now, totals.first) if events else 0.0
    out[11] = 12 * _hours(run.now, last) if events else 12 * _NEVER
    out[12] = totals.dislikes


@inline_step
def _own(arrays: Arrays, work: Workspace, slot: int, out: Array) -> None:
    run, found = work.run[0], work.slots[slot]
    own = work.owned[slot if slot <= run.owned else 0]
    events = own.unstored
    if found.owned and run.user >= 0:
        events += events_with(arrays, int64(run.user), int64(found.item))
    is_read = slot <= run.owned
    out[0], out[1], out[2], out[3] = 3 * found.owned, events, own.decayed, own.level
    out[4] = 64 / (1 + own.later) * is_read
    out[5] = _hours(run.now, own.time) * is_read
    out[6] = _hours(own.time, own.first_time) / max(own.events - 1, 1)
    out[7] = _hours(work.owned[1].time, own.time) * is_read
    out[8] = 64 * events / (run.length + 1)


@inline_step
def _context(arrays: Arrays, work: Workspace, out: Array) -> None:
    run, last = work.run[0], work.owned[min(work.run[0].owned, 1)]
    out[0], out[1], out[2] = run.length, run.sitting, last.level
    out[3] = 12 * _hours(run.now, last.time) if run.owned else 0.0
    out[4] = 16 * (run.events - run.owned) / (run.events + 1)
    out[5] = 16 * work.gain_sums[NEXT]
    out[6] = 16 * work.gain_sums[AFTER_MATCH] / (work.gain_sums[NEAR] + 1e-6)
    out[7], out[8] = work.gain_sums[BEST_MATCH], 1000 * run.best_walk
    out[9] = 0
    if run.owned:
        out[9] = arrays.by_item.spans[work.seeds[0].item].length - last.events + last.unstored
    out[10] = _hours(last.time, work.owned[2].time) if run.owned > 1 else 0.0
    out[11] = 15 * (run.owned == 0)


@step
def write_signals(arrays: Arrays, content: Terms, work: Workspace) -> None:
    """Fill a column of `signals` for each candidate, all on a logarithmic scale."""
    run, signals, scales = work.run[0], work.signals, work.gains
    for channel in range(LANES):
        is_share = AFTER_MATCH <= channel <= OVERLAP
        scales[channel] = 500 / (work.gain_sums[channel] + 0.1) if is_share else 500
    mark_terms(content, work, 1)
    for at in range(run.candidates):
        slot, out = int64(work.candidates[at]), signals[:, at]
        found, credits = work.slots[slot], work.credits[slot]
        for channel in range(LANES):
            out[channel] = credits[channel] * scales[channel]
        out[_WALK] = _bits(int64(found.voters))
        out[_WALK + 1] = 16 * credits[OVERALL] / run.best_walk
        out[_WALK + 2] = 4000 * credits[NEAR] / (arrays.items[found.item].users + 3)
        out[_WALK + 3] = credits[OVERLAP]
        out[_WALK + 4] = 5000 * found.two_steps
        out[_WALK + 5] = 50_000 * found.two_steps / (arrays.items[found.item].users + 3)
        out[_WALK + 6] = 500 * found.latest / (run.latest_sum + 0.01)
        out[_NEIGHBOURS] = 64 / found.neighbour_rank if found.neighbour_rank else 0.0
        out[_NEIGHBOURS + 1] = 32 * found.neighbour_score
        out[_NEIGHBOURS + 2] = 8 * found.neighbour_score / run.best_neighbour
        _popularity(arrays, work, slot, out[_POPULARITY:])
        _own(arrays, work, slot, out[_OWN:])
        parts = cosines(content, work, int64(found.item))
        for part in range(4):
            out[_CONTENT + part] = 8 * parts[part]
        out[_CONTENT + 4] = 16 * (parts[0] + parts[2]) ** 2
        out[_CONTENT + 5] = 8 * (parts[1] + parts[3]) ** 2
        out[_CONTENT + 6] = 8 * found.shared
        out[_CONTENT + 7] = term_count(content, int64(found.item))
    mark_terms(content, work, 0)

    _context(arrays, work, signals[_CONTEXT:, 0])
    for signal in range(SIGNALS):
        row, shared = signals[signal], log_1p(signals[signal, 0])
        for at in range(run.candidates):
            row[at] = log_1p(row[at]) if signal < _CONTEXT else float32(shared)
