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
from toprecs.stream.files.rows import Report

BLOCK_BYTES = 2**22
MAX_WHOLE_BYTES = 2**28
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252", "cp932", "gb18030", "cp949")
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# Appending to a file often mixes these two encodings, and one such row must not change other ids.
_WESTERN = "utf-8", "toprecs.cp1252"


def _as_cp1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_WESTERN[1], _as_cp1252)


class Block(NamedTuple):
    """Lines in UTF-8, each ending in a line feed. The first is the file's line `line`."""

    text: bytes
    line: int

    def json_lines(self) -> Iterator[tuple[int, bytes]]:
        """The lines that are not blank, with their numbers."""
        lines = enumerate(map(bytes.strip, self.text.split(b"\n")), self.line)
        return ((number, line) for number, line in lines if line)


def blocks(
    path: Path, encoding: str | None = None, report: Report | None = None
) -> Iterator[Block]:
    """The file, a little at a time. With no `encoding`, the first block that needs one decides."""
    line, codec = 1, (encoding, "strict") if encoding else None
    for text in _pieces(path):
        if codec or not text.isascii() or b"\0" in text:
            codec = codec or _codec_of(path, text, report or Report())
            text = _as_utf8(path, Block(text, line), *codec)
        if b"\r" in text:
            text = text.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        text += b"\n" * (not text.endswith(b"\n"))
        yield Block(text, line)
        line += count_lines(text)


def count_lines(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def _codec_of(path: Path, raw: bytes, report: Report) -> tuple[str, str]:
    import chardet

    found = chardet.detect(
        raw, max_bytes=len(raw), include_encodings=_ENCODINGS, compat_names=False
    )
    if not (encoding := found["encoding"]):
        raise InvalidInput(
            f"{path} is not text, but {found['mime_type']}; unpack it, or save it as CSV,"
            " JSON Lines or plain Parquet"
        )
    if not encoding.startswith("utf"):
        advice = "if that is wrong, save it as UTF-8 or name its `encoding` in `columns`"
        report.note([f"{path} has text that is not UTF-8, which was read as {encoding}; {advice}"])
    return _WESTERN if encoding in ("utf-8", "utf-8-sig", "cp1252") else (encoding, "strict")


def _as_utf8(path: Path, raw: Block, encoding: str, errors: str) -> bytes:
    try:
        return raw.text.decode(encoding, errors).encode().removeprefix(codecs.BOM_UTF8)
    except (UnicodeError, LookupError) as error:
        line = raw.line + raw.text.count(b"\n", 0, getattr(error, "start", 0))
        raise InvalidInput(
            f"{path}, line {line}: the text is not {encoding!r}; save the file as UTF-8, or name"
            " its `encoding` in `columns`, as in encoding=cp1251"
        ) from None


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
