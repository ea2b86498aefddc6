"""A service's whole use of Kafka: three loops that outlast the brokers, and a way to write."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from toprecs.consumers.ingest import IngestConsumer
from toprecs.consumers.kafka import gaps
from toprecs.consumers.kafka.follower import Follower
from toprecs.consumers.kafka.responder import respond
from toprecs.consumers.logins import QueryConsumer
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import Event, Forget
from toprecs.stream.kafka.sender import Sender, pack
from toprecs.stream.kafka.settings import KafkaSettings, KafkaUnavailable

log = logging.getLogger(__name__)

FIRST_PAUSE, LONGEST_PAUSE = 0.1, 3.0
REMINDER_SECONDS = 60.0
MILLISECOND = 0.001

Loop = Callable[[Callable[[], None]], None]


class KafkaLink:
    def __init__(
        self, ingest: IngestConsumer, queries: QueryConsumer, settings: KafkaSettings
    ) -> None:
        gaps.check_store(ingest.engine, settings.ratings)
        if not ingest.engine.scale_is_set:
            raise InvalidInput(
                "a first start on Kafka must be told the scale, so that all instances agree: "
                "add, for example, --scale 0,5"
            )
        self.follower = Follower(ingest, settings)
        self._queries = queries
        self._settings = settings
        self._stopping = threading.Event()
        self._failing: set[str] = set()
        self._sender = Sender(settings)
        self._sending = threading.Lock()

    @property
    def ready(self) -> bool:
        """Whether the store has caught up and every loop is running."""
        follower = self.follower
        return follower.connected and follower.caught_up.is_set() and not self._failing

    @contextmanager
    def running(
        self, new_thread: Callable[[str, Callable[[], None]], threading.Thread]
    ) -> Iterator[None]:
        """Run each loop on a thread of its own for the length of the block."""
        watch, ingest, logins = (
            new_thread(name, partial(self._persist, name, loop))
            for name, loop in (
                ("watch", self.follower.watch),
                ("ingest", self.follower.read),
                ("logins", self._respond),
            )
        )
        for thread in (watch, ingest, logins):
            thread.start()
        try:
            yield
        finally:
            # Logins end first, so that the last of them still get fresh answers.
            self._stopping.set()
            logins.join()
            self.follower.stop()
            ingest.join()
            watch.join()
            with self._sending:
                self._sender.close()

    def submit(self, events: list[Event]) -> None:
        """Return once the topic has acknowledged every event."""
        with self._sending:
            if not self.follower.connected:
                raise KafkaUnavailable("Kafka is out of reach, so nothing was written")
            limit = int(self.follower.configuration["max.message.bytes"])
            # All is packed first, so that an event that is too large stops its whole call.
            for records, newest in [(pack(run, limit), _newest(run)) for run in _runs(events)]:
                # Ingest clamps times to the record's, which has only whole milliseconds.
                time.sleep(MILLISECOND + min(max(0, newest - time.time()), 0.1))
                for key, value in records:
                    self._sender.send(self._settings.ratings, key, value)
                self._sender.flush()

    def _respond(self, healthy: Callable[[], None]) -> None:
        # Joining the group any sooner would take logins from instances that can answer them.
        while not (self.follower.connected and self.follower.caught_up.is_set()):
            if self._stopping.wait(0.02):
                return
        respond(self._queries, self._settings, self._stopping, healthy)

    def _persist(self, name: str, loop: Loop) -> None:
        """Run a loop, and run it again with new clients whenever Kafka fails it."""
        pause, remind_at = FIRST_PAUSE, 0.0

        def healthy() -> None:
            nonlocal pause, remind_at
            if name in self._failing:
                self._failing.remove(name)
                log.info("Kafka is back", extra={"loop": name})
                pause, remind_at = FIRST_PAUSE, 0.0

        while not self._stopping.is_set():
            try:
                loop(healthy)
            except KafkaUnavailable as error:
                self._failing.add(name)
                if time.monotonic() >= remind_at:
                    log.warning("waiting for Kafka: %s", error, extra={"loop": name})
                    remind_at = time.monotonic() + REMINDER_SECONDS
                self._stopping.wait(pause)
                pause = min(2 * pause, LONGEST_PAUSE)


def _runs(events: list[Event]) -> Iterator[list[Event]]:
    """Cut where a forgotten user returns: in one record, a slow broker clock would tie the two."""
    start, forgotten = 0, set[object]()
    for place, event in enumerate(events):
        if isinstance(event, Forget):
            forgotten.add(event.user)
        elif forgotten and getattr(event, "user", None) in forgotten:
            yield events[start:place]
            start, forgotten = place, set()
    yield events[start:]


def _newest(events: list[Event]) -> float:
    return max((event.time for event in events if isinstance(event.time, float)), default=0.0)
