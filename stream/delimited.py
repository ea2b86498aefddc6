"""Delimited text: finds the separator and the header, then splits the lines."""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from toprecs.stream.blocks import Block
from toprecs.stream.cells import is_number
from toprecs.stream.errors import InvalidInput
from toprecs.stream.rows import SAMPLE_ROWS, Faults, Pending, Rows, numbered

MAX_COLUMNS = 10_000
_SEPARATORS = ("::", "\t", ";", "|", ",", " ")
_UNIT_SEPARATOR = "\x1f"  # Stands in for "::", since parsers take one character.
_CAREFUL_ROWS = 20_000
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
        text = _tidy(block.text.split(b"\n", above)[-1], self.separator)
        return block._replace(text=text, line=block.line + above, lines=block.lines - above)


def read_delimited(source: str, blocks: Iterator[Block], recognise: Recognise) -> Iterator[Pending]:
    """The rows of a file whose first block is not blank."""
    first = next(blocks)
    layout = _find_layout(source, first, recognise)
    tidied = map(layout.tidy, chain([first], blocks))
    for block in tidied:
        if b'"' not in block.text or layout.separator == "::":
            yield partial(_split, layout, block)
        elif _quotes_are_plain(layout, block) and (rows := _split_quickly(layout, block)):
            yield partial(_given, rows)
        else:
            # A quoted cell may run on into the next block, so the rest is read as one.
            for rows in _split_carefully(layout, chain([block], tidied)):
                yield partial(_given, rows)


def _given(rows: Rows) -> Rows:
    return rows


def _tidy(text: bytes, separator: str) -> bytes:
    if separator == "::":
        return text.replace(b"::", _UNIT_SEPARATOR.encode())
    if separator == " " and any(gap in b"\n" + text for gap in (b"\t", b"  ", b" \n", b"\n ")):
        gaps = rb'("[^"\n]*")|^[ \t]+|[ \t]+$|([ \t])[ \t]*'
        return re.sub(gaps, lambda gap: b" " if gap[2] else gap[1] or b"", text, flags=re.MULTILINE)
    return text


def _reader(lines: Iterator[str] | list[str], separator: str) -> Iterator[list[str]]:
    if separator == "::":
        return (line.rstrip("\n").split(_UNIT_SEPARATOR) for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ", strict=True)


def _cells(line: str, separator: str) -> list[str]:
    """The cells of a single line, taking quotes that are out of place as text."""
    try:
        return next(_reader([line], separator))
    except csv.Error:
        return line.rstrip("\n").split(separator)


def _find_layout(source: str, block: Block, recognise: Recognise) -> Layout:
    numbered_lines = enumerate(block.text.split(b"\n"), block.line)
    sample = dict(islice((pair for pair in numbered_lines if pair[1].strip()), SAMPLE_ROWS))
    tables = {separator: _table(sample, separator) for separator in _SEPARATORS}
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
    table = {n: _cells(_tidy(line, separator).decode(), separator) for n, line in sample.items()}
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
    unmistakable = separator in ("::", "\t") and width > 2
    return headed, share > 0.5 and separator != " ", round(share, 1), unmistakable, width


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


def _quotes_are_plain(layout: Layout, block: Block) -> bool:
    """Whether every quote is one that Arrow reads as the writer meant it."""
    cell = rf'(?:"(?:[^"\n]|"")*"|[^"\n{layout.separator}]*)'
    lines = rf"\A(?:{cell}[\n{layout.separator}])*\z"
    return bool(pc.match_substring_regex(pa.array([block.text]), lines)[0].as_py())


def _split(layout: Layout, block: Block) -> Rows:
    if rows := _split_quickly(layout, block):
        return rows
    (rows,) = _split_carefully(layout, iter([block]), limit=block.lines + 1)
    return rows


def _split_quickly(layout: Layout, block: Block) -> Rows | None:
    """Arrow's parse, if every line is one row of the right width."""
    names, colons = numbered(len(layout.names)), layout.separator == "::"
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(block.text),
            arrow_csv.ReadOptions(
                use_threads=False, block_size=len(block.text) + 1, column_names=names
            ),
            arrow_csv.ParseOptions(
                delimiter=_UNIT_SEPARATOR if colons else layout.separator,
                quote_char=False if colons else '"',
                ignore_empty_lines=False,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    if table.num_rows != block.lines:
        return None
    lines = np.arange(block.line, block.line + block.lines, dtype=np.uint32)
    # Only a row that starts with nothing, a space or a rule can be blank.
    starts = table[0].chunk(0)
    if pc.min(starts).as_py() < "0" or b"===" in block.text or b"___" in block.text:
        text = pc.binary_join_element_wise(*table.columns, "")
        filled = pc.invert(pc.match_substring_regex(text, rf"^(\s*|[-=_ ]{{{3 * len(names)},}})$"))
        table, lines = table.filter(filled), lines[filled.to_numpy()]
    return _rows(layout, block, lambda index: table[index].combine_chunks(), lines)


def _rows(
    layout: Layout, block: Block, cells: Callable[[int], pa.Array], lines: np.ndarray
) -> Rows:
    def unpadded(index: int) -> pa.Array:
        column = cells(index)
        if b" " not in block.text and b"\xa0" not in block.text:
            return column
        trimmed = pc.utf8_trim(column, " \xa0")
        if b'"' not in block.text or trimmed.equals(column):
            return trimmed
        quoted = [cell.decode() for cell in _QUOTED_PADDING.findall(block.text)]
        return pc.if_else(pc.is_in(column, pa.array(quoted, pa.string())), column, trimmed)

    notes = [] if block.encoding.startswith("utf") else [f"not UTF-8, so read as {block.encoding}"]
    faults = Faults(layout.source)
    return Rows(layout.names, unpadded, lines, faults, bool(layout.header_line), notes=notes)


def _split_carefully(
    layout: Layout, blocks: Iterator[Block], limit: int = _CAREFUL_ROWS
) -> Iterator[Rows]:
    """Python's parse, for ragged lines, stray quotes and cells that span lines."""
    first = next(blocks)
    encodings = {"utf-8"}

    def texts() -> Iterator[str]:
        for block in chain([first], blocks):
            encodings.add(block.encoding)
            yield from (line + "\n" for line in block.text.decode().split("\n")[:-1])

    width, line = len(layout.names), first.line
    records = _records(texts(), layout.separator, width)
    while True:
        run = list(islice(records, limit))
        table, lines, faults = [], [], Faults(layout.source)
        for row, text in run:
            if _is_blank(row):
                pass
            elif fault := _misfit(row, text, layout):
                faults.add(line, None, fault)
            else:
                table.append(row)
                lines.append(line)
            line += text.count("\n")
        block = Block("".join(text for _, text in run).encode(), 0, 0, min(encodings))
        rows = _rows(layout, block, partial(_column, table), np.array(lines, np.uint32))
        rows.faults = faults
        yield rows
        if len(run) < limit:
            return


def _column(table: list[list[str]], index: int) -> pa.Array:
    return pa.array([row[index] for row in table], pa.string())


def _fits(row: list[str], width: int) -> bool:
    return len(row) == width or (len(row) > width and not "".join(row[width:]).strip())


def _misfit(row: list[str], text: str, layout: Layout) -> str | None:
    if text.count('"') % 2 and layout.separator != "::":
        for cell in row:
            if cell.startswith('"') and cell.count('"') == 1 and f'"{cell}' not in text:
                return "a quote is opened and not closed"
    if not _fits(row, len(layout.names)):
        return f"expected {len(layout.names)} columns, found {len(row)}"
    return None


def _records(lines: Iterator[str], separator: str, width: int) -> Iterator[tuple[list[str], str]]:
    """Each record's cells and text. A stray quote costs its own line, not the lines after it."""
    again: deque[str] = deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, ""):
            taken.append(line)
            yield line

    reader = _reader(feed(), separator)
    while True:
        try:
            row = next(reader)
        except StopIteration:
            return
        except csv.Error:
            row = None
        if row is None or (len(taken) > 1 and not _fits(row, width)):
            again.extendleft(reversed(taken[1:]))
            del taken[1:]
            row, reader = _cells(taken[0], separator), _reader(feed(), separator)
        yield row, "".join(taken)
        taken.clear()
