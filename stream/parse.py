"""The one way from JSON or Python values to checked events, whichever interface they came by.

Well-formed ratings and actions decode straight into their type. Any other value goes field by
field through `events_of`. Both end in `check`.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import chain
from typing import Any, get_args

import msgspec
from msgspec import UNSET, Raw

from toprecs.stream.actions import Actions
from toprecs.stream.blend import check_weights
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import (
    CLOCK_SKEW,
    MAX_FAULTS,
    MAX_RECORD_BYTES,
    MAX_VALUES,
    Blend,
    Describe,
    Event,
    Fault,
    Merge,
    Rate,
    Rules,
    off_scale,
)
from toprecs.stream.fields import checked_fields, expiry
from toprecs.stream.names import BLANKS, FLAGS, GUEST, is_vague, keys_by_role
from toprecs.stream.times import unix_seconds
from toprecs.stream.values import (
    UNCONVERTIBLE,
    UNDECODABLE,
    decode_json,
    elements,
    id_text,
    plain,
    undecodable,
)

_TYPES = {kind.__struct_config__.tag: kind for kind in get_args(Event)}
_IDS = ("user", "item", "trusted", "visitor", "session", "shelf", "variant")
RATING_WORDS = ("rate", "rated", "rating", "review", "reviewed")  # As actions, these add nothing.
_DEFAULT_ACTIONS = Actions()

_decode_ratings = msgspec.json.Decoder(Rate | list[Rate]).decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


def decode_events(
    record: bytes | None, rules: Rules, now: float
) -> tuple[list[Event], list[Fault]]:
    """The checked events of a JSON record, and why each of the others was refused."""
    if not record:
        return [], [Fault(0, "the record is empty")]
    if len(record) > MAX_RECORD_BYTES:
        return [], [Fault(0, f"the record is larger than {MAX_RECORD_BYTES} bytes")]
    try:
        ratings = _decode_ratings(record)
        if isinstance(ratings, Rate):
            return [check(ratings, rules, now)], []
        return [check(rating, rules, now) for rating in ratings], []
    except UNCONVERTIBLE:
        pass
    if record.count(b",") >= MAX_VALUES:
        return [], [Fault(0, f"the record holds more than {MAX_VALUES} values")]
    try:
        values = elements(record) if record.lstrip().startswith(b"[") else [Raw(record)]
    except UNDECODABLE as error:
        return [], [Fault(0, undecodable(error))]
    return sift(values, rules, now)


def convert_events(values: Iterable[Any], rules: Rules, now: float) -> list[Event]:
    """The checked events of a direct call's dicts. The first bad one raises."""
    values = list(values)
    try:
        if set(map(type, values)) == {dict}:
            ratings = msgspec.convert(values, list[Rate])
            msgspec.msgpack.encode(ratings)  # Refuses lone surrogates, which no store can hold.
            return [check(rating, rules, now) for rating in ratings]
    except UNCONVERTIBLE:
        pass
    return all_or_none(*sift(values, rules, now))


def all_or_none(events: list[Event], faults: list[Fault]) -> list[Event]:
    """The events of a direct call, in which one fault refuses them all."""
    if faults:
        place, reason = faults[0]
        raise InvalidInput(f"event {place}: {reason}" if events or len(faults) > 1 else reason)
    return events


def sift(values: Iterable[Any], rules: Rules, now: float) -> tuple[list[Event], list[Fault]]:
    """The events of the good values, and a fault for each bad one."""
    events: list[Event] = []
    faults: list[Fault] = []
    untold = 0
    for place, value in enumerate(values):
        try:
            events += events_of(value, rules, now)
        except UNCONVERTIBLE as error:
            if len(faults) < MAX_FAULTS:
                faults.append(Fault(place, undecodable(error)))
            else:
                untold += 1
    if untold:
        place, reason = faults.pop()
        faults.append(Fault(place, f"{reason}; {untold} later events were refused too"))
    return events, faults


def events_of(value: Any, rules: Rules, now: float) -> list[Event]:
    """The event of one object, as `Raw` JSON or from Python, and the merge that it may imply."""
    given = _fields_of(value)
    label = _read(given, "type") if "type" in given else "rate"
    kind = _TYPES.get(label, Rate) if isinstance(label, str) else Rate
    keys = _keys_of(kind, tuple(given))
    fields = {field: _read(given, key) for field, key in keys.items()}
    merges: list[Event] = []
    if kind is Rate:
        _settle(fields, given, label, rules)
        visitor = fields.pop("visitor", None)
        if fields.get("user") in (None, "") and visitor not in (None, ""):
            fields["user"] = visitor
        elif fields.get("user") in (None, "") and fields.get("session") is not None:
            fields["user"] = f"{GUEST}{fields['session']}"
        elif visitor not in (None, "", fields.get("user")):
            merge = {"user": fields["user"], "from": visitor, "time": fields.get("time")}
            merges.append(msgspec.convert(merge, Merge))
    events = [*merges, msgspec.convert(fields, kind)]
    msgspec.msgpack.encode([check(event, rules, now) for event in events])
    return events


def check(event: Event, rules: Rules, now: float) -> Event:
    """Complete a well-typed event in place: ids become text, and a time becomes seconds."""
    if event.time is not None:
        event.time = seconds(event.time, now)
    if isinstance(event, Rate):
        actions = rules.actions
        if event.rating is not UNSET and not rules.scale[0] <= event.rating <= rules.scale[1]:
            raise InvalidInput(off_scale(event.rating, rules.scale))
        if event.action is not None:
            event.action = None if event.action in RATING_WORDS else id_text(event.action)
            if actions and event.action:
                actions.meaning(event.action)
        if event.quantity is not None and (event.action or event.rating is UNSET):
            event.action = (actions or _DEFAULT_ACTIONS).for_quantity(event.action, event.quantity)
            event.quantity = abs(event.quantity)
        if event.session and event.session in BLANKS:
            event.session = None
        if event.shelf is None:
            event.variant = None  # With no shelf it is a product's, such as a size.
            if type(event.user) is type(event.item) is str and not isinstance(event.session, int):
                return event
    elif isinstance(event, Describe):
        event.fields = checked_fields(event.fields) if event.fields else None
        event.expires = None if event.expires is None else expiry(event.expires)
    elif isinstance(event, Blend):
        check_weights(event)
    for field in _IDS:
        if (value := getattr(event, field, None)) is not None:
            setattr(event, field, id_text(value))
    return event


def seconds(moment: float | str, now: float) -> float:
    """Unix seconds, at most a day later than `now`."""
    value = unix_seconds(moment)
    if not value >= 0:
        raise InvalidInput(f"time {moment!r} is not a moment since 1970")
    if value > now + CLOCK_SKEW:
        raise InvalidInput(f"time {moment!r} is more than a day ahead; check the sender's clock")
    return value


def _fields_of(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Raw):
        return _decode_fields(value)
    fields = value._asdict() if hasattr(value, "_asdict") else value
    fields = fields if type(fields) is dict else plain(fields)
    if not isinstance(fields, dict):
        raise InvalidInput(f"Expected `object`, got `{type(value).__name__}`")
    return fields


def _read(given: Mapping[Any, Any], key: str) -> Any:
    """Only the fields that mean something are decoded, so the others may hold anything."""
    value = given[key]
    try:
        value = decode_json(value) if isinstance(value, Raw) else value
    except msgspec.ValidationError as error:
        raise InvalidInput(f"{error} - at `$.{key}`") from None
    return value if type(value) in (str, int) else plain(value)


@lru_cache(maxsize=256)
def _keys_of(kind: type[Event], keys: tuple[Any, ...]) -> dict[str, str]:
    """The key that holds each field: its own name, or else one that a file's column may have."""
    fields = {*kind.__struct_encode_fields__, *["visitor"] * (kind is Rate)}
    by_role = keys_by_role(tuple(key for key in keys if isinstance(key, str) and key != "type"))
    aliased = {role: key for role, key in by_role.items() if role in fields}
    return aliased | {key: key for key in keys if key in fields}


def _settle(fields: dict[str, Any], given: Mapping[Any, Any], label: Any, rules: Rules) -> None:
    """Read a rating or an action as leniently as a file's row."""
    actions, keys = rules.actions or _DEFAULT_ACTIONS, _keys_of(Rate, tuple(given))

    def is_action(value: Any) -> bool:
        return isinstance(value, str) and value in actions

    for field in ("action", "session", "quantity", "visitor", "shelf", "variant", "time"):
        blanks = ("",) if field in ("action", "shelf", "variant") else BLANKS
        if (value := fields.get(field)) in blanks or value != value:  # NaN is pandas' blank.
            del fields[field]
    if fields.get("visitor") is not None and fields.get("user") in BLANKS:
        del fields["user"]  # Or else all such visitors would be merged into one user.
    if fields.get("shelf") is None:
        fields.pop("variant", None)
    if label != "rate" and not is_action(label):
        raise InvalidInput(
            f"{str(label)[:100]!r} is none of {', '.join(map(str, _TYPES))}, nor an action in "
            "the `actions` setting - at `$.type`"
        )
    if is_action(fields.get("rating")) and keys["rating"] != "rating":  # As in "vote": "like".
        fields.setdefault("action", fields.pop("rating"))
    action, key = fields.get("action"), keys.get("action", "action")
    if is_vague(key) or (key != "action" and "rating" in fields and not is_action(action)):
        others = (_read(given, k) for k in given if isinstance(k, str) and is_vague(k))
        fields["action"] = next(filter(is_action, chain([label], others)), None)
    elif action is None and label != "rate":
        fields["action"] = label
    rating = fields.get("rating", UNSET)
    is_acted = fields.get("action") or fields.get("quantity") is not None
    if is_acted and (rating is None or rating in BLANKS or rating != rating):
        del fields["rating"]
    elif isinstance(rating, str | bool):
        word = str(rating).lower().replace(",", ".")
        fields["rating"] = float(FLAGS[word]) if word in FLAGS and rules.scale[1] == 1 else word
    for field in ("rating", "quantity"):
        if isinstance(text := fields.get(field, UNSET), str):
            try:
                fields[field] = float(text)
            except ValueError:
                raise InvalidInput(f"{field} {text[:100]!r} is not a number") from None
