"""Takes blocking work off the event loop, at the price of one thread hop for a whole batch."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from toprecs.stream.errors import ToprecsError

MAX_WAITING = 2048
MAX_DELAY = 5.0

Job = TypeVar("Job")
Result = TypeVar("Result")


class Overloaded(ToprecsError):
    """The job was not taken, and may be sent again."""

    def __init__(self) -> None:
        super().__init__("the service is overloaded; try again shortly")


class Batcher(Generic[Job, Result]):
    """Gives `work`, on one thread, all the jobs that arrived while it was busy.

    So a lone job starts at once, and under load many share one hop, one disk sync or one wait
    for Kafka. `work` returns a result or an exception for each job; if it raises, they all fail.
    """

    def __init__(self, work: Callable[[list[Job]], Sequence[Result | Exception]]) -> None:
        self._work = work
        self._thread = ThreadPoolExecutor(1, "toprecs-http")
        self._waiting: list[tuple[Job, asyncio.Future[Result]]] = []
        self._waiting_since = 0.0
        self._draining: asyncio.Task[None] | None = None

    def __call__(self, job: Job) -> asyncio.Future[Result]:
        now = time.monotonic()
        if not self._waiting:
            self._waiting_since = now
        if len(self._waiting) >= MAX_WAITING or now - self._waiting_since > MAX_DELAY:
            raise Overloaded
        future: asyncio.Future[Result] = asyncio.Future()
        self._waiting.append((job, future))
        self._draining = self._draining or asyncio.create_task(self._drain())
        return future

    async def _drain(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting:
            batch, self._waiting = self._waiting, []
            jobs = [job for job, _ in batch]
            try:
                outcomes = await loop.run_in_executor(self._thread, self._work, jobs)
            except Exception as error:
                outcomes = [error] * len(batch)
            for (_, future), outcome in zip(batch, outcomes, strict=True):
                if future.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)
        self._draining = None


def call_each(calls: list[Callable[[], Result]]) -> list[Result | Exception]:
    """The `work` for jobs that have nothing to share but a thread and a bounded queue."""
    outcomes: list[Result | Exception] = []
    for call in calls:
        try:
            outcomes.append(call())
        except Exception as error:
            outcomes.append(error)
    return outcomes
