"""The events that change the data, and the one place where they are checked."""

import math
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from decimal import Decimal
from numbers import Integral, Real
from typing import Annotated, Any, NamedTuple
from uuid import UUID

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from toprecs.stream.errors import InvalidInput

MAX_ID_LENGTH = 512
MAX_TITLE_LENGTH = 4096
MAX_TAGS = 10_000
MAX_RECORD_BYTES = 16 * 2**20
MAX_VALUES = 2_000_000
MAX_FAULTS = 10_000
MILLISECONDS_FROM = 1e11
CLOCK_SKEW = 86_400.0
_TOO_LONG = 10**MAX_ID_LENGTH

Scale = tuple[float, float]
DEFAULT_SCALE = (0.0, 5.0)
Text = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)]
Tags = Annotated[list[Text], Meta(max_length=MAX_TAGS)]
# What a sender may write. Once checked, an id is always `str` and a time always `float`.
Id = Text | int
Time = float | Annotated[str, Meta(max_length=64)] | None


class Timed(Struct, tag_field="type", omit_defaults=True, kw_only=True, gc=False):
    """What every event has: the latest time wins."""

    time: Time = None


class Rate(Timed, tag="rate"):
    """A rating. With no `rating` it is a click or a purchase, and counts as the scale's top."""

    user: Id
    item: Id
    rating: float | UnsetType = UNSET


class Unrate(Timed, tag="unrate"):
    """Takes a rating back."""

    user: Id
    item: Id


class Forget(Timed, tag="forget"):
    """Drops a user's events up to and at its time."""

    user: Id


class Describe(Timed, tag="item"):
    """Sets each of an item's fields that it gives."""

    item: Id
    title: Annotated[str, Meta(max_length=MAX_TITLE_LENGTH)] | None = None
    tags: Tags | None = None
    hidden: bool | None = None


class Trust(Timed, tag="trust"):
    """Says that `user` trusts `trusted`; a weight of 0 takes that back."""

    user: Id
    trusted: Id
    weight: Annotated[float, Meta(ge=0, le=1)] = 1.0


Event = Rate | Unrate | Forget | Describe | Trust


class Fault(NamedTuple):
    """Why the event at `place` in a record was refused."""

    place: int
    reason: str


class Clock:
    """Unix time that rises with every reading, so that direct calls keep their order."""

    def __init__(self, after: float = 0.0) -> None:
        self._last = after

    def __call__(self) -> float:
        now, soonest = time.time(), self._last + 1e-6
        self._last = now = now if now > soonest else soonest  # Per event, `max` is too slow.
        return now


def id_text(value: str | int) -> str:
    """The id as text: the number 17 is "17"."""
    if isinstance(value, int):
        if not -_TOO_LONG // 10 < value < _TOO_LONG:  # The minus sign is a character too.
            raise InvalidInput(f"an id has at most {MAX_ID_LENGTH} characters")
        return str(value)
    return str.__str__(value)  # Exactly `str`, even of an enum.


def seconds(moment: float | str, now: float) -> float:
    """Unix seconds from seconds, milliseconds or ISO 8601, never later than `now`."""
    if isinstance(moment, str):
        value = _parse_time(moment)
    else:
        value = moment / 1000 if moment >= MILLISECONDS_FROM else moment
    if not value >= 0:
        raise InvalidInput(f"time {moment!r} is not a moment since 1970")
    if value > now + CLOCK_SKEW:
        raise InvalidInput(f"time {moment!r} is more than a day ahead; check the sender's clock")
    return min(value, now)


def _parse_time(text: str) -> float:
    if text.replace(".", "", 1).isdecimal():
        return seconds(float(text), math.inf)
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise InvalidInput(f"time {text!r} is neither Unix time nor ISO 8601") from None
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


def off_scale(rating: float, scale: Scale) -> str:
    """The reason given for a rating that the scale does not hold."""
    if not math.isfinite(rating):
        return f"rating {rating} is not a number"
    return f"rating {rating:g} is outside the `scale` setting, {scale[0]:g} to {scale[1]:g}"


def check(event: Event, scale: Scale, now: float) -> Event:
    """Complete a well-typed event in place: ids become text and the time becomes seconds."""
    event.time = now if event.time is None else seconds(event.time, now)
    if isinstance(event, Rate):
        if event.rating is not UNSET and not scale[0] <= event.rating <= scale[1]:
            raise InvalidInput(off_scale(event.rating, scale))
        if type(event.user) is str and type(event.item) is str:
            return event
    for field in ("user", "item", "trusted"):
        if hasattr(event, field):
            setattr(event, field, id_text(getattr(event, field)))
    return event


def plain(value: Any) -> Any:
    """Python callers' values as JSON would hold them: numpy's numbers, dates and sets too."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return id_text(value)
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value.as_tuple().exponent == 0 else float(value)
    if isinstance(value, Real):
        # An id column with a missing value turns 17 into 17.0.
        whole = isinstance(value, Integral) or (abs(float(value)) < 2**53 and value % 1 == 0)
        return int(value) if whole else float(value)  # type: ignore[call-overload]
    if isinstance(value, Struct):
        return msgspec.to_builtins(value)
    if hasattr(value, "items"):
        return {_key(key): plain(inner) for key, inner in value.items()}
    if hasattr(value, "as_py"):
        return plain(value.as_py())
    if isinstance(value, UUID):
        return str(value)
    if hasattr(value, "dtype") and hasattr(value, "tolist"):
        moments = getattr(value.dtype, "kind", "") == "M" and hasattr(value, "astype")
        return plain((value.astype(str) if moments else value).tolist())
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return [plain(inner) for inner in value]
    return value


def _key(key: Any) -> Any:
    key = plain(key)
    return repr(key) if isinstance(key, list | dict) else key


def _typed(fields: Any) -> Event:
    tagged = isinstance(fields, dict) and "type" in fields
    event: Event = msgspec.convert(fields, Event if tagged else Rate)
    return event


UNCONVERTIBLE = (ValueError, TypeError, OverflowError, RecursionError, msgspec.ValidationError)
"""What converting a caller's value may raise."""


def convert_events(values: Iterable[Any], scale: Scale, clock: Callable[[], float]) -> list[Event]:
    """Checked events from a direct call's dicts. The first bad one raises."""
    values = list(values)
    try:
        return [check(event, scale, clock()) for event in _plain_ratings(values)]
    except UNCONVERTIBLE:
        pass  # Other kinds of event, or a fault: go one by one.
    events = []
    for place, value in enumerate(values):
        try:
            event = check(_typed_or_plain(value), scale, clock())
            msgspec.json.encode(event)
        except UNCONVERTIBLE as error:
            where = f"event {place}: " if len(values) > 1 else ""
            raise InvalidInput(f"{where}{undecodable(error)}") from None
        events.append(event)
    return events


def _typed_or_plain(value: Any) -> Event:
    try:
        return _typed(value if type(value) is dict else plain(value))
    except msgspec.ValidationError:
        return _typed(plain(value._asdict() if hasattr(value, "_asdict") else value))


def _plain_ratings(values: list[Any]) -> list[Rate]:
    if set(map(type, values)) - {dict}:
        raise InvalidInput("not plain dicts")
    ratings = msgspec.convert(values, list[Rate])
    msgspec.msgpack.encode(ratings)  # Refuses lone surrogates, which no store can hold.
    return ratings


_decode_ratings = msgspec.json.Decoder(Rate | list[Rate]).decode
decode_json = msgspec.json.Decoder(float_hook=float).decode
elements = msgspec.json.Decoder(list[msgspec.Raw]).decode
"""The elements of a JSON array, each still to be decoded."""
UNDECODABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


def undecodable(error: Exception) -> str:
    """The reason given for one of the `UNDECODABLE` errors."""
    if isinstance(error, RecursionError):
        return "the value is nested too deeply"
    if isinstance(error, UnicodeError):
        return "the text is not valid UTF-8"
    reason = str(error)  # It may quote a value of any length.
    return reason if len(reason) < 300 else f"{reason[:200]}...{reason[-60:]}"


def decode_events(
    record: bytes | None, scale: Scale, now: float
) -> tuple[list[Event], list[Fault]]:
    """The checked events of a JSON record, and why each of the others was refused."""
    if not record:
        return [], [Fault(0, "the record is empty")]
    if len(record) > MAX_RECORD_BYTES:
        return [], [Fault(0, f"the record is larger than {MAX_RECORD_BYTES} bytes")]
    try:
        ratings = _decode_ratings(record)
        if isinstance(ratings, Rate):
            return [check(ratings, scale, now)], []
        return [check(rating, scale, now) for rating in ratings], []
    except (*UNDECODABLE, InvalidInput):
        return _decode_one_by_one(record, scale, now)


class _Typed(Struct):
    type: msgspec.Raw = msgspec.Raw()


_decode_type = msgspec.json.Decoder(_Typed).decode
_decode_rating = msgspec.json.Decoder(Rate).decode
_decode_typed = msgspec.json.Decoder(Event).decode


def _decode_one_by_one(record: bytes, scale: Scale, now: float) -> tuple[list[Event], list[Fault]]:
    if record.count(b",") >= MAX_VALUES:
        return [], [Fault(0, f"the record holds more than {MAX_VALUES} values")]
    try:
        texts = elements(record) if record.lstrip().startswith(b"[") else [msgspec.Raw(record)]
    except UNDECODABLE as error:
        return [], [Fault(0, undecodable(error))]
    events: list[Event] = []
    faults: list[Fault] = []
    for place, text in enumerate(texts):
        try:
            event = _decode_typed(text) if _decode_type(text).type else _decode_rating(text)
            events.append(check(event, scale, now))
        except (*UNDECODABLE, InvalidInput) as error:
            if len(faults) < MAX_FAULTS:
                faults.append(Fault(place, undecodable(error)))
    if untold := len(texts) - len(events) - len(faults):
        place, reason = faults.pop()
        faults.append(Fault(place, f"{reason}; {untold} later events were refused too"))
    return events, faults
