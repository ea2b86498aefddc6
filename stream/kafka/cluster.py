"""Asks the brokers about topics, and creates the missing ones."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.admin import ConfigResource

from toprecs.stream.kafka.clients import connect, consumer, explained
from toprecs.stream.kafka.settings import KafkaRefused, KafkaSettings, KafkaUnavailable

MAX_MESSAGE_BYTES = 8 * 2**20
OFFSETS_MS = 2000

Offsets = dict[int, int]


class Topic(NamedTuple):
    """A topic as it is now. Its `id` changes when it is deleted and made again."""

    name: str
    id: str | None
    partitions: list[int]


@contextmanager
def open_cluster(
    settings: KafkaSettings, isolation: str = "read_uncommitted"
) -> Iterator["Cluster"]:
    """A connection for one thread's questions.

    By default `ends` passes open transactions, since a committed rating may lie behind one.
    """
    with (
        connect(KafkaAdminClient, settings, "admin") as admin,
        consumer(settings, "offsets", isolation_level=isolation) as offsets,
    ):
        _follow_leaders(offsets._fetcher)
        yield Cluster(settings, admin, offsets)


def _follow_leaders(fetcher: Any) -> None:
    """Make a question about offsets look up the leaders again if any partition goes unanswered.

    kafka-python asks a former leader until its time is up, and raises KeyError for an unknown one.
    """
    ask = fetcher._send_list_offsets_requests

    async def ask_all(partitions: dict[Any, int]) -> Any:
        found, unanswered = await ask(partitions)
        if len(found) < len(partitions):
            raise errors.StaleMetadata()
        return found, unanswered

    fetcher._send_list_offsets_requests = ask_all


@dataclass
class Cluster:
    settings: KafkaSettings
    _admin: Any
    _offsets: Any

    def describe(self, name: str) -> Topic | None:
        """The topic, or None if there is none."""
        with explained(f"describe {name}"):
            [topic] = self._admin.describe_topics([name])
            error = errors.for_code(topic["error_code"])
            if error is errors.UnknownTopicOrPartitionError:
                return None
            if error is not errors.NoError:
                raise error()
        partitions = sorted(partition["partition_index"] for partition in topic["partitions"])
        return Topic(name, str(topic["topic_id"]) if topic.get("topic_id") else None, partitions)

    def configuration(self, name: str) -> dict[str, str]:
        """The topic's settings, defaults included."""
        with explained(f"read the configuration of {name}"):
            found = self._admin.describe_configs([ConfigResource("TOPIC", name)], False, "all")
        entries = found["topic"][name]
        if not entries:  # kafka-python drops the error code.
            if not self.describe(name):
                raise KafkaUnavailable(f"{name} is missing")
            raise KafkaRefused(f"Kafka refused to show the configuration of {name}; check the ACLs")
        return {key: entry["value"] for key, entry in entries.items()}

    def starts(self, topic: Topic) -> Offsets:
        """The first offset that each partition still holds."""
        return self._ask(self._offsets.beginning_offsets, topic)

    def ends(self, topic: Topic) -> Offsets:
        """The offset after each partition's last acknowledged record."""
        return self._ask(self._offsets.end_offsets, topic)

    def _ask(self, question: Any, topic: Topic) -> Offsets:
        partitions = [TopicPartition(topic.name, number) for number in topic.partitions]
        with explained(f"list the offsets of {topic.name}"):
            found = question(partitions, timeout_ms=OFFSETS_MS)
        return {partition.partition: offset for partition, offset in found.items()}

    def create_missing(self, names: Iterable[str]) -> None:
        """Create those of the topics that do not exist. Another instance may be doing the same."""
        missing = [name for name in names if not self.describe(name)]
        if not missing:
            return
        with explained(f"create {', '.join(missing)}"):
            brokers = len(self._admin.describe_cluster()["brokers"])
            replicas = self.settings.replicas or min(3, brokers)
            layouts = {name: self._layout(name, replicas) for name in missing}
            for created in self._admin.create_topics(layouts, raise_errors=False)["topics"]:
                error = errors.for_code(created["error_code"])
                if error not in (errors.NoError, errors.TopicAlreadyExistsError):
                    raise error(created["error_message"])
            self._admin.wait_for_topics(missing)

    def _layout(self, name: str, replicas: int) -> dict[str, Any]:
        configs = {
            "cleanup.policy": "delete",
            "message.timestamp.type": "LogAppendTime",
            "max.message.bytes": str(MAX_MESSAGE_BYTES),
            "min.insync.replicas": str(2 if replicas >= 3 else 1),
        }
        if name == self.settings.ratings:
            configs |= {"retention.ms": "-1", "retention.bytes": "-1"}
        partitions = self.settings.partitions
        return {"num_partitions": partitions, "replication_factor": replicas, "configs": configs}
