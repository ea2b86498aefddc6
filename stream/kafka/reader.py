"""Reads topics' committed records from offsets that the caller keeps."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

from kafka import TopicPartition, errors

from toprecs.stream.kafka import compat
from toprecs.stream.kafka.clients import POLL_MS, consumer, explained
from toprecs.stream.kafka.cluster import Offsets, Partition
from toprecs.stream.kafka.settings import GapError, KafkaSettings, KafkaUnavailable
from toprecs.stream.records import Record, Rejection

FEW = 300
"""Records that stay under the garbage collector's threshold, which a whole fetch would not."""
NO_EPOCH = -1
STALL_SECONDS = 30.0


class LostPlace(GapError):
    """A partition no longer has the reader's offset, or has other records before it."""

    def __init__(self, partition: Partition) -> None:
        topic, number = partition
        super().__init__(f"partition {number} of {topic} was truncated, and lost records")


class Poller:
    """Polls a consumer. After an error, close that consumer: it would only spin."""

    def __init__(self, client: Any, settings: KafkaSettings) -> None:
        self.client = client
        self._skip_damaged = settings.skip_damaged
        self._set_aside: list[Rejection] = []
        compat.mend_unpacking(client, self._unreadable)
        compat.wake_for_records(client)

    def poll(self, what: str, timeout_ms: int = POLL_MS, limit: int | None = None) -> list[Record]:
        """The next records, or none after the timeout."""
        with explained(f"read {what}"):
            try:
                return list(chain.from_iterable(self.client.poll(timeout_ms, limit).values()))
            except (errors.KafkaError, KafkaUnavailable, MemoryError):
                raise
            except Exception as error:
                raise KafkaUnavailable(f"cannot unpack a batch of {what}: {error!r}") from error

    def take_set_aside(self) -> list[Rejection]:
        """A rejection for each batch that was passed over since the last call."""
        taken, self._set_aside = self._set_aside, []
        return taken

    def _unreadable(self, partition: Partition, batch: Any, error: Exception) -> None:
        topic, number = partition
        span = f"offsets {batch.base_offset} to {batch.last_offset}"
        # With a good checksum it is as its sender wrote it, so every instance fails alike.
        if isinstance(error, errors.CorruptRecordError) and not self._skip_damaged:
            raise KafkaUnavailable(
                f"{span} of partition {number} of {topic} fail their checksum; make another "
                "replica the leader, or give them up with --skip-damaged"
            )
        reason = f"the batch of {span} cannot be unpacked: {type(error).__name__}: {error}"
        self._set_aside.append(Rejection(topic, number, batch.last_offset, 0, reason, None))


@contextmanager
def open_reader(settings: KafkaSettings, **options: Any) -> Iterator["Reader"]:
    """A reader outside any consumer group."""
    with consumer(settings, "reader", **options) as client:
        yield Reader(client, settings)


class Reader(Poller):
    def __init__(self, client: Any, settings: KafkaSettings) -> None:
        super().__init__(client, settings)
        self.offsets: Offsets = {}
        """Where the records read so far end. Transactions make it jump."""
        self.epochs: Offsets = {}
        """The leader epoch of the record before each offset."""
        self.backlog = 0
        """Records known to lie beyond."""
        self._names = ""

    def seek(self, offsets: Offsets, epochs: Offsets | None = None) -> None:
        """Read just these partitions from now on."""
        self.offsets = {TopicPartition(*place): offset for place, offset in offsets.items()}
        self.epochs = dict.fromkeys(offsets, NO_EPOCH) | (epochs or {})
        self._names = ", ".join(dict.fromkeys(topic for topic, _ in offsets))
        self.client.assign(list(self.offsets))
        for partition, offset in self.offsets.items():
            compat.seek(self.client, partition, offset, self.epochs[partition])

    def read(self, few: bool = False) -> list[Record]:
        """The next records, or none after a short wait: all that were fetched, or a `few`."""
        try:
            records = self.poll(self._names, limit=FEW if few else sys.maxsize)
        except KafkaUnavailable as error:
            if isinstance(cause := error.__cause__, errors.LogTruncationError):
                raise LostPlace(min(cause.divergent_offsets)) from None
            if isinstance(cause, errors.OffsetOutOfRangeError):
                raise LostPlace(min(cause.args[0])) from None
            raise
        self.backlog = 0
        for partition in self.offsets:
            offset, self.epochs[partition] = compat.position(self.client, partition)
            self.offsets[partition] = offset
            self.backlog += max(0, (self.client.highwater(partition) or 0) - offset)
        return records

    def span(self, partition: Partition, start: int, end: int) -> Iterator[Record]:
        """One partition's records, a fetch at a time. Several spans may take turns."""
        while start < end:
            self.seek({partition: start})
            records, deadline = [], time.monotonic() + STALL_SECONDS
            while self.offsets[partition] == start:
                if time.monotonic() > deadline:
                    raise KafkaUnavailable(f"{partition[0]} stopped answering")
                records = self.read()
            start = self.offsets[partition]
            yield from (record for record in records if record.offset < end)
