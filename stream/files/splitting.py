"""Lines into cells. Arrow splits regular text; Python's `csv` takes what is ragged or misquoted."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from toprecs.stream.files.blocks import Block
from toprecs.stream.files.cells import whole
from toprecs.stream.files.rows import numbered

MAX_LINES_IN_A_ROW = 10_000
COLONS = "\x1f"
"""Stands in for "::", since parsers take one character. Cells between these are never quoted."""

_LOW_BYTES = np.array([256**count - 1 for count in range(9)], "<u8")

Columns = Callable[[int], pa.Array]


def tidy(text: bytes, separator: str) -> bytes:
    """The text with exactly one character between cells."""
    if separator == COLONS:
        return text.replace(b"::", COLONS.encode())
    if separator == " " and any(gap in b"\n%b\n" % text for gap in (b"\t", b"  ", b" \n", b"\n ")):
        gaps = rb'("[^"\n]*")|^[ \t]+|(?<![ \t])[ \t]++$|([ \t])[ \t]*'
        return re.sub(gaps, lambda gap: b" " if gap[2] else gap[1] or b"", text, flags=re.MULTILINE)
    return text


def is_quoted(block: Block, separator: str) -> bool:
    """Whether any cell may be in quotes."""
    return separator != COLONS and b'"' in block.text


def split_regular(block: Block, separator: str, width: int) -> Columns | None:
    """The block's columns, if each line is one row of the right width."""
    if not is_quoted(block, separator):
        return _sliced(block, separator, width)
    cell = rf'(?:"(?:[^"\n]|"")*"|[^"\n{separator}]*)'
    well_quoted = rf"\A(?:{cell}[\n{separator}])*\z"
    if not pc.match_substring_regex(pa.array([block.text]), well_quoted)[0].as_py():
        return None
    names = numbered(width)
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(block.text),
            arrow_csv.ReadOptions(
                use_threads=False, block_size=len(block.text) + 1, column_names=names
            ),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    return lambda index: whole(table[index])


def _sliced(block: Block, separator: str, width: int) -> Columns | None:
    """Without quotes there is nothing to parse: cells are what lies between the separators."""
    text = np.frombuffer(b"".join([b"\n", block.text, bytes(8)]), np.uint8)
    edges = np.flatnonzero((text == ord(separator)) | (text == ord("\n")))
    if len(edges) != block.lines * width + 1 or (text[edges[::width]] != ord("\n")).any():
        return None

    def column(index: int) -> pa.Array:
        starts, ends = edges[index:-1:width] + 1, edges[index + 1 :: width]
        longest = (lengths := ends - starts).max(initial=0)
        if longest > 8 or b"\0" in block.text:
            bounds = np.append(np.stack([starts, ends], 1), len(text)).astype(np.int32)
            spans = pa.StringArray.from_buffers(2 * block.lines, *map(pa.py_buffer, (bounds, text)))
            return spans.take(np.arange(0, len(spans), 2))
        # Short cells fit in a machine word, and words are told apart much faster than texts.
        if longest == 1 and lengths.all():
            words = text.take(starts)
        else:
            words = np.ndarray(len(text) - 7, "<u8", text, strides=1)[starts]
            words &= _LOW_BYTES.take(lengths)
        coded = pa.array(words).dictionary_encode()
        padded = pa.array(coded.dictionary.to_numpy().view(f"S{words.itemsize}"), pa.string())
        distinct = pc.ascii_rtrim(padded, "\0")
        return pa.DictionaryArray.from_arrays(coded.indices, distinct, safe=False)

    return column


def _reader(lines: Iterator[str] | list[str], separator: str) -> Iterator[list[str]]:
    if separator == COLONS:
        return (line.rstrip("\n").split(COLONS) for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ", strict=True)


def split_line(line: str, separator: str) -> list[str]:
    """The cells of a single line, taking quotes that are out of place as text."""
    try:
        return next(_reader([line], separator))
    except csv.Error:
        return line.rstrip("\n").split(separator)


def fits(row: list[str], width: int) -> bool:
    """Whether a row has the width, not counting empty cells past it."""
    return len(row) == width or (len(row) > width and not "".join(row[width:]).strip())


def split_records(
    lines: Iterator[str], separator: str, width: int
) -> Iterator[tuple[list[str], str]]:
    """Each record's cells and text. A stray quote costs its own line, not the lines after it."""
    taken: list[str] = []

    def feed(first: list[str]) -> Iterator[str]:
        for line in chain(first, lines):
            taken.append(line)
            if len(taken) > MAX_LINES_IN_A_ROW:
                return
            yield line

    reader = _reader(feed([]), separator)
    while True:
        try:
            row = next(reader)
        except StopIteration:
            return
        except csv.Error:
            row = None
        if row is not None and (len(taken) == 1 or fits(row, width)):
            yield row, "".join(taken)
        else:
            # The line that closed the stray quote may itself open a cell of several lines.
            again = [taken.pop()] if len(taken) > 1 else []
            yield from ((split_line(line, separator), line) for line in taken)
            reader = _reader(feed(again), separator)
        taken.clear()
