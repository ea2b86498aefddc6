"""Makes a long answer in a forked process. Its memory stays as it was, so writes need not wait."""

import gc
import os
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress

import msgspec

from toprecs.stream.logins import Answer

_MOST_SECONDS = 600  # in case the child needs a lock that another thread held at the fork


def answer_apart(answer: Callable[[], Answer]) -> Answer:
    """If the child fails, the answer is made here, and so raises what it should."""
    if sys.platform == "linux":  # Only there is a fork safe with every library.
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.msgpack.decode(_from_child(answer), type=Answer)
    return answer()


def _from_child(answer: Callable[[], Answer]) -> bytes:
    source, sink = os.pipe()
    with os.fdopen(source, "rb") as reader:
        with os.fdopen(sink, "wb") as writer, warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # Our locks allow for threads.
            if not (child := os.fork()):
                try:
                    gc.disable()
                    # It must keep no connection open, nor the store locked.
                    os.closerange(3, sink)
                    os.closerange(sink + 1, os.sysconf("SC_OPEN_MAX"))
                    signal.signal(signal.SIGALRM, signal.SIG_DFL)
                    signal.alarm(_MOST_SECONDS)
                    os.nice(10)
                    writer.write(msgspec.msgpack.encode(answer()))
                    writer.flush()
                finally:
                    os._exit(0)
        try:
            return reader.read()
        finally:
            os.waitpid(child, 0)
