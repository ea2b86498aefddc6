"""Many ratings as columns: what files are read into, the store holds and rankers train on."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, Self

import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from toprecs.stream.events import Rate, Unrate

CLICK = math.inf
"""The `rating` of an event that gave none. It counts as the top of the scale."""
UNRATED = math.nan
"""The `rating` of an unrate."""


@dataclass(frozen=True, slots=True)
class Ratings:
    """Checked ratings in order of arrival: row r is by `users[user[r]]` on `items[item[r]]`."""

    users: list[str]
    items: list[str]
    user: NDArray[np.int32]
    item: NDArray[np.int32]
    rating: NDArray[np.float64]
    time: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.user)

    @classmethod
    def of(cls, events: Sequence[Rate | Unrate]) -> Self:
        """The columns of checked events."""
        users, user = _numbered([event.user for event in events])
        items, item = _numbered([event.item for event in events])
        given = [getattr(event, "rating", UNRATED) for event in events]
        return cls(
            users,
            items,
            user,
            item,
            np.array([CLICK if rating is UNSET else rating for rating in given], np.float64),
            np.array([event.time for event in events], np.float64),
        )

    def take(self, rows: NDArray[Any] | slice) -> "Ratings":
        """The chosen rows, holding only the ids that they use."""
        users, user = _used(self.users, self.user[rows])
        items, item = _used(self.items, self.item[rows])
        return Ratings(users, items, user, item, self.rating[rows], self.time[rows])

    def events(self) -> Iterator[Rate | Unrate]:
        """Each row as an event with an explicit time."""
        for start in range(0, len(self), 2**16):
            columns = (self.user, self.item, self.rating, self.time)
            rows = zip(*(column[start : start + 2**16].tolist() for column in columns), strict=True)
            for user, item, rating, time in rows:
                ids = self.users[user], self.items[item]
                if math.isnan(rating):
                    yield Unrate(*ids, time=time)
                else:
                    yield Rate(*ids, UNSET if rating == CLICK else rating, time=time)


def _numbered(ids: list[Any]) -> tuple[list[str], NDArray[np.int32]]:
    numbers: dict[str, int] = defaultdict(count().__next__)
    column = np.fromiter(map(numbers.__getitem__, ids), np.int32, len(ids))
    return list(numbers), column


def _used(ids: list[str], column: NDArray[np.int32]) -> tuple[list[str], NDArray[np.int32]]:
    used = np.zeros(len(ids), np.bool_)
    used[column] = True
    renumbered = np.cumsum(used, dtype=np.int32) - np.int32(1)
    return [ids[index] for index in np.flatnonzero(used).tolist()], renumbered[column]
