"""What instances must agree on to hold the same events: shards, scale, actions and starts."""

import logging
import time

import msgspec
from msgspec.structs import replace

from toprecs.consumers.engine import Engine
from toprecs.consumers.kafka import gaps
from toprecs.consumers.kafka.positions import in_topic
from toprecs.state.store.log import Position
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import Rules
from toprecs.stream.kafka.cluster import Cluster, Topic
from toprecs.stream.kafka.settings import GapError, KafkaRefused, KafkaSettings, KafkaUnavailable
from toprecs.stream.kafka.shared import SharedSettings, about

log = logging.getLogger(__name__)


class Agreement:
    def __init__(self, engine: Engine, settings: KafkaSettings) -> None:
        self._engine = engine
        self._settings = settings
        self._shared = SharedSettings(settings)
        self._allowed = True
        self._ratings: Topic | None = None
        self._replace_scale = settings.replace_scale
        self._may_reshard = True
        self._waiting_since: float | None = None

    def check(self, cluster: Cluster, ratings: Topic) -> None:
        """Publish what this instance is the first to know, and hold it to the rest."""
        self._ratings = ratings
        try:
            if self._allowed:
                cluster.create_missing([self._settings.shared])
                self._shared.refresh(cluster)
                self._check_shards(cluster, ratings)
                self._check_scale(cluster, about(ratings, "scale"))
                self._share_actions(cluster, ratings)
        except KafkaRefused as error:
            if len(self._settings.followed) > 1 or self._settings.own_shard:
                raise
            self._allowed = False  # ACLs from before there was such a topic must go on working.
            log.warning("nothing checks that all instances have the same settings: %s", error)
        if not self._allowed:
            self._require_scale()

    def latest_rules(self, cluster: Cluster) -> Rules:
        """The engine's rules, once it has learned of any action that was just published."""
        if self._allowed and self._ratings:
            self._shared.refresh(cluster)
            self._engine.learn_actions(self._shared.actions(self._ratings))
        return self._engine.rules

    def start(self, cluster: Cluster, topic: Topic, stored: Position | None) -> Position:
        """Where to read next: where the store stands, or where the first instance began."""
        zeros, name = dict.fromkeys(topic.partitions, 0), about(topic, "start")
        is_source = topic.name != self._settings.ratings
        if stored:
            if self._allowed and (is_source or stored.starts):
                self._shared.agree(cluster, name, stored.starts)
            return replace(stored, topic_id=topic.id, offsets=zeros | stored.offsets, sources=[])
        # Of every partition, since what is published holds for the other shards too.
        oldest = in_topic(cluster.starts(cluster.describe(topic.name) or topic), topic.name)
        oldest = {number: offset for number, offset in oldest.items() if offset}
        if is_source:
            self._shared.agree(cluster, name, oldest)
        starts = msgspec.convert(self._shared.values.get(name, {}), dict[int, int], str_keys=True)
        if gone := [n for n in topic.partitions if oldest.get(n, 0) > starts.get(n, 0)]:
            if not self._settings.from_oldest:
                raise GapError(
                    f"the store has not read {topic.name}, whose partition {gone[0]} no longer "
                    f"starts at {starts.get(gone[0], 0)} but at {oldest[gone[0]]}; {gaps.RESTORE}, "
                    "or if no other instance has the older events, add --from-oldest"
                )
            log.warning("%s has lost its oldest records, and this store lacks them", topic.name)
            starts = oldest
            if self._allowed:
                self._shared.agree(cluster, name, oldest, replace=True)
        offsets = {number: starts.get(number, 0) for number in topic.partitions}
        return Position(topic.name, topic.id, offsets, starts=starts)

    def _check_shards(self, cluster: Cluster, ratings: Topic) -> None:
        """An instance may start with another number, once none with the old one is left."""
        settings = self._settings
        name = about(ratings, "shards") + settings.group_id
        if (agreed := self._shared.values.get(name, 1)) != settings.shards:
            if self._may_reshard and not cluster.members():
                agreed = self._shared.agree(cluster, name, settings.shards, replace=True)
            elif self._may_reshard:  # A killed instance stays in the group for a while.
                self._waiting_since = self._waiting_since or time.monotonic()
                if time.monotonic() < self._waiting_since + settings.session_timeout + 2:
                    raise KafkaUnavailable(f"instances with `shards` = {agreed} are still running")
            elif name not in self._shared.values:  # The topic has lost it.
                agreed = self._shared.agree(cluster, name, settings.shards)
        if agreed != settings.shards:
            raise InvalidInput(
                f"this instance's `shards` is {settings.shards}, and the others' is {agreed}; use "
                f"--shards {agreed}, or to change it, stop them all and start from empty folders"
            )
        self._may_reshard = False

    def _check_scale(self, cluster: Cluster, name: str) -> None:
        engine = self._engine
        if name not in self._shared.values or self._replace_scale:
            self._require_scale()
        low, high = self._shared.agree(cluster, name, engine.rules.scale, self._replace_scale)
        self._replace_scale = False
        if not engine.scale_is_set:
            engine.set_scale((low, high))
        if (own := engine.rules.scale) != (low, high):
            raise InvalidInput(
                f"this instance's `scale` is {own[0]:g} to {own[1]:g}, and the "
                f"one in {self._settings.shared} is {low:g} to {high:g}, so instances would take "
                f"different ratings; use --scale {low:g},{high:g}, or to change it for all, "
                "start from empty folders with --replace-scale"
            )

    def _share_actions(self, cluster: Cluster, ratings: Topic) -> None:
        """All take every action that any has known, so a rolling restart can add one."""
        for action, effect in self._engine.parameters.actions.items():
            self._shared.agree(cluster, about(ratings, "action") + action, effect)
        self._engine.learn_actions(self._shared.actions(ratings))

    def _require_scale(self) -> None:
        """A stream of actions from sources needs none, and gets the default."""
        if not self._engine.scale_is_set and len(self._settings.followed) == 1:
            raise InvalidInput(
                "the first instance on Kafka must be told the scale: add the lowest and highest "
                "rating, as in --scale 1,5; or --scale 0,5 if your events have no ratings"
            )
