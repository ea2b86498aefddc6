"""What one write to the store holds, and its bytes."""

from dataclasses import dataclass, field

import msgspec
import numpy as np
from msgspec import Struct

from toprecs.stream.events import Describe, Trust
from toprecs.stream.ratings import Ratings

_COLUMNS = tuple(map(np.dtype, ("<i4", "<i4", "<f8", "<f8")))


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
    columns: list[memoryview]
    forgets: list[tuple[bytes, float]]
    notes: list[Describe | Trust]


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Packed).decode


def pack(batch: Batch) -> bytes:
    """MessagePack that needs no other batch to be understood; columns are raw bytes."""
    rows = batch.ratings
    columns = zip((rows.user, rows.item, rows.rating, rows.time), _COLUMNS, strict=True)
    raw = [np.ascontiguousarray(column, kind).data for column, kind in columns]
    return _encode(_Packed(rows.users, rows.items, raw, batch.forgets, batch.notes))


def unpack(value: bytes) -> Batch:
    """The batch, with aligned and writable columns as the kernels are compiled for."""
    packed = _decode(value)
    user, item, rating, time = (
        np.frombuffer(raw, kind).copy() for raw, kind in zip(packed.columns, _COLUMNS, strict=True)
    )
    ratings = Ratings(packed.users, packed.items, user, item, rating, time)
    return Batch(ratings, packed.forgets, packed.notes)
