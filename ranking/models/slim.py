"""SLIM: sparse, non-negative item-to-item weights (Ning and Karypis, 2011)."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from toprecs.ranking.data import Sparse, grouped
from toprecs.ranking.model import Epochs, Penalty
from toprecs.ranking.models.item_model import ItemModel, ItemOptions, TopReasons, offer_reason
from toprecs.ranking.training.rounds import blocks
from toprecs.state.kernels.jit import Array, fast_kernel

TOLERANCE = 1e-5


class SLIMOptions(ItemOptions, frozen=True):
    """`regularisation` is λ₂ and `sparsity` is λ₁. By default both grow with the data.

    An item draws on at most `neighbours` others, the nearest by cosine.
    """

    regularisation: Penalty | None = None
    sparsity: Penalty | None = None
    neighbours: Annotated[int, Meta(ge=1, le=2000)] = 200
    epochs: Epochs = 30


class SLIM(ItemModel):
    """B ≥ 0 minimises ½‖W − WB‖² + ½λ₂‖B‖² + λ₁‖B‖₁ with a zero diagonal; scores are wB.

    Row i of B is `weights[starts[i] : starts[i + 1]]`, in the columns that `targets` names.
    """

    options: SLIMOptions
    starts: Array
    targets: Array
    weights: Array

    def solve(self, table: Array, norm: float) -> None:
        options, size = self.options, len(table)
        ridge = 0.4 * norm if options.regularisation is None else options.regularisation
        lasso = 0.002 * norm if options.sparsity is None else options.sparsity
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
        self.starts, order = grouped(nearest[columns, slots], size)
        self.targets = columns[order].astype(np.uint32)
        self.weights = weights[columns, slots][order]

    def weighted_sum(self, rows: Array, weights: Array) -> Array:
        return _weighted_sum(Sparse(self.starts, self.targets, self.weights), rows, weights)

    def explain(self, rows: Array, weights: Array, columns: Array, best: TopReasons) -> None:
        _explain(Sparse(self.starts, self.targets, self.weights), rows, weights, columns, best)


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
def _weighted_sum(table: Sparse, rows: Array, weights: Array) -> Array:
    starts, targets, values = table
    scores = np.zeros(len(starts) - 1, np.float32)
    for entry in range(len(rows)):
        row, weight = rows[entry], np.float32(weights[entry])
        if row >= 0 and weight > 0:
            for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                scores[targets[cell]] += weight * values[cell]
    return scores


@fast_kernel
def _explain(table: Sparse, rows: Array, weights: Array, columns: Array, best: TopReasons) -> None:
    starts, targets, values = table
    slots = np.zeros(len(starts), np.int32)
    for slot in range(len(columns)):
        slots[columns[slot]] = slot + 1
    for entry in range(len(rows)):
        row = rows[entry]
        if row >= 0 and weights[entry] > 0:
            for cell in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                if slots[targets[cell]]:
                    offer_reason(best, slots[targets[cell]] - 1, row, weights[entry] * values[cell])
