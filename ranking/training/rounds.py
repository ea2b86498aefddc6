"""The outer loop of any training: it shows progress, and lets a stopping service interrupt."""

from collections.abc import Iterator
from contextvars import ContextVar
from threading import Event

from toprecs.stream.progress import progress

stop_signal: ContextVar[Event | None] = ContextVar("stop_signal", default=None)
"""Once this thread's event is set, its training raises `Abandoned` at the next round."""


class Abandoned(Exception):
    """Training was told to stop."""


def rounds(count: int, unit: str = "epochs") -> Iterator[int]:
    """0 up to `count`."""
    stop = stop_signal.get()
    with progress("training", count, unit) as bar:
        for number in range(count):
            if stop and stop.is_set():
                raise Abandoned
            yield number
            bar.update()


def blocks(length: int, size: int) -> Iterator[slice]:
    """Slices of at most `size` that cover 0 up to `length`, one a round."""
    for block in rounds(-(-length // size), "blocks"):
        yield slice(block * size, min(block * size + size, length))
