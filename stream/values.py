"""Callers' values as JSON would hold them, and what to say of those that cannot be read."""

from collections.abc import Iterable
from decimal import Decimal
from numbers import Integral, Real
from typing import Any
from uuid import UUID

import msgspec
from msgspec import Struct

from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import MAX_ID_LENGTH

UNDECODABLE = (msgspec.DecodeError, UnicodeError, RecursionError)
"""What decoding JSON may raise."""
UNCONVERTIBLE = (ValueError, TypeError, OverflowError, *UNDECODABLE)
"""What decoding JSON, or converting and checking a caller's value, may raise."""
_TOO_LONG = 10**MAX_ID_LENGTH

decode_json = msgspec.json.Decoder(float_hook=float).decode
elements = msgspec.json.Decoder(list[msgspec.Raw]).decode
"""The elements of a JSON array, each still to be decoded."""


def id_text(value: str | int) -> str:
    """The id as text: the number 17 is "17"."""
    if isinstance(value, int):
        if not -_TOO_LONG // 10 < value < _TOO_LONG:  # The minus sign is a character too.
            raise InvalidInput(f"an id has at most {MAX_ID_LENGTH} characters")
        return str(value)
    return str.__str__(value)  # Exactly `str`, even of an enum.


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


def undecodable(error: Exception) -> str:
    """The reason given for one of the `UNCONVERTIBLE` errors."""
    if isinstance(error, RecursionError):
        return "the value is nested too deeply"
    if isinstance(error, UnicodeError):
        return "the text is not valid UTF-8"
    reason = str(error)  # It may quote a value of any length.
    return reason if len(reason) < 300 else f"{reason[:200]}...{reason[-60:]}"
