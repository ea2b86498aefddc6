"""The records of a batch in Kafka's format 2, read in under half of kafka-python's time.

A record is its length, an unused byte, a timestamp and an offset relative to the batch's, a key and
a value that each follow their length, and its headers. All numbers are varints.
"""

from collections.abc import Iterator
from typing import Any

from toprecs.stream.records import LOG_APPEND_TIME, Record


def _signed(number: int) -> int:
    return (number >> 1) ^ -(number & 1)


_ZIGZAG = [_signed(number) for number in range(2**14)]


def varint(data: bytes, at: int) -> tuple[int, int]:
    """A zigzag number with seven bits a byte, and where it ends."""
    if (number := data[at]) < 128:
        return _ZIGZAG[number], at + 1
    if (byte := data[at + 1]) < 128:
        return _ZIGZAG[number - 128 + byte * 128], at + 2
    number = 0
    for shift, byte in enumerate(data[at : at + 10]):
        number |= (byte & 127) << 7 * shift
        if byte < 128:
            return _signed(number), at + shift + 1
    raise ValueError("a number does not end")


def records(topic: str, partition: int, batch: Any, data: bytes, at: int) -> Iterator[Record]:
    """The records of a batch, which start `at` a place in its uncompressed `data`."""
    base, first_stamp, stamp_type = batch.base_offset, batch.first_timestamp, batch.timestamp_type
    appended = batch.max_timestamp if stamp_type == LOG_APPEND_TIME else None
    for _ in range(batch.records_count):
        size, at = varint(data, at)
        end = at + size
        # Most of these fit in one byte, and a call would cost more than all the rest.
        later, at = (_ZIGZAG[n], at + 2) if (n := data[at + 1]) < 128 else varint(data, at + 1)
        further, at = (_ZIGZAG[n], at + 1) if (n := data[at]) < 128 else varint(data, at)
        size, at = (_ZIGZAG[n], at + 1) if (n := data[at]) < 128 else varint(data, at)
        key = data[at : (at := at + size)] if size >= 0 else None
        size, at = varint(data, at)
        value = data[at : (at := at + size)] if size >= 0 else None
        if not at < end <= len(data):
            raise ValueError("a record's lengths do not add up")
        stamp = first_stamp + later if appended is None else appended
        fields = topic, partition, base + further, stamp, value, stamp_type, key, data[at:end]
        yield tuple.__new__(Record, fields)  # Twice as fast as `Record(...)`.
        at = end


def header(headers: bytes, name: bytes) -> bytes | None:
    """The value of a header. Until one is wanted they stay unread, so a bad one harms nothing."""
    if name not in headers:
        return None
    count, at = varint(headers, 0)
    for _ in range(count):
        size, start = varint(headers, at)
        length, at = varint(headers, start + size)
        if headers[start : start + size] == name and length >= 0:
            return headers[at : at + length]
        at += max(length, 0)
    return None
