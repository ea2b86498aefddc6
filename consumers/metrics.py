"""What a service has done since it started, for Prometheus and for the dashboard."""

import threading
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import accumulate

from msgspec import Struct
from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from toprecs.stream.errors import ToprecsError
from toprecs.stream.logins import Answer
from toprecs.stream.records import Rejection

LATENCY_BUCKETS = (1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5)
RECENT_LOGINS = 1000
RECENT_REJECTIONS = 20
_SHOWN = 300
_COUNTERS = {
    "events": "Events stored and applied",
    "rejected": "Events and logins refused as malformed",
    "logins": "Logins replied to, with an answer or an error",
    "stale": "Answers given before ingest had caught up",
    "fallbacks": "Answers ranked by trending alone",
    "errors": "Logins replied to with an error",
}


class Rejected(Struct):
    """One of the latest rejections, cut short."""

    time: float
    place: str
    reason: str
    record: str | None


class Snapshot(Struct):
    """Totals since the start. Latencies are seconds, over the most recent logins."""

    events: int
    rejected: int
    logins: int
    stale: int
    fallbacks: int
    errors: int
    lag: int | None
    latency_p50: float | None
    latency_p99: float | None
    rejections: list[Rejected]


class Stats(Collector):
    """Plain numbers, counted once a batch and turned into metrics only when scraped."""

    def __init__(self) -> None:
        self.lag: int | None = None
        """Records of the ratings topic not yet applied; None with no broker in reach."""
        self._lock = threading.Lock()
        self._totals = dict.fromkeys(_COUNTERS, 0)
        self._buckets = [0] * (len(LATENCY_BUCKETS) + 1)
        self._seconds = 0.0
        self._latencies: deque[float] = deque(maxlen=RECENT_LOGINS)
        self._rejections: deque[Rejected] = deque(maxlen=RECENT_REJECTIONS)
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def applied(self, events: int) -> None:
        """Count stored events."""
        with self._lock:
            self._totals["events"] += events

    def reject(self, place: str, reason: str, record: str | None = None) -> None:
        """Count refused input, and keep it among the latest."""
        entry = Rejected(time.time(), place, reason[:_SHOWN], record and record[:_SHOWN])
        with self._lock:
            self._totals["rejected"] += 1
            self._rejections.appendleft(entry)

    def reject_all(self, rejections: Sequence[Rejection]) -> None:
        """`reject`, for records of a topic."""
        for rejection in rejections:
            self.reject(rejection.origin, rejection.reason, rejection.record)

    def replied(self, replies: Sequence[Answer | ToprecsError], seconds: float) -> None:
        """Count a batch of replies, which all waited for the whole batch."""
        with self._lock:
            totals = self._totals
            totals["logins"] += len(replies)
            for reply in replies:
                if isinstance(reply, ToprecsError):
                    totals["errors"] += 1
                else:
                    totals["stale"] += not reply.fresh
                    totals["fallbacks"] += reply.source == "trending"
            self._buckets[bisect_left(LATENCY_BUCKETS, seconds)] += len(replies)
            self._seconds += seconds * len(replies)
            self._latencies.extend([seconds] * len(replies))

    def snapshot(self) -> Snapshot:
        """The totals now, with the newest rejection first."""
        with self._lock:
            latencies = sorted(self._latencies)
            return Snapshot(
                **self._totals,
                lag=self.lag,
                latency_p50=latencies[len(latencies) // 2] if latencies else None,
                latency_p99=latencies[len(latencies) * 99 // 100] if latencies else None,
                rejections=list(self._rejections),
            )

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            totals, seconds = dict(self._totals), self._seconds
            counts = list(accumulate(self._buckets))
        for name, meaning in _COUNTERS.items():
            yield CounterMetricFamily(f"toprecs_{name}", meaning, totals[name])
        if (lag := self.lag) is not None:
            yield GaugeMetricFamily("toprecs_lag_records", "Records not yet applied", lag)
        yield HistogramMetricFamily(
            "toprecs_login_seconds",
            "From taking a login to having its reply, the wait for ingest included",
            buckets=list(zip([*map(str, LATENCY_BUCKETS), "+Inf"], counts, strict=True)),
            sum_value=seconds,
        )
