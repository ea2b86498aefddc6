"""What the models that predict ratings have in common.

Their defaults were chosen on a tenth of the training rows of the benchmarks' sets, Epinions aside.
"""

import math
from abc import abstractmethod
from typing import Annotated

import numpy as np
from msgspec import Meta

from toprecs.ranking.data import Profile, TrainingData
from toprecs.ranking.model import Epochs, Factors, LearningRate, Model, Options
from toprecs.ranking.training.descent import ByUser, Side, shrink, shuffled
from toprecs.ranking.training.ridge import regression, ridge
from toprecs.ranking.training.vectors import Float32
from toprecs.state.kernels.jit import Array

Weight = Annotated[float, Meta(ge=0, le=1e6)]
"""The weight of a penalty, small enough for float32 sums."""
MAX_STANDARDISED = 8
"""No standardised rating is further than this from zero."""


class RatingModel(Model):
    """Works on ratings less their mean and over their spread, so that options suit any scale."""

    predicts_ratings = True

    mean: float
    spread: float

    def learn(self, data: TrainingData, rng: np.random.Generator) -> None:
        self.mean = float(data.rating.mean())
        # A few ratings among millions of clicks would otherwise be huge, and derail the descent.
        self.spread = float(max(data.rating.std(), np.ptp(data.rating) / MAX_STANDARDISED))
        with np.errstate(all="ignore"):  # `fit` reports a descent that diverged.
            self.train(data, shuffled(data.starts, data.item, self.standard(data.rating), rng), rng)

    def standard(self, ratings: Array) -> Array:
        """Ratings as the model sees them."""
        return (ratings - self.mean) / (self.spread or np.inf)

    @abstractmethod
    def train(self, data: TrainingData, rows: ByUser, rng: np.random.Generator) -> None:
        """Set the learned attributes."""

    @abstractmethod
    def estimate(self, profile: Profile, items: Array) -> Array:
        """The standardised rating expected for each item, where -1 is an unknown one."""

    def score(self, profile: Profile, items: Array) -> Array:
        return self.mean + np.float64(self.spread) * self.estimate(profile, items)

    def predict(self, profile: Profile, items: Array) -> Array:
        return self.score(profile, items).clip(*self.scale)


class FactorOptions(Options, frozen=True):
    """A row with n ratings pays `regularisation`·√n on its factors, a fixed price on its bias."""

    factors: Factors = 32
    epochs: Epochs = 40
    learning_rate: LearningRate = 0.3
    regularisation: Weight = 1.05
    bias_regularisation: Weight = 3.0


class FactorModel(RatingModel):
    """Latent factors. It keeps the items' rows, and solves for a user's at each login."""

    options: FactorOptions
    table: Array

    def regularise(self, rate: Float32, *sides: Side) -> None:
        """An epoch's step on the penalty."""
        for side in sides:
            shrink(side, rate, self.options.regularisation, self.options.bias_regularisation)

    def penalties(self, ratings: int) -> Array:
        """The penalty on each column of the row of a user with so many ratings."""
        penalties = np.empty(self.table.shape[-1], np.float32)
        penalties.fill(self.factor_penalty(ratings))
        penalties[-1] = self.options.bias_regularisation
        return penalties

    def factor_penalty(self, ratings: int) -> float:
        return self.options.regularisation * math.sqrt(max(ratings, 1))

    def fold_in(self, rated: Array, values: Array, prior: Array | None = None) -> Array:
        """The user's row that minimises the training loss, with the penalty centred on `prior`."""
        design, targets = regression(rated, values)
        if prior is None:
            return ridge(design, targets, self.penalties(len(values)))
        user_row: Array = prior + ridge(
            design, targets - design @ prior, self.penalties(len(values))
        )
        return user_row
