"""The network that turns signals into a score: one hidden layer of rectified units.

Its weights are one table of float32, with a column for each signal and then two more:

    a row for each unit    its weights, its bias, its weight in the score
    the last row but one   the least that training saw of each signal
    the last row           the greatest
"""

import numpy as np
from numba import float32

from toprecs.ranking.blend.vectors import LANES
from toprecs.ranking.blend.workspace import HIDDEN, OF_CANDIDATE, SIGNALS, Workspace
from toprecs.state.kernels.jit import Array, step

SHAPE = HIDDEN + 2, SIGNALS + 2


def weights_of(raw: bytes | None) -> Array | None:
    """The table that an event's bytes hold."""
    return None if raw is None else np.frombuffer(raw, "<f4").astype(np.float32).reshape(SHAPE)


@step
def score(work: Workspace, weights: Array) -> None:
    """Score the candidates. Each sum keeps its order, so every processor gives the same bits."""
    signals, scores, one, other = work.clipped, work.scores, work.units[0], work.units[1]
    count = -(-work.run[0].candidates // LANES) * LANES
    for signal in range(SIGNALS):
        row, raw = signals[signal], work.signals[signal]
        low, high = weights[HIDDEN, signal], weights[HIDDEN + 1, signal]
        for at in range(count if signal < OF_CANDIDATE else 1):
            row[at] = min(max(raw[at], low), high)
    for at in range(count):
        scores[at] = 0
    for unit in range(0, HIDDEN, 2):
        u, v = weights[unit], weights[unit + 1]
        one_bias, other_bias = u[SIGNALS], v[SIGNALS]
        for s in range(OF_CANDIDATE, SIGNALS):
            one_bias += signals[s, 0] * u[s]
            other_bias += signals[s, 0] * v[s]
        for at in range(count):
            one[at], other[at] = one_bias, other_bias
        for s in range(0, OF_CANDIDATE, 4):  # Two units and four signals, to share the loads.
            a, b, c, d = signals[s], signals[s + 1], signals[s + 2], signals[s + 3]
            ua, ub, uc, ud = u[s], u[s + 1], u[s + 2], u[s + 3]
            va, vb, vc, vd = v[s], v[s + 1], v[s + 2], v[s + 3]
            for at in range(count):
                w, x, y, z = a[at], b[at], c[at], d[at]
                one[at] += (w * ua + x * ub) + (y * uc + z * ud)
                other[at] += (w * va + x * vb) + (y * vc + z * vd)
        one_weight, other_weight, zero = u[SIGNALS + 1], v[SIGNALS + 1], float32(0)
        for at in range(count):
            scores[at] += max(one[at], zero) * one_weight + max(other[at], zero) * other_weight
