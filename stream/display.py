"""How results read at a prompt and in a notebook. Users' text stays text in both."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any, ClassVar

MOST_ROWS = 50
_MOST_LISTED = 5


def html_table(rows: Sequence[Sequence[object]], headers: Sequence[str], caption: str) -> str:
    """The first `MOST_ROWS` rows. A cell that is a list has a line for each of its values."""

    def row(tag: str, cells: Iterable[object]) -> str:
        texts = ("<br>".join(escape(line) for line in _lines(cell)) for cell in cells)
        return "".join(f'<{tag} style="text-align: left">{text}</{tag}>' for text in texts)

    if len(rows) > MOST_ROWS:
        caption += f" (the first {MOST_ROWS} of {len(rows):,})"
    head = f"<thead><tr>{row('th', headers)}</tr></thead>" if headers else ""
    body = "".join(f"<tr>{row('td', cells)}</tr>" for cells in rows[:MOST_ROWS])
    # Without these classes, a notebook takes the text between two dollar signs for a formula.
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        f"<caption>{escape(caption)}</caption>{head}<tbody>{body}</tbody></table>"
    )


def one_a_line(opening: str, lines: Sequence[str], closing: str) -> str:
    """Such as a call with one argument a line."""
    body = "".join(f"    {line},\n" for line in _first(lines, MOST_ROWS))
    return f"{opening}\n{body}{closing}" if body else opening + closing


class Readable:
    """Shows a struct or a dataclass with one field a line."""

    __slots__ = ()
    __match_args__: ClassVar[tuple[str, ...]]

    def __repr__(self) -> str:
        lines = [f"{name}={_brief(value)}".replace("\n", "\n    ") for name, value in self.rows()]
        return one_a_line(f"{type(self).__name__}(", lines, ")")

    def _repr_html_(self) -> str:
        return html_table(self.rows(), (), type(self).__name__)

    def rows(self) -> list[tuple[str, Any]]:
        """Each field's name and value."""
        return [(name, getattr(self, name)) for name in type(self).__match_args__]


def _brief(value: object) -> str:
    if isinstance(value, list):
        return one_a_line("[", _first([*map(repr, value)], _MOST_LISTED), "]")
    return repr(value)


def _lines(cell: object) -> list[str]:
    if isinstance(cell, Readable):
        cell = dict(cell.rows())
    if isinstance(cell, dict):
        return [f"{name}: {value}" for name, value in cell.items()]
    if isinstance(cell, list):
        return _first([*map(str, cell)], _MOST_LISTED)
    return [] if cell is None else [str(cell)]


def _first(lines: Sequence[str], most: int) -> list[str]:
    return [*lines[:most], *[f"... {len(lines) - most:,} more"] * (len(lines) > most)]
