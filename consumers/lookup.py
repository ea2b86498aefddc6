"""Shows what a store holds, for people: profiles, items, and the spread of similarities."""

import heapq
from contextlib import AbstractContextManager
from itertools import islice

import numpy as np
from msgspec import UNSET, Struct

from toprecs.consumers.matching import matching
from toprecs.state.history.facts import GONE, UNRATE
from toprecs.state.history.merges import Merges
from toprecs.state.history.naming import as_dated
from toprecs.state.index.arrays import EDGES
from toprecs.state.index.levels import liking
from toprecs.state.state import State
from toprecs.stream.events import Describe, Rate, Unrate
from toprecs.stream.logins import Login
from toprecs.stream.shards import OtherShard
from toprecs.topk.query import NO_ITEMS
from toprecs.topk.search import Search

_SORTED_AT_ONCE = 2**15


class Distribution(Struct):
    """The share of pairs between each two similarities, and the latest login's threshold."""

    edges: list[float]
    shares: list[float]
    threshold: float


class Lookup:
    def __init__(self, state: State, search: Search) -> None:
        self._state, self._search = state, search
        self.shard = position.shard if (position := state.store.position) else None
        """The share of the users that the store holds, if not all."""

    def at_one_moment(self) -> AbstractContextManager[None]:
        """Inside it, all look-ups and answers see the same events."""
        return self._state.reading()

    def elsewhere(self, user: str) -> OtherShard | None:
        """Where to ask about a user whom this store does not hold."""
        if not self.shard:
            return None
        with self._state.reading():
            owner = self._state.dataset.owner(user)
        return None if self.shard.holds(owner) else OtherShard(owner, self.shard.shards)

    @property
    def merges(self) -> Merges:
        """Only the thread that writes may read them."""
        with self._state.reading():
            return self._state.dataset.merges

    def sent_by(self, name: str) -> list[tuple[Rate | Unrate, float]]:
        with self._state.reading():
            return self._state.dataset.sent_by(name)

    def profile(self, user: str) -> list[Rate]:
        """A user's ratings and actions, newest first, with those of the ids merged into them."""
        state = self._state
        with state.reading():
            history = state.history
            numbers = history.facts_of(state.users.get(state.dataset.owner(user)))
            facts = history.facts[numbers]
            numbers = numbers[(facts["flags"] & GONE == 0) & (facts["action"] != UNRATE)]
            rows = as_dated(history, numbers[np.argsort(-history.times(numbers), kind="stable")])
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
        known = (
            self.item(items.names[n])
            for n in matching(items.names, items.index.get, titles, counts, text)
        )
        return list(islice(filter(None, known), limit))

    def find_users(self, text: str, limit: int) -> list[str]:
        """Users with events whose id contains the text: that very id first, then the busiest."""
        state = self._state
        with state.reading():
            users, counts = state.users, state.history.table.accounts["items"].copy()
        found = matching(users, users.get, {}, counts, text)
        return list(islice((users[number] for number in found if counts[number]), limit))

    @property
    def items(self) -> int:
        """How many items the store has met."""
        return len(self._state.items)

    def users(self) -> list[str]:
        """Those with an event that counts, in order of id."""
        state = self._state
        with state.reading():
            accounts = state.history.table.accounts
            numbers = np.flatnonzero((accounts["items"] > 0) & (accounts["is_crawler"] == 0))
            users = state.users
        # In parts, since a sort holds the GIL throughout.
        parts = np.array_split(numbers, len(numbers) // _SORTED_AT_ONCE + 1)
        runs = [sorted(users.named(part)) for part in parts]
        # A shard also knows other shards' users, by the events of their visitors.
        return list(filter(self.shard.holds if self.shard else None, heapq.merge(*runs)))

    def trending(self, user: str, k: int) -> list[str]:
        """The hottest items that a user's list could hold."""
        with self._state.reading():
            found = self._search.trending(self._search.query(Login(user=user)), k, NO_ITEMS)
            return [self._state.items.names[item] for item in found.items.tolist()]

    def is_discovery(self, event: Rate) -> bool:
        """Whether an event shows interest, in an item that its user's list is free to hold."""
        state, actions = self._state, self._state.rules.actions
        if event.rating is not UNSET:
            if not liking(np.array([event.rating]), state.scale)[0]:
                return False
        elif event.action and actions and actions.weight(event.action) <= 0:
            return False
        with state.reading():
            query = self._search.query(Login(user=event.user))
            known = query.excluded if query.repeats else query.items
            return not (known == state.items.index.get(event.item, -1)).any()

    def distribution(self) -> Distribution:
        with self._state.reading():
            shares = self._state.memory.distribution.shares
            return Distribution(EDGES.tolist(), shares.tolist(), self._search.effort().threshold)
