"""Reads a log of format 1 as the batches that give the same facts today."""

from collections.abc import Iterable, Iterator

import msgspec
import numpy as np
from msgspec import Struct

from toprecs.state.ids import Ids
from toprecs.state.store.codec import CODES, NUMBERS, TIMES, Batch, Column, Other, array_of
from toprecs.stream.events import Describe, Forgotten, Trust
from toprecs.stream.ratings import Ratings

_BATCH_ROWS = 2**20


class Packed(Struct, array_like=True):
    users: list[str]
    items: list[str]
    columns: tuple[Column, Column, Column, Column]  # user, item, rating, time
    forgets: list[tuple[bytes, float]]
    others: list[Describe | Trust]

    def __len__(self) -> int:
        kind, raw = self.columns[0]
        return len(raw) // np.dtype(kind).itemsize + len(self.forgets) + len(self.others)


unpack = msgspec.msgpack.Decoder(Packed).decode


def newest(log: Iterable[Packed]) -> tuple[float, float]:
    """The latest time of a rating, and of any other event."""
    rating = other = 0.0
    for packed in log:
        rating = max(rating, float(array_of(packed.columns[3], TIMES).max(initial=0)))
        times = [time for _, time in packed.forgets] + [e.time or 0.0 for e in packed.others]
        other = max([other, *times])
    return rating, other


def upgraded(log: Iterable[Packed], salt: bytes) -> Iterator[Batch]:
    """Only a pair's latest row was a fact in format 1, even where a click followed a rating."""
    users, items, parts = Ids(), Ids(), []
    others: list[Other] = []
    for packed in log:
        user, item, rating, time = map(array_of, packed.columns, (CODES, CODES, NUMBERS, TIMES))
        user, item = users.number(packed.users)[user], items.number(packed.items)[item]
        parts.append((user, item, rating, time))
        others += [Forgotten(hashed, salt, time, time=time) for hashed, time in packed.forgets]
        others += packed.others
    yield Batch(others=others)
    if not parts:
        return
    user, item, rating, time = map(np.concatenate, zip(*parts, strict=True))
    rows = Ratings(users.names, items.names, user, item, rating, time)
    del parts
    pair = rows.user.astype(np.int64) << 32 | rows.item
    order = np.lexsort((rows.time, pair))
    latest = np.sort(order[np.diff(pair[order], append=-1) != 0])
    for start in range(0, len(latest), _BATCH_ROWS):
        kept = rows.take(latest[start : start + _BATCH_ROWS])
        yield Batch(kept, kept.time)
