"""Explore: score the queued candidates exactly, while their bounds leave them a chance.

Every algorithm ends here, so that all give the same answer to the last bit.
"""

from numba import int64

from toprecs.state.index.arrays import TAIL, Index
from toprecs.state.kernels.intrinsics import prefetch
from toprecs.state.kernels.jit import step
from toprecs.state.kernels.selection import number_of, partition, sort_descending, value_of
from toprecs.topk.co_raters import retire
from toprecs.topk.rating.score import score_mean
from toprecs.topk.score import score_sum
from toprecs.topk.workspace import Workspace

_PREFETCH_DISTANCE = 4  # candidates


@step
def score_exactly(index: Index, work: Workspace, count: int, prune: bool) -> None:
    """Score those at the front of the queue that may still reach the k-th score, once each.

    With `prune`, scoring stops as soon as a candidate is seen to fall short.
    """
    queue, slots, hits = work.candidates.queue, index.head.slots, work.hits.state[0]
    for at in range(-_PREFETCH_DISTANCE, count):
        if at + _PREFETCH_DISTANCE < count:
            prefetch(index.items, number_of(queue[at + _PREFETCH_DISTANCE]))
            prefetch(index.raters.spans, number_of(queue[at + _PREFETCH_DISTANCE]))
        if at < 0 or value_of(queue[at]) < hits.kth_score:
            continue
        item = int64(number_of(queue[at]))
        if index.rules.pearson:
            score_mean(index, work, item, prune)
        else:
            score_sum(index, work, item, prune)
        if slots[item] == TAIL:
            retire(work.walk, item)
        else:
            work.candidates.corrections[slots[item]] = 0


@step
def explore(index: Index, work: Workspace, count: int) -> None:
    """Score the queue best bound first. Few get that far, so it is sorted a batch at a time."""
    queue, hits = work.candidates.queue, work.hits.state[0]
    width = hits.k
    while count:
        batch = min(width, count)
        partition(queue, 0, count, batch)
        sort_descending(queue, batch)
        score_exactly(index, work, batch, True)
        kept = 0
        for at in range(batch, count):
            queue[kept] = queue[at]
            kept += value_of(queue[at]) >= hits.kth_score
        count, width = kept, 2 * width
