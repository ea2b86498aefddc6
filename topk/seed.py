"""Score a few likely winners before the probe, whose threshold follows from their k-th score.

The choice of seeds changes only speed.
"""

from numba import float32, uint64

from toprecs.state.index.arrays import TAIL, Index
from toprecs.state.index.lists import ENTRIES_PER_LINE, bound_in, neighbour_in
from toprecs.state.kernels.intrinsics import prefetch
from toprecs.state.kernels.jit import Array, inline_step, step
from toprecs.state.kernels.selection import number_of, pack, partition, value_of
from toprecs.topk.co_raters import TINY
from toprecs.topk.explore import score_exactly
from toprecs.topk.login import is_open
from toprecs.topk.workspace import Workspace

# Fitted on MovieLens. Besides k, so many candidates are read from each list, and from all together.
_FROM_EACH_LIST = 8
_FROM_ALL_LISTS = 96
_MOST_CREDITED = 2**13  # of the walk's items to consider


@inline_step
def _guess_from_lists(index: Index, work: Workspace) -> int:
    """Queue the candidates at the top of the N heaviest items' lists, and count them."""
    lists, profile, probe = index.head.head_lists, work.profile, work.probe
    corrections, guesses, heads = work.candidates.corrections, probe.guesses, profile.state[0].heads
    heaviest = probe.heaviest[: min(index.rules.neighbours, heads)]
    for key in heaviest:
        start = profile.slots[number_of(key)] * lists.entries.shape[1]
        prefetch(lists.entries, start)
        prefetch(lists.entries, start + ENTRIES_PER_LINE)
    for slot in range(index.totals[0].members):
        guesses[slot] = 0
    share = (_FROM_ALL_LISTS + heads // 2) // max(len(heaviest), 1)
    count = read = 0
    for key in heaviest:
        slot, gain = (
            profile.slots[number_of(key)],
            float32(max(profile.gains[number_of(key)], TINY)),
        )
        wanted = work.hits.state[0].k + _FROM_EACH_LIST + share
        for entry in lists.entries[slot, : lists.extents[slot].length]:
            other = neighbour_in(lists, entry)
            probe.seeds[uint64(count)] = other
            count += (guesses[other] == 0) & (corrections[other] > 0)
            guesses[other] += gain * bound_in(lists, entry)
            wanted -= corrections[other] > 0
            read += 1
            if wanted == 0:
                break
    work.effort[0].entries_read += read
    for at in range(count):
        slot = probe.seeds[at]
        guess = (guesses[slot] + probe.other_excess[slot]) * corrections[slot]
        work.candidates.queue[at] = pack(guess, index.head.members[slot])
    return count


@inline_step
def _guess_from_walk(index: Index, work: Workspace, allowed: Array, count: int, wanted: int) -> int:
    """Add the walk's best other items to the queue, and return its new length."""
    head, walk, queue, least = index.head, work.walk, work.candidates.queue, 0.0
    for item in walk.credited[: min(walk.state[0].credited, _MOST_CREDITED)]:
        guess = walk.credits[item].partial_score * head.frozen_norms[item]
        if guess <= least or not is_open(work, allowed, item):
            continue
        if head.slots[item] == TAIL or work.probe.guesses[head.slots[item]] == 0:
            queue[count] = pack(guess, item)
            count += 1
            if count > 4 * wanted:
                partition(queue, 0, count, wanted)
                count, least = wanted, value_of(queue[wanted])
    return count


@step
def seed_top_k(index: Index, work: Workspace, allowed: Array) -> None:
    """Guesses stand in for bounds in the queue. A seed that is passed over stays a candidate."""
    k = work.hits.state[0].k
    wanted = k + k // 4 + 2
    count = _guess_from_walk(index, work, allowed, _guess_from_lists(index, work), wanted)
    partition(work.candidates.queue, 0, count, wanted)
    score_exactly(index, work, min(count, wanted), True)
