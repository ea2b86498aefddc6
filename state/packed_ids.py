"""Ids that may number tens of millions, as users' and sessions' do, kept as bytes."""

import secrets
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from toprecs.state.joined_ids import END, join_ids, split_ids
from toprecs.state.kernels.brief import brief_kernel
from toprecs.state.kernels.growth import grown, zeros
from toprecs.state.kernels.intrinsics import Box, boxed, prefetch
from toprecs.state.kernels.jit import Array, inline_step, kernel
from toprecs.state.kernels.slots import entry_for, home_of, mask_for, next_slot, number_in

_GROUP = 8  # ids that share one of `starts`
_BLOCK = 64  # ids whose slots are fetched together
_AT_A_TIME = 2**18
_WITH_THE_GIL = 2**15  # ids, which take a few milliseconds


class _Packed(NamedTuple):
    letters: Array
    starts: Array
    used: Array  # how many ids, and how many letters
    slots: Array
    mask: int
    seed: int  # secret, so that nobody can choose ids that collide


class PackedIds:
    """Numbers ids in order of arrival. One thread may add while others read."""

    def __init__(self) -> None:
        arrays = np.zeros(0, np.uint8), np.zeros(0, np.int64), np.zeros(2, np.int64)
        self._hold(_Packed(*arrays, np.zeros(16, np.uint32), mask_for(16), secrets.randbits(63)))

    def __len__(self) -> int:
        return int(self._used.item(0))

    def __contains__(self, name: str) -> bool:
        return self.get(name) >= 0

    def __getitem__(self, number: int) -> str:
        return self.named(np.array([number]))[0]

    def __iter__(self) -> Iterator[str]:
        for start in range(0, count := len(self), _AT_A_TIME):
            yield from self.named(np.arange(start, min(start + _AT_A_TIME, count)))

    def get(self, name: str) -> int:
        """An id's number, or -1."""
        return _find(self._box, name.encode(errors="surrogatepass") + b"\xff")

    def number(self, ids: Sequence[str]) -> Array:
        """The number of each id, new ones included."""
        text, numbers = join_ids(ids), np.empty(len(ids), np.int32)
        self.reserve(len(ids), len(text))
        _number(self._box, text, numbers)
        return numbers

    def named(self, numbers: Array) -> list[str]:
        names: list[str] = []
        for start in range(0, len(numbers), _WITH_THE_GIL):
            names += split_ids(self._text(numbers[start : start + _WITH_THE_GIL]))
        return names

    def hashes(self, start: int, stop: int) -> Array:
        """`hashes_of` the ids that have these numbers."""
        hashes = zeros(stop - start, np.int64)
        for at in range(start, stop, _AT_A_TIME):
            part = hashes[at - start :][:_AT_A_TIME]
            _hash_each(self._text(np.arange(at, at + len(part))), part)
        return hashes

    def lacks_room(self, ids: int) -> bool:
        return 5 * (len(self) + ids) > 4 * len(self._packed.slots)

    def reserve(self, ids: int, letters: int = 0) -> None:
        """Make room for so many more. Readers need not wait."""
        packed, (count, used) = self._packed, self._used.tolist()
        count, used = count + ids, used + letters
        if used > len(packed.letters) or count >= _GROUP * len(packed.starts):
            starts = grown(packed.starts, count // _GROUP + 1)
            packed = packed._replace(letters=grown(packed.letters, used), starts=starts)
        if self.lacks_room(ids):
            packed = packed._replace(slots=np.zeros(2 * count, np.uint32), mask=mask_for(2 * count))
            _rehash(boxed(packed))
        if packed is not self._packed:
            self._hold(packed)

    def size_in_bytes(self) -> int:
        return int(self._used[1] + self._packed.starts.nbytes + self._packed.slots.nbytes)

    def warm_up(self) -> None:
        spare = PackedIds()
        spare.reserve(16)
        spare.number(["one"])
        spare.get(spare[0])
        spare.hashes(0, 1)

    def _text(self, numbers: Array) -> bytes:
        if len(numbers) and not 0 <= numbers.min() <= numbers.max() < len(self):
            raise IndexError("no id has that number")
        return _gather(self._box, numbers.astype(np.int64)).tobytes()

    def _hold(self, packed: _Packed) -> None:
        self._packed, self._used, self._box = packed, packed.used, boxed(packed)


def hashes_of(ids: list[str]) -> Array:
    """An odd number for each id, the same on every instance."""
    hashes = np.empty(len(ids), np.int64)
    for start in range(0, len(ids), _WITH_THE_GIL):
        part = slice(start, start + _WITH_THE_GIL)
        _hash_each(join_ids(ids[part]), hashes[part])
    return hashes


@inline_step
def _hashed(text: bytes | Array, start: int, seed: int) -> tuple[int, int]:
    """The hash of the id that starts here, and where the next one does."""
    code, at = uint64(seed), start
    while True:
        letter = text[uint64(at)]
        code = (code ^ uint64(letter)) * uint64(0x9E3779B97F4A7C15)
        code ^= code >> uint64(29)
        at += 1
        if letter == END:
            return int64(code), at


@inline_step
def _start_of(packed: _Packed, number: int) -> int:
    at, before = packed.starts[number // _GROUP], number % _GROUP
    while before:
        before -= packed.letters[uint64(at)] == END
        at += 1
    return int(at)


@inline_step
def _slot_of(packed: _Packed, text: bytes, start: int, code: int) -> int:
    """The id's slot, or the empty one where it belongs."""
    slot = home_of(packed.slots, code)
    while packed.slots[slot]:
        number = number_in(packed.slots[slot], code, packed.mask)
        if number >= 0:
            here, there = start, _start_of(packed, number)
            while text[uint64(here)] == packed.letters[uint64(there)]:
                if text[uint64(here)] == END:
                    return slot
                here, there = here + 1, there + 1
        slot = next_slot(packed.slots, slot)
    return slot


@brief_kernel
def _find(box: Box, text: bytes) -> int:
    packed = box.value
    code, _ = _hashed(text, 0, packed.seed)
    return int((packed.slots[_slot_of(packed, text, 0, code)] & packed.mask) - 1)


@kernel
def _number(box: Box, text: bytes, numbers: Array) -> None:
    packed, codes, starts = box.value, np.empty(_BLOCK, np.int64), np.zeros(_BLOCK + 1, np.int64)
    for first in range(0, len(numbers), _BLOCK):
        size = min(len(numbers) - first, _BLOCK)
        for at in range(size):
            codes[at], starts[at + 1] = _hashed(text, starts[at], packed.seed)
            prefetch(packed.slots, home_of(packed.slots, codes[at]))
        for at in range(size):
            slot = _slot_of(packed, text, starts[at], codes[at])
            if not packed.slots[slot]:
                count, used = packed.used[0], packed.used[1]
                if count % _GROUP == 0:
                    packed.starts[count // _GROUP] = used
                for offset in range(starts[at + 1] - starts[at]):
                    packed.letters[uint64(used + offset)] = text[uint64(starts[at] + offset)]
                packed.used[0], packed.used[1] = count + 1, used + starts[at + 1] - starts[at]
                packed.slots[slot] = entry_for(count, codes[at], packed.mask)
            numbers[first + at] = (packed.slots[slot] & packed.mask) - 1
        starts[0] = starts[size]


@kernel
def _rehash(box: Box) -> None:
    packed, codes, start = box.value, np.empty(_BLOCK, np.int64), 0
    for first in range(0, packed.used[0], _BLOCK):
        size = min(packed.used[0] - first, _BLOCK)
        for at in range(size):
            codes[at], start = _hashed(packed.letters, start, packed.seed)
            prefetch(packed.slots, home_of(packed.slots, codes[at]))
        for at in range(size):
            slot = home_of(packed.slots, codes[at])
            while packed.slots[slot]:
                slot = next_slot(packed.slots, slot)
            packed.slots[slot] = entry_for(first + at, codes[at], packed.mask)


@kernel
def _gather(box: Box, numbers: Array) -> Array:
    packed, starts, size = box.value, np.empty(len(numbers), np.int64), 0
    for at, number in enumerate(numbers):
        end = starts[at] = _start_of(packed, number)
        while packed.letters[uint64(end)] != END:
            end += 1
        size += end + 1 - starts[at]
    text, at, source = np.empty(size, np.uint8), 0, 0
    for place in range(size):
        if place == 0 or text[place - 1] == END:
            source, at = starts[at], at + 1
        text[place] = packed.letters[uint64(source)]
        source += 1
    return text


@kernel
def _hash_each(text: bytes, hashes: Array) -> None:
    start = 0
    for at in range(len(hashes)):
        code, start = _hashed(text, start, 0x243F6A8885A308D3)
        hashes[at] = code | 1
