"""Looking at a data folder's bytes, and filling its disk."""

import resource
from contextlib import contextmanager


def contents(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@contextmanager
def full_disk(room):
    """No file may grow past `room` bytes. Python ignores the signal, so writes just fail."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
