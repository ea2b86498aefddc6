"""The checks that the stored offsets still exist in the topics. Each refusal names its remedy."""

import logging

from toprecs.consumers.engine import Engine
from toprecs.state.store.log import Position
from toprecs.stream.errors import InvalidInput
from toprecs.stream.kafka.cluster import UNCLEAN_ELECTION, Cluster, Topic
from toprecs.stream.kafka.settings import GapError, KafkaRefused, KafkaSettings

log = logging.getLogger(__name__)

RESTORE = "`toprecs restore` a recent backup of another instance into an empty folder"
REPUBLISH = (
    "`toprecs export` this store, `toprecs replay` that file with --kafka, "
    "and serve from an empty folder"
)


def stored(engine: Engine) -> dict[str, Position]:
    """Where the store stands in each topic of which it has read anything."""
    positions = [engine.position, *engine.position.sources] if engine.position else []
    return {position.topic: position for position in positions if any(position.offsets.values())}


def check_store(engine: Engine, settings: KafkaSettings) -> None:
    """What can be seen without a broker."""
    name, shard = settings.ratings, settings.own_shard
    if engine.has_local_writes:
        raise GapError(
            f"the store holds local writes that {name} never saw, and other instances would lack "
            f"them; {REPUBLISH}"
        )
    if engine.position and stored(engine) and engine.position.topic != name:
        raise GapError(
            f"the store follows {engine.position.topic}, not {name}; "
            "set `prefix` back, or serve from an empty folder"
        )
    if engine.position and stored(engine) and (held := engine.position.shard) != shard:
        raise GapError(
            f"the store holds {held or 'every user'}, and this instance is to hold "
            f"{shard or 'every user'}; set `shards` and `shard` back, or serve from an empty "
            "folder, which reads the topics again"
        )


def check_suits_shards(topic: Topic, settings: KafkaSettings) -> None:
    """Only then does a user's key lead to a partition that their shard reads."""
    if (count := len(topic.partitions)) % settings.shards:
        raise InvalidInput(
            f"the {count} partitions of {topic.name} do not suit {settings.shards} shards; add "
            f"some, as with `kafka-topics.sh --alter --topic {topic.name} --partitions "
            f"{settings.suiting(count)}`, to each of {settings.ratings}, {settings.logins} and "
            f"{settings.relayed} that has such a count, or choose `shards` to divide {count}"
        )


def check_identities(cluster: Cluster, names: list[str], engine: Engine) -> None:
    """Each topic must be the very one that the store has read."""
    topics, positions = cluster.describe_all(names), stored(engine)
    for name in positions.keys() & names:
        topic, position = topics.get(name), positions[name]
        if not topic:
            raise GapError(
                f"{name} was deleted, or this is another cluster; check --kafka, or {REPUBLISH}"
            )
        # An upgrade of the brokers gives ids to topics that had none.
        other_id = topic.id and position.topic_id and topic.id != position.topic_id
        if other_id or position.offsets.keys() - topic.partitions:
            raise GapError(
                f"{name} was re-created since the store read it, or this is another cluster; "
                f"check --kafka, or {REPUBLISH}"
            )


def check_not_compacted(name: str, configuration: dict[str, str]) -> None:
    """Compaction keeps one record a key, and the key is usually the user."""
    if not (policy := configuration.get("cleanup.policy")):
        raise KafkaRefused(
            f"Kafka does not show the cleanup.policy of {name}, which must be delete"
        )
    if "compact" in policy:
        raise GapError(
            f"{name} is compacted, which drops all but each user's last record; set its "
            "cleanup.policy to delete, and send again whatever it has dropped"
        )


def advise(topic: Topic, configuration: dict[str, str], fitting_replicas: int) -> None:
    """Warn of what puts a topic that someone else made at risk."""
    name, value = topic.name, configuration.get
    if {value("retention.ms", "-1"), value("retention.bytes", "-1")} != {"-1"}:
        log.warning("%s has limited retention, so new instances will need a backup", name)
    if value("message.timestamp.type") != "LogAppendTime":
        log.warning("%s lacks LogAppendTime, so senders' clocks must be right", name)
    if value(UNCLEAN_ELECTION) == "true":
        log.warning("%s can lose acknowledged records; set %s=false", name, UNCLEAN_ELECTION)
    if topic.replicas < fitting_replicas:
        log.warning("%s has %d of the %d replicas that fit", name, topic.replicas, fitting_replicas)
    elif topic.replicas >= 3 and value("min.insync.replicas") == "1":
        log.warning("%s can lose acknowledged records; set min.insync.replicas=2", name)


def check_offsets(cluster: Cluster, topic: Topic, position: Position) -> None:
    """The offset to read next in each partition must still be there."""
    starts, ends = cluster.starts(topic), cluster.ends(topic)
    for number, offset in position.offsets.items():
        place = f"partition {number} of {topic.name}"
        start, end = starts[topic.name, number], ends[topic.name, number]
        if offset < start:
            raise GapError(
                f"offsets {offset} to {start - 1} of {place} were lost to retention "
                f"before the store read them; {RESTORE}"
            )
        if offset > end:
            raise GapError(
                f"{place} was truncated to offset {end}, and the store has read up to "
                f"{offset}; {REPUBLISH}"
            )
