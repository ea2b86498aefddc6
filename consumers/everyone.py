"""Every user's list, as Arrow record batches, from all cores."""

import gc
import os
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import filterfalse
from typing import IO, Any

import numpy as np
import pyarrow as pa
from msgspec.structs import astuple, replace

from toprecs.consumers.engine import Engine
from toprecs.consumers.forks import CAN_FORK, forked
from toprecs.stream.errors import InvalidInput, ToprecsError
from toprecs.stream.logins import Login, convert_login

_HIT = pa.struct(  # in the order of `Hit`'s fields
    {
        "item": pa.string(),
        "score": pa.float64(),
        "because": pa.list_(pa.string()),
        "source": pa.string(),
        "title": pa.string(),
        "reason": pa.string(),
    }
)
SCHEMA = pa.schema([("user", pa.string()), ("rank", pa.int32()), *_HIT])
_VARIANT = pa.field("variant", pa.string())
_ROWS = 4096  # in a batch

Job = Callable[[], pa.RecordBatch]


def every_list(
    engine: Engine, options: dict[str, Any], cores: int | None = None
) -> Generator[pa.RecordBatch, None, None]:
    """A row for each hit, by user and then by rank. The first batch is empty, and checks options.

    The users are those with an event that counts. On Linux, forked workers share the work.
    """
    if "user" in options:
        raise InvalidInput("every user gets a list, so there is no `user` to give")
    if cores is not None and not (isinstance(cores, int) and cores > 0):
        raise InvalidInput(f"`cores` is a whole number from 1, and not {cores!r}")
    login = convert_login(options | {"user": "anyone"})
    with ExitStack() as workers:
        with engine.frozen():  # So every worker gets the same moment's memory.
            users = engine.lookup.users()
            size = max(_ROWS // (login.k or 10), 1)
            parts = (users[start : start + size] for start in range(0, len(users), size))
            jobs: list[Job] = [partial(_lists, engine, login, part) for part in parts]
            # This also builds and compiles, once, what the workers would each need.
            strangers = filterfalse(engine.lookup.elsewhere, map(str, range(2**31)))
            empty = _lists(engine, login, users[:1] or [next(strangers)]).slice(0, 0)
            count = _worker_count(cores, len(jobs))
            shares = (partial(_work, jobs[n::count], empty.schema) for n in range(count))
            pipes = [workers.enter_context(forked(share)) for share in shares]
        yield empty
        yield from _in_turn(pipes, len(jobs)) if pipes else (job() for job in jobs)


@contextmanager
def _without_collections() -> Iterator[None]:
    """A batch's hits are all freed at its end. Collecting meanwhile would add half to its cost."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collections()
def _lists(engine: Engine, login: Login, users: list[str]) -> pa.RecordBatch:
    answers = [engine.answer(replace(login, user=user)) for user in users]
    hits = pa.array([astuple(hit) for answer in answers for hit in answer.items], _HIT)
    lengths = np.array([len(answer.items) for answer in answers])
    owners = np.repeat(np.arange(len(users)), lengths)
    ranks = np.arange(len(hits)) - (lengths.cumsum() - lengths)[owners] + login.offset + 1
    columns = [pa.array(users, pa.string()).take(owners), ranks, *hits.flatten()]
    if login.shelf is None:
        return pa.record_batch(columns, SCHEMA)
    variants = pa.array([answer.variant for answer in answers], pa.string()).take(owners)
    return pa.record_batch([*columns, variants], SCHEMA.append(_VARIANT))


def _worker_count(cores: int | None, jobs: int) -> int:
    """0 where this process is to do the work."""
    if not CAN_FORK:
        return 0
    available = len(os.sched_getaffinity(0))
    count = min(cores or available, available, jobs)
    return count if count > 1 else 0


def _work(jobs: Sequence[Job], schema: pa.Schema, pipe: IO[bytes]) -> None:
    """In a process of its own, since threads would take turns."""
    try:
        with pa.ipc.new_stream(pipe, schema) as stream:
            for job in jobs:
                stream.write_batch(job())
                pipe.flush()
    except Exception as error:
        if not isinstance(error, BrokenPipeError):
            sys.excepthook(type(error), error, error.__traceback__)


def _in_turn(pipes: list[IO[bytes]], batches: int) -> Iterator[pa.RecordBatch]:
    try:
        streams = [pa.ipc.open_stream(pipe) for pipe in pipes]
        for number in range(batches):
            yield streams[number % len(streams)].read_next_batch()
    except (StopIteration, OSError, pa.ArrowInvalid):
        raise ToprecsError(
            "a worker ended before it had made its lists; try fewer `cores`"
        ) from None
