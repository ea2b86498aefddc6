"""A rating's way: decode, report what is bad, store, update."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from toprecs.consumers.engine import Engine
from toprecs.consumers.metrics import Stats
from toprecs.state.store.log import Position
from toprecs.stream.events import CLOCK_SKEW, Event, Fault, decode_events
from toprecs.stream.records import CREATE_TIME, Record, Rejection, rejections

_BAD_CLOCK = Fault(0, "the record's timestamp is more than a day ahead; check the sender's clock")

Publish = Callable[[list[Rejection]], None]


@dataclass
class Decoded:
    """What records have held so far. `size` is their bytes."""

    events: list[Event] = field(default_factory=list)
    rejected: list[Rejection] = field(default_factory=list)
    size: int = 0


@dataclass
class IngestConsumer:
    """Takes records of the `ratings` topic, from a broker or from memory."""

    engine: Engine
    stats: Stats

    def handle(self, records: Iterable[Record]) -> list[Rejection]:
        """Apply the good events of records that no broker holds, and return the rest."""
        batch = Decoded()
        self.decode(records, batch)
        self.store(batch)
        return batch.rejected

    def decode(self, records: Iterable[Record], batch: Decoded) -> None:
        """Add records to a batch."""
        scale, horizon, events = self.engine.scale, time.time() + CLOCK_SKEW, batch.events
        for record in records:
            value, now = record.value, record.timestamp / 1000
            batch.size += len(value or b"")
            if now > horizon and record.timestamp_type == CREATE_TIME:
                faults = [_BAD_CLOCK]
            else:
                good, faults = decode_events(value, scale, now)
                events += good
            if faults:
                batch.rejected += rejections(record, faults)

    def store(
        self, batch: Decoded, position: Position | None = None, publish: Publish | None = None
    ) -> None:
        """Make a batch durable and visible. `position` is where its records end."""
        # 1. Publish first: once the position is stored, these records never come again.
        if batch.rejected and publish:
            publish(batch.rejected)
        # 2. Events and position go in one write, so a crash neither loses nor repeats an event.
        if batch.events or position:
            self.engine.apply(batch.events, position)
        self.stats.applied(len(batch.events))
        self.stats.reject_all(batch.rejected)
