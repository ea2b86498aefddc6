"""`peek`: what a topic's records look like, what they would become, and a mapping to start from."""

import time
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import click
import msgspec

from toprecs.cli.options import command
from toprecs.output import counted, say
from toprecs.settings import Settings
from toprecs.stream.actions import Actions
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import ANY_SCALE, Rules
from toprecs.stream.kafka.decoding import registry_of
from toprecs.stream.kafka.settings import KafkaSettings
from toprecs.stream.records import Record
from toprecs.stream.sources.decoder import SourceDecoder
from toprecs.stream.sources.settings import SourceSettings
from toprecs.stream.sources.suggest import as_toml, suggest
from toprecs.stream.values import UNCONVERTIBLE, plain

SAMPLE = 1000
SHOWN_CHARACTERS = 600


@command("kafka.servers")
@click.argument("topic")
@click.option("--count", type=click.IntRange(0), default=3, help="How many records to show.")
@click.option("--registry", metavar="URL", help="The schema registry, for Avro or Protobuf.")
def peek(settings: Settings, topic: str, count: int, registry: str | None) -> None:
    """Show a topic's latest records, the events that they become, and a mapping.

    The mapping is the topic's own in the settings, or else a suggestion. With no --kafka, TOPIC
    may be a file. Nothing is changed.
    """
    kafka, rules = settings.kafka, Rules(settings.scale or ANY_SCALE, Actions(settings.actions))
    is_file = not kafka.servers and Path(topic).is_file()
    records = _of_file(Path(topic)) if is_file else _of_topic(topic, kafka)
    if not records:
        raise InvalidInput(f"{topic} holds no record")
    source = next((source for source in kafka.sources if source.topic == topic), None)
    lines: list[str] = []
    if not source:
        table = {"topic": "mine" if is_file else topic}
        if registry:
            table["registry"] = registry
        source, lines = _suggested(table, records, settings)
    decoder = SourceDecoder(source, registry_of(source, kafka))
    decoder.check_actions(rules)
    outcomes = [decoder.decode(record, rules, time.time()) for record in records]
    # Records with events come first, since most of a clickstream may be of other things.
    places = sorted(range(len(records)), key=lambda place: (not outcomes[place][0], -place))
    for place in sorted(places[:count]):
        record, (events, faults) = records[place], outcomes[place]
        origin = f"{record.topic} " if is_file else f"{topic}/{record.partition}/"
        say(f"{origin}{record.offset}", bold=True)
        say(f"  {_shown(record, decoder)}")
        for event in events[:10]:
            say(f"  -> {msgspec.json.encode(event).decode()}")
        for fault in faults[:3]:
            say(f"  -> rejected: {fault.reason}")
        if not (events or faults):
            say("  -> skipped")
    reasons = [faults[0].reason for _, faults in outcomes if faults]
    say(
        f"Of {counted(len(records), 'record')}: "
        f"{counted(sum(len(events) for events, _ in outcomes), 'event')}, "
        f"{outcomes.count(([], [])):,} skipped, {len(reasons):,} rejected"
        + (f", such as: {reasons[0]}" if reasons else ".")
    )
    for line in lines:
        say(line)


def _suggested(
    table: dict[str, Any], records: list[Record], settings: Settings
) -> tuple[SourceSettings, list[str]]:
    """A source for these records, and the lines that propose it."""
    tabs = any((record.value or b"").count(b"\t") >= 100 for record in records)
    bare = msgspec.convert(table | {"format": "snowplow" if tabs else "json"}, SourceSettings)
    registry = registry_of(bare, settings.kafka)
    decoder = SourceDecoder(bare, registry)
    values = []
    for record in records:
        with suppress(*UNCONVERTIBLE):
            values.append(decoder.value(record, whole=True))
            if registry and "format" not in table and (framed := registry.framed(record, "value")):
                table["format"] = registry.format_of(framed)
    mapping, unlisted = suggest(values, Actions(settings.actions))
    table = {"topic": bare.topic, "format": table.get("format", "json")} | table | mapping
    try:
        source, remarks = msgspec.convert(table, SourceSettings), []
    except msgspec.ValidationError as error:
        source, remarks = bare, [f"# Still to do: {error}"]
    if not mapping:
        remarks.append("# No field was recognised. Add `fields`, with a user and an item.")
    if unlisted:
        remarks.append(f"# Also seen, and skipped unless listed: {', '.join(unlisted)}")
    shown = table | ({"registry": bare.registry_address} if bare.registry else {})
    return source, [
        "",
        "# A suggestion. Check it before use.",
        *as_toml(shown).split("\n"),
        *remarks,
    ]


def _shown(record: Record, decoder: SourceDecoder) -> str:
    text = (record.value or b"(a tombstone)")[: 4 * SHOWN_CHARACTERS].decode(errors="replace")
    with suppress(*UNCONVERTIBLE):
        text = msgspec.json.encode(plain(decoder.value(record, whole=True))).decode()
    return text[:SHOWN_CHARACTERS] + "..." * (len(text) > SHOWN_CHARACTERS)


def _of_topic(name: str, kafka: KafkaSettings) -> list[Record]:
    from toprecs.stream.kafka.cluster import open_cluster
    from toprecs.stream.kafka.reader import open_reader

    with open_cluster(kafka, "read_committed") as cluster:
        if not (topic := cluster.describe(name)):
            raise InvalidInput(f"there is no topic {name}")
        starts, ends = cluster.starts(topic), cluster.ends(topic)
    filled = [partition for partition, end in ends.items() if end > starts[partition]][:20]
    with open_reader(kafka) as reader:
        spans = (
            reader.span(p, max(starts[p], ends[p] - SAMPLE // len(filled)), ends[p]) for p in filled
        )
        records = [record for span in spans for record in span]
    return sorted(records, key=lambda record: record.timestamp)


def _of_file(path: Path) -> list[Record]:
    from toprecs.stream.files.nested import records_in

    return list(islice(records_in(path), SAMPLE))
