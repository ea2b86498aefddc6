"""Delimited text, parsed by Arrow. What Arrow would misread is first spelt as strict CSV."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from toprecs.stream.events import MAX_RECORD_BYTES
from toprecs.stream.files.blocks import Block, count_lines
from toprecs.stream.files.cells import matching
from toprecs.stream.files.layout import QUOTED, Layout, Recognise, find_layout
from toprecs.stream.files.rows import BadRow, Batch, numbered

_PADDING = " \xa0"
_AT_ONCE = 2  # blocks
_NARROW = 4  # columns; a file with no more has few that go unread


def read_delimited(source: str, blocks: Iterator[Block], recognise: Recognise) -> Iterator[Batch]:
    """The rows of a file whose first block is not blank."""
    with ThreadPoolExecutor(_AT_ONCE) as pool:  # Arrow works without the GIL.
        parsing: deque[Future[Batch]] = deque()
        for parse in _parsings(source, blocks, recognise):
            parsing.append(pool.submit(parse))
            if len(parsing) > _AT_ONCE:
                yield parsing.popleft().result()
        while parsing:
            yield parsing.popleft().result()


def _parsings(
    source: str, blocks: Iterator[Block], recognise: Recognise
) -> Iterator[Callable[[], Batch]]:
    first = next(blocks)
    layout = find_layout(source, first, recognise)
    *above, text = first.text.split(b"\n", max(layout.header_line + 1 - first.line, 0))
    held, line = b"", first.line + len(above)
    for block, following in pairwise(chain([Block(text, line)], blocks, [None])):
        assert block
        text, held, unclosed = held + layout.dialect.unified(block.text), b"", list[int]()
        if mend := layout.dialect.quotes and (b'"' in text or _has_trailing(text, layout)):
            text, held, unclosed = _strict(text.decode(), layout, following is not None)
        reason = "a quote is opened and not closed"
        bad_rows = [BadRow(source, line + above, None, reason) for above in unclosed]
        yield partial(_parsed, source, Block(text, line), layout, bad_rows, trim=not mend)
        line += count_lines(text)


def _has_trailing(text: bytes, layout: Layout) -> bool:
    """Whether a line ends in a separator. This is several times as fast as `in`."""
    pair = np.frombuffer(f"{layout.dialect.mark}\n".encode(), np.uint16)
    halves = (text, memoryview(text)[1:])
    return any(pair in np.frombuffer(half, np.uint16, len(half) // 2) for half in halves)


def _strict(text: str, layout: Layout, more: bool) -> tuple[bytes, bytes, list[int]]:
    """Drop padding and trailing separators, and let a stray quote cost only its own line.

    Returns the text, a last row that runs on into `more` of it, and the lines that were blanked.
    """
    mark, width = re.escape(layout.dialect.mark), len(layout.names)
    tidy = rf'(?:{QUOTED}|(?!["{_PADDING}])[^{mark}\n]*+(?<![{_PADDING}]))'
    loose = rf'(?: *+{QUOTED} *+|(?! *")[^{mark}\n]*+)'
    rows = (
        rf"(?P<tidy>(?:{tidy}(?:{mark}{tidy}){{{width - 1}}}\n)++)"
        rf'|(?P<open>(?:{loose}{mark}){{,{width - 1}}}+ *+"(?:[^"]++|"")*+\Z)'
        rf"|{loose}(?:{mark}{loose}){{{width - 1}}}[{mark} ]*+\n|.*\n"
    )
    pieces, unclosed, at, line = [], [], 0, 0
    for_row = re.compile(rows).match
    while row := for_row(text, at):
        piece = row[0]
        if row["open"]:
            if more and len(piece) < MAX_RECORD_BYTES:
                break
            piece = piece[: piece.index("\n") + 1]
        at += len(piece)
        if not row["tidy"]:
            cells = layout.dialect.written_cells(piece[:-1])
            if any(cell.startswith('"') and cell.count('"') == 1 for cell in cells):
                unclosed += [line] * (not piece.startswith("#"))
                cells = []
            cells = cells if any(cells[width:]) else cells[:width]
            piece = layout.dialect.mark.join(map(_requoted, cells)) + "\n"
        pieces.append(piece)
        line += piece.count("\n")
    return "".join(pieces).encode(), text[at:].encode(), unclosed


def _requoted(cell: str) -> str:
    is_stray = cell.startswith('"') and not re.fullmatch(QUOTED, cell)
    return '"{}"'.format(cell.replace('"', '""')) if is_stray else cell


def _parsed(source: str, block: Block, layout: Layout, bad_rows: list[BadRow], trim: bool) -> Batch:
    names, misfits = numbered(len(layout.names)), []
    quoted = layout.dialect.quotes and b'"' in block.text

    def set_aside(row: csv.InvalidRow) -> str:
        misfits.append(row)
        return "skip"

    table = csv.read_csv(
        pa.py_buffer(block.text or b"\n"),
        csv.ReadOptions(use_threads=False, block_size=len(block.text) + 2, column_names=names),
        csv.ParseOptions(
            delimiter=layout.dialect.mark,
            quote_char=quoted and '"',
            newlines_in_values=quoted,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    fits = np.ones(len(table) + len(misfits), np.bool_)
    fits[[row.number - 1 for row in misfits]] = False
    lines = np.arange(block.line, block.line + len(fits))
    if quoted and len(fits) < count_lines(block.text):  # Cells span lines.
        within = np.zeros_like(lines)
        within[fits] = sum(pc.count_substring(column, "\n").to_numpy() for column in table.columns)
        lines += np.cumsum(within) - within
    for row in misfits:
        if not layout.dialect.is_blank(row.text) and not row.text.startswith("#"):
            reason = f"expected {len(names)} columns, found {row.actual_columns}"
            bad_rows.append(BadRow(source, int(lines[row.number - 1]), None, reason))

    @cache
    def column(index: int) -> pa.DictionaryArray:
        coded = table[index].combine_chunks().dictionary_encode()
        texts = pc.utf8_trim(coded.dictionary, _PADDING) if trim else coded.dictionary
        return pa.DictionaryArray.from_arrays(coded.indices, texts, safe=False)

    # Empty rows, rules, comments and a repeated header all show in the first column.
    header, lines = layout.names if layout.header_line else None, lines[fits]
    first = column(0)
    odd = matching(first.dictionary, r"^[-=_ ]*$|^# |^\x{feff}")
    odd = odd | np.asarray(pc.equal(first.dictionary, layout.names[0]) if header else False)
    if odd.any():
        rows = pc.binary_join_element_wise(*table.columns, layout.dialect.mark)
        skipped = matching(rows, layout.dialect.blank)
        if header:
            repeated = re.escape(layout.dialect.mark).join(f" *{re.escape(n)} *" for n in header)
            skipped = skipped | matching(rows, rf"^\x{{feff}}?{repeated}$")
        table, lines = table.filter(~skipped), lines[~skipped]
        column.cache_clear()
    for index in range(len(names) if len(names) <= _NARROW else 0):
        column(index)
    return Batch(source, layout.names, column, lines, bad_rows=bad_rows)
