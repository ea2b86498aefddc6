"""Scores any number of given items with the blend, a block at a time."""

from collections.abc import Callable

import numpy as np
from numba import int64

from toprecs.ranking.blend.login import explain_hit
from toprecs.ranking.blend.network import score
from toprecs.ranking.blend.reasons import FITS, REASONS
from toprecs.ranking.blend.sources import Sources
from toprecs.ranking.blend.workspace import BLOCK, HIT
from toprecs.state.kernels.intrinsics import Box
from toprecs.state.kernels.jit import Array, kernel
from toprecs.stream.logins import TASTE
from toprecs.topk.scored import Explain

_AT_ONCE = BLOCK - 128  # The neighbours' best are candidates too.
_REASONS = [TASTE if reason == FITS else reason for reason in REASONS]


def score_given(
    gather: Callable[[Array], Sources], weights: Array, given: Array
) -> tuple[Array, Array, Explain]:
    """Those that the blend can score, each with its share of their softmax."""
    hits, size = np.empty(len(given), HIT), 0
    for start in range(0, len(given), _AT_ONCE):
        block = given[start : start + _AT_ONCE]
        size += _write_hits(gather(block).box, weights, block, hits[size:])
    hits = hits[:size]
    items = hits["item"].copy()

    def explain(chosen: Array) -> tuple[Array, list[str]]:
        order = items.argsort()
        found = hits.take(order[items.searchsorted(chosen, sorter=order)])
        because = np.array([found["first"], found["second"], found["third"]]).T
        return because, [_REASONS[reason] for reason in found["reason"].tolist()]

    scores = np.exp(hits["score"] - hits["score"].max(initial=-np.inf))
    return items, scores / scores.sum(), explain


@kernel
def _write_hits(space: Box, weights: Array, block: Array, hits: Array) -> int:
    """For the block's items that are candidates, with their scores before the softmax."""
    work, size = space.value, 0
    score(work, weights)
    places = np.full(work.run[0].slots + 1, -1)
    for at in range(work.run[0].candidates):
        places[work.candidates[at]] = at
    for item in block:
        slot = int64(work.slot_of[item])
        if places[slot] >= 0:
            hits[size].score, hits[size].item = work.scores[places[slot]], item
            explain_hit(work, slot, hits[size])
            size += 1
    return size
