"""Follows the whole `ratings` topic into the engine, and knows how far behind it is.

One thread watches the topic's ends and another reads up to them. Logins wait for both.
"""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from toprecs.consumers.ingest import Decoded, IngestConsumer
from toprecs.consumers.kafka import gaps
from toprecs.state.store.log import Position
from toprecs.stream.events import MAX_FAULTS
from toprecs.stream.kafka.clients import POLL_MS
from toprecs.stream.kafka.cluster import Cluster, Offsets, Topic, open_cluster
from toprecs.stream.kafka.reader import Reader, open_reader
from toprecs.stream.kafka.sender import Sender
from toprecs.stream.kafka.settings import GapError, KafkaSettings, KafkaUnavailable

WATCH_SECONDS = 1.0
CHECK_SECONDS = 5.0
LINGER_SECONDS, BUSY_LINGER_SECONDS = 0.05, 0.01
"""How long a trickle of ratings may gather into one write; less while logins keep coming."""
STALL_SECONDS = 30.0
"""A consumer that cannot fetch says nothing, so one that stays behind this long is replaced."""
BACKLOG_BATCH_BYTES = 12 * 2**20


class Follower:
    def __init__(self, ingest: IngestConsumer, settings: KafkaSettings) -> None:
        self.caught_up = threading.Event()
        """Set once ingest has read all it can for the first time."""
        self.configuration: dict[str, str] = {}
        """The topic's, once connected."""
        self._ingest = ingest
        self._engine = ingest.engine
        self._settings = settings
        self._stopping = False
        self._last_login = -math.inf
        # One lock guards all that follows. Each condition wakes only the threads that care.
        self._lock = threading.Lock()
        self._asked = threading.Condition(self._lock)
        self._needed = threading.Condition(self._lock)
        self._moved = threading.Condition(self._lock)
        self._topic: Topic | None = None  # None while the brokers are out of reach
        self._looks_wanted = self._looks_begun = self._looks_done = 0
        self._ends: Offsets = {}
        self._applied: Offsets = {}

    @property
    def connected(self) -> bool:
        """Whether the topics exist, have passed their checks, and are in reach."""
        return self._topic is not None

    def stop(self) -> None:
        """End both loops, and every wait."""
        with self._lock:
            self._stopping = True
            self._wake_all()

    def wait_until_fresh(self, timeout: float) -> bool:
        """Whether ingest reaches, in time, end offsets that were asked for after this call."""
        self._last_login = time.monotonic()
        deadline = self._last_login + timeout
        with self._lock:
            look = self._looks_wanted = self._looks_begun + 1
            self._asked.notify()
            self._needed.notify()  # Ingest need not know the ends to set out for them.
            if not self._wait(lambda: self._looks_done >= look, deadline):
                return False
            ends = self._ends
            return self._wait(lambda: not self._behind(ends), deadline)

    def watch(self, healthy: Callable[[], None]) -> None:
        """Check the topic, then fetch its ends whenever a login asks, and every second."""
        try:
            with open_cluster(self._settings) as cluster:
                topic = self._prepare(cluster)
                next_check = time.monotonic() + CHECK_SECONDS
                while look := self._begin_look():
                    topic = self._look(cluster, topic, look)
                    healthy()
                    if time.monotonic() > next_check:
                        self._check_topics(cluster)
                        next_check = time.monotonic() + CHECK_SECONDS
        finally:
            with self._lock:
                self._topic = self._ingest.stats.lag = None
                self._wake_all()

    def read(self, healthy: Callable[[], None]) -> None:
        """Apply records for as long as the topic keeps its partitions and stays in reach."""
        with self._lock:
            self._needed.wait_for(lambda: self._topic or self._stopping)
            topic = self._topic
        if self._stopping or not topic:
            return
        with open_cluster(self._settings, "read_committed") as cluster:
            position = gaps.stored_position(self._engine)
            gaps.check_identity(self._describe(cluster), position)
            offsets = gaps.check_offsets(cluster, topic, position)
            readable = cluster.ends(topic)
        self._advance(offsets)
        with (
            open_reader(self._settings, topic.name, offsets) as reader,
            Sender(self._settings) as sender,
            ThreadPoolExecutor(1, "toprecs-store") as background,
        ):
            storing: Future[None] | None = None
            renew_at = time.monotonic() + STALL_SECONDS
            while self._topic == topic and not self._stopping and time.monotonic() < renew_at:
                batch = self._gather(reader)
                if storing:
                    storing.result()
                    storing = None
                if reader.offsets != self._applied:
                    position = Position(topic.name, topic.id, dict(reader.offsets))
                    if batch.size >= BACKLOG_BATCH_BYTES:  # Decode the next one meanwhile.
                        storing = background.submit(self._store, batch, position, sender)
                    else:
                        self._store(batch, position, sender)
                # An open transaction can keep the very end out of reach for minutes.
                if not self._behind(self._ends if batch.size else readable):
                    self.caught_up.set()
                if batch.size or not self._behind(self._ends):
                    renew_at = time.monotonic() + STALL_SECONDS
                healthy()
                if batch.size and not reader.backlog:
                    self._linger()
            if storing:
                storing.result()

    def _gather(self, reader: Reader) -> Decoded:
        """One poll's records; or of a backlog, while no login waits, a large and cheaper batch."""
        batch = Decoded()
        while True:
            # A partition with records left over sits out the next fetch, so near the end take all.
            few = reader.backlog > 10_000 and not self._in_demand()
            # kafka-python can sleep on records that arrive just as a poll begins.
            timeout_ms = 10 if self._behind(self._ends) and not few else POLL_MS
            try:
                records = reader.poll(few, timeout_ms)
            except GapError as error:
                raise GapError(f"{error}; {gaps.REPUBLISH}") from None
            self._ingest.decode(records, batch)
            full = batch.size >= BACKLOG_BATCH_BYTES or len(batch.rejected) >= MAX_FAULTS
            if full or not (records and reader.backlog) or self._in_demand() or self._stopping:
                return batch

    def _store(self, batch: Decoded, position: Position, sender: Sender) -> None:
        self._ingest.store(batch, position, sender.publish)
        self._advance(position.offsets)

    def _in_demand(self) -> bool:
        return time.monotonic() < self._last_login + 1

    def _prepare(self, cluster: Cluster) -> Topic:
        settings, position = self._settings, gaps.stored_position(self._engine)
        # Before creating anything: a new, empty topic would hide that the old one is gone.
        gaps.check_identity(cluster.describe(settings.ratings), position)
        cluster.create_missing([settings.ratings])
        self._check_topics(cluster)
        with self._lock:
            self._looks_wanted = self._looks_begun + 1
        return self._describe(cluster)

    def _check_topics(self, cluster: Cluster) -> None:
        settings, advise = self._settings, not self.configuration
        self.configuration = cluster.configuration(settings.ratings)
        gaps.check_configuration(settings.ratings, self.configuration, advise)
        cluster.create_missing([settings.logins, settings.recommendations, settings.rejected])

    def _describe(self, cluster: Cluster) -> Topic:
        topic = cluster.describe(self._settings.ratings)
        if not topic:
            raise KafkaUnavailable(f"{self._settings.ratings} is missing")
        return topic

    def _begin_look(self) -> int | None:
        with self._lock:
            self._asked.wait_for(
                lambda: self._looks_wanted > self._looks_begun or self._stopping, WATCH_SECONDS
            )
            self._looks_begun += 1
            return None if self._stopping else self._looks_begun

    def _look(self, cluster: Cluster, known: Topic, look: int) -> Topic:
        ends = cluster.ends(known)
        with self._lock:
            self._ends = ends
            self._needed.notify()
        # While ingest runs up to those ends, make sure that no partition has been added.
        topic = self._describe(cluster)
        if topic != known:
            gaps.check_identity(topic, gaps.stored_position(self._engine))
            ends = cluster.ends(topic)
        with self._lock:
            self._topic, self._ends, self._looks_done = topic, ends, look
            self._needed.notify()
            self._report()
        return topic

    def _advance(self, offsets: Offsets) -> None:
        with self._lock:
            self._applied = offsets
            self._report()

    def _report(self) -> None:
        self._ingest.stats.lag = self._behind(self._ends) if self._topic else None
        self._moved.notify_all()

    def _linger(self) -> None:
        since = time.monotonic()
        seconds = BUSY_LINGER_SECONDS if self._in_demand() else LINGER_SECONDS
        with self._lock:
            self._needed.wait_for(
                lambda: self._last_login > since or self._behind(self._ends), seconds
            )

    def _behind(self, ends: Offsets) -> int:
        return sum(max(0, end - self._applied.get(number, 0)) for number, end in ends.items())

    def _wait(self, condition: Callable[[], bool], deadline: float) -> bool:
        self._moved.wait_for(
            lambda: condition() or not self._topic or self._stopping, deadline - time.monotonic()
        )
        return condition()

    def _wake_all(self) -> None:
        for condition in (self._asked, self._needed, self._moved):
            condition.notify_all()
