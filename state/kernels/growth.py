"""Arrays that grow where they are, so that a large one is never held twice."""

import ctypes
import math
import mmap
import sys
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

from toprecs.state.kernels.jit import Array

_LARGE = 2**20  # bytes
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0  # `mmap` names it from Python 3.13 on.


class _Space(mmap.mmap):
    """Addresses for an array to grow into. They take no memory until they are written."""

    used = 0


def zeros(shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
    """Like `np.zeros`, but `grown` will seldom have to copy it."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if size >= _LARGE and hasattr(mmap, "MAP_PRIVATE"):
        with suppress(OSError):  # Addresses may be rationed.
            room = min(256 * size, max(4 * size, 2**36))
            space = _Space(-1, room, mmap.MAP_PRIVATE | _NO_RESERVE)
            space.used = size
            _prefer_huge_pages(space)
            return np.ndarray(shape, dtype, space)
    return np.zeros(shape, dtype)


def grown(array: Array, size: int) -> Array:
    """`array` itself if it has `size` rows, else a longer one that may share its memory.

    That ends in zeros, and has room to spare.
    """
    if len(array) >= size:
        return array
    shape, space = (int(size) + int(size) // 4 + 16, *array.shape[1:]), array.base
    needed = math.prod(shape) * array.itemsize
    if isinstance(space, _Space) and space.used == array.nbytes and needed <= len(space):
        space.used = needed
        _prefer_huge_pages(space)
        return np.ndarray(shape, array.dtype, space)
    larger = zeros(shape, array.dtype)
    if np.count_nonzero(array.reshape(-1).view(np.uint8)):  # Else its pages stay unwritten.
        larger[: len(array)] = array
    return larger


def give_back() -> None:
    """Return freed memory to the system, where the C library or Arrow would keep it."""
    if pool := getattr(sys.modules.get("pyarrow"), "default_memory_pool", None):
        pool().release_unused()
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def _prefer_huge_pages(space: _Space) -> None:
    """They speed up scattered reads, but would round a small array up to 2 MB."""
    if space.used >= 4 * _LARGE and hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):
            space.madvise(mmap.MADV_HUGEPAGE)
