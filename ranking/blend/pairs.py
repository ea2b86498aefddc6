"""A hash table of what a user has done with an item, where their row would not tell it quickly."""

import numpy as np
from numba import int64, uint64

from toprecs.state.kernels.jit import Array, inline_step, kernel
from toprecs.state.kernels.slots import home_of as slot_for
from toprecs.state.kernels.slots import next_slot

PAIR = np.dtype(
    [
        ("key", np.int64),  # 0 in a free place
        ("events", np.int32),  # those that show interest, if the user's row is long
        ("verdicts", np.int32),  # ratings and dislikes, after which an item never returns
        ("dislikes", np.int32),  # the verdicts that show no liking
    ]
)


@inline_step
def key_of(user: int, item: int) -> int:
    return int((int64(user) + 1) << 32 | int64(item))


@inline_step
def home_of(pairs: Array, key: int) -> int:
    return slot_for(pairs, int64(uint64(key) * uint64(0x9E3779B97F4A7C15)))


@inline_step
def place_of(pairs: Array, key: int) -> int:
    """Where the key is, or else the free place where it belongs."""
    place = home_of(pairs, key)
    while pairs[place].key != key and pairs[place].key != 0:
        place = next_slot(pairs, place)
    return place


@kernel
def _copy(old: Array, new: Array) -> int:
    copied = 0
    for at in range(len(old)):
        if old[at].events or old[at].verdicts:
            new[place_of(new, old[at].key)] = old[at]
            copied += 1
    return copied


def with_places(pairs: Array, more: int) -> tuple[Array, int]:
    """A table with room for so many more, without the emptied pairs; and how many it holds."""
    wanted = np.count_nonzero(pairs["events"] | pairs["verdicts"]) + more
    larger = np.zeros(2 * int(wanted) + 1024, PAIR)
    return larger, _copy(pairs, larger)
