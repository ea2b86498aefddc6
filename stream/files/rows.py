"""What every format is read into, and what is reported of the reading."""

import reprlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa
from numpy.typing import NDArray

from toprecs.stream.files.cells import bare, encoded

MAX_BAD_ROWS = 1000
MAX_COLUMNS = 10_000
_SAMPLE_ROWS = 200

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


@dataclass(kw_only=True)
class Report:
    """How a source was read."""

    columns: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """What was decided on the user's behalf, in words for them."""
    bad_rows: list[BadRow] = field(default_factory=list)
    """The first 1,000."""
    bad_count: int = 0

    def refuse(self, rows: list[BadRow], count: int | None = None) -> None:
        """Record bad rows, which may be only the first of `count`."""
        self.bad_count += len(rows) if count is None else count
        self.bad_rows = sorted(self.bad_rows + rows, key=lambda row: row[:2])[:MAX_BAD_ROWS]

    def note(self, notes: Iterable[str]) -> None:
        self.notes += [note for note in notes if note not in self.notes]


@dataclass
class Batch:
    """Some of a source's rows. A column is converted only when it is asked for."""

    source: str
    names: list[str]
    column: Callable[[int], pa.Array]
    lines: NDArray[Any]
    unit: str = "line"
    bad_rows: list[BadRow] = field(default_factory=list)
    """The rows between these that could not even be split into columns."""
    objects: list[dict[Any, Any]] | None = None
    """The rows themselves, where each has keys of its own, as in JSON."""

    @property
    def headed(self) -> bool:
        """Whether the names are the source's own, rather than positions."""
        return self.names != numbered(len(self.names))

    def sample(self, index: int) -> list[str]:
        """Some of a column's cells that are not empty, from all over the batch."""
        column = self.column(index)
        column = column[:: len(column) // _SAMPLE_ROWS + 1]
        return [text for cell in encoded(column).to_pylist() if (text := bare(cell))]


def numbered(width: int) -> list[str]:
    """The names of columns that have no header."""
    return [str(position) for position in range(width)]
