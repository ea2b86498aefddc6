"""EASE: item-to-item weights in closed form (Steck, 2019)."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from toprecs.ranking.models.item_model import (
    ItemModel,
    ItemOptions,
    Power,
    TopReasons,
    offer_reason,
)
from toprecs.ranking.training.rounds import blocks
from toprecs.state.kernels.jit import Array, fast_kernel

BLOCK = 384
MIN_WEIGHT = 1e-20
"""A rating that has faded below this is skipped: float32 would turn subnormal, and slow."""


class EASEOptions(ItemOptions, frozen=True):
    """`regularisation` is λ. By default it grows with the data."""

    regularisation: Annotated[float, Meta(gt=0, le=1e12)] | None = None
    power: Power = 0.5


class EASE(ItemModel):
    """B minimises ‖W − WB‖² + λ‖B‖² with a zero diagonal, and a user's scores are wB.

    With P = (WᵀW + λI)⁻¹, B_ij = −P_ij / P_jj. It is kept as 16-bit multiples of `unit`, since a
    login's time goes on reading it.
    """

    options: EASEOptions
    weights: Array
    unit: float

    def solve(self, table: Array, norm: float) -> None:
        np.fill_diagonal(table, table.diagonal() + (self.options.regularisation or 1 + norm))
        _negated_inverse(table)
        table /= -table.diagonal()
        np.fill_diagonal(table, 0)
        self.unit = float(max(table.max(initial=1e-9), -table.min(initial=0))) / 32_000
        table /= self.unit
        self.weights = np.rint(table, out=table).astype(np.int16)

    def weighted_sum(self, rows: Array, weights: Array) -> Array:
        scores = np.zeros(len(self.weights), np.float32)
        _weighted_sum(self.weights, self.unit, rows, weights, scores)
        return scores

    def explain(self, rows: Array, weights: Array, columns: Array, best: TopReasons) -> None:
        _explain(self.weights, rows, weights, columns, best)


def _negated_inverse(table: Array) -> None:
    """Turn a positive definite matrix into minus its inverse, by the sweep operator on blocks.

    scipy's LAPACK calls hold the interpreter's lock, and would stall logins for seconds.
    """
    bands = [slice(start, start + BLOCK) for start in range(0, len(table), BLOCK)]
    for pivot in blocks(len(table), BLOCK):
        # Only the blocks on and below the diagonal are kept up to date.
        column = np.vstack([table[pivot, : pivot.start].T, table[pivot.start :, pivot]])
        inverse = np.linalg.inv(table[pivot, pivot])
        swept = column @ inverse
        for band in bands:
            table[band, : band.stop] -= swept[band] @ column[: band.stop].T
        swept[pivot] = -inverse
        table[pivot, : pivot.start] = swept[: pivot.start].T
        table[pivot.start :, pivot] = swept[pivot.start :]
    for band in bands:
        table[: band.start, band] = table[band, : band.start].T


@fast_kernel
def _weighted_sum(table: Array, unit: float, rows: Array, weights: Array, scores: Array) -> None:
    """Four rows at a time, so that their cache misses overlap."""
    picked, amounts = np.zeros(len(rows) + 4, np.uint32), np.zeros(len(rows) + 4, np.float32)
    count = 0
    for entry in range(len(rows)):
        if rows[entry] >= 0 and weights[entry] > MIN_WEIGHT:
            picked[count], amounts[count] = rows[entry], weights[entry] * unit
            count += 1
    for at in range(0, count, 4):
        a, b = table[picked[at]], table[picked[at + 1]]
        c, d = table[picked[at + 2]], table[picked[at + 3]]
        w, x, y, z = amounts[at], amounts[at + 1], amounts[at + 2], amounts[at + 3]
        for place in range(len(scores)):
            scores[place] += w * a[place] + x * b[place] + y * c[place] + z * d[place]


@fast_kernel
def _explain(table: Array, rows: Array, weights: Array, columns: Array, best: TopReasons) -> None:
    for entry in range(len(rows)):
        if rows[entry] >= 0 and weights[entry] > 0:
            for slot in range(len(columns)):
                offer_reason(
                    best, slot, rows[entry], weights[entry] * table[rows[entry], columns[slot]]
                )
