"""A text file, compressed or not, as blocks of whole lines."""

import codecs
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from xopen import xopen

from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import MAX_RECORD_BYTES

BLOCK_BYTES = 2**20
MAX_WHOLE_BYTES = 2**28
PARQUET = b"PAR1"
# No single byte ends a line of UTF-16, and a JSON array is often one long line.
_UNCUT = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, b"[{")
_NOT_TEXT = {
    b"PK\3\4": "a zip archive or a workbook; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "a workbook; save it as CSV",
    b"SQLite format 3": "a database; export a table as CSV",
    PARQUET: "a Parquet file that is compressed or piped; give the plain file",
}


class Block(NamedTuple):
    """Lines in UTF-8, each ending in a line feed. The first is the file's line `line`."""

    text: bytes
    line: int
    lines: int
    encoding: str

    @property
    def notes(self) -> list[str]:
        return [] if self.encoding.startswith("utf") else [f"not UTF-8, so read as {self.encoding}"]

    def json_lines(self) -> Iterator[tuple[int, bytes]]:
        """The lines that are not blank, with their numbers."""
        lines = enumerate(map(bytes.strip, self.text.split(b"\n")), self.line)
        return ((number, line) for number, line in lines if line)


def blocks(path: Path) -> Iterator[Block]:
    """The file, a little at a time."""
    line = 1
    for raw in _pieces(path):
        text, encoding = (raw, "utf-8") if raw.isascii() else _recoded(raw)
        if b"\r" in text:
            text = text.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if not text.endswith(b"\n"):
            text += b"\n"
        if line == 1:
            _refuse_binary(path, raw, text)
        lines = int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))
        yield Block(text, line, lines, encoding)
        line += lines


def _recoded(raw: bytes) -> tuple[bytes, str]:
    from bs4.dammit import UnicodeDammit

    decoded = UnicodeDammit(raw, user_encodings=["utf-8", "cp1252", "latin-1"])
    encoding = str(decoded.original_encoding)
    if encoding.startswith("utf") or len(lines := raw.splitlines(keepends=True)) == 1:
        return (decoded.unicode_markup or "").encode(), encoding
    # Line by line, or one stray byte in UTF-8 would change the ids of every other line.
    return b"".join(line if line.isascii() else _recoded(line)[0] for line in lines), encoding


def _refuse_binary(path: Path, raw: bytes, text: bytes) -> None:
    for magic, what in _NOT_TEXT.items():
        if raw.startswith(magic) and b"\0" in raw:
            raise InvalidInput(f"{path} is {what}")
    if text.count(b"\0", 0, 4096) > max(2, min(len(text), 4096) // 300):
        raise InvalidInput(f"{path} is not text; save it as CSV, JSON Lines or Parquet")


def _pieces(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file, xopen(file, "rb", threads=0) as stream:
            yield from _cut_at_line_ends(stream)
    except Exception as error:  # Each decompressor has error types of its own.
        reason = getattr(error, "strerror", None) or error
        raise InvalidInput(f"cannot read {path}: {reason}") from None


def _cut_at_line_ends(stream: IO[bytes]) -> Iterator[bytes]:
    held = stream.read(2)
    if held in _UNCUT:
        held += stream.read(MAX_WHOLE_BYTES) if held != b"[{" else stream.readline(MAX_WHOLE_BYTES)
        if len(held) > MAX_WHOLE_BYTES:
            raise InvalidInput(f"past {MAX_WHOLE_BYTES} bytes, write UTF-8 with one row a line")
    while fresh := stream.read(BLOCK_BYTES):
        held += fresh
        if end := held.rfind(b"\n") + 1 or held.rfind(b"\r", 0, -2) + 1:
            yield held[:end]
            held = held[end:]
        elif len(held) > MAX_RECORD_BYTES:
            raise InvalidInput(f"a line is longer than {MAX_RECORD_BYTES} bytes")
    if held:
        yield held
