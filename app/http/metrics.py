"""The text of /metrics: the service's counters, and what its engine holds."""

from collections.abc import Iterator, Mapping

from prometheus_client import Counter, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from toprecs.consumers.admin import Status
from toprecs.consumers.scoring import Quality
from toprecs.consumers.service import Service

PATIENCE = 0.5


class Metrics(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service
        self._status = service.engine.admin.status()
        self.refusals = Counter(
            "toprecs_http_refusals", "HTTP replies of 400 and above", ["status"], registry=None
        )
        for status in (400, 503):  # Present from the start, so that the first one shows as a rise.
            self.refusals.labels(status)

    def status(self) -> Status:
        """The engine's status, or its last one while it is busy for long, as when it compiles."""
        self._status = self._service.engine.admin.status_within(PATIENCE) or self._status
        return self._status

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        yield from self._service.stats.registry.collect()
        yield from self.refusals.collect()
        yield from _quality(self._service.scorer.quality)
        status, unerased = self.status(), self._service.engine.admin.unerased_seconds
        for name, meaning, value in [
            ("ready", "1 if /ready passes", self._service.ready),
            ("ratings", "Live ratings", status.ratings),
            ("actions", "Actions kept", status.actions),
            ("crawlers", "Accounts that have no say in others' lists", status.crawlers),
            ("users", "Users with a rating", status.users),
            ("items", "Items with a rating", status.items),
            ("memory_bytes", "Memory held by the engine's arrays", status.memory_bytes),
            ("unerased_seconds", "Age of the oldest deletion request not yet erased", unerased),
        ]:
            yield GaugeMetricFamily(f"toprecs_{name}", meaning, value)


def _quality(quality: Quality) -> Iterator[Metric]:
    yield CounterMetricFamily("toprecs_scored_events", "Events that were scored", quality.scored)
    yield _by_list(CounterMetricFamily, "hits", "Scored events whose item was listed", quality.hits)
    for last in quality.curve[-1:]:
        yield _by_list(GaugeMetricFamily, "hit_rate", "Hits among the latest events", last.hit_rate)
        yield _by_list(GaugeMetricFamily, "coverage", "Share of items in the lists", last.coverage)


def _by_list(
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    meaning: str,
    values: Mapping[str, float],
) -> Metric:
    family = kind(f"toprecs_{name}", meaning, labels=["list"])
    for label, value in values.items():
        family.add_metric([label], value)
    return family
