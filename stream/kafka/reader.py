"""Reads a topic's committed records from offsets that the caller keeps."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

from kafka import TopicPartition, errors

from toprecs.stream.kafka.clients import POLL_MS, consumer, explained
from toprecs.stream.kafka.cluster import Offsets
from toprecs.stream.kafka.settings import GapError, KafkaSettings, KafkaUnavailable
from toprecs.stream.records import Record

FEW = 300
"""Records that stay under the garbage collector's threshold, which a whole fetch would not."""


def poll(
    client: Any, topic: str, timeout_ms: int = POLL_MS, limit: int | None = None
) -> dict[Any, list[Record]]:
    """A consumer's next records by partition. After an error, close it: it would only spin."""
    with explained(f"read {topic}"):
        try:
            found: dict[Any, list[Record]] = client.poll(timeout_ms, limit)
        except errors.KafkaError:
            raise
        except Exception as error:  # Each codec has errors of its own.
            raise KafkaUnavailable(f"cannot unpack a batch of {topic}: {error!r}") from error
    return found


@contextmanager
def open_reader(settings: KafkaSettings, topic: str, offsets: Offsets) -> Iterator["Reader"]:
    """A reader of the partitions in `offsets`, outside any consumer group."""
    with consumer(settings, "reader") as client:
        yield Reader(client, topic, offsets)


class Reader:
    def __init__(self, client: Any, topic: str, offsets: Offsets) -> None:
        self.offsets = dict(offsets)
        """Where the records polled so far end. Transactions make it jump."""
        self.backlog = 0
        """Records known to lie beyond."""
        self._client = client
        self._topic = topic
        self._partitions = [TopicPartition(topic, number) for number in offsets]
        client.assign(self._partitions)
        for partition in self._partitions:
            client.seek(partition, offsets[partition.partition])

    def poll(self, few: bool = False, timeout_ms: int = POLL_MS) -> list[Record]:
        """The next records, or none after the timeout: all that were fetched, or a `few`."""
        try:
            found = poll(self._client, self._topic, timeout_ms, FEW if few else sys.maxsize)
            records = list(chain.from_iterable(found.values()))
            for partition, own in found.items():
                self.offsets[partition.partition] = own[-1].offset + 1
            if few and len(records) == FEW:
                self.backlog = max(1, self.backlog - FEW)
            else:
                self._take_stock()
        except KafkaUnavailable as error:
            if isinstance(error.__cause__, errors.LogTruncationError):
                reason = f"{self._topic} was truncated or re-created, and lost records read before"
                raise GapError(reason) from None
            raise KafkaUnavailable(f"{error}; next offsets by partition: {self.offsets}") from error
        return records

    def _take_stock(self) -> None:
        self.backlog = 0
        for partition in self._partitions:
            number = partition.partition
            # Only `position` knows of skipped markers and aborted records, but it is slow.
            if (end := self._client.highwater(partition) or 0) > self.offsets[number]:
                with explained(f"read {self._topic}"):
                    position = self._client.position(partition, timeout_ms=0)
                self.offsets[number] = position or self.offsets[number]
                self.backlog += end - self.offsets[number]
