"""What every format is read into: rows with their places, and the faults found among them."""

import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

MAX_BAD_ROWS = 1000
SAMPLE_ROWS = 200
MISFIT = "\uffff"
"""Starts a cell that spells, as JSON, a value that is neither text nor a whole number."""

Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 60
shown = _SHORT.repr
"""A user's value for a message: quoted, short, and with control characters spelled out."""


class BadRow(NamedTuple):
    """A row that was left out. A file's lines count from 1, a table's rows from 0."""

    source: str
    line: int
    column: str | None
    reason: str
    unit: str = "line"

    def __str__(self) -> str:
        column = f", column {shown(self.column)}" if self.column else ""
        return f"{self.source}, {self.unit} {self.line}{column}: {self.reason}"


@dataclass
class Faults:
    """How many rows of a source were bad, and the first of them."""

    source: str
    unit: str = "line"
    count: int = 0
    _rows: list[BadRow] = field(default_factory=list)

    def add(self, line: int, column: str | None, reason: str) -> None:
        """Record one bad row. Call in the order of the lines."""
        self.count += 1
        if len(self._rows) < MAX_BAD_ROWS:
            self._rows.append(BadRow(self.source, line, column, reason, self.unit))

    def add_all(
        self, bad: Mask, lines: NDArray[Any], column: str | None, reason: Callable[[int], str]
    ) -> None:
        """Record the rows of a mask; `reason` explains the row at an index."""
        rows = np.flatnonzero(bad)
        found = Faults(self.source, self.unit)
        for row in rows[:MAX_BAD_ROWS].tolist():
            found.add(int(lines[row]), column, reason(row))
        found.count = len(rows)
        self.merge(found)

    def merge(self, other: "Faults") -> None:
        """Take in the faults of other rows."""
        self.count += other.count
        self._rows = sorted(self._rows + other._rows, key=lambda row: row.line)[:MAX_BAD_ROWS]

    @property
    def first(self) -> list[BadRow]:
        """The earliest bad rows, in order."""
        return self._rows


@dataclass
class Rows:
    """A run of a source's rows. A column is converted only when it is asked for."""

    names: Sequence[str]
    column: Callable[[int], pa.Array]
    lines: NDArray[Any]
    faults: Faults
    """The rows between these that could not even be split into columns."""
    headed: bool = True
    """Whether the names are the source's own, rather than positions."""
    absent: Callable[[int], Mask] | None = None
    """For JSON: the rows that lack a key altogether."""
    notes: list[str] = field(default_factory=list)

    def refuse(self, bad: Mask, role: str, index: int, reason: str) -> None:
        """Report rows for their cell in a column; {} in `reason` stands for the cell."""
        column, name = self.column(index), self.names[index] if self.headed else role
        self.faults.add_all(
            bad, self.lines, name, lambda row: reason.format(shown(cell_text(column, row)))
        )

    def sample(self, index: int) -> list[str]:
        """The column's first few values that are not empty, as text."""
        column = self.column(index)
        return [
            text for row in range(min(len(column), SAMPLE_ROWS)) if (text := cell_text(column, row))
        ]


def cell_text(column: pa.Array, row: int) -> str:
    """One cell, for a person to read."""
    try:
        value = column[row].as_py()
    except (ValueError, OverflowError, KeyError):  # A moment or zone that Python cannot hold.
        return str(column.type)
    return "" if value is None else str(value).lstrip(MISFIT)


Pending = Callable[[], Rows]
"""Rows that are parsed when called, on any thread."""


def numbered(width: int) -> list[str]:
    """The names of columns that have no header."""
    return [str(position) for position in range(width)]
