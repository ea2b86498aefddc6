"""What commands print. Results go to standard output, and all else to standard error."""

import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click
import msgspec

FAILED = 1
BAD_ROWS = 3
INTERRUPTED = 130
PIPE_CLOSED = 141
SHOWN_BAD_ROWS = 20

# Controls that a terminal would obey, and those that reorder or break a line.
_BEYOND_ASCII = r"\x7f-\x9f\u2028-\u202e\u2066-\u2069"
_IN_TEXT = re.compile(rf"[\x00-\x1f{_BEYOND_ASCII}\ud800-\udfff]")
_IN_JSON = re.compile(f"[{_BEYOND_ASCII}]")


def printable(text: str) -> str:
    """The text on one line, with its control characters spelled out."""
    return _IN_TEXT.sub(lambda control: ascii(control[0])[1:-1], text)


def say(line: str = "", **style: Any) -> None:
    """Print one line of a result. `style` is click's, and shows only on a terminal."""
    click.echo(click.style(printable(line), **style) if style else printable(line))


def note(line: str) -> None:
    """Print one line that is not part of the result."""
    click.echo(printable(line), err=True)


def say_json(value: Any) -> None:
    """Print a value as one line of JSON."""
    say_json_lines([value])


def say_json_lines(values: Iterable[Any]) -> None:
    """Print each value as a line of JSON, in UTF-8 whatever the locale."""
    lines = msgspec.json.Encoder().encode_lines(values)
    if not lines.isascii() or b"\x7f" in lines:
        lines = _IN_JSON.sub(lambda control: f"\\u{ord(control[0]):04x}", lines.decode()).encode()
    say_bytes(lines)


def say_bytes(data: bytes) -> None:
    """Print data as it is; but to a terminal, with its control characters spelled out."""
    if sys.stdout.isatty():
        data = "\n".join(map(printable, data.decode().split("\n"))).encode()
    unwritten = memoryview(data)
    while unwritten:  # Under PYTHONUNBUFFERED, a write may stop short with no error.
        unwritten = unwritten[sys.stdout.buffer.write(unwritten) :]
    sys.stdout.buffer.flush()


def table(rows: Iterable[Sequence[object]], headers: Sequence[str] = (), right: str = "") -> str:
    """Aligned columns, safe to print. `right` names the right-aligned ones, parted by spaces."""
    from tabulate import tabulate

    cells = [[printable(str(cell)) for cell in row] for row in rows]
    sides = ["right" if header in right.split() else "left" for header in headers]
    style = "simple" if headers else "plain"
    return tabulate(cells, headers, style, disable_numparse=True, colalign=sides if cells else ())


def sentence(words: str) -> str:
    """The words with a capital letter and a full stop."""
    return f"{words[:1].upper()}{words[1:]}."


def counted(count: int, noun: str) -> str:
    """Such as "1 rating" and "2,000 ratings"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def report_bad_rows(bad_rows: Sequence[object], count: int) -> int:
    """Name the first of `count` rows that were left out, and return the exit status."""
    for row in bad_rows[:SHOWN_BAD_ROWS]:
        note(str(row))
    if count:
        shown = f"; the first {SHOWN_BAD_ROWS} are above" if count > SHOWN_BAD_ROWS else ""
        note(f"Left out {counted(count, 'bad row')}{shown}.")
    return BAD_ROWS if count else 0
