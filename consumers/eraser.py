"""Carries out deletion requests on the disk and the models, many at a time."""

import logging
import os
import time
from threading import Event, Thread, current_thread

from toprecs.consumers.admin import Admin
from toprecs.ranking.training.rounds import Abandoned, stop_signal

GATHER = 10.0  # seconds for which a request waits for others to join it
REST = 20.0  # or this many times the last erasure's processor time, if that is more

_log = logging.getLogger("toprecs")


class Eraser:
    """Begins a purge at most `within` seconds after a request, on a thread of its own.

    Requests are kept in the store, so whatever one writer leaves undone, the next takes up.
    """

    def __init__(self, admin: Admin, within: float) -> None:
        self._admin, self._within = admin, within
        self._stopping = Event()
        self._thread = Thread(target=self._run, name="toprecs-erase", daemon=True)
        self._process = os.getpid()

    def watch(self) -> None:
        """Start the thread, if a request waits. One thread may call this at a time."""
        if self._admin.unpurged_since is not None and self._thread.ident is None:
            self._thread.start()

    def stop(self, *, finish: bool) -> None:
        """End the thread; a training ends at its next round. To `finish`, erase what waits now."""
        if os.getpid() != self._process or self._stopping.is_set():  # A forked child has no say.
            return
        self._stopping.set()
        if self._thread.is_alive() and self._thread is not current_thread():
            self._thread.join()
        if finish:
            self._erase()

    def _run(self) -> None:
        stop_signal.set(self._stopping)
        delay, rested = min(GATHER, self._within), 0.0
        while not self._stopping.wait(min(delay / 4, 0.5)):
            since, now = self._admin.unpurged_since, time.monotonic()
            # A request from the future means that the clock was set back.
            if since is not None and now >= rested and not 0 <= time.time() - since < delay:
                started = time.thread_time()  # Which leaves out waits, as for the compiler.
                has_failed = not self._erase()
                delay = min(max(GATHER, REST * (time.thread_time() - started)), self._within)
                rested = time.monotonic() + has_failed * max(delay, 1.0)

    def _erase(self) -> bool:
        if self._admin.unpurged_since is None:
            return True
        started = time.monotonic()
        try:
            self._admin.purge()
        except Abandoned:
            return False
        except Exception as error:
            _log.error("forgotten users could not be erased yet, and stay on disk: %r", error)
            return False
        _log.info("erased forgotten users in %.1f s", time.monotonic() - started)
        return True
