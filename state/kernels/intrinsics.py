"""What kernels need from numba's extension API."""

import hashlib
from itertools import accumulate
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, typeof, types
from numba._dispatcher import compute_fingerprint
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

_WORD = ir.IntType(64)
_TYPES: dict[tuple[type, bytes], Any] = {}


class Box:
    """A named tuple of arrays, numbers and other such tuples, which kernels take by its address.

    numba would convert a tuple at each call, for 10 µs, and then hand hundreds of its words to each
    step, which takes long to compile. A box owns the arrays, so no kernel may return a view of one.
    """

    __slots__ = ("__weakref__", "_numba_type_", "_words", "address", "value")

    def __init__(self, value: Any) -> None:
        kind = type(value), compute_fingerprint(value)
        if kind not in _TYPES:  # `typeof` takes milliseconds.
            _TYPES[kind] = _BoxType(typeof(value))
        self.value, self._numba_type_ = value, _TYPES[kind]
        self._words = np.array(_words_of(value), np.int64)
        self.address = self._words.ctypes.data


def boxed(value: Any) -> Box:
    """Convert `value` once, for many kernel calls."""
    return Box(value)


def _words_of(value: Any) -> list[int]:
    if isinstance(value, tuple):
        return [word for field in value for word in _words_of(field)]
    if isinstance(value, np.ndarray):
        return [value.ctypes.data, value.size, *value.shape, *value.strides]
    return [np.frombuffer(np.asarray(value).tobytes().ljust(8, b"\0"), np.int64).item()]


def _word_count(kind: Any) -> int:
    if isinstance(kind, _BoxType):
        return kind.starts[-1]
    return 2 + 2 * kind.ndim if isinstance(kind, types.Array) else 1


class _BoxType(types.NamedTuple):  # type: ignore[misc]
    """In a kernel, a box and each tuple in it is a pointer. A field is read where it is used."""

    def __init__(self, plain: Any) -> None:
        fields = [_BoxType(f) if isinstance(f, types.BaseNamedTuple) else f for f in plain]
        super().__init__(fields, plain.instance_class)
        self.starts: list[int] = [0, *accumulate(map(_word_count, fields))]
        digest = hashlib.sha256(plain.name.encode()).hexdigest()[:16]
        self.name = f"Box({plain.instance_class.__name__}, {digest})"

    @property
    def key(self) -> Any:
        return self.instance_class, self.name

    def can_convert_to(self, *_: Any) -> None:
        return None

    def unify(self, *_: Any) -> None:
        return None

    def __unliteral__(self) -> Any:
        return self


@extending.register_model(_BoxType)
class _BoxModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _BoxType) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())

    def from_argument(self, builder: Any, pointer: Any) -> Any:
        # So that a read may leave a loop even where it is under a condition.
        pointer.attributes.dereferenceable = 8 * self.fe_type.starts[-1]
        pointer.attributes.align = 8
        return pointer


@extending.unbox(_BoxType)  # type: ignore[untyped-decorator]
def _unbox(kind: _BoxType, box: Any, call: Any) -> Any:
    address = call.pyapi.object_getattr_string(box, "address")
    pointer = call.builder.bitcast(call.pyapi.long_as_voidptr(address), _WORD.as_pointer())
    call.pyapi.decref(address)
    return extending.NativeValue(pointer)


@extending.infer_getattr
class _Value(AttributeTemplate):  # type: ignore[misc]
    key = _BoxType

    def resolve_value(self, kind: _BoxType) -> _BoxType:
        return kind


@extending.lower_getattr_generic(_BoxType)  # type: ignore[untyped-decorator]
def _by_name(context: Any, builder: Any, kind: _BoxType, pointer: Any, name: str) -> Any:
    if name == "value":
        return pointer
    return _field(context, builder, kind, pointer, kind.fields.index(name))


@extending.lower_builtin("static_getitem", _BoxType, types.IntegerLiteral)  # type: ignore[untyped-decorator]
def _by_place(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _field(context, builder, signature.args[0], *arguments)


@extending.lower_builtin("static_getitem", _BoxType, types.SliceLiteral)  # type: ignore[untyped-decorator]
def _by_slice(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind, (pointer, places) = signature.args[0], arguments
    fields = [_field(context, builder, kind, pointer, at) for at in range(len(kind))[places]]
    return context.make_tuple(builder, signature.return_type, fields)


def _field(context: Any, builder: Any, kind: _BoxType, pointer: Any, place: int) -> Any:
    field, start = kind[place], kind.starts[place % len(kind)]
    model = context.data_model_manager[field]

    def address(word: int) -> Any:
        return builder.gep(pointer, [_WORD(start + word)], inbounds=True)

    def read(word: int, as_type: Any = _WORD) -> Any:
        value = builder.load(builder.bitcast(address(word), as_type.as_pointer()))
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    if isinstance(field, _BoxType):
        return address(0)
    if not isinstance(field, types.Array):
        return model.from_data(builder, read(0, model.get_data_type()))
    # With no owner, the array has no references to count.
    array, at = model.get_value_type()(None), model.get_field_position
    array = builder.insert_value(array, _WORD(as_dtype(field.dtype).itemsize), at("itemsize"))
    array = builder.insert_value(array, read(0, array.type.elements[at("data")]), at("data"))
    array = builder.insert_value(array, read(1), at("nitems"))
    for axis in range(field.ndim):
        array = builder.insert_value(array, read(2 + axis), [at("shape"), axis])
        array = builder.insert_value(array, read(2 + field.ndim + axis), [at("strides"), axis])
    return array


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
