"""What one write to the store holds, and its bytes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Raw, Struct
from numpy.typing import NDArray

from toprecs.state.joined_ids import JoinedIds, join_ids
from toprecs.stream.events import Blend, Describe, Forgotten, Merge, Trust
from toprecs.stream.ratings import Floats, Labels, Ratings

Other = Forgotten | Merge | Describe | Trust | Blend
Column = tuple[Literal["u1", "<u2", "<u4", "<i4", "<f4", "<f8"], memoryview]
Texts = tuple[bytes, Column]  # the names, joined, and each row's number among them

# The types that may hold a column, its type in memory last.
CODES, NUMBERS, TIMES = ("u1", "<u2", "<i4"), ("u1", "<f4", "<f8"), ("u1", "<u4", "<f8")
_WORTH_NARROWING = 4096
PART_ROWS = 2**20


@dataclass(slots=True)
class Batch:
    """Dated events. A row's `time` is as its sender stated it, so it may be after `arrived`."""

    ratings: Ratings = field(default_factory=lambda: Ratings.of([]))
    arrived: Floats = field(default_factory=lambda: np.zeros(0))
    others: list[Other] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.ratings) + len(self.others)

    def rows(self, chosen: NDArray[Any] | slice) -> "Batch":
        """These rows alone, without the other events."""
        return Batch(self.ratings.take(chosen), self.arrived[chosen])

    def parts(self) -> Iterator["Batch"]:
        """Itself, unless it is so large that working on it whole would take much memory."""
        if len(self.ratings) <= 2 * PART_ROWS:
            yield self
            return
        if self.others:
            yield Batch(others=self.others)
        for start in range(0, len(self.ratings), PART_ROWS):
            yield self.rows(slice(start, start + PART_ROWS))


def people_in(event: Other) -> Iterable[str | None]:
    return (getattr(event, field, None) for field in ("user", "trusted", "visitor"))


class Packed(Struct, array_like=True, gc=False):
    users: Texts
    items: Texts
    rating: Column
    time: Column
    arrived: Column  # one value, if all rows share it
    actions: Texts | None
    sessions: Texts | None
    quantity: Column | None
    others: list[Other]
    shelves: Texts | None = None
    variants: Texts | None = None

    def __len__(self) -> int:
        return len(_view(self.time)) + len(self.others)


class Others(Struct, array_like=True, gc=False):
    """`Packed`, read without the cost of its rows."""

    users: Raw
    items: Raw
    rating: Raw
    time: Column
    arrived: Raw
    actions: Raw
    sessions: Raw
    quantity: Raw
    others: list[Other]

    def __len__(self) -> int:
        return len(_view(self.time)) + len(self.others)


_encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(Packed).decode
decode_others = msgspec.msgpack.Decoder(Others).decode


def pack(batch: Batch) -> bytes:
    """MessagePack that needs no other batch to be understood; columns are raw bytes."""
    rows, arrived = batch.ratings, batch.arrived
    is_shared = len(arrived) > 1 and (arrived == arrived[0]).all()
    return _encode(
        Packed(
            _texts(rows.users, rows.user),
            _texts(rows.items, rows.item),
            _raw(rows.rating, NUMBERS),
            _raw(rows.time, TIMES),
            _raw(arrived[:1] if is_shared else arrived, TIMES),
            rows.action and _texts(*rows.action),
            rows.session and _texts(*rows.session),
            None if rows.quantity is None else _raw(rows.quantity, NUMBERS),
            batch.others,
            rows.shelf and _texts(*rows.shelf),
            rows.variant and _texts(*rows.variant),
        )
    )


def unpack(packed: Packed, senders: set[str] | None = None) -> Batch:
    """Given `senders`, only their rows are copied out."""
    rows: NDArray[Any] | slice = slice(None)
    if senders is not None:
        is_wanted = np.array([name in senders for name in JoinedIds(packed.users[0])], np.bool_)
        rows = np.flatnonzero(is_wanted[_view(packed.users[1])])

    def chosen(column: Column, kinds: tuple[str, ...]) -> NDArray[Any]:
        return _view(column)[rows].astype(kinds[-1])

    texts = packed.users, packed.items, packed.actions, packed.sessions
    users, items, actions, sessions, shelves, variants = (
        labels and Labels(JoinedIds(labels[0]), chosen(labels[1], CODES))
        for labels in (*texts, packed.shelves, packed.variants)
    )
    assert users and items
    rating, time = chosen(packed.rating, NUMBERS), chosen(packed.time, TIMES)
    quantity = None if packed.quantity is None else chosen(packed.quantity, NUMBERS)
    columns = users.codes, items.codes, rating, time, actions, sessions, quantity, shelves, variants
    arrived = np.broadcast_to(array_of(packed.arrived, TIMES), len(_view(packed.time)))[rows]
    ratings = Ratings(users.names, items.names, *columns)
    return Batch(ratings if senders is None else ratings.take(slice(None)), arrived, packed.others)


def _texts(names: Sequence[str], codes: NDArray[Any]) -> Texts:
    return join_ids(names), _raw(codes, CODES)


def _raw(column: NDArray[Any], kinds: tuple[str, ...]) -> Any:
    """The column in the narrowest type that changes no value; this often halves a bulk write."""
    for kind in kinds[:-1] if len(column) >= _WORTH_NARROWING else ():
        with np.errstate(invalid="ignore", over="ignore"):
            is_hopeless = column[:100].astype(kind) != column[:100]
            if (is_hopeless & (column[:100] == column[:100])).any():
                continue
            narrow = column.astype(kind)
        if np.array_equal(narrow, column, equal_nan=kind == "<f4"):
            return kind, narrow.data
    return kinds[-1], np.ascontiguousarray(column, kinds[-1]).data


def array_of(column: Column, kinds: tuple[str, ...]) -> NDArray[Any]:
    """An aligned and writable array, as the kernels are compiled for."""
    return _view(column).astype(kinds[-1])


def _view(column: Column) -> NDArray[Any]:
    return np.frombuffer(column[1], column[0])
