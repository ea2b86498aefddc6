"""The text of /metrics: the service's counters, and what its engine holds."""

from collections.abc import Iterator

from prometheus_client import Counter, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from toprecs.consumers.service import Service


class Metrics(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service
        self.refusals = Counter(
            "toprecs_http_refusals", "HTTP replies of 400 and above", ["status"], registry=None
        )

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        yield from self._service.stats.registry.collect()
        yield from self.refusals.collect()
        status = self._service.engine.status()
        for name, meaning, value in [
            ("ready", "1 if /ready passes", self._service.ready),
            ("ratings", "Live ratings", status.ratings),
            ("users", "Users", status.users),
            ("items", "Items", status.items),
            ("memory_bytes", "Memory held by the engine's arrays", status.memory_bytes),
        ]:
            yield GaugeMetricFamily(f"toprecs_{name}", meaning, value)
