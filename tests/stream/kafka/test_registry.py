"""Confluent's framing, as confluent-kafka's own serialisers write it."""

import json
from datetime import UTC, datetime

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, header_schema_id_serializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    message_factory,
    text_format,
    timestamp_pb2,
)
from mapping import act, mapper
from registry import CLICK, CLICK_SOURCE, running_registry

from toprecs.stream.kafka.settings import KafkaRefused, KafkaSettings, KafkaUnavailable

CLICKED = {"user": "ann", "sku": 7, "kind": "SEEN", "at": datetime(2024, 1, 1, tzinfo=UTC)}
VIEW = [act("ann", "7", "view", time=1_704_067_200)]
LINE = """name: "shop/line.proto" package: "shop" syntax: "proto3"
message_type { name: "Line" field { name: "product_id" number: 1 type: TYPE_INT64 } }"""
FIELDS = """
field { name: "user_id" number: 1 type: TYPE_INT64 }
field { name: "cookie" number: 2 type: TYPE_STRING }
field { name: "kind" number: 3 type: TYPE_ENUM type_name: ".shop.Kind" }
field { name: "lines" number: 4 type: TYPE_MESSAGE type_name: ".shop.Line" label: LABEL_REPEATED }
field { name: "at" number: 5 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }"""
ORDER = """name: "order.proto" package: "shop" syntax: "proto3"
dependency: ["shop/line.proto", "google/protobuf/timestamp.proto"]
enum_type { name: "Kind" value { name: "SEEN" number: 0 } value { name: "BOUGHT" number: 1 } }
message_type { name: "First" FIELDS }
message_type { name: "Outer" nested_type { name: "Other" } nested_type { name: "Inner" FIELDS } }
""".replace("FIELDS", FIELDS)


@pytest.fixture
def registry():
    with running_registry() as running:
        yield running


def test_avro_as_its_schema_changes(registry):
    mapped = mapper(**CLICK_SOURCE, registry=registry.url)
    wider = CLICK | {"fields": [{"name": "page", "type": "string"}, *CLICK["fields"]]}
    old, new = registry.avro(CLICKED), registry.avro(CLICKED | {"page": "/"}, wider)
    registry.authorizations.clear()
    assert mapped(old) == mapped(new) == mapped(old) == VIEW
    assert len(registry.authorizations) == 2


def test_avro_with_a_reference(registry):
    registry.client.register_schema("shop/click", Schema(json.dumps(CLICK)))
    outer = {"type": "record", "name": "Outer", "fields": [{"name": "click", "type": "Click"}]}
    schema = Schema(json.dumps(outer), references=[SchemaReference("Click", "shop/click", 1)])
    fields = {field: f"click.{path}" for field, path in CLICK_SOURCE["fields"].items()}
    mapped = mapper(**CLICK_SOURCE | {"fields": fields}, registry=registry.url)
    assert mapped(registry.avro({"click": CLICKED}, schema)) == VIEW


def test_a_schema_that_is_named_in_a_header(registry):
    context = SerializationContext("topic", MessageField.VALUE, [])
    value = registry.avro(
        CLICKED, context=context, **{"schema.id.serializer": header_schema_id_serializer}
    )
    [(name, guid)] = context.headers
    headers = bytes([2, 2 * len(name), *name.encode(), 2 * len(guid), *guid])
    assert mapper(**CLICK_SOURCE, registry=registry.url)(value, headers=headers) == VIEW


def test_a_tombstone_with_an_avro_key(registry):
    mapped = mapper(format="avro", registry=registry.url, fields={"title": "name"})
    assert mapped(None, registry.avro("a", "string")) == [
        {"type": "item", "item": "a", "hidden": True}
    ]


@pytest.mark.parametrize("name", ["shop.First", "shop.Outer.Inner"])
def test_protobuf_with_imports_nesting_and_zeros(registry, name):
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for text in (LINE, ORDER):
        pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
    kind = message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
    order = kind(cookie="c1", lines=[{"product_id": 0}, {"product_id": 7}], at={"seconds": 60})
    value = ProtobufSerializer(kind, registry.client)(order, SerializationContext("topic", "value"))
    fields = {
        "user": ["user_id", "cookie"],
        "item": "lines[].product_id",
        "action": "kind",
        "time": "at",
    }
    mapped = mapper(
        **CLICK_SOURCE | {"format": "protobuf", "fields": fields}, registry=registry.url
    )
    assert mapped(value) == [act("c1", item, "view", time=60) for item in "07"]
    assert "does not fit" in mapped(value[:-1])[0]


def test_only_a_bad_record_is_rejected(registry):
    mapped, value = mapper(**CLICK_SOURCE, registry=registry.url), registry.avro(CLICKED)
    assert "framing" in mapped(b'{"user": "ann"}')[0]
    assert "no schema 99" in mapped(b"\0\0\0\0\x63" + value[5:])[0]
    for failure in [(500, {}), (429, []), (404, "Not Found"), (404, {"error_code": 404}), (200, 5)]:
        registry.failure = failure
        with pytest.raises(KafkaUnavailable, match="registry"):
            mapped(value)
    registry.failure = 401, {}
    with pytest.raises(KafkaRefused, match="registry_auth"):
        mapped(value)
    registry.failure = None
    assert mapped(value) == VIEW
    assert "does not fit" in mapped(value[:-3])[0]


def test_a_password_is_sent_and_never_shown(registry):
    value, url = registry.avro(CLICKED), registry.url.replace("//", "//ann:hunter-two@")
    assert (
        mapper(
            KafkaSettings(registry_auth="ann:hunter-two"), **CLICK_SOURCE, registry=registry.url
        )(value)
        == VIEW
    )
    registry.failure = 503, {}
    with pytest.raises(KafkaUnavailable) as failure:
        mapper(**CLICK_SOURCE, registry=url)(value)
    assert registry.authorizations[-2:] == ["Basic YW5uOmh1bnRlci10d28="] * 2
    assert "hunter-two" not in str(failure.value)
