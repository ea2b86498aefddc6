"""Commands that ask: each kind of list, and predict."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from toprecs.cli.folder import reading
from toprecs.cli.options import ENGINE, command, json_option
from toprecs.output import counted, note, say, say_bytes, say_json, say_json_lines, table
from toprecs.settings import Settings
from toprecs.stream.logins import COUNTED_KINDS, Answer, convert_login, example_of
from toprecs.stream.values import UNDECODABLE, decode_json, undecodable

if TYPE_CHECKING:
    from toprecs.consumers.engine import Engine

ALGORITHMS = ["two-phase", "naive-1", "naive-2", "classic-rated", "classic-candidates"]
_LISTS = "Repeat an option or part its values by commas; write \\, for a comma inside one."


def listed(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[str] | None:
    """The values of a repeated, comma-separated option. An empty text is an empty list."""
    values = [value for text in given for value in text.replace("\\,", "\0").split(",")]
    return [value.replace("\0", ",") for value in values if value] if given else None


def _profile(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> Any:
    values = listed(context, parameter, given)
    if not any("=" in value for value in values or ()):
        return values
    try:
        pairs = (value.rpartition("=") for value in values or ())
        return {item: float(rating) for item, _, rating in pairs}
    except ValueError:
        raise click.BadParameter("write it as alien=5,heat=3, or as clicks: alien,heat.") from None


def _json(_: click.Context, option: click.Parameter, text: str | None) -> Any:
    try:
        return None if text is None else decode_json(text)
    except UNDECODABLE as error:
        reason = undecodable(error) + example_of(str(option.name))
        raise click.BadParameter(f"it takes JSON: {reason}.") from None


def _caps(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> Any:
    try:
        pairs = (value.rpartition("=") for value in listed(context, parameter, given) or ())
        return {field: int(most) for field, _, most in pairs} or None
    except ValueError:
        raise click.BadParameter("write it as brand=2.") from None


def _list_option(*names: str, metavar: str, help: str) -> Callable[[Any], Any]:
    return click.option(*names, multiple=True, callback=listed, metavar=metavar, help=help)


_ranker_option = click.option("--ranker", metavar="NAME", help="A trained ranker to use.")


def _query_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(
        [
            click.option("-k", "--k", type=int, help="The list's length.  [default: 10]"),
            click.option("--shelf", metavar="NAME", help="A shelf of the settings to fill."),
            click.option("--variant", metavar="NAME", help="That variant, whoever asks."),
            click.option("--offset", default=0, help="Skip this many items first."),
            _list_option("--include", metavar="ITEMS", help="Only these items."),
            _list_option("--exclude", metavar="ITEMS", help="Never these items."),
            _list_option("--tags", "--tag", metavar="TAGS", help="Only items with any of these."),
            _list_option("--without-tags", metavar="TAGS", help="No item with any of these."),
            click.option(
                "--where",
                callback=_json,
                metavar="JSON",
                help='Only items whose fields match, as {"brand": "Acme", "price": {"max": 50}}.',
            ),
            click.option(
                "--at-most",
                multiple=True,
                callback=_caps,
                metavar="FIELD=N",
                help="No more than N items that share a value of the field.",
            ),
            click.option(
                "--boost",
                callback=_json,
                metavar="JSON",
                help='Scale some scores, as [{"where": {"campaign": "spring"}, "by": 1.5}].',
            ),
            click.option("--new-slots", type=int, help="Places kept for items with no events."),
            click.option("--fill/--no-fill", default=None, help="Whether to fill a short list."),
            _ranker_option,
            click.option(
                "--algorithm",
                type=click.Choice(ALGORITHMS),
                default=ALGORITHMS[0],
                help="How to search. All give the same answer; the first is the fastest.",
            ),
            json_option,
        ]
    ):
        function = option(function)
    return function


@command("data", *ENGINE)
@click.argument("user", required=False)
@click.option(
    "--profile",
    multiple=True,
    callback=_profile,
    metavar="ITEM[=RATING],...",
    help="A visitor's ratings or clicks, oldest first; or USER's newest. They are not stored.",
)
@_list_option(
    "--items", metavar="ITEMS", help="For a --shelf: the items on the page or in the cart."
)
@click.option("--all", "everyone", is_flag=True, help="Every user's list, as CSV.")
@click.option(
    "-o", "--output", metavar="FILE", help="With --all: a .parquet or .csv file to write."
)
@click.option("--cores", type=click.IntRange(1), help="With --all: how many to use at most.")
@_query_options
def recommend(
    settings: Settings, everyone: bool, output: str | None, cores: int | None, **query: Any
) -> None:
    """Show the top items for a user or a visitor, or for every user."""
    if everyone:
        return _ask_all(settings, output, cores, **query)
    if output or cores:
        raise click.UsageError("--output and --cores go with --all.")
    if query["user"] is None and query["profile"] is None and query["shelf"] is None:
        raise click.UsageError("Give a USER, a visitor's --profile, or --all.")
    _ask(settings, **query)


@command("data", *ENGINE)
@click.argument("item")
@_query_options
def similar(settings: Settings, **query: Any) -> None:
    """Show the items most like an item."""
    _ask(settings, **query)


_user_option = click.option("--user", help="Leave out this user's own items.")
_action_option = click.option(
    "--action", help="The action to count.  [default: purchase, or all if the store has none]"
)


@command("data", *ENGINE)
@click.argument("items", nargs=-1, required=True, callback=listed)
@_user_option
@_action_option
@_query_options
def together(settings: Settings, **query: Any) -> None:
    """Show what is bought in the same session as some items."""
    _ask(settings, kind="together", **query)


@command("data", *ENGINE)
@click.argument("user")
@_action_option
@_query_options
def again(settings: Settings, **query: Any) -> None:
    """Show a user's own items that are most likely due."""
    _ask(settings, kind="again", **query)


@command("data", *ENGINE)
@_action_option
@click.option("--days", type=float, help="How far back from the newest event.  [default: 30]")
@_user_option
@_query_options
def popular(settings: Settings, **query: Any) -> None:
    """Show the best sellers, or the most read."""
    _ask(settings, kind="popular", **query)


@command("data", *ENGINE)
@click.argument("user")
@click.argument("items", nargs=-1, required=True, callback=listed)
@_query_options
def rank(settings: Settings, **query: Any) -> None:
    """Order some items for a user. Without -k, all of them are shown."""
    _ask(settings, kind="rank", **query)


for _command in (recommend, similar, together, again, popular, rank):
    _command.epilog = _LISTS


@command("data", *ENGINE)
@click.argument("user")
@click.argument("item")
@_ranker_option
@json_option
def predict(settings: Settings, user: str, item: str, ranker: str | None, as_json: bool) -> None:
    """Show the rating that a user would give an item."""
    convert_login({"user": user, "include": [item]})
    with reading(settings) as engine:
        rating = engine.predict(user, item, ranker)
    if as_json:
        say_json({"user": user, "item": item, "rating": rating})
    else:
        say(f"{rating:.3f}")


def _ask(settings: Settings, algorithm: str, as_json: bool, **query: Any) -> None:
    login = convert_login(query)
    with reading(settings) as engine:
        answer = engine.answer(login, algorithm)
        if as_json:
            return say_json(answer)
        if answer:
            click.echo(_table(answer, login.offset, engine))
        if answer.variant:
            note(f"This is the variant {answer.variant!r} of the shelf {answer.shelf!r}.")
        is_personal = not login.profile and login.kind not in COUNTED_KINDS
        if (
            login.user
            and is_personal
            and login.fill is not False
            and not engine.lookup.profile(login.user)
        ):
            note(f"User {login.user!r} has no events, so popular items stand in.")
        elif not answer:
            note("No item qualifies.")
        elif answer.source == "trending":
            note("No neighbour qualifies, so trending items stand in.")


def _ask_all(
    settings: Settings, output: str | None, cores: int | None, as_json: bool, **query: Any
) -> None:
    from toprecs.consumers.everyone import every_list
    from toprecs.stream.files.writing import csv_text, write_file

    if query.pop("user") is not None:
        raise click.UsageError("Give a USER or --all, and not both.")
    if as_json and output:
        raise click.UsageError("The name of --output decides its format, so leave --json out.")
    del query["algorithm"]  # All give the same answer.
    with reading(settings) as engine, closing(every_list(engine, query, cores)) as batches:
        if output:
            return note(f"Wrote {counted(write_file(batches, Path(output)), 'row')} to {output}.")
        for number, batch in enumerate(batches):
            if as_json:
                say_json_lines(batch.to_pylist())
            else:
                say_bytes(csv_text(batch, header=not number))


def _table(answer: Answer, offset: int, engine: "Engine") -> str:
    """The hits as columns; titles get one only if there are any."""

    def name(item: str) -> str:
        described = engine.lookup.item(item)
        return (described and described.title) or item

    titled = any(hit.title for hit in answer)
    rows = [
        [
            rank,
            hit.item,
            *[hit.title or ""] * titled,
            f"{hit.score:.4f}",
            hit.source,
            hit.reason or "",
            "; ".join(map(name, hit.because)),
        ]
        for rank, hit in enumerate(answer, offset + 1)
    ]
    headers = ["#", "item", *["title"] * titled, "score", "source", "reason", "because"]
    return table(rows, headers, "# score")
