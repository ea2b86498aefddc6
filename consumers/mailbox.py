"""Lets a command hand its work to the service on its data folder, through files in that folder.

A request is `ID.asked`, then `ID.taken`, and its reply is `ID.done`. Each appears by a rename, so
it is whole. Whoever may write to the folder may ask, and needs no address and no token.
"""

import logging
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from toprecs.ranking.training.rounds import Abandoned, stop_signal
from toprecs.stream.errors import ToprecsError

MAILBOX = "requests"
PICKUP = 5.0  # seconds after which a request that nobody has taken is withdrawn
SILENCE = 60.0  # seconds after which a service that took one is given up for dead
_TICK = 0.1

Handlers = Mapping[str, Callable[..., Any]]
T = TypeVar("T")

_log = logging.getLogger("toprecs")


class _Request(Struct):
    command: str
    arguments: list[Any]


class _Reply(Struct):
    value: Raw = Raw(b"null")
    error: str | None = None


def ask(folder: Path, kind: type[T], command: str, *arguments: Any) -> T | None:
    """The service's reply, or None if no service answers. Its error is raised."""
    box = folder / MAILBOX
    asked, taken, done = _files(box / secrets.token_hex(8))
    try:
        _post(asked, _Request(command, list(arguments)))
        beat, heard = 0, time.monotonic()
        while asked.exists() or taken.exists():
            if beat != (beat := box.stat().st_mtime_ns):
                heard = time.monotonic()
            if time.monotonic() - heard > (PICKUP if asked.exists() else SILENCE):
                return None
            time.sleep(_TICK / 4)
        reply = msgspec.json.decode(done.read_bytes(), type=_Reply)
    except OSError:
        return None
    finally:
        _remove(asked, taken, done)
    if reply.error:
        raise ToprecsError(reply.error)
    return msgspec.json.decode(reply.value, type=kind)


@contextmanager
def answering(folder: Path, handlers: Handlers) -> Iterator[None]:
    """Answer each request on a thread of its own. On leaving, a training ends at its next round."""
    box, stopping = folder / MAILBOX, Event()
    shutil.rmtree(box, ignore_errors=True)
    with suppress(OSError):  # A full disk must not stop the service.
        box.mkdir()
    listener = Thread(
        target=_listen, args=(box, handlers, stopping), name="toprecs-mailbox", daemon=True
    )
    listener.start()
    try:
        yield
    finally:
        stopping.set()
        listener.join()
        shutil.rmtree(box, ignore_errors=True)


def _listen(box: Path, handlers: Handlers, stopping: Event) -> None:
    jobs: list[Thread] = []
    while not stopping.wait(_TICK):
        with suppress(OSError):  # The asker has withdrawn.
            for asked in box.glob("*.asked"):
                taken = asked.rename(asked.with_suffix(".taken"))
                jobs.append(Thread(target=_answer, args=(taken, handlers, stopping), daemon=True))
                jobs[-1].start()
            if jobs := [job for job in jobs if job.is_alive()]:
                os.utime(box)  # Shows the askers that their work goes on.
    for job in jobs:
        job.join()


def _answer(taken: Path, handlers: Handlers, stopping: Event) -> None:
    stop_signal.set(stopping)
    try:
        request = msgspec.json.decode(taken.read_bytes(), type=_Request)
        reply = _Reply(Raw(msgspec.json.encode(handlers[request.command](*request.arguments))))
    except Abandoned:
        reply = _Reply(error="the service stopped before it had finished")
    except ToprecsError as error:
        reply = _Reply(error=str(error))
    except Exception as error:
        _log.exception("a command's request failed")
        reply = _Reply(error=f"the service failed with {error!r}; its log says more")
    with suppress(OSError):
        _post(taken.with_suffix(".done"), reply)
    _remove(taken)


def _files(stem: Path) -> Iterator[Path]:
    return map(stem.with_suffix, (".asked", ".taken", ".done"))


def _post(path: Path, message: Struct) -> None:
    draft = path.with_suffix(".draft")
    try:
        draft.write_bytes(msgspec.json.encode(message))
        draft.chmod(0o644)  # The two sides may be different users. The folder guards it.
        draft.rename(path)
    finally:
        _remove(draft)


def _remove(*paths: Path) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()
