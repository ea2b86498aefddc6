"""Shares the partitions of `logins` in their group, each among the replicas of its own shard."""

from collections import defaultdict
from typing import Any

from kafka.coordinator.assignors.abstract import AbstractPartitionAssignor
from kafka.protocol.consumer.metadata import (
    ConsumerProtocolAssignment,
    ConsumerProtocolSubscription,
)

from toprecs.stream.shards import Shard


class ShardAssignor(AbstractPartitionAssignor):  # type: ignore[misc]
    """The partitions of a shard with no member go to nobody, and its logins wait there."""

    def __init__(self, shard: Shard, topic: str) -> None:
        self._shard, self._topic = shard, topic

    @property
    def name(self) -> str:
        """Kafka lets no member join whose assignor has another name."""
        return f"toprecs-{self._shard.shards}-shards"

    def metadata(self, topics: set[str]) -> Any:
        return ConsumerProtocolSubscription(0, list(topics), b"%d" % self._shard.number)

    def assign(self, cluster: Any, members: list[Any]) -> dict[str, Any]:
        replicas = defaultdict(list)
        for member in members:
            replicas[int(bytes(member.metadata.user_data))].append(member.member_id)
        partitions = sorted(cluster.partitions_for_topic(self._topic) or ())
        assignments = {}
        for number, ids in replicas.items():
            own = partitions[number :: self._shard.shards]
            for place, member in enumerate(sorted(ids)):
                share = [(self._topic, own[place :: len(ids)])]
                assignments[member] = ConsumerProtocolAssignment(0, share, b"")
        return assignments

    def on_assignment(self, assignment: Any, generation: int) -> None:
        """It keeps nothing from one assignment to the next."""
