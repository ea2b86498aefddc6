"""A table with a row for each feature, and in each cell its time at every size."""

import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.report import write_table
from benchmarks.timing import duration

PAGE = "features.md"


class Table:
    def __init__(self, name=None):
        self._name, self._columns = name, {}
        self._cells = defaultdict(lambda: defaultdict(list))

    def add(self, column, size, features, *arguments):
        """`features` takes an empty folder and the arguments, and yields names with seconds."""
        self._columns[column] = None
        with tempfile.TemporaryDirectory() as folder:
            for feature, seconds in features(Path(folder), *arguments):
                cell = self._cells[feature][column]
                if seconds is not None:
                    cell.append(duration(seconds))
                    print(f"{column:13}{size:>10,}  {feature:52}{cell[-1]:>8}", flush=True)

    def write(self):
        rows = [
            [feature, *(" → ".join(cells[column]) for column in self._columns)]
            for feature, cells in self._cells.items()
        ]
        write_table(PAGE, self._name, ["", *self._columns], rows)
