"""Biased matrix factorisation."""

import numpy as np

from toprecs.ranking.data import Profile, TrainingData
from toprecs.ranking.models.rating_model import FactorModel
from toprecs.ranking.training.descent import ByUser, epochs, random_sides, run_epoch
from toprecs.ranking.training.ridge import affinities
from toprecs.state.kernels.jit import Array


class MF(FactorModel):
    """r̂ = mean + b_u + b_i + p_u·q_i, fitted to the squared error.

    Koren, Bell and Volinsky, "Matrix factorization techniques for recommender systems", 2009.
    """

    def train(self, data: TrainingData, rows: ByUser, rng: np.random.Generator) -> None:
        options = self.options
        users, items = random_sides(rows, len(data.items), options.factors, rng)
        for order, rate in epochs(rows, options.epochs, options.learning_rate, rng):
            run_epoch(rows, order, users, items, rate)
            self.regularise(rate, users, items)
        self.table = items.table

    def estimate(self, profile: Profile, items: Array) -> Array:
        user_row = self.fold_in(self.table.take(profile.items, 0), self.standard(profile.ratings))
        return affinities(user_row, self.table.take(items, 0))
