"""How requests reach the service: logins and writes in batches, off the event loop."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from starlette.concurrency import run_in_threadpool

from toprecs.consumers.logins import Asked
from toprecs.consumers.service import Service
from toprecs.http.batching import Batcher, call_each
from toprecs.stream.errors import InvalidInput, ToprecsError
from toprecs.stream.events import Event
from toprecs.stream.logins import Answer, Login, decode_login
from toprecs.stream.shards import OtherShard

Receipt = TypeVar("Receipt")
Queued = tuple[Asked, float]  # with the time of its arrival


class Logins:
    """Costly logins have a queue of their own, since they would hold up all those behind them."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._quick = Batcher(self._answer_quick)
        self._costly = Batcher(partial(self._answer_all, costly=True))

    async def answer(self, login: Asked) -> Answer:
        job = login, time.monotonic()
        try:
            answer = await self._quick(job)
            return await self._costly(job) if answer is None else answer
        except OtherShard as other:
            if isinstance(login, bytes):
                login = await run_in_threadpool(decode_login, login)
            theirs: Answer = await relayed(self._service, login, other)
            return theirs

    def _answer_quick(self, jobs: list[Queued]) -> list[Answer | ToprecsError | None]:
        """None for a costly login."""
        are_costly = self._service.queries.are_costly([login for login, _ in jobs])
        quick = [job for job, is_costly in zip(jobs, are_costly, strict=True) if not is_costly]
        answers = iter(self._answer_all(quick) if quick else ())
        return [None if is_costly else next(answers) for is_costly in are_costly]

    def _answer_all(self, jobs: list[Queued], costly: bool = False) -> list[Answer | ToprecsError]:
        logins, arrivals = zip(*jobs, strict=True)
        return self._service.answer_all(logins, time.monotonic() - arrivals[0], costly)


async def relayed(service: Service, login: Login, other: OtherShard, history: bool = False) -> Any:
    """Another shard's answer, or its user's `history`. This instance's own logins go on."""
    try:
        async with asyncio.timeout(service.relay_wait):
            return await asyncio.wrap_future(service.relay(login, other, history))
    except TimeoutError:
        raise ToprecsError(f"that user is in {other.shard}, which has not answered") from None


class Writes(Generic[Receipt]):
    """One durable write for all the requests that wait. A bad one costs only itself.

    `write` takes a call that checks a request, and gives its events and its receipt.
    """

    def __init__(self, service: Service) -> None:
        self._service = service
        self.write = Batcher(self._write_all)

    def _write_all(
        self, checks: list[Callable[[], tuple[list[Event], Receipt]]]
    ) -> list[Receipt | Exception]:
        checked = call_each(checks)
        if events := [event for each in checked if isinstance(each, tuple) for event in each[0]]:
            try:
                self._service.submit(events)
            except InvalidInput:  # Such as an event too large for Kafka: find whose.
                return call_each([partial(self._write_alone, each) for each in checked])
        return [each[1] if isinstance(each, tuple) else each for each in checked]

    def _write_alone(self, checked: tuple[list[Event], Receipt] | Exception) -> Receipt:
        if isinstance(checked, Exception):
            raise checked
        self._service.submit(checked[0])
        return checked[1]
