"""Boxes, and the compiler that links steps into kernels."""

import gc
import weakref
from typing import NamedTuple

import numpy as np
import pytest

from toprecs.state.kernels.intrinsics import boxed
from toprecs.state.kernels.jit import inline_step, kernel, step


class Numbers(NamedTuple):
    on: bool
    small: np.int32
    rough: np.float32
    exact: float


class Twins(NamedTuple):
    first: np.ndarray
    second: np.ndarray


class Everything(NamedTuple):
    numbers: Numbers
    grid: np.ndarray
    twins: Twins
    records: np.ndarray


@inline_step
def _weighted(numbers, value):
    return value * numbers.small + numbers.rough if numbers.on else value * numbers.exact


@step
def _sum(numbers, values):
    total = 0.0
    for value in values:
        total += _weighted(numbers, value)
    return total


@step
def _fill(everything):
    (numbers, grid, (first, second)), records = everything[:3], everything.records
    for row in range(len(grid)):
        records[row].total = _sum(numbers, grid[row]) + _weighted(numbers, first[row] - second[row])
    if not len(grid):
        raise ValueError("no rows")


@kernel
def _run(box):
    _fill(box.value)
    return _sum(box.value.numbers, box.value.twins[-1]) + box.value.grid.size


def _everything(on, rows):
    draw = np.random.default_rng(rows)
    return Everything(
        Numbers(on, np.int32(-3), np.float32(0.5), 0.1),
        draw.random((rows, 10))[:, ::2],
        Twins(draw.random(rows), draw.random(rows)),
        np.zeros(rows, [("flag", np.int8), ("total", np.float64)]),
    )


@pytest.mark.parametrize(("on", "rows"), [(True, 2), (False, 7)])
def test_a_kernel_reads_and_writes_every_kind_of_field(on, rows):
    def weighted(values):
        return values * -3 + 0.5 if on else values * 0.1

    _, grid, (first, second), records = everything = _everything(on, rows)
    assert _run(boxed(everything)) == pytest.approx(weighted(second).sum() + grid.size)
    assert records["total"] == pytest.approx(weighted(grid).sum(1) + weighted(first - second))
    assert gc.isenabled()


def test_a_steps_error_reaches_python():
    everything = _everything(True, 2)
    with pytest.raises(ValueError, match="no rows"):
        _run(boxed(everything._replace(grid=everything.grid[:0])))


def test_a_box_holds_its_arrays_for_as_long_as_it_lives():
    box = boxed(_everything(True, 2))
    grid = weakref.ref(box.value.grid)
    _run(box)
    assert grid() is not None
    del box
    assert grid() is None
