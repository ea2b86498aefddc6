"""Ratings and times as a few categories, for the models that need them so."""

import numpy as np

from toprecs.state.kernels.jit import Array

MAX_GRADES = 11


def grades_of(ratings: Array) -> Array:
    """The distinct ratings, rising; or if there are many, the means of equally wide bins."""
    distinct = np.unique(ratings)
    if len(distinct) <= MAX_GRADES:
        return distinct
    bins = nearest_grade(np.linspace(distinct[0], distinct[-1], MAX_GRADES), ratings)
    counts = np.bincount(bins)
    means: Array = np.bincount(bins, ratings)[counts > 0] / counts[counts > 0]
    return means


def nearest_grade(grades: Array, ratings: Array) -> Array:
    """The index of the grade closest to each rating."""
    nearest: Array = ((grades[1:] + grades[:-1]) / 2).searchsorted(ratings)
    return nearest


def period_starts(times: Array, count: int) -> Array:
    """The starts of up to `count` periods that hold equally many of the dated ratings."""
    dated = times[times > 0]
    if not len(dated):
        return np.empty(0)
    return np.unique(np.append(0.0, np.quantile(dated, np.arange(1, count) / count)))


def period_of(starts: Array, times: Array | float) -> Array:
    """Each time's period. The last one never ends, and an undated rating's is -1."""
    return starts.searchsorted(times) - 1
