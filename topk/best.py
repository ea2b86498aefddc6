"""Finds the best of items that have been scored elsewhere."""

from toprecs.state.kernels.intrinsics import Box
from toprecs.state.kernels.jit import Array, kernel
from toprecs.topk.hits import offer, sort_hits
from toprecs.topk.login import is_open, set_closed


@kernel
def best_open(
    index_box: Box, work_box: Box, user: int, allowed: Array, excluded: Array, repeats: bool,
    k: int, items: Array, scores: Array,
) -> int:  # fmt: skip
    """The top k of those that are candidates."""
    index, work = index_box.value, work_box.value
    state = work.hits.state[0]
    set_closed(index, work, user, repeats, excluded, True)
    state.k, state.size = k, 0
    for at in range(len(items) if k else 0):
        if is_open(work, allowed, items[at]):
            offer(index, work, items[at], scores[at], 0)
    set_closed(index, work, user, repeats, excluded, False)
    sort_hits(index.spellings, work.hits)
    return int(state.size)
