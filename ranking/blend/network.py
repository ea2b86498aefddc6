"""The network that turns signals into a score: one hidden layer of rectified units.

Its weights are one table of float32, with a column for each signal and then two more:

    a row for each unit    its weights, its bias, its weight in the score
    the last row but one   the least that training saw of each signal
    the last row           the greatest
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import pointer_add
from numba.extending import intrinsic

from toprecs.ranking.blend.vectors import LANES, spread
from toprecs.ranking.blend.workspace import HIDDEN, OF_CANDIDATE, SIGNALS, Workspace
from toprecs.state.kernels.jit import Array, step

SHAPE = HIDDEN + 2, SIGNALS + 2
_WIDTH = 2 * LANES  # candidates that are scored at once


def weights_of(raw: bytes | None) -> Array | None:
    """The table that an event's bytes hold."""
    return None if raw is None else np.frombuffer(raw, "<f4").astype(np.float32).reshape(SHAPE)


@step
def score(work: Workspace, weights: Array) -> None:
    """Score the candidates. Each sum keeps its order, so every processor gives the same bits."""
    signals, scores = work.clipped, work.scores
    count = -(-work.run[0].candidates // _WIDTH) * _WIDTH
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
        for at in range(0, count, _WIDTH):
            _add_units(scores[at:], signals[:, at:], u, v, one_bias, other_bias)


@intrinsic  # type: ignore[untyped-decorator]
def _add_units(
    typing: Any, scores: Any, signals: Any, one: Any, other: Any, one_bias: Any, other_bias: Any
) -> Any:
    """Add two units' outputs to the first `_WIDTH` scores. Their sums never leave the registers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        scores, signals, *units = (
            context.make_array(kind)(context, builder, array)
            for kind, array in zip(signature.args[:4], arguments, strict=False)
        )
        vector, stride = (
            ir.VectorType(ir.FloatType(), _WIDTH),
            builder.extract_value(signals.strides, 0),
        )

        def weight(unit: Any, column: int) -> Any:
            return spread(
                builder, builder.load(builder.gep(unit.data, [stride.type(column)])), _WIDTH
            )

        def row(signal: int) -> Any:
            offset = builder.mul(stride, stride.type(signal))
            return builder.load(
                pointer_add(builder, signals.data, offset, vector.as_pointer()), align=4
            )

        sums = [spread(builder, bias, _WIDTH) for bias in arguments[4:]]
        for first in range(0, OF_CANDIDATE, 4):
            rows = {signal: row(signal) for signal in range(first, first + 4)}
            for at, unit in enumerate(units):
                a, b, c, d = (builder.fmul(rows[signal], weight(unit, signal)) for signal in rows)
                sums[at] = builder.fadd(
                    sums[at], builder.fadd(builder.fadd(a, b), builder.fadd(c, d))
                )
        outputs = []
        for unit, total in zip(units, sums, strict=True):
            rectified = builder.select(
                builder.fcmp_ordered(">", total, vector(None)), total, vector(None)
            )
            outputs.append(builder.fmul(rectified, weight(unit, SIGNALS + 1)))
        target = builder.bitcast(scores.data, vector.as_pointer())
        builder.store(
            builder.fadd(builder.load(target, align=4), builder.fadd(*outputs)), target, align=4
        )
        return context.get_dummy_value()

    return types.void(scores, signals, one, other, types.float32, types.float32), generate
