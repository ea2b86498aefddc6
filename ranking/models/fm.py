"""A factorisation machine over the user, the item, the item's tags and the time."""

from collections import Counter
from typing import Annotated

import numpy as np
from msgspec import Meta

from toprecs.ranking.data import Profile, Sparse, TrainingData
from toprecs.ranking.models.rating_model import FactorModel, FactorOptions, Weight
from toprecs.ranking.training.bins import period_of, period_starts
from toprecs.ranking.training.descent import ByUser, Side, epochs, random_side, sensitivity
from toprecs.ranking.training.ridge import affinities
from toprecs.ranking.training.vectors import ONE, Float32, add, dot
from toprecs.state.kernels.jit import Array, fast_kernel, fast_step

CONTEXT = np.float32(0.3)
"""The length of x over an item's tags, and over the periods. At 1 they overfit."""


class FMOptions(FactorOptions, frozen=True):
    """Time is one of `periods`. Of an item's tags, the `tags` commonest are features."""

    regularisation: Weight = 1.15
    periods: Annotated[int, Meta(ge=1, le=1000)] = 10
    tags: Annotated[int, Meta(ge=0, le=10_000)] = 16


class FM(FactorModel):
    """r̂ = mean + Σ w_a·x_a + Σ_{a<b} (v_a·v_b)·x_a·x_b, over the features a of a rating.

    A feature's row is its v, then its w. Items that have tags but no ratings are predicted from
    their tags. Rendle, "Factorization machines", 2010.
    """

    options: FMOptions
    period_starts: Array
    periods: Array

    def train(self, data: TrainingData, rows: ByUser, rng: np.random.Generator) -> None:
        options = self.options
        self.items = list(dict.fromkeys([*data.items, *data.tags]))
        features = self._features(data)
        self.period_starts = period_starts(data.time, options.periods)
        period = period_of(self.period_starts, data.time[rows.origin])
        ratings = np.bincount(rows.item, minlength=len(self.items) + 1)
        counts = (
            np.diff(rows.starts),
            np.bincount(
                features.columns, ratings.repeat(np.diff(features.starts)) * features.values**2
            ),
            np.bincount(period[period >= 0], minlength=len(self.period_starts) + 1),
        )
        users, items, periods = (random_side(count, options.factors, rng) for count in counts)
        for order, rate in epochs(rows, options.epochs, options.learning_rate, rng):
            run_epoch(rows, period, features, order, users, items, periods, rate)
            self.regularise(rate, users, items, periods)
        self.table, self.periods = merged(features, items.table), periods.table

    def _features(self, data: TrainingData) -> Sparse:
        """Each item's features, itself and its tags, with their x. The unknown item is last."""
        tags = [dict.fromkeys(data.tags.get(item, ())) for item in self.items]
        common = Counter(tag for own in tags for tag in own).most_common()
        number = {
            tag: len(tags) + 1 + rank for rank, (tag, count) in enumerate(common) if count > 1
        }
        starts, feature, value = [0], [], []
        for item, own in enumerate([*tags, {}]):
            kept = sorted(number[tag] for tag in own if tag in number)[: self.options.tags]
            feature += [item, *kept]
            value += [1.0, *(CONTEXT / len(kept) ** 0.5 for _ in kept)]
            starts.append(len(feature))
        return Sparse(np.array(starts), np.array(feature), np.array(value, np.float32))

    def estimate(self, profile: Profile, items: Array) -> Array:
        then = period_of(self.period_starts, profile.times)
        now = np.full(len(items), period_of(self.period_starts, profile.now))
        rated = dated(self.table, profile.items, self.periods, then)
        user_row = self.fold_in(rated, self.standard(profile.ratings))
        return affinities(user_row, dated(self.table, items, self.periods, now))


@fast_step
def _join(total: Array, x: Float32, row: Array) -> None:
    """Add a feature to a set of them, whose row is Σ x·v and then all of the set's own terms."""
    total[-1] += x * dot(row[:-1], total)
    add(total, x, row)


@fast_step
def _join_item(total: Array, features: Sparse, item: int, table: Array) -> None:
    for place in range(features.starts[item], features.starts[item + 1]):
        _join(total, features.values[place], table[features.columns[place]])


@fast_step
def _learn(side: Side, feature: int, x: Float32, total: Array, step_size: Float32) -> None:
    """∂r̂/∂v = x·(Σ x·v − x·v), and ∂r̂/∂w = x."""
    row, step_size = side.table[feature], step_size * x * side.step_scale[feature]
    for factor in range(len(row) - 1):
        row[factor] += step_size * (total[factor] - x * row[factor])
    row[-1] += step_size


@fast_kernel
def merged(features: Sparse, table: Array) -> Array:
    """One row for each item, that acts as all its features do."""
    result = np.zeros((len(features.starts) - 1, table.shape[1]), np.float32)
    for item in range(len(result)):
        _join_item(result[item], features, item, table)
    return result


@fast_kernel
def dated(table: Array, items: Array, periods: Array, period: Array) -> Array:
    """One row for each item in its period."""
    result = np.zeros((len(items), table.shape[1]), np.float32)
    for row in range(len(items)):
        add(result[row], ONE, table[items[row]])
        _join(result[row], CONTEXT, periods[period[row]])
    return result


@fast_kernel
def run_epoch(
    rows: ByUser,
    period: Array,
    features: Sparse,
    order: Array,
    users: Side,
    items: Side,
    periods: Side,
    rate: Float32,
) -> None:
    """One epoch on the squared error."""
    total = np.empty(users.table.shape[1], np.float32)
    for user in order:
        for row in range(rows.starts[user], rows.starts[user + 1]):
            item = rows.item[row]
            total.fill(0)
            _join_item(total, features, item, items.table)
            _join(total, CONTEXT, periods.table[period[row]])
            _join(total, ONE, users.table[user])
            damping = sensitivity(total, total, users.step_scale[user], items.step_scale[item])
            step_size = (rows.value[row] - total[-1]) * rate / (ONE + rate * damping)
            _learn(users, user, ONE, total, step_size)
            _learn(periods, period[row], CONTEXT, total, step_size)
            for place in range(features.starts[item], features.starts[item + 1]):
                _learn(items, features.columns[place], features.values[place], total, step_size)
