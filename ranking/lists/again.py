"""Scores a user's own items by how likely they are to be wanted again now."""

import math

import numpy as np
from numba import int64

from toprecs.ranking.blend.events import TOP_LEVEL
from toprecs.ranking.blend.pairs import key_of, place_of
from toprecs.ranking.blend.profile import SITTING
from toprecs.ranking.blend.recent import HORIZONS, time_back
from toprecs.ranking.lists.actions import may_count, next_at
from toprecs.state.history.facts import END, first_of
from toprecs.state.kernels.intrinsics import Box
from toprecs.state.kernels.jit import Array, Record, inline_step, kernel

_SCANNED, _COUNTED = 2**16, 2**12  # of the user's latest events
_HALF_LIFE = 8  # sittings
_HORIZON = HORIZONS.index(2**15)
_HEAT, _REPEATS = 0.2, 0.3  # powers
_LEAST_TRUST = 0.3
_LAPSED = 3  # usual gaps

HABIT = np.dtype(
    [
        ("item", np.int32),
        ("sittings", np.int32),  # that had the item
        ("oldest", np.int32),  # of those, counted back from the user's latest sitting
        ("weight", np.float64),  # of those, the later the more
        ("first", np.float64),
        ("last", np.float64),
        ("squares", np.float64),  # of the gaps between them
    ],
    align=True,
)


@inline_step
def _due(habit: Record, now: float) -> float:
    """Low just after an item was taken, 1 once its usual gap has passed, and lower long after.

    The more gaps there have been, and the more even, the further it may fall below 1.
    """
    gaps = habit.sittings - 1
    if not gaps:
        return 1.0
    gap = (habit.last - habit.first) / gaps
    spread = math.sqrt(max(habit.squares / gaps - gap * gap, 0.0)) / gap
    trust, passed = max((1 - spread) * (gaps - 1) / gaps, _LEAST_TRUST), (now - habit.last) / gap
    timing = passed * passed if passed < 1 else math.sqrt(min(_LAPSED / passed, 1.0))
    return float(1 - trust + trust * timing)


@kernel
def score_own(
    timeline: Box, history: Box, verb: int, actions: Array, user: int
) -> tuple[Array, Array]:
    """The items, and their scores. One that the user has disliked is left out."""
    arrays, table = timeline.value, history.value
    if user < 0:
        return np.empty(0, np.int32), np.empty(0)
    span = arrays.by_user.spans[user]
    habits = np.zeros(min(span.length, _COUNTED) + 1, HABIT)
    places = np.zeros(len(arrays.item_hashes), np.int32)
    size, events, sitting, later = 0, 0, -1, math.inf
    for at in range(span.length - 1, max(span.length - _SCANNED, 0) - 1, -1):
        cell = arrays.by_user.cells[span.start + at]
        item = int64(cell.id)
        if not may_count(verb, cell):
            continue
        if next_at(table, actions, first_of(table, user, item), cell.time) == END:
            continue
        sitting, later, events = sitting + (later - cell.time > SITTING), cell.time, events + 1
        if not places[item]:
            size = places[item] = size + 1
        habit = habits[places[item]]
        if not habit.sittings:
            habit.item, habit.first, habit.last, habit.oldest = item, cell.time, cell.time, -1
        if habit.oldest != sitting:
            habit.sittings += 1
            habit.weight += 0.5 ** (sitting / _HALF_LIFE)
            habit.squares += (habit.first - cell.time) ** 2
            habit.oldest, habit.first = sitting, cell.time
        if events == _COUNTED:
            break

    items, scores, kept = np.empty(size, np.int32), np.empty(size), 0
    for habit in habits[1 : size + 1]:
        item = int64(habit.item)
        heat = arrays.recent.heat[item, _HORIZON] / TOP_LEVEL + 1
        events = arrays.by_item.spans[item].length
        repeats = (events - arrays.items[item].users + 1) / (events + 5)
        due = _due(habit, time_back(arrays.recent, 1))
        items[kept], scores[kept] = item, habit.weight * due * heat**_HEAT * repeats**_REPEATS
        kept += not arrays.pairs[place_of(arrays.pairs, key_of(user, item))].dislikes
    return items[:kept], scores[:kept]
