"""The dashboard: its page, and the routes that it reads."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from toprecs.consumers.lookup import Distribution
from toprecs.consumers.report import Result
from toprecs.consumers.scoring import Quality
from toprecs.consumers.service import Service
from toprecs.http.batching import in_turn
from toprecs.http.exchange import QueryString, reply
from toprecs.http.openapi import Operation
from toprecs.http.queues import relayed
from toprecs.stream.events import MAX_ID_LENGTH, Describe, Rate, Scale, Text
from toprecs.stream.logins import Login
from toprecs.stream.shards import OtherShard
from toprecs.stream.shelves import Variant

MATCHES = 6
PAGE = 10
POLICY = {"Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'"}


class Search(Struct):
    q: Annotated[str, Meta(max_length=MAX_ID_LENGTH)] = ""


class Matches(Struct):
    users: list[str]
    items: list[Describe]


class Subject(Struct):
    user: Text | None = None
    offset: Annotated[int, Meta(ge=0, le=2**31)] = 0
    item: Annotated[list[Text], Meta(max_length=1000)] = []


class HistoryPage(Struct):
    """A user's events, newest first, on up to `limit` of their `count` items, from `offset` on.

    `asked` holds their events on the items that the request names, however old those are.
    """

    count: int
    offset: int
    limit: int
    newest: list[Rate]
    asked: list[Rate]
    scale: Scale


class Wanted(Struct):
    id: Annotated[list[Text], Meta(max_length=1000)]


class Period(Struct):
    shelf: Text | None = None
    days: Annotated[float, Meta(gt=0)] | None = None


PERIOD = QueryString(Period)
SEARCH, SUBJECT, WANTED = QueryString(Search), QueryString(Subject), QueryString(Wanted)


class Dashboard:
    def __init__(self, service: Service) -> None:
        self._service, self._engine, self._scorer = service, service.engine, service.scorer
        self._aside, self._reporting = in_turn(), in_turn()  # A report may take long.
        self.operations = [
            Operation("GET", "/distribution", self.distribution, Distribution),
            Operation("GET", "/search", self.search, Matches, SEARCH.fields),
            Operation("GET", "/profile", self.profile, HistoryPage, SUBJECT.fields),
            Operation("GET", "/items", self.items, list[Describe], WANTED.fields),
            Operation("GET", "/shelves", self.shelves, dict[str, list[Variant]]),
            Operation("GET", "/report", self.report, list[Result], PERIOD.fields),
            Operation("GET", "/quality", self.quality, Quality),
        ]
        self.pages = [_page(path) for path in (Path(__file__).parent / "static").iterdir()]

    async def distribution(self, request: Request) -> Response:
        """A histogram of similarities, and the latest login's threshold."""
        return reply(await self._aside(self._engine.lookup.distribution))

    async def search(self, request: Request) -> Response:
        """A few users whose id, and items whose id or title, has the words of `q`."""
        text = SEARCH.read(request).q
        users = await self._aside(lambda: self._engine.lookup.find_users(text, MATCHES))
        items = await self._aside(lambda: self._engine.lookup.find_items(text, MATCHES))
        return reply(Matches(users, items))

    async def profile(self, request: Request) -> Response:
        """A page of a user's history, and what they did with each `item`."""
        subject = SUBJECT.read(request)
        try:
            events = await self._aside(lambda: self._events_of(subject.user))
        except OtherShard as other:
            login = Login(user=subject.user, k=1)
            events = await relayed(self._service, login, other, history=True)
        return reply(await self._aside(lambda: self._history(subject, events)))

    async def items(self, request: Request) -> Response:
        """The titles and tags of those of these items that are known."""
        ids = WANTED.read(request).id
        return reply(
            await self._aside(lambda: list(filter(None, map(self._engine.lookup.item, ids))))
        )

    async def shelves(self, request: Request) -> Response:
        """The shelves of the settings, each with its variants."""
        return reply({name: each.variants for name, each in self._engine.shelves.by_name.items()})

    async def report(self, request: Request) -> Response:
        """Each variant's click and purchase rates, with 95% intervals."""
        period = PERIOD.read(request)
        return reply(await self._reporting(lambda: self._engine.report(period.shelf, period.days)))

    async def quality(self, request: Request) -> Response:
        """The hit rate and coverage of this instance's lists, over time."""
        return reply(self._scorer.quality)

    def _events_of(self, user: str | None) -> list[Rate]:
        if user and (other := self._engine.lookup.elsewhere(user)):
            raise other
        return self._engine.lookup.profile(user) if user else []

    def _history(self, subject: Subject, events: list[Rate]) -> HistoryPage:
        items = list(dict.fromkeys(event.item for event in events))
        offset = min(subject.offset, max(len(items) - 1, 0) // PAGE * PAGE)
        newest, asked = (
            [event for event in events if event.item in wanted]
            for wanted in (set(items[offset : offset + PAGE]), set(subject.item))
        )
        return HistoryPage(len(items), offset, PAGE, newest, asked, self._engine.scale)


def _page(path: Path) -> Route:
    async def send(request: Request) -> Response:
        return FileResponse(path, headers=POLICY)

    return Route("/" if path.name == "index.html" else f"/static/{path.name}", send)
