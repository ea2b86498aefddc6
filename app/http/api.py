"""The HTTP routes, which pass requests on to the service."""

import time
from functools import partial
from itertools import chain
from typing import Any

import msgspec
from msgspec import Struct
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from toprecs.consumers.admin import Status
from toprecs.consumers.logins import asked_in
from toprecs.consumers.metrics import Snapshot
from toprecs.consumers.service import Service
from toprecs.http import openapi
from toprecs.http.access import PROBES, Access
from toprecs.http.batching import in_turn
from toprecs.http.dashboard import Dashboard
from toprecs.http.exchange import Bodies, QueryString, path_id, refusal, reply
from toprecs.http.mapped import Mapped
from toprecs.http.metrics import Metrics
from toprecs.http.openapi import CSV, Operation
from toprecs.http.queues import Logins, Writes
from toprecs.stream.errors import InvalidInput, ToprecsError
from toprecs.stream.events import Event, Fault
from toprecs.stream.logins import Answer, Login, decode_login
from toprecs.stream.parse import all_or_none, decode_events
from toprecs.stream.records import Record, rejections

_SUBJECTS = {"id", "kind", "user", "profile", "item", "items", "action", "days"}
OPTIONS = QueryString(Login, without=_SUBJECTS)
SHELF_OPTIONS = QueryString(Login, without={"id", "kind", "profile", "shelf"})
TOGETHER, AGAIN, POPULAR, RANK = (
    QueryString(Login, without=_SUBJECTS - set(subjects))
    for subjects in (
        ["items", "user", "action"],
        ["action"],
        ["user", "action", "days"],
        ["items", "user"],
    )
)
SMALL_BODY = 16_384


class Receipt(Struct):
    """How many events are now durable."""

    accepted: int


class Health(Struct):
    """The reply of a probe that passed."""

    ok: bool


class Overview(Struct):
    """One instance: what it holds, and what it has done since it started."""

    ready: bool
    store: Status
    stats: Snapshot


class Api:
    def __init__(self, service: Service, metrics: Metrics) -> None:
        self._service = service
        self._metrics = metrics
        self._bodies = Bodies()
        # Apart, so that writes which wait for a disk or a broker hold up no login.
        self._answer, self._writes = Logins(service).answer, Writes[Receipt](service).write
        self._observe = in_turn()
        self.mapped = Mapped(service, self._bodies)
        readable = partial(Operation, readable=True)
        options = OPTIONS.fields
        self.operations = [
            readable("GET", "/users/{id:path}/recommendations", self.recommend, Answer, options),
            readable("GET", "/items/{id:path}/similar", self.similar, Answer, options),
            readable("GET", "/together", self.together, Answer, TOGETHER.fields),
            readable("GET", "/users/{id:path}/again", self.again, Answer, AGAIN.fields),
            readable("GET", "/popular", self.popular, Answer, POPULAR.fields),
            readable("GET", "/rank", self.rank, Answer, RANK.fields),
            readable("GET", "/shelves/{id:path}", self.shelf, Answer, SHELF_OPTIONS.fields),
            readable("POST", "/recommendations", self.login, Answer, body=Login),
            readable("GET", "/metrics", self.metrics, str),
            Operation("GET", "/recommendations.csv", self.all_lists, bytes, options),
            Operation("POST", "/events", self.submit, Receipt, body=Event | list[Event]),
            Operation("DELETE", "/users/{id}", self.forget, Receipt),
            Operation("GET", "/health", self.health, Health),
            Operation("GET", "/ready", self.ready, Health),
            Operation("GET", "/readable", self.readable, Health),
            Operation("GET", "/status", self.status, Overview),
        ]

    async def recommend(self, request: Request) -> Response:
        """A user's top k. A stranger gets trending items."""
        return reply(await self._answer(OPTIONS.read(request, user=path_id(request))))

    async def similar(self, request: Request) -> Response:
        """The items most like this one."""
        return reply(await self._answer(OPTIONS.read(request, item=path_id(request))))

    async def together(self, request: Request) -> Response:
        """What is bought in the same session as the `items`."""
        return reply(await self._answer(TOGETHER.read(request, kind="together")))

    async def again(self, request: Request) -> Response:
        """A user's own items that are most likely due."""
        return reply(await self._answer(AGAIN.read(request, kind="again", user=path_id(request))))

    async def popular(self, request: Request) -> Response:
        """The items with the most events of an `action` in the last `days`."""
        return reply(await self._answer(POPULAR.read(request, kind="popular")))

    async def rank(self, request: Request) -> Response:
        """Every one of the `items`, ordered for a `user`. Post a long list as a login."""
        return reply(await self._answer(RANK.read(request, kind="rank")))

    async def all_lists(self, request: Request) -> Response:
        """Every user's list as CSV, with a row for each hit. It is sent as it is made."""
        from toprecs.consumers.everyone import every_list
        from toprecs.stream.files.writing import csv_text

        options = msgspec.structs.asdict(OPTIONS.read(request, user="anyone"))
        del options["user"]
        await self._answer(Login(profile=[]))  # It waits for ingest, or refuses, as any login does.
        batches = every_list(self._service.engine, options, cores=1)
        header = csv_text(await run_in_threadpool(next, batches), header=True)
        rows = (csv_text(batch, header=False) for batch in batches)
        return StreamingResponse(chain([header], rows), media_type=CSV)

    async def shelf(self, request: Request) -> Response:
        """A shelf of the settings. The `user` decides the variant, and filters add to its own."""
        return reply(await self._answer(SHELF_OPTIONS.read(request, shelf=path_id(request))))

    async def login(self, request: Request) -> Response:
        """Answer a login event: for a user, a visitor's profile or an item."""
        async with self._bodies.of(request) as body:
            if len(body) <= SMALL_BODY:
                return reply(await self._answer(decode_login(body)))
            return reply(await self._answer(await run_in_threadpool(asked_in, body)))

    async def submit(self, request: Request) -> Response:
        """Write an event, or an array of them.

        The reply comes once they are durable. If one is bad, none is written.
        """
        async with self._bodies.of(request) as body:
            return reply(await self._write(body))

    async def forget(self, request: Request) -> Response:
        """Forget a user: they leave all answers at once, and the disk and the models soon after."""
        event = {"type": "forget", "user": path_id(request)}
        return reply(await self._write(msgspec.json.encode(event)))

    async def health(self, request: Request) -> Response:
        """Whether the process is alive."""
        return reply(Health(ok=True))

    async def ready(self, request: Request) -> Response:
        """Whether the service is compiled, connected and caught up."""
        if not self._service.ready:
            raise ToprecsError("not ready: starting, catching up or waiting for Kafka")
        return reply(Health(ok=True))

    async def readable(self, request: Request) -> Response:
        """Whether the service is ready, or is cut off from Kafka and has data to answer from."""
        if not self._service.readable:
            raise ToprecsError("not readable: starting or catching up")
        return reply(Health(ok=True))

    async def metrics(self, request: Request) -> Response:
        """Metrics in Prometheus's text format."""
        text = await self._observe(self._metrics.text)
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def status(self, request: Request) -> Response:
        """The store's size, the service's counters and its latest rejections."""
        store = await self._observe(self._metrics.status)
        return reply(Overview(self._service.ready, store, self._service.stats.snapshot()))

    async def _write(self, body: bytes) -> Receipt:
        try:
            return await self._writes(partial(self._checked, body))
        except InvalidInput as error:
            quoted = await run_in_threadpool(self._bad_part, body)
            self._service.stats.reject("HTTP", str(error), quoted)
            raise

    def _checked(self, body: bytes) -> tuple[list[Event], Receipt]:
        events = all_or_none(*decode_events(body, self._service.engine.rules, time.time()))
        return events, Receipt(len(events))

    def _bad_part(self, body: bytes) -> str | None:
        """The first bad event of a refused body, quoted as on the `rejected` topic."""
        _, faults = decode_events(body, self._service.engine.rules, time.time())
        [rejection] = rejections(Record("", 0, 0, 0, body), faults[:1] or [Fault(0, "")])
        return rejection.record


def application(service: Service, token: str | None, read_token: str | None) -> Starlette:
    """The ASGI application of a service."""
    metrics = Metrics(service)
    dashboard = Dashboard(service)
    api = Api(service, metrics)
    operations = [*api.operations, *api.mapped.operations, *dashboard.operations]

    async def document(request: Request) -> Response:
        return reply(openapi.document(operations, needs_token=bool(token or read_token)))

    async def refuse(request: Request, error: Exception) -> Response:
        response = refusal(error)
        if request.scope["path"] not in PROBES:
            metrics.refusals.labels(response.status_code).inc()
        return response

    def gate(app: ASGIApp) -> ASGIApp:
        async def gated(scope: Scope, receive: Receive, send: Send) -> None:
            # Route before decoding, so that no part of an id is taken for a part of the path.
            scope["path"] = scope["raw_path"].decode()
            try:
                access.check(scope)
            except HTTPException as error:
                response = await refuse(Request(scope), error)
                return await response(scope, receive, send)
            await app(scope, receive, send)

        return gated

    readable = [each.route() for each in operations if each.readable]
    others = [each.route() for each in operations if not each.readable]
    readable.append(Route("/openapi.json", document))
    access = Access(token, read_token, readable)
    errors: dict[Any, Any] = dict.fromkeys([HTTPException, ToprecsError, Exception], refuse)
    app = Starlette(
        # In this order, a request that matches a readable route can reach no other.
        routes=[*readable, *others, *dashboard.pages],
        middleware=[Middleware(gate)],
        exception_handlers=errors,
    )
    app.router.redirect_slashes = False
    return app
