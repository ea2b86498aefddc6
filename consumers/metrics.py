"""What a service has done since it started, for Prometheus and for the dashboard."""

import time
from collections import deque
from collections.abc import Iterator, Sequence

from msgspec import Struct
from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from toprecs.stream.errors import ToprecsError
from toprecs.stream.events import Event, Forget
from toprecs.stream.logins import Answer
from toprecs.stream.records import Rejection

LATENCY_BUCKETS = (1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5)
RECENT_LOGINS = 1000
RECENT_REJECTIONS = 20
_COUNTERS = {
    "events": "Events stored and applied",
    "rejected": "Events and logins refused as malformed",
    "skipped": "Records of sources whose action is not listed",
    "logins": "Logins replied to, with an answer or an error",
    "stale": "Answers given before ingest had caught up",
    "fallbacks": "Answers ranked by trending alone",
    "errors": "Logins replied to with an error",
}


class Rejected(Struct):
    """One of the latest rejections."""

    time: float
    place: str
    reason: str
    record: str | None


class Snapshot(Struct):
    """Totals since the start. Latencies are seconds, over the most recent logins."""

    events: int
    rejected: int
    skipped: int
    logins: int
    stale: int
    fallbacks: int
    errors: int
    lag: int | None
    latency_p50: float | None
    latency_p99: float | None
    rejections: list[Rejected]


class Stats(Collector):
    """Metrics in a registry of their own, and the latest latencies and rejections."""

    def __init__(self) -> None:
        self.lag: int | None = None
        """Records of `ratings` and the sources not yet applied; None with no broker in reach."""
        self.registry = CollectorRegistry()
        self._counters = {
            name: Counter(f"toprecs_{name}", meaning, registry=self.registry)
            for name, meaning in _COUNTERS.items()
        }
        self._seconds = Histogram(
            "toprecs_login_seconds",
            "From taking a login to having its reply, the wait for ingest included",
            buckets=LATENCY_BUCKETS,
            registry=self.registry,
        )
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self._latencies: deque[float] = deque(maxlen=RECENT_LOGINS)
        self._rejections: deque[Rejected] = deque(maxlen=RECENT_REJECTIONS)

    def applied(self, events: Sequence[Event], skipped: int = 0) -> None:
        """Count stored events, and records that gave none.

        A `forget` drops the quoted records, since any of them may name the person by another id.
        """
        self._counters["events"].inc(len(events))
        self._counters["skipped"].inc(skipped)
        if self._rejections and Forget in map(type, events):
            for rejected in self._rejections.copy():
                rejected.record = None

    def reject(self, place: str, reason: str, record: str | None = None) -> None:
        """Count refused input, and keep it among the latest."""
        self._rejections.appendleft(Rejected(time.time(), place, reason, record))
        self._counters["rejected"].inc()

    def reject_all(self, rejections: Sequence[Rejection]) -> None:
        """`reject`, for records of a topic."""
        for rejection in rejections:
            self.reject(rejection.origin, rejection.reason, rejection.record)

    def replied(self, replies: Sequence[Answer | ToprecsError], seconds: float) -> None:
        """Count a batch of replies, which all waited for the whole batch."""
        self._counters["logins"].inc(len(replies))
        self._latencies.extend([seconds] * len(replies))
        for reply in replies:
            self._seconds.observe(seconds)
            if isinstance(reply, ToprecsError):
                self._counters["errors"].inc()
                continue
            if not reply.fresh:
                self._counters["stale"].inc()
            if reply.source == "trending":
                self._counters["fallbacks"].inc()

    def snapshot(self) -> Snapshot:
        """The totals now, with the newest rejection first."""
        latencies = sorted(self._latencies.copy())
        return Snapshot(
            **{name: _total(counter) for name, counter in self._counters.items()},
            lag=self.lag,
            latency_p50=latencies[len(latencies) // 2] if latencies else None,
            latency_p99=latencies[len(latencies) * 99 // 100] if latencies else None,
            rejections=list(self._rejections.copy()),
        )

    def collect(self) -> Iterator[Metric]:
        """The lag, which unlike a `Gauge` may be absent."""
        if (lag := self.lag) is not None:
            yield GaugeMetricFamily("toprecs_lag_records", "Records not yet applied", lag)


def _total(counter: Counter) -> int:
    [metric] = counter.collect()
    return int(metric.samples[0].value)
