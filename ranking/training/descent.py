"""Stochastic gradient descent on latent factors, shared by the models that predict ratings.

A *table* has one float32 row for each user or item: its factors, then its bias. An item table has
one more row, of zeros, which the unknown item -1 lands on.

A row with n ratings takes steps in proportion to 1/√n, and its factors are penalised in proportion
to √n, which is how the noise in its gradient grows. So one setting suits small and large data.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from toprecs.ranking.training.rounds import rounds
from toprecs.ranking.training.vectors import ONE, Float32, dot
from toprecs.state.kernels.intrinsics import prefetch
from toprecs.state.kernels.jit import Array, fast_kernel, fast_step, kernel

INITIAL_SPREAD = 0.05
"""The spread of factors before training."""
PREFETCH_DISTANCE, CACHE_LINE = 3, 16
"""How many ratings ahead an item's row is fetched, and how many floats each fetch brings."""


class ByUser(NamedTuple):
    """Standardised ratings: user u's are `starts[u] : starts[u + 1]`, in random order.

    `origin` is each one's row in the training data.
    """

    starts: Array
    item: Array
    value: Array
    origin: Array


class Side(NamedTuple):
    """A table in training, and the factor 1/√n that scales each row's steps."""

    table: Array
    step_scale: Array


def shuffled(starts: Array, item: Array, value: Array, rng: np.random.Generator) -> ByUser:
    """The rows, each user's in random order, so that their newest ratings count no more."""
    origin = np.arange(len(item))
    _shuffle_runs(origin, starts, rng.random(len(item)))
    return ByUser(starts, item[origin], value[origin].astype(np.float32), origin)


@kernel
def _shuffle_runs(values: Array, starts: Array, draws: Array) -> None:
    for run in range(len(starts) - 1):
        first = starts[run]
        for place in range(first + 1, starts[run + 1]):
            other = first + int(draws[place] * (place - first + 1))
            values[place], values[other] = values[other], values[place]


def side_of(table: Array, counts: Array) -> Side:
    """A table about to be trained on the given number of ratings a row. Those with none stay."""
    return Side(table, (np.sqrt(counts) / np.maximum(counts, 1)).astype(np.float32))


def random_side(counts: Array, factors: int, rng: np.random.Generator) -> Side:
    """Small random factors and no biases. Rows without ratings are zero."""
    table = INITIAL_SPREAD * rng.standard_normal((len(counts), factors + 1), np.float32)
    table[:, -1] = table[counts == 0] = 0
    return side_of(table, counts)


def zero_side(counts: Array, factors: int = 0) -> Side:
    """Rows that start at zero. With no factors, each is only a bias."""
    return side_of(np.zeros((len(counts), factors + 1), np.float32), counts)


def random_sides(
    rows: ByUser, items: int, factors: int, rng: np.random.Generator
) -> tuple[Side, Side]:
    """Where the users and the items start."""
    users = random_side(np.diff(rows.starts), factors, rng)
    return users, random_side(np.bincount(rows.item, minlength=items + 1), factors, rng)


def rates(count: int, learning_rate: float) -> Iterator[Float32]:
    """Each epoch's float32 rate, which falls evenly towards zero."""
    return (np.float32(learning_rate * (1 - epoch / count)) for epoch in rounds(count))


def user_order(count: int, rng: np.random.Generator) -> Array:
    """A random order. Too many users for the processor's cache go in short consecutive runs."""
    run = 1 + count // 2**15
    order = (rng.permutation(-(-count // run))[:, None] * run + np.arange(run)).ravel()
    return order[order < count]


def epochs(
    rows: ByUser, count: int, learning_rate: float, rng: np.random.Generator
) -> Iterator[tuple[Array, Float32]]:
    """For each epoch, an order of the users and a rate."""
    return ((user_order(len(rows.starts) - 1, rng), rate) for rate in rates(count, learning_rate))


@fast_kernel
def shrink(side: Side, rate: Float32, regularisation: float, bias_regularisation: float) -> None:
    """One step on ½(λ√n‖factors‖² + λ_b·bias²) for each row, implicit so that none overshoots."""
    table = side.table
    bias = table.shape[1] - 1
    kept = np.float32(1 / (1 + rate * regularisation))
    for row in range(len(table)):
        for factor in range(bias):
            table[row, factor] *= kept
        table[row, bias] /= 1 + rate * side.step_scale[row] * bias_regularisation


@fast_step
def affinity(user: Array, item: Array) -> Float32:
    """b_u + b_i + p·q, of two rows."""
    return dot(user[:-1], item) + user[-1] + item[-1]


@fast_step
def sensitivity(user: Array, item: Array, user_rate: Float32, item_rate: Float32) -> Float32:
    """How far steps at these rates move two rows' affinity, for each unit of error.

    Dividing a step by 1 + this makes it implicit, so that no data or rate can make it overshoot.
    """
    total = user_rate + item_rate
    for factor in range(len(user) - 1):
        total += user_rate * item[factor] * item[factor] + item_rate * user[factor] * user[factor]
    return total


@fast_step
def step_pair(user: Array, item: Array, user_step: Float32, item_step: Float32) -> None:
    """Move each of two rows along the gradient of their affinity."""
    bias = len(user) - 1
    for factor in range(bias):
        p, q = user[factor], item[factor]
        user[factor] = p + user_step * q
        item[factor] = q + item_step * p
    user[bias] += user_step
    item[bias] += item_step


@fast_step
def step_user(
    rows: ByUser, user: int, user_row: Array, user_rate: Float32, items: Side, rate: Float32
) -> None:
    """A step on the squared error of each of a user's ratings, which moves `user_row`."""
    bias = len(user_row) - 1
    for row in range(rows.starts[user], rows.starts[user + 1]):
        upcoming = items.table[rows.item[min(row + PREFETCH_DISTANCE, len(rows.item) - 1)]]
        for column in range(0, len(upcoming), CACHE_LINE):
            prefetch(upcoming, column)
        item = np.uint32(rows.item[row])
        rated, item_rate = items.table[item], rate * items.step_scale[item]
        # `affinity` and `sensitivity` in one pass: training spends most of its time here.
        product = user_norm = item_norm = np.float32(0)
        for factor in range(bias):
            product += user_row[factor] * rated[factor]
            user_norm += user_row[factor] * user_row[factor]
            item_norm += rated[factor] * rated[factor]
        error = rows.value[row] - product - user_row[bias] - rated[bias]
        error /= ONE + user_rate * (ONE + item_norm) + item_rate * (ONE + user_norm)
        step_pair(user_row, rated, error * user_rate, error * item_rate)


@fast_kernel
def run_epoch(rows: ByUser, order: Array, users: Side, items: Side, rate: Float32) -> None:
    """One epoch on ½Σ(r − b_u − b_i − p·q)²."""
    for user in order:
        step_user(rows, user, users.table[user], rate * users.step_scale[user], items, rate)
