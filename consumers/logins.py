"""A login's way: decode, wait until fresh, answer, reply."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from operator import not_
from typing import NamedTuple

import msgspec
from msgspec import Struct

from toprecs.consumers.engine import Engine
from toprecs.consumers.metrics import Stats
from toprecs.stream.errors import InvalidInput, ToprecsError
from toprecs.stream.events import MAX_RECORD_BYTES, Fault, Id
from toprecs.stream.logins import Answer, Login, Refusal, decode_login
from toprecs.stream.records import Record, Rejection, rejections
from toprecs.stream.shards import OtherShard
from toprecs.stream.values import UNDECODABLE

log = logging.getLogger(__name__)

_HUGE_BYTES = 2**19
Asked = Login | bytes
"""A login, or the JSON of one so huge that only `Engine.answer_costly` may decode it."""


def asked_in(record: bytes) -> Asked:
    return bytes(record) if _HUGE_BYTES < len(record) <= MAX_RECORD_BYTES else decode_login(record)


class Reply(NamedTuple):
    """What goes to the `recommendations` topic, the user whom it is keyed by, and its login."""

    user: str | None
    message: Answer | Refusal
    record: Record
    error: ToprecsError | None = None


class _Sender(Struct):
    """Enough of a bad login for its refusal to find the way back."""

    id: Id | None = None
    user: msgspec.Raw = msgspec.Raw(b"null")


@dataclass
class QueryConsumer:
    """Takes logins: checked ones, or records of the `logins` topic from a broker or from memory."""

    engine: Engine
    stats: Stats
    wait_until_fresh: Callable[[float], bool] | None = None
    login_ttl: float | None = None

    def handle(
        self,
        records: Sequence[Record],
        defer: Callable[[Record], None] | None = None,
        costly: bool = False,
    ) -> tuple[list[Reply], list[Rejection]]:
        """One reply for each record, in order, and a rejection for each that was at fault.

        With `defer`, the costly logins go there instead, to come back as `costly`.
        """
        logins = list(map(self._decode, records))
        if defer:
            are_costly = self.are_costly(logins)
            for record in compress(records, are_costly):
                defer(record)
            are_quick = list(map(not_, are_costly))
            records, logins = list(compress(records, are_quick)), list(compress(logins, are_quick))
        outcomes = self.answer_all(logins, max(map(_age, records), default=0.0), costly)
        replies, rejected = [], []
        for record, outcome in zip(records, outcomes, strict=True):
            if isinstance(outcome, Answer):
                replies.append(Reply(outcome.user, outcome, record))
                continue
            replies.append(_refusal(record, outcome))
            if isinstance(outcome, InvalidInput):
                rejected += rejections(record, [Fault(0, str(outcome))])
        self.stats.reject_all(rejected)
        return replies, rejected

    def answer_all(
        self, logins: Sequence[Asked | ToprecsError], queued: float = 0.0, costly: bool = False
    ) -> list[Answer | ToprecsError]:
        """Each login's answer or error, after one wait for ingest. Errors given pass through."""
        started = time.perf_counter()
        fresh = True
        if self.wait_until_fresh and not all(isinstance(each, ToprecsError) for each in logins):
            fresh = self.wait_until_fresh(queued)
        outcomes = [
            login if isinstance(login, ToprecsError) else self._answer(login, fresh, costly)
            for login in logins
        ]
        own = [outcome for outcome in outcomes if type(outcome) is not OtherShard]
        self.stats.replied(own, time.perf_counter() - started)
        return outcomes

    def are_costly(self, logins: Sequence[Asked | ToprecsError]) -> list[bool]:
        """Whether each should be answered apart. If one cannot be answered, answering says why."""
        decoded, found = [one for one in logins if isinstance(one, Login)], iter(list[bool]())
        with suppress(ToprecsError):
            found = iter(self.engine.costs.are_costly(decoded))
        return [
            next(found, False) if isinstance(one, Login) else isinstance(one, bytes)
            for one in logins
        ]

    def _decode(self, record: Record) -> Asked | ToprecsError:
        if self.login_ttl is not None and _age(record) > self.login_ttl:
            return ToprecsError("expired")
        try:
            return asked_in(record.value or b"")
        except InvalidInput as error:
            return error

    def _answer(self, login: Asked, fresh: bool, costly: bool) -> Answer | ToprecsError:
        try:
            if costly or isinstance(login, bytes):
                answer = self.engine.answer_costly(login)
            else:
                answer = self.engine.answer(login)
        except ToprecsError as error:
            return error
        except MemoryError:
            raise
        except Exception:
            # Left uncommitted, this login would bring down each instance that took it next.
            log.exception("a login could not be answered")
            return ToprecsError("internal error; see the service's log")
        answer.fresh = fresh
        return answer


def _age(record: Record) -> float:
    """Seconds since it was sent. A record stamped -1 has no timestamp."""
    return time.time() - record.timestamp / 1000 if record.timestamp >= 0 else 0.0


def _refusal(record: Record, error: ToprecsError) -> Reply:
    sender, user = _Sender(), None
    with suppress(*UNDECODABLE):
        sender = msgspec.json.decode(record.value or b"", type=_Sender)
        user = str(msgspec.json.decode(sender.user, type=Id))
    return Reply(user, Refusal(sender.id, str(error)), record, error)
