"""Cuts a nested record into rows, one for each item that it names.

Following paths step by step would be most of ingest's work. So, as `dataclasses` does, this writes
one function for each mapping. For `user = "who"` and `item = "cart[].sku"` it is, in short:

    def rows(node0):
        return [(node0.get("who"), node1.get("sku")) for node1 in each(node0.get("cart"))]

No text of a path goes into that source: steps and other values are passed to it by name.
"""

from collections.abc import Callable, Container, Sequence
from itertools import groupby, takewhile
from typing import Any

from toprecs.stream.sources.paths import ALL, Path, lists_of, values

Row = tuple[Any, ...]
Absent = tuple[Any, ...]
"""The values that count as none."""


def row_reader(
    fields: dict[str, list[Path]],
    absent: dict[str, Absent],
    order: Sequence[str],
    many: Container[str],
) -> Callable[[Any], list[Row]]:
    """A function from a record to at least one row, with the fields in this `order`.

    A field is the value of its first path that has one, or None; those in `many` list all.
    A path through the same lists as the item's stays in the item's own elements.
    """
    writer = _Writer()
    lines = ["fallback = None"]
    for lists, items in [*((k, [*g]) for k, g in groupby(fields["item"], lists_of)), ([], [])]:
        paths = fields | {"item": items}
        cells = [
            (writer.all if name in many else writer.first)(
                paths.get(name, []), lists, absent.get(name, ())
            )
            for name in order
        ]
        item, row = order.index("item"), f"({', '.join(cells)},)"
        if not lists:
            lines += [f"row = {row}", f"if row[{item}] is not None: return [row]"]
            continue
        # An element that lacks an inner list is still a row, and may name an action.
        loops = [
            f"for node{depth + 1} in each({writer.at(path[:-1], lists[:depth])}) or [None]"
            for depth, path in enumerate(lists)
        ]
        lines += [f"if {writer.at(lists[0][:-1], [])}:", " found = []"]
        lines += [f"{' ' * depth} {loop}:" for depth, loop in enumerate(loops)]
        lines += [f"{' ' * len(loops)} found.append({row})"]
        lines += [f" for row in found:\n   if row[{item}] is not None: return found"]
        lines += [" fallback = fallback or found"]
    lines = ["def rows(node0):", *writer.preamble, *lines]
    exec("\n ".join([*lines, "return fallback or [row]"]), writer.names)
    return writer.names["rows"]  # type: ignore[no-any-return]


def _present(node: Any, path: Path, absent: Absent) -> list[Any]:
    return [value for value in values(node, path) if value not in absent]


class _Writer:
    """Writes expressions, in which `node0` is the record and `node1` its element of a list."""

    def __init__(self) -> None:
        self.names: dict[str, Any] = {"each": ALL.of, "present": _present, "empty": {}}
        self.preamble: list[str] = []
        self._inner: dict[Any, str] = {}

    def first(self, paths: list[Path], lists: list[Path], absent: Absent) -> str:
        none = self._name(absent)
        options = (self.at(path, lists, absent) for path in paths)
        present = (f"v if (v := {one}) is not None and v not in {none} else " for one in options)
        return "".join(present) + "None"

    def all(self, paths: list[Path], lists: list[Path], absent: Absent) -> str:
        none, parts = self._name((None, *absent)), []
        for path in paths:
            node, rest = self._by_keys(path, lists)
            one = f"([] if (v := {node}) in {none} else [v])"
            parts.append(f"present({node}, {self._name(rest)}, {none})" if rest else one)
        return " + ".join(parts) or "[]"

    def at(self, path: Path, lists: list[Path], absent: Absent = ()) -> str:
        """A path's first value."""
        node, rest = self._by_keys(path, lists)
        found = f"(present(v, {self._name(rest)}, {self._name(absent)}) or [None])[0]"
        return f"(None if (v := {node}) is None else {found})" if rest else node

    def _by_keys(self, path: Path, lists: list[Path]) -> tuple[str, Path]:
        """How far a path leads by keys alone, and the steps that are left."""
        shared = [start for start in lists if path[: len(start)] == start]
        node, steps = f"node{len(shared)}", path[len(shared[-1]) :] if shared else path
        keys = list(takewhile(lambda step: isinstance(step, str), steps))
        is_dict, left = node == "node0", keys
        if is_dict and len(keys) > 1:
            node, left = self._object(keys[0]), keys[1:]
        for key in map(self._name, left):
            get = f"(v.get({key}) if type(v := {node}) is dict else None)"
            node, is_dict = f"{node}.get({key})" if is_dict else get, False
        return node, steps[len(keys) :]

    def _object(self, key: Any) -> str:
        """The object under one of the record's keys. Many paths share it, so it is found once."""
        if key not in self._inner:
            name = self._inner[key] = f"inner{len(self._inner)}"
            found = f"node0.get({self._name(key)})"
            self.preamble.append(f"{name} = v if type(v := {found}) is dict else empty")
        return self._inner[key]

    def _name(self, value: Any) -> str:
        self.names[name := f"given{len(self.names)}"] = value
        return name
