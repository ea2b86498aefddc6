"""Any source as batches of rows: delimited text, JSON, Parquet, a data frame or a matrix."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, dropwhile, zip_longest
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from toprecs.stream.batching import batched
from toprecs.stream.errors import InvalidInput
from toprecs.stream.files.blocks import MAX_WHOLE_BYTES, Block, blocks
from toprecs.stream.files.cells import ABSENT, column_of
from toprecs.stream.files.delimited import read_delimited
from toprecs.stream.files.layout import Recognise
from toprecs.stream.files.rows import MAX_COLUMNS, BadRow, Batch, Report, numbered, shown
from toprecs.stream.values import UNDECODABLE, decode_json, elements, undecodable

_BATCH_ROWS = 2**17
_JSON_ARRAY = re.compile(rb"\s*\[\s*[{\]]").match
_JSON_LINES = re.compile(rb'\s*+(?:.*\n){,4}?[ \t]*\{\s*"[^"]*"\s*:').match
_ARRAY_THEN_MORE = re.compile(rb"\s*+.*\][ \t]*+\n\s*+[\[{]").match  # as a topic's records may be


def is_path(source: Any) -> bool:
    return isinstance(source, str | PathLike)


def each_source(given: Any) -> list[Any]:
    """Each file or table of a list. Anything else, a list of rows too, is one source."""
    first = given[0] if isinstance(given, list | tuple) and given else {}
    inner = first[0] if isinstance(first, list | tuple) and first else []
    is_row = isinstance(first, dict) or not isinstance(inner, dict | list | tuple)
    return [given] if is_row else list(given)


def files_in(source: Any) -> list[Any]:
    """The data files in and under a folder, by name. Any other source stands for itself."""
    if not is_path(source):
        return [source]
    if not (folder := Path(source).expanduser()).is_dir():
        return [folder]
    if (folder / "rocksdb").is_dir():
        raise InvalidInput(f"{folder} is a store; load what `toprecs export` writes from it")
    aside = re.compile(r"(?i)(^|/)([._]|readme|licen[cs]e)").search  # Such as _SUCCESS.
    names = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    if files := [folder / name for name in names if not aside(name.as_posix())]:
        return files
    raise InvalidInput(f"cannot read {folder}: the folder holds no file")


def format_of(
    path: Path, encoding: str | None = None, report: Report | None = None
) -> tuple[str, Iterator[Block]]:
    """One of "parquet", "array", "lines" and "delimited", and the text from its first word on."""
    if path.is_file():  # A pipe can be read only once.
        try:
            with path.open("rb") as file:
                if file.read(5) == b"PAR1\x15":
                    return "parquet", iter(())
        except OSError as error:
            raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    filled = dropwhile(lambda block: block.text.isspace(), blocks(path, encoding, report))
    if not (first := next(filled, None)):
        raise InvalidInput(f"{path} is empty")
    text = chain([first], filled)
    if _JSON_ARRAY(first.text):
        return "lines" if _ARRAY_THEN_MORE(first.text) else "array", text
    return "lines" if _JSON_LINES(first.text) else "delimited", text


def read_batches(
    source: Any, recognise: Recognise, encoding: str | None, report: Report
) -> Iterator[Batch]:
    """The rows of one file or table."""
    if not isinstance(source, Path):
        return _read_frame(source)
    name, text = format_of(source, encoding, report)
    if name == "parquet":
        return _arrow_batches(str(source), parquet_batches(source, _BATCH_ROWS))
    if name == "lines":
        return (_json_batch(str(source), block.json_lines(), "line") for block in text)
    if name == "array":
        rows = enumerate(array_elements(str(source), text))
        return (_json_batch(str(source), some, "row") for some in batched(rows, _BATCH_ROWS))
    return read_delimited(str(source), text, recognise)


def array_elements(source: str, text: Iterable[Block]) -> list[Any]:
    """The elements of a file that is one JSON array, each still to be decoded."""
    document = bytearray()
    for block in text:
        document += block.text
        if len(document) > MAX_WHOLE_BYTES:
            raise InvalidInput(f"{source}: past {MAX_WHOLE_BYTES} bytes, write one object a line")
    try:
        return elements(document)
    except UNDECODABLE as error:
        raise InvalidInput(f"{source}: {undecodable(error)}") from None


def _json_batch(source: str, records: Iterable[tuple[int, Any]], unit: str) -> Batch:
    objects, bad_rows = {}, []
    for line, record in records:
        try:
            if not isinstance(fields := decode_json(record), dict):
                raise InvalidInput("expected a JSON object")
            objects[line] = fields
        except (*UNDECODABLE, InvalidInput) as error:
            bad_rows.append(BadRow(source, line, None, undecodable(error), unit))
    return _object_batch(source, objects, unit, bad_rows)


def _object_batch(source: str, rows: dict[int, Any], unit: str, bad_rows: list[BadRow]) -> Batch:
    objects = list(rows.values())
    keys = list(dict.fromkeys(chain.from_iterable(objects)))[:MAX_COLUMNS]
    column = cache(lambda index: column_of([row.get(keys[index], ABSENT) for row in objects]))
    lines = np.fromiter(rows, np.int64)
    return Batch(source, list(map(str, keys)), column, lines, unit, bad_rows, objects)


def parquet_batches(path: Path, rows: int) -> Iterator[pa.RecordBatch]:
    """A Parquet file, so many rows at a time."""
    from pyarrow.parquet import ParquetFile

    options = {"page_checksum_verification": True, "pre_buffer": False, "buffer_size": 2**20}
    try:
        with ParquetFile(path, **options) as file:
            for batch in file.iter_batches(rows):
                batch.validate(full=True)
                yield batch
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InvalidInput(f"cannot read {path} as Parquet: {str(error)[:200]!r}") from None


def _read_frame(frame: Any) -> Iterator[Batch]:
    if hasattr(frame, "tocoo"):  # A sparse matrix of users by items, in which 0 is no rating.
        cells = frame.tocoo().tocsr().tocoo()
        kept = (part[cells.data != 0] for part in (cells.row, cells.col, cells.data))
        frame = dict(zip(numbered(3), kept, strict=True))  # They may be ratings or counts.
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        # Column by column, since pandas allows mixed types in one and Arrow does not.
        named = [level for level in frame.index.names if level and level not in frame.columns]
        frame = frame.reset_index(named) if named else frame
        yield _batch("table", frame.columns, lambda i: column_of(frame.iloc[:, i]), 0, len(frame))
    elif isinstance(frame, list | tuple | Iterator | np.ndarray) and not hasattr(frame, "schema"):
        yield _python_rows(frame)
    else:
        try:
            table = pa.table(frame.collect() if type(frame).__name__ == "LazyFrame" else frame)
        except (pa.ArrowException, TypeError, ValueError) as error:
            got = f"{type(frame).__name__}: {shown(str(error))}"
            raise InvalidInput(f"expected a path or a data frame, got {got}") from None
        table.validate(full=True)
        yield from _arrow_batches("table", table.to_batches(8 * _BATCH_ROWS))


def _python_rows(given: Any) -> Batch:
    """Dicts, or else tuples or lists. A named tuple or a structured array names its columns."""
    is_array = isinstance(given, np.ndarray)
    rows = np.atleast_1d(given).tolist() if is_array else list(given)
    if all(isinstance(row, dict) for row in rows):
        return _object_batch("table", dict(enumerate(rows)), "row", [])
    if not all(isinstance(row, tuple | list) for row in rows):
        raise InvalidInput(
            "expected a path, a data frame, or rows that are all dicts or all tuples;"
            f" the first is {shown(rows[0])}"
        )
    columns = list(zip_longest(*rows))
    names = given.dtype.names if is_array else getattr(rows[0], "_fields", None)
    names = names or numbered(len(columns))
    return _batch("table", names, lambda index: column_of(list(columns[index])), 0, len(rows))


def _arrow_batches(source: str, batches: Iterable[pa.RecordBatch]) -> Iterator[Batch]:
    start = 0
    for batch in batches:
        yield _batch(source, batch.schema.names, batch.column, start, len(batch))
        start += len(batch)


def _batch(source: str, names: Any, column: Callable[[int], Any], start: int, rows: int) -> Batch:
    names = list(map(str, names))
    if all(re.fullmatch(r"(column_?|f)?\d+", name) for name in names):
        names = numbered(len(names))
    return Batch(source, names, cache(column), np.arange(start, start + rows), "row")
