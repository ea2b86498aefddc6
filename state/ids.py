"""The callers' ids, and the dense numbers that kernels know them by."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from toprecs.state.kernels.growth import grown
from toprecs.state.kernels.jit import Array, step
from toprecs.state.packed_ids import PackedIds


class Spellings(NamedTuple):
    """Item i's id is the UTF-8 text `letters[ends[i]:ends[i + 1]]`."""

    letters: Array
    ends: Array


class Ids:
    """Numbers ids in order of arrival. A number never changes its meaning."""

    def __init__(self, names: Sequence[str] = ()) -> None:
        self.names: list[str] = []
        self.index: dict[str, int] = {}
        self._add(list(names))

    def __len__(self) -> int:
        return len(self.names)

    def number(self, ids: Sequence[str]) -> Array:
        """The number of each id, new ones included."""
        try:
            return np.fromiter(map(self.index.__getitem__, ids), np.int32, len(ids))
        except KeyError:
            self._add([name for name in dict.fromkeys(ids) if name not in self.index])
            return self.number(ids)

    def known(self, ids: list[str]) -> Array:
        """The numbers of those ids that have one."""
        return np.array([n for n in map(self.index.get, ids) if n is not None], np.int32)

    def _add(self, new: list[str]) -> None:
        self.names += new  # In one step, so that `names` is whole wherever this is interrupted.
        self.index.update(zip(new, range(len(self) - len(new), len(self)), strict=True))


class SpelledIds(Ids):
    """Ids that kernels can also compare, since equal scores are ordered by id."""

    def __init__(self, names: Sequence[str] = ()) -> None:
        self.spellings = Spellings(np.zeros(0, np.uint8), np.zeros(1, np.int64))
        self._packed = PackedIds()  # Unlike a large dict, it finds many ids at once quickly.
        super().__init__()
        self.number(list(names))

    def number(self, ids: Sequence[str]) -> Array:
        numbers = self._packed.number(ids)
        if len(self._packed) > len(self):
            self._add(self._packed.named(np.arange(len(self), len(self._packed))))
        return numbers

    def _add(self, new: list[str]) -> None:
        encoded = [name.encode() for name in new]
        first, last = len(self), len(self) + len(new)
        ends = grown(self.spellings.ends, last + 1)
        ends[first + 1 : last + 1] = ends[first] + np.cumsum(list(map(len, encoded)))
        letters = grown(self.spellings.letters, int(ends[last]))
        letters[ends[first] : ends[last]] = np.frombuffer(b"".join(encoded), np.uint8)
        if ends is not self.spellings.ends or letters is not self.spellings.letters:
            self.spellings = Spellings(letters, ends)
        super()._add(new)


@step
def sorts_before(spellings: Spellings, item: int, other: int) -> bool:
    """Whether the item's id is less than the other's, as Python compares text."""
    letters, ends = spellings
    length, other_length = ends[item + 1] - ends[item], ends[other + 1] - ends[other]
    for at in range(min(length, other_length)):
        letter, other_letter = letters[ends[item] + at], letters[ends[other] + at]
        if letter != other_letter:
            return bool(letter < other_letter)
    return bool(length < other_length)
