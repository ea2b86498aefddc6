"""Whatever `load`, `replay` and `demo` are given, as one stream of entries."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from toprecs.stream.actions import Actions
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import DEFAULT_SCALE, Describe, Merge, Rate, Rules, Scale, Trust
from toprecs.stream.files.catalogues import read_items, read_trust
from toprecs.stream.files.columns import Given
from toprecs.stream.files.nested import read_nested
from toprecs.stream.files.read import infer_scale, read_ratings
from toprecs.stream.files.recording import ANY_SCALE, Entry, is_recording, read_recording
from toprecs.stream.files.rows import MAX_BAD_ROWS, BadRow, Report
from toprecs.stream.files.tables import each_source, files_in, is_path
from toprecs.stream.ratings import Ratings
from toprecs.stream.sources.decoder import SourceDecoder

Item = TypeVar("Item")
_TICK = 0.01


class Source(Report):
    """Titles, trust and merges, then tables of ratings in time order or recordings as they are.

    A recording is read as it is iterated, so its bad rows are known only after that.
    """

    def __init__(
        self,
        given: Any,
        scale: Scale | None,
        columns: Given | None = None,
        *,
        actions: Actions | None = None,
        mapping: SourceDecoder | None = None,
        replaying: bool = False,
    ) -> None:
        """`given` is a file, a folder, a table, a list of those, or None.

        With no `scale`, it is inferred. When `replaying` logins, any JSON Lines are a recording.
        With a `mapping`, the files hold nested records, and are read as a recording is.
        """
        super().__init__()
        self.ratings = Ratings.of([])
        self.catalogue: list[Describe | Trust | Merge] = []
        self.scale, self.scale_inferred = scale or DEFAULT_SCALE, False
        self._actions, self._replaying, self._counted = actions or Actions(), replaying, False
        self._mapping, self.skipped = mapping, 0
        if mapping:
            mapping.check_actions(Rules(self.scale, self._actions))
            self.recording = _nested_files(given, columns)
        else:
            self.recording = [] if given is None else _recordings(given, columns, replaying)
        """The files that are read line by line, if any."""
        if self.recording and not scale:
            rates = (e.rating for e in self._recorded(ANY_SCALE) if isinstance(e, Rate))
            if len(ratings := np.fromiter((r for r in rates if isinstance(r, float)), float)):
                self.scale, self.scale_inferred = infer_scale(ratings, str(given)), True
        elif given is not None and not self.recording:
            read = read_ratings(given, scale=scale, columns=columns, actions=actions)
            self.ratings, self.columns, self.catalogue = read.ratings, read.columns, [*read.merges]
            self.scale, self.scale_inferred = read.scale, read.scale_inferred
            self._report(read, given)

    def add_items(self, given: Any, columns: Given | None = None) -> None:
        """Put titles and tags, from one source or from a list of them, before the ratings."""
        read = read_items(given, columns=columns)
        self.catalogue += read.events
        self._report(read, given)

    def add_trust(self, given: Any, columns: Given | None = None) -> None:
        """Put a trust graph before the ratings."""
        read = read_trust(given, columns=columns)
        self.catalogue += read.events
        self._report(read, given)

    @property
    def total(self) -> int | None:
        """How many entries there are, where that is known before they are read."""
        return None if self.recording else len(self.catalogue) + len(self.ratings)

    def __iter__(self) -> Iterator[Entry]:
        yield from self.catalogue
        if len(self.ratings):
            yield from self.ratings.take(np.argsort(self.ratings.time, kind="stable")).events()
        for entry in self._recorded(self.scale):
            if entry is None:
                self.skipped += not self._counted
            elif not isinstance(entry, BadRow):
                yield entry
            elif not self._counted:
                self.bad_count += 1
                self.bad_rows += [entry] * (len(self.bad_rows) < MAX_BAD_ROWS)
        self._counted = True

    def _recorded(self, scale: Scale) -> Iterator[Entry | BadRow | None]:
        rules = Rules(scale, self._actions)
        for path in self.recording:
            if self._mapping:
                yield from read_nested(path, self._mapping, rules)
            else:
                yield from read_recording(path, rules, replaying=self._replaying)

    def _report(self, read: Report, given: Any) -> None:
        names = [str(one) if is_path(one) else "the table" for one in each_source(given)]
        name = " and ".join(names) if len(names) < 4 else f"{names[0]} and {len(names) - 1} more"
        columns = ", ".join(f"{role.split()[0]}={column}" for role, column in read.columns.items())
        self.notes += [f"columns of {name}: {columns}"] * bool(columns) + read.notes
        self.bad_rows += read.bad_rows
        self.bad_count += read.bad_count


def _nested_files(given: Any, columns: Given | None) -> list[Path]:
    files = [file for source in each_source(given) for file in files_in(source)]
    if columns or not all(map(is_path, files)):
        raise InvalidInput("a `mapping` reads files or folders, and takes the place of `columns`")
    return files


def _recordings(given: Any, columns: Given | None, expected: bool) -> list[Path]:
    """All of the files, if any of them is a recording."""
    files = [file for source in each_source(given) for file in files_in(source)]
    paths = [file for file in files if is_path(file)] * ("encoding" not in (columns or ()))
    if not (first := next((path for path in paths if is_recording(path, expected=expected)), None)):
        return []
    if columns:
        raise InvalidInput(f"{first} is a recording of events, which has no columns to name")
    if sum(path == first or is_recording(path, expected=True) for path in paths) < len(files):
        raise InvalidInput(f"{first} is a recording of events; load it apart from the tables")
    return paths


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
