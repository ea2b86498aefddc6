"""Any source as runs of rows: delimited text, JSON, Parquet or a data frame."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain, dropwhile, zip_longest
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from toprecs.stream.errors import InvalidInput
from toprecs.stream.files.blocks import MAX_WHOLE_BYTES, PARQUET, Block, blocks
from toprecs.stream.files.cells import column_of, whole
from toprecs.stream.files.columns import COMMANDS
from toprecs.stream.files.delimited import MAX_COLUMNS, Recognise, read_delimited
from toprecs.stream.files.recording import is_login
from toprecs.stream.files.rows import Faults, Pending, Rows, numbered, shown
from toprecs.stream.logins import Login
from toprecs.stream.values import UNDECODABLE, decode_json, elements, undecodable

_BATCH_ROWS = 2**17
_THREADS = min(4, os.cpu_count() or 1)
_JSON_ARRAY = re.compile(rb"\s*\[\s*[{\]]")
_JSON_LINES = re.compile(rb'^[ \t]*\{\s*"[^"]*"\s*:', re.MULTILINE)
_LOGIN_KEYS = {*Login.__struct_fields__, "time"}

Part = TypeVar("Part")


def read_table(source: Any, recognise: Recognise) -> Iterator[Pending]:
    """A source's rows, in at least one run."""
    if not isinstance(source, str | os.PathLike):
        return _read_frame(source)
    path = Path(source).expanduser()
    return _read_parquet(path) if _is_parquet(path) else _read_text(path, recognise)


def in_parallel(work: Callable[[Pending], Part], runs: Iterable[Pending]) -> Iterator[Part]:
    """`work` on each run, in order, with only a few runs in memory at a time."""
    with ThreadPoolExecutor(_THREADS, "toprecs-read") as pool:
        started: deque[Future[Part]] = deque()
        for run in runs:
            started.append(pool.submit(work, run))
            if len(started) > 2 * _THREADS:
                yield started.popleft().result()
        yield from (future.result() for future in started)


def is_recording(path: str | os.PathLike[str], *, expected: bool = False) -> bool:
    """Whether a file is JSON Lines with typed events or logins, rather than only rating rows.

    Where a recording is `expected`, any JSON Lines are one.
    """
    path = Path(path).expanduser()
    if path.is_fifo() or _is_parquet(path):
        return False
    first, text = _text(path)
    if _JSON_ARRAY.match(first.text):
        return _is_more_than_a_rating(first.text.lstrip().partition(b"\n")[0])
    lines = (line for block in text for _, line in block.json_lines())
    return _is_json_lines(first.text) and (expected or any(map(_is_more_than_a_rating, lines)))


def _is_more_than_a_rating(line: bytes) -> bool:
    try:
        fields = decode_json(line)
    except UNDECODABLE:
        return False
    if isinstance(fields, list):  # A topic's record of several events.
        return any(isinstance(one, dict) and {"user", "item"} <= one.keys() for one in fields)
    if not isinstance(fields, dict) or not fields:
        return False
    # A table may call its item anything, so the lack of an `item` alone makes no login.
    plainly = fields.keys() <= _LOGIN_KEYS or fields.keys() >= {"user", "k"}
    return (plainly and is_login(fields)) or fields.get("type") in ("rate", *COMMANDS)


def _is_json_lines(text: bytes) -> bool:
    """Whether one of the first lines starts an object."""
    return bool(_JSON_LINES.search(b"\n".join(text.lstrip().split(b"\n", 5)[:5])))


def _is_parquet(path: Path) -> bool:
    """Whether the file starts as Parquet does, or is named so."""
    try:
        if not path.is_file():  # A pipe can be read only once.
            return False
        with path.open("rb") as file:
            return file.read(5) == PARQUET + b"\x15" or path.suffix.lower() == ".parquet"
    except OSError:
        return False  # Reading it as text says why.


def _text(path: Path) -> tuple[Block, Iterator[Block]]:
    """The first block that is not blank, and all blocks from that one on."""
    filled = dropwhile(lambda block: block.text.isspace(), blocks(path))
    first = next(filled, Block(b"", 1, 0, "utf-8"))
    return first, chain([first], filled)


def _read_text(path: Path, recognise: Recognise) -> Iterator[Pending]:
    first, text = _text(path)
    if not first.text:
        raise InvalidInput(f"{path} is empty")
    if _JSON_ARRAY.match(first.text):
        yield from _read_json_array(str(path), text)
    elif _is_json_lines(first.text):
        yield from (partial(_json_lines, str(path), block) for block in text)
    else:
        yield from read_delimited(str(path), text, recognise)


def _json_lines(source: str, block: Block) -> Rows:
    rows = _json_rows(Faults(source), block.json_lines())
    rows.notes += block.notes
    return rows


def _read_json_array(source: str, text: Iterable[Block]) -> Iterator[Pending]:
    document = bytearray()
    for block in text:
        document += block.text
        if len(document) > MAX_WHOLE_BYTES:
            raise InvalidInput(f"{source}: past {MAX_WHOLE_BYTES} bytes, write one object a line")
    try:
        records = elements(document)
    except UNDECODABLE as error:
        raise InvalidInput(f"{source}: {undecodable(error)}") from None
    for start in range(0, len(records) or 1, _BATCH_ROWS):
        run = enumerate(records[start : start + _BATCH_ROWS], start)
        yield partial(_json_rows, Faults(source, "row"), run)


def _json_rows(faults: Faults, records: Iterable[tuple[int, Any]]) -> Rows:
    objects, lines = [], []
    for line, record in records:
        try:
            fields = decode_json(record)
        except UNDECODABLE as error:
            faults.add(line, None, undecodable(error))
            continue
        if isinstance(fields, dict):
            objects.append(fields)
            lines.append(line)
        else:
            faults.add(line, None, "expected a JSON object")
    return _object_rows(objects, np.array(lines, np.uint32), faults)


def _object_rows(objects: Sequence[dict[Any, Any]], lines: np.ndarray, faults: Faults) -> Rows:
    keys = list(dict.fromkeys(chain.from_iterable(objects)))[:MAX_COLUMNS]
    return Rows(
        [str(key) for key in keys],
        lambda index: column_of([fields.get(keys[index]) for fields in objects]),
        lines,
        faults,
        absent=lambda index: np.array([keys[index] not in fields for fields in objects], np.bool_),
    )


def _read_parquet(path: Path) -> Iterator[Pending]:
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path, page_checksum_verification=True) as file:
            yield from _batches(str(path), file.schema_arrow, file.iter_batches(_BATCH_ROWS))
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InvalidInput(f"cannot read {path} as Parquet: {str(error)[:200]!r}") from None


def _read_frame(frame: Any) -> Iterator[Pending]:
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        # Column by column, since pandas allows mixed types in one and Arrow does not.
        named = [level for level in frame.index.names if level and level not in frame.columns]
        frame = frame.reset_index(named) if named else frame
        names = [str(name) for name in frame.columns]
        yield partial(_frame_rows, "table", names, lambda i: column_of(frame.iloc[:, i]), 0, frame)
    elif isinstance(frame, list | tuple | Iterator | np.ndarray) and not _is_arrow(frame):
        yield _python_rows(frame)
    else:
        try:
            table = pa.table(frame.collect() if type(frame).__name__ == "LazyFrame" else frame)
        except (pa.ArrowException, TypeError, ValueError) as error:
            got = f"{type(frame).__name__}: {shown(str(error))}"
            raise InvalidInput(f"expected a path or a data frame, got {got}") from None
        yield from _batches("table", table.schema, table.to_batches(_BATCH_ROWS))


def _is_arrow(frame: Any) -> bool:
    return hasattr(frame, "__arrow_c_stream__")


def _python_rows(given: Any) -> Pending:
    """Dicts, or else tuples or lists. A named tuple or a structured array names its columns."""
    is_array = isinstance(given, np.ndarray)
    rows = np.atleast_1d(given).tolist() if is_array else list(given)
    if all(isinstance(row, dict) for row in rows):
        return partial(_object_rows, rows, np.arange(len(rows)), Faults("table", "row"))
    if not all(isinstance(row, tuple | list) for row in rows):
        raise InvalidInput(
            "expected a path, a data frame, or rows that are all dicts or all tuples;"
            f" the first is {shown(rows[0])}"
        )
    columns = list(zip_longest(*rows))
    own = given.dtype.names if is_array else getattr(rows[0], "_fields", None)
    names = list(own or numbered(len(columns)))
    return partial(_frame_rows, "table", names, lambda i: column_of(list(columns[i])), 0, rows)


def _batches(source: str, schema: pa.Schema, batches: Iterable[Any]) -> Iterator[Pending]:
    start = 0
    for batch in filter(len, batches):
        batch.validate(full=True)
        yield partial(_frame_rows, source, schema.names, partial(_column, batch), start, batch)
        start += len(batch)
    if not start:
        yield partial(_frame_rows, source, schema.names, lambda _: pa.nulls(0), 0, ())


def _column(batch: pa.RecordBatch, index: int) -> pa.Array:
    return whole(batch.column(index))


def _frame_rows(
    source: str, names: list[str], column: Callable[[int], pa.Array], start: int, rows: Any
) -> Rows:
    headed = not all(re.fullmatch(r"(column_?|f)?\d+", name) for name in names)
    lines = np.arange(start, start + len(rows), dtype=np.uint32)
    return Rows(
        names if headed else numbered(len(names)), column, lines, Faults(source, "row"), headed
    )
