"""The files that `load`, `replay` and `demo` take, and what they say about them."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, TypeVar

import click

from toprecs.cli.options import columns_option, mapping_option, parse_columns
from toprecs.output import counted, note, report_bad_rows, sentence
from toprecs.settings import Settings
from toprecs.stream.events import Scale

if TYPE_CHECKING:
    from toprecs.stream.actions import Actions
    from toprecs.stream.files.sources import Source

Function = TypeVar("Function", bound=Callable[..., Any])


class _Input(click.Path):
    """A path, a pipe or "-". The readers look twice, so a pipe is first copied to a file."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Path:
        path = Path(str(super().convert(value, param, ctx)))
        if value != "-" and (path.is_file() or path.is_dir()):
            return path
        copy = Path(ctx.with_resource(TemporaryDirectory()), "stdin" if value == "-" else path.name)
        with copy.open("wb") as target:
            pipe = sys.stdin.buffer if value == "-" else ctx.with_resource(path.open("rb"))
            shutil.copyfileobj(pipe, target)
        return copy


INPUT = _Input(exists=True, dir_okay=False, allow_dash=True)
INPUTS = _Input(exists=True, allow_dash=True)


def source_options(function: Function) -> Function:
    """Add the optional FILEs and their options. The command passes them on to `read_source`."""

    def names(flag: str, help: str) -> Any:
        return click.option(
            flag, multiple=True, callback=parse_columns, metavar="ROLE=NAME,...", help=help
        )

    for option in reversed(
        [
            click.argument("file", type=INPUTS, nargs=-1),
            columns_option,
            mapping_option,
            click.option(
                "--items", type=INPUTS, multiple=True, help="Titles and tags; repeatable."
            ),
            names("--item-columns", "Which of its columns hold the item, title, tags and hidden."),
            click.option("--trust", type=INPUTS, help="Who trusts whom, for the trustsvd ranker."),
            names("--trust-columns", "Which of its columns hold the user, trusted and weight."),
        ]
    ):
        function = option(function)
    return function


def require_input(given: dict[str, Any]) -> None:
    """Refuse a command that names no file at all."""
    if not (given["file"] or given["items"] or given["trust"]):
        raise click.UsageError("Missing argument 'FILE'.")


def read_source(
    given: dict[str, Any],
    settings: Settings,
    scale: Scale | None,
    actions: "Actions",
    *,
    replaying: bool = False,
) -> "Source":
    """Read the files of `source_options`, and say which columns and scale were taken."""
    from toprecs.stream.files.sources import Source
    from toprecs.stream.sources.decoder import decoder_of

    mapping = decoder_of(given["mapping"], settings.kafka.sources) if given["mapping"] else None
    source = Source(
        given["file"] or None,
        scale,
        given["columns"],
        actions=actions,
        mapping=mapping,
        items=given.get("items") or None,
        item_columns=given.get("item_columns"),
        trust=given.get("trust"),
        trust_columns=given.get("trust_columns"),
        replaying=replaying,
    )
    for line in source.notes:
        note(sentence(line))
    if source.scale_inferred:
        low, high = source.scale
        note(f"Took the scale to be {low:g} to {high:g}; give --scale LOW,HIGH to choose another.")
    return source


def report_left_out(source: "Source") -> int:
    """Once a source has been read, say what gave no event, and return the exit status."""
    if source.skipped:
        note(f"Skipped {counted(source.skipped, 'record')} whose action is not listed.")
    return report_bad_rows(source.bad_rows, source.bad_count)
