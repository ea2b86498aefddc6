"""A text file, compressed or not, as blocks of whole lines."""

import codecs
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from xopen import xopen

from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import MAX_RECORD_BYTES

BLOCK_BYTES = 2**22
MAX_WHOLE_BYTES = 2**28
_ENCODINGS = ("utf-8", "utf-16", "utf-32", "cp1252", "cp932", "gb18030", "cp949")
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_NOT_TEXT = {
    b"PK\3\4": "a zip archive or a workbook; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "a workbook; save it as CSV",
    b"SQLite format 3": "a database; export a table as CSV",
    b"PAR1": "a Parquet file that is compressed or piped; give the plain file",
}


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("toprecs.cp1252", _as_windows)


class Block(NamedTuple):
    """Lines in UTF-8, each ending in a line feed. The first is the file's line `line`."""

    text: bytes
    line: int
    guessed: str | None = None
    """The file's encoding, if it is not Unicode and nobody named it."""

    def json_lines(self) -> Iterator[tuple[int, bytes]]:
        """The lines that are not blank, with their numbers."""
        lines = enumerate(map(bytes.strip, self.text.split(b"\n")), self.line)
        return ((number, line) for number, line in lines if line)


def blocks(path: Path, encoding: str | None = None) -> Iterator[Block]:
    """The file, a little at a time."""
    line, guessed = 1, None
    for text in _pieces(path):
        if line == 1 and b"\0" in text and not text.startswith(_UTF16_MARKS) and not encoding:
            _refuse_binary(path, text)
        if encoding or not text.isascii():
            guessed = None if encoding else guessed or _other_than_utf8(text)
            text = _recoded(path, text, encoding, guessed)
        if b"\r" in text:
            text = text.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        text += b"\n" * (not text.endswith(b"\n"))
        yield Block(text, line, None if guessed in ("utf-16", "utf-32") else guessed)
        line += count_lines(text)


def count_lines(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def _other_than_utf8(raw: bytes) -> str | None:
    import chardet

    raw = raw.removeprefix(codecs.BOM_UTF8)
    found = chardet.detect(
        raw, max_bytes=len(raw), include_encodings=_ENCODINGS, compat_names=False
    )
    return None if found["encoding"] == "utf-8" else found["encoding"]


def _recoded(path: Path, raw: bytes, named: str | None, guessed: str | None) -> bytes:
    # Western files are often part UTF-8, and one stray byte must not change every other id.
    western = not named and guessed in (None, "cp1252")
    how = ("utf-8", "toprecs.cp1252") if western else (named or guessed or "", "strict")
    try:
        return raw.decode(*how).encode().removeprefix(codecs.BOM_UTF8)
    except (UnicodeError, LookupError):
        raise InvalidInput(
            f"{path} is not text in {how[0]!r}; name its `encoding` in `columns`, as in"
            " encoding=cp1251"
        ) from None


def _refuse_binary(path: Path, raw: bytes) -> None:
    what = next((what for magic, what in _NOT_TEXT.items() if raw.startswith(magic)), None)
    if what or raw.count(b"\0", 0, 4096) > max(2, min(len(raw), 4096) // 300):
        raise InvalidInput(f"{path} is {what or 'not text; save it as CSV, JSON Lines or Parquet'}")


def _pieces(path: Path) -> Iterator[bytes]:
    try:
        # By descriptor, so that xopen goes by the content and not by the name.
        with open(os.open(path, os.O_RDONLY), "rb") as file, xopen(file, "rb", threads=0) as stream:  # noqa: PTH123
            held = stream.read(2)
            # No single byte ends a line of UTF-16, and a JSON array is often one long line.
            if held == b"[{" or held in _UTF16_MARKS or b"\0" in held:
                held += (stream.readline if held == b"[{" else stream.read)(MAX_WHOLE_BYTES)
                if len(held) > MAX_WHOLE_BYTES:
                    raise InvalidInput(f"past {MAX_WHOLE_BYTES} bytes, write UTF-8, a row a line")
            while fresh := stream.read(BLOCK_BYTES):
                held += fresh
                if end := held.rfind(b"\n") + 1 or held.rfind(b"\r", 0, -2) + 1:
                    yield held[:end]
                    held = held[end:]
                elif len(held) > MAX_RECORD_BYTES:
                    raise InvalidInput(f"a line is longer than {MAX_RECORD_BYTES} bytes")
            yield from [held] * bool(held)
    except Exception as error:  # Each decompressor has error types of its own.
        reason = getattr(error, "strerror", None) or error
        raise InvalidInput(f"cannot read {path}: {reason}") from None
