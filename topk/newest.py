"""Finds the items that are described and have no events yet."""

from toprecs.state.kernels.intrinsics import Box
from toprecs.state.kernels.jit import Array, kernel
from toprecs.topk.hits import is_full, offer, sort_hits
from toprecs.topk.login import is_open, set_closed


@kernel
def newest_unrated(
    index_box: Box, work_box: Box, user: int, allowed: Array, excluded: Array, repeats: bool,
    k: int, described_at: Array,
) -> int:  # fmt: skip
    """The k such candidates that were described last, as hits with a score of 0."""
    index, work = index_box.value, work_box.value
    hits, state, oldest = work.hits, work.hits.state[0], 1.0
    set_closed(index, work, user, repeats, excluded, True)
    state.k, state.size = k, 0
    for item in range(len(described_at) - 1, -1, -1):  # Later numbers are mostly newer.
        is_candidate = described_at[item] >= oldest and is_open(work, allowed, item)
        if is_candidate and not index.raters.spans[item].length:
            offer(index, work, item, described_at[item], 0)
            oldest = hits.heap[0].score if is_full(hits) else oldest
    set_closed(index, work, user, repeats, excluded, False)
    sort_hits(index.spellings, hits)
    for place in range(state.size):
        hits.heap[place].score = 0.0
    return int(state.size)
