"""SVD++: matrix factorisation that also learns from which items a user chose to rate."""

from typing import NamedTuple

import numpy as np

from toprecs.ranking.data import Profile, TrainingData
from toprecs.ranking.models.rating_model import FactorModel, FactorOptions, Weight
from toprecs.ranking.training.descent import ByUser, Side, epochs, random_sides, shrink, step_user
from toprecs.ranking.training.ridge import affinities
from toprecs.ranking.training.vectors import ONE, Float32, add, copy
from toprecs.state.kernels.jit import Array, fast_kernel, fast_step

CURVATURE = 0.3
"""A generous guess at how sharply one rating's error bends along a factor."""


class SVDppOptions(FactorOptions, frozen=True):
    """`implicit_regularisation` is to the y what `regularisation` is to the other factors."""

    regularisation: Weight = 1.3
    implicit_regularisation: Weight = 3.0


class Pooled(NamedTuple):
    """A term of user u's row: Σ rows / √n, over the n rows `keys[starts[u] : starts[u + 1]]`."""

    starts: Array
    keys: Array
    side: Side


def implicit_term(rows: ByUser, items: Side) -> Pooled:
    """The y of each user's items, starting at zero."""
    return Pooled(rows.starts, rows.item, Side(np.zeros_like(items.table), items.step_scale))


class SVDpp(FactorModel):
    """r̂ = mean + b_u + b_i + q_i·(p_u + Σ y_j / √n), over the n items j that the user rated.

    Koren, "Factorization meets the neighborhood", 2008. The y take one step for all of a user's
    ratings, so an epoch is linear in the number of ratings.
    """

    options: SVDppOptions
    implicit: Array

    def train(self, data: TrainingData, rows: ByUser, rng: np.random.Generator) -> None:
        options = self.options
        users, items = random_sides(rows, len(data.items), options.factors, rng)
        implicit = implicit_term(rows, items)
        for order, rate in epochs(rows, options.epochs, options.learning_rate, rng):
            run_epoch(rows, order, users, items, (implicit,), rate)
            self.regularise(rate, users, items)
            shrink(implicit.side, rate, options.implicit_regularisation, 0.0)
        self.table, self.implicit = items.table, implicit.side.table

    def implied(self, profile: Profile) -> Array:
        """Σ y_j / √n, as a user's row."""
        return pooled(self.implicit, profile.items)

    def estimate(self, profile: Profile, items: Array) -> Array:
        rated, values = self.table.take(profile.items, 0), self.standard(profile.ratings)
        user_row = self.fold_in(rated, values, self.implied(profile))
        return affinities(user_row, self.table.take(items, 0))


@fast_kernel
def pooled(table: Array, keys: Array) -> Array:
    """The sum of the n chosen rows over √n."""
    total = np.zeros(table.shape[1], np.float32)
    _pool(total, table, keys)
    return total


@fast_step
def _pool(total: Array, table: Array, keys: Array) -> None:
    weight = np.float32(1 / np.sqrt(len(keys)))
    for key in keys:
        add(total, weight, table[key])


@fast_step
def add_pooled(user_row: Array, user: int, terms: tuple[Pooled, ...]) -> None:
    """Add each term to a copy of the user's own row."""
    for starts, keys, side in terms:
        _pool(user_row, side.table, keys[starts[user] : starts[user + 1]])


@fast_step
def pass_back(
    move: Array, user: int, users: Side, terms: tuple[Pooled, ...], rate: Float32
) -> None:
    """Pass a move of the user's whole row back to their own row, and to the rows pooled in it."""
    add(users.table[user], ONE, move)
    user_scale = users.step_scale[user]
    for starts, all_keys, side in terms:
        keys = all_keys[starts[user] : starts[user + 1]]
        # The rows all move the same way, so together they would overshoot unless damped.
        step_scales = np.float32(0)
        for key in keys:
            step_scales += side.step_scale[key]
        damping = 1 + CURVATURE * rate * step_scales / (len(keys) * user_scale**2)
        weight = np.float32(1 / (user_scale * np.sqrt(len(keys)) * damping))
        for key in keys:
            add(side.table[key], weight * side.step_scale[key], move[:-1])


@fast_kernel
def run_epoch(
    rows: ByUser, order: Array, users: Side, items: Side, terms: tuple[Pooled, ...], rate: Float32
) -> None:
    """One epoch on the squared error."""
    scratch = np.empty((2, users.table.shape[1]), np.float32)
    user_row, before = scratch[0], scratch[1]
    for user in order:
        copy(user_row, users.table[user])
        add_pooled(user_row, user, terms)
        copy(before, user_row)
        step_user(rows, user, user_row, rate * users.step_scale[user], items, rate)
        add(user_row, -ONE, before)
        pass_back(user_row, user, users, terms, rate)
