"""The checks that a store and its topic still tell one story. Each refusal names its remedy."""

import logging

from toprecs.consumers.engine import Engine
from toprecs.state.store.log import Position
from toprecs.stream.kafka.cluster import Cluster, Offsets, Topic
from toprecs.stream.kafka.settings import GapError

log = logging.getLogger(__name__)

RESTORE = "`toprecs restore` a recent backup of another instance into an empty folder"
REPUBLISH = (
    "`toprecs export` this store, `toprecs replay` that file with --kafka, "
    "and serve from an empty folder"
)


def stored_position(engine: Engine) -> Position | None:
    """Where the store stands in its topic, if it has read anything."""
    position = engine.position
    return position if position and any(position.offsets.values()) else None


def check_store(engine: Engine, name: str) -> None:
    """What can be seen without a broker."""
    if engine.has_local_writes:
        raise GapError(
            f"the store holds local writes that {name} never saw, and other instances would lack "
            f"them; {REPUBLISH}"
        )
    position = stored_position(engine)
    if position and position.topic != name:
        raise GapError(
            f"the store follows {position.topic}, not {name}; "
            "set `prefix` back, or serve from an empty folder"
        )


def check_identity(topic: Topic | None, position: Position | None) -> None:
    """The topic must be the very one that the store has read."""
    if not position:
        return
    if not topic:
        raise GapError(
            f"{position.topic} was deleted, or this is another cluster; "
            f"check --kafka, or {REPUBLISH}"
        )
    if topic.id != position.topic_id or position.offsets.keys() - topic.partitions:
        raise GapError(
            f"{topic.name} was re-created since the store read it, or this is another cluster; "
            f"check --kafka, or {REPUBLISH}"
        )


def check_configuration(name: str, configuration: dict[str, str], advise: bool) -> None:
    """Compaction keeps one record a key, and the key is the user."""
    if "compact" in configuration["cleanup.policy"]:
        raise GapError(
            f"{name} is compacted, which drops all but each user's last record; set its "
            "cleanup.policy to delete, and send again whatever it has dropped"
        )
    if advise and {configuration["retention.ms"], configuration["retention.bytes"]} != {"-1"}:
        log.warning("%s has limited retention, so new instances will need a backup", name)
    if advise and configuration["message.timestamp.type"] != "LogAppendTime":
        log.warning("%s lacks LogAppendTime, so senders' clocks must be right", name)


def check_offsets(cluster: Cluster, topic: Topic, position: Position | None) -> Offsets:
    """The offset to read next in each partition, once it is known to be there."""
    offsets = dict.fromkeys(topic.partitions, 0) | (position.offsets if position else {})
    starts, ends = cluster.starts(topic), cluster.ends(topic)
    for partition, offset in offsets.items():
        place = f"partition {partition} of {topic.name}"
        if offset < starts[partition] and not position:
            raise GapError(
                f"the store is empty, and {place} no longer starts at 0 but at "
                f"{starts[partition]}; {RESTORE}"
            )
        if offset < starts[partition]:
            raise GapError(
                f"offsets {offset} to {starts[partition] - 1} of {place} were lost to retention "
                f"before the store read them; {RESTORE}"
            )
        if offset > ends[partition]:
            raise GapError(
                f"{place} was truncated to offset {ends[partition]}, and the store has read up to "
                f"{offset}; {REPUBLISH}"
            )
    return offsets
