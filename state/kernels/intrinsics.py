"""What kernels need from numba's extension API."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.experimental import structref
from numba.extending import intrinsic

from toprecs.state.kernels.jit import kernel


@structref.register
class BoxType(types.StructRef):  # type: ignore[misc]
    """numba's type for a `Box`."""


class Box(structref.StructRefProxy):  # type: ignore[misc]
    """A tuple of arrays already in numba's form: converting it costs 10 µs on every call."""

    value: Any
    _numba_type_ = structref.StructRefProxy._type  # Read on every call; a property is slower.


structref.define_proxy(Box, BoxType, ["value"])


@kernel
def boxed(value: Any) -> Box:
    """Convert `value` once, for many kernel calls."""
    return Box(value)


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing: Any, array: Any, position: Any) -> Any:
    """Start loading the element at a flat position of a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        word = ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [address, word(0), word(3), word(1)])
        return context.get_dummy_value()

    return types.void(array, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def move(typing: Any, array: Any, source: Any, target: Any, count: Any) -> Any:
    """Copy elements within a contiguous array. The two stretches may overlap."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        old, new = (builder.gep(data, [position]) for position in arguments[1:3])
        size = context.get_abi_sizeof(context.get_data_type(array.dtype))
        cgutils.raw_memmove(builder, new, old, arguments[3], size)
        return context.get_dummy_value()

    return types.void(array, types.intp, types.intp, types.intp), generate
