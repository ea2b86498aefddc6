"""Work in a forked process, whose memory stays as it was. So writes need not wait for it."""

import gc
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

import msgspec

from toprecs.stream.logins import Answer

CAN_FORK = sys.platform == "linux"  # Only there is a fork safe with every library.
_PIPE_BYTES = 2**20  # so that a child need not wait for its turn to be read
_MOST_SECONDS = 600  # in case the child needs a lock that another thread held at the fork


@contextmanager
def forked(work: Callable[[IO[bytes]], object]) -> Iterator[IO[bytes]]:
    """Gives the pipe that a child's `work` writes to. The child is ended on leaving."""
    import fcntl

    source, sink = os.pipe()
    with os.fdopen(source, "rb") as reader:
        with os.fdopen(sink, "wb") as writer, warnings.catch_warnings():
            with suppress(OSError):
                fcntl.fcntl(sink, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            warnings.simplefilter("ignore", DeprecationWarning)  # Our locks allow for threads.
            if not (child := os.fork()):
                try:
                    reader.close()  # So that it ends if its parent does.
                    work(writer)
                    writer.flush()
                finally:
                    os._exit(0)
        try:
            yield reader
        finally:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)


def answer_in_child(answer: Callable[[], Answer]) -> Answer:
    """If the child fails, the answer is made here, and so raises what it should."""

    def work(pipe: IO[bytes]) -> None:
        gc.disable()
        # It must keep no connection open, nor the store locked.
        os.closerange(3, pipe.fileno())
        os.closerange(pipe.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_MOST_SECONDS)
        os.nice(10)
        pipe.write(msgspec.msgpack.encode(answer()))

    if CAN_FORK:
        with suppress(OSError, msgspec.DecodeError), forked(work) as pipe:
            return msgspec.msgpack.decode(pipe.read(), type=Answer)
    return answer()
