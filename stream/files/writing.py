"""Writes record batches as Parquet or CSV, without holding them all."""

import secrets
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from toprecs.stream.errors import InvalidInput

_ROW_GROUP = 2**17
# A spreadsheet takes these for the start of a formula. A leading apostrophe is escaped too, so that
# dropping one always gives the text back.
_FORMULA = r"^(['\t\r\n]|[\s\p{Z}]*[=+\-@＝＋－＠])"

Batches = Iterator[pa.RecordBatch]
"""At least one, so that there is a schema."""


def write_file(batches: Batches, path: Path) -> int:
    """Write the format that the name ends in, and count the rows. No reader sees half a file."""
    if not (write := _WRITERS.get(path.suffix.lower())):
        raise InvalidInput(f"{path}: end the name in .parquet or .csv")
    draft = path.with_name(f".{secrets.token_hex(8)}.draft")
    try:
        with draft.open("xb") as file:
            if path.exists():
                draft.chmod(path.stat().st_mode)
            rows = write(batches, file)
        draft.replace(path)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be written: {error.strerror or error}") from None
    finally:
        draft.unlink(missing_ok=True)
    return rows


def _write_csv(batches: Batches, file: IO[bytes]) -> int:
    rows = 0
    for number, batch in enumerate(batches):
        file.write(csv_text(batch, header=not number))
        rows += len(batch)
    return rows


def csv_text(batch: pa.RecordBatch, *, header: bool) -> bytes:
    """UTF-8. Lists are joined by `|`, and no text can be taken for a formula."""
    columns = []
    for column in batch.columns:
        if pa.types.is_list(column.type):
            column = pc.binary_join(column, "|")
        if pa.types.is_string(column.type):
            column = pc.replace_substring_regex(column, _FORMULA, r"'\1", max_replacements=1)
        columns.append(column)
    sink, options = pa.BufferOutputStream(), csv.WriteOptions(include_header=header)
    csv.write_csv(pa.record_batch(columns, batch.schema.names), sink, options)
    return bytes(sink.getvalue())


def _write_parquet(batches: Batches, file: IO[bytes]) -> int:
    first, rows = next(batches), 0
    group: list[pa.RecordBatch] = []
    with parquet.ParquetWriter(file, first.schema) as writer:
        for batch in chain([first], batches):
            if sum(map(len, group)) >= _ROW_GROUP:
                writer.write_table(pa.Table.from_batches(group))
                group = []
            group.append(batch)
            rows += len(batch)
        writer.write_table(pa.Table.from_batches(group))
    return rows


_WRITERS: dict[str, Callable[[Batches, IO[bytes]], int]] = {
    ".parquet": _write_parquet,
    ".csv": _write_csv,
}
