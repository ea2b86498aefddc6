"""The OpenAPI document, generated from the routes and the types that they take and give."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from toprecs.http.access import PROBES
from toprecs.stream.events import Text

JSON, CSV = "application/json", "text/csv"


class Problem(msgspec.Struct):
    """Why a request was refused."""

    error: str


class Operation(NamedTuple):
    """A route. The handler's name and docstring describe it."""

    method: str
    path: str
    handler: Callable[[Request], Awaitable[Response]]
    reply: Any
    query: Sequence[msgspec.structs.FieldInfo] = ()
    body: Any = None
    readable: bool = False
    """Whether `read_token` may call it."""

    def route(self) -> Route:
        return Route(self.path, self.handler, methods=[self.method])


def holds_objects(kind: Any) -> bool:
    """Whether a query parameter of this type has to be written as JSON."""
    schema = msgspec.json.schema(kind)
    first = schema.get("anyOf", [schema])[0]
    return first.get("type") == "object" or "$ref" in first.get("items", {})


def document(operations: Sequence[Operation], needs_token: bool) -> dict[str, Any]:
    schemas: dict[str, Any] = {}

    def schema_of(kind: Any) -> dict[str, Any]:
        (schema,), parts = msgspec.json.schema_components(
            [kind], ref_template="#/components/schemas/{name}"
        )
        schemas.update(parts)
        schema.pop("discriminator", None)  # It would make `type` a required field.
        return schema

    paths: dict[str, Any] = {}
    for operation in operations:
        methods = paths.setdefault(operation.path.replace(":path", ""), {})
        methods[operation.method.lower()] = _describe(operation, schema_of)
    schemas["Rate"]["required"].remove("type")  # An event with no type is a rating.
    return {
        "openapi": "3.1.0",
        "info": {"title": "toprecs", "version": version("toprecs")},
        "paths": paths,
        "security": [{"token": []}] if needs_token else [],
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe(operation: Operation, schema_of: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
    def content(kind: Any) -> dict[str, Any]:
        if kind is bytes:
            return {CSV: {"schema": schema_of(str)}}
        return {"text/plain" if kind is str else JSON: {"schema": schema_of(kind)}}

    def parameter(place: str, name: str, kind: Any, required: bool) -> dict[str, Any]:
        if holds_objects(kind):
            return {"in": place, "name": name, "required": required, "content": content(kind)}
        schema = schema_of(kind)
        # A URL has neither null nor a difference between 17 and "17": keep the first choice.
        schema = schema.get("anyOf", [schema])[0]
        if "items" in schema:
            schema["items"] = schema_of(Text)
        return {"in": place, "name": name, "required": required, "schema": schema}

    summary, _, details = (inspect.getdoc(operation.handler) or "").partition("\n\n")
    described: dict[str, Any] = {
        "operationId": operation.handler.__name__,
        "summary": summary,
        "description": details,
        "parameters": [parameter("query", f.name, f.type, f.required) for f in operation.query],
        "responses": {
            "200": {"description": "Done.", "content": content(operation.reply)},
            "4XX": {"description": "Refused; nothing changed.", "content": content(Problem)},
            "503": {"description": "Not now; try again.", "content": content(Problem)},
        },
    }
    if "{id" in operation.path:
        described["parameters"].insert(0, parameter("path", "id", Text, required=True))
    if operation.body:
        described["requestBody"] = {"required": True, "content": content(operation.body)}
    if operation.path in PROBES:
        described["security"] = []
    return described
