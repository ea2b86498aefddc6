"""OrdRec: ratings as ordered grades, each with its probability."""

import numpy as np

from toprecs.ranking.data import Profile, Sparse, TrainingData
from toprecs.ranking.model import Epochs, LearningRate
from toprecs.ranking.models.rating_model import FactorModel, FactorOptions, Weight
from toprecs.ranking.training.bins import grades_of, nearest_grade
from toprecs.ranking.training.descent import (
    ByUser,
    Side,
    affinity,
    epochs,
    random_sides,
    shrink,
    step_pair,
)
from toprecs.ranking.training.vectors import Float32
from toprecs.state.kernels.jit import Array, fast_kernel, fast_step

MIN_CHANCE = 1e-6
MAX_LOGIT = 200.0
FOLD_IN_RATE = 0.5
MAX_MOVE = 1.0
"""Gaps are exponentials, which one long step would overflow."""


class OrdRecOptions(FactorOptions, frozen=True):
    """`threshold_regularisation` holds a user's thresholds near everyone's.

    A login makes `fold_in_epochs` passes over the profile.
    """

    learning_rate: LearningRate = 0.5
    regularisation: Weight = 0.75
    bias_regularisation: Weight = 1.0
    threshold_regularisation: Weight = 5.0
    fold_in_epochs: Epochs = 10


class OrdRec(FactorModel):
    """P(r ≤ grade s) = σ(t_s − y), where y = b_u + b_i + p_u·q_i, fitted to the log likelihood.

    Each user has thresholds of their own, held as t_1 and the logarithms of the gaps, so that they
    stay in order. Koren and Sill, "OrdRec", 2011.
    """

    options: OrdRecOptions
    grades: Array
    """The ratings that `distribution` gives the chances of."""
    thresholds: Array

    def train(self, data: TrainingData, rows: ByUser, rng: np.random.Generator) -> None:
        options = self.options
        self.grades = grades_of(data.rating)
        grade = nearest_grade(self.grades, data.rating[rows.origin])
        below = np.cumsum(np.bincount(grade, minlength=len(self.grades)) + 1.0)
        cuts = np.log(below[:-1] / (below[-1] - below[:-1]))
        self.thresholds = np.append(cuts[:1], np.log(np.diff(cuts)))
        own = np.tile(self.thresholds, (len(data.users), 1))
        users, items = random_sides(rows, len(data.items), options.factors, rng)
        for order, rate in epochs(rows, options.epochs, options.learning_rate, rng):
            run_epoch(Sparse(rows.starts, rows.item, grade), order, users, items, own, rate)
            self.regularise(rate, users, items)
            self.thresholds = own.mean(0)
            shrink_to(
                own, users.step_scale, self.thresholds, rate * options.threshold_regularisation
            )
        self.table = items.table

    def distribution(self, profile: Profile, items: Array) -> Array:
        """For each item, the chance that the user gives it each of `grades`."""
        options = self.options
        user_row, thresholds = fold_in(
            self.table.take(profile.items, 0),
            nearest_grade(self.grades, profile.ratings),
            self.thresholds,
            options.fold_in_epochs,
            (options.regularisation, options.bias_regularisation, options.threshold_regularisation),
        )
        return chances(user_row, thresholds, self.table, items)

    def estimate(self, profile: Profile, items: Array) -> Array:
        return self.standard(self.distribution(profile, items) @ self.grades)


@fast_step
def _cut(thresholds: Array, cuts: Array, odds: Array) -> None:
    """Grade s lies between cuts[s] and cuts[s + 1]. `odds` gets e^−cut."""
    cuts[0], cuts[-1] = -np.inf, np.inf
    for s in range(len(thresholds)):
        cuts[s + 1] = cuts[s] + np.exp(thresholds[s]) if s else thresholds[0]
    for s in range(len(cuts)):
        odds[s] = np.exp(-cuts[s])


@fast_step
def _odds(y: float) -> float:
    """e^y. Then σ(cut − y) = 1 / (1 + e^−cut·e^y), and every cut shares this one exponential."""
    return np.exp(min(max(y, -MAX_LOGIT), MAX_LOGIT))  # type: ignore[no-any-return]


@fast_kernel
def run_epoch(
    graded: Sparse, order: Array, users: Side, items: Side, thresholds: Array, rate: Float32
) -> None:
    """One epoch up the log likelihood. Thresholds take one step for all of a user's ratings."""
    starts, item, grade = graded
    scratch = np.zeros((3, thresholds.shape[1] + 2))
    cuts, odds, slopes = scratch[0], scratch[1], scratch[2]
    for user in order:
        user_row, own, user_rate = (
            users.table[user],
            thresholds[user],
            rate * users.step_scale[user],
        )
        scratch.fill(0)
        _cut(own, cuts, odds)
        for row in range(starts[user], starts[user + 1]):
            rated, s = items.table[item[row]], grade[row]
            score_odds = _odds(affinity(user_row, rated))
            lower, upper = 1 / (1 + odds[s] * score_odds), 1 / (1 + odds[s + 1] * score_odds)
            chance = max(upper - lower, MIN_CHANCE)
            slopes[s] -= lower * (1 - lower) / chance
            slopes[s + 1] += upper * (1 - upper) / chance
            slope = np.float32(upper + lower - 1)
            step_pair(
                user_row, rated, slope * user_rate, slope * rate * items.step_scale[item[row]]
            )
        # One step stands for n ratings, and would overshoot unless damped.
        step_size = user_rate / (1 + user_rate * (starts[user + 1] - starts[user]))
        above = 0.0
        for s in range(len(own) - 1, -1, -1):
            above += slopes[s + 1]
            move = step_size * above * (cuts[s + 1] - cuts[s] if s else 1.0)
            own[s] += min(max(move, -MAX_MOVE), MAX_MOVE)


@fast_kernel
def shrink_to(thresholds: Array, step_scale: Array, common: Array, rate: Float32) -> None:
    """One implicit step on ½‖a user's thresholds − the common ones‖²."""
    for user in range(len(thresholds)):
        for s in range(len(common)):
            distance = thresholds[user, s] - common[s]
            thresholds[user, s] = common[s] + distance / (1 + rate * step_scale[user])


@fast_kernel
def fold_in(
    rated: Array, grade: Array, common: Array, count: int, penalties: tuple[float, float, float]
) -> tuple[Array, Array]:
    """A user's row and thresholds, trained as in `train` while the items stand still."""
    ratings = len(rated)
    user = Side(np.zeros((1, rated.shape[1]), np.float32), np.zeros(1, np.float32))
    user.step_scale[0] = max(ratings, 1) ** -0.5
    items = Side(rated, np.zeros(ratings, np.float32))
    thresholds = common.copy().reshape(1, len(common))
    starts, item, order = np.zeros(2, np.int64), np.zeros(ratings, np.int32), np.zeros(1, np.int64)
    starts[1] = ratings
    for row in range(ratings):
        item[row] = row
    for epoch in range(count):
        rate = np.float32(FOLD_IN_RATE * (1 - epoch / count))
        run_epoch(Sparse(starts, item, grade), order, user, items, thresholds, rate)
        shrink(user, rate, penalties[0], penalties[1])
        shrink_to(thresholds, user.step_scale, common, rate * penalties[2])
    return user.table[0], thresholds[0]


@fast_kernel
def chances(user_row: Array, thresholds: Array, table: Array, items: Array) -> Array:
    """P(r = grade s) for each item and s."""
    cuts, odds = np.zeros(len(thresholds) + 2), np.zeros(len(thresholds) + 2)
    _cut(thresholds, cuts, odds)
    result = np.zeros((len(items), len(thresholds) + 1))
    for row in range(len(items)):
        score_odds, lower = _odds(affinity(user_row, table[items[row]])), 0.0
        for s in range(result.shape[1]):
            upper = 1 / (1 + odds[s + 1] * score_odds)
            result[row, s], lower = upper - lower, upper
    return result
