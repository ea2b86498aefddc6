"""Finding the N largest of a candidate's values, which both objectives need."""

import math

from numba import uint32, uint64

from toprecs.state.ids import Spellings, sorts_before
from toprecs.state.kernels.jit import Array, fast_step, inline_step, step
from toprecs.topk.workspace import Pairs

RULED_OUT = -1.0  # as a cut: the candidate cannot make the list
BISECTIONS = 10  # at most; any cut that N values exceed will do
# A float64 sum of a million values errs by 1e-10 in any order, and a score is rounded by 5e-13.
SLACK = 1 + 1e-9


@fast_step
def sum_above(values: Array, size: int, cut: float) -> tuple[int, float]:
    """How many values exceed the cut, and their sum.

    Whatever the cut, the N largest values sum to at most that sum plus (N - that count) cuts.
    """
    count, total = 0, 0.0
    for position in range(size):
        value = values[position]
        count += value > cut
        total += value if value > cut else 0.0
    return count, total


@inline_step
def next_cut(low: float, high: float, count: int, total: float) -> float:
    """A cut to try between one that enough values exceed, or 0, and one that too few do."""
    if high == math.inf:
        return (2 * low + total / count) / 3  # a third of the way to their mean
    return (low + high) / 2 if low else 0.75 * high * (count > 0)


@inline_step
def pick_above(pairs: Pairs, size: int, cut: float) -> int:
    """Put the positions whose value exceeds the cut in `picked`, and count them."""
    count = 0
    for position in range(size):
        pairs.picked[uint64(count)] = position
        count += pairs.values[position] > cut
    return count


@inline_step
def keep_nearest(
    spellings: Spellings, items: Array, values: Array, positions: Array, size: int, limit: int,
    value: float, position: int,
) -> int:  # fmt: skip
    """Insert into a falling list of at most `limit` neighbours, and return its new size."""
    place = uint64(size)
    while place:
        before = place - uint64(1)
        if values[before] > value or (
            values[before] == value
            and sorts_before(spellings, items[positions[before]], items[position])
        ):
            break
        values[place], positions[place] = values[before], positions[before]
        place = before
    values[place], positions[place] = value, position
    return min(size + 1, limit)


@step
def _rank(pairs: Pairs, count: int) -> bool:
    """Sort the picked into `nearest` by counting the larger ones, with no branch to mispredict.

    Fails where two are equal in float32, since ids or finer digits must then decide.
    """
    rough, places = pairs.rough, 0
    for at in range(len(rough)):
        rough[at] = 0
    for at in range(count):
        rough[at] = pairs.values[pairs.picked[at]]
    for at in range(count):
        value, place = rough[at], uint32(0)
        for other in range(len(rough)):
            place = uint32(place + uint32(rough[other] > value))
        pairs.nearest[place] = pairs.picked[at]
        pairs.nearest_values[place] = pairs.values[pairs.picked[at]]
        places += place
    return bool(2 * places == count * (count - 1))


@inline_step
def sort_picked(spellings: Spellings, items: Array, pairs: Pairs, count: int, limit: int) -> int:
    """Put the picked positions with the largest values in `nearest`, and count them."""
    if count <= len(pairs.rough) and _rank(pairs, count):
        return min(count, limit)
    size = 0
    for position in pairs.picked[:count]:
        value = pairs.values[position]
        if size < limit or value >= pairs.nearest_values[size - 1]:
            size = keep_nearest(
                spellings, items, pairs.nearest_values, pairs.nearest, size, limit, value, position
            )
    return size
