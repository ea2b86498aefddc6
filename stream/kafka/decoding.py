"""The records of `ratings` and of the sources as checked events, dated alike on every instance."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING

from toprecs.stream.clock import RECORD_SKEW, Clock
from toprecs.stream.events import CLOCK_SKEW, Event, Fault, Forget, Rules
from toprecs.stream.kafka.passing import KEY, OPENING, Arrived, Outbox, Router
from toprecs.stream.kafka.settings import KafkaSettings
from toprecs.stream.parse import decode_events
from toprecs.stream.records import CREATE_TIME, Record, Rejection, rejections
from toprecs.stream.sources.decoder import SourceDecoder
from toprecs.stream.sources.settings import SourceSettings

if TYPE_CHECKING:
    from toprecs.stream.kafka.registry import Registry

_BACKLOG_AGE = 60.0  # seconds
_BAD_CLOCK = Fault(0, "the record's timestamp is more than a day ahead; check the sender's clock")

Clocks = dict[tuple[str, int], float]
"""When the last event arrived in each partition of each topic."""


@dataclass
class Decoded:
    """What records have held so far. `size` is their bytes, and `clocks` is as after the last."""

    events: list[Event] = field(default_factory=list)
    arrivals: list[float] = field(default_factory=list)
    rejected: list[Rejection] = field(default_factory=list)
    clocks: Clocks = field(default_factory=dict)
    skipped: int = 0
    size: int = 0
    outbox: Outbox = field(default_factory=lambda: defaultdict(list))
    """With shards, what must be passed on before the batch is stored."""

    def add(self, record: Record, arrived: list[Arrived], faults: list[Fault]) -> None:
        for event, arrival in arrived:
            self.events.append(event)
            self.arrivals.append(arrival)
        if faults:
            self.rejected += rejections(record, faults)


def registry_of(source: SourceSettings, settings: KafkaSettings) -> "Registry | None":
    """The source's schema registry, if it has one. Only then is the extra needed."""
    if not source.registry:
        return None
    from toprecs.stream.kafka.registry import Registry

    return Registry(source, settings)


class RecordDecoder:
    def __init__(self, settings: KafkaSettings) -> None:
        self.sources = {
            source.topic: SourceDecoder(source, registry_of(source, settings))
            for source in settings.sources
        }
        self.rewind({})

    def rewind(self, clocks: Clocks, router: Router | None = None) -> None:
        """Go on from these times. With a `router`, batches hold only its shard's events."""
        self._router = router
        self._clocks = defaultdict(
            lambda: Clock(0.0, RECORD_SKEW),
            {partition: Clock(last, RECORD_SKEW) for partition, last in clocks.items()},
        )

    def decode(self, records: Iterable[Record], rules: Rules, batch: Decoded) -> None:
        """Add records to a batch."""
        for (topic, partition, stamp_type), run in groupby(records, itemgetter(0, 1, 5)):
            start = len(batch.events)
            self._decode(run, self.sources.get(topic), self._clocks[topic, partition], rules, batch)
            if Forget in map(type, batch.events[start:]):
                self._date_forgets(batch, start, stamp_type)

    def _date_forgets(self, batch: Decoded, start: int, stamp_type: int) -> None:
        """An undated `forget` drops all that was read before it. Between shards, and between the
        partitions of a backlog, that includes later events, so there it goes by its arrival."""
        backlog = -math.inf if stamp_type == CREATE_TIME else time.time() - _BACKLOG_AGE
        for event, arrival in zip(batch.events[start:], batch.arrivals[start:], strict=True):
            if type(event) is Forget and event.time is None and (self._router or arrival < backlog):
                event.time = arrival  # The outbox holds this very event too.

    def _decode(
        self,
        records: Iterable[Record],
        source: SourceDecoder | None,
        clock: Clock,
        rules: Rules,
        batch: Decoded,
    ) -> None:
        present = time.time()
        # Every shard reads the whole of a catalogue for itself.
        router = None if source and source.source.is_catalogue else self._router
        for record in records:
            _, _, _, stamp, value, stamp_type, key, _ = record
            now = stamp / 1000 if stamp >= 0 else present
            batch.size += len(value or b"")
            if key == KEY and value and value.startswith(OPENING):
                if router and not source:
                    batch.add(record, *router.unwrap(value, rules, now, self._clocks))
                continue
            if stamp_type == CREATE_TIME and now > present + CLOCK_SKEW:
                batch.rejected += rejections(record, [_BAD_CLOCK])
                continue
            events, faults = (
                source.decode(record, rules, now) if source else decode_events(value, rules, now)
            )
            if stamp < 0:  # It has no timestamp, and this machine's time would differ from others'.
                now = max([clock.last, *(event.time or 0.0 for event in events)])
            arrivals = clock.arrivals(now, len(events))
            if router:
                batch.add(record, *router.route(events, arrivals, record[:2], batch.outbox))
            else:
                batch.events += events
                batch.arrivals += arrivals
            if faults:
                batch.rejected += rejections(record, faults)
            elif source and not events:
                batch.skipped += 1

    @property
    def clocks(self) -> Clocks:
        """As they are after the records so far."""
        return {partition: clock.last for partition, clock in self._clocks.items()}
