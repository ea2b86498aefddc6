"""A file as a topic's records, and their events by the mapping of a source."""

import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from toprecs.stream.events import Event, Rate, Rules
from toprecs.stream.files.rows import BadRow, Report
from toprecs.stream.files.tables import array_elements, format_of, parquet_batches
from toprecs.stream.records import Record
from toprecs.stream.sources.decoder import SourceDecoder
from toprecs.stream.values import plain

_encode = msgspec.json.Encoder(enc_hook=plain, decimal_format="number").encode


def records_in(path: Path, report: Report | None = None) -> Iterator[Record]:
    """A file's lines, the elements of its JSON array, or its Parquet rows as JSON.

    The offset of each is its line, from 1, or its row, from 0. Its topic says which.
    """
    name, text = format_of(path, None, report)
    numbered: Iterable[tuple[int, bytes]]
    if name == "parquet":
        batches = parquet_batches(path, 2**12)
        rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="lossy"))
        numbered = enumerate(map(_encode, rows))
    elif name == "array":
        numbered = enumerate(map(bytes, array_elements(str(path), text)))
    else:  # Not stripped: Snowplow's lines begin and end with empty columns.
        numbered = (pair for b in text for pair in enumerate(b.text.split(b"\n"), b.line))
    unit = "row" if name in ("parquet", "array") else "line"
    return (Record(unit, 0, number, 0, line) for number, line in numbered if line.strip())


def read_nested(
    path: Path, records: Iterable[Record], decoder: SourceDecoder, rules: Rules
) -> Iterator[Event | BadRow | None]:
    """The events of a file's records, its bad records, and None for each that is skipped."""
    now = time.time()
    for record in records:
        events, faults = decoder.decode(record, rules, now)
        for event in events:
            if event.time is None and isinstance(event, Rate):
                event.time = 0.0  # As in any file.
            yield event
        yield from (BadRow(str(path), record.offset, None, f.reason, record.topic) for f in faults)
        if not (events or faults):
            yield None
