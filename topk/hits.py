"""The k best hits so far, in a heap with the worst on top. Equal scores order by item id."""

from toprecs.state.ids import Spellings, sorts_before
from toprecs.state.kernels.jit import Array, Record, inline_step, step


@inline_step
def beats(spellings: Spellings, score: float, item: int, other: Record) -> bool:
    if score != other.score:
        return bool(score > other.score)
    return sorts_before(spellings, item, other.item)


@step
def _sink(spellings: Spellings, found: Array, size: int, held: int) -> None:
    """Put `found[held]`, which lies outside the heap, in place of the top."""
    hit, place = found[held], 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        left = found[child]
        if child + 1 < size and beats(spellings, left.score, left.item, found[child + 1]):
            child += 1
        if not beats(spellings, hit.score, hit.item, found[child]):
            break
        found[place] = found[child]
        place = child
    found[place] = hit


@step
def push(spellings: Spellings, found: Array, run: Record) -> None:
    """Take in the hit written at `found[k]`. If there are k already, it must beat the worst."""
    if run.found == run.k:
        return _sink(spellings, found, run.k, run.k)
    hit, place = found[run.k], run.found
    while place and not beats(spellings, hit.score, hit.item, found[(place - 1) >> 1]):
        found[place] = found[(place - 1) >> 1]
        place = (place - 1) >> 1
    found[place] = hit
    run.found += 1


@step
def sort_hits(spellings: Spellings, found: Array, run: Record) -> None:
    for last in range(run.found - 1, 0, -1):
        found[run.k] = found[last]
        found[last] = found[0]
        _sink(spellings, found, last, run.k)
