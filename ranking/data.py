"""What a model sees: everyone's ratings when it trains, and one live profile when it scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from toprecs.state.index.levels import liking
from toprecs.state.kernels.jit import Array
from toprecs.state.parameters import Parameters, size_in_bytes
from toprecs.stream.events import Scale
from toprecs.stream.ratings import Ratings


class Groups(NamedTuple):
    """Rows gathered by a key: group g is `rows[starts[g] : starts[g + 1]]`, in their old order."""

    starts: Array
    rows: Array


class Sparse(NamedTuple):
    """A matrix in compressed rows: row r is the entries `starts[r] : starts[r + 1]`."""

    starts: Array
    columns: Array
    values: Array


def starts_of(keys: Array, count: int) -> Array:
    """Where each key's run begins once `keys` are sorted, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(np.bincount(keys, minlength=count))])


def grouped(keys: Array, count: int) -> Groups:
    """The rows that hold each key from 0 to `count`."""
    narrow = keys.astype(np.min_scalar_type(count))  # 16-bit keys get a radix sort.
    return Groups(starts_of(keys, count), np.argsort(narrow, kind="stable"))


def by_id(ratings: Ratings) -> Ratings:
    """The ratings with their ids in sorted order, so that no model depends on which came first."""
    (users, user), (items, item) = _ranked(ratings.users), _ranked(ratings.items)
    rows = grouped(user[ratings.user], len(users)).rows
    columns = user[ratings.user[rows]], item[ratings.item[rows]]
    return Ratings(users, items, *columns, ratings.rating[rows], ratings.time[rows])


def _ranked(ids: Sequence[str]) -> tuple[list[str], Array]:
    order = sorted(range(len(ids)), key=ids.__getitem__)
    return [ids[number] for number in order], np.argsort(order).astype(np.int32)


@dataclass(frozen=True)
class TrainingData:
    """Row r is by `users[user[r]]` on `items[item[r]]`. Rows run by user, oldest first.

    No pair occurs twice, and every user and item has a row. The tags and the trust graph go by
    ids, and may name users and items that have none.
    """

    users: list[str]
    items: list[str]
    user: Array
    item: Array
    rating: Array
    time: Array
    scale: Scale
    tags: Mapping[str, Sequence[str]] = field(default_factory=dict)
    trust: Sequence[tuple[str, str, float]] = ()
    user_tags: Mapping[str, Sequence[str]] = field(default_factory=dict)
    memory: int = size_in_bytes(Parameters().memory)
    """The `memory` setting, which bounds any table of items by items."""

    @classmethod
    def of(
        cls,
        ratings: Ratings,
        scale: Scale,
        tags: Mapping[str, Sequence[str]] | None = None,
        trust: Sequence[tuple[str, str, float]] = (),
        user_tags: Mapping[str, Sequence[str]] | None = None,
    ) -> Self:
        """From live ratings in any order. A click counts as the scale's top."""
        users, times = np.diff(ratings.user), np.diff(ratings.time)
        if not np.all((users > 0) | ((users == 0) & (times >= 0))):
            ratings = ratings.take(np.lexsort((ratings.time, ratings.user)))
        columns = ratings.user, ratings.item, np.minimum(ratings.rating, scale[1]), ratings.time
        return cls(
            list(ratings.users),
            list(ratings.items),
            *columns,
            scale,
            tags or {},
            trust,
            user_tags or {},
        )

    def __len__(self) -> int:
        return len(self.user)

    @cached_property
    def starts(self) -> Array:
        """User u's rows are `starts[u] : starts[u + 1]`."""
        return starts_of(self.user, len(self.users))

    @cached_property
    def by_item(self) -> Groups:
        """Each item's rows."""
        return grouped(self.item, len(self.items))

    @cached_property
    def liking(self) -> Array:
        """Each row's weight in the `ranking` objective, from 0 (not liked) to 1."""
        return liking(self.rating, self.scale)


class Profile(NamedTuple):
    """A user as they are now, in one model's numbering: their ratings of items it knows.

    The ratings run oldest first, and there may be none. `user` is -1 for a visitor, a new user or
    a forgotten one. For a model that follows trends, `weights` is each rating's liking, faded by
    the `recency` setting.
    """

    items: Array
    ratings: Array
    times: Array
    weights: Array
    user: int = -1
    trusted: Array = np.empty(0, np.int32)
    trust: Array = np.empty(0)
    now: float = 0.0
    """The time to score for: that of the user's newest rating."""
