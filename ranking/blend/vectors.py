"""Arithmetic that is quick, and gives the same bits on every processor."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import float32, types
from numba.extending import intrinsic

from toprecs.state.kernels.jit import inline_step

LANES = 16


@inline_step
def log_1p(value: float) -> float:
    """log₂(1 + value), straight between powers of two: a float's bits, read as a number."""
    bits = np.float32(float32(value) + float32(1)).view(np.int32)
    return float32(np.int32(bits - 0x3F800000)) * float32(2.0**-23)  # type: ignore[no-any-return]


def spread(builder: Any, value: Any, lanes: int) -> Any:
    """Code for a vector with the value in every lane."""
    index = ir.IntType(32)
    alone = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, index(0))
    return builder.shuffle_vector(alone, alone, ir.VectorType(index, lanes)(None))


@intrinsic  # type: ignore[untyped-decorator]
def add_product(
    typing: Any, sums: Any, row: Any, gains: Any, shapes: Any, shape: Any, factor: Any
) -> Any:
    """`sums[row] += gains * shapes[shape] * factor`, for contiguous rows of `LANES` float32s."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.FloatType(), LANES)

        def address(argument: int, row: Any) -> Any:
            array = context.make_array(signature.args[argument])
            data = array(context, builder, arguments[argument]).data
            return builder.gep(builder.bitcast(data, vector.as_pointer()), [row])

        first, target = ir.IntType(32)(0), address(0, arguments[1])
        product = spread(builder, arguments[5], LANES)
        for source in address(2, first), address(3, arguments[4]):
            product = builder.fmul(product, builder.load(source, align=4))
        builder.store(builder.fadd(builder.load(target, align=4), product), target, align=4)
        return context.get_dummy_value()

    return types.void(sums, types.intp, gains, shapes, types.intp, types.float32), generate
