"""The events of an evaluation in time order, and what each says of its user and item."""

from dataclasses import replace

import numpy as np

from toprecs.state.index.levels import rating_with_liking
from toprecs.state.kernels.jit import Array
from toprecs.stream.actions import Actions
from toprecs.stream.events import Scale
from toprecs.stream.ratings import CLICK, Labels, Ratings


class Timeline:
    """Row r of `rows` is row `order[r]` of what was given. `rng` shuffles events of equal time."""

    def __init__(
        self, given: Ratings, scale: Scale, actions: Actions, rng: np.random.Generator | None
    ) -> None:
        given = replace(given, time=np.nan_to_num(given.time))
        shuffled = np.arange(len(given)) if rng is None else rng.permutation(len(given))
        self.order = shuffled[np.argsort(given.time[shuffled], kind="stable")]
        self.rows = rows = given.take(self.order)
        self._actions = actions
        self._action = rows.action or Labels([], np.full(len(rows), -1, np.int32))
        meanings = list(map(actions.meaning, self._action.names))
        weight = np.array([*(meaning.weight for meaning in meanings), 1.0])[self._action.codes]
        self.is_rating = rows.rating != CLICK
        self.shows_interest = self.is_rating | (weight > 0)
        self.is_verdict = self.is_rating | (weight < 0)
        """A rated or disliked item is never recommended again."""
        self.value = np.where(self.is_rating, rows.rating, rating_with_liking(weight, scale))
        """Each rating, or the rating that is worth as much as the action."""
        pairs = rows.user.astype(np.int64) * len(rows.items) + rows.item
        self._pair = np.unique(pairs, return_inverse=True)[1]

    def __len__(self) -> int:
        return len(self.rows)

    def wanted(self, least: float, action: str | None) -> Array:
        """The rows whose item a list should have held: all that show a liking, or one action's."""
        liked: Array = np.where(self.is_rating, self.value >= least, self.shows_interest)
        if action is None:
            return liked
        name = self._actions.meaning(action).name
        same = [self._actions.meaning(other).name == name for other in self._action.names]
        return np.asarray(liked & np.array([*same, False])[self._action.codes])

    def first_of_pair(self, rows: Array) -> Array:
        """For each row, the first of the chosen rows with its user and item; or past the end."""
        first = np.full(len(self), len(self))
        np.minimum.at(first, self._pair[rows], np.flatnonzero(rows))
        return first[self._pair]

    def last_of_pair(self) -> Array:
        last = np.zeros(len(self), np.int64)
        np.maximum.at(last, self._pair, np.arange(len(self)))
        return last[self._pair]

    def first_of_user(self) -> Array:
        first: Array = np.unique(self.rows.user, return_index=True)[1]
        return first[self.rows.user]
