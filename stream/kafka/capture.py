"""Turns the `ratings` and `logins` topics into a recording."""

import heapq
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import Fault, Scale, decode_events
from toprecs.stream.files.recording import Entry, recorded
from toprecs.stream.kafka.clients import consumer
from toprecs.stream.kafka.cluster import open_cluster
from toprecs.stream.kafka.reader import Reader
from toprecs.stream.kafka.settings import KafkaSettings, KafkaUnavailable
from toprecs.stream.logins import decode_login
from toprecs.stream.records import Record, Rejection, rejections

log = logging.getLogger(__name__)

STALL_SECONDS = 30.0


def capture(settings: KafkaSettings, scale: Scale) -> Iterator[Entry | Rejection]:
    """What the topics hold now, merged by the records' times, with ratings first on ties."""
    with ExitStack() as clients:
        streams = []
        for topic, spans in _spans(settings).items():
            options = {"max_partition_fetch_bytes": 2**18}
            client = clients.enter_context(consumer(settings, "recorder", **options))
            streams += [_read(client, topic, number, span) for number, span in spans.items()]
        for record in heapq.merge(*streams, key=lambda record: record.timestamp):
            is_rating = record.topic == settings.ratings
            yield from _events(record, scale) if is_rating else _login(record)


def _spans(settings: KafkaSettings) -> dict[str, dict[int, range]]:
    spans = {}
    with open_cluster(settings, "read_committed") as cluster:
        # Logins' ends are fixed first, so that every login has all the ratings before it.
        for name in (settings.logins, settings.ratings):
            if topic := cluster.describe(name):
                starts, ends = cluster.starts(topic), cluster.ends(topic)
                spans[name] = {number: range(starts[number], ends[number]) for number in starts}
    if settings.ratings not in spans:
        raise InvalidInput(f"there is no topic {settings.ratings}; check --kafka and --prefix")
    if any(span.start for span in spans[settings.ratings].values()):
        log.warning(
            "%s has lost its earliest records, so the recording lacks them", settings.ratings
        )
    return dict(reversed(spans.items()))


def _read(client: Any, topic: str, number: int, span: range) -> Iterator[Record]:
    """One fetch at a time, so that memory does not grow with the topic."""
    offset = span.start
    while offset < span.stop:
        reader = Reader(client, topic, {number: offset})
        records, deadline = [], time.monotonic() + STALL_SECONDS
        while reader.offsets[number] == offset:
            if time.monotonic() > deadline:
                raise KafkaUnavailable(f"{topic} stopped answering, so the recording is cut short")
            records = reader.poll()
        offset = reader.offsets[number]
        yield from (record for record in records if record.offset < span.stop)


def _events(record: Record, scale: Scale) -> Iterator[Entry | Rejection]:
    events, faults = decode_events(record.value, scale, record.timestamp / 1000)
    yield from events
    if faults:
        yield from rejections(record, faults)


def _login(record: Record) -> Iterator[Entry | Rejection]:
    try:
        yield recorded(decode_login(record.value), record.timestamp / 1000)
    except InvalidInput as error:
        yield from rejections(record, [Fault(0, str(error))])
