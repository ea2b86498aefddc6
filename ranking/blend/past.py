"""The store as it was at earlier times, so that training sees only what a login would have."""

from dataclasses import dataclass
from itertools import compress
from weakref import proxy

import numpy as np

from toprecs.ranking.blend.content import Content, Description
from toprecs.ranking.blend.events import events_of, verbs_of
from toprecs.ranking.blend.recent import LARGEST_BATCH
from toprecs.ranking.blend.sources import Sources, can_probe
from toprecs.ranking.blend.timeline import Timeline
from toprecs.state.catalogue import Catalogue
from toprecs.state.ids import SpelledIds
from toprecs.state.index.build import Columns, Contents
from toprecs.state.index.live import NO_ROWS, Memory
from toprecs.state.kernels.jit import Array
from toprecs.state.parameters import size_in_bytes
from toprecs.state.state import State
from toprecs.topk.query import EVERYTHING, NO_ITEMS, Probe
from toprecs.topk.search import IndexSearch

_MOST_EVENTS = 3_000_000  # that training reads, which bounds its time and memory
_FACTS_AT_A_TIME, _ITEMS_AT_A_TIME = 2**15, 2**12
_MOST_BYTES = 2**28  # for the second index; it changes only speed


class Snapshot:
    """A copy of all that training reads: the newest events, their ids, and every described item.

    It is taken in parts, between which writes go on. `size` counts the older events too.
    """

    def __init__(self, state: State) -> None:
        with state.numbering:
            self._copy(state)
        self._drop_unused_items()

    def _copy(self, state: State) -> None:
        self.events, self.size = _newest_events(state)
        with state.reading():
            users, self.items = state.users, state.items.names.copy()
            self.ratings = state.history.ratings_by_level
            self.rules, self.probes = state.memory.index.rules, can_probe(state.memory)
        kept, self.events["user"] = np.unique(self.events["user"], return_inverse=True)
        self.users = users.named(kept)
        self.budget = min(size_in_bytes(state.parameters.memory), _MOST_BYTES)
        self.descriptions: list[Description] = []
        for start in range(0, len(self.items), _ITEMS_AT_A_TIME):
            items = range(len(self.items))[start : start + _ITEMS_AT_A_TIME]
            with state.reading():
                described = state.catalogue.descriptions(items)
                self.descriptions += [each for each in described if each[1] or each[2]]

    def _drop_unused_items(self) -> None:
        is_used = np.zeros(len(self.items), np.bool_)
        is_used[self.events["item"]] = is_used[[each[0] for each in self.descriptions]] = True
        numbers = np.cumsum(is_used) - 1
        self.events["item"] = numbers[self.events["item"]]
        self.items = list(compress(self.items, is_used.tolist()))
        self.descriptions = [(int(numbers[n]), tags, title) for n, tags, title in self.descriptions]


def _newest_events(state: State) -> tuple[Array, int]:
    """And how many there are in all. The latest to arrive are read first."""
    numbering, start = None, 1
    while start > 0:
        with state.reading():
            history = state.history
            if numbering != (history, history.epoch):
                numbering, start = (history, history.epoch), len(history.facts)
                parts, oldest, size, held = [], -np.inf, 0, 0
            start, stop = max(start - _FACTS_AT_A_TIME, 0), start
            events = events_of(history.occurrences(start, stop), verbs_of(history))
        parts.append(events[events["time"] >= oldest])
        size, held = size + len(events), held + len(parts[-1])
        if held > _MOST_EVENTS and (start == 0 or oldest == -np.inf):
            times = np.concatenate([part["time"] for part in parts])
            oldest = np.partition(times, -_MOST_EVENTS)[-_MOST_EVENTS]
    return np.concatenate([part[part["time"] >= oldest] for part in reversed(parts)]), size


@dataclass
class _Searched:
    memory: Memory
    items: SpelledIds
    catalogue: Catalogue


class Past:
    """Holds the first `start` of the `events`, which are in order, and takes the rest as told."""

    def __init__(self, snapshot: Snapshot, events: Array, start: int) -> None:
        self._events, self._in_timeline, self._in_index = events, start, start
        self._rows, self._superseded_at = _index_rows(events, snapshot.ratings)
        users, items = snapshot.users, SpelledIds()
        for at in range(0, len(snapshot.items), _ITEMS_AT_A_TIME):  # Each call holds the GIL.
            items.number(snapshot.items[at : at + _ITEMS_AT_A_TIME])
        past = proxy(self)  # A cycle would keep all of this until the collector next ran.
        self._memory = Memory(
            snapshot.rules, snapshot.budget, users, items,
            lambda: Contents.of(past._final_rows(0, past._in_index), len(users)),
        )  # fmt: skip
        searched = _Searched(self._memory, items, Catalogue(items))
        self._search = IndexSearch(searched)
        timeline = Timeline(snapshot.users, snapshot.items, events[:start])
        content = Content()
        content.describe(snapshot.descriptions, timeline.arrays.item_hashes)
        self.sources = Sources(timeline, content, self._search, snapshot.ratings)
        self.sources.probes = snapshot.probes
        verdicts = np.flatnonzero(events["verdict"])
        self._verdicts = np.sort(events["user"][verdicts].astype(np.int64) << 32 | verdicts)

    def advance(self, stop: int, *, index: bool) -> None:
        """Take the events before `stop`. Unless `index`, probe and explore may lag behind."""
        for start in range(self._in_timeline, stop, LARGEST_BATCH):
            batch = self._events[start : min(start + LARGEST_BATCH, stop)]
            self.sources.timeline.apply_in_order(batch)
        self._in_timeline = stop
        if index and stop > self._in_index:
            rows, self._in_index = self._final_rows(self._in_index, stop), stop
            self._memory.apply([rows])

    def neighbours(self, user: int, count: int, repeats: bool) -> list[int]:
        """The list that the neighbours would give, from the whole profile."""
        judged = NO_ITEMS
        if repeats:
            first, last = self._verdicts.searchsorted([user << 32, user << 32 | self._in_index])
            judged = self._rows.item[self._verdicts[first:last] & 0xFFFFFFFF]
        query = Probe(user, NO_ROWS, EVERYTHING, judged, repeats)
        items = self._search.top(query, count).items.copy()
        if len(items) < count:
            query.rows = self._memory.profile(user)
            items = np.append(items, self._search.trending(query, count - len(items), items).items)
        return list(items.tolist())

    def _final_rows(self, start: int, stop: int) -> Columns:
        """The index takes one row for a pair."""
        final = start + np.flatnonzero(self._superseded_at[start:stop] >= stop)
        return Columns(*(column[final] for column in self._rows))


def _index_rows(events: Array, ratings: Array) -> tuple[Columns, Array]:
    """Each event's pair as it then stood, and where the pair's next event is.

    A verdict outranks actions, and otherwise the strongest stands.
    """
    pairs = events["user"].astype(np.int64) << 32 | events["item"]
    order = np.argsort(pairs, kind="stable")
    are_first = np.diff(pairs[order], prepend=-1) != 0
    following = np.full(len(events), len(events))
    following[order[:-1]] = np.where(are_first[1:], len(events), order[1:])
    floors = 32 * np.cumsum(are_first)
    strengths = (16 * events["verdict"] + events["level"])[order]
    levels = np.empty(len(events), np.intp)
    levels[order] = np.maximum.accumulate(floors + strengths) % 16
    user, item, time = (events[field].copy() for field in ("user", "item", "time"))
    return Columns(user, item, ratings[levels], time), following
