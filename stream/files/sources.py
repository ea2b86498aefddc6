"""Whatever `load`, `replay` and `demo` are given, as one stream of entries."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from toprecs.stream.actions import Actions
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import (
    ANY_SCALE,
    DEFAULT_SCALE,
    Describe,
    Merge,
    Rate,
    Rules,
    Scale,
    Trust,
)
from toprecs.stream.files.catalogues import read_items, read_trust
from toprecs.stream.files.columns import Given
from toprecs.stream.files.nested import read_nested, records_in
from toprecs.stream.files.read import infer_scale, read_ratings
from toprecs.stream.files.recording import Entry, is_recording, read_recording
from toprecs.stream.files.rows import MAX_BAD_ROWS, BadRow, Report
from toprecs.stream.files.tables import each_source, files_in, is_path
from toprecs.stream.ratings import Ratings
from toprecs.stream.sources.decoder import SourceDecoder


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
        items: Any = None,
        item_columns: Given | None = None,
        trust: Any = None,
        trust_columns: Given | None = None,
        replaying: bool = False,
    ) -> None:
        """`given`, `items` and `trust` may each be a file, a folder, a table or a list of those.

        With no `scale`, it is inferred. When `replaying` logins, any JSON Lines are a recording.
        With a `mapping`, the files hold nested records, and are read as a recording is.
        """
        super().__init__()
        self.ratings = Ratings.of([])
        self.catalogue: list[Describe | Trust | Merge] = []
        self.scale, self.scale_inferred = scale or DEFAULT_SCALE, False
        self._actions, self._mapping, self._replaying = actions or Actions(), mapping, replaying
        self.skipped, self._is_counted = 0, False
        files = [file for one in each_source(given) for file in files_in(one) if given is not None]
        if mapping:
            mapping.check_actions(Rules(self.scale, self._actions))
            if given is None or columns or not all(map(is_path, files)):
                raise InvalidInput(
                    "a `mapping` reads files or folders, and takes the place of `columns`"
                )
        self.recording = files if mapping else _recordings(files, columns, replaying)
        """The files that are read line by line, if any."""
        if self.recording and not scale:
            rates = (e.rating for e in self._recorded(ANY_SCALE) if isinstance(e, Rate))
            if len(ratings := np.fromiter((r for r in rates if isinstance(r, float)), float)):
                self.scale, self.scale_inferred = infer_scale(ratings, str(given)), True
        elif files and not self.recording:
            read = read_ratings(given, scale=scale, columns=columns, actions=actions)
            self.ratings, self.columns = read.ratings, read.columns
            self.scale, self.scale_inferred = read.scale, read.scale_inferred
            self._add(read.merges, read, given)
        if items is not None:
            described = read_items(items, columns=item_columns)
            self._add(described.events, described, items)
        if trust is not None:
            edges = read_trust(trust, columns=trust_columns)
            self._add(edges.events, edges, trust)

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
                self.skipped += not self._is_counted
            elif not isinstance(entry, BadRow):
                yield entry
            elif not self._is_counted:
                self.bad_count += 1
                self.bad_rows += [entry] * (len(self.bad_rows) < MAX_BAD_ROWS)
        self._is_counted = True

    def _recorded(self, scale: Scale) -> Iterator[Entry | BadRow | None]:
        rules = Rules(scale, self._actions)
        for path in self.recording:
            records = records_in(path, self)
            if self._mapping:
                yield from read_nested(path, records, self._mapping, rules)
            else:
                yield from read_recording(path, records, rules, replaying=self._replaying)

    def _add(self, events: Iterable[Describe | Trust | Merge], read: Report, given: Any) -> None:
        self.catalogue += events
        names = [str(one) if is_path(one) else "the table" for one in each_source(given)]
        name = " and ".join(names) if len(names) < 4 else f"{names[0]} and {len(names) - 1} more"
        columns = ", ".join(f"{role.split()[0]}={column}" for role, column in read.columns.items())
        self.notes += [f"columns of {name}: {columns}"] * bool(columns) + read.notes
        self.bad_rows += read.bad_rows
        self.bad_count += read.bad_count


def _recordings(files: list[Any], columns: Given | None, expected: bool) -> list[Path]:
    """All of the files, if any of them is a recording."""
    paths = [file for file in files if is_path(file)] * ("encoding" not in (columns or ()))
    if not (first := next((path for path in paths if is_recording(path, expected=expected)), None)):
        return []
    if columns:
        raise InvalidInput(f"{first} is a recording of events, which has no columns to name")
    if sum(path == first or is_recording(path, expected=True) for path in paths) < len(files):
        raise InvalidInput(f"{first} is a recording of events; load it apart from the tables")
    return paths
