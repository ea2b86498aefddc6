"""Recordings: JSON Lines of events and logins, as `record` and `export` write them.

A line holds what a record of the `ratings` topic may hold, or a login with `"type": "login"`.
"""

import math
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import Event, Rate, Rules, Scale, Time
from toprecs.stream.files.blocks import blocks
from toprecs.stream.files.rows import BadRow
from toprecs.stream.logins import Login
from toprecs.stream.parse import check, seconds
from toprecs.stream.values import UNDECODABLE, decode_json, elements, undecodable

ANY_SCALE = (-1e300, 1e300)
"""For ratings that are only passed on: whoever stores them holds them to its own scale."""


class RecordedLogin(Login, tag_field="type", tag="login"):
    """A login, and when it was sent. Only its place among the lines decides its answer."""

    time: Time = None


Entry = Event | RecordedLogin
encode_lines = msgspec.json.Encoder().encode_lines
"""The lines of a list of entries."""
_decode_tagged = msgspec.json.Decoder(Entry).decode


def recorded(login: Login, sent: float) -> RecordedLogin:
    """A login as an entry."""
    return RecordedLogin(**msgspec.structs.asdict(login), time=sent)


def is_login(fields: dict[str, Any]) -> bool:
    """As on the topics, a rating or a login need not name its type. This tells them apart."""
    return "rating" not in fields and ("item" not in fields or "k" in fields)


def read_recording(path: Path, scale: Scale, *, clamp: bool = True) -> Iterator[Entry | BadRow]:
    """The checked entries of a recording, and its bad ones, in the order of the lines.

    An undated rating gets time 0, as in any file. Any other undated entry gets the latest time
    before it, so that it acts on the lines above. Without `clamp`, a time a little ahead of the
    clock is kept, so that every run reads the same.
    """
    now, latest = time.time(), 0.0
    for line, record in _records(path):
        try:
            entry = _decode(record)
            if entry.time is None:
                entry.time = 0.0 if isinstance(entry, Rate) else latest
            entry.time = moment = seconds(entry.time, now)
            yield entry if isinstance(entry, Login) else check(entry, Rules(scale, None), math.inf)
            latest = max(latest, moment)
        except (*UNDECODABLE, InvalidInput) as error:
            yield BadRow(str(path), line, None, undecodable(error))


def _records(path: Path) -> Iterator[tuple[int, Any]]:
    for block in blocks(path):
        for line, text in block.json_lines():
            yield from ((line, record) for record in _split(text))


def _split(text: bytes) -> Iterable[Any]:
    try:
        return elements(text) if text.startswith(b"[") else [text]
    except UNDECODABLE:
        return [text]


def _decode(record: bytes) -> Entry:
    entry: Entry
    try:
        entry = _decode_tagged(record)
    except msgspec.ValidationError:
        fields = decode_json(record)
        if not isinstance(fields, dict) or "type" in fields:
            raise
        kind: Any = RecordedLogin if is_login(fields) else Rate
        known = {key: fields[key] for key in kind.__struct_fields__ if key in fields}
        entry = msgspec.convert(known, kind)
    return entry
