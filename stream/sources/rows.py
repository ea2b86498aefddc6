"""Cuts a nested record into rows, one for each item that it names."""

from collections.abc import Container, Sequence
from itertools import groupby, takewhile
from typing import Any

from toprecs.stream.sources.paths import ALL, Path, lists_of, values

Row = list[Any]
Absent = tuple[Any, ...]
"""The values that count as none."""
Fields = dict[str, list[Path]]


class Rows:
    """Gives at least one row for a record, with the fields in this `order`.

    A field is the value of its first path that has one; those in `many` list all. Or it is None.
    A path through the same lists as the item's stays in the item's own elements.
    """

    def __init__(
        self, fields: Fields, absent: dict[str, Absent], order: Sequence[str], many: Container[str]
    ) -> None:
        self._item, self._width = order.index("item"), len(order)
        self._layouts = []
        for lists, items in [*((k, [*g]) for k, g in groupby(fields["item"], lists_of)), ([], [])]:
            cells = [
                (*_from_nearest(path, lists), place, name in many, (None, *absent.get(name, ())))
                for place, name in enumerate(order)
                for path in (items if name == "item" else fields.get(name, []))
            ]
            # Each list's path starts at an element of the one before it.
            ways = [path[len(outer) : -1] for outer, path in zip([(), *lists], lists, strict=False)]
            self._layouts.append((ways, cells))

    def of(self, record: Any) -> list[Row]:
        fallback: list[Row] = []
        for ways, cells in self._layouts:
            if not ways:
                if (row := self._row(cells, (record,)))[self._item] is not None:
                    return [row]
            elif _first(record, ways[0]):
                nests: list[tuple[Any, ...]] = [(record,)]
                for way in ways:  # An element that lacks an inner list may still name an action.
                    nests = [(*n, e) for n in nests for e in ALL.of(_first(n[-1], way)) or [None]]
                rows = [self._row(cells, nest) for nest in nests]
                if any(row[self._item] is not None for row in rows):
                    return rows
                fallback = fallback or rows
        return fallback or [row]

    def _row(self, cells: list[Any], nest: tuple[Any, ...]) -> Row:
        """`nest` is the record, and its element of each list on the way to the item."""
        row: Row = [None] * self._width
        for depth, keys, rest, place, is_many, absent in cells:
            node = nest[depth]
            for key in keys:
                if type(node) is not dict or key not in node:
                    break
                node = node[key]
            else:
                for value in values(node, rest) if rest else (node,):
                    if value in absent:
                        continue
                    if row[place] is None:
                        row[place] = [value] if is_many else value
                    elif is_many:
                        row[place].append(value)
        return row


def _from_nearest(path: Path, lists: list[Path]) -> tuple[int, Path, Path]:
    """How many of the lists a path goes through, the plain keys after them, and its other steps."""
    shared = [start for start in lists if path[: len(start)] == start]
    steps = path[len(shared[-1]) :] if shared else path
    keys = tuple(takewhile(lambda step: isinstance(step, str), steps))
    return len(shared), keys, steps[len(keys) :]


def _first(node: Any, path: Path) -> Any:
    for place, step in enumerate(path):
        if type(step) is not str:
            return next(iter(values(node, path[place:])), None)
        node = node.get(step) if type(node) is dict else None
    return node
