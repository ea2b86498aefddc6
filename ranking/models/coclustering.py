"""Co-clustering alone, with no factors."""

import numpy as np

from toprecs.ranking.data import Profile, TrainingData
from toprecs.ranking.model import Epochs, Options
from toprecs.ranking.models.ccpmf import Count
from toprecs.ranking.models.rating_model import RatingModel, Weight
from toprecs.ranking.training.clusters import SMOOTHING, Clusters, cocluster, membership
from toprecs.ranking.training.descent import ByUser
from toprecs.state.kernels.jit import Array, fast_kernel

OFFSET_ROUNDS = 3


class CoClusteringOptions(Options, frozen=True):
    """`bias_regularisation` shrinks the offsets, as that many exact predictions would."""

    clusters: Count = 8
    cluster_rounds: Epochs = 100
    bias_regularisation: Weight = 3.0


class CoClustering(RatingModel):
    """r̂ = Σ_c p(c|u,i)·(cluster c's mean rating) + b_u + b_i, where p(c|u,i) ∝ p(c|u)·p(i|c).

    The offsets b are the shrunk means of what the clusters leave unexplained.
    """

    options: CoClusteringOptions
    clusters: Clusters
    offsets: Array

    def train(self, data: TrainingData, rows: ByUser, rng: np.random.Generator) -> None:
        options, count = self.options, len(data.items) + 1
        self.clusters, users = cocluster(rows, count, options.clusters, options.cluster_rounds, rng)
        left = rows.value - expected(self.clusters, users, data.user, rows.item)
        self.offsets = np.zeros(count)
        for _ in range(OFFSET_ROUNDS):
            own = self._means(data.user, left - self.offsets[rows.item], len(users))
            self.offsets = self._means(rows.item, left - own[data.user], count)

    def _means(self, keys: Array, values: Array, count: int) -> Array:
        evidence = np.bincount(keys, minlength=count) + self.options.bias_regularisation
        means: Array = np.bincount(keys, values, count) / evidence.clip(1)
        return means

    def estimate(self, profile: Profile, items: Array) -> Array:
        values, rated = self.standard(profile.ratings), len(profile.items)
        user = membership(self.clusters, profile.items, values)[None]
        both = np.concatenate([profile.items, items])
        estimates: Array = (
            expected(self.clusters, user, np.zeros_like(both), both) + self.offsets[both]
        )
        own = (values - estimates[:rated]).sum() / max(rated + self.options.bias_regularisation, 1)
        return estimates[rated:] + float(own)


@fast_kernel
def expected(clusters: Clusters, users: Array, user: Array, item: Array) -> Array:
    """Σ_c p(c|u,i)·E[r|c] for each pair. It never sees the pair's rating."""
    means, result = np.zeros(users.shape[1]), np.zeros(len(item))
    for c in range(len(means)):
        for s in range(len(clusters.grades)):
            means[c] += clusters.grades[s] * clusters.ratings[s, c]
    for row in range(len(item)):
        total = weighted = 0.0
        for c in range(len(means)):
            share = (users[user[row], c] + SMOOTHING) * clusters.items[item[row], c]
            total, weighted = total + share, weighted + share * means[c]
        result[row] = weighted / total
    return result
