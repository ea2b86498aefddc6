"""Who trusts whom."""

from collections import defaultdict
from collections.abc import Iterator

from toprecs.stream.events import Trust


class TrustGraph:
    """The latest event for each pair of users."""

    def __init__(self) -> None:
        self._edges: dict[str, dict[str, Trust]] = defaultdict(dict)
        self._trusters: dict[str, set[str]] = defaultdict(set)
        self.size = 0

    def apply(self, event: Trust) -> None:
        user, trusted = event.user, event.trusted
        if (event.time or 0.0) >= (self._edges[user].get(trusted, event).time or 0.0):
            self.size += trusted not in self._edges[user]
            self._edges[user][trusted] = event
            self._trusters[trusted].add(user)

    def edges(self, user: str) -> list[Trust]:
        """Those from and to a user."""
        trusters = (other for other in self._trusters.get(user, ()) if other != user)
        return [*self._edges.get(user, {}).values(), *(self._edges[o][user] for o in trusters)]

    def drop(self, edge: Trust) -> None:
        del self._edges[edge.user][edge.trusted]
        self._trusters[edge.trusted].remove(edge.user)
        self.size -= 1

    def trusted(self, user: str) -> dict[str, float]:
        edges = self._edges.get(user, {})
        return {trusted: event.weight for trusted, event in edges.items() if event.weight}

    def events(self) -> Iterator[Trust]:
        for edges in self._edges.values():
            yield from edges.values()
