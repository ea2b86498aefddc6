"""Recordings: JSON Lines of events and logins, as `record` and `export` write them.

A line holds what a record of the `ratings` topic may hold, or a login with `"type": "login"`.
"""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

import msgspec

from toprecs.stream.events import Describe, Event, Rate, Rules, Time, Trust
from toprecs.stream.files.nested import records_in
from toprecs.stream.files.rows import BadRow
from toprecs.stream.files.tables import format_of
from toprecs.stream.logins import Login, decode_login
from toprecs.stream.names import keys_by_role
from toprecs.stream.parse import all_or_none, decode_events, seconds
from toprecs.stream.records import Record
from toprecs.stream.values import UNCONVERTIBLE, UNDECODABLE, decode_json, elements, undecodable


class RecordedLogin(Login, tag_field="type", tag="login"):
    """A login, and when it was sent. Only its place among the lines decides its answer."""

    time: Time = None


Entry = Event | RecordedLogin
_TYPES = [kind.__struct_config__.tag for kind in get_args(Entry)]
_IN_EVENTS_TOO = {"id", "user", "item", "items", "kind", "action", "days"}
_ONLY_IN_LOGINS = set(Login.__struct_encode_fields__) - _IN_EVENTS_TOO
_MAY_BE_NO_ROW = re.compile(
    rf'"(?:type"\s*:\s*"(?:{"|".join(_TYPES)})|{"|".join(_ONLY_IN_LOGINS)})"'.encode()
).search


def recorded(login: Login, sent: float) -> RecordedLogin:
    """A login as an entry."""
    return RecordedLogin(**msgspec.structs.asdict(login), time=sent)


def is_recording(path: Path, *, expected: bool = False) -> bool:
    """Whether a file is JSON with typed events or logins, rather than only a table's rows.

    Where a recording is `expected`, any JSON is one.
    """
    name, text = ("pipe", iter(())) if path.is_fifo() else format_of(path)
    if name not in ("lines", "array") or expected:
        return name in ("lines", "array")
    # Searching the text is far quicker than decoding it.
    some = (b for b in text if _MAY_BE_NO_ROW(b.text) or (name == "lines" and _has_arrays(b.text)))
    if name == "array":
        return any(some) and any(_is_no_row(record.value or b"") for record in records_in(path))
    return any(_is_no_row(line) for block in some for _, line in block.json_lines())


def _has_arrays(lines: bytes) -> bool:
    return lines.startswith(b"[") or b"\n[" in lines


def _is_no_row(line: bytes) -> bool:
    try:
        fields = decode_json(line)
    except UNDECODABLE:
        return False
    if isinstance(fields, list):  # A topic's record of several events.
        return any(isinstance(one, dict) for one in fields)
    if not isinstance(fields, dict):
        return False
    # A row that has lost its item is a bad row, so only a key such as `k` shows a login.
    plainly = fields.keys() <= {*Login.__struct_encode_fields__, "time"} or "k" in fields
    is_login = plainly and bool(fields.keys() & _ONLY_IN_LOGINS) and _is_login(fields)
    return is_login or fields.get("type") in _TYPES


def _is_login(fields: dict[str, Any]) -> bool:
    """As on the topics, a rating or a login need not name its type. This tells them apart."""
    if "type" in fields:
        return bool(fields["type"] == "login")
    roles = keys_by_role(tuple(fields))
    return not roles.keys() & {"rating", "action"} and ("item" not in roles or "k" in fields)


def read_recording(
    path: Path, records: Iterable[Record], rules: Rules, *, replaying: bool
) -> Iterator[Entry | BadRow]:
    """The checked entries of a recording, and its bad ones, in the order of the lines.

    An undated rating gets time 0, as in any file. Any other undated entry gets the latest time
    before it, so that it acts on the lines above. But unless `replaying`, it is left to be dated on
    arrival if it tells of an item or of trust, or if there is no rating above for it to act on.
    """
    now, latest, rated = time.time(), 0.0, False
    for record in records:
        values: list[Any] = [text := (record.value or b"").strip()]
        with suppress(*UNDECODABLE):
            values = elements(text) if text.startswith(b"[") else values
        for value in values:
            try:
                entries = _entries(bytes(value), rules, now)
            except UNCONVERTIBLE as error:
                yield BadRow(str(path), record.offset, None, undecodable(error), record.topic)
                continue
            for entry in entries:
                rated |= isinstance(entry, Rate)
                acts_above = rated and not isinstance(entry, Describe | Trust)
                if entry.time is None and (replaying or acts_above):
                    entry.time = 0.0 if isinstance(entry, Rate) else latest
                latest = max(latest, entry.time or 0.0)
                yield entry


def _entries(record: bytes, rules: Rules, now: float) -> list[Any]:
    fields = decode_json(record)
    if not (isinstance(fields, dict) and _is_login(fields)):
        return all_or_none(*decode_events(record, rules, now))
    fields.pop("type", None)
    sent = msgspec.convert(fields.pop("time", None), Time)
    login = msgspec.structs.asdict(decode_login(msgspec.json.encode(fields)))
    return [RecordedLogin(**login, time=None if sent is None else seconds(sent, now))]
