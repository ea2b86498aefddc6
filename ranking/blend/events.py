"""The history's events, in the form and the order in which the timeline takes them."""

import numpy as np
from numba import int64

from toprecs.ranking.blend.reasons import verb_of
from toprecs.state.history.facts import RATING
from toprecs.state.history.history import History, Occurrences
from toprecs.state.kernels.jit import Array, Record, inline_step, kernel

TOP_LEVEL = 12

EVENT = np.dtype(
    [
        ("time", np.float64),
        ("user", np.int32),
        ("item", np.int32),
        ("level", np.uint8),  # of liking; at 0 the event is in no row
        ("verb", np.uint8),
        ("verdict", np.bool_),  # a rating or a dislike
        ("sign", np.int8),  # 1 adds the event, -1 removes it
    ],
    align=True,
)


def verbs_of(history: History) -> Array:
    """By the number of an action."""
    names = map(history.action_name, range(len(history.actions)))
    return np.fromiter(map(verb_of, names), np.uint8)


def events_of(occurrences: Occurrences, verbs: Array) -> Array:
    events = np.empty(len(occurrences.user), EVENT)
    user, item, time, level, action, _, sign = occurrences
    _fill(events, verbs, user, item, time, level, action, sign)
    return events


@kernel
def _fill(
    events: Array, verbs: Array,
    user: Array, item: Array, time: Array, level: Array, action: Array, sign: Array,
) -> None:  # fmt: skip
    for at in range(len(events)):
        event = events[at]
        event.user, event.item, event.time, event.sign = user[at], item[at], time[at], sign[at]
        event.level, event.verdict = level[at], action[at] == RATING or level[at] == 0
        event.verb = verbs[max(action[at], 0)]


def sorted_events(events: Array, user_hashes: Array, item_hashes: Array) -> Array:
    """In the order of the rows, with each addition before its removal."""
    ties = user_hashes[events["user"]] * item_hashes[events["item"]]
    keys = events["verb"], events["verdict"], -events["sign"], events["level"], ties, events["time"]
    return events.take(np.lexsort(keys))


@inline_step
def grade_of(event: Record) -> int:
    """Its level and its verb in one byte, as a row's cell holds them."""
    return int(int64(event.level) << 4 | int64(event.verb))


@inline_step
def level_in(cell: Record) -> int:
    return int(int64(cell.grade) >> 4)


@inline_step
def verb_in(cell: Record) -> int:
    return int(int64(cell.grade) & 15)
