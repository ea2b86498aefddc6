"""Scores any number of given items with the blend, a block at a time."""

from collections.abc import Callable

import numpy as np

from toprecs.ranking.blend.network import score
from toprecs.ranking.blend.reasons import FITS
from toprecs.ranking.blend.sources import Sources
from toprecs.ranking.blend.workspace import BLOCK
from toprecs.state.kernels.intrinsics import Box
from toprecs.state.kernels.jit import Array, kernel
from toprecs.stream.logins import TASTE
from toprecs.topk.scored import Explain

_AT_ONCE = BLOCK - 128  # The neighbours' best are candidates too.


def score_given(
    gather: Callable[[Array], Sources], weights: Array, given: Array
) -> tuple[Array, Array, Explain]:
    """Those that the blend can score, each with its share of their softmax."""
    outputs: dict[int, float] = {}
    why: dict[int, tuple[list[int], str]] = {}
    for start in range(0, len(given), _AT_ONCE):
        block = given[start : start + _AT_ONCE]
        sources, members = gather(block), set(block.tolist())
        items, values = _outputs(sources.box, weights)
        outputs.update(zip(items.tolist(), values.tolist(), strict=True))
        reasons = sources.reasons()
        for _, item, *because in sources.hits():
            if item in members:
                why[item] = because, TASTE if (reason := reasons[item]) == FITS else reason

    def explain(items: Array) -> tuple[Array, list[str]]:
        chosen = [why[item] for item in items.tolist()]
        because = np.array([each[0] for each in chosen], np.int32).reshape(-1, 3)
        return because, [each[1] for each in chosen]

    items = given[np.isin(given, list(why))]
    scores = np.array([outputs[item] for item in items.tolist()])
    scores = np.exp(scores - scores.max(initial=-np.inf))
    return items, scores / scores.sum(), explain


@kernel
def _outputs(space: Box, weights: Array) -> tuple[Array, Array]:
    """The candidates, and what the network gives each before the softmax."""
    work = space.value
    size = work.run[0].candidates
    score(work, weights)
    items, outputs = np.empty(size, np.int32), np.empty(size, work.scores.dtype)
    for at in range(size):
        items[at], outputs[at] = work.slots[work.candidates[at]].item, work.scores[at]
    return items, outputs
