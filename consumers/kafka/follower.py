"""A record's way from Kafka: read, decode, store with its offsets, and tell the waiting logins."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from msgspec.structs import replace

from toprecs.consumers.ingest import IngestConsumer
from toprecs.consumers.kafka import gaps
from toprecs.consumers.kafka.agreement import Agreement
from toprecs.consumers.kafka.freshness import Freshness
from toprecs.consumers.kafka.positions import advanced, epochs_of, offsets_of
from toprecs.consumers.kafka.visitors import copy_to_users
from toprecs.state.store.log import Position
from toprecs.stream.events import MAX_FAULTS
from toprecs.stream.kafka.cluster import Cluster, Partition, Topic, open_cluster
from toprecs.stream.kafka.decoding import Decoded
from toprecs.stream.kafka.passing import KEY, Router
from toprecs.stream.kafka.reader import LostPlace, Reader, open_reader
from toprecs.stream.kafka.sender import Sender, limit_of, room_within
from toprecs.stream.kafka.settings import GapError, KafkaSettings

STALL_SECONDS = 15.0
"""A consumer that cannot fetch says nothing, so it is replaced if a partition waits this long."""
BACKLOG_EVENTS, BACKLOG_BYTES = 300_000, 96 * 2**20
"""Where a batch ends. The index takes a large one at a fraction of the cost for each event."""


class Follower:
    def __init__(
        self,
        ingest: IngestConsumer,
        settings: KafkaSettings,
        freshness: Freshness,
        agreement: Agreement,
    ) -> None:
        self._ingest = ingest
        self._settings = settings
        self._freshness = freshness
        self._agreement = agreement
        self._router: Router | None = None
        self._lagging: set[tuple[Partition, int]] = set()
        self._lagging_since = 0.0

    def run(self, healthy: Callable[[], None]) -> None:
        """Apply records until the topics change, or go out of reach."""
        freshness = self._freshness
        if not (topics := freshness.wait_for_topics()):
            return
        with (
            open_cluster(self._settings, "read_committed") as cluster,
            open_reader(self._settings) as reader,
            Sender(self._settings) as sender,
            ThreadPoolExecutor(1, "toprecs-store") as background,
        ):
            start = self._start(cluster, topics, reader)
            committed_ends = cluster.ends(*topics)
            storing: Future[None] | None = None
            while freshness.topics is topics and not freshness.stopping and not self._stalled():
                # 1. Read and decode.
                rules = self._ingest.engine.rules
                try:
                    batch = self._gather(reader)
                except LostPlace as error:
                    self._check(cluster, topics, advanced(start, reader))  # It may know better.
                    raise GapError(f"{error}; {gaps.REPUBLISH}") from None
                if storing:
                    storing.result()
                unknown = any("`actions` setting" in bad.reason for bad in batch.rejected)
                if unknown and self._agreement.latest_rules(cluster) is not rules:
                    return  # Another instance knows more actions, so read these records again.
                # 2. Store the events with their offsets. Of a backlog, decode more meanwhile.
                if moved := reader.offsets != freshness.applied:
                    store = partial(self._store, batch, advanced(start, reader), sender)
                    storing = background.submit(store) if _is_full(batch) else store()
                # 3. Say how things stand. An open transaction can keep the very end out of reach.
                if not freshness.behind(None if batch.size else committed_ends):
                    freshness.catch_up(topics)
                if moved or not freshness.behind(committed_ends):
                    healthy()
                if batch.size and not reader.backlog:
                    freshness.linger()
            if storing:
                storing.result()

    def _start(self, cluster: Cluster, topics: list[Topic], reader: Reader) -> list[Position]:
        """Check that the store can go on in each topic, and put the reader there."""
        names, stored = self._settings.followed, gaps.stored(self._ingest.engine)
        positions = [self._agreement.start(cluster, t, stored.get(t.name)) for t in topics]
        self._check(cluster, topics, positions)
        reader.seek(offsets_of(positions), epochs_of(positions))
        if shard := self._settings.own_shard:
            limit = limit_of(cluster.configuration(self._settings.ratings))
            self._router = Router(shard, room_within(limit))
        self._ingest.rewind(self._router)
        self._freshness.advance(offsets_of(positions))
        self._lagging, self._lagging_since = set(), 0.0
        # A source that has left the settings keeps its place, in case it returns.
        return positions + [position for name, position in stored.items() if name not in names]

    def _check(self, cluster: Cluster, topics: list[Topic], positions: list[Position]) -> None:
        gaps.check_identities(cluster, self._settings.followed, self._ingest.engine)
        for topic, position in zip(topics, positions, strict=False):
            gaps.check_offsets(cluster, topic, position)

    def _gather(self, reader: Reader) -> Decoded:
        """One poll's records; or of a backlog, while no login waits, a large and cheaper batch."""
        batch, freshness = Decoded(), self._freshness
        while True:
            # A partition with records left over sits out the next fetch, so near the end take all.
            few = reader.backlog > 10_000 and not freshness.in_demand
            records = reader.read(few)
            self._ingest.decode(records, batch)
            batch.rejected += reader.take_set_aside()
            full = _is_full(batch) or len(batch.rejected) >= MAX_FAULTS
            if (
                full
                or not (records and reader.backlog)
                or freshness.in_demand
                or freshness.stopping
            ):
                return batch

    def _store(self, batch: Decoded, positions: list[Position], sender: Sender) -> None:
        ratings, *sources = positions
        if router := self._router:  # First: once the position is stored, these never come again.
            copy_to_users(batch, self._ingest.engine.lookup, router.shard)
            for partition, value in router.records(batch.outbox):
                sender.send(ratings.topic, KEY.decode(), value, partition)
            sender.flush()
        position = replace(ratings, sources=sources, shard=self._settings.own_shard)
        self._ingest.store(batch, position, sender.publish)
        self._freshness.advance(offsets_of(positions[: len(self._settings.followed)]))

    def _stalled(self) -> bool:
        if time.monotonic() < self._lagging_since + STALL_SECONDS:
            return False
        before, self._lagging = self._lagging, self._freshness.lagging()
        self._lagging_since = time.monotonic()
        return bool(before & self._lagging)


def _is_full(batch: Decoded) -> bool:
    return len(batch.events) >= BACKLOG_EVENTS or batch.size >= BACKLOG_BYTES
