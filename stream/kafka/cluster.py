"""Asks the brokers about topics, and creates the missing ones."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.admin import ConfigResource

from toprecs.stream.kafka import compat
from toprecs.stream.kafka.clients import CONNECT_MS, connect, consumer, explained
from toprecs.stream.kafka.settings import KafkaRefused, KafkaSettings, KafkaUnavailable

MAX_MESSAGE_BYTES = 8 * 2**20
MAX_REPLICAS = 3
PARTITIONS = 6
RELAYED_MS = 600_000
OFFSETS_MS = 2000
UNCLEAN_ELECTION = "unclean.leader.election.enable"

Partition = tuple[str, int]
"""A topic's name, and a partition's number."""
Offsets = dict[Partition, int]


@dataclass(frozen=True)
class Topic:
    """A topic as it is now. Its `id` changes when it is deleted and made again."""

    name: str
    id: str | None
    partitions: list[int]
    replicas: int = field(default=1, compare=False)


def _topic_of(found: Any) -> Topic | None:
    if (error := errors.for_code(found.error_code)) is errors.UnknownTopicOrPartitionError:
        return None
    if error is not errors.NoError:
        raise error(found.name)
    replicas = {part.partition_index: len(part.replica_nodes) for part in found.partitions}
    identity = str(found.topic_id) if found.topic_id else None
    return Topic(found.name, identity, sorted(replicas), min(replicas.values()))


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
        compat.follow_leaders(offsets)
        yield Cluster(settings, admin, offsets)


@dataclass
class Cluster:
    settings: KafkaSettings
    _admin: Any
    _offsets: Any

    def in_reach(self) -> bool:
        """Whether any broker answers."""
        return compat.any_broker_answers(self._offsets, CONNECT_MS)

    def describe(self, name: str) -> Topic | None:
        """The topic, or None if there is none."""
        return self.describe_all([name]).get(name)

    def describe_all(self, names: list[str]) -> dict[str, Topic]:
        """Those of the topics that exist."""
        return self.describing(names)()

    def describing(self, names: list[str]) -> Callable[[], dict[str, Topic]]:
        """Begin `describe_all`, so that another question can travel with it."""
        with explained(task := f"describe {', '.join(names)}"):
            answer = compat.ask_for_topics(self._offsets, names)

        @explained(task)
        def described() -> dict[str, Topic]:
            return {found.name: topic for found in answer() if (topic := _topic_of(found))}

        return described

    def configuration(self, name: str) -> dict[str, str]:
        """The topic's settings, defaults included."""
        if configuration := self._configuration("topic", name):
            return configuration
        if not self.describe(name):
            raise KafkaUnavailable(f"{name} is missing")
        raise KafkaRefused(f"Kafka refused to show the configuration of {name}; check the ACLs")

    def starts(self, *topics: Topic) -> Offsets:
        """The first offset that each partition still holds."""
        return self._ask(self._offsets.beginning_offsets, topics)

    def ends(self, *topics: Topic) -> Offsets:
        """The offset after each partition's last record that all in-sync replicas hold."""
        return self._ask(self._offsets.end_offsets, topics)

    def members(self) -> int:
        """How many instances are in the group that shares logins."""
        group = self.settings.group_id
        with explained(f"describe the group {group}"):
            return len(self._admin.describe_groups([group])[group]["members"])

    def fitting_replicas(self) -> int:
        """One for each broker that the cluster is meant to have, up to three."""
        with explained("list the brokers"):
            brokers = self._admin.describe_cluster()["brokers"]
        if len(brokers) >= MAX_REPLICAS:
            return MAX_REPLICAS
        # Others may be down, or yet to start. The copies that Kafka keeps of its own data tell.
        live = next(broker for broker in brokers if not broker.get("is_fenced"))
        own = self._configuration("broker", str(live["broker_id"]))
        meant = int(own.get("offsets.topic.replication.factor") or 1)
        with suppress(KafkaRefused):
            offsets = self.describe("__consumer_offsets")
            meant = offsets.replicas if offsets else meant
        return min(MAX_REPLICAS, max(meant, len(brokers)))

    def create_missing(self, names: list[str]) -> None:
        """Create those of the topics that do not exist. Another instance may be doing the same."""
        found = self.describe_all(names)
        missing = [name for name in names if name not in found]
        if not missing:
            return
        replicas = self.settings.replicas or self.fitting_replicas()
        with explained(f"create {', '.join(missing)}"):
            try:
                self._create(missing, replicas, {UNCLEAN_ELECTION: "false"})
            except (errors.PolicyViolationError, errors.InvalidConfigurationError):
                self._create(missing, replicas, {})  # Some hosted clusters let nobody set it.
            self._admin.wait_for_topics(missing)

    def _create(self, names: list[str], replicas: int, extra: dict[str, str]) -> None:
        layouts = {name: self._layout(name, replicas, extra) for name in names}
        for created in self._admin.create_topics(layouts, raise_errors=False)["topics"]:
            error = errors.for_code(created["error_code"])
            if error is errors.InvalidReplicationFactorError and not self.settings.replicas:
                raise KafkaUnavailable(
                    f"{created['name']} needs {replicas} brokers, and fewer are up; "
                    "start the others, or set `replicas`"
                )
            if error not in (errors.NoError, errors.TopicAlreadyExistsError):
                raise error(created["error_message"])

    def _layout(self, name: str, replicas: int, extra: dict[str, str]) -> dict[str, Any]:
        configs = extra | {
            "cleanup.policy": "delete",
            "message.timestamp.type": "LogAppendTime",
            "max.message.bytes": str(MAX_MESSAGE_BYTES),
            "min.insync.replicas": str(2 if replicas >= 3 else 1),
        }
        if name in (self.settings.ratings, self.settings.shared):
            configs |= {"retention.ms": "-1", "retention.bytes": "-1"}
        if name == self.settings.relayed:
            configs |= dict.fromkeys(["retention.ms", "segment.ms"], str(RELAYED_MS))
        usual = self.settings.partitions or self.settings.suiting(PARTITIONS)
        partitions = 1 if name == self.settings.shared else usual
        return {"num_partitions": partitions, "replication_factor": replicas, "configs": configs}

    def _configuration(self, kind: str, name: str) -> dict[str, str]:
        """Empty after any error, whose code kafka-python drops."""
        with explained(f"read the configuration of {name}"):
            found = self._admin.describe_configs([ConfigResource(kind.upper(), name)], False, "all")
        return {key: entry["value"] for key, entry in found[kind][name].items()}

    def _ask(self, question: Any, topics: Iterable[Topic]) -> Offsets:
        partitions = [TopicPartition(topic.name, n) for topic in topics for n in topic.partitions]
        with explained(f"list the offsets of {', '.join(topic.name for topic in topics)}"):
            try:
                return dict(question(partitions, timeout_ms=OFFSETS_MS))
            except errors.KafkaTimeoutError:
                compat.look_up_leaders(self._offsets)
                raise
