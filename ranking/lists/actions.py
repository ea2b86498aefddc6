"""Which events a list counts. The timeline has their order, and the history their details."""

from typing import NamedTuple

import numpy as np

from toprecs.ranking.blend.events import verb_in
from toprecs.ranking.blend.reasons import verb_of
from toprecs.state.history.facts import END, PLAIN_CLICK, RATING, REPORTED, Table
from toprecs.state.history.history import History
from toprecs.state.kernels.jit import Array, Record, inline_step, step

ANY = -1  # verb
LONGEST_CHAIN = 256  # of one user's events with one item, from the newest


class Counted(NamedTuple):
    """A `verb` rules most of the timeline's other cells out. `actions` is a mask by number."""

    verb: int
    actions: Array


def counted(history: History, action: str | None) -> Counted:
    """The events of an action, by its main name; or with None, all of them."""
    actions = np.full(len(history.actions) - RATING, action is None)  # Ratings count from the end.
    if action is None:
        return Counted(ANY, actions)
    actions[history.spellings(action)] = True
    actions[PLAIN_CLICK] = action == "click"
    return Counted(ANY if action == "click" else verb_of(action), actions)


@inline_step
def may_count(verb: int, cell: Record) -> bool:
    return verb == ANY or verb == verb_in(cell)


@step
def next_at(table: Table, actions: Array, start: int, time: float) -> int:
    """The next counted fact of that time in a pair's chain, from `start` on; or `END`."""
    at = start
    for _ in range(LONGEST_CHAIN):
        if at < 0 or table.facts[at].time < time:
            break
        fact = table.facts[at]
        if fact.time == time and fact.flags & REPORTED and fact.level and actions[fact.action]:
            return at
        at = fact.older
    return END
