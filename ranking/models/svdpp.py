"""SVD++: matrix factorisation that also learns from which items a user chose to rate."""

import numpy as np

from toprecs.ranking.data import Profile, TrainingData
from toprecs.ranking.models.rating_model import FactorModel, FactorOptions, Weight
from toprecs.ranking.training.descent import (
    ONE,
    Rows,
    Side,
    Single,
    add,
    copy,
    epochs,
    random_sides,
    shrink,
    visit,
)
from toprecs.ranking.training.ridge import affinities
from toprecs.state.kernels.jit import Array, fast_kernel, fast_step

CURVATURE = 0.3
"""A generous guess at how sharply one rating's error bends along a factor."""


class SVDppOptions(FactorOptions, frozen=True):
    """`implicit_regularisation` is to the y what `regularisation` is to the other factors."""

    regularisation: Weight = 1.3
    implicit_regularisation: Weight = 3.0


class SVDpp(FactorModel):
    """r̂ = mean + b_u + b_i + q_i·(p_u + Σ y_j / √n), over the n items j that the user rated.

    Koren, "Factorization meets the neighborhood", 2008. The y take one step for all of a user's
    ratings, so an epoch is linear in the number of ratings.
    """

    options: SVDppOptions
    implicit: Array

    def train(self, data: TrainingData, rows: Rows, rng: np.random.Generator) -> None:
        options = self.options
        users, items = random_sides(rows, len(data.items), options.factors, rng)
        implicit = Side(np.zeros_like(items.table), items.pace)
        for order, rate in epochs(rows, options.epochs, options.learning_rate, rng):
            sweep(rows, order, users, items, implicit, rate)
            self.regularise(rate, users, items)
            self.regularise_implicit(rate, implicit)
        self.table, self.implicit = items.table, implicit.table

    def regularise_implicit(self, rate: Single, side: Side) -> None:
        """An epoch's step on the penalty of factors that stand in for the user's own."""
        shrink(side, rate, self.options.implicit_regularisation, 0.0)

    def implied(self, profile: Profile) -> Array:
        """Σ y_j / √n, as a user's row."""
        return pooled(self.implicit, profile.items)

    def estimate(self, profile: Profile, items: Array) -> Array:
        rated, values = self.table.take(profile.items, 0), self.standard(profile.ratings)
        taste = self.fold_in(rated, values, self.implied(profile))
        return affinities(taste, self.table.take(items, 0))


@fast_kernel
def pooled(table: Array, keys: Array) -> Array:
    """The sum of the n chosen rows over √n."""
    total = np.zeros(table.shape[1], np.float32)
    pool(total, table, keys)
    return total


@fast_step
def pool(total: Array, table: Array, keys: Array) -> None:
    """Add the sum of the n chosen rows over √n."""
    weight = np.float32(1 / np.sqrt(len(keys)))
    for key in keys:
        add(total, weight, table[key])


@fast_step
def settle(own: Array, before: Array, after: Array) -> None:
    """Add what a visit changed to the user's own row, and leave that move in `after`."""
    add(after, -ONE, before)
    add(own, ONE, after)


@fast_step
def share(move: Array, user_pace: Single, side: Side, keys: Array, rate: Single) -> None:
    """Pass a visit's `move` of the user's factors back to the rows pooled in them."""
    # The rows all move the same way, so together they would overshoot unless damped.
    paces = np.float32(0)
    for key in keys:
        paces += side.pace[key]
    damping = 1 + CURVATURE * rate * paces / (len(keys) * user_pace**2)
    weight = np.float32(1 / (user_pace * np.sqrt(len(keys)) * damping))
    for key in keys:
        add(side.table[key], weight * side.pace[key], move[:-1])


@fast_kernel
def sweep(rows: Rows, order: Array, users: Side, items: Side, implicit: Side, rate: Single) -> None:
    """One epoch on the squared error."""
    scratch = np.empty((2, users.table.shape[1]), np.float32)
    taste, before = scratch[0], scratch[1]
    for user in order:
        rated = rows.item[rows.starts[user] : rows.starts[user + 1]]
        copy(taste, users.table[user])
        pool(taste, implicit.table, rated)
        copy(before, taste)
        visit(rows, user, taste, rate * users.pace[user], items, rate)
        settle(users.table[user], before, taste)
        share(taste, users.pace[user], implicit, rated, rate)
