"""The routes that take other programs' records: Segment's calls, and those of any source."""

import time
from functools import cache, partial
from typing import Any

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response

from toprecs.consumers.service import Service
from toprecs.http.exchange import Bodies, path_id, reply
from toprecs.http.openapi import Operation
from toprecs.http.queues import Writes
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import Event
from toprecs.stream.parse import all_or_none
from toprecs.stream.records import Record, rejections
from toprecs.stream.sources.decoder import decoder_of

SEGMENT_CALLS = ("track", "identify", "alias", "page", "screen", "group", "batch")


class MappedReceipt(Struct):
    """How many events are now durable, and how many of the records were bad."""

    accepted: int
    rejected: int
    success: bool = True


class Mapped:
    def __init__(self, service: Service, bodies: Bodies) -> None:
        self._service = service
        self._bodies = bodies
        self._write = Writes[MappedReceipt](service).write
        self._decoder = cache(partial(decoder_of, sources=service.kafka_settings.sources))
        post = partial(Operation, "POST", reply=MappedReceipt, body=dict[str, Any] | list[Any])
        self.operations = [post("/v1/{id}", self.segment), post("/sources/{id}", self.source)]

    async def segment(self, request: Request) -> Response:
        """Take a call of Segment's HTTP API: track, identify, alias, page, screen, group or batch.

        The good calls of a batch are written even beside bad ones.
        """
        if path_id(request) not in SEGMENT_CALLS:
            raise InvalidInput(f"Segment's calls are {', '.join(SEGMENT_CALLS)}")
        return await self._take("segment", request)

    async def source(self, request: Request) -> Response:
        """Take a record, or an array of them, by the mapping of a preset or of a source's topic.

        The good records are written even beside bad ones.
        """
        return await self._take(path_id(request), request)

    async def _take(self, name: str, request: Request) -> Response:
        async with self._bodies.of(request) as body:
            return reply(await self._write(partial(self._checked, name, body)))

    def _checked(self, name: str, body: bytes) -> tuple[list[Event], MappedReceipt]:
        """Senders drop a batch that is refused, so it is refused only if nothing in it is good."""
        stats, record = self._service.stats, Record("", 0, 0, 0, body)
        events, faults = self._decoder(name).decode(record, self._service.engine.rules, time.time())
        for rejection in rejections(record, faults):
            stats.reject("HTTP", rejection.reason, rejection.record)
        stats.applied([], skipped=not (events or faults))
        return events or all_or_none([], faults), MappedReceipt(len(events), len(faults))
