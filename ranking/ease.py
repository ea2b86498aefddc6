"""EASE: item-to-item weights in closed form (Steck, 2019)."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from toprecs.ranking.data import Profile, TrainingData
from toprecs.ranking.gram import HeadOptions, gram, head_places
from toprecs.ranking.model import Model
from toprecs.ranking.rounds import blocks
from toprecs.state.jit import Array, kernel

BLOCK = 384


class EASEOptions(HeadOptions, frozen=True):
    """`regularisation` is λ. By default it grows with the data."""

    regularisation: Annotated[float, Meta(gt=0, le=1e12)] | None = None


class EASE(Model):
    """B minimises ‖W − WB‖² + λ‖B‖² with a zero diagonal, and a user's scores are wB.

    With P = (WᵀW + λI)⁻¹, B_ij = −P_ij / P_jj.
    """

    follows_trends = True

    options: EASEOptions
    places: Array
    weights: Array

    def learn(self, data: TrainingData, rng: np.random.Generator) -> None:
        self.places = head_places(data, self.options.head)
        table = gram(data, self.places)
        penalty = self.options.regularisation or 1 + float(np.trace(table)) ** 0.5
        np.fill_diagonal(table, table.diagonal() + penalty)
        _negated_inverse(table)
        table /= -table.diagonal()
        np.fill_diagonal(table, 0)
        self.weights = table

    def score(self, profile: Profile, items: Array) -> Array:
        return _scores(self.weights, self.places, profile.items, profile.weights, items)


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


@kernel
def _scores(table: Array, places: Array, rated: Array, weights: Array, items: Array) -> Array:
    scores, columns = np.empty(len(items)), np.empty(len(items), np.uint32)
    for slot in range(len(items)):
        scores[slot] = 0 if places[items[slot]] >= 0 else np.nan
        columns[slot] = max(places[items[slot]], 0)
    for entry in range(len(rated)):
        place, weight = places[rated[entry]], weights[entry]
        if place >= 0 and weight > 0:
            row = table[place]
            for slot in range(len(items)):
                scores[slot] += weight * row[columns[slot]]
    return scores
