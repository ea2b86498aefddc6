"""The hottest items, which fill a list when too few candidates score."""

import heapq
from collections.abc import Iterable
from operator import itemgetter
from threading import RLock

import numpy as np
from sortedcontainers import SortedList

from toprecs.state.index.arrays import Index
from toprecs.state.index.heat import EPOCH
from toprecs.state.kernels.jit import Array

_LEADERS = 2048

Standing = tuple[float, int, str, int]
"""Sorts hottest first, then most liked, then by id; it ends with the item's number."""


def _numbers(standings: Iterable[Standing]) -> Array:
    return np.fromiter(map(itemgetter(-1), standings), np.int32)


class Trending:
    """Holds exactly the items that stand before a floor.

    All heat cools at one rate, so an item's standing changes only when its ratings do, or when
    stragglers do. Changes are noted, and worked in when someone next asks.
    """

    def __init__(self, names: list[str]) -> None:
        self._names = names
        self._leaders = SortedList()
        self._standings: dict[int, Standing] = {}
        self._in_order = _numbers([])
        self._floor: Standing | None = None
        self._changed: set[int] | None = None  # None: too many to follow, so start afresh
        self._silences, self._lock = 0, RLock()

    def note(self, changed: Array) -> None:
        if self._changed is not None and len(self._changed) + len(changed) <= 4 * _LEADERS:
            self._changed.update(changed.tolist())
        else:
            self._changed = None

    def leaders(self, index: Index) -> Array:
        """The hottest few thousand, in order."""
        with self._lock:
            silences = index.totals["silences"][0]
            drained = self._floor and len(self._leaders) < _LEADERS // 2
            changed, self._changed = self._changed, None  # If this is interrupted, start afresh.
            if changed is None or drained or silences != self._silences:
                hottest = self._best(index, np.arange(len(self._names)), _LEADERS + 1)
                self._floor = hottest.pop() if len(hottest) > _LEADERS else None
                self._leaders = SortedList(hottest)
                self._standings = {standing[-1]: standing for standing in hottest}
            elif changed:
                self._follow(index, changed)
            else:
                self._changed = changed
                return self._in_order
            self._changed, self._in_order, self._silences = set(), _numbers(self._leaders), silences
            return self._in_order

    @property
    def is_whole(self) -> bool:
        """Whether `leaders` gave every rated item."""
        return self._floor is None

    def hottest_of(self, index: Index, items: Array, count: int) -> Array:
        return _numbers(self._best(index, items, count))

    def _follow(self, index: Index, changed: set[int]) -> None:
        for item in changed & self._standings.keys():
            self._leaders.remove(self._standings.pop(item))
        for standing in self._best(index, np.array(list(changed)), len(changed)):
            if self._floor and standing >= self._floor:
                break
            self._leaders.add(standing)
            self._standings[standing[-1]] = standing
        while len(self._leaders) > 2 * _LEADERS:
            self._floor = last = self._leaders.pop()
            del self._standings[last[-1]]

    def _best(self, index: Index, items: Array, count: int) -> list[Standing]:
        items = items[index.raters.spans["length"][items] > 0]
        with np.errstate(divide="ignore"):  # An item that nobody likes comes last.
            coldness = -np.log2(index.items["heat"][items]) - EPOCH * index.items["epoch"][items]
        if len(items) > count:
            contenders = coldness <= np.partition(coldness, count)[count]
            items, coldness = items[contenders], coldness[contenders]
        numbers, rarity = items.tolist(), (-index.items["liking"][items]).tolist()
        names = map(self._names.__getitem__, numbers)
        return heapq.nsmallest(count, zip(coldness.tolist(), rarity, names, numbers, strict=True))
