"""A topic's records, and what is said about the bad ones. Nothing here needs a broker."""

from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec import Struct

from toprecs.stream.events import MAX_RECORD_BYTES, MAX_VALUES, Fault
from toprecs.stream.values import UNDECODABLE, elements

MAX_QUOTED = 65_536
CREATE_TIME, LOG_APPEND_TIME = 0, 1


class Record(NamedTuple):
    """A record of a topic. `timestamp` is milliseconds, and `headers` are as the batch has them."""

    topic: str
    partition: int
    offset: int
    timestamp: float
    value: bytes | None
    timestamp_type: int = LOG_APPEND_TIME
    key: bytes | None = None
    headers: bytes = b""


class Rejection(Struct):
    """The object of the `rejected` topic. Of an array, `record` quotes the element at `index`."""

    topic: str
    partition: int
    offset: int
    index: int
    reason: str
    record: str | None

    @property
    def origin(self) -> str:
        """The same on every instance and every retry, so that readers can drop duplicates."""
        return f"{self.topic}/{self.partition}/{self.offset}/{self.index}"


def rejections(record: Record, faults: list[Fault]) -> list[Rejection]:
    """A rejection for each of a record's faults."""
    parts = _elements(record.value)
    return [
        Rejection(
            record.topic,
            record.partition,
            record.offset,
            place,
            reason[:MAX_QUOTED],
            _quoted(bytes(parts[place]) if parts else record.value),
        )
        for place, reason in faults
    ]


def _elements(value: bytes | None) -> list[msgspec.Raw]:
    if value and len(value) <= MAX_RECORD_BYTES and value.count(b",") < MAX_VALUES:
        with suppress(*UNDECODABLE):
            return elements(value)
    return []


def _quoted(value: bytes | None) -> str | None:
    return None if value is None else value[:MAX_QUOTED].decode(errors="backslashreplace")
