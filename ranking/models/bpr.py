"""Bayesian personalised ranking (Rendle et al., 2009), on graded pairs."""

import math
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from toprecs.ranking.data import Profile, Sparse, TrainingData
from toprecs.ranking.model import Epochs, Factors, LearningRate, Model, Options
from toprecs.ranking.training.rounds import rounds
from toprecs.ranking.training.sampling import Sampler, sample_better, sample_worse, sampler_for
from toprecs.state.kernels.jit import Array, fast_kernel, fast_step

FOLD_IN_PAIRS = 640
FOLD_IN_RATE = 0.1
FOLD_IN_PENALTY = 0.02
BATCH = 32
"""A fold-in draws this many pairs at a time, so that adaptive sampling follows the user."""


class BPROptions(Options, frozen=True):
    """`graded` is the share of pairs whose worse item is drawn from the user's own ratings.

    `adaptive` sampling draws the others from the items that the model ranks high for the user
    (Rendle and Freudenthaler, 2014), at a mean rank of `reach` times the catalogue.
    `regularisation` is λ. By default it falls as the data grows.
    """

    factors: Factors = 64
    epochs: Epochs = 50
    learning_rate: LearningRate = 0.15
    regularisation: Annotated[float, Meta(ge=0, le=1)] | None = None
    graded: Annotated[float, Meta(ge=0, le=1)] = 0.05
    sampling: Literal["uniform", "adaptive"] = "uniform"
    reach: Annotated[float, Meta(gt=0, le=1)] = 0.3


class Items(NamedTuple):
    """Each item's factors and bias."""

    factors: Array
    biases: Array


class Step(NamedTuple):
    """The step's size, and the penalty λ."""

    rate: float
    penalty: float


class BPR(Model):
    """Ascends Σ ln σ(x_ui − x_uj) − ½λ‖p, q, b‖² over pairs where u likes i more than j.

    x_ui = b_i + p_u·q_i, and so loved > liked > unseen. A login learns p afresh from the live
    profile, by the same steps.
    """

    follows_trends = True

    options: BPROptions
    table: Items

    def learn(self, data: TrainingData, rng: np.random.Generator) -> None:
        options, count = self.options, len(data.items)
        users = 0.1 * rng.standard_normal((len(data.users), options.factors), np.float32)
        factors = 0.01 * rng.standard_normal((count, options.factors), np.float32)
        self.table = Items(factors, np.zeros(count, np.float32))
        rows, rng_state = Sparse(data.starts, data.item, data.liking), rng.integers(2**63, size=1)
        # Adaptive sampling sorts the items again after about m·ln(m) pairs.
        sorts = math.ceil(len(data) / (10_000 + count * math.log(count)))
        penalty = options.regularisation
        if penalty is None:
            penalty = min(0.6 * len(data) ** (-1 / 3), 0.03)
        for epoch in rounds(options.epochs):
            rate = options.learning_rate * (1 - epoch / options.epochs)
            step, order = Step(rate, penalty), rng.permutation(len(users))
            for part in np.array_split(order, sorts if options.sampling == "adaptive" else 1):
                _run_epoch(rows, part, users, self.table, self._new_sampler(), step, rng_state)

    def score(self, profile: Profile, items: Array) -> Array:
        rated = profile.items, profile.weights
        return _scores(self.table, self._sampler, *rated, items, self.options.seed)

    def boosted(self, scores: Array, factors: Array) -> Array:
        boosted: Array = scores + np.log(factors)  # Scores are log-odds.
        return boosted

    def _new_sampler(self) -> Sampler:
        options = self.options
        reach = options.reach if options.sampling == "adaptive" else None
        return sampler_for(self.table.factors, options.graded, reach)

    _sampler = cached_property(_new_sampler)


@fast_step
def ascend(
    user_row: Array, items: Items, better: Array, worse: Array, step: Step, learn: bool
) -> None:
    """A step on each pair whose worse item is not -1: for the user, and the items if `learn`."""
    factors, biases = items
    kept = np.float32(1 - step.rate * step.penalty)
    for pair in range(len(better)):
        if worse[pair] < 0:
            continue
        i, j = np.uint32(better[pair]), np.uint32(worse[pair])
        margin = biases[i] - biases[j]
        for f in range(len(user_row)):
            margin += user_row[f] * (factors[i, f] - factors[j, f])
        size = np.float32(step.rate) / (np.float32(1) + np.exp(margin))
        if not learn:
            for f in range(len(user_row)):
                user_row[f] = kept * user_row[f] + size * (factors[i, f] - factors[j, f])
            continue
        for f in range(len(user_row)):
            p, high, low = user_row[f], factors[i, f], factors[j, f]
            user_row[f] = kept * p + size * (high - low)
            factors[i, f] = kept * high + size * p
            factors[j, f] = kept * low - size * p
        biases[i], biases[j] = kept * biases[i] + size, kept * biases[j] - size


@fast_kernel
def _run_epoch(
    rows: Sparse,
    order: Array,
    users: Array,
    items: Items,
    sampler: Sampler,
    step: Step,
    rng_state: Array,
) -> None:
    """For each user in the order, as many pairs as they have liked items."""
    starts, all_rated, all_liking = rows
    count = len(items.biases)
    level, cumulative = np.zeros(count, np.float32), np.empty(len(sampler.spreads), np.float32)
    better, worse = np.empty(count, np.int32), np.empty(count, np.int32)
    for user in order:
        rated = all_rated[starts[user] : starts[user + 1]]
        liking, pairs = all_liking[starts[user] : starts[user + 1]], 0
        for entry in range(len(rated)):
            level[rated[entry]] = liking[entry]
            pairs += liking[entry] > 0
        sample_better(rated, liking, better[:pairs], rng_state)
        sample_worse(
            sampler, users[user], rated, level, better[:pairs], worse, cumulative, rng_state
        )
        ascend(users[user], items, better[:pairs], worse, step, True)
        for item in rated:
            level[item] = 0


@fast_kernel
def _scores(
    items: Items, sampler: Sampler, rated: Array, weights: Array, wanted: Array, seed: int
) -> Array:
    """Fold the user in at a falling rate, then score."""
    user_row, steps = np.zeros(items.factors.shape[1], np.float32), FOLD_IN_PAIRS
    level = np.zeros(len(items.biases), np.float32)
    cumulative = np.empty(len(sampler.spreads), np.float32)
    better, worse, rng_state = (
        np.empty(steps, np.int32),
        np.empty(BATCH, np.int32),
        np.empty(1, np.int64),
    )
    rng_state[0] = seed
    for entry in range(len(rated)):
        level[rated[entry]] = weights[entry]
    for first in range(0, steps if sample_better(rated, weights, better, rng_state) else 0, BATCH):
        batch = better[first : first + BATCH]
        sample_worse(sampler, user_row, rated, level, batch, worse, cumulative, rng_state)
        step = Step(FOLD_IN_RATE * (1 - first / steps), FOLD_IN_PENALTY)
        ascend(user_row, items, batch, worse, step, False)
    scores = np.empty(len(wanted))
    for slot in range(len(wanted)):
        total = items.biases[wanted[slot]]
        for f in range(len(user_row)):
            total += user_row[f] * items.factors[wanted[slot], f]
        scores[slot] = total
    return scores
