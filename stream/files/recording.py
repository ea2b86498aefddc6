"""Recordings: JSON Lines of events and logins, as `record` and `export` write them.

A line holds what a record of the `ratings` topic may hold, or a login with `"type": "login"`.
"""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, get_args

import msgspec

from toprecs.stream.events import Describe, Event, Rate, Rules, Time, Trust
from toprecs.stream.files.blocks import blocks
from toprecs.stream.files.rows import BadRow
from toprecs.stream.files.tables import format_of
from toprecs.stream.logins import Login, decode_login
from toprecs.stream.names import keys_by_role
from toprecs.stream.parse import all_or_none, decode_events, seconds
from toprecs.stream.values import UNCONVERTIBLE, UNDECODABLE, decode_json, elements, undecodable

ANY_SCALE = (-1e300, 1e300)
"""For ratings that are only passed on: whoever stores them holds them to its own scale."""


class RecordedLogin(Login, tag_field="type", tag="login"):
    """A login, and when it was sent. Only its place among the lines decides its answer."""

    time: Time = None


Entry = Event | RecordedLogin
encode_lines = msgspec.json.Encoder().encode_lines
"""The lines of a list of entries."""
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
    """Whether a file is JSON Lines with typed events or logins, rather than only a table's rows.

    Where a recording is `expected`, any JSON Lines are one.
    """
    name, text = ("pipe", iter(())) if path.is_fifo() else format_of(path)
    if name == "array":  # Plain rows in one array are a table, whose columns may be named.
        first, *more = (line for _, line in islice(next(text).json_lines(), 2))
        return bool(more or expected or _MAY_BE_NO_ROW(first)) and _is_no_row(first)
    some = (block for block in text if b"\n[" in block.text or _MAY_BE_NO_ROW(block.text))
    lines = (line for block in some for _, line in block.json_lines())
    return name == "lines" and (expected or any(map(_is_no_row, lines)))


def _is_no_row(line: bytes) -> bool:
    try:
        fields = decode_json(line)
    except UNDECODABLE:
        return False
    if isinstance(fields, list):  # A topic's record of several events.
        return any(isinstance(one, dict) and {"user", "item"} <= one.keys() for one in fields)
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


def read_recording(path: Path, rules: Rules, *, replaying: bool) -> Iterator[Entry | BadRow]:
    """The checked entries of a recording, and its bad ones, in the order of the lines.

    An undated rating gets time 0, as in any file. Any other undated entry gets the latest time
    before it, so that it acts on the lines above. But unless `replaying`, it is left to be dated on
    arrival if it tells of an item or of trust, or if there is no rating above for it to act on.
    """
    now, latest, rated = time.time(), 0.0, False
    for line, text in (pair for block in blocks(path) for pair in block.json_lines()):
        records: list[Any] = [text]
        with suppress(*UNDECODABLE):
            records = elements(text) if text.startswith(b"[") else records
        for record in records:
            try:
                entries = _entries(bytes(record), rules, now)
            except UNCONVERTIBLE as error:
                yield BadRow(str(path), line, None, undecodable(error))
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
