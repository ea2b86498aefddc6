"""Reads the end of a user's history, and the events that came with the login."""

import numpy as np
from numba import int64

from toprecs.ranking.blend.arrays import Arrays
from toprecs.ranking.blend.events import TOP_LEVEL, level_in, verb_in
from toprecs.ranking.blend.pairs import key_of, place_of
from toprecs.ranking.blend.recent import HORIZONS, present, time_back
from toprecs.ranking.blend.workspace import SCANNED, SEEDS, Workspace, clear, slot_for
from toprecs.state.kernels.jit import Array, step

SITTING = 1800.0  # seconds
USUAL = -1  # as a visit's level: that of most events on the site
_MONTH = 30 * 86_400.0
_WEIGHTS = np.cumprod(np.r_[1.0, 1.0, np.full(SCANNED, 0.8)]).clip(1e-6).astype(np.float32)
LIGHTEST = _WEIGHTS[10]  # seed that probe and explore is given


@step
def _note(
    arrays: Arrays, work: Workspace, item: int, time: float, level: int, verb: int, stored: bool
) -> None:
    """Take in an event that is no newer than those before it."""
    run, slot = work.run[0], slot_for(work, item)
    own, previous = work.owned[slot], work.owned[slot - 1]
    if slot > run.owned:
        work.owned[slot] = work.owned[0]
        run.owned, work.slots[slot].owned = slot, True
        own.time, own.later, own.disliked = time, run.events, level == 0
        # Simultaneous events have no order.
        own.weight = previous.weight if slot > 1 and previous.time == time else _WEIGHTS[slot]
    own.events += 1
    own.first_time = time
    own.decayed += level / (1 + max(run.now - time, 0.0) / _MONTH) / (1 + run.events / 256)
    if level > own.level:
        own.level, own.verb = level, verb
    if stored:
        own.level_sum += level
        for horizon in range(len(HORIZONS)):
            own.heat[horizon] += level * (time >= time_back(arrays.recent, HORIZONS[horizon]))
    else:
        own.unstored += 1
    run.sitting += work.owned[1].time - time <= SITTING
    run.events += 1


@step
def _usual_level(arrays: Arrays, counts: Array) -> int:
    size, usual = arrays.recent.extent[0].size, TOP_LEVEL
    for level in range(TOP_LEVEL + 1):
        counts[level] = 0
    for at in range(max(size - HORIZONS[1], 0), size):
        counts[arrays.recent.entries[at].level] += 1
    for level in range(TOP_LEVEL):
        usual = level if counts[level] > counts[usual] else usual
    return usual


@step
def read_profile(
    arrays: Arrays, work: Workspace, user: int, visited: Array, levels: Array, times: Array
) -> None:
    """Start a login. The `visited` items come after the user's own, and count as just seen."""
    run = work.run[0]
    clear(work)
    run.user, run.now = user, present(arrays.recent)
    run.owned = run.events = run.sitting = 0
    start = length = 0
    if user >= 0:
        start, length = arrays.by_user.spans[user].start, arrays.by_user.spans[user].length
    run.length = length + len(visited)

    usual = _usual_level(arrays, work.window) if len(visited) else 0
    for at in range(len(visited) - 1, max(len(visited) - SCANNED, 0) - 1, -1):
        level = usual if levels[at] == USUAL else int64(levels[at])
        time = run.now - (times[-1] - times[at])
        _note(arrays, work, int64(visited[at]), time, level, 0, False)
    for at in range(start + length - 1, start + max(length - SCANNED + run.events, 0) - 1, -1):
        cell = arrays.by_user.cells[at]
        _note(arrays, work, int64(cell.id), cell.time, level_in(cell), verb_in(cell), True)

    run.seeds = min(run.owned, SEEDS)
    for at in range(run.owned):
        work.own_items[at] = work.slots[at + 1].item
    for at in range(run.seeds):
        seed, own, item = work.seeds[at], work.owned[at + 1], work.own_items[at]
        if user >= 0 and (not own.unstored or levels[-1] == USUAL):  # A rating outranks a click.
            own.disliked = arrays.pairs[place_of(arrays.pairs, key_of(user, item))].dislikes > 0
        seed.item, seed.weight = item, own.weight
        seed.liking = 0 if own.disliked else own.level / TOP_LEVEL
