"""Writes to the topics, with a bounded queue and every delivery checked."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self, TypeVar

import msgspec
from kafka import KafkaProducer, errors

from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import Blend, Describe, Event, Forgotten
from toprecs.stream.kafka.clients import REQUEST_MS, connect, explained
from toprecs.stream.kafka.cluster import MAX_MESSAGE_BYTES
from toprecs.stream.kafka.compat import close_producer
from toprecs.stream.kafka.settings import KafkaRefused, KafkaSettings
from toprecs.stream.logins import Login
from toprecs.stream.records import Rejection

PATIENCE = 25.0
"""Seconds, which outlast the nine or so that Kafka takes to replace a dead leader."""
MAX_QUEUED_RECORDS = 5000
MAX_QUEUED_BYTES = 16 * 2**20
PACKED_BYTES = 2**18
SURELY_FITS_BYTES = 2**16
KAFKA_DEFAULT_BYTES = 2**20
_OVERHEAD_BYTES = 4096  # The longest key, and the headers of a record and its batch.

_encode = msgspec.json.Encoder().encode
Part = TypeVar("Part")
Headers = list[tuple[str, bytes]] | None


class Sender:
    """For one thread at a time. It connects on first use, and again after a failure."""

    def __init__(self, settings: KafkaSettings, patience: float = PATIENCE, **options: Any) -> None:
        """A record that is not acknowledged within `patience` seconds has failed."""
        self._settings = settings
        self._patience = patience
        self._options = options
        self._producer: Any = None
        self._queued: deque[tuple[Any, str, int]] = deque()
        self._queued_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def connect(self) -> None:
        """Connect now, so that the first record need not wait."""
        patience_ms = int(self._patience * 1000)
        self._producer = self._producer or connect(
            KafkaProducer,
            self._settings,
            "sender",
            enable_idempotence=True,  # Stated, so that kafka-python cannot quietly turn it off.
            max_request_size=MAX_MESSAGE_BYTES,
            max_block_ms=patience_ms,
            delivery_timeout_ms=patience_ms,
            request_timeout_ms=min(REQUEST_MS, patience_ms // 2),
            metrics_enabled=False,
            **self._options,
        )

    def send(
        self,
        topic: str,
        key: str | None,
        value: bytes,
        partition: int | None = None,
        headers: Headers = None,
    ) -> None:
        """Queue a record, first waiting for room. kafka-python's own queue has no bound."""
        while len(self._queued) >= MAX_QUEUED_RECORDS or self._queued_bytes >= MAX_QUEUED_BYTES:
            self._confirm_oldest()
        self.connect()
        with self._writing(topic):
            encoded = None if key is None else key.encode()
            delivery = self._producer.send(topic, value, encoded, headers, partition)
        self._queued.append((delivery, topic, len(value)))
        self._queued_bytes += len(value)

    def offer(
        self,
        topic: str,
        key: str,
        value: bytes,
        partition: int | None = None,
        headers: Headers = None,
    ) -> bool:
        """`send`, and whether the record is small enough for the topic."""
        if len(value) <= SURELY_FITS_BYTES:
            self.send(topic, key, value, partition, headers)
            return True
        self.flush()  # It goes alone, so that the topic's limit costs only this record.
        try:
            self.send(topic, key, value, partition, headers)
            self.flush()
        except KafkaRefused as error:
            if not isinstance(error.__cause__, errors.MessageSizeTooLargeError):
                raise
            return False
        return True

    def send_events(self, events: Iterable[Event]) -> None:
        """Queue checked events, packed."""
        for key, value in pack(events):
            self.send(self._settings.ratings, key, value)

    def send_entries(self, entries: Iterable[Event | Login]) -> None:
        """Queue events and logins, so that no login overtakes an event before it."""
        events: list[Event] = []
        for entry in entries:
            if not isinstance(entry, Login):
                events.append(entry)
                continue
            self.send_events(events)
            events.clear()
            # The topic of the last record tells whether any event is still unacknowledged.
            if self._queued and self._queued[-1][1] == self._settings.ratings:
                self.flush()
            key = entry.user
            self.send(self._settings.logins, key, _encode(entry))
        self.send_events(events)

    def publish(self, rejections: Iterable[Rejection]) -> None:
        """Put rejections on their topic, and wait for that."""
        for rejection in rejections:
            self.send(self._settings.rejected, rejection.origin, _encode(rejection))
        self.flush()

    def flush(self) -> None:
        """Wait for every acknowledgement. kafka-python's `flush` returns after failures too."""
        while self._queued:
            self._confirm_oldest()

    def close(self) -> None:
        """Disconnect. Records not yet flushed may or may not arrive."""
        producer, self._producer = self._producer, None
        self._queued.clear()
        self._queued_bytes = 0
        if producer:
            close_producer(producer)

    def _confirm_oldest(self) -> None:
        delivery, topic, size = self._queued.popleft()
        self._queued_bytes -= size
        with self._writing(topic):
            delivery.get(timeout=self._patience)

    @contextmanager
    def _writing(self, topic: str) -> Iterator[None]:
        with explained(f"write to {topic}"):
            try:
                yield
            except errors.KafkaError:
                self.close()  # Some failures leave an idempotent producer failing for good.
                raise


def pack(events: Iterable[Event], limit: int = MAX_MESSAGE_BYTES) -> list[tuple[str, bytes]]:
    """Keys and values for a topic with that limit. One key's events share records, in order."""
    by_key: dict[Any, list[Event]] = defaultdict(list)
    for event in events:
        by_key[_key_of(event)].append(event)
    room = room_within(limit)
    return [(key, value) for key, group in by_key.items() for value in values(group, room, _plain)]


def limit_of(configuration: dict[str, str]) -> int:
    """The most bytes that a topic takes in one batch."""
    return int(configuration.get("max.message.bytes", KAFKA_DEFAULT_BYTES))


def room_within(limit: int) -> int:
    """The most bytes that a record's value may have, on a topic with that limit."""
    return min(limit, MAX_MESSAGE_BYTES) - _OVERHEAD_BYTES


def _key_of(event: Event) -> str:
    if isinstance(event, Forgotten):
        return event.hash.hex()
    if isinstance(event, Blend):
        return "blend"
    return event.item if isinstance(event, Describe) else event.user


def _plain(events: Sequence[Event]) -> bytes:
    return _encode(events[0] if len(events) == 1 else events)


def values(
    events: Sequence[Part], room: int, encode: Callable[[Sequence[Part]], bytes]
) -> Iterator[bytes]:
    """Events in order, as values that fit the room."""
    value = encode(events)
    if len(events) > 1 and len(value) > min(room, PACKED_BYTES):
        yield from values(events[: len(events) // 2], room, encode)
        yield from values(events[len(events) // 2 :], room, encode)
    elif len(value) > room:
        raise InvalidInput(f"an event of {len(value)} bytes is too large; the topic takes {room}")
    else:
        yield value
