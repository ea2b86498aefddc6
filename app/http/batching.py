"""Takes blocking work off the event loop, at the price of one thread hop for a whole batch."""

import asyncio
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from toprecs.stream.errors import ToprecsError

MAX_WAITING = 2048
MAX_DELAY = 5.0
SMALL_BATCH = 16

Job = TypeVar("Job")
Result = TypeVar("Result")


class Overloaded(ToprecsError):
    """The job was not taken, and may be sent again."""

    def __init__(self) -> None:
        super().__init__("the service is overloaded; try again shortly")


class Batcher(Generic[Job, Result]):
    """Gives `work`, on one thread, the jobs that arrived while it was busy.

    So a lone job starts at once, and under load many share one hop, one disk sync or one wait
    for Kafka. `work` returns a result or an exception for each job; if it raises, they all fail.
    """

    def __init__(self, work: Callable[[list[Job]], Sequence[Result | Exception]]) -> None:
        self._work = work
        self._thread = ThreadPoolExecutor(1, "toprecs-http")
        self._lock = threading.Lock()
        self._waiting: list[tuple[Job, asyncio.Future[Result], float]] = []
        self._draining = False

    def __call__(self, job: Job) -> asyncio.Future[Result]:
        loop, now, waiting = asyncio.get_running_loop(), time.monotonic(), self._waiting
        with self._lock:
            if waiting and (len(waiting) >= MAX_WAITING or now - waiting[0][2] > MAX_DELAY):
                raise Overloaded
            waiting.append((job, future := loop.create_future(), now))
            if not self._draining:
                self._draining = True
                self._thread.submit(self._drain, loop)
        return future

    def _drain(self, loop: asyncio.AbstractEventLoop) -> None:
        while batch := self._take():
            jobs, futures, _ = zip(*batch, strict=True)
            try:
                outcomes = self._work(list(jobs))
            except Exception as error:
                outcomes = [error] * len(jobs)
            loop.call_soon_threadsafe(_settle, futures, outcomes)

    def _take(self) -> list[tuple[Job, asyncio.Future[Result], float]]:
        """Half of a long queue, so that the loop sends one batch's replies during the next."""
        with self._lock:
            batch = self._waiting[: max(SMALL_BATCH, len(self._waiting) // 2)]
            del self._waiting[: len(batch)]
            self._draining = bool(batch)
        return batch


def _settle(
    futures: Sequence[asyncio.Future[Result]], outcomes: Sequence[Result | Exception]
) -> None:
    for future, outcome in zip(futures, outcomes, strict=True):
        if future.cancelled():
            continue
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)


def in_turn() -> Batcher[Callable[[], Any], Any]:
    """Makes calls that share nothing but a thread and a bounded queue."""
    return Batcher(call_each)


def call_each(calls: list[Callable[[], Result]]) -> list[Result | Exception]:
    """Each call's result, or what it raised."""
    outcomes: list[Result | Exception] = []
    for call in calls:
        try:
            outcomes.append(call())
        except Exception as error:
            outcomes.append(error)
    return outcomes
