"""Fold-in: a user's factors from their live profile, with the items' held fixed."""

import numpy as np

from toprecs.ranking.training.vectors import add, dot
from toprecs.state.kernels.jit import Array, fast_kernel, fast_step

TOLERANCE = 1e-3
"""The share of the first gradient's length at which a solution is close enough."""


@fast_kernel
def ridge(design: Array, targets: Array, penalties: Array) -> Array:
    """The w that minimises ‖targets − design·w‖² + Σ penalties·w².

    Conjugate gradients need about ten passes over the design, which costs less than forming and
    factorising its Gram matrix, and grows only linearly with the number of factors.
    """
    vectors = np.zeros((4, design.shape[1]), np.float32)
    _descend(design, targets, penalties, vectors)
    return vectors[0]  # type: ignore[no-any-return]


@fast_step
def _descend(design: Array, targets: Array, penalties: Array, vectors: Array) -> None:
    solution, slope, direction, curved = vectors[0], vectors[1], vectors[2], vectors[3]
    for row in range(len(design)):
        add(slope, np.float32(targets[row]), design[row])
    squared_slope = previous = dot(slope, slope)
    enough = max(TOLERANCE**2 * squared_slope, 1e-20)
    for _ in range(2 * len(solution)):
        if squared_slope <= enough:
            return
        for column in range(len(solution)):
            direction[column] = slope[column] + squared_slope / previous * direction[column]
            curved[column] = penalties[column] * direction[column]
        for row in range(len(design)):
            add(curved, dot(design[row], direction), design[row])
        step_size = squared_slope / dot(direction, curved)
        add(solution, step_size, direction)
        add(slope, -step_size, curved)
        previous, squared_slope = squared_slope, dot(slope, slope)


def regression(rated: Array, values: Array) -> tuple[Array, Array]:
    """The design and targets for a user's row, from a copy of the rated items' rows."""
    targets = values - rated[:, -1]
    rated[:, -1] = 1
    return rated, targets


def affinities(user_row: Array, items: Array) -> Array:
    """b_u + b_i + p·q of one user's row with many items' rows."""
    weights = user_row.copy()
    weights[-1] = 1
    scores: Array = items @ weights + user_row[-1]
    return scores
