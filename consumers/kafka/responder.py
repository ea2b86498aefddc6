"""Answers the `logins` topic, as one member of the group that shares it."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from kafka import errors

from toprecs.consumers.logins import QueryConsumer, Reply
from toprecs.stream.kafka.clients import consumer
from toprecs.stream.kafka.compat import keep_membership
from toprecs.stream.kafka.reader import Poller
from toprecs.stream.kafka.sender import Sender
from toprecs.stream.kafka.settings import KafkaRefused, KafkaSettings, KafkaUnavailable
from toprecs.stream.logins import Refusal

COMMIT_SECONDS = 0.2
JOIN_SECONDS = 45.0
"""A consumer that cannot join says nothing, so one that stays outside this long is replaced."""
LOGINS_A_BATCH = 200
SURELY_FITS_BYTES = 2**16

_encode = msgspec.json.Encoder().encode


def respond(
    queries: QueryConsumer,
    settings: KafkaSettings,
    wanted: Callable[[], bool],
    healthy: Callable[[], None],
) -> None:
    """Reply to logins for as long as that is `wanted`."""
    membership = {
        "group_id": settings.group_id,
        "auto_offset_reset": "earliest",
        "max_poll_records": LOGINS_A_BATCH,
        "session_timeout_ms": int(settings.session_timeout * 1000),
        "heartbeat_interval_ms": int(min(1, settings.session_timeout / 3) * 1000),
    }
    with Sender(settings) as sender, consumer(settings, "logins", **membership) as client:
        sender.connect()
        client.subscribe([settings.logins])
        commit_at, member_at = None, time.monotonic()
        poller = Poller(client, settings)
        while wanted():
            records, set_aside = poller.poll(settings.logins), poller.take_set_aside()
            if records or set_aside:
                # 1. Reply, and wait for the acknowledgements.
                replies, rejected = queries.handle(records)
                for reply in replies:
                    _send(sender, settings.recommendations, reply)
                sender.publish(rejected + set_aside)
                commit_at = commit_at or time.monotonic() + COMMIT_SECONDS
            # 2. Only then commit: a crash between the two repeats a reply, and loses none.
            if commit_at and time.monotonic() >= commit_at:
                client.commit_async()
                commit_at = None
            if keep_membership(client):
                member_at = time.monotonic()
                healthy()
            elif time.monotonic() > member_at + JOIN_SECONDS:
                raise KafkaUnavailable(f"cannot join the group {settings.group_id}")
        _commit_before_leaving(client)


def _send(sender: Sender, topic: str, reply: Reply) -> None:
    # Never without a key: a compacted topic would refuse that reply for ever.
    key, value = reply.user or str(reply.message.id), _encode(reply.message)
    if len(value) <= SURELY_FITS_BYTES:
        sender.send(topic, key, value)
        return
    # It goes alone, so that the topic's limit costs only this reply.
    sender.flush()
    try:
        sender.send(topic, key, value)
        sender.flush()
    except KafkaRefused as error:
        if not isinstance(error.__cause__, errors.MessageSizeTooLargeError):
            raise
        reason = f"the reply's {len(value)} bytes are too many for {topic}; ask for a smaller k"
        sender.send(topic, key, _encode(Refusal(reply.message.id, reason)))


def _commit_before_leaving(client: Any) -> None:
    with suppress(errors.KafkaError):  # Then the next member repeats a few replies.
        client.commit(timeout_ms=2000)
