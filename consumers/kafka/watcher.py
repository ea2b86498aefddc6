"""Checks the topics, and fetches their end offsets whenever a login asks and every second."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from toprecs.consumers.engine import Engine
from toprecs.consumers.kafka import gaps
from toprecs.consumers.kafka.agreement import Agreement
from toprecs.consumers.kafka.freshness import Freshness
from toprecs.stream.kafka.cluster import Cluster, Topic, open_cluster
from toprecs.stream.kafka.settings import KafkaRefused, KafkaSettings, KafkaUnavailable

CHECK_SECONDS = 5.0


class Watcher:
    def __init__(
        self, engine: Engine, settings: KafkaSettings, freshness: Freshness, agreement: Agreement
    ) -> None:
        self.configuration: dict[str, str] = {}
        """That of `ratings`, once connected."""
        self.login_partitions = settings.shards
        """With shards, how many `logins` has."""
        self.alone = False
        """Whether no other instance was answering logins when this one had to catch up."""
        self._engine = engine
        self._settings = settings
        self._freshness = freshness
        self._agreement = agreement

    def run(self, healthy: Callable[[], None]) -> None:
        """Watch until the service stops, or raise KafkaUnavailable in an outage."""
        freshness = self._freshness
        try:
            with open_cluster(self._settings) as cluster:
                topics = self._prepare(cluster)
                next_check = time.monotonic() + CHECK_SECONDS
                while not freshness.stopping:
                    freshness.begin_poll()
                    try:
                        topics = self._poll(cluster, topics)
                        healthy()
                        self._count_members(cluster)
                        if time.monotonic() > next_check:
                            self._check(cluster, topics)
                            next_check = time.monotonic() + CHECK_SECONDS
                    except KafkaUnavailable:
                        # While other brokers answer, they will soon have elected new leaders.
                        freshness.fail_poll(outage=False)
                        if freshness.outage or not cluster.in_reach():
                            raise
                        with suppress(KafkaUnavailable):
                            self._check_identities(cluster)
        finally:
            self.alone = False
            freshness.fail_poll(outage=True)

    def _prepare(self, cluster: Cluster) -> list[Topic]:
        # Before creating anything: a new, empty topic would hide that the old one is gone.
        self._check_identities(cluster)
        cluster.create_missing([self._settings.ratings])
        topics = self._own_part(cluster.describe_all(self._settings.followed))
        self._check(cluster, topics)
        return topics

    def _poll(self, cluster: Cluster, known: list[Topic]) -> list[Topic]:
        described = cluster.describing(self._settings.followed)  # A partition may have been added.
        self._freshness.found_ends(cluster.ends(*known))
        topics = self._own_part(described())
        if topics != known:
            self._check_identities(cluster)
            self._freshness.found_ends(cluster.ends(*topics))
        self._freshness.end_poll(topics)
        return topics

    def _check(self, cluster: Cluster, topics: list[Topic]) -> None:
        settings, ratings = self._settings, topics[0]
        configuration = cluster.configuration(ratings.name)
        gaps.check_not_compacted(ratings.name, configuration)
        if not self.configuration:
            gaps.advise(ratings, configuration, settings.replicas or cluster.fitting_replicas())
        self.configuration = configuration
        for source in settings.sources:
            if not source.is_catalogue:
                with suppress(KafkaRefused):  # The right to read a source is all that it needs.
                    gaps.check_not_compacted(source.topic, cluster.configuration(source.topic))
        if settings.own_shard:
            cluster.create_missing([settings.logins, settings.relayed])
            for topic in cluster.describe_all([settings.logins, settings.relayed]).values():
                gaps.check_suits_shards(topic, settings)
                if topic.name == settings.logins:
                    self.login_partitions = len(topic.partitions)
        self._agreement.check(cluster, ratings)
        cluster.create_missing([settings.logins, settings.recommendations, settings.rejected])

    def _check_identities(self, cluster: Cluster) -> None:
        gaps.check_identities(cluster, self._settings.followed, self._engine)

    def _own_part(self, found: dict[str, Topic]) -> list[Topic]:
        """The followed topics, with the partitions that this instance reads."""
        settings = self._settings
        try:
            topics = [found[name] for name in settings.followed]
        except KeyError as missing:
            raise KafkaUnavailable(f"there is no topic {missing.args[0]}") from None
        if not (shard := settings.own_shard):
            return topics
        gaps.check_suits_shards(topics[0], settings)
        whole = {source.topic for source in settings.sources if source.is_catalogue}
        return [
            replace(t, partitions=[n for n in t.partitions if t.name in whole or shard.reads(n)])
            for t in topics
        ]

    def _count_members(self, cluster: Cluster) -> None:
        if self._freshness.caught_up:
            self.alone = False
        elif self._freshness.was_caught_up and not self.alone:
            with suppress(KafkaUnavailable, KafkaRefused):
                self.alone = not cluster.members()
