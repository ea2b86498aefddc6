"""Records through a source's mapping, with plain dicts in and out."""

import json

import msgspec

from toprecs.stream.events import Rules
from toprecs.stream.kafka.decoding import registry_of
from toprecs.stream.kafka.settings import KafkaSettings
from toprecs.stream.records import Record
from toprecs.stream.sources.decoder import SourceDecoder
from toprecs.stream.sources.settings import SourceSettings

NOW = 1_800_000_000.0


def mapper(kafka=None, **source):
    """A function from a record to its events, and then the reasons for its faults."""
    settings = msgspec.convert({"topic": "topic"} | source, SourceSettings)
    decoder = SourceDecoder(settings, registry_of(settings, kafka or KafkaSettings()))

    def mapped(value, key=None, headers=b""):
        data = value if value is None or isinstance(value, bytes) else json.dumps(value).encode()
        record = Record("topic", 0, 0, NOW * 1000, data, key=key, headers=headers)
        events, faults = decoder.decode(record, Rules((1, 5)), NOW)
        return [*msgspec.to_builtins(events), *(fault.reason for fault in faults)]

    return mapped


def act(user, item, action, **more):
    return {"type": "rate", "user": user, "item": item, "action": action} | more


def merge(user, visitor, **more):
    return {"type": "merge", "user": user, "from": visitor} | more


def call(event, user="ann", visitor=None, **properties):
    """A `track` call of Segment's."""
    ids = {"userId": user, "anonymousId": visitor}
    return {"type": "track", **ids, "event": event, "properties": properties}
