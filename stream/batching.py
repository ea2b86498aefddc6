"""Cuts a stream into batches: by size, or as they fall due in a replay."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

Item = TypeVar("Item")
_TICK = 0.01  # seconds


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Lists of up to `size` items."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def paced(
    entries: Iterable[Any], *, rate: float | None = None, speed: float | None = None
) -> Iterator[list[Any]]:
    """Batches as they fall due: at most `rate` entries a second, and `speed` times as recorded."""
    started, origin, flushed = time.monotonic(), 0.0, 0.0
    batch: list[Any] = []
    for count, entry in enumerate(entries):
        moment = entry.time or 0.0
        origin = origin or moment  # Undated entries are due at once.
        due = max(count / rate if rate else 0.0, (moment - origin) / speed if speed else 0.0)
        if batch and (due > flushed + _TICK or len(batch) >= 100_000):
            yield batch
            time.sleep(max(0.0, started + due - time.monotonic()))
            batch, flushed = [], time.monotonic() - started
        batch.append(entry)
    if batch:
        yield batch
