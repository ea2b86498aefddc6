"""What the item-to-item models share: the head of the catalogue, and its Gram matrix."""

import math
from abc import abstractmethod
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from toprecs.ranking.data import Profile, Sparse, TrainingData, grouped, starts_of
from toprecs.ranking.model import Candidates, Model, Options
from toprecs.ranking.training.rounds import blocks
from toprecs.state.kernels.jit import Array, inline_step, kernel
from toprecs.topk.workspace import REASONS

MEMORY_SHARE = 0.25
"""Of the `memory` setting, for one matrix: the old model serves while the next is trained."""

Power = Annotated[float, Meta(ge=0, le=4)]


class ItemOptions(Options, frozen=True):
    """`head` is the most items to model. The `memory` setting may allow fewer.

    Training sees each liking raised to `power`: below 1, mild likes count for more.
    """

    candidates: Candidates = 100
    head: Annotated[int, Meta(ge=1)] = 8192
    power: Power = 1.0


class TopReasons(NamedTuple):
    """For each slot, the rows that add the largest positive amounts, padded with -1."""

    rows: Array
    amounts: Array


class ItemModel(Model):
    """Scores are wB: the profile's weights, times a matrix over the most liked items.

    `places` holds each item's place in that head, or -1.
    """

    follows_trends = True

    options: ItemOptions
    places: Array
    head_size: int

    def learn(self, data: TrainingData, rng: np.random.Generator) -> None:
        self.places = head_places(data, self.options.head)
        self.head_size = int(self.places.max()) + 1
        table = gram(data, self.places, self.options.power)
        self.solve(table, float(np.trace(table)) ** 0.5)

    @abstractmethod
    def solve(self, table: Array, norm: float) -> None:
        """Learn B from WᵀW, which may be overwritten. Default penalties follow `norm`, ‖W‖."""

    @abstractmethod
    def weighted_sum(self, rows: Array, weights: Array) -> Array:
        """The weighted sum of rows of B, in float32. Row -1 is skipped."""

    @abstractmethod
    def explain(self, rows: Array, weights: Array, columns: Array, best: TopReasons) -> None:
        """Call `offer_reason` with what each row adds to each column. Row -1 is skipped."""

    def reasons(self, profile: Profile, columns: Array) -> Array:
        """For each place in the head, the places of the rated items that add most to its score."""
        shape = len(columns), REASONS
        best = TopReasons(np.full(shape, -1, np.int32), np.zeros(shape))
        self.explain(self.places.take(profile.items), profile.weights, columns, best)
        return best.rows

    def scan(self, profile: Profile, repeats: bool = False) -> Array:
        """The score of every place in the head. Without `repeats`, the profile's own get 0."""
        rows = self.places.take(profile.items)
        scores = self.weighted_sum(rows, profile.weights)
        if not repeats:
            _clear(scores, rows)
        return scores

    def score(self, profile: Profile, items: Array) -> Array:
        return np.append(self.scan(profile), np.float64(np.nan))[self.places[items]]


@kernel
def _clear(scores: Array, rows: Array) -> None:
    for row in rows:
        if row >= 0:
            scores[row] = 0


@inline_step
def offer_reason(best: TopReasons, slot: int, row: int, amount: float) -> None:
    """Offer a row as one of a slot's best."""
    if amount > best.amounts[slot, REASONS - 1]:
        for rank in range(REASONS):
            if amount > best.amounts[slot, rank]:
                best.rows[slot, rank], row = row, best.rows[slot, rank]
                best.amounts[slot, rank], amount = amount, best.amounts[slot, rank]


def head_places(data: TrainingData, most: int) -> Array:
    """Each item's place among the most liked, or -1."""
    liked = np.bincount(data.item, data.liking, len(data.items))
    size = min(most, math.isqrt(int(data.memory * MEMORY_SHARE) // 4), int(np.count_nonzero(liked)))
    places = np.full(len(data.items), -1, np.int32)
    places[np.argsort(-liked, kind="stable")[:size]] = np.arange(size)
    return places


def gram(data: TrainingData, places: Array, power: float) -> Array:
    """WᵀW over the head, where W holds each user's liking of each item, to a power."""
    size = int(places.max()) + 1
    rows = np.flatnonzero((places[data.item] >= 0) & (data.liking > 0))
    user, item = data.user[rows], places[data.item[rows]]
    weight = data.liking[rows].astype(np.float32) ** power
    starts, order = grouped(item, size)
    by_item = Sparse(starts, user[order], weight[order])
    by_user = Sparse(starts_of(user, len(data.users)), item.view(np.uint32), weight)
    table = np.zeros((size, size), np.float32)
    for block in blocks(size, 256):
        _add_rows(table, block.start, block.stop, by_item, by_user)
    return table


@kernel
def _add_rows(table: Array, first: int, last: int, by_item: Sparse, by_user: Sparse) -> None:
    item_starts, raters, rater_weights = by_item
    user_starts, items, weights = by_user
    for item in range(first, last):
        sums = table[item]
        for entry in range(item_starts[item], item_starts[item + 1]):
            user, weight = raters[entry], rater_weights[entry]
            for row in range(np.uint64(user_starts[user]), np.uint64(user_starts[user + 1])):
                sums[items[row]] += weight * weights[row]
