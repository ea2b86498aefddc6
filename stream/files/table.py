"""The columns that have a role, gathered from every batch of a source or of several."""

from bisect import bisect_right
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import MAX_ID_LENGTH
from toprecs.stream.files.cells import ABSENT, NOT_TEXT, Mask, bare, encoded, joined, moments
from toprecs.stream.files.columns import Columns, Roles
from toprecs.stream.files.rows import MAX_BAD_ROWS, BadRow, Batch, Report, shown
from toprecs.stream.files.tables import each_source, files_in, read_batches
from toprecs.stream.progress import progress
from toprecs.stream.ratings import Labels


class Table:
    """Each role's cells as text. Rows are `good` until they are refused, each for one reason."""

    def __init__(self, given: Any, columns: Columns, report: Report) -> None:
        self.report, self.headed = report, False
        self.names: dict[str, str] = {}
        """The name of each role's column."""
        self.unread: dict[str, None] = {}
        """The names of the other columns."""
        self._parts: dict[str, list[pa.Array]] = {}
        self._places: list[tuple[int, str, str, NDArray[Any]]] = []
        self._length = 0
        for source in each_source(given):
            self._read_alike(files_in(source), columns)
        times = self._parts.pop("time", [])
        self.cells = {role: joined(parts) for role, parts in self._parts.items()}
        if times:
            kind = pa.string() if len({part.type for part in times}) > 1 else times[0].type
            self.cells["time"] = pa.chunked_array([part.cast(kind) for part in times])
        self._parts.clear()
        self.good = np.ones(self._length, np.bool_)
        report.columns |= self.names

    def _read_alike(self, files: list[Any], columns: Columns) -> None:
        """A folder's files must have the same roles, and those with no header the same width."""
        by_roles, by_width = {}, {}
        for file in files:
            roles, width = self._read(file, columns)
            by_roles[frozenset(roles)] = by_width[width] = file
            for kinds in by_roles, by_width:
                if len(odd := [file for kind, file in kinds.items() if kind]) > 1:
                    raise InvalidInput(
                        f"{odd[0]} and {odd[1]} have different columns; name the files to read"
                    )

    def _read(self, file: Any, columns: Columns) -> tuple[set[str], int]:
        """Returns the file's roles, and its width if it has no header."""
        seen: set[str] = set()
        roles: Roles = {}
        encoding, width = columns.options.get("encoding"), 0
        with progress("reading", unit="rows") as bar:
            for batch in read_batches(file, columns.recognise, encoding, self.report):
                self.report.refuse(batch.bad_rows)
                if len(batch.lines):
                    roles = columns.roles(batch, seen) if batch.objects or not roles else roles
                    seen.update(roles)
                    width = 0 if batch.headed else len(batch.names)
                    self._add(batch, roles, columns)
                    bar.update(len(batch.lines))
        return seen, width

    def _add(self, batch: Batch, roles: Roles, columns: Columns) -> None:
        self.headed |= batch.headed
        self.names |= {role: batch.names[index] for role, index in roles.items()}
        self.unread |= {name: None for name in batch.names if name not in self.names.values()}
        for role in self.names:
            parts, convert = (
                self._parts.setdefault(role, []),
                moments if role == "time" else encoded,
            )
            if self._length and not parts:
                parts.append(convert(_absent(self._length)))
            found = columns.cells(batch, role, roles[role]) if role in roles else None
            parts.append(convert(_absent(len(batch.lines)) if found is None else found))
            if role != "time" and len(parts) > 8 and 2 * len(parts[0]) < self._length:
                parts[:] = [joined(parts)]  # Each has its own copy of the ids.
        self._places.append((self._length, batch.source, batch.unit, batch.lines.astype(np.uint32)))
        self._length += len(batch.lines)

    @property
    def source(self) -> str:
        return self._places[0][1]

    def place(self, row: int) -> BadRow:
        """Where a row stands."""
        start, source, unit, lines = self._places[
            bisect_right(self._places, row, key=lambda place: place[0]) - 1
        ]
        return BadRow(source, int(lines[row - start]), None, "", unit)

    def text(self, role: str, row: int) -> str:
        return bare(str(self.cells[role][row].as_py()))

    def each(self, role: str, read: Callable[[str], Any], dtype: Any) -> NDArray[Any]:
        """`read` of each row's cell, called once for each distinct text."""
        cells = self.cells.get(role) or _absent(self._length)
        texts = cells.dictionary.to_pylist()
        values = np.fromiter(map(read, texts), dtype, len(texts))
        return np.asarray(values.take(cells.indices.to_numpy()))

    def refuse(self, role: str, bad: Mask, reason: str | Callable[[int], str]) -> None:
        """Report rows for a cell, which {} stands for in `reason`; or it is given for each row."""
        rows = np.flatnonzero(bad & self.good)
        self.good[rows] = False
        column = self.names.get(role, role) if self.headed else role
        explain = reason if callable(reason) else None
        first = []
        for row in rows[:MAX_BAD_ROWS].tolist():
            cell = shown(self.text(role, row)) if role in self.cells else ""
            why = explain(row) if explain else str(reason).format(cell)
            first.append(self.place(row)._replace(column=column, reason=why))
        self.report.refuse(first, len(rows))

    def count(self, note: str, rows: Mask) -> None:
        if count := np.count_nonzero(rows & self.good):
            self.report.note([f"{note}: {count:,}"])

    def ids(self, role: str, *, optional: tuple[str, ...] = ()) -> Labels:
        """A column of ids, or of those texts for none. It refuses the rows that hold neither."""
        cells = self.cells.get(role) or _absent(self._length)
        texts, codes = cells.dictionary, cells.indices.to_numpy()
        lengths = pc.utf8_length(texts).to_numpy()
        missing = np.asarray(pc.is_in(texts, pa.array(["", ABSENT, *optional])))
        faults = {
            f"an id has at most {MAX_ID_LENGTH} characters": lengths > MAX_ID_LENGTH,
            "id {} is neither text nor an exact whole number": pc.starts_with(texts, NOT_TEXT),
            "the id is missing": missing & (not optional),
        }
        for reason, bad in faults.items():
            if np.any(bad):
                self.refuse(role, np.asarray(bad)[codes], reason)
        places = np.where(missing, -1, np.arange(len(texts))).astype(np.int32)
        return Labels(texts.to_pylist(), places.take(codes))


def _absent(rows: int) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [ABSENT], safe=False)
