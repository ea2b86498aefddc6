"""`init`: a commented settings file, from a sample of the user's data."""

import json
import shlex
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from toprecs.cli.inputs import INPUTS, read_source, report_left_out
from toprecs.cli.options import ENGINE, KAFKA, columns_option, command, mapping_option
from toprecs.output import counted, note, printable, say, sentence
from toprecs.settings import Settings, definitions
from toprecs.stream.actions import Actions
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import Scale

if TYPE_CHECKING:
    from toprecs.cli.survey import Survey

_MANY_REPEATS = 0.2
_EXAMPLES = {"ranker": "neighbours", "port": 8000, "kafka.servers": "127.0.0.1:9092"}


@command("data", *KAFKA, *ENGINE)
@click.argument("file", type=INPUTS, nargs=-1)
@columns_option
@mapping_option
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="toprecs.toml",
    show_default=True,
    help="The file to write, or - for standard output.",
)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def init(settings: Settings, output: str, force: bool, **given: Any) -> int:
    """Write a commented settings file that suits a sample of your data.

    It sets the scale, suggests a weight for each unknown action, and turns repeats on if users
    often come back to an item. A FILE is anything that `load` takes.
    """
    from toprecs.cli.survey import AnyActions, survey

    if output != "-" and Path(output).exists() and not force:
        raise InvalidInput(f"{output} exists; add --force to replace it, or choose an --output")
    actions = Actions(settings.actions)
    source = read_source(given, settings, settings.scale, AnyActions(settings.actions))
    found = survey(source, actions)
    status = report_left_out(source)
    if given["file"] and not len(found.events):
        raise InvalidInput("the sample holds no rating or action, so nothing was written")
    text = "\n".join(_lines(settings, source.scale, found, actions)) + "\n"
    if output == "-":
        click.echo(text.encode(), nl=False)
        return status
    with click.open_file(output, "w", "utf-8", atomic=True) as file:
        file.write(text)
    if unknown := sum(name not in actions for name in found.actions):
        note(f"Guessed the meaning of {counted(unknown, 'unknown action')}: check [actions].")
    say(f"Wrote {output}. Give it to every command, as --config {shlex.quote(output)}.")
    return status


def _lines(settings: Settings, scale: Scale, found: "Survey", actions: Actions) -> Iterator[str]:
    events = found.events
    sample = (
        f", from a sample of {counted(len(events), 'event')} by "
        f"{counted(len(events.users), 'user')} on {counted(len(events.items), 'item')}"
    )
    yield from _comment(
        f"Settings for toprecs{sample * bool(len(events))}. Name this file with --config or in "
        "TOPRECS_CONFIG. A setting that is commented out shows its default, or an example."
    )
    seen = "The sample has no ratings, and actions work on any scale."
    if found.ratings:
        seen = "The sample's ratings run from {:g} to {:g}.".format(*found.ratings)
    yield from _setting("scale", scale, seen * bool(len(events)))
    share, kind = found.repeated or (0.0, "")
    seen = f"In the sample, {share:.0%} of {kind} are of an item that the user came back to."
    asked = click.get_current_context().get_parameter_source("toprecs_repeats")
    many = share >= _MANY_REPEATS and asked is not click.core.ParameterSource.COMMANDLINE
    yield from _setting("repeats", settings.repeats or many, seen * bool(kind))
    for name in ("data", "host", "port", *ENGINE):
        if name not in ("scale", "repeats", "actions", "shelves"):
            yield from _setting(name, getattr(settings, name))
    yield from ("", "[actions]")
    yield from _actions(found.actions, actions)
    yield from ("", "[kafka]")
    for name in KAFKA:
        yield from _setting(name, getattr(settings.kafka, name.removeprefix("kafka.")))


def _setting(name: str, value: Any, remark: str = "") -> list[str]:
    setting = definitions()[name]
    shown = _EXAMPLES.get(name, "none") if value is None else value
    line = "# " * (value == setting.default) + _pair(name.rpartition(".")[2], shown)
    about = setting.description[:1].upper() + setting.description[1:]
    return ["", *_comment(f"{about}. {remark}"), line]


def _actions(counts: dict[str, int], actions: Actions) -> Iterator[str]:
    from toprecs.cli.survey import suggested

    yield from _comment(
        "A weight runs from -1 (a dislike) through 0 (no interest) to 1 (a top rating). In place "
        "of one, name the action that this one stands for."
    )
    yield from (_pair(*entry) for entry in actions.table.items())
    for name, count in counts.items():
        seen = counted(count, "event")
        if name not in actions:
            effect, why = suggested(name, actions)
            yield f"{_pair(name, effect)}  # {seen}. {sentence(f'a guess: {why}')}"
        elif name not in actions.table:
            meaning = actions.meaning(name)
            effect = meaning.name if meaning.undoes else meaning.weight
            undoing = f", which take back a {meaning.undoes}" * bool(meaning.undoes)
            yield printable(f"# {_pair(name, effect)}  # {seen}{undoing}.")


def _pair(key: str, value: Any) -> str:
    """A line of TOML, whose numbers, lists and strings are JSON's, but for DEL."""
    key = key if key.isascii() and key.isidentifier() else json.dumps(key, ensure_ascii=False)
    return f"{key} = {json.dumps(value, ensure_ascii=False)}".replace("\x7f", r"\u007f")


def _comment(text: str) -> list[str]:
    return textwrap.wrap(text, 100, initial_indent="# ", subsequent_indent="# ")
