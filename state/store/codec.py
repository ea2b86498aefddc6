"""What one write to the store holds, and its bytes."""

from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from toprecs.stream.events import Describe, Trust
from toprecs.stream.ratings import Ratings

# For user, item, rating and time: the types that may hold the column, its type in memory last.
_KINDS = (("<u2", "<i4"), ("<u2", "<i4"), ("u1", "<f4", "<f8"), ("u1", "<u4", "<f8"))
_WORTH_NARROWING = 4096


@dataclass(slots=True)
class Batch:
    """Ratings (an unrate is a NaN row), forgotten users as (hashed id, time), and other events."""

    ratings: Ratings = field(default_factory=lambda: Ratings.of([]))
    forgets: list[tuple[bytes, float]] = field(default_factory=list)
    notes: list[Describe | Trust] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.ratings) + len(self.forgets) + len(self.notes)


class _Packed(Struct, array_like=True, gc=False):
    users: list[str]
    items: list[str]
    columns: list[tuple[Literal["u1", "<u2", "<u4", "<i4", "<f4", "<f8"], memoryview]]
    forgets: list[tuple[bytes, float]]
    notes: list[Describe | Trust]


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Packed).decode


def pack(batch: Batch) -> bytes:
    """MessagePack that needs no other batch to be understood; columns are raw bytes."""
    rows = batch.ratings
    columns: list[NDArray[Any]] = [rows.user, rows.item, rows.rating, rows.time]
    raw = list(map(_raw, columns, _KINDS))
    return _encode(_Packed(rows.users, rows.items, raw, batch.forgets, batch.notes))


def _raw(column: NDArray[Any], kinds: tuple[str, ...]) -> tuple[Any, memoryview]:
    """The column in the narrowest type that changes no value; this often halves a bulk write."""
    for kind in kinds[:-1] if len(column) >= _WORTH_NARROWING else ():
        with np.errstate(invalid="ignore", over="ignore"):
            narrow = column.astype(kind)
        if np.array_equal(narrow, column, equal_nan=kind == "<f4"):
            return kind, narrow.data
    return kinds[-1], np.ascontiguousarray(column, kinds[-1]).data


def unpack(value: bytes) -> Batch:
    """The batch, with aligned and writable columns as the kernels are compiled for."""
    packed = _decode(value)
    user, item, rating, time = (
        np.frombuffer(raw, kind).astype(kinds[-1])
        for (kind, raw), kinds in zip(packed.columns, _KINDS, strict=True)
    )
    ratings = Ratings(packed.users, packed.items, user, item, rating, time)
    return Batch(ratings, packed.forgets, packed.notes)
