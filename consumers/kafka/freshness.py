"""How far ingest is behind the topics. The watcher, the follower and logins meet here."""

import math
import threading
import time
from collections.abc import Callable

from toprecs.consumers.metrics import Stats
from toprecs.stream.kafka.cluster import Offsets, Partition, Topic

IDLE_POLL_SECONDS = 1.0
OUTAGE_SECONDS = 30.0
"""Kafka replaces a dead leader in about nine seconds. Trouble that lasts this long is an outage."""
LINGER_SECONDS, BUSY_LINGER_SECONDS = 0.05, 0.01
"""How long a trickle of events may gather into one write; less while logins keep coming."""


class Freshness:
    def __init__(self, stats: Stats) -> None:
        self.topics: list[Topic] | None = None
        """The topics to follow; None until they have passed their checks, and in an outage."""
        self.ends: Offsets = {}
        self.applied: Offsets = {}
        self.stopping = self.was_caught_up = False
        self._stats = stats
        self._caught_up = False
        self._last_login = self._ends_known_at = -math.inf
        self._ends_known = False
        self._overdue = False  # A login waited in vain, and ingest has been behind ever since.
        self._polls_wanted = self._polls_begun = self._polls_done = 0
        # One lock guards it all. Each condition wakes only the thread that cares.
        self._lock = threading.Lock()
        self._watcher = threading.Condition(self._lock)
        self._follower = threading.Condition(self._lock)
        self._logins = threading.Condition(self._lock)

    @property
    def outage(self) -> bool:
        """Whether no broker is in reach, or the end offsets have been unknown for long."""
        return not self.topics or time.monotonic() > self._ends_known_at + OUTAGE_SECONDS

    @property
    def caught_up(self) -> bool:
        """Whether ingest has read all that it can, at some time since the last outage."""
        return self._caught_up and not self.outage

    @property
    def in_demand(self) -> bool:
        """Whether a login came in the last second."""
        return time.monotonic() < self._last_login + 1

    def behind(self, ends: Offsets | None = None) -> int:
        """The records not yet applied, before those ends or the latest known."""
        ends, applied = self.ends if ends is None else ends, self.applied
        return sum(max(0, end - applied.get(partition, 0)) for partition, end in ends.items())

    def lagging(self) -> set[tuple[Partition, int]]:
        """Each partition that is behind, with its offset."""
        return {(p, offset) for p, offset in self.applied.items() if offset < self.ends.get(p, 0)}

    def stop(self) -> None:
        """End every wait."""
        with self._lock:
            self.stopping = True
            self._watcher.notify()
            self._follower.notify()
            self._logins.notify_all()

    # For logins.

    def wait_until_fresh(self, timeout: float, queued: float = 0.0) -> bool:
        """Whether ingest reaches, in time, end offsets that were asked for after this call.

        Behind logins that waited in vain, the seconds already spent `queued` count as waiting.
        """
        self._last_login = time.monotonic()
        with self._lock:
            if self._overdue and queued >= timeout:
                return False
            deadline = self._last_login + timeout - (max(0, queued) if self._overdue else 0)
            poll = self._polls_wanted = self._polls_begun + 1
            self._watcher.notify()
            self._follower.notify()  # It need not know the ends to start reading.
            polled = self._wait(lambda: self._polls_done >= poll, deadline)
            ends = self.ends
            fresh = polled and self._wait(lambda: not self.behind(ends), deadline)
            self._overdue = not fresh
            return fresh

    def _wait(self, condition: Callable[[], bool], deadline: float) -> bool:
        self._logins.wait_for(
            lambda: condition() or not self._ends_known or self.stopping,
            deadline - time.monotonic(),
        )
        return condition()

    # For the watcher.

    def begin_poll(self) -> None:
        """Wait until the end offsets are wanted, which is at least every second."""
        with self._lock:
            self._watcher.wait_for(
                lambda: self._polls_wanted > self._polls_begun or self.stopping,
                IDLE_POLL_SECONDS if self._ends_known else 0.1,
            )
            self._polls_begun += 1

    def found_ends(self, ends: Offsets) -> None:
        """Let the follower start on them, before the poll is over."""
        with self._lock:
            self.ends = ends
            self._follower.notify()

    def end_poll(self, topics: list[Topic]) -> None:
        """The ends found are those of every partition that the topics have."""
        with self._lock:
            if self.outage:
                self._caught_up, self.topics = False, None
            if topics != self.topics:
                self.topics = topics
            self._polls_done = self._polls_begun
            self._ends_known, self._ends_known_at = True, time.monotonic()
            self._follower.notify()
            self._report()

    def fail_poll(self, outage: bool) -> None:
        """Until a poll succeeds, logins are answered at once, and not as fresh."""
        with self._lock:
            self._ends_known = False
            if outage:
                self._caught_up, self.topics = False, None
            self._report()

    # For the follower.

    def wait_for_topics(self) -> list[Topic] | None:
        """The topics, as a list that is replaced at any change or outage. None once stopping."""
        with self._lock:
            self._follower.wait_for(lambda: self.topics or self.stopping)
            return None if self.stopping else self.topics

    def advance(self, offsets: Offsets) -> None:
        """All records before these offsets are applied."""
        with self._lock:
            self.applied = offsets
            self._report()

    def catch_up(self, topics: list[Topic]) -> None:
        """Ingest has read all that it can. That does not count if an outage came between."""
        with self._lock:
            if topics is self.topics:
                self._caught_up = self.was_caught_up = True

    def linger(self) -> None:
        """Let more events gather, unless anything waits for them."""
        since = time.monotonic()
        seconds = BUSY_LINGER_SECONDS if self.in_demand else LINGER_SECONDS
        with self._lock:
            self._follower.wait_for(lambda: self._last_login > since or self.behind(), seconds)

    def _report(self) -> None:
        behind = self.behind()
        self._stats.lag = behind if self.topics else None
        if self._ends_known and not behind:
            self._overdue = False
        self._logins.notify_all()
