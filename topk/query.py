"""A login in the index's terms: whose profile, and which items are candidates."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from toprecs.state.index.build import Columns
from toprecs.state.index.levels import LOVED, liked_level
from toprecs.state.index.live import NO_ROWS, joined
from toprecs.state.kernels.jit import Array, kernel
from toprecs.state.state import State
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import off_scale
from toprecs.stream.logins import Login
from toprecs.topk.workspace import RECOMMEND, SIMILAR, VISITOR

NO_ITEMS = np.zeros(0, np.int32)
_REMEMBERED_BYTES = 2**26


class Allowed(NamedTuple):
    """The items that filters leave, as a mask and as a list. An empty mask leaves them all."""

    mask: Array
    items: Array | None


EVERYTHING = Allowed(np.zeros(0, np.bool_), None)


class Filters:
    """Turns a login's filters into a mask. Masks for tags and hiding last until those change."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._masks: dict[object, Allowed] = {}
        self._valid_for: object = None

    def allowed(self, login: Login) -> Allowed:
        allowed, catalogue = EVERYTHING, self._state.catalogue
        if login.tags or login.without_tags or catalogue.hidden:
            allowed = self._by_catalogue(login.tags or [], login.without_tags or [])
        if login.include is None:
            return allowed
        items = self._state.items.known(list(dict.fromkeys(login.include)))  # type: ignore[arg-type]
        items = items[allowed.mask[items]] if len(allowed.mask) else items
        mask = self._blank()
        mask[items] = True
        return Allowed(mask, items)

    def _blank(self) -> Array:
        return np.zeros(len(self._state.memory.index.items) + 1, np.bool_)

    def _by_catalogue(self, tags: list[str], without_tags: list[str]) -> Allowed:
        catalogue, size = self._state.catalogue, len(self._state.memory.index.items)
        valid_for = catalogue, catalogue.version, size
        if (
            valid_for != self._valid_for
            or len(self._masks) * (5 * size + 2**14) > _REMEMBERED_BYTES
        ):
            self._masks, self._valid_for = {}, valid_for
        wanted = [tag for tag in tags if tag in catalogue.tagged]
        unwanted = [tag for tag in without_tags if tag in catalogue.tagged]
        key = bool(tags), frozenset(wanted), frozenset(unwanted)
        if key not in self._masks:
            mask = self._blank() if tags else ~self._blank()
            for tag in wanted:
                mask[list(catalogue.tagged[tag])] = True
            for items in (catalogue.hidden, *map(catalogue.tagged.__getitem__, unwanted)):
                mask[list(items)] = False
            self._masks[key] = Allowed(mask, np.flatnonzero(mask[:size]).astype(np.int32))
        return self._masks[key]


class Query:
    """Good only while the state's lock is held."""

    repeats = False  # whether the profile's items are candidates too, unless `excluded`

    def __init__(self, state: State, login: Login, allowed: Allowed) -> None:
        self._state, self.allowed = state, allowed
        self.user: str | None = login.user  # type: ignore[assignment]
        self.excluded = state.items.known(login.exclude) if login.exclude else NO_ITEMS  # type: ignore[arg-type]
        self.mode = RECOMMEND if login.item is None else SIMILAR
        self.number = state.users.index.get(self.user, VISITOR)  # type: ignore[arg-type]
        if login.item is not None:
            self.rows = self._visit({str(login.item): state.scale[1]})
        elif login.profile:
            self.rows = self._visit(login.profile)

    @cached_property
    def rows(self) -> Columns:
        """The live profile, oldest first."""
        if self.number == VISITOR:
            return NO_ROWS
        return self._state.memory.profile(self.number, live=True)

    @property
    def items(self) -> Array:
        return self.rows.item

    @property
    def ratings(self) -> Array:
        ratings: Array = np.minimum(self.rows.rating, self._state.scale[1])
        return ratings

    @property
    def times(self) -> Array:
        return self.rows.time

    @property
    def weights(self) -> Array:
        """Each rating's liking, times its recency."""
        weights, rules = np.empty(len(self.times)), self._state.memory.index.rules
        _weigh(self.rows.rating, self.times, rules.low, rules.high, rules.decay, weights)
        return weights

    def _visit(self, profile: dict[str, float]) -> Columns:
        """Put a visitor's ratings, all at one time, after the user's own; of rated items only."""
        state, stored = self._state, self.rows
        for item, rating in profile.items():
            if not state.scale[0] <= rating <= state.scale[1]:
                raise InvalidInput(f"profile item {item!r}: {off_scale(rating, state.scale)}")
        numbers, counts = state.items.index, state.memory.index.raters.spans["length"]
        known = [item for item in profile if item in numbers and counts[numbers[item]]]
        given = [
            [profile[item] for item in known],
            [state.memory.totals["newest"] + 1e-3] * len(known),
        ]
        visit = Columns(
            np.zeros(len(known), np.int32), state.items.known(known), *np.array(given, float)
        )
        self.number = VISITOR
        if not len(stored.item):
            return visit
        kept = ~np.isin(stored.item, visit.item)
        return joined([Columns(*(column[kept] for column in stored)), visit])


@kernel
def _weigh(
    ratings: Array, times: Array, low: float, high: float, decay: float, weights: Array
) -> None:
    recency = next_recency = 1.0
    for row in range(len(times) - 1, -1, -1):
        if row + 1 < len(times) and times[row] < times[row + 1]:
            recency = next_recency
        weights[row] = liked_level(ratings[row], low, high) / LOVED * recency
        next_recency *= decay
