"""Turns the `ratings` and `logins` topics, and the sources, into a recording."""

import heapq
import logging
from collections.abc import Iterator

from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import Fault, Rules
from toprecs.stream.files.recording import Entry, recorded
from toprecs.stream.kafka.cluster import Partition, open_cluster
from toprecs.stream.kafka.decoding import Decoded, RecordDecoder
from toprecs.stream.kafka.passing import KEY
from toprecs.stream.kafka.reader import open_reader
from toprecs.stream.kafka.settings import KafkaSettings
from toprecs.stream.logins import decode_login
from toprecs.stream.records import Record, Rejection, rejections

log = logging.getLogger(__name__)


def capture(settings: KafkaSettings, rules: Rules) -> Iterator[Entry | Rejection]:
    """What the topics hold now, merged by the records' times, with events first on ties."""
    spans, decoder = _spans(settings), RecordDecoder(settings)
    with open_reader(settings, max_partition_fetch_bytes=2**18) as reader:
        streams = [reader.span(partition, *span) for partition, span in spans.items()]
        for record in heapq.merge(*streams, key=lambda record: record.timestamp):
            if record.topic != settings.logins:
                yield from _events(record, rules, decoder)
            elif KEY not in record.headers:  # Else a shard has passed it on.
                yield from _login(record)
        yield from reader.take_set_aside()


def _spans(settings: KafkaSettings) -> dict[Partition, tuple[int, int]]:
    with open_cluster(settings, "read_committed") as cluster:
        found = cluster.describe_all([*settings.followed, settings.logins])
        if missing := [name for name in settings.followed if name not in found]:
            raise InvalidInput(f"there is no topic {missing[0]}; check --kafka and --prefix")
        # Logins' ends are fixed first, so that every login has all the events before it.
        login_ends = cluster.ends(found[settings.logins]) if settings.logins in found else {}
        ends = cluster.ends(*map(found.__getitem__, settings.followed)) | login_ends
        starts = cluster.starts(*found.values())
    for name in {topic for (topic, _), start in starts.items() if start} - {settings.logins}:
        log.warning("%s has lost its earliest records, so the recording lacks them", name)
    return {partition: (starts[partition], end) for partition, end in ends.items()}


def _events(record: Record, rules: Rules, decoder: RecordDecoder) -> Iterator[Entry | Rejection]:
    """Dated as the service dates them."""
    decoder.decode([record], rules, batch := Decoded())
    for event, arrival in zip(batch.events, batch.arrivals, strict=True):
        event.time = arrival if event.time is None else min(event.time, arrival)
        yield event
    yield from batch.rejected


def _login(record: Record) -> Iterator[Entry | Rejection]:
    try:
        yield recorded(decode_login(record.value), record.timestamp / 1000)
    except InvalidInput as error:
        yield from rejections(record, [Fault(0, str(error))])
