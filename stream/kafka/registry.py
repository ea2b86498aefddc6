"""Avro, Protobuf and JSON in Confluent's framing, with their schemas from a registry."""

import base64
import importlib
import io
import math
import re
import ssl
import uuid
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from toprecs.stream.errors import InvalidInput, ToprecsError
from toprecs.stream.kafka.batches import header, varint
from toprecs.stream.kafka.settings import KafkaRefused, KafkaSettings, KafkaUnavailable
from toprecs.stream.records import Record
from toprecs.stream.sources.settings import SourceSettings
from toprecs.stream.values import decode_json

try:
    import fastavro
    import httpx
    from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
except ImportError:
    raise ToprecsError("a `registry` needs an extra: pip install 'toprecs[registry]'") from None

TIMEOUT_SECONDS = 5.0
NO_SUCH_SCHEMA = 40403
FRAME_BYTES = {0: 5, 1: 17}
"""A frame is a 0 and the schema's number in 4 bytes, or a 1 and its GUID."""

Schema = dict[str, Any]
Read = Callable[[bytes], Any]


class Registry:
    """An outage is waited out. Only a schema that it says it lacks is a record's fault."""

    def __init__(self, source: SourceSettings, kafka: KafkaSettings) -> None:
        self._address = str(source.registry_address)
        self._readers: dict[bytes, Read] = {}
        try:
            url = urlsplit(str(source.registry))
            user, _, password = (kafka.registry_auth or "").partition(":")
            if url.username:
                user, password = unquote(url.username), unquote(url.password or "")
            self._http = httpx.Client(
                base_url=self._address,
                auth=(user, password) if user else None,
                verify=ssl.create_default_context(cafile=kafka.registry_cafile),
                timeout=TIMEOUT_SECONDS,
                limits=httpx.Limits(max_keepalive_connections=0),  # Each schema is fetched once.
            )
        except (ValueError, httpx.InvalidURL):
            raise InvalidInput(f"the `registry` of `{source.topic}` is not a valid URL") from None
        except OSError as error:
            raise InvalidInput(f"cannot load `registry_cafile`: {error.strerror}") from None

    @staticmethod
    def framed(record: Record, part: str) -> bytes | None:
        """The record's `key` or `value` behind its frame, which newer senders put in a header."""
        frame = header(record.headers, f"__{part}_schema_id".encode()) or b""
        data: bytes = frame + (getattr(record, part) or b"")
        return data if data and len(data) >= FRAME_BYTES.get(data[0], math.inf) else None

    def decode(self, data: bytes) -> Any:
        """What framed bytes hold, as dicts and lists."""
        frame = data[: (size := FRAME_BYTES[data[0]])]
        if frame not in self._readers:
            self._readers[frame] = self._reader(frame)
        try:
            return self._readers[frame](data[size:])
        except Exception as error:  # Each library has errors of its own.
            reason = f"{type(error).__name__}: {error}"
            raise InvalidInput(f"the record does not fit its schema: {reason}") from None

    def format_of(self, data: bytes) -> str:
        """The `format` that a framed value has."""
        schema = self._get(self._route(data[: FRAME_BYTES[data[0]]]))
        return str(schema.get("schemaType") or "AVRO").lower()

    @staticmethod
    def _route(frame: bytes) -> str:
        if frame[0]:
            return f"schemas/guids/{uuid.UUID(bytes=frame[1:])}"
        return f"schemas/ids/{int.from_bytes(frame[1:], signed=True)}"

    def _reader(self, frame: bytes) -> Read:
        route = self._route(frame)
        schema = self._get(route)
        try:
            if schema.get("schemaType") == "JSON":
                return decode_json
            if schema.get("schemaType") == "PROTOBUF":
                return self._protobuf(self._get(route, format="serialized"))
            return self._avro(schema)
        except (KafkaUnavailable, KafkaRefused):
            raise
        except Exception as error:  # Good records must not be rejected for a fault of ours.
            reason = f"{type(error).__name__}: {error}"
            raise KafkaRefused(f"cannot use {route} of {self._address}: {reason}") from error

    def _avro(self, schema: Schema) -> Read:
        named: dict[str, Any] = {}
        for _, part in [*self._references(schema, {}).items(), ("", schema)]:
            parsed = fastavro.parse_schema(decode_json(part["schema"]), named)
        return lambda data: fastavro.schemaless_reader(io.BytesIO(data), parsed)

    def _protobuf(self, schema: Schema) -> Read:
        pool, added = descriptor_pool.DescriptorPool(), set[str]()
        references = self._references(schema, {}, format="serialized")

        def add(name: str, file: Any) -> None:
            added.add(name)
            for needed in file.dependency:
                if needed not in added:
                    known = references.get(needed)
                    add(needed, _file(known) if known else _built_in(needed))
            file.name = name
            pool.Add(file)

        add("toprecs-record.proto", main := _file(schema))

        def read(data: bytes) -> Any:
            # The message's place among the file's, as a count and indexes. No indexes mean [0].
            count, at = varint(data, 0)
            name, messages = main.package, main.message_type
            for _ in range(max(count, 1)):
                index, at = varint(data, at) if count else (0, at)
                name, messages = f"{name}.{messages[index].name}", messages[index].nested_type
            kind = message_factory.GetMessageClass(pool.FindMessageTypeByName(name.lstrip(".")))
            return json_format.MessageToDict(
                kind.FromString(data[at:]),
                always_print_fields_with_no_presence=True,
                preserving_proto_field_name=True,
                descriptor_pool=pool,
            )

        return read

    def _references(
        self, schema: Schema, found: dict[str, Schema], **query: str
    ) -> dict[str, Schema]:
        """The schemas that one refers to by name, each after those that it needs itself."""
        for reference in schema.get("references") or []:
            if reference["name"] not in found:
                route = (
                    f"subjects/{quote(reference['subject'], '')}/versions/{reference['version']}"
                )
                part = self._get(route, deleted="true", **query)
                self._references(part, found, **query)
                found[reference["name"]] = part
        return found

    def _get(self, route: str, **query: str) -> Schema:
        try:
            response = self._http.get(route, params=query)
            if response.status_code in (401, 403):
                raise KafkaRefused(f"the registry {self._address} refused; check `registry_auth`")
            body = response.json()
            if response.status_code == 404 and body.get("error_code") == NO_SUCH_SCHEMA:
                raise InvalidInput(f"the registry has no schema {route.rpartition('/')[2]}")
            if response.is_success and "schema" in body:
                return dict(body)
            why = f"it answered {response.status_code} to {route}"
        except InvalidInput:
            raise
        except httpx.HTTPError as error:
            why = str(error) or type(error).__name__
        except (ValueError, TypeError, AttributeError):
            why = f"its answer to {route} is not a schema registry's"
        raise KafkaUnavailable(f"cannot reach the registry {self._address}: {why}")


def _file(schema: Schema) -> Any:
    if not re.fullmatch(r"[A-Za-z0-9+/=\s]*", schema["schema"]):
        raise ValueError("the registry does not give Protobuf schemas in `format=serialized`")
    return descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(schema["schema"]))


def _built_in(name: str) -> Any:
    """A file that registries take for granted. Confluent's own hold nothing that is read here."""
    if re.fullmatch(r"google/(protobuf|type)/\w+\.proto", name):
        module = importlib.import_module(name.removesuffix(".proto").replace("/", ".") + "_pb2")
        return descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    file = descriptor_pb2.FileDescriptorProto(syntax="proto3")
    if kind := re.fullmatch(r"confluent/type/(\w+)\.proto", name):
        file.package = "confluent.type"
        file.message_type.add(name=kind[1].title())
    return file
