"""An event's way from a topic: decode and date it, report what is bad, and commit the rest."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from toprecs.consumers.engine import Engine
from toprecs.consumers.metrics import Stats
from toprecs.state.store.log import Position
from toprecs.stream.clock import RECORD_SKEW, Clock
from toprecs.stream.events import CLOCK_SKEW, Event, Fault
from toprecs.stream.parse import decode_events
from toprecs.stream.records import CREATE_TIME, Record, Rejection, rejections

_BAD_CLOCK = Fault(0, "the record's timestamp is more than a day ahead; check the sender's clock")

Publish = Callable[[list[Rejection]], None]


@dataclass
class Decoded:
    """What records have held so far. `size` is their bytes, and `clocks` is as after the last."""

    events: list[Event] = field(default_factory=list)
    arrivals: list[float] = field(default_factory=list)
    rejected: list[Rejection] = field(default_factory=list)
    clocks: dict[int, float] = field(default_factory=dict)
    size: int = 0


@dataclass
class IngestConsumer:
    """Takes records of the `ratings` topic, from a broker or from memory."""

    engine: Engine
    stats: Stats

    def __post_init__(self) -> None:
        self.rewind()

    def rewind(self) -> None:
        """Prepare to decode from the stored position. Every instance then dates events alike."""
        stored = self.engine.position.clocks if self.engine.position else {}
        self._clocks: dict[int, Clock] = defaultdict(partial(Clock, 0.0, RECORD_SKEW))
        self._clocks |= {partition: Clock(last, RECORD_SKEW) for partition, last in stored.items()}

    def handle(self, records: Iterable[Record]) -> list[Rejection]:
        """Apply the good events of records that no broker holds, and return the rest."""
        batch = Decoded()
        self.decode(records, batch)
        self.store(batch)
        return batch.rejected

    def decode(self, records: Iterable[Record], batch: Decoded) -> None:
        """Add records to a batch."""
        rules, horizon, clocks = self.engine.rules, time.time() + CLOCK_SKEW, self._clocks
        for record in records:
            value, now = record.value, record.timestamp / 1000
            batch.size += len(value or b"")
            if now > horizon and record.timestamp_type == CREATE_TIME:
                faults = [_BAD_CLOCK]
            else:
                good, faults = decode_events(value, rules, now)
                batch.events += good
                batch.arrivals += clocks[record.partition].arrivals(now, len(good))
            if faults:
                batch.rejected += rejections(record, faults)
        batch.clocks = {partition: clock.last for partition, clock in clocks.items()}

    def store(
        self, batch: Decoded, position: Position | None = None, publish: Publish | None = None
    ) -> None:
        """Make a batch durable and visible. `position` is where its records end."""
        if batch.rejected and publish:
            publish(batch.rejected)  # First: once the position is stored, they never come again.
        if batch.events or position:
            position = position and replace(position, clocks=batch.clocks)
            self.engine.apply(batch.events, batch.arrivals, position)
        self.stats.applied(len(batch.events))
        self.stats.reject_all(batch.rejected)
