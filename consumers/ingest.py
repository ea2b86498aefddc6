"""A rating's way: decode, report what is bad, store, update."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from toprecs.consumers.engine import Engine
from toprecs.consumers.stats import Stats
from toprecs.state.store import Position
from toprecs.stream.events import CLOCK_SKEW, Event, Fault, decode_events
from toprecs.stream.records import CREATE_TIME, Record, Rejection, rejections

_BAD_CLOCK = Fault(0, "the record's timestamp is more than a day ahead; check the sender's clock")


@dataclass
class IngestConsumer:
    """Takes records of the `ratings` topic, from a broker or from memory."""

    engine: Engine
    stats: Stats

    def handle(
        self,
        records: Iterable[Record],
        position: Position | None = None,
        publish: Callable[[list[Rejection]], None] | None = None,
    ) -> list[Rejection]:
        """Apply the good events and return the rest. `position` is where the records end."""
        events, rejected, fault_count = self._decode(records)
        # 1. Publish first: once the position is stored, these records never come again.
        if rejected and publish:
            publish(rejected)
        # 2. Events and position go in one write, so a crash neither loses nor repeats an event.
        if events or position:
            self.engine.apply(events, position)
        self.stats.applied(len(events))
        self.stats.reject_all(rejected, fault_count)
        return rejected

    def _decode(self, records: Iterable[Record]) -> tuple[list[Event], list[Rejection], int]:
        scale, horizon = self.engine.scale, time.time() + CLOCK_SKEW
        events: list[Event] = []
        rejected: list[Rejection] = []
        fault_count = 0
        for record in records:
            now = record.timestamp / 1000
            if now > horizon and record.timestamp_type == CREATE_TIME:
                faults = [_BAD_CLOCK]
            else:
                good, faults = decode_events(record.value, scale, now)
                events += good
            if faults:
                rejected += rejections(record, faults)
                fault_count += len(faults)
        return events, rejected, fault_count
