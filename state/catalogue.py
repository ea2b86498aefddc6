"""What is known of items besides their ratings, and who trusts whom."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from toprecs.state.ids import Ids
from toprecs.stream.events import Describe, Trust

_FIELDS = ("title", "tags", "hidden")


class Catalogue:
    """Titles, tags and hiding, by item number. For each field the latest time wins."""

    def __init__(self, items: Ids) -> None:
        self._items = items
        self._fields: dict[int, dict[str, tuple[float, Any]]] = defaultdict(dict)
        self.titles: dict[int, str] = {}
        self.tagged: dict[str, set[int]] = defaultdict(set)
        self.hidden: set[int] = set()
        self.reworded: set[int] = set()  # whose title or tags changed; the blend empties it
        self.version = 0  # rises when tags or hiding change

    @property
    def size(self) -> int:
        """The most events that `events` can give."""
        return len(_FIELDS) * len(self._fields)

    def apply(self, event: Describe) -> None:
        """Take an event whose item is numbered already."""
        item, time = self._items.index[event.item], event.time or 0.0
        for field in _FIELDS:
            value = getattr(event, field)
            old_time, old = self._fields[item].get(field, (time, None))
            if value is not None and time >= old_time:
                self._fields[item][field] = time, value
                if value != old:
                    self._index(item, field, old, value)

    def get(self, item: str) -> Describe | None:
        fields = self._fields.get(self._items.index.get(item, -1))
        if fields is None:
            return None
        return Describe(item, **{field: value for field, (_, value) in fields.items()})

    def times(self, item: str) -> list[float]:
        """When each of an item's fields was set."""
        return [time for time, _ in self._fields.get(self._items.index.get(item, -1), {}).values()]

    def events(self) -> Iterator[Describe]:
        """Events that give this catalogue: one for each time that an item's fields hold."""
        for item, fields in self._fields.items():
            for time in sorted({time for time, _ in fields.values()}):
                given = {field: value for field, (at, value) in fields.items() if at == time}
                yield Describe(self._items.names[item], time=time, **given)

    def tags(self) -> dict[str, list[str]]:
        fields, names = self._fields, self._items.names
        return {names[item]: own["tags"][1] for item, own in fields.items() if "tags" in own}

    def descriptions(
        self, items: Iterable[int] | None = None
    ) -> Iterator[tuple[int, list[str], str]]:
        """The number, tags and title of these items, or of all."""
        for item in self._fields if items is None else items:
            yield item, self._fields[item].get("tags", (0, []))[1], self.titles.get(item, "")

    def _index(self, item: int, field: str, old: Any, new: Any) -> None:
        if field != "hidden":
            self.reworded.add(item)
        if field == "title":
            self.titles[item] = new
            return
        self.version += 1
        if field == "hidden":
            (self.hidden.add if new else self.hidden.discard)(item)
            return
        for tag in old or ():
            self.tagged[tag].discard(item)
        for tag in new:
            self.tagged[tag].add(item)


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
