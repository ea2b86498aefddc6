"""Many ratings and actions as columns, as files are read and the store holds them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, repeat
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from toprecs.stream.events import Rate, Unrate

CLICK = math.inf
"""The `rating` of an event that gave none. With no action either, it has full weight."""
UNRATED = math.nan
"""The `rating` of an unrate."""

Codes = NDArray[np.int32]
Floats = NDArray[np.float64]


class Labels(NamedTuple):
    """A column of text: row r holds `names[codes[r]]`, or nothing where the code is -1."""

    names: Sequence[str]
    codes: Codes

    @classmethod
    def of(cls, texts: Sequence[str | None]) -> Self:
        numbers: dict[Any, int] = defaultdict(count().__next__, {None: -1})
        codes = np.fromiter(map(numbers.__getitem__, texts), np.int32, len(texts))
        return cls(list(numbers)[1:], codes)

    def take(self, rows: NDArray[Any] | slice) -> "Labels":
        """The chosen rows, holding only the names that they use."""
        codes = self.codes[rows]
        if 8 * len(codes) < len(self.names):  # Then the cost follows the rows, not the names.
            kept: NDArray[Any] = np.unique(codes[codes >= 0])
            codes = np.where(codes < 0, -1, np.searchsorted(kept, codes)).astype(np.int32)
        else:
            used = np.zeros(len(self.names) + 1, np.bool_)
            used[codes] = True
            if used[:-1].all():
                return Labels(self.names, codes)
            renumbered = np.cumsum(used, dtype=np.int32) - np.int32(1)
            renumbered[-1] = -1
            kept, codes = np.flatnonzero(used[:-1]), renumbered[codes]
        return Labels([self.names[code] for code in kept.tolist()], codes)

    def texts(self, rows: slice) -> Iterable[str | None]:
        return (self.names[code] if code >= 0 else None for code in self.codes[rows].tolist())


@dataclass(frozen=True, slots=True)
class Ratings:
    """Checked events in order of arrival: row r is by `users[user[r]]` on `items[item[r]]`.

    A row may have a rating, an action, or both. A column that no row uses is None. A `time` or a
    `quantity` that a row lacks is NaN.
    """

    users: Sequence[str]
    items: Sequence[str]
    user: Codes
    item: Codes
    rating: Floats
    time: Floats
    action: Labels | None = None
    session: Labels | None = None
    quantity: Floats | None = None
    shelf: Labels | None = None
    variant: Labels | None = None

    def __len__(self) -> int:
        return len(self.user)

    @classmethod
    def of(cls, events: Sequence[Rate | Unrate]) -> Self:
        """The columns of checked events."""
        users, user = Labels.of([event.user for event in events])
        items, item = Labels.of([event.item for event in events])
        time = np.fromiter([event.time for event in events], np.float64, len(events))
        rates = [event if type(event) is Rate else _UNRATE for event in events]
        rating = np.array([CLICK if e.rating is UNSET else e.rating for e in rates], np.float64)
        if not any(
            True for e in rates if e.action or e.session or e.shelf or e.quantity is not None
        ):
            return cls(users, items, user, item, rating, time)
        action, sessions = Labels.of([e.action for e in rates]), [e.session for e in rates]
        session = Labels.of(sessions) if any(sessions) else None
        amounts = [event.quantity for event in rates]
        quantity = np.array(amounts, np.float64) if amounts.count(None) < len(rates) else None
        shelves, cited = [e.shelf for e in rates], []
        if any(shelves):
            cited = [Labels.of(shelves), Labels.of([e.variant for e in rates])]
        return cls(users, items, user, item, rating, time, action, session, quantity, *cited)

    def take(self, rows: NDArray[Any] | slice) -> "Ratings":
        """The chosen rows, holding only the ids that they use."""
        users, user = Labels(self.users, self.user).take(rows)
        items, item = Labels(self.items, self.item).take(rows)
        action, session, shelf, variant = (
            labels and labels.take(rows)
            for labels in (self.action, self.session, self.shelf, self.variant)
        )
        quantity = None if self.quantity is None else self.quantity[rows]
        columns = user, item, self.rating[rows], self.time[rows], action, session, quantity
        return Ratings(users, items, *columns, shelf, variant)

    def events(self) -> Iterator[Rate | Unrate]:
        """Each row as an event."""
        for start in range(0, len(self), 2**16):
            rows = slice(start, start + 2**16)
            for user, item, rating, time, action, session, quantity, shelf, variant in zip(
                map(self.users.__getitem__, self.user[rows].tolist()),
                map(self.items.__getitem__, self.item[rows].tolist()),
                self.rating[rows].tolist(),
                _or_none(self.time[rows]),
                self.action.texts(rows) if self.action else repeat(None),
                self.session.texts(rows) if self.session else repeat(None),
                repeat(None) if self.quantity is None else _or_none(self.quantity[rows]),
                self.shelf.texts(rows) if self.shelf else repeat(None),
                self.variant.texts(rows) if self.variant else repeat(None),
                strict=False,
            ):
                if math.isnan(rating):
                    yield Unrate(user, item, time=time)
                else:
                    given = UNSET if rating == CLICK else rating
                    details = action, session, quantity, shelf, shelf and variant
                    yield Rate(user, item, given, *details, time=time)


_UNRATE = Rate("", "", UNRATED)


def _or_none(column: Floats) -> Iterable[float | None]:
    return (value if value == value else None for value in column.tolist())
