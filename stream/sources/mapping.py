"""What a decoded record means. Its fields are picked here, and checked by the one event parser."""

from types import NoneType
from typing import Any

import msgspec
from msgspec import UNSET

from toprecs.stream.actions import Actions
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import MAX_ID_LENGTH, NEVER, Event, Merge, Rate, Rules
from toprecs.stream.parse import RATING_WORDS, check, events_of, seconds
from toprecs.stream.sources.paths import ALL, KEY, lists_of
from toprecs.stream.sources.rows import Absent, Row, Rows
from toprecs.stream.sources.settings import EVENT_FIELDS, OWN, PRODUCT_FIELDS, SourceSettings
from toprecs.stream.values import UNCONVERTIBLE, plain, undecodable

NOT_ACTIONS = ("rate", "unrate", "forget", "merge")
"""What a listed action may stand for, besides an action."""
_DEFAULT_ACTIONS = Actions()
_SKIPPED = ""
_TIMES = (str, int, float, NoneType)


def _absent(source: SourceSettings) -> dict[str, Absent]:
    """For each field, the values that senders write for none."""
    fields = source.all_fields
    absent: dict[str, Absent] = dict.fromkeys([*fields, "item"], ("", "(not set)"))
    zero_is_none = ["time", "session", "quantity", "expires", *["rating"] * ("action" in fields)]
    if len(fields.get("user", ())) > 1:  # Taken for a user, these would merge all visitors.
        absent["user"] += ("null", "undefined")
        zero_is_none.append("user")
    if source.format == "protobuf":  # It cannot tell a number that was not set from 0.
        absent |= {name: (*absent[name], 0, "0") for name in zero_is_none if name in fields}
    return absent


class EventMapping:
    """Records of what users did."""

    def __init__(self, source: SourceSettings) -> None:
        fields = source.all_fields
        self._source = source
        self._rows = Rows(fields, _absent(source), EVENT_FIELDS, many=["user"])
        self._actions = source.all_actions
        # Segment itself reads these names in any case.
        self._folded = {
            name.lower(): action
            for name, action in self._actions.items()
            if source.format == "segment"
        }
        self._plain = {
            a
            for a in (*self._actions.values(), source.action)
            if a and a not in (*NOT_ACTIONS, *RATING_WORDS)
        }
        self._names_action = "action" in fields
        # Where one action stands for a rating, a `rating` beside another is not the user's own.
        self._always_rated = "rate" not in self._actions.values()

    def events(self, record: Any, rules: Rules, now: float) -> tuple[list[Event], str | None]:
        """A record's events, and why the first of its bad rows was refused."""
        events: list[Event] = []
        reason, merged = None, None
        user: Any
        merge: Any
        for row in self._rows.of(record):
            users, item, named, time, rating, session, quantity, shelf, _ = row
            try:
                # 1. Which action it is.
                action = self._actions.get(named) if type(named) is str else None
                if action is None:
                    action = self._unlisted(named, rating, rules)
                    if action == _SKIPPED:
                        continue
                # 2. Its event. The usual one has only a time left to check, which halves the work.
                user = users[0] if users else None
                if (
                    action in self._plain
                    and rating is quantity is shelf is None
                    and type(user) is type(item) is str
                    and (
                        session is None or (type(session) is str and len(session) <= MAX_ID_LENGTH)
                    )
                    and len(user) + len(item) <= MAX_ID_LENGTH
                    and type(time) in _TIMES
                ):
                    time = None if time is None else seconds(time, now)
                    own = Rate(user, item, UNSET, action, session, time=time)
                elif own := self._parsed(action, row, rules, now):
                    user, time = own.user, own.time
                # 3. One merge of the record's other ids, before the events.
                if users and len(users) > 1 and users != merged:
                    merged = users
                    for visitor in users[1:]:
                        if own and type(visitor) is str and len(visitor) <= MAX_ID_LENGTH:
                            merge = Merge(user, visitor, time=time)
                        else:
                            given = {"type": "merge", "user": user, "from": visitor, "time": time}
                            [merge] = events_of(given, rules, now)
                        if merge.user != merge.visitor:
                            events.append(merge)
                if own:
                    events.append(own)
            except UNCONVERTIBLE as error:
                reason = reason or undecodable(error)
        return events, reason

    def _unlisted(self, named: Any, rating: Any, rules: Rules) -> str | None:
        """The action of a row that names none, or none that is in the table as it stands."""
        if named is None:
            is_sign_in = self._names_action and (rating is None or not self._always_rated)
            return self._source.action or ("merge" if is_sign_in else None)
        name = named if type(named) is str else msgspec.json.encode(plain(named)).decode()
        if self._actions:
            return self._actions.get(name) or self._folded.get(name.lower(), _SKIPPED)
        # With no table of its own, a source lists the actions that the service knows.
        return name if name in (rules.actions or _DEFAULT_ACTIONS) else _SKIPPED

    def _parsed(self, action: str | None, row: Row, rules: Rules, now: float) -> Any:
        """A row's checked event; or None, if it only says who a visitor is."""
        users, item, _, time, rating, session, quantity, shelf, variant = row
        if action == "merge":
            return None
        if not users or (item is None and action != "forget"):
            raise self._lacks("item" if users else "user")
        given = {"user": users[0], "item": item, "action": action, "time": time}
        given |= {"session": session, "quantity": quantity, "shelf": shelf, "variant": variant}
        if rating is not None and (self._always_rated or action == "rate"):
            given["rating"] = rating
        elif action == "rate":
            raise self._lacks("rating")
        if action in ("unrate", "forget"):
            return events_of(given | {"type": action}, rules, now)[0]
        try:
            return check(msgspec.convert(given, Rate), rules, now)
        except msgspec.ValidationError:  # Such as a number in quotes, or one of Avro's dates.
            return events_of(given, rules, now)[0]

    def _lacks(self, field: str) -> InvalidInput:
        where = self._source.fields.get(field, f"the paths of the {self._source.format} preset")
        return InvalidInput(f"the record has no {field} at {where}")


class ProductMapping:
    """Records of products. Each is whole, so that compaction changes nothing."""

    def __init__(self, source: SourceSettings) -> None:
        fields = source.all_fields
        fields.setdefault("item", [(KEY,)])
        self._fields = fields
        self._own = list(source.item_fields)
        own = [OWN + name for name in self._own]
        # A path through a list gives a list, unless that is the one whose elements are the items.
        items = {start for path in fields["item"] for start in lists_of(path)}
        lists = [name for name in own if any(set(lists_of(p)) - items for p in fields[name])]
        self._rows = Rows(fields, _absent(source), [*PRODUCT_FIELDS, *own], ["tags", *lists])
        self._id_names = [path[-1] for path in fields["item"]]

    def events(self, record: Any, rules: Rules, now: float) -> tuple[list[Event], str | None]:
        """A record's events, and why the first of its bad rows was refused."""
        events: list[Event] = []
        reason = None
        for row in self._rows.of(record):
            try:
                events += events_of(self._described(row), rules, now)
            except UNCONVERTIBLE as error:
                reason = reason or undecodable(error)
        return events, reason

    def tombstone(self, key: Any, rules: Rules, now: float) -> list[Event]:
        """Hide the product that a key names: by itself, or by its only field or that of the id."""
        if isinstance(key, dict):
            key = key.get("payload", key) if "schema" in key else key  # Kafka Connect's envelope
        if isinstance(key, dict):
            named = [key[name] for name in self._id_names if name in key] or list(key.values())
            key = named[0] if len(named) == 1 else None
        if key is None:
            raise InvalidInput("the tombstone's key does not name a product")
        return events_of({"type": "item", "item": key, "hidden": True}, rules, now)

    def _described(self, row: Row) -> dict[str, Any]:
        item, title, tags, hidden, visible, expires, time, *own = row
        if item is None:
            raise InvalidInput("the record has no item at the path in `fields`")
        hidden = bool(_truth(hidden)) or _truth(visible) is False
        given = {"type": "item", "item": item, "time": time, "hidden": hidden}
        if "title" in self._fields:
            given["title"] = _as_text(title or "")
        if "tags" in self._fields:
            flat = (tag for some in tags or () for tag in ALL.of(some))
            given["tags"] = [_as_text(tag) for tag in flat if tag not in (None, "")]
        if "expires" in self._fields:
            given["expires"] = NEVER if expires is None else expires
        if own:
            given["fields"] = dict(zip(self._own, own, strict=True))
        return given


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


def _truth(value: Any) -> bool | None:
    try:
        return None if value is None else msgspec.convert(value, bool, strict=False)
    except msgspec.ValidationError:
        raise InvalidInput(f"{str(value)[:100]!r} is neither true nor false") from None
