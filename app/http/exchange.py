"""From HTTP requests to plain values, and from results and errors to replies."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import unquote, unquote_plus

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from toprecs.http.batching import Overloaded
from toprecs.http.openapi import JSON, Problem, holds_objects
from toprecs.stream.errors import InvalidInput, ToprecsError
from toprecs.stream.events import MAX_RECORD_BYTES
from toprecs.stream.logins import example_of
from toprecs.stream.values import UNDECODABLE, undecodable

MAX_BYTES_HELD = 8 * MAX_RECORD_BYTES
UPLOAD_SECONDS = 60


def reply(value: Any) -> Response:
    return Response(msgspec.json.encode(value), media_type=JSON)


def refusal(error: Exception) -> Response:
    """The reply to a request that raised."""
    if isinstance(error, HTTPException):
        status, reason, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, InvalidInput):
        status, reason, headers = 400, str(error), None
    elif isinstance(error, ToprecsError):
        status, reason, headers = 503, str(error), {"Retry-After": "1"}
    else:
        status, reason, headers = 500, "an internal error; the service's log has it", None
    return Response(msgspec.json.encode(Problem(reason)), status, headers, JSON)


def path_id(request: Request) -> str:
    try:
        return unquote(request.path_params["id"], errors="strict")
    except UnicodeError:
        raise InvalidInput("the id is not percent-encoded UTF-8") from None


class QueryString:
    """Reads some of a struct's fields from a URL. A list repeats its name, or has bare commas.

    A value that holds objects is written as JSON.
    """

    def __init__(self, kind: type[msgspec.Struct], without: Iterable[str] = ()) -> None:
        self._kind = kind
        self.fields = [field for field in msgspec.structs.fields(kind) if field.name not in without]
        self._json = {field.name: field.type for field in self.fields if holds_objects(field.type)}
        self._is_list = {
            field.name: _is_list(field.type) and field.name not in self._json
            for field in self.fields
        }

    def read(self, request: Request, **values: Any) -> Any:
        try:
            query = request.scope["query_string"].decode()
            for pair in filter(None, query.split("&")):
                name, _, value = pair.partition("=")
                name = _unescaped(name)
                if name not in self._is_list:
                    known = ", ".join(self._is_list)
                    raise InvalidInput(f"unknown parameter {name!r}; choose from {known}")
                if self._is_list[name]:
                    parts = [] if pair == "items=" else value.split(",")  # A cart may be empty.
                    values.setdefault(name, []).extend(map(_unescaped, parts))
                elif name in values:
                    raise InvalidInput(f"the parameter {name!r} is given twice")
                elif name in self._json:
                    values[name] = _decoded(name, _unescaped(value), self._json[name])
                else:
                    values[name] = _unescaped(value)
            return msgspec.convert(values, self._kind, strict=False)
        except UnicodeError:
            raise InvalidInput("the query is not percent-encoded UTF-8") from None
        except msgspec.ValidationError as error:
            raise InvalidInput(str(error)) from None


def _unescaped(text: str) -> str:
    return unquote_plus(text, errors="strict")


def _decoded(name: str, text: str, kind: Any) -> Any:
    try:
        return msgspec.json.decode(text, type=kind)
    except UNDECODABLE as error:
        reason = undecodable(error) + example_of(name)
        raise InvalidInput(f"the parameter {name!r} takes JSON: {reason}") from None


def _is_list(kind: Any) -> bool:
    schema = msgspec.json.schema(kind)
    return "items" in schema.get("anyOf", [schema])[0]


class Bodies:
    """Reads JSON bodies, bounding each one and also the sum of those being worked on."""

    def __init__(self) -> None:
        self._held = 0

    @asynccontextmanager
    async def of(self, request: Request) -> AsyncIterator[bytes]:
        # Another site's form cannot send this type.
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != JSON:
            raise HTTPException(415, f"send the body with `Content-Type: {JSON}`")
        _check_size(int(request.headers.get("content-length", 0)))
        chunks: list[bytes] = []
        size = 0
        try:
            try:
                async with asyncio.timeout(UPLOAD_SECONDS):
                    async for chunk in request.stream():
                        chunks.append(chunk)
                        size += len(chunk)
                        self._held += len(chunk)
                        _check_size(size)
                        if self._held > MAX_BYTES_HELD:
                            raise Overloaded
            except (TimeoutError, ClientDisconnect):
                raise HTTPException(408, "the body did not arrive in time") from None
            chunks[:] = [b"".join(chunks)]
            yield chunks[0]
        finally:
            self._held -= size


def _check_size(size: int) -> None:
    if size > MAX_RECORD_BYTES:
        raise HTTPException(413, f"the body is larger than {MAX_RECORD_BYTES} bytes; split it")
