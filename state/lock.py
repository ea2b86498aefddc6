"""The lock on memory: many threads read at once, and a long change lets them in as it goes."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import RLock
from typing import Any
from weakref import WeakSet

TURN = 0.004  # seconds of work, after which a change lets readers in
_PATIENCE = 0.01  # seconds for which readers queue behind a writer that waits for a slow one
_NAP = 0.0002


class _Thread(threading.local):
    lock: Any = None


_changing = _Thread()  # the `SharedLock` under which this thread may let readers in


def is_held(lock: Any) -> bool:
    """Whether this thread holds an `RLock`."""
    return lock._is_owned()  # type: ignore[no-any-return]


def release(lock: RLock) -> None:
    while is_held(lock):
        lock.release()


class SharedLock:
    """`with lock.shared()` reads, and `with lock` keeps all other threads out. Both may nest.

    Each thread reads under a lock of its own, and a writer takes them all. So there is no count of
    readers for an interruption to leave wrong. A thread that is reading must not begin to write.
    """

    def __init__(self) -> None:
        self.is_torn = False
        """Whether memory is halfway through a change."""
        self._own = _Thread()
        self._readers: WeakSet[RLock] = WeakSet()
        self._taken: list[RLock] = []
        self._writer, self._depth = RLock(), 0
        self._gate, self._is_shut = RLock(), False  # Else a busy reader would starve the writer.
        self._waiting: set[RLock] = set()
        self._slow: RLock | None = None  # the reader whom a writer awaits, with the gate open
        self._was_read, self._since = False, 0.0

    def __enter__(self) -> None:
        self._writer.acquire()
        self._depth += 1
        if self._depth == 1:
            self._shut()

    def __exit__(self, *_: object) -> None:
        if self._depth > 1 and is_held(self._writer):
            self._depth -= 1
            self._writer.release()
        else:
            self.unlock()

    def shared(self) -> RLock:
        own: RLock = self._own.lock or self._register()
        self._was_read = True
        if (self._is_shut or self._slow is own) and not is_held(own):
            while self._slow is own:
                time.sleep(_NAP)
            self._waiting.add(own)
            with self._gate:
                self._waiting.discard(own)
        return own

    @property
    def is_shared(self) -> bool:
        """Whether any other living thread has read."""
        return len(self._readers) > (self._own.lock is not None)

    def opens_within(self, seconds: float) -> bool:
        if is_open := self._gate.acquire(timeout=seconds):
            self._gate.release()
        return is_open

    def change(self, work: Callable[[], None]) -> None:
        """Run `work`, which may use `aside` and `turns`. If it raises, memory stays torn."""
        with self:
            self._resume()
            work()
            self.is_torn = False

    def unlock(self) -> None:
        """Stop keeping others out, wherever this thread was interrupted."""
        if is_held(self._writer):
            _changing.lock, self._depth = None, 0
            self._open()
            release(self._writer)

    def let_go(self) -> None:
        """`unlock`, and stop reading too."""
        self.unlock()
        release(self._gate)
        release(self._own.lock or self._gate)

    def _register(self) -> RLock:
        with self._gate:
            self._readers.add(own := RLock())
            self._own.lock = own
        return own

    def _shut(self) -> None:
        """A slow reader is waited for with the gate open, so that it holds up no other."""
        patience = _PATIENCE
        while slow := self._take_all(time.monotonic() + patience):
            self._open()
            self._taken, self._slow = [slow], slow
            slow.acquire()
            self._slow = None
            patience *= 1.5  # Slow readers who take turns must not keep a write out for ever.

    def _take_all(self, deadline: float) -> "RLock | None":
        """Or else the lock of a reader who is still busy at the deadline."""
        self._gate.acquire()
        self._is_shut = True
        for lock in self._readers if self.is_shared else ():
            if lock is not self._own.lock:
                self._taken.append(lock)
                if not lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
                    return lock
        return None

    def _open(self) -> None:
        for lock in self._taken:
            release(lock)
        self._taken, self._slow, self._is_shut = [], None, False
        release(self._gate)

    def _resume(self) -> None:
        self.is_torn = True
        if self._taken and self._depth == 1:
            _changing.lock, self._since = self, time.thread_time()

    def _wait_for_readers(self) -> None:
        """While they keep coming they get a turn as long as the writer's."""
        deadline, self._was_read = time.monotonic() + TURN, True
        while (self._was_read or self._waiting) and time.monotonic() < deadline:
            self._was_read = False
            time.sleep(_NAP)


def has_readers() -> bool:
    """Whether this thread is in a change that other threads may be waiting for."""
    return _changing.lock is not None


@contextmanager
def aside() -> Iterator[None]:
    """Within a change, let readers in. Memory must be fit to read, and the block only reads it."""
    if (lock := _changing.lock) is None:
        yield
        return
    lock.is_torn = False
    lock.unlock()
    yield
    lock._wait_for_readers()
    lock.__enter__()
    lock._resume()


def turns(count: int, first: int, most: int = 2**16) -> Iterator[slice]:
    """Parts of `range(count)` that take about a turn each. After each, memory must be fit to read.

    With no readers there is only one part.
    """
    if not has_readers():
        yield slice(0, count)
        return
    start, size = 0, first
    while start < count:
        began = time.thread_time()
        yield slice(start, min(start + size, count))
        start, now = start + size, time.thread_time()
        size = int(min(size * TURN / max(now - began, TURN / 2), most)) or 1
        if has_readers() and now - _changing.lock._since > TURN / 2:
            with aside():
                pass
