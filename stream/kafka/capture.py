"""Turns the `ratings` and `logins` topics into a recording."""

import heapq
import logging
from collections import defaultdict
from collections.abc import Iterator

from toprecs.stream.clock import RECORD_SKEW, Clock
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import Fault, Rules
from toprecs.stream.files.recording import Entry, recorded
from toprecs.stream.kafka.cluster import Partition, open_cluster
from toprecs.stream.kafka.reader import open_reader
from toprecs.stream.kafka.settings import KafkaSettings
from toprecs.stream.logins import decode_login
from toprecs.stream.parse import decode_events
from toprecs.stream.records import Record, Rejection, rejections

log = logging.getLogger(__name__)


def capture(settings: KafkaSettings, rules: Rules) -> Iterator[Entry | Rejection]:
    """What the topics hold now, merged by the records' times, with ratings first on ties."""
    spans = _spans(settings)
    clocks: dict[int, Clock] = defaultdict(lambda: Clock(0.0, RECORD_SKEW))
    with open_reader(settings, max_partition_fetch_bytes=2**18) as reader:
        streams = [reader.span(partition, *span) for partition, span in spans.items()]
        for record in heapq.merge(*streams, key=lambda record: record.timestamp):
            is_rating = record.topic == settings.ratings
            yield from (
                _events(record, rules, clocks[record.partition]) if is_rating else _login(record)
            )
        yield from reader.take_set_aside()


def _spans(settings: KafkaSettings) -> dict[Partition, tuple[int, int]]:
    with open_cluster(settings, "read_committed") as cluster:
        ratings, logins = cluster.describe(settings.ratings), cluster.describe(settings.logins)
        if not ratings:
            raise InvalidInput(f"there is no topic {settings.ratings}; check --kafka and --prefix")
        # Logins' ends are fixed first, so that every login has all the ratings before it.
        login_ends = cluster.ends(logins) if logins else {}
        ends = cluster.ends(ratings) | login_ends
        starts = cluster.starts(ratings)
        if any(starts.values()):
            log.warning(
                "%s has lost its earliest records, so the recording lacks them", ratings.name
            )
        starts |= cluster.starts(logins) if logins else {}
    return {partition: (starts[partition], end) for partition, end in ends.items()}


def _events(record: Record, rules: Rules, clock: Clock) -> Iterator[Entry | Rejection]:
    """Dated as the service dates them."""
    now = record.timestamp / 1000
    events, faults = decode_events(record.value, rules, now)
    for event, arrival in zip(events, clock.arrivals(now, len(events)), strict=True):
        event.time = arrival if event.time is None else min(event.time, arrival)
        yield event
    if faults:
        yield from rejections(record, faults)


def _login(record: Record) -> Iterator[Entry | Rejection]:
    try:
        yield recorded(decode_login(record.value), record.timestamp / 1000)
    except InvalidInput as error:
        yield from rejections(record, [Fault(0, str(error))])
