"""An event's way from a topic: decode and date it, report what is bad, and commit the rest."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from toprecs.consumers.engine import Engine
from toprecs.consumers.metrics import Stats
from toprecs.state.store.log import Position
from toprecs.stream.events import Event
from toprecs.stream.kafka.decoding import Clocks, Decoded, RecordDecoder
from toprecs.stream.kafka.passing import Router
from toprecs.stream.kafka.settings import KafkaSettings
from toprecs.stream.records import Record, Rejection

Publish = Callable[[list[Rejection]], None]


class IngestConsumer:
    """Takes records of the `ratings` topic and of the sources, from a broker or from memory."""

    def __init__(self, engine: Engine, stats: Stats, kafka: KafkaSettings | None = None) -> None:
        self.engine, self.stats = engine, stats
        self.before_applying: Callable[[list[Event]], None] = lambda _: None
        self._decoder = RecordDecoder(kafka or KafkaSettings())
        for source in self._decoder.sources.values():
            source.check_actions(engine.rules)
        self.rewind()

    def rewind(self, router: Router | None = None) -> None:
        """Prepare to decode from the stored position. Every instance then dates events alike."""
        position = self.engine.position
        stored = [position, *position.sources] if position else []
        clocks = {(p.topic, n): last for p in stored for n, last in p.clocks.items()}
        self._decoder.rewind(clocks, router)

    def handle(self, records: Iterable[Record]) -> list[Rejection]:
        """Apply the good events of records that no broker holds, and return the rest."""
        batch = Decoded()
        self.decode(records, batch)
        self.store(batch)
        return batch.rejected

    def decode(self, records: Iterable[Record], batch: Decoded) -> None:
        """Add records to a batch."""
        self._decoder.decode(records, self.engine.rules, batch)
        batch.clocks = self._decoder.clocks

    def store(
        self, batch: Decoded, position: Position | None = None, publish: Publish | None = None
    ) -> None:
        """Make a batch durable and visible. `position` is where its records end, in all topics."""
        if batch.rejected and publish:
            publish(batch.rejected)  # First: once the position is stored, they never come again.
        if batch.events or position:
            self.before_applying(batch.events)
            self.engine.apply(
                batch.events, batch.arrivals, position and _at(position, batch.clocks)
            )
        self.stats.reject_all(batch.rejected)
        self.stats.applied(batch.events, batch.skipped)


def _at(position: Position, clocks: Clocks) -> Position:
    own = {number: last for (topic, number), last in clocks.items() if topic == position.topic}
    return replace(position, clocks=own, sources=[_at(one, clocks) for one in position.sources])
