"""Delimited text: finds the separator and the header, then splits the lines."""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from toprecs.stream.errors import InvalidInput
from toprecs.stream.files.blocks import Block
from toprecs.stream.files.cells import is_number, texts
from toprecs.stream.files.rows import Faults, Pending, Rows, numbered
from toprecs.stream.files.splitting import (
    COLONS,
    Columns,
    fits,
    is_quoted,
    split_line,
    split_records,
    split_regular,
    tidy,
)

MAX_COLUMNS = 10_000
_SEPARATORS = (COLONS, "\t", ";", "|", ",", " ")
_SAMPLE_LINES = 60
_IRREGULAR_ROWS = 10_000
_QUOTED_PADDING = re.compile(rb'"(?=(\s[^"]*|[^"]*\s)")')
_IN_DATA = re.compile(r"\d\d|^(\w\d|nan?|n/a|null|none|inf|\W+)$", re.IGNORECASE)

Recognise = Callable[[list[str]], int]
"""How much a row looks like a header: 0 not at all, 1 in part, 2 it names all that is needed."""


@dataclass(frozen=True)
class Layout:
    """How a file's lines divide into columns."""

    source: str
    separator: str
    names: list[str]
    header_line: int
    """0 if there is no header."""

    def tidy(self, block: Block) -> Block:
        """The block without what precedes the data, and with one character between cells."""
        above = min(max(self.header_line + 1 - block.line, 0), block.lines)
        text = tidy(block.text.split(b"\n", above)[-1], self.separator)
        return block._replace(text=text, line=block.line + above, lines=block.lines - above)


def read_delimited(source: str, blocks: Iterator[Block], recognise: Recognise) -> Iterator[Pending]:
    """The rows of a file whose first block is not blank."""
    first = next(blocks)
    layout = _find_layout(source, first, recognise)
    tidied = map(layout.tidy, chain([first], blocks))
    for block in tidied:
        if not is_quoted(block, layout.separator):
            yield partial(_unquoted_rows, layout, block)
        elif rows := _regular_rows(layout, block):
            yield partial(_given, rows)
        else:
            # A quoted cell may run on into the next block, so the rest is read as one.
            for rows in _irregular_rows(layout, chain([block], tidied)):
                yield partial(_given, rows)


def _given(rows: Rows) -> Rows:
    return rows


def _find_layout(source: str, block: Block, recognise: Recognise) -> Layout:
    lines = enumerate(io.BytesIO(block.text), block.line)
    sample = dict(islice(((n, line[:-1]) for n, line in lines if line.strip()), _SAMPLE_LINES))
    text = tidy(b"\n".join(sample.values()), COLONS)
    present = [separator for separator in _SEPARATORS if separator.encode() in text]
    tables = {separator: _table(sample, separator) for separator in present or [","]}
    separator = max(tables, key=lambda each: _fit(each, list(tables[each].values()), recognise))
    table = tables[separator]
    width = _usual_width(list(table.values()))
    if width < 2:
        raise InvalidInput(
            f"{source} has one column; separate the columns with commas, semicolons, tabs or spaces"
        )
    header_line = _find_header(table, recognise)
    names = [name.strip() for name in table[header_line]] if header_line else numbered(width)
    below = [row for line, row in table.items() if line > header_line]
    if header_line and below and all(len(row) == len(names) + 1 and row[-1] for row in below):
        if sample[header_line].startswith(b'"'):  # R names no column for its row names.
            names.insert(0, "")
    elif header_line:
        while len(names) > max(_usual_width(below), 2) and not names[-1]:
            names.pop()
    if len(names) > MAX_COLUMNS:
        raise InvalidInput(f"{source} has more than {MAX_COLUMNS} columns")
    return Layout(source, separator, names, header_line)


def _table(sample: dict[int, bytes], separator: str) -> dict[int, list[str]]:
    table = {n: split_line(tidy(line, separator).decode(), separator) for n, line in sample.items()}
    return {line: row[: MAX_COLUMNS + 1] for line, row in table.items() if not _is_blank(row)}


def _is_blank(row: list[str]) -> bool:
    """Empty, a comment or a rule."""
    if len(row) == 1 and row[0].startswith("#"):
        return True
    text = "".join(row).strip()
    return not text or (len(text) >= 3 * len(row) and not text.strip("-=_ "))


def _usual_width(rows: list[list[str]]) -> int:
    counts = Counter(len(row) for row in rows if len(row) > 1)
    return max(counts, key=lambda width: (counts[width], width), default=1)


def _fit(separator: str, rows: list[list[str]], recognise: Recognise) -> tuple[float, ...]:
    """Greater for the likelier separator. Spaces occur inside cells, so they come last."""
    width = _usual_width(rows)
    share = sum((len(row) > 1) + (len(row) == width > 1) for row in rows) / max(2 * len(rows), 1)
    headed = any(recognise(row) == 2 for row in rows if separator != " " or len(row) == width)
    unmistakable = separator in (COLONS, "\t") and width > 2
    plausible = (headed or share > 0.5) and separator != " "
    return headed, plausible, round(share, 1), unmistakable, width


def _find_header(table: dict[int, list[str]], recognise: Recognise) -> int:
    """The header's line, or 0. What stands above it is a title."""
    width = _usual_width(list(table.values()))
    full = [(line, row) for line, row in table.items() if len(row) > 1]
    data_above = 0
    for line, row in full:
        if recognise(row) == 2:
            return line
        # Past real rows, a header is that of a second file appended to the first.
        data_above += sum(map(bool, row)) >= max(width, 3) and any(map(is_number, row[2:]))
        if data_above > 1:
            break
    full = [(line, row) for line, row in full if len(row) >= width and sum(map(bool, row)) > 1]
    if not full or any(map(is_number, full[0][1])):
        return 0
    (line, first), below = full[0], [row for _, row in full[1:]]
    columns = list(zip(first, zip(*below, strict=False), strict=False))
    if any(name and name in column for name, column in columns):
        return 0
    words = not any(_IN_DATA.search(name) for name in first)
    over_numbers = any(name and _mostly_numeric(column) for name, column in columns)
    return line if (words and over_numbers) or recognise(first) else 0


def _mostly_numeric(column: tuple[str, ...]) -> bool:
    return sum(is_number(cell.strip()[:4]) for cell in column) > 0.6 * len(column)


def _regular_rows(layout: Layout, block: Block) -> Rows | None:
    columns = split_regular(block, layout.separator, len(layout.names))
    lines = np.arange(block.line, block.line + block.lines, dtype=np.uint32)
    return _rows(layout, block, columns, lines, Faults(layout.source)) if columns else None


def _unquoted_rows(layout: Layout, block: Block) -> Rows:
    if rows := _regular_rows(layout, block):
        return rows
    # Mend or drop the lines of another width, and the rest is regular.
    separator, width, faults = layout.separator, len(layout.names), Faults(layout.source)
    kept = {}
    for line, text in enumerate(block.text.decode().split("\n"), block.line):
        if text.count(separator) == width - 1:
            kept[line] = text
        elif text and fits(row := text.split(separator), width):
            kept[line] = separator.join(row[:width])
        elif text and not _is_blank(row):
            faults.add(line, None, str(_misfit(row, text, layout)))
    mended = block._replace(text="\n".join([*kept.values(), ""]).encode(), lines=len(kept))
    columns = split_regular(mended, separator, width)
    assert columns
    return _rows(layout, mended, columns, np.fromiter(kept, np.uint32), faults)


def _rows(
    layout: Layout, block: Block, columns: Columns, lines: np.ndarray, faults: Faults
) -> Rows:
    @cache
    def unpadded(index: int) -> pa.Array:
        if b" " not in block.text and b"\xa0" not in block.text:
            return columns(index)
        column = texts(columns(index))
        trimmed = pc.utf8_trim(column, " \xa0")
        if b'"' not in block.text or trimmed.equals(column):
            return trimmed
        quoted = [cell.decode() for cell in _QUOTED_PADDING.findall(block.text)]
        return pc.if_else(pc.is_in(column, pa.array(quoted, pa.string())), column, trimmed)

    return Rows(layout.names, unpadded, lines, faults, bool(layout.header_line), notes=block.notes)


def _irregular_rows(layout: Layout, blocks: Iterator[Block]) -> Iterator[Rows]:
    first = next(blocks)
    encodings = {"utf-8"}

    def each_line() -> Iterator[str]:
        for block in chain([first], blocks):
            encodings.add(block.encoding)
            yield from (line + "\n" for line in block.text.decode().split("\n")[:-1])

    width, line = len(layout.names), first.line
    records = split_records(each_line(), layout.separator, width)
    while True:
        run = list(islice(records, _IRREGULAR_ROWS))
        table, lines, faults = [], [], Faults(layout.source)
        for row, text in run:
            usual = len(row) == width and not text.count('"') % 2
            if usual or (row and not (fault := _misfit(row, text, layout))):
                table.append(row)
                lines.append(line)
            elif row and not _is_blank(row):
                faults.add(line, None, str(fault))
            line += text.count("\n")
        block = Block("".join(text for _, text in run).encode(), 0, 0, min(encodings))
        yield _rows(layout, block, partial(_column, table), np.array(lines, np.uint32), faults)
        if len(run) < _IRREGULAR_ROWS:
            return


def _column(table: list[list[str]], index: int) -> pa.Array:
    return pa.array([row[index] for row in table], pa.string())


def _misfit(row: list[str], text: str, layout: Layout) -> str | None:
    if text.count('"') % 2 and layout.separator != COLONS:
        for cell in row:
            if cell.startswith('"') and cell.count('"') == 1 and f'"{cell}' not in text:
                return "a quote is opened and not closed"
    if not fits(row, len(layout.names)):
        return f"expected {len(layout.names)} columns, found {len(row)}"
    return None
