"""CLiMF: collaborative less-is-more filtering (Shi et al., 2012)."""

import numpy as np

from toprecs.ranking.evaluation.metrics import lowest_relevant
from toprecs.ranking.model import Factors, LearningRate, Penalty
from toprecs.ranking.models.listwise import Length, ListModel, ListOptions
from toprecs.state.kernels.jit import Array, fast_kernel


class CLiMFOptions(ListOptions, frozen=True):
    factors: Factors = 32
    learning_rate: LearningRate = 0.004
    regularisation: Penalty = 0.01
    length: Length = 50


class CLiMF(ListModel):
    """Ascends Σ_j [ln σ(f_j) + Σ_k ln σ(f_j − f_k)], a bound on the reciprocal rank.

    j and k run over a user's relevant items.
    """

    fold_in_steps = 2
    fold_in_rate = 1.0

    options: CLiMFOptions

    def gains(self, ratings: Array) -> Array:
        return ratings >= lowest_relevant(self.scale)

    def slopes(self, scores: Array, gains: Array, starts: Array) -> Array:
        return _slopes(scores, starts)


@fast_kernel
def _slopes(scores: Array, starts: Array) -> Array:
    odds, slopes = np.empty(len(scores)), np.empty(len(scores))
    for row in range(len(scores)):
        odds[row] = np.exp(min(max(scores[row], -300.0), 300.0))
    for user in range(len(starts) - 1):
        list_odds = odds[starts[user] : starts[user + 1]]
        for row in range(starts[user], starts[user + 1]):
            own = odds[row]
            slope = -1 / (1 + own)
            for k in range(len(list_odds)):
                slope += (own - list_odds[k]) / (own + list_odds[k])  # 2σ(f_j − f_k) − 1
            slopes[row] = slope
    return slopes
