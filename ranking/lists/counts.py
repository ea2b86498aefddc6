"""How often each item has had an action, over the last so many days."""

import math
from threading import RLock

import numpy as np

from toprecs.ranking.lists.actions import counted
from toprecs.state.history.facts import REPORTED
from toprecs.state.history.history import Occurrences
from toprecs.state.kernels.growth import grown
from toprecs.state.kernels.jit import Array
from toprecs.state.lock import aside
from toprecs.state.parameters import DAY
from toprecs.state.state import State

_WINDOWS = 16  # that are kept for an action
_BACKLOG = 256  # batches
_UNSORTED = 4096  # changes, and a share of the sorted ones


class Tally:
    """One action's changes as times, items and signs. A window pays for those that cross its start.

    Most are in order of time. The latest to arrive wait apart, so that one never moves the rest.
    """

    def __init__(self) -> None:
        self._sorted: list[Array] = [np.zeros(0, kind) for kind in (float, np.int32, np.int8)]
        self._unsorted = self._sorted
        self._windows: dict[float, tuple[float, Array]] = {}  # last used last
        self.total = 0

    @property
    def is_spent(self) -> bool:
        """Whether most of its changes cancel each other."""
        return len(self._sorted[0]) > 4 * (self.total + _UNSORTED)

    def add(self, times: Array, items: Array, signs: Array) -> None:
        self.total += int(signs.sum())
        for days, (start, counts) in self._windows.items():
            counts, inside = grown(counts, items.max(initial=0) + 1), times > start
            np.add.at(counts, items[inside], signs[inside])
            self._windows[days] = start, counts
        new = times, items, signs.astype(np.int8)
        late = [np.concatenate(pair) for pair in zip(self._unsorted, new, strict=True)]
        if len(late[0]) > _UNSORTED + len(self._sorted[0]) // 256:
            order = np.argsort(late[0], kind="stable")
            places = self._sorted[0].searchsorted(late[0][order], "right")
            columns = zip(self._sorted, late, strict=True)
            self._sorted = [np.insert(old, places, more[order]) for old, more in columns]
            late = [column[:0].copy() for column in late]
        self._unsorted = late

    def since(self, days: float, now: float, size: int) -> Array:
        """The counts of at least `size` items. Do not write to them."""
        start = now - days * DAY
        old_start, counts = self._windows.pop(days, (math.inf, np.zeros(0, np.int32)))
        counts = grown(counts, size)
        if start != old_start:
            (low, high), way = sorted((start, old_start)), np.int32(1 if start < old_start else -1)
            between = slice(*self._sorted[0].searchsorted([low, high], "right"))
            late = (low < self._unsorted[0]) & (self._unsorted[0] <= high)
            for (_, items, signs), crossing in (self._sorted, between), (self._unsorted, late):
                np.add.at(counts, items[crossing], way * signs[crossing])
        if len(self._windows) == _WINDOWS:
            del self._windows[next(iter(self._windows))]
        self._windows[days] = start, counts
        return counts


class Counts:
    """A tally for each action that was asked for. Every method is called under the state's lock.

    An action is named by its main name, and None stands for every event that shows interest.
    """

    def __init__(self, state: State) -> None:
        self._state = state
        self._tallies: dict[str | None, Tally] = {}
        self._backlog: list[Occurrences] = []
        self._newest: float | None = None
        self._lock = RLock()  # Readers bring the tallies up to date.
        state.listeners.append(self._follow)
        state.followers.append(self)

    def total(self, action: str | None) -> int:
        with self._lock:
            return self._tally(action).total

    def by_item(self, action: str | None, days: float = math.inf) -> Array:
        """The days end at the newest event, stragglers aside, so counts depend on facts alone."""
        with self._lock:
            tally, history = self._tally(action), self._state.history
            if self._newest is None and days < math.inf:
                facts = history.facts
                are_liked = (facts["flags"] & REPORTED > 0) & (facts["level"] > 0)
                self._newest = float(history.times(slice(None)).max(initial=0, where=are_liked))
            totals = self._state.memory.totals
            now = totals["silence_start"] if totals["silence_end"] < math.inf else self._newest
            return tally.since(days, now or 0.0, len(self._state.items))

    def reserve(self, users: int, items: int) -> None:
        """Counts grow when they are read."""

    def catch_up(self) -> None:
        backlog = self._backlog
        if len(backlog) > _BACKLOG or (backlog and len(backlog[-1].user) > _UNSORTED):
            with aside(), self._lock:
                self._catch_up()

    def _tally(self, action: str | None) -> Tally:
        self._catch_up()
        if action not in self._tallies:
            tally = Tally()
            self._add(tally, action, self._state.history.occurrences())
            self._tallies[action] = tally
        return self._tallies[action]

    def _add(self, tally: Tally, action: str | None, changes: Occurrences) -> None:
        chosen = counted(self._state.history, action).actions[changes.action] & (changes.level > 0)
        if chosen.any():
            tally.add(changes.time[chosen], changes.item[chosen], changes.sign[chosen])

    def _follow(self, changes: Occurrences | None) -> None:
        if changes is None:
            self._tallies, self._backlog, self._newest = {}, [], None
        elif len(changes.user):
            self._backlog.append(changes)

    def _catch_up(self) -> None:
        """If this is interrupted, everything is counted anew."""
        if not self._backlog:
            return
        tallies, newest, backlog = self._tallies, self._newest, self._backlog
        self._follow(None)
        changes = Occurrences(*map(np.concatenate, zip(*backlog, strict=True)))
        for action, tally in tallies.items():
            self._add(tally, action, changes)
        if newest is not None:
            newest = _newest_after(newest, changes)
        self._tallies = {action: tally for action, tally in tallies.items() if not tally.is_spent}
        self._newest = newest


def _newest_after(newest: float, changes: Occurrences) -> float | None:
    """None if the newest event may have been taken away."""
    signs = changes.sign * (changes.level > 0)
    newest = float(changes.time.max(initial=newest, where=signs > 0))
    return None if (changes.time[signs < 0] >= newest).any() else newest
