"""Many users' lists from one kernel call, during which another core can run Python."""

from numba import int64

from toprecs.state.kernels.intrinsics import Box
from toprecs.state.kernels.jit import Array, kernel
from toprecs.topk.probe import two_phase_ranking
from toprecs.topk.work import RECOMMEND


@kernel
def two_phase_for_each(
    index_box: Box, work_box: Box, users: Array, k: int, allowed: Array, excluded: Array,
    share: float, found: Array, sizes: Array,
) -> None:  # fmt: skip
    """Fill a row of `found` for each user, and say in `sizes` how far."""
    hits, mode = work_box.value.found, int64(RECOMMEND)
    for row, user in enumerate(users):
        sizes[row] = two_phase_ranking(index_box, work_box, user, mode, k, allowed, excluded, share)
        for place in range(sizes[row]):
            found[row, place] = hits[place]
