"""Training examples: the signals of the item that came next, and of a sample of its rivals."""

from typing import NamedTuple

import numpy as np

from toprecs.ranking.blend.workspace import SIGNALS, place_in, ranking_key
from toprecs.state.kernels.intrinsics import Box
from toprecs.state.kernels.jit import Array, kernel
from toprecs.state.kernels.selection import partition, value_of

SAMPLED = 48  # candidates of an example; the first is the one that was chosen
ABSENT = -1e4


class Examples(NamedTuple):
    signals: Array  # by example, candidate and signal
    offsets: Array  # the log of how many rivals each stands for, or `ABSENT`
    owned: Array  # whether it was the user's already
    weights: Array  # by example


def blank_examples(count: int) -> Examples:
    return Examples(
        np.zeros((count, SAMPLED, SIGNALS), np.float32),
        np.full((count, SAMPLED), ABSENT, np.float32),
        np.zeros((count, SAMPLED), np.bool_),
        np.zeros(count, np.float32),
    )


@kernel
def keep_example(
    space: Box, item: int, chances: Array, signals: Array, offsets: Array, owned: Array
) -> bool:
    """Write an example from the login just gathered, if `item` is among its candidates.

    Rivals that a source ranked high are likelier to be kept (priority sampling, which leaves
    the softmax's sum unbiased). `chances` are uniform in (0, 1].
    """
    work = space.value
    keys, target, rivals = work.keys, -1, 0
    for at in range(work.run[0].candidates):
        found = work.slots[work.candidates[at]]
        if found.item == item:
            target = at
        else:
            keys[rivals] = ranking_key(1 / ((found.rank + 8) * chances[at]), at)
            rivals += 1
    if target < 0:
        return False
    kept, least = min(rivals, len(offsets) - 1), 0.0
    if kept < rivals:
        partition(keys, 0, rivals, kept)
        least = value_of(keys[kept])
    for row in range(kept + 1):
        at = place_in(keys[row - 1]) if row else target
        found = work.slots[work.candidates[at]]
        offsets[row] = np.log(max(least * (found.rank + 8), 1.0)) if row else 0.0
        owned[row] = found.owned
        for signal in range(SIGNALS):
            signals[row, signal] = work.signals[signal, at]
    return True
