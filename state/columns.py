"""One field of every item, arranged for filters. Each follows changes item by item."""

import math
from collections.abc import Iterable

import numpy as np

from toprecs.state.kernels.jit import Array, kernel
from toprecs.stream.events import Value
from toprecs.stream.fields import keys_of, numbers_of


class Holders:
    """The items that have each value. A value that no item has leaves nothing behind."""

    def __init__(self, values: Iterable[tuple[int, Value]]) -> None:
        self._items: dict[str, set[int]] = {}
        self._arrays: dict[str, Array] = {}
        for item, value in values:
            self.change(item, None, value)

    def change(self, item: int, old: Value | None, new: Value | None) -> None:
        for key in keys_of(old):
            self._arrays.pop(key, None)
            self._items[key].remove(item)
            if not self._items[key]:
                del self._items[key]
        for key in keys_of(new):
            self._arrays.pop(key, None)
            self._items.setdefault(key, set()).add(item)

    def mark(self, keys: Iterable[str], mask: Array, mark: bool) -> None:
        """Write `mark` at the items that have any of these values."""
        for key in keys:
            if items := self._items.get(key):
                if key not in self._arrays:
                    self._arrays[key] = np.sort(np.fromiter(items, np.intp, len(items)))
                mask[self._arrays[key]] = mark


class Numbers:
    """Each item's number, or NaN. The items that have several are kept apart."""

    def __init__(self, values: Iterable[tuple[int, Value]]) -> None:
        self._numbers = np.zeros(0)
        self._several: dict[int, list[float]] = {}
        self._flat: tuple[Array, Array] | None = None  # `_several`, as items and numbers
        for item, value in values:
            self.change(item, None, value)

    def change(self, item: int, old: Value | None, new: Value | None) -> None:
        if item >= len(self._numbers):
            room = item + item // 8 + 16 - len(self._numbers)
            self._numbers = np.append(self._numbers, np.full(room, math.nan))
        numbers = numbers_of(new)
        self._numbers[item] = numbers[0] if numbers else math.nan
        if self._several.pop(item, None):
            self._flat = None
        if len(numbers) > 1:
            self._several[item], self._flat = numbers, None

    def between(self, low: float, high: float, size: int) -> Array:
        """A mask of the items that have a number from `low` to `high`."""
        mask = np.empty(size, np.bool_)
        _between(self._numbers[:size], low, high, mask)
        if self._several:
            if self._flat is None:
                lists = self._several.values()
                items = np.repeat(list(self._several), list(map(len, lists)))
                self._flat = items, np.array([number for each in lists for number in each])
            items, numbers = self._flat
            mask[items[(low <= numbers) & (numbers <= high)]] = True
        return mask


@kernel
def _between(numbers: Array, low: float, high: float, mask: Array) -> None:
    for item in range(len(numbers)):
        mask[item] = (low <= numbers[item]) & (numbers[item] <= high)
    mask[len(numbers) :] = False
