"""Arithmetic on short float32 vectors, for use inside kernels."""

from typing import Any

import numpy as np

from toprecs.state.kernels.jit import Array, fast_step

Float32 = Any
"""Kernels keep to float32, since one float64 would halve the width of their vectors."""
ONE: Float32 = np.float32(1)


@fast_step
def add(total: Array, weight: Float32, row: Array) -> None:
    """total += weight·row, over the length of `row`."""
    for column in range(len(row)):
        total[column] += weight * row[column]


@fast_step
def dot(left: Array, right: Array) -> Float32:
    """left·right, over the length of `left`."""
    total = np.float32(0)
    for column in range(len(left)):
        total += left[column] * right[column]
    return total


@fast_step
def copy(target: Array, source: Array) -> None:
    """target[:] = source, which numba takes seconds to compile."""
    for column in range(len(source)):
        target[column] = source[column]
