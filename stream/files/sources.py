"""Whatever `load`, `replay` and `demo` are given, as one stream of entries."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import DEFAULT_SCALE, Describe, Rate, Scale, Trust
from toprecs.stream.files import read as files
from toprecs.stream.files.columns import Given
from toprecs.stream.files.recording import ANY_SCALE, Entry, read_recording
from toprecs.stream.files.rows import MAX_BAD_ROWS, BadRow
from toprecs.stream.ratings import Ratings

Item = TypeVar("Item")
_TICK = 0.01


class Source:
    """Tables of titles and of trust, then a ratings file in time order or a recording as it is.

    A recording is read as it is iterated, so its bad rows are known only after that.
    """

    def __init__(
        self,
        path: Any,
        scale: Scale | None,
        columns: Given | None = None,
        *,
        replaying: bool = False,
    ) -> None:
        """`path` may be a table, or None. With no `scale`, it is inferred.

        `replaying` is for answering logins: any JSON Lines are a recording, and no time is clamped.
        """
        is_recording = _is_path(path) and files.is_recording(path, expected=replaying)
        self.recording = Path(path).expanduser() if is_recording else None
        self.columns: dict[str, str] = {}
        self.ratings = Ratings.of([])
        self.catalogue: list[Describe | Trust] = []
        self.notes: list[str] = []
        """What was decided on the user's behalf, in words for them."""
        self.bad_rows: list[BadRow] = []
        self.bad_count = 0
        self.scale, self.scale_inferred = scale or DEFAULT_SCALE, False
        self._clamp, self._counted = not replaying, False
        if self.recording and columns:
            raise InvalidInput(f"{path} is a recording of events, which has no columns to name")
        if self.recording and not scale:
            self._infer_scale(self.recording)
        elif path is not None and not self.recording:
            read = files.read_ratings(path, scale=scale, columns=columns)
            self.ratings, self.columns = read.ratings, read.columns
            self.scale, self.scale_inferred = read.scale, read.scale_inferred
            self._report(read, [path])

    def add_items(self, given: Any, columns: Given | None = None) -> None:
        """Put titles and tags, from one source or from a list of them, before the ratings."""
        paths = files.each_source(given)
        read = files.read_items(paths, columns=columns)
        self.catalogue += read.events
        self._report(read, paths)

    def add_trust(self, path: Any, columns: Given | None = None) -> None:
        """Put a trust graph before the ratings."""
        read = files.read_trust(path, columns=columns)
        self.catalogue += read.events
        self._report(read, [path])

    @property
    def total(self) -> int | None:
        """How many entries there are, where that is known before they are read."""
        return None if self.recording else len(self.catalogue) + len(self.ratings)

    def __iter__(self) -> Iterator[Entry]:
        yield from self.catalogue
        if len(self.ratings):
            yield from self.ratings.take(np.argsort(self.ratings.time, kind="stable")).events()
        if self.recording:
            for entry in read_recording(self.recording, self.scale, clamp=self._clamp):
                if not isinstance(entry, BadRow):
                    yield entry
                elif not self._counted:
                    self.bad_count += 1
                    self.bad_rows += [entry] * (len(self.bad_rows) < MAX_BAD_ROWS)
            self._counted = True

    def _report(self, read: Any, paths: list[Any]) -> None:
        name = " and ".join(str(p) if _is_path(p) else "the table" for p in paths)
        columns = ", ".join(f"{role}={column}" for role, column in read.columns.items())
        self.notes += [f"columns of {name}: {columns}"] * bool(columns) + read.notes
        self.bad_rows += read.bad_rows
        self.bad_count += read.bad_count

    def _infer_scale(self, path: Path) -> None:
        given = (e.rating for e in read_recording(path, ANY_SCALE) if isinstance(e, Rate))
        ratings = np.fromiter((rating for rating in given if isinstance(rating, float)), float)
        if len(ratings):
            self.scale = files.infer_scale(ratings, str(path))
            self.scale_inferred = True


def _is_path(source: Any) -> bool:
    return isinstance(source, str | PathLike)


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Lists of up to `size` items."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def paced(
    entries: Iterable[Entry], *, rate: float | None = None, speed: float | None = None
) -> Iterator[list[Entry]]:
    """Batches as they fall due: at most `rate` entries a second, and `speed` times as recorded."""
    started, origin, flushed = time.monotonic(), 0.0, 0.0
    batch: list[Entry] = []
    for count, entry in enumerate(entries):
        moment = cast(float, entry.time)
        origin = origin or moment  # Undated entries are due at once.
        due = max(count / rate if rate else 0.0, (moment - origin) / speed if speed else 0.0)
        if batch and (due > flushed + _TICK or len(batch) >= 100_000):
            yield batch
            time.sleep(max(0.0, started + due - time.monotonic()))
            batch, flushed = [], time.monotonic() - started
        batch.append(entry)
    if batch:
        yield batch
