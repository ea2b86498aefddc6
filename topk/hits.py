"""The k best hits so far, in a heap with the worst on top. Equal scores order by item id."""

from toprecs.state.ids import Spellings, sorts_before
from toprecs.state.index.arrays import Index
from toprecs.state.kernels.jit import Array, Record, inline_step, step
from toprecs.topk.workspace import Hits, Workspace

# Products under 1e-38 vanish from float32 bounds. Against a k-th score above this, they are lost
# in the margin. A lower one counts as 0, so that nothing is ruled out.
_LEAST_KTH_SCORE = 1e-18


@inline_step
def beats(spellings: Spellings, score: float, item: int, other: Record) -> bool:
    if score != other.score:
        return bool(score > other.score)
    return sorts_before(spellings, item, other.item)


@inline_step
def is_full(hits: Hits) -> bool:
    return bool(hits.state[0].size == hits.state[0].k)


@step
def _sink(spellings: Spellings, heap: Array, size: int, held: int) -> None:
    """Put `heap[held]`, which lies outside the heap, in place of the top."""
    hit, place = heap[held], 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        left = heap[child]
        if child + 1 < size and beats(spellings, left.score, left.item, heap[child + 1]):
            child += 1
        if not beats(spellings, hit.score, hit.item, heap[child]):
            break
        heap[place] = heap[child]
        place = child
    heap[place] = hit


@step
def _push(spellings: Spellings, heap: Array, state: Record) -> None:
    """Take in the hit written at `heap[k]`. If there are k already, it must beat the worst."""
    if state.size == state.k:
        return _sink(spellings, heap, state.k, state.k)
    hit, place = heap[state.k], state.size
    while place and not beats(spellings, hit.score, hit.item, heap[(place - 1) >> 1]):
        heap[place] = heap[(place - 1) >> 1]
        place = (place - 1) >> 1
    heap[place] = hit
    state.size += 1


@inline_step
def _give_reasons(index: Index, work: Workspace, hit: Record, neighbours: int) -> None:
    """Name the three nearest neighbours that add most to the score, and are not hidden."""
    profile, averaged = work.profile, work.scoring[0].averaged
    hit.first = hit.second = hit.third = -1
    first = second = third = -1.0
    for at in range(neighbours):
        position, merit = work.pairs.nearest[at], work.pairs.nearest_values[at]
        reason = profile.items[position]
        if averaged:
            merit *= profile.ratings[position] - index.rules.low
        elif hit.third >= 0:
            break
        if work.hits.hidden[reason]:
            continue
        if merit > first:
            hit.first, hit.second, hit.third = reason, hit.first, hit.second
            first, second, third = merit, first, second
        elif merit > second:
            hit.second, hit.third, second, third = reason, hit.second, merit, second
        elif merit > third:
            hit.third, third = reason, merit


@inline_step
def offer(index: Index, work: Workspace, item: int, score: float, neighbours: int) -> None:
    """Keep the candidate just scored, if it is among the k best so far."""
    hits, state = work.hits, work.hits.state[0]
    if is_full(hits) and not beats(index.spellings, score, item, hits.heap[0]):
        return
    hit = hits.heap[state.k]
    hit.score, hit.item = score, item
    _give_reasons(index, work, hit, neighbours)
    _push(index.spellings, hits.heap, state)
    if is_full(hits):
        kth_score = hits.heap[0].score + work.scoring[0].shift
        state.kth_score = kth_score if kth_score > _LEAST_KTH_SCORE else 0.0


@step
def sort_hits(spellings: Spellings, hits: Hits) -> None:
    heap, state = hits.heap, hits.state[0]
    for last in range(state.size - 1, 0, -1):
        heap[state.k] = heap[last]
        heap[last] = heap[0]
        _sink(spellings, heap, last, state.k)
