"""Answers the `logins` topic, as one member of the group that shares it."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any

import msgspec
from kafka import errors

from toprecs.consumers.kafka.relay import Relay, is_awaited
from toprecs.consumers.logins import QueryConsumer, Reply
from toprecs.stream.kafka.assignor import ShardAssignor
from toprecs.stream.kafka.clients import POLL_MS, consumer
from toprecs.stream.kafka.compat import keep_membership
from toprecs.stream.kafka.reader import Poller
from toprecs.stream.kafka.sender import Sender
from toprecs.stream.kafka.settings import KafkaSettings, KafkaUnavailable
from toprecs.stream.logins import Refusal
from toprecs.stream.records import Record, Rejection

COMMIT_SECONDS = 0.2
JOIN_SECONDS = 45.0
"""A consumer that cannot join says nothing, so one that stays outside this long is replaced."""
DEFERRED_SECONDS = 60.0
"""The longest that costly logins put off a commit. Then the others wait for them."""
BUSY_POLL_MS = 5
LOGINS_A_BATCH = 200

Outcome = tuple[list[Reply], list[Rejection]]

_encode = msgspec.json.Encoder().encode


def respond(
    queries: QueryConsumer,
    relay: Relay | None,
    settings: KafkaSettings,
    wanted: Callable[[], bool],
    healthy: Callable[[], None],
) -> None:
    """Reply to logins for as long as that is `wanted`."""
    membership: dict[str, Any] = {
        "group_id": settings.group_id,
        "auto_offset_reset": "earliest",
        "max_poll_records": LOGINS_A_BATCH,
        "session_timeout_ms": int(settings.session_timeout * 1000),
        "heartbeat_interval_ms": int(min(1, settings.session_timeout / 3) * 1000),
    }
    if shard := settings.own_shard:
        membership["partition_assignment_strategy"] = [ShardAssignor(shard, settings.logins)]
    with (
        Sender(settings) as sender,
        consumer(settings, "logins", **membership) as client,
        closing(_Costly(queries)) as costly,
    ):
        sender.connect()
        client.subscribe([settings.logins])
        commit_at, member_at = None, time.monotonic()
        poller = Poller(client, settings)

        def reply(replies: list[Reply], rejected: list[Rejection]) -> None:
            if relay:
                replies, rejected = relay.pass_on(replies, rejected, sender)
            for each in replies:
                _send(sender, settings.recommendations, each)
            sender.publish(rejected)

        while wanted():
            records = poller.poll(settings.logins, BUSY_POLL_MS if costly.waiting else POLL_MS)
            set_aside = poller.take_set_aside()
            if records or set_aside:
                # 1. Reply, and wait for the acknowledgements.
                awaited = list(filter(is_awaited, records)) if relay else records
                replies, rejected = queries.handle(awaited, costly.add)
                reply(replies, rejected + set_aside)
                commit_at = commit_at or time.monotonic() + COMMIT_SECONDS
            is_overdue = bool(commit_at and time.monotonic() >= commit_at + DEFERRED_SECONDS)
            for outcome in costly.finished(wait=is_overdue or len(costly.waiting) > LOGINS_A_BATCH):
                reply(*outcome)
            # 2. Only then commit: a crash between the two repeats a reply, and loses none.
            if commit_at and time.monotonic() >= commit_at and not costly.waiting:
                client.commit_async()
                commit_at = None
            if keep_membership(client):
                member_at = time.monotonic()
                healthy()
            elif time.monotonic() > member_at + JOIN_SECONDS:
                raise KafkaUnavailable(f"cannot join the group {settings.group_id}")
        for outcome in costly.finished(wait=True):
            reply(*outcome)
        _commit_before_leaving(client)


class _Costly:
    """Answers costly logins on a thread of their own, so that the others overtake them."""

    def __init__(self, queries: QueryConsumer) -> None:
        self._queries, self._thread = queries, ThreadPoolExecutor(1, "toprecs-costly")
        self.waiting: deque[Future[Outcome]] = deque()

    def add(self, record: Record) -> None:
        self.waiting.append(self._thread.submit(self._queries.handle, [record], costly=True))

    def finished(self, *, wait: bool) -> Iterator[Outcome]:
        while self.waiting and (wait or self.waiting[0].done()):
            yield self.waiting.popleft().result()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)


def _send(sender: Sender, topic: str, reply: Reply) -> None:
    # Never without a key: a compacted topic would refuse that reply for ever.
    key, value = reply.user or str(reply.message.id), _encode(reply.message)
    if not sender.offer(topic, key, value):
        reason = f"the reply's {len(value)} bytes are too many for {topic}; ask for a smaller k"
        sender.send(topic, key, _encode(Refusal(reply.message.id, reason)))


def _commit_before_leaving(client: Any) -> None:
    with suppress(errors.KafkaError):  # Then the next member repeats a few replies.
        client.commit(timeout_ms=2000)
