"""Shows what a store holds, for people: profiles, items, and the spread of similarities."""

from itertools import islice

import numpy as np
from msgspec import Struct

from toprecs.consumers.matching import matching
from toprecs.state.history.facts import GONE, UNRATE
from toprecs.state.index.arrays import EDGES
from toprecs.state.state import State
from toprecs.stream.events import Describe, Rate
from toprecs.topk.search import Search


class Distribution(Struct):
    """The share of pairs between each two similarities, and the latest login's threshold."""

    edges: list[float]
    shares: list[float]
    threshold: float


class Lookup:
    def __init__(self, state: State, search: Search) -> None:
        self._state, self._search = state, search

    def profile(self, user: str) -> list[Rate]:
        """A user's ratings and actions, newest first, with those of the ids merged into them."""
        state = self._state
        with state.reading():
            history = state.history
            numbers = history.facts_of(state.users.index.get(state.dataset.owner(user), -1))
            facts = history.facts[numbers]
            numbers = numbers[(facts["flags"] & GONE == 0) & (facts["action"] != UNRATE)]
            rows = history.dated(numbers[np.argsort(-history.times(numbers), kind="stable")])
        return [event for event in rows.events() if isinstance(event, Rate)]

    def item(self, item: str) -> Describe | None:
        """What is known of an item that has been described or rated."""
        state = self._state
        with state.reading():
            raters = state.memory.rater_counts
            number = state.items.index.get(item, len(raters))
            rated = number < len(raters) and raters[number]
            return state.catalogue.get(item) or (Describe(item) if rated else None)

    def find_items(self, text: str, limit: int) -> list[Describe]:
        """The items whose id or title best matches the text."""
        state = self._state
        with state.reading():
            counts = state.memory.rater_counts[: len(state.items)].copy()
            items, titles = state.items, state.catalogue.titles
        known = (self.item(items.names[n]) for n in matching(items, titles, counts, text))
        return list(islice(filter(None, known), limit))

    def find_users(self, text: str, limit: int) -> list[str]:
        """Users with events whose id contains the text: that very id first, then the busiest."""
        state = self._state
        with state.reading():
            users, counts = state.users, state.history.table.accounts["items"].copy()
        found = matching(users, {}, counts, text)
        return list(islice((users.names[number] for number in found if counts[number]), limit))

    def distribution(self) -> Distribution:
        with self._state.reading():
            shares = self._state.memory.distribution.shares
            return Distribution(EDGES.tolist(), shares.tolist(), self._search.effort().threshold)
