"""Finds the separator and the header of delimited text, from its first lines."""

import io
import re
from collections import Counter
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from toprecs.stream.errors import InvalidInput
from toprecs.stream.files.blocks import Block
from toprecs.stream.files.cells import is_number
from toprecs.stream.files.rows import MAX_COLUMNS, numbered, shown

QUOTED = r'"(?:[^"]++|"")*+"'
ONE_ROW_EACH = "write one row for each user and item"
_SEPARATORS = ("::", "\t", ";", "|", ",", " ")
_SAMPLE_LINES = 60
_IN_DATA = re.compile(r"\d\d|^(\w\d|nan?|n/a|null|none|inf|\W+)$", re.IGNORECASE)
_MARKUP = re.compile(r"(?i)\s*<(!|\?xml|html|head|body|meta|script|title|div|h1|p>|error)").match
_COMPLAINT = re.compile(
    r"(?i).{,40}\b(error|denied|forbidden|unauthori[sz]ed|not found|too many|git-lfs)\b"
).match

Recognise = Callable[[list[str]], int]
"""How much a row looks like a header: 0 not at all, 1 in part, 2 it names all that is needed."""


class Dialect:
    """A separator. Parsers take one character, so `mark` stands in for "::" and for spaces."""

    def __init__(self, separator: str) -> None:
        self.separator, self.quotes = separator, separator != "::"
        self.mark = "\x1f" if separator in ("::", " ") else separator
        self.blank = rf"^(?:[\s{self.mark}]|[-=_]{{3}}[-=_]*)*$|^# |^```"
        """Matches an empty row, a rule or a comment."""
        quoted = f" *({QUOTED}) *{re.escape(self.mark)}|" if self.quotes else "()"
        self._cells = re.compile(f"{quoted}([^{self.mark}]*){re.escape(self.mark)}").findall

    def unified(self, text: bytes) -> bytes:
        """The text with exactly one `mark` between cells."""
        mark = self.mark.encode()
        if self.separator != " ":
            return text if self.quotes else text.replace(b"::", mark)
        words = re.compile(rb'"[^"]*+"\S*|\S+').findall if b'"' in text else bytes.split
        return b"\n".join([mark.join(words(line)) for line in text.split(b"\n")])

    def written_cells(self, row: str) -> list[str]:
        """The cells of one row, with their quotes and without padding."""
        return [quoted or plain.strip(" \xa0") for quoted, plain in self._cells(row + self.mark)]

    def is_blank(self, row: str) -> bool:
        return bool(re.match(self.blank.replace("]*)", "]*+)"), row))


class Layout(NamedTuple):
    dialect: Dialect
    names: list[str]
    header_line: int
    """0 if there is no header."""


def find_layout(source: str, block: Block, recognise: Recognise) -> Layout:
    """Raises for text that is no table."""
    lines = ((n, line[:-1]) for n, line in enumerate(io.BytesIO(block.text), block.line))
    sample = dict(islice(((n, line[: 2**20]) for n, line in lines if line.strip()), _SAMPLE_LINES))
    text = b"\n".join(sample.values())
    tables = {mark: _split(sample, Dialect(mark)) for mark in _SEPARATORS if mark.encode() in text}
    separator = max(tables, key=lambda each: _fit(each, tables[each], recognise), default=",")
    table = tables.get(separator, {})
    if (width := _usual_width(table)) < 2:
        raise InvalidInput(
            f"{source} has one column; separate the columns with commas, semicolons, tabs or spaces"
        )
    header_line = _find_header(table, recognise)
    names = table[header_line] if header_line else numbered(width)
    below = {line: row for line, row in table.items() if line > header_line}
    if not header_line or (text.lstrip().startswith(b"<") and not recognise(names)):
        _refuse_other_text(source, text.decode(errors="ignore"), separator, list(table.values()))
    if header_line and below and {len(row) for row in below.values()} == {len(names) + 1}:
        if sample[header_line].startswith(b'"') and all(row[-1] for row in below.values()):
            names.insert(0, "")  # R names no column for its row names.
    elif header_line:
        while len(names) > max(_usual_width(below), 2) and not names[-1]:
            names.pop()
    if len(names) > MAX_COLUMNS:
        raise InvalidInput(f"{source} has more than {MAX_COLUMNS} columns")
    return Layout(Dialect(separator), names, header_line)


def _split(sample: dict[int, bytes], dialect: Dialect) -> dict[int, list[str]]:
    lines = {n: dialect.unified(line).decode(errors="ignore") for n, line in sample.items()}
    return {
        n: [cell.strip('"') for cell in dialect.written_cells(line)[: MAX_COLUMNS + 1]]
        for n, line in lines.items()
        if not dialect.is_blank(line)
    }


def _usual_width(table: dict[int, list[str]]) -> int:
    counts = Counter(len(row) for row in table.values() if len(row) > 1)
    return max(counts, key=lambda width: (counts[width], width), default=1)


def _fit(separator: str, table: dict[int, list[str]], recognise: Recognise) -> tuple[float, ...]:
    """Greater for the likelier separator. Spaces occur inside cells, so they come last."""
    width, rows = _usual_width(table), table.values()
    share = sum((len(row) > 1) + (len(row) == width > 1) for row in rows) / max(2 * len(rows), 1)
    headed = any(recognise(row) == 2 for row in rows if separator != " " or len(row) == width)
    plausible = (headed or share > 0.5) and separator != " "
    return headed, plausible, round(share, 1), separator in ("::", "\t") and width > 2, width


def _find_header(table: dict[int, list[str]], recognise: Recognise) -> int:
    """The header's line, or 0. What stands above it is a title."""
    width, data_above = _usual_width(table), 0
    for line, row in table.items():
        if recognise(row) == 2:
            return line
        # Past real rows, a header is that of a second file appended to the first.
        data_above += sum(map(bool, row)) >= max(width, 3) and any(map(is_number, row[2:]))
        if data_above > 1:
            break
    full = [(n, row) for n, row in table.items() if len(row) >= width and sum(map(bool, row)) > 1]
    if not full or any(map(is_number, full[0][1])):
        return 0
    (line, first), *below = full
    columns = [(name, cells) for name, *cells in zip(*(row for _, row in full), strict=False)]
    if any(name and name in cells for name, cells in columns):
        return 0
    words = not any(_IN_DATA.search(name) for name in first)
    numeric = (sum(is_number(cell[:4]) for cell in cells) for name, cells in columns if name)
    return line if (words and max(numeric) > 0.6 * len(below)) or recognise(first) else 0


def _refuse_other_text(source: str, text: str, separator: str, rows: list[list[str]]) -> None:
    """With no header to go by, much that is no table would pass for clicks."""
    widths = Counter(len(row) for row in rows)
    words = separator == " " or " " in rows[0][0] or (separator == "," and ", " in text)
    figures = re.search(r"(?m)\d$", text) or any(is_number(c) for row in rows for c in row[2:3])
    prose = max(widths.values()) == 1 and not figures
    if _MARKUP(text) or (words and (prose or _COMPLAINT(text))):
        raise InvalidInput(
            f"{source} reads like a web page or a message: {shown(text.lstrip())}; if it is a"
            " table, give it a header, such as user,item"
        )
    if re.search(r"(?m)^\w+:\n", text) and widths[_usual_width(dict(enumerate(rows)))] > 1:
        raise InvalidInput(f"{source} lists rows under headings such as '17:'; {ONE_ROW_EACH}")
    if len(widths) > 2 and max(widths.values()) <= 2 * len(rows) / 3 and min(widths) > 1:
        raise InvalidInput(
            f"{source} has no header, and rows of {min(widths)} to {max(widths)} cells; if a line"
            f" lists all of a user's items, {ONE_ROW_EACH}"
        )
