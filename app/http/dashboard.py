"""The dashboard: its page, and the routes that it reads."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from toprecs.consumers.engine import Distribution, Engine
from toprecs.http.batching import Batcher, call_each
from toprecs.http.exchange import QueryString, reply
from toprecs.http.openapi import Operation
from toprecs.stream.events import MAX_ID_LENGTH, Describe, Rate, Scale, Text

MATCHES = 6
NEWEST_RATINGS = 30
MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
POLICY = {"Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'"}


class Search(Struct):
    q: Annotated[str, Meta(max_length=MAX_ID_LENGTH)] = ""


class Matches(Struct):
    users: list[str]
    items: list[Describe]


class Subject(Struct):
    user: Text | None = None


class Profile(Struct):
    """How many items a user has rated, the newest of those ratings, and their scale."""

    count: int
    newest: list[Rate]
    scale: Scale


class Wanted(Struct):
    id: Annotated[list[Text], Meta(max_length=1000)]


SEARCH, SUBJECT, WANTED = QueryString(Search), QueryString(Subject), QueryString(Wanted)


class Dashboard:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._aside: Batcher[Callable[[], Any], Any] = Batcher(call_each)
        self.operations = [
            Operation("GET", "/distribution", self.distribution, Distribution),
            Operation("GET", "/search", self.search, Matches, SEARCH.fields),
            Operation("GET", "/profile", self.profile, Profile, SUBJECT.fields),
            Operation("GET", "/items", self.items, list[Describe], WANTED.fields),
        ]
        self.pages = [_page(path) for path in (Path(__file__).parent / "static").iterdir()]

    async def distribution(self, request: Request) -> Response:
        """A histogram of similarities, and the latest login's threshold."""
        return reply(await self._aside(self._engine.distribution))

    async def search(self, request: Request) -> Response:
        """A few users whose id, and items whose id or title, contains `q`."""
        text = SEARCH.read(request).q
        users = await self._aside(lambda: self._engine.find_users(text, MATCHES))
        items = await self._aside(lambda: self._engine.find_items(text, MATCHES))
        return reply(Matches(users, items))

    async def profile(self, request: Request) -> Response:
        """A user's newest ratings."""
        user = SUBJECT.read(request).user
        ratings = await self._aside(lambda: self._engine.profile(user)) if user else []
        return reply(Profile(len(ratings), ratings[:NEWEST_RATINGS], self._engine.scale))

    async def items(self, request: Request) -> Response:
        """The titles and tags of those of these items that have been described."""
        ids = WANTED.read(request).id
        return reply(await self._aside(lambda: list(filter(None, map(self._engine.item, ids)))))


def _page(path: Path) -> Route:
    content = path.read_bytes()

    async def send(request: Request) -> Response:
        return Response(content, headers=POLICY, media_type=MEDIA_TYPES.get(path.suffix))

    return Route("/" if path.name == "index.html" else f"/static/{path.name}", send)
