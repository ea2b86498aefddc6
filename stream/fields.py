"""The values of items' fields, and the conditions that a login puts on them."""

import math
import re
from contextlib import suppress
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import NEVER, Fields, Scalar, Text, Value
from toprecs.stream.times import MILLISECONDS_FROM, readings, unix_seconds
from toprecs.stream.values import UNDECODABLE

TAGS = "tags"
"""In a login's rules, this name stands for an item's tags."""
MAX_CONDITIONS = 100

_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)", re.ASCII).fullmatch
_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII).match
# Leading zeros and long runs of digits belong to codes, which must stay as they are written.
_JSON = re.compile(r'-?(0|[1-9]\d{0,14})(\.\d+)?|true|false|\[.*\]|".*"', re.ASCII).fullmatch
_decode_value = msgspec.json.Decoder(Value).decode


class Bounds(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """`min` and `max` are numbers or dates, and count as inside. `not` rules values out."""

    min: float | Text | None = None
    max: float | Text | None = None
    other_than: Value | None = msgspec.field(default=None, name="not")

    def __post_init__(self) -> None:
        for bound in (self.min, self.max):
            if bound is not None and math.isnan(number_of(bound)):
                raise InvalidInput(f"{bound!r} is neither a number nor a date such as 2027-06-01")


Where = Annotated[dict[Text, Value | Bounds], Meta(max_length=MAX_CONDITIONS)]
Caps = Annotated[dict[Text, Annotated[int, Meta(ge=1)]], Meta(max_length=MAX_CONDITIONS)]


class Boost(Struct, forbid_unknown_fields=True):
    """Multiplies the scores of the items that meet `where`. Below 1 it holds them back."""

    where: Where
    by: Annotated[float, Meta(ge=1e-9, le=1e9)]


Boosts = Annotated[list[Boost], Meta(max_length=30)]


def keys_of(value: Value | None) -> list[str]:
    """A value, or each of a list, as the text that it is compared by: the number 42 is "42"."""
    if isinstance(value, str):
        return [value]
    if isinstance(value, list):
        return list(dict.fromkeys(key for inner in value for key in keys_of(inner)))
    if value is None:
        return []
    return [str(int(value)) if type(value) is float and value.is_integer() else str(value).lower()]


def number_of(value: Scalar) -> float:
    """What `min` and `max` see: a number, even as text, or an ISO date's Unix time; else NaN."""
    if not isinstance(value, str):
        return float(min(max(value, -1e308), 1e308))  # An int may be too large for a float.
    return float(value) if _DECIMAL(value) else readings(value)[0] if _DATE(value) else math.nan


def numbers_of(value: Value | None) -> list[float]:
    """`number_of` a value, or of each of a list."""
    if isinstance(value, list):
        return [number_of(inner) for inner in value]
    return [] if value is None else [number_of(value)]


def value_of(text: str) -> Value | None:
    """The value that a file's cell or a command's argument spells."""
    if _JSON(text):
        with suppress(*UNDECODABLE):
            value: Value = _decode_value(text)
            return value
    return text or None


def checked_fields(fields: Fields) -> Fields:
    """NaN, which is pandas' missing value, clears a field as None does. So does an empty list."""
    if TAGS in fields:
        raise InvalidInput("give `tags` beside `fields`, not among them")
    checked = {
        name: None if value != value or value == [] else value for name, value in fields.items()
    }
    for name, value in checked.items():
        for inner in value if isinstance(value, list) else [value]:
            if isinstance(inner, float) and not math.isfinite(inner):
                raise InvalidInput(f"the field `{name}` holds {inner}, which is not a number")
    return checked


def expiry(moment: float | str) -> float | str:
    """Unix seconds, or `NEVER`."""
    try:
        seconds = math.inf if moment == NEVER else unix_seconds(moment)
    except InvalidInput as error:
        raise InvalidInput(f"`expires`: {error}") from None
    if not seconds >= 0:
        raise InvalidInput(f"`expires`: time {moment!r} is not a moment since 1970")
    # Feeds write 9999-12-31 for never. As seconds, that would be read back as milliseconds.
    return seconds if seconds < MILLISECONDS_FROM else NEVER
