"""CoFiRank: maximum-margin factors for NDCG (Weimer et al., 2007)."""

from itertools import pairwise
from typing import Annotated

import numpy as np
from msgspec import Meta
from scipy.optimize import linear_sum_assignment

from toprecs.ranking.models.listwise import ListModel, ListOptions
from toprecs.state.kernels.jit import Array


class CoFiRankOptions(ListOptions, frozen=True):
    """The loss is that of NDCG at `cutoff`."""

    cutoff: Annotated[int, Meta(ge=1)] = 10


class CoFiRank(ListModel):
    """Descends max_π [1 − NDCG(π) + Σ_i (c_π(i) − c_π*(i))·f_i], a convex bound on 1 − NDCG.

    π* is the true order, with equal ratings in order of score, and c_k = k^−¼. The worst π is a
    linear assignment of items to places. Gains are 2^stars − 1, on the scale stretched to 1 to 5.
    """

    fold_in_steps = 10
    fold_in_rate = 0.4

    options: CoFiRankOptions

    def gains(self, ratings: Array) -> Array:
        low, high = self.scale
        gains: Array = np.exp2(1 + 4 * (ratings - low) / (high - low)) - 1
        return gains

    def slopes(self, scores: Array, gains: Array, starts: Array) -> Array:
        places = np.arange(1, self.options.length + 1)
        decay, discount = places**-0.25, (places <= self.options.cutoff) / np.log2(places + 1)
        slopes = np.empty(len(scores))
        for start, end in pairwise(starts.tolist()):
            score, gain, size = scores[start:end], gains[start:end], end - start
            ideal = np.lexsort((-score, -gain))
            share = gain / (gain[ideal] @ discount[:size])
            loss = discount[:size, None] * share - decay[:size, None] * score
            slopes[start + linear_sum_assignment(loss)[1]] = decay[:size]
            slopes[start + ideal] -= decay[:size]
        return slopes
