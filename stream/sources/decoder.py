"""A source's records as checked events: unframe, decode, map."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, Protocol, TypedDict

import msgspec

from toprecs.stream.errors import InvalidInput, advice
from toprecs.stream.events import MAX_FAULTS, MAX_RECORD_BYTES, MAX_VALUES, Event, Fault, Rules
from toprecs.stream.parse import decode_events, sift
from toprecs.stream.records import Record
from toprecs.stream.sources import snowplow
from toprecs.stream.sources.mapping import NOT_ACTIONS, EventMapping, ProductMapping
from toprecs.stream.sources.paths import KEY, Path
from toprecs.stream.sources.presets import PRESETS
from toprecs.stream.sources.settings import SourceSettings
from toprecs.stream.values import UNCONVERTIBLE, decode_json, undecodable

FRAME = b"\0"
"""In Confluent's framing a value starts with this, and four bytes that name its schema."""
FRAME_BYTES = 5
_BRACE = ord("{")

Named = str | dict[str, Any] | SourceSettings
Outcome = tuple[list[Event], list[Fault]]


class Schemas(Protocol):
    """A schema registry."""

    def framed(self, record: Record, part: str) -> bytes | None:
        """The record's `key` or `value` with its frame, if it has one."""

    def decode(self, framed: bytes) -> Any: ...


def decoder_of(given: Named, sources: Sequence[SourceSettings]) -> "SourceDecoder":
    """For a file or a request. A name is a source's topic, or a preset as a source amends it."""
    if isinstance(given, str):
        named: dict[str, Named] = {preset: {"format": preset} for preset in PRESETS}
        named |= {s.format: s for s in reversed(sources) if s.format in PRESETS}
        named |= {source.topic: source for source in sources}
        if given not in named:
            raise InvalidInput(
                f"`{given[:250]}` is neither a preset nor a source's topic; {advice(given, named)}"
            )
        given = named[given]
    try:
        table = {"topic": "mapping"} | given if isinstance(given, dict) else given
        return SourceDecoder(msgspec.convert(table, SourceSettings))
    except msgspec.ValidationError as error:
        raise InvalidInput(str(error)) from None


def _shape(paths: list[Path]) -> Any:
    """The type of any JSON value, less the keys that no path takes. Those are skipped quickly."""
    if not all(path and isinstance(path[0], str) for path in paths):
        return Any
    keys = {path[0]: _shape([p[1:] for p in paths if p[0] == path[0]]) for path in paths}
    kept: Any = TypedDict("object", keys, total=False)  # type: ignore[misc]
    return kept | list[Any] | str | int | float | bool | None


class SourceDecoder:
    """A record that gives neither events nor faults was skipped, for its action is not listed."""

    def __init__(self, source: SourceSettings, registry: Schemas | None = None) -> None:
        """The records of a file or a request are JSON, and need no `registry`."""
        self.source, self._registry = source, registry
        fields = source.all_fields
        self._format = source.format
        self._mapping: EventMapping | ProductMapping | None = None
        if fields:
            self._mapping = (ProductMapping if source.is_catalogue else EventMapping)(source)
        first_keys = {path[0] for paths in fields.values() for path in paths}
        self._reads_key = KEY in first_keys or (source.is_catalogue and "item" not in fields)
        envelopes = {"segment": ["batch"], "snowplow": snowplow.NESTED}.get(source.format, [])
        shape = _shape([*chain(*fields.values()), *((key,) for key in envelopes)])
        self._decode_json = msgspec.json.Decoder(shape, float_hook=float).decode
        self._is_plain = not (registry or self._reads_key or source.format == "snowplow")

    def check_actions(self, rules: Rules) -> None:
        """Refuse a mapping whose every event of some kind would be rejected."""
        for action in (*self.source.all_actions.values(), self.source.action):
            if rules.actions and action and action not in NOT_ACTIONS:
                try:
                    rules.actions.meaning(action)
                except InvalidInput as error:
                    raise InvalidInput(f"source `{self.source.topic}`: {error}") from None

    def decode(self, record: Record, rules: Rules, now: float) -> Outcome:
        """A record's checked events and its faults. Raises only if the registry fails."""
        mapping, data = self._mapping, record.value
        try:
            if mapping and self._is_plain and data and data[0] == _BRACE and len(data) < MAX_VALUES:
                value = self._decode_json(data)
                if "batch" not in value:  # The usual case, which needs none of what follows.
                    events, reason = mapping.events(value, rules, now)
                    return events, [Fault(0, reason)] if reason else []
            if not record.value and isinstance(mapping, ProductMapping):
                return mapping.tombstone(self.key(record), rules, now), []
            if not mapping and not self._registry and (record.value or b"")[:1] != FRAME:
                return decode_events(record.value, rules, now)
            value = self.value(record, whole=not mapping)
            return self.map(value, rules, now, self.key(record) if self._reads_key else None)
        except UNCONVERTIBLE as error:
            return [], [Fault(0, undecodable(error))]

    def map(self, value: Any, rules: Rules, now: float, key: Any = None) -> Outcome:
        """The same for a decoded record, or for a list or a batch of them."""
        if self._format == "segment" and type(value) is dict and type(value.get("batch")) is list:
            value = value["batch"]
        values: Iterable[Any] = value if type(value) is list else (value,)
        if not self._mapping:
            return sift(values, rules, now)
        events: list[Event] = []
        faults: list[Fault] = []
        for place, value in enumerate(values):
            try:
                if type(value) is not dict:
                    raise InvalidInput(f"Expected `object`, got `{type(value).__name__}`")
                if key is not None:
                    value[KEY] = key
                value = snowplow.flatten(value) if self._format == "snowplow" else value
                own, reason = self._mapping.events(value, rules, now)
                events += own
            except UNCONVERTIBLE as error:
                reason = undecodable(error)
            if reason and len(faults) < MAX_FAULTS:
                faults.append(Fault(place, reason))
        return events, faults

    def value(self, record: Record, whole: bool = False) -> Any:
        """A record's value as dicts and lists: the `whole`, or at least what the mapping reads."""
        if not (data := record.value):
            raise InvalidInput("the record is empty")
        if len(data) > MAX_VALUES and (
            len(data) > MAX_RECORD_BYTES or data.count(b",") >= MAX_VALUES
        ):
            raise InvalidInput(
                f"the record has over {MAX_RECORD_BYTES} bytes or {MAX_VALUES} values"
            )
        if self._registry and (framed := self._registry.framed(record, "value")):
            return self._registry.decode(framed)
        if self._registry and self._format in ("avro", "protobuf"):
            raise InvalidInput("the record is not in Confluent's framing")
        if data.startswith(FRAME):  # JSON needs no schema, so the frame around it can be dropped.
            data = data[FRAME_BYTES:]
            if data.lstrip()[:1] not in (b"{", b"["):
                raise InvalidInput("the record seems to be Avro or Protobuf, which need `registry`")
        if self._format == "snowplow" and data.lstrip(b" ")[:1] not in (b"{", b"["):
            return snowplow.from_line(data)
        return decode_json(data) if whole else self._decode_json(data)

    def key(self, record: Record) -> Any:
        """A record's key: framed like a value, JSON in quotes or braces, or else text."""
        if not (data := record.key):
            return None
        if self._registry and (framed := self._registry.framed(record, "key")):
            return self._registry.decode(framed)
        if data[:1] in (b"{", b'"'):
            return decode_json(data)
        if data[0] < 9:
            raise InvalidInput("the record's key is neither text nor framed for a `registry`")
        return data.decode()
