"""Events on their way from the shard that read them to the shards that need them.

Each travels with the time at which its own record arrived. So however often replicas and restarts
pass it on, it is the same event, and counts once.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import msgspec
from msgspec import Struct

from toprecs.stream.clock import Clock
from toprecs.stream.events import (
    CLOCK_SKEW,
    Blend,
    Describe,
    Event,
    Fault,
    Rate,
    Rules,
    Trust,
    Unrate,
)
from toprecs.stream.parse import check, seconds
from toprecs.stream.shards import Shard, shard_of
from toprecs.stream.values import UNCONVERTIBLE, undecodable

KEY, OPENING = b"toprecs-passed", b'{"type":"passed"'
"""A passed-on record has this key, and its value starts so. A passed-on login has such a header."""
_WRAPPING_BYTES = 512

Origin = tuple[str, int] | None
"""The topic and partition where events were read; None for copies of a visitor's."""
Arrived = tuple[Event, float]
Outbox = defaultdict[tuple[int, Origin], list[Arrived]]
"""By the shard that they are for, and their origin."""


class Passed(Struct, tag_field="type", tag="passed"):
    shards: int
    origin: Origin
    events: list[Arrived]


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Passed).decode


class Router:
    """`room` is the most bytes that a record's value may have."""

    def __init__(self, shard: Shard, room: int) -> None:
        self.shard, self._room = shard, room
        self._others = [number for number in range(shard.shards) if number != shard.number]

    def route(
        self, events: list[Event], arrivals: list[float], origin: Origin, outbox: Outbox
    ) -> tuple[list[Arrived], list[Fault]]:
        """Put in the outbox what others need of a record, and return this shard's own part."""
        own: list[Arrived] = []
        faults = []
        for arrived in zip(events, arrivals, strict=True):
            event = arrived[0]
            if isinstance(event, (Rate, Unrate, Trust)):
                number = shard_of(event.user, self.shard.shards)
                (own if number == self.shard.number else outbox[number, origin]).append(arrived)
                continue
            if isinstance(event, Describe) and len(_encode(event)) > self._room - _WRAPPING_BYTES:
                reason = f"`{event.item}` is too large to pass on in {self._room} bytes"
                faults.append(Fault(0, reason))
                continue
            own.append(arrived)
            for number in () if isinstance(event, Blend) else self._others:
                outbox[number, origin].append(arrived)
        return own, faults

    def records(self, outbox: Outbox) -> Iterator[tuple[int, bytes]]:
        """Partitions of `ratings` and their values. Every shard reads the one with its number."""
        from toprecs.stream.kafka.sender import values  # kafka-python is slow to import.

        for (number, origin), events in outbox.items():
            for value in values(events, self._room, partial(self._wrapped, origin)):
                yield number, value

    def unwrap(
        self, value: bytes, rules: Rules, now: float, clocks: dict[tuple[str, int], Clock]
    ) -> tuple[list[Arrived], list[Fault]]:
        """The checked events of a passed-on record. `clocks` notes how far its origin has come."""
        try:
            passed = _decode(value)
        except UNCONVERTIBLE as error:
            return [], [Fault(0, undecodable(error))]
        if passed.shards != self.shard.shards:  # These shards pass the same events on anew.
            return [], []
        own, faults = [], []
        clock = clocks[passed.origin] if passed.origin else Clock()
        for event, arrival in passed.events:
            try:
                arrival = seconds(arrival, now + CLOCK_SKEW)
                own.append((check(event, rules, arrival), arrival))
            except UNCONVERTIBLE as error:
                faults = [Fault(0, undecodable(error))]
                continue
            if arrival > clock.last:
                clock.last = arrival
            elif event.time and isinstance(event, (Describe, Trust)):
                # Between equal times the one applied last wins, and a repeat must not.
                event.time = math.nextafter(event.time, 0)
        return own, faults

    def _wrapped(self, origin: Origin, events: Sequence[Arrived]) -> bytes:
        return _encode(Passed(self.shard.shards, origin, list(events)))
