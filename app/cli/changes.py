"""Commands that change the data: load, and one event at a time."""

import time
from pathlib import Path
from typing import Any

import click

from toprecs.cli.folder import advising, from_service, require_store
from toprecs.cli.inputs import read_source, report_left_out, require_input, source_options
from toprecs.cli.options import ENGINE, KAFKA, command
from toprecs.cli.queries import listed
from toprecs.cli.ranking import train_blend
from toprecs.output import counted, note, report_bad_rows, say, sentence
from toprecs.settings import Settings
from toprecs.stream.actions import Actions
from toprecs.stream.blend import BLEND
from toprecs.stream.errors import InvalidInput, StoreError
from toprecs.stream.events import ANY_SCALE, Rules, Scale
from toprecs.stream.fields import value_of
from toprecs.stream.parse import convert_events

_IMPORT = "`toprecs replay FILE --kafka HOST:PORT`"
_time_option = click.option("--time", help="When it happened, in Unix time or ISO 8601; or now.")


@command("data", *ENGINE)
@source_options
@click.option("--train/--no-train", default=True, help="Then train the blend.  [default: train]")
def load(settings: Settings, train: bool, **given: Any) -> int:
    """Put files of ratings or actions, and titles and tags, into the store.

    A FILE is CSV, TSV, JSON Lines or Parquet, compressed or not, what `export` wrote, or a folder
    of those. Bad rows are named and left out, and the exit status is then 3.
    """
    require_input(given)
    if settings.kafka.servers:
        raise InvalidInput(f"with Kafka, data must go through the topic: use {_IMPORT}")
    advice = f"stop it first, or send the file with {_IMPORT} or POST /events"
    scale, actions = _local_rules(settings, advice, f"import with {_IMPORT}")
    source = read_source(given, settings, scale, actions)
    if source.total == 0:
        report_bad_rows(source.bad_rows, source.bad_count)
        raise InvalidInput("no row could be taken, so nothing was loaded")

    from toprecs.consumers.engine import Engine
    from toprecs.stream.ratings import CLICK

    with advising(advice), Engine(Path(settings.data), settings) as engine:
        engine.load_source(source)
        held = engine.admin.status()
        facts, scale_said = counted(held.actions, "action"), ""
        if held.actions < max(held.ratings, 1) or (source.ratings.rating < CLICK).any():
            facts = counted(held.ratings, "rating")
            scale_said = f", on the scale {held.scale[0]:g} to {held.scale[1]:g}"
        say(
            f"Loaded {counted(held.events, 'row')}. {settings.data} now holds {facts} by "
            f"{counted(held.users, 'user')} of {counted(held.items, 'item')}{scale_said}."
        )
        for remark in engine.admin.advice():
            note(sentence(remark))
        if train and (len(source.ratings) or source.recording) and engine.rankers.default == BLEND:
            train_blend(engine)
    return report_left_out(source)


@command("data", *KAFKA)
@click.argument("user")
@click.argument("item")
@click.argument("rating", type=float, required=False)
@_time_option
def rate(settings: Settings, **fields: Any) -> None:
    """Rate an item. With no RATING it is a click.

    Put -- before the arguments if one begins with a dash: toprecs rate -- ann heat -1
    """
    _submit(settings, {"type": "rate", **fields})


@command("data", *KAFKA, "actions")
@click.argument("user")
@click.argument("item")
@click.argument("action")
@click.option("--session", help="The visit or the order that it belongs to.")
@click.option("--quantity", type=float, help="How many were bought, added or returned.")
@click.option("--shelf", help="The shelf that the item was shown on.")
@click.option("--variant", help="The variant of that shelf.")
@_time_option
def track(settings: Settings, **fields: Any) -> None:
    """Add an action, such as view, cart, purchase, refund or dislike."""
    if fields["variant"] and not fields["shelf"]:
        raise click.UsageError("A --variant needs its --shelf.")
    _submit(settings, {"type": "rate", **fields})


@command("data", *KAFKA)
@click.argument("user")
@click.argument("visitor")
@_time_option
def merge(settings: Settings, visitor: str, **fields: Any) -> None:
    """Make a visitor's past and later events the user's."""
    _submit(settings, {"type": "merge", "from": visitor, **fields})


@command("data", *KAFKA)
@click.argument("user")
@click.argument("item")
@_time_option
def unrate(settings: Settings, **fields: Any) -> None:
    """Clear a user's rating and actions on an item."""
    _submit(settings, {"type": "unrate", **fields})


def _fields(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> Any:
    if not all("=" in pair for pair in given):
        raise click.BadParameter("write it as brand=Acme, or as brand= to clear the field.")
    pairs = (pair.partition("=") for pair in given)
    return {name: value_of(text) for name, _, text in pairs} or None


@command("data", *KAFKA)
@click.argument("item")
@click.option("--title", help="Its title.")
@click.option("--tags", multiple=True, callback=listed, metavar="TAGS", help="All of its tags.")
@click.option("--hidden/--visible", default=None, help="Whether it is kept out of every list.")
@click.option(
    "--field",
    "fields",
    multiple=True,
    callback=_fields,
    metavar="NAME=VALUE",
    help="Set a field to text, a number or a JSON list. With no value, clear it.",
)
@click.option("--expires", metavar="TIME", help="When it leaves every list, or `never`.")
@_time_option
def describe(settings: Settings, item: str, time: str | None, **given: Any) -> None:
    """Set an item's title, tags, fields or expiry, or hide it."""
    if all(value is None for value in given.values()):
        raise click.UsageError("Give --title, --tags, --field, --expires, --hidden or --visible.")
    _submit(settings, {"type": "item", "item": item, "time": time, **given})


@command("data", *KAFKA)
@click.argument("users", nargs=-1, required=True)
@_time_option
def forget(settings: Settings, users: tuple[str, ...], time: str | None) -> None:
    """Drop all that users have done so far, and erase it from the files and the models."""
    events = [{"type": "forget", "user": user, "time": time} for user in users]
    if not settings.kafka.servers and from_service(settings, bool, "submit", events):
        return note("The service has taken the request; `toprecs status` shows when it is erased.")
    dropped = counted(-_submit(settings, *events), "rating")
    if settings.kafka.servers:
        note("Every instance will forget, and then erase its files. The topics keep their records.")
    else:
        note(f"Forgot {dropped}. The files and the models no longer hold them.")


def _submit(settings: Settings, *events: dict[str, Any]) -> int:
    """Send events to the topic if there is one, or store them. Returns the ratings gained here."""
    given = [{key: value for key, value in one.items() if value is not None} for one in events]
    if given[0]["type"] in ("forget", "unrate"):  # In the wrong place they would seem to work.
        (_require_topic if settings.kafka.servers else require_store)(settings)
    if settings.kafka.servers:
        _send(settings, given)
        return 0
    advice = "use its HTTP API (POST /events, DELETE /users/ID), or --kafka if it follows a topic"
    _local_rules(settings, advice, "add --kafka HOST:PORT")
    from toprecs.consumers.engine import Engine

    with advising(advice), Engine(Path(settings.data), settings) as engine:
        before = engine.admin.status().ratings
        engine.submit(given)
        if given[0]["type"] == "forget":  # As closing would, but a failure is raised.
            engine.admin.purge()
        return engine.admin.status().ratings - before


def _require_topic(settings: Settings) -> None:
    from toprecs.stream.kafka.cluster import open_cluster

    name = settings.kafka.ratings
    with open_cluster(settings.kafka) as cluster:
        if not cluster.describe(name):
            raise InvalidInput(f"there is no topic {name}; check --kafka and --prefix")


def _send(settings: Settings, given: list[dict[str, Any]]) -> None:
    from toprecs.cli.kafka import send, service_rules

    scale, actions = service_rules(settings)
    send(settings, [convert_events(given, Rules(scale or ANY_SCALE, actions), time.time())])


def _local_rules(
    settings: Settings, if_in_use: str, if_following: str
) -> tuple[Scale | None, Actions]:
    """The scale and actions, given or stored, once the store is known to take a local write."""
    from toprecs.state.store.log import Store
    from toprecs.state.store.rocks import DATABASE

    if not Path(settings.data, DATABASE).exists() and not Path(settings.data).is_file():
        return settings.scale, Actions(settings.actions)
    with advising(if_in_use), Store(Path(settings.data)) as store:
        if store.position:
            raise StoreError(
                f"the store in {settings.data} follows the topic {store.position.topic}, and a "
                f"local write would make this instance differ from the others; {if_following}"
            )
        return settings.scale or store.scale, Actions(store.meta.actions | settings.actions)
