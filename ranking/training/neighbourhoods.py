"""The neighbour penalty ½α‖(I − W)·factors‖², and the search for each row's neighbours W."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack

from toprecs.ranking.data import Sparse
from toprecs.ranking.training.descent import Side
from toprecs.ranking.training.rounds import blocks
from toprecs.ranking.training.vectors import Float32, add
from toprecs.state.kernels.jit import Array, fast_kernel, fast_step, inline_step

MAX_READS = 20_000
"""The most entries read to find one row's neighbours. Its rarest features are read first."""
RATINGS_BESIDE_TAGS = 0.5
"""The length of a row's ratings, where that of its tags is 1."""


class Neighbours(NamedTuple):
    """W: row r has the neighbours `rows[r]`, whose `weights[r]` sum to 1, or are all 0."""

    rows: Array
    weights: Array


def tag_vectors(names: Sequence[str], tags: Mapping[str, Sequence[str]]) -> Any:
    """A unit TF-IDF row for each name; empty if it has no tag that another has too."""
    index: dict[str, int] = {}
    own = [tags.get(name, ()) for name in names]
    columns = np.array([index.setdefault(tag, len(index)) for row in own for tag in row], np.int32)
    rows = np.arange(len(names), dtype=np.int32).repeat([len(row) for row in own])
    counts = csr_array((np.ones(len(rows), np.float32), (rows, columns)), (len(names), len(index)))
    holders = np.bincount(counts.indices, minlength=len(index))
    counts.data *= (np.log1p(len(names) / holders) * (holders > 1))[counts.indices]
    counts.eliminate_zeros()
    return _unit(counts).tocsr()


def _unit(matrix: Any) -> Any:
    """The matrix with rows of length 1."""
    lengths = np.sqrt(matrix.power(2).sum(1)).clip(1e-9)
    return matrix.multiply(1 / lengths[:, None])


def nearest(ratings: Any, tags: Any, count: int) -> Neighbours:
    """Each row's `count` nearest by cosine, from sparse matrices with a row for each.

    Tags decide where a row has any, and ratings settle what they leave open.
    """
    vectors = _unit(ratings).tocsc()
    priority = np.diff(vectors.indptr)
    if tags.nnz:
        vectors = hstack([tags.tocsc(), vectors * RATINGS_BESIDE_TAGS], "csc")
        priority = np.append(np.diff(tags.tocsc().indptr) - tags.shape[0] - 1, priority)
    by_column = vectors[:, priority.argsort(kind="stable")]
    matrix, transposed = (
        Sparse(each.indptr.astype(np.int64), each.indices.astype(np.uint32), each.data)
        for each in (by_column.tocsr(), by_column)
    )
    shape = vectors.shape[0], count
    found = Neighbours(np.zeros(shape, np.int32), np.zeros(shape, np.float32))
    for block in blocks(shape[0], 4096):
        _search(matrix, transposed, block.start, block.stop, found)
    return Neighbours(found.rows, found.weights / found.weights.sum(1, keepdims=True).clip(1e-30))


@fast_kernel
def _search(by_row: Sparse, by_column: Sparse, first: int, end: int, found: Neighbours) -> None:
    cosines = np.zeros(len(found.rows), np.float32)
    for row in range(first, end):
        entry, reads = by_row.starts[row], 0
        while entry < by_row.starts[row + 1] and reads < MAX_READS:
            reads += _add_column(by_column, by_row.columns[entry], by_row.values[entry], cosines)
            entry += 1
        cosines[row] = 0
        best, weights = found.rows[row], found.weights[row]
        if reads > len(cosines):
            for other in range(len(cosines)):
                _keep_if_nearest(other, cosines, best, weights)
        else:
            for column in by_row.columns[by_row.starts[row] : entry]:
                for other in by_column.columns[_entries(by_column, column)]:
                    _keep_if_nearest(other, cosines, best, weights)


@inline_step
def _entries(matrix: Sparse, row: int) -> slice:
    return slice(matrix.starts[row], min(matrix.starts[row + 1], matrix.starts[row] + MAX_READS))


@fast_step
def _add_column(by_column: Sparse, column: int, value: Float32, cosines: Array) -> int:
    """Add one column's part of a row's cosine with each other row. Returns the entries read."""
    entries = _entries(by_column, column)
    others, values = by_column.columns[entries], by_column.values[entries]
    for entry in range(len(others)):
        cosines[others[entry]] += value * values[entry]
    return len(others)


@inline_step
def _keep_if_nearest(other: int, cosines: Array, best: Array, weights: Array) -> None:
    """Insert a row among the best if it belongs there, and clear its cosine."""
    cosine, cosines[other] = cosines[other], 0
    place = len(best) - 1
    if cosine > weights[place]:
        while place and weights[place - 1] < cosine:
            best[place], weights[place] = best[place - 1], weights[place - 1]
            place -= 1
        best[place], weights[place] = other, cosine


@fast_kernel
def means(neighbours: Neighbours, table: Array) -> Array:
    """W·factors, as rows whose biases are zero."""
    result = np.zeros((len(neighbours.rows), table.shape[1]), np.float32)
    for row in range(len(result)):
        for place in range(neighbours.rows.shape[1]):
            other, weight = neighbours.rows[row, place], neighbours.weights[row, place]
            for factor in range(table.shape[1] - 1):
                result[row, factor] += weight * table[other, factor]
    return result


@fast_kernel
def pull_to_neighbours(side: Side, neighbours: Neighbours, rate: Float32) -> None:
    """One step along −(I − W)ᵀ(I − W)·factors, damped so that no row overshoots."""
    gaps, factors = means(neighbours, side.table), side.table.shape[1] - 1
    slopes, loads = np.zeros(gaps.shape, np.float32), np.ones(len(gaps), np.float32)
    for row in range(len(gaps)):
        for factor in range(factors):
            gaps[row, factor] -= side.table[row, factor]
            slopes[row, factor] += gaps[row, factor]
        for place in range(neighbours.rows.shape[1]):
            other, weight = neighbours.rows[row, place], neighbours.weights[row, place]
            loads[other] += weight
            for factor in range(factors):
                slopes[other, factor] -= weight * gaps[row, factor]
    for row in range(len(gaps)):
        step_size = rate * side.step_scale[row]
        add(side.table[row], np.float32(step_size / (1 + step_size * loads[row])), slopes[row])
