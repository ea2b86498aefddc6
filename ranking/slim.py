"""SLIM: sparse, non-negative item-to-item weights (Ning and Karypis, 2011)."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from toprecs.ranking.data import Profile, TrainingData, starts_of
from toprecs.ranking.gram import HeadOptions, gram, head_places
from toprecs.ranking.model import Epochs, Model, Penalty
from toprecs.ranking.rounds import blocks
from toprecs.state.jit import Array, fast_kernel

TOLERANCE = 1e-5


class SLIMOptions(HeadOptions, frozen=True):
    """`regularisation` is λ₂ and `sparsity` is λ₁. By default both grow with the data.

    An item draws on at most `neighbours` others, the nearest by cosine.
    """

    regularisation: Penalty | None = None
    sparsity: Penalty | None = None
    neighbours: Annotated[int, Meta(ge=1, le=2000)] = 200
    epochs: Epochs = 30


class SLIM(Model):
    """B ≥ 0 minimises ½‖W − WB‖² + ½λ₂‖B‖² + λ₁‖B‖₁ with a zero diagonal; scores are wB.

    Column j of B is `weights[starts[j] : starts[j + 1]]`, on the rows in `sources`.
    """

    follows_trends = True

    options: SLIMOptions
    places: Array
    starts: Array
    sources: Array
    weights: Array

    def learn(self, data: TrainingData, rng: np.random.Generator) -> None:
        options = self.options
        self.places = head_places(data, options.head)
        table = gram(data, self.places)
        size, mass = len(table), float(np.trace(table))
        ridge = 0.4 * mass**0.5 if options.regularisation is None else options.regularisation
        lasso = 0.002 * mass**0.5 if options.sparsity is None else options.sparsity
        width = min(options.neighbours, size)
        nearest, weights = np.zeros((size, width), np.uint32), np.zeros((size, width), np.float32)
        inverse_norms = table.diagonal() ** -0.5
        for block in blocks(size, 256):
            distance = table[block] * -inverse_norms
            np.fill_diagonal(distance[:, block], np.inf)
            nearest[block] = np.sort(np.argpartition(distance, width - 1)[:, :width])
            _descend(
                table, block.start, nearest[block], weights[block], ridge, lasso, options.epochs
            )
        columns, slots = np.nonzero(weights)
        self.starts = starts_of(columns, size)
        self.sources, self.weights = nearest[columns, slots], weights[columns, slots]

    def score(self, profile: Profile, items: Array) -> Array:
        columns = self.starts, self.sources, self.weights
        return _scores(columns, self.places, profile.items, profile.weights, items)


@fast_kernel
def _descend(
    table: Array,
    first: int,
    nearest: Array,
    weights: Array,
    ridge: float,
    lasso: float,
    epochs: int,
) -> None:
    """Coordinate descent on the columns of B from `first` on, each over its `nearest` rows."""
    width = nearest.shape[1]
    local, slack = np.empty((width, width), np.float32), np.empty(width, np.float32)
    fetched = np.empty(width, np.bool_)
    for column in range(len(nearest)):
        target, sources, weight = first + column, nearest[column], weights[column]
        for a in range(width):
            slack[a] = table[target, sources[a]] - lasso
            fetched[a] = False
        for _ in range(epochs):
            largest = 0.0
            for a in range(width):
                if (weight[a] == 0 and slack[a] <= 0) or sources[a] == target:
                    continue
                if not fetched[a]:
                    fetched[a] = True
                    for b in range(width):
                        local[a, b] = table[sources[a], sources[b]]
                best = (slack[a] + local[a, a] * weight[a]) / (local[a, a] + ridge)
                change = np.float32(max(best, 0.0)) - weight[a]
                weight[a] += change
                for b in range(width):
                    slack[b] -= change * local[a, b]
                largest = max(largest, abs(change))
            if largest < TOLERANCE:
                break


@fast_kernel
def _scores(
    columns: tuple[Array, ...], places: Array, rated: Array, liked: Array, items: Array
) -> Array:
    starts, sources, weights = columns
    taste, scores = np.zeros(len(starts)), np.empty(len(items))
    for entry in range(len(rated)):
        taste[places[rated[entry]]] = liked[entry]  # Items outside the head land on a spare slot.
    for slot in range(len(items)):
        column, total = places[items[slot]], 0.0
        if column < 0:
            scores[slot] = np.nan
            continue
        for entry in range(np.uint64(starts[column]), np.uint64(starts[column + 1])):
            total += weights[entry] * taste[sources[entry]]
        scores[slot] = total
    return scores
