"""A positive float and an id packed into one integer that sorts by the float, and its sorting."""

import numpy as np
from numba import int64, uint32, uint64

from toprecs.state.kernels.jit import Array, inline_step, step


@inline_step
def pack(value: float, number: int) -> int:
    return (int64(np.float32(value).view(np.int32)) << 32) | number  # type: ignore[no-any-return]


@inline_step
def value_of(key: int) -> float:
    return np.int32(key >> 32).view(np.float32)  # type: ignore[return-value]


@inline_step
def number_of(key: int) -> int:
    # Unsigned, so that indexing with it skips numba's test for a negative index.
    return uint32(key)  # type: ignore[no-any-return]


@step
def partition(keys: Array, start: int, stop: int, rank: int) -> None:
    """Reorder distinct keys so that `keys[rank]` has only larger ones before it (quickselect)."""
    while stop - start > 1 and rank < stop:
        middle, last = (start + stop) >> 1, stop - 1
        pivot = keys[middle]
        keys[middle] = keys[last]
        larger = uint64(start)
        for at in range(uint64(start), uint64(last)):
            key = keys[at]
            keys[at] = keys[larger]
            keys[larger] = key
            larger += uint64(key > pivot)  # No branch: it would be mispredicted half the time.
        place = int64(larger)
        keys[last] = keys[place]
        keys[place] = pivot
        if place == rank:
            return
        if place < rank:
            start = place + 1
        else:
            stop = place


@step
def sort_descending(keys: Array, size: int) -> None:
    """Halve blocks around their medians, then finish the small blocks by insertion."""
    width = 8
    while width < size:
        width *= 2
    while width > 8:
        for start in range(0, size, width):
            partition(keys, start, min(start + width, size), start + width // 2)
        width //= 2
    for next_place in range(1, size):
        key, place = keys[next_place], next_place
        while place > 0 and keys[place - 1] < key:
            keys[place] = keys[place - 1]
            place -= 1
        keys[place] = key
