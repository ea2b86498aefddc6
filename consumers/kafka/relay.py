"""A login's way to its user's shard, and for an HTTP request the answer's way back."""

import random
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from toprecs.consumers.logins import Reply
from toprecs.consumers.lookup import Lookup
from toprecs.stream.errors import InvalidInput, ToprecsError
from toprecs.stream.events import Rate, Text
from toprecs.stream.kafka.batches import header
from toprecs.stream.kafka.cluster import Topic, open_cluster
from toprecs.stream.kafka.passing import KEY
from toprecs.stream.kafka.reader import LostPlace, open_reader
from toprecs.stream.kafka.sender import Sender
from toprecs.stream.kafka.settings import KafkaSettings, KafkaUnavailable
from toprecs.stream.logins import Answer, Login, Refusal, decode_login
from toprecs.stream.records import Record, Rejection
from toprecs.stream.shards import OtherShard, Shard
from toprecs.stream.values import UNCONVERTIBLE, UNDECODABLE

MAX_HOPS = 4
"""Shards that disagree on a merge for a moment could otherwise pass a login to and fro."""
MAX_WAITING = 2048
ABANDONED_SECONDS = 600.0
_TOO_LARGE = "the login is too large to pass on to its user's shard"

_encode = msgspec.json.Encoder().encode


class Caller(Struct):
    """Who waits in a shard, for an answer or for the user's `history`."""

    shard: int
    key: Text
    history: bool = False


class Route(Struct, omit_defaults=True):
    """The header of a passed-on login, which was first sent for `user`."""

    user: Text | None = None
    hops: int = 0
    caller: Caller | None = None


class Outcome(Struct, omit_defaults=True):
    """The object of the `relayed` topic."""

    answer: Answer | None = None
    history: list[Rate] | None = None
    error: str | None = None
    is_invalid: bool = False


class Relay:
    """`partitions` tells how many `logins` has. Any thread may call `ask`."""

    def __init__(
        self,
        lookup: Lookup,
        settings: KafkaSettings,
        shard: Shard,
        partitions: Callable[[], int],
    ) -> None:
        self.is_listening = False
        self._lookup, self._settings, self._shard = lookup, settings, shard
        self._partitions = partitions
        self._waiting: dict[str, Future[Any]] = {}
        self._sender, self._sending = Sender(settings), ThreadPoolExecutor(1, "toprecs-relay")
        self._latest: Future[Any] | None = None

    def pass_on(
        self, replies: list[Reply], rejected: list[Rejection], sender: Sender
    ) -> tuple[list[Reply], list[Rejection]]:
        """Queue what is for other instances, and return what is for the application."""
        own, by_http = [], set()
        for reply in replies:
            record, route = reply.record, _route_of(reply.record)
            route.user = route.user or reply.user
            if isinstance(reply.error, OtherShard) and route.hops < MAX_HOPS:
                if self._forward(decode_login(record.value), route, reply.error, sender):
                    continue
                reply = reply._replace(message=Refusal(reply.message.id, _TOO_LARGE))
            if isinstance(reply.message, Answer):
                reply.message.user = route.user
            if route.caller:
                self._return(reply, route.caller, sender)
                by_http.add((record.partition, record.offset))
            else:
                own.append(reply._replace(user=route.user))
        return own, [bad for bad in rejected if (bad.partition, bad.offset) not in by_http]

    def ask(self, login: Login, other: OtherShard, history: bool) -> Future[Any]:
        """The answer, or the user's history. Cancel it when it has taken too long."""
        if not self.is_listening or len(self._waiting) >= MAX_WAITING:
            raise KafkaUnavailable(f"that user is in {other.shard}, which cannot be asked just now")
        caller = Caller(self._shard.number, uuid.uuid4().hex, history)
        future: Future[Any] = Future()
        self._latest = self._waiting[caller.key] = future
        future.add_done_callback(lambda _: self._waiting.pop(caller.key))
        self._sending.submit(self._send, login, Route(login.user, 0, caller), other, future)
        return future

    def listen(self, wanted: Callable[[], bool], healthy: Callable[[], None]) -> None:
        """Give callers their outcomes, for as long as that is `wanted`."""
        with open_cluster(self._settings) as cluster:
            end = cluster.ends(Topic(self._settings.relayed, None, [self._shard.number]))
        with open_reader(self._settings) as reader, suppress(LostPlace):
            reader.seek(end)
            self.is_listening = True
            try:
                while wanted():
                    for record in reader.read():
                        if future := self._waiting.get((record.key or b"").decode("latin-1")):
                            _settle(future, record.value or b"")
                    healthy()
            finally:
                self.is_listening = False

    def close(self) -> None:
        self._sending.shutdown(cancel_futures=True)
        self._sender.close()

    def _send(self, login: Login, route: Route, other: OtherShard, future: Future[Any]) -> None:
        try:
            if not future.done() and not self._forward(login, route, other, self._sender):
                raise InvalidInput(_TOO_LARGE)
            if future is self._latest:  # So a burst shares one wait for Kafka.
                self._sender.flush()
        except ToprecsError as error:
            with suppress(InvalidStateError):
                future.set_exception(error)

    def _forward(self, login: Login, route: Route, other: OtherShard, sender: Sender) -> bool:
        """It names the owner, since their shard may not have read of the merge yet."""
        value = _encode(replace(login, user=other.owner))
        headers = [(KEY.decode(), _encode(replace(route, hops=route.hops + 1)))]
        partition = random.randrange(other.shard.number, self._partitions(), other.shard.shards)
        return sender.offer(self._settings.logins, other.owner, value, partition, headers)

    def _return(self, reply: Reply, caller: Caller, sender: Sender) -> None:
        if isinstance(reply.message, Refusal):
            is_invalid = isinstance(reply.error, InvalidInput)
            outcome = Outcome(error=reply.message.error, is_invalid=is_invalid)
        elif caller.history:
            outcome = Outcome(history=self._lookup.profile(reply.user or ""))
        else:
            outcome = Outcome(reply.message)
        topic, partition = self._settings.relayed, caller.shard % self._shard.shards
        if not sender.offer(topic, caller.key, _encode(outcome), partition):
            outcome = Outcome(error=f"the reply is too large for {topic}", is_invalid=True)
            sender.send(topic, caller.key, _encode(outcome), partition)


def is_awaited(record: Record) -> bool:
    """False for an HTTP request that waited through an outage, whose caller has long gone."""
    is_old = record.timestamp < (time.time() - ABANDONED_SECONDS) * 1000
    return not (is_old and _route_of(record).caller)


def _route_of(record: Record) -> Route:
    with suppress(IndexError, *UNCONVERTIBLE):
        if value := header(record.headers, KEY):
            return msgspec.json.decode(value, type=Route)
    return Route()


def _settle(future: Future[Any], value: bytes) -> None:
    with suppress(InvalidStateError, *UNDECODABLE):  # Its caller may just have given up.
        outcome = msgspec.json.decode(value, type=Outcome)
        if outcome.error is None:
            future.set_result(outcome.answer if outcome.history is None else outcome.history)
        else:
            kind = InvalidInput if outcome.is_invalid else ToprecsError
            future.set_exception(kind(outcome.error))
