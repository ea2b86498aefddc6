"""A service's whole use of Kafka: loops that outlast the brokers, and a way to write."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from toprecs.consumers.ingest import IngestConsumer
from toprecs.consumers.kafka import gaps
from toprecs.consumers.kafka.agreement import Agreement
from toprecs.consumers.kafka.follower import Follower
from toprecs.consumers.kafka.freshness import OUTAGE_SECONDS, Freshness
from toprecs.consumers.kafka.relay import Relay
from toprecs.consumers.kafka.responder import respond
from toprecs.consumers.kafka.watcher import Watcher
from toprecs.consumers.logins import QueryConsumer
from toprecs.stream.events import Blend, Event
from toprecs.stream.kafka.sender import Sender, limit_of, pack
from toprecs.stream.kafka.settings import KafkaSettings, KafkaUnavailable

log = logging.getLogger(__name__)

FIRST_PAUSE, LONGEST_PAUSE = 0.1, 3.0
REMINDER_SECONDS = 60.0

Loop = Callable[[Callable[[], None]], None]


class KafkaRuntime:
    def __init__(
        self, ingest: IngestConsumer, queries: QueryConsumer, settings: KafkaSettings
    ) -> None:
        gaps.check_store(ingest.engine, settings)
        shard = ingest.engine.lookup.shard = settings.own_shard
        self.freshness = Freshness(ingest.stats)
        agreement = Agreement(ingest.engine, settings)
        self._watcher = Watcher(ingest.engine, settings, self.freshness, agreement)
        self._follower = Follower(ingest, settings, self.freshness, agreement)
        self._engine = ingest.engine
        self.relay = shard and Relay(
            ingest.engine.lookup, settings, shard, lambda: self._watcher.login_partitions
        )
        self._queries = queries
        self._settings = settings
        self._stopping = threading.Event()
        self._failing_since: dict[str, float] = {}
        self._sender = Sender(settings)
        self._sending = threading.Lock()

    @property
    def ready(self) -> bool:
        """Whether it takes logins, and no loop has been failing for long."""
        failing_since = min(self._failing_since.values(), default=math.inf)
        serves = self._takes_logins() and (not self.relay or self.relay.is_listening)
        return serves and time.monotonic() < failing_since + OUTAGE_SECONDS

    @property
    def readable(self) -> bool:
        """Whether it is ready, or has only an outage to blame, so stale answers beat none."""
        started_in_outage = "watch" in self._failing_since and bool(gaps.stored(self._engine))
        cut_off = self.freshness.outage and (self.freshness.was_caught_up or started_in_outage)
        return self._takes_logins() or cut_off

    @contextmanager
    def running(
        self, new_thread: Callable[[str, Callable[[], None]], threading.Thread]
    ) -> Iterator[None]:
        """Run each loop on a thread of its own for the length of the block."""
        watch, ingest, logins, relay = (
            new_thread(name, partial(self._persist, name, loop))
            for name, loop in (
                ("watch", self._watcher.run),
                ("ingest", self._follower.run),
                ("logins", self._respond),
                ("relay", self._listen),
            )
        )
        for thread in (watch, ingest, logins, relay):
            thread.start()
        try:
            yield
        finally:
            # Logins end first, so that the last of them still get fresh answers.
            self._stopping.set()
            logins.join()
            self.freshness.stop()
            ingest.join()
            watch.join()
            relay.join()
            if self.relay:
                self.relay.close()
            with self._sending:
                self._sender.close()

    def submit(self, events: list[Event]) -> None:
        """Return once the topic has acknowledged every event."""
        with self._sending:
            if self.freshness.outage:
                raise KafkaUnavailable("Kafka is out of reach, so nothing was written")
            limit, shard = limit_of(self._watcher.configuration), self._settings.own_shard
            # A blend stays with the shard that reads it, so this shard's goes to its own partition.
            is_own = shard and all(isinstance(event, Blend) for event in events)
            partition = shard.number if shard and is_own else None
            # All is packed first, so that an event that is too large stops its whole call.
            for key, value in pack(events, limit):
                self._sender.send(self._settings.ratings, key, value, partition)
            self._sender.flush()

    def _takes_logins(self) -> bool:
        # Joining the group any sooner would take logins from instances that can answer them.
        return self.freshness.caught_up or self._watcher.alone

    def _respond(self, healthy: Callable[[], None]) -> None:
        def wanted() -> bool:
            return self._takes_logins() and not self._stopping.is_set()

        if wanted():
            respond(self._queries, self.relay, self._settings, wanted, healthy)
        else:
            self._stopping.wait(0.02)

    def _listen(self, healthy: Callable[[], None]) -> None:
        if self.relay and self.freshness.topics:
            self.relay.listen(lambda: not self._stopping.is_set(), healthy)
        else:
            self._stopping.wait(0.02 if self.relay else None)

    def _persist(self, name: str, loop: Loop) -> None:
        """Run a loop, and run it again with new clients whenever Kafka fails it."""
        pause, remind_at = FIRST_PAUSE, 0.0

        def healthy() -> None:
            nonlocal pause, remind_at
            if self._failing_since.pop(name, None):
                log.info("Kafka is back", extra={"loop": name})
                pause, remind_at = FIRST_PAUSE, 0.0

        while not self._stopping.is_set():
            try:
                loop(healthy)
            except KafkaUnavailable as error:
                self._failing_since.setdefault(name, time.monotonic())
                if time.monotonic() >= remind_at:
                    log.warning("waiting for Kafka: %s", error, extra={"loop": name})
                    remind_at = time.monotonic() + REMINDER_SECONDS
                self._stopping.wait(pause)
                pause = min(2 * pause, LONGEST_PAUSE)
