"""Converts between a store's positions, one a topic, and a reader's offsets, one a partition."""

from msgspec.structs import replace

from toprecs.state.store.log import Position
from toprecs.stream.kafka.cluster import Offsets
from toprecs.stream.kafka.reader import Reader


def offsets_of(positions: list[Position]) -> Offsets:
    return {(p.topic, number): offset for p in positions for number, offset in p.offsets.items()}


def epochs_of(positions: list[Position]) -> Offsets:
    return {(p.topic, number): epoch for p in positions for number, epoch in p.epochs.items()}


def advanced(positions: list[Position], reader: Reader) -> list[Position]:
    """The positions, moved to where the reader stands."""
    return [
        replace(
            position,
            offsets=position.offsets | in_topic(reader.offsets, position.topic),
            epochs=position.epochs | in_topic(reader.epochs, position.topic),
        )
        for position in positions
    ]


def in_topic(offsets: Offsets, name: str) -> dict[int, int]:
    return {number: offset for (topic, number), offset in offsets.items() if topic == name}
