"""What is known of items besides their ratings."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace
from sortedcontainers import SortedList

from toprecs.state.columns import Holders, Numbers
from toprecs.state.ids import Ids
from toprecs.state.kernels.growth import grown
from toprecs.stream.errors import InvalidInput, advice
from toprecs.stream.events import MAX_FIELDS, NEVER, Describe, Value
from toprecs.stream.fields import TAGS, keys_of

Column = TypeVar("Column", Holders, Numbers)

# An item's entries are named by its fields, and by these, which no field's name can equal.
_TITLE, _HIDDEN, _EXPIRES = range(3)
_OWN: dict[int | str, str] = {_TITLE: "title", TAGS: "tags", _HIDDEN: "hidden", _EXPIRES: "expires"}
_NO_ENTRY = (-math.inf, None)
_CHANGES_KEPT = 128  # Following more of them costs more than making a mask anew.


class Catalogue:
    """Titles, tags, fields, hiding and expiry, by item number. For each the latest time wins.

    A cleared field keeps its time, so that an older event which comes late cannot set it again.
    """

    def __init__(self, items: Ids) -> None:
        self._items = items
        self._entries: dict[int, dict[int | str, tuple[float, Any]]] = {}
        self._counts: Counter[str] = Counter()  # how many items have, or had, each field
        self._columns: dict[str, dict[type, Any]] = {}  # made when a login first needs one
        self._changed: deque[int] = deque(maxlen=_CHANGES_KEPT)
        self._now, self._next_expiry = -math.inf, math.inf
        self.expiries = SortedList()  # of times and items
        self.titles: dict[int, str] = {}
        self.hidden: set[int] = set()  # hidden or expired
        self.is_hidden = np.zeros(0, np.bool_)  # the same by item; it may be short
        self.described_at = np.zeros(0)  # 1 more than an item's oldest time, or 0
        self.reworded: set[int] = set()  # whose title or tags changed; the live content empties it
        self.version = 0  # rises when `hidden` changes
        self.changes = 0  # rises with all that a filter can see
        self.size = 0  # the most events that `events` can give

    def apply(self, event: Describe) -> None:
        """Take an event whose item is numbered already."""
        item, time = self._items.index[event.item], event.time or 0.0
        given = {
            key: value for key, name in _OWN.items() if (value := getattr(event, name)) is not None
        }
        given.update((event.fields or {}).items())
        if not given:
            return
        entries, is_seen = self._entries.setdefault(item, {}), False
        for key, value in given.items():
            old_time, old = entries.get(key, _NO_ENTRY)
            if time >= old_time:
                if key not in entries:
                    self.size += 1
                    if isinstance(key, str):
                        self._counts[key] += 1
                entries[key] = time, value
                if value != old or keys_of(value) != keys_of(old):  # To Python, True is 1.
                    self._index(item, key, old, value)
                    is_seen |= isinstance(key, str)
        if is_seen:
            self._note(item)
        if item >= len(self.described_at):
            self.described_at = grown(self.described_at, item + 1)
        self.described_at[item] = 1 + min([at for at, _ in entries.values()])

    def trimmed(self, event: Describe) -> Describe:
        """Without clearing fields that the item never had: most cells of a wide feed are blank."""
        if not event.fields or None not in event.fields.values():
            return event
        had = self._entries.get(self._items.index.get(event.item, -1), ())
        fields = {name: v for name, v in event.fields.items() if v is not None or name in had}
        return replace(event, fields=fields or None)

    def is_due(self, now: float) -> bool:
        """Whether `expire` has anything to do."""
        return not self._now <= now < self._next_expiry

    def expire(self, now: float) -> None:
        """Hide exactly the items whose expiry is no later than `now`."""
        if self.is_due(now):
            earlier, later = sorted([(self._now, math.inf), (now, math.inf)])
            for _, item in self.expiries.irange(earlier, later):
                self._show_or_hide(item, now)
            self._now = now  # Only now, so that the next call finishes one that was interrupted.
            self._next_expiry = next(self.expiries.irange((now, math.inf)), (math.inf,))[0]

    def changed_since(self, changes: int) -> list[int] | None:
        """The items changed since `changes` had that value, or None if that is too long ago."""
        count, changed = self.changes - changes, self._changed
        return None if count > len(changed) else [changed[-1 - back] for back in range(count)]

    def value(self, item: int, field: int | str) -> Any:
        """An item's field or tags, or None."""
        entries = self._entries.get(item)
        return entries.get(field, _NO_ENTRY)[1] if entries else None

    def column(self, field: str, kind: type[Column]) -> Column:
        columns = self._columns.setdefault(field, {})
        if kind not in columns:
            columns[kind] = kind(self._values(field))
        column: Column = columns[kind]
        return column

    def require(self, field: str, option: str) -> None:
        """Refuse a field that no item ever had. Ending a campaign must not break its shelf."""
        if field in self._counts or field == TAGS:
            return
        known = [TAGS, *(name for name, _ in self._counts.most_common(MAX_FIELDS) if name != TAGS)]
        hint = advice(field, known, otherwise=f"choose from {', '.join(known[:30])}")
        raise InvalidInput(f"`{option}`: no item has the field `{field}`; {hint}")

    def get(self, item: str) -> Describe | None:
        entries = self._entries.get(self._items.index.get(item, -1))
        if entries is None:
            return None
        standing = ((key, value) for key, (_, value) in entries.items() if value is not None)
        return _event(item, standing, None)

    def times(self, item: str) -> list[float]:
        """When each of an item's fields was set."""
        return [time for time, _ in self._entries.get(self._items.index.get(item, -1), {}).values()]

    def events(self) -> Iterator[Describe]:
        """Events that give this catalogue: one for each time that an item's fields hold."""
        for item, entries in self._entries.items():
            by_time: dict[float, list[tuple[int | str, Any]]] = defaultdict(list)
            for key in sorted(entries, key=str):
                by_time[entries[key][0]].append((key, entries[key][1]))
            for time, given in sorted(by_time.items()):
                for start in range(0, len(given), MAX_FIELDS):
                    yield _event(self._items.names[item], given[start : start + MAX_FIELDS], time)

    def tags(self) -> dict[str, Any]:
        return {self._items.names[item]: tags for item, tags in self._values(TAGS)}

    def descriptions(
        self, items: Iterable[int] | None = None
    ) -> Iterator[tuple[int, list[str], str]]:
        """The number, tags and title of these items, or of all."""
        for item in self._entries if items is None else items:
            yield item, self.value(item, TAGS) or [], self.titles.get(item, "")

    def _values(self, field: str) -> Iterator[tuple[int, Value]]:
        for item, entries in self._entries.items():
            if (value := entries.get(field, _NO_ENTRY)[1]) is not None:
                yield item, value

    def _index(self, item: int, key: int | str, old: Any, new: Any) -> None:
        if key in (_TITLE, TAGS):
            self.reworded.add(item)
        if isinstance(key, str):
            for column in self._columns.get(key, {}).values():
                column.change(item, old, new)
        elif key == _TITLE:
            self.titles[item] = new
        else:
            if key == _EXPIRES and old not in (None, NEVER):
                self.expiries.remove((old, item))
            if key == _EXPIRES and new != NEVER:
                self.expiries.add((new, item))
                self._next_expiry = min(self._next_expiry, new)
            self._show_or_hide(item, self._now)

    def _show_or_hide(self, item: int, now: float) -> None:
        expires = self.value(item, _EXPIRES)
        hidden = self.value(item, _HIDDEN) or (expires not in (None, NEVER) and expires <= now)
        if hidden != (item in self.hidden):
            self.is_hidden = grown(self.is_hidden, item + 1)
            self.is_hidden[item] = hidden
            self.version += 1
            self._note(item)
            (self.hidden.add if hidden else self.hidden.remove)(item)

    def _note(self, item: int) -> None:
        self._changed.append(item)
        self.changes += 1


def _event(item: str, given: Iterable[tuple[int | str, Any]], time: float | None) -> Describe:
    fields: dict[Any, Any] = dict(given)
    own = {name: fields.pop(key) for key, name in _OWN.items() if key in fields}
    return Describe(item, time=time, fields=fields or None, **own)
