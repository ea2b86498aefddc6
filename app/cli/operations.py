"""Commands that look after a store: status, export, verify, backup, restore and purge."""

from datetime import UTC, datetime
from pathlib import Path

import click
import msgspec

from toprecs.cli.folder import from_service, reading, require_store, writing
from toprecs.cli.options import ENGINE, command, json_option
from toprecs.output import counted, note, say, say_json, say_json_lines, sentence, table
from toprecs.settings import Settings
from toprecs.stream.batching import batched

_FOLDER = click.Path(file_okay=False, path_type=Path)


@command("data")
@json_option
def status(settings: Settings, as_json: bool) -> None:
    """Show what the store holds, and how far it has read its topic."""
    folder = require_store(settings)
    from toprecs.consumers.admin import Status
    from toprecs.consumers.mailbox import MAILBOX

    if not (reply := from_service(settings, tuple[Status, list[str]], "status")):
        with reading(settings, for_lists=not (folder / MAILBOX).exists()) as engine:
            reply = engine.admin.status(), engine.admin.advice()
    held, remarks = reply
    disk = sum(map(_size, folder.rglob("*")))
    rankers = sorted(model.stem for model in folder.glob("models/[!.]*.npz"))
    if as_json:
        fields = msgspec.to_builtins(held) | {"disk_bytes": disk, "rankers": rankers}
        del fields["events"]  # Counted since opening, so it says nothing of the store.
        return say_json(fields)
    newest = datetime.fromtimestamp(held.newest_time, UTC) if held.newest_time > 0 else None
    rows = {
        "store": f"{folder} (format {held.format})",
        "ratings" if not held.actions else "user-item pairs": f"{held.ratings:,}",
        "actions": f"{held.actions:,}",
        "users": f"{held.users:,}",
        "crawlers": f"{held.crawlers:,}",
        "items": f"{held.items:,}",
        "scale": f"{held.scale[0]:g} to {held.scale[1]:g}",
        "newest event": f"{newest:%Y-%m-%d %H:%M:%S} UTC" if newest else "none with a time",
        "blend": str(held.blend.new) if held.blend else "not trained; the neighbours answer",
        **({"blend with repeats": str(held.blend.repeats)} if held.blend else {}),
        "trained rankers": ", ".join(rankers) or "none",
        "disk": f"{disk / 1e6:,.1f} MB",
        "memory": f"{held.memory_bytes / 1e6:,.1f} MB",
        "topic": held.position.topic if held.position else "none",
    }
    if held.position and held.position.shard:
        rows["holds"] = str(held.position.shard)
    for position in [held.position, *held.position.sources] if held.position else []:
        name = "next offsets" + f" in {position.topic}" * (position is not held.position)
        rows[name] = ", ".join(f"{n}: {offset}" for n, offset in sorted(position.offsets.items()))
    rows["local writes"] = "yes" if held.local_writes else "no"
    waiting = f"the oldest has waited {held.unerased_seconds:,.0f} s to be erased"
    rows["deletion requests"] = waiting if held.unerased_seconds else "none waiting"
    click.echo(table(rows.items()))
    for remark in remarks:
        note(sentence(remark))


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:  # The service has just replaced it.
        return 0


@command("data")
@click.option("--user", help="Only the events that name this user, or an id merged with them.")
def export(settings: Settings, user: str | None) -> None:
    """Print the store as JSON Lines, which `load` and `replay` take."""
    from toprecs.stream.progress import progress

    if user is None:
        with reading(settings, for_lists=False) as engine:
            events, (low, high) = engine.admin.export(), engine.scale
    else:
        folder = require_store(settings)
        from toprecs.consumers.admin import export_person

        events, (low, high) = export_person(folder, settings, user)
    count = 0
    with progress("exporting") as bar:
        for batch in batched(events, 10_000):
            say_json_lines(batch)
            count += len(batch)
            bar.update(len(batch))
    note(f"Exported {counted(count, 'event')}; read them with --scale {low:g},{high:g}.")


@command("data", *ENGINE)
def verify(settings: Settings) -> None:
    """Check every stored byte, and all that is derived from them."""
    with reading(settings) as engine:
        engine.admin.verify()
        ratings = engine.admin.status().ratings
    models = sorted(Path(settings.data).glob("models/[!.]*.npz"))
    for model in models:
        from toprecs.ranking.storage import load

        load(model.stem, model)
    held = f"{counted(ratings, 'rating')}, {counted(len(models), 'model')}"
    say(f"The store in {settings.data} is sound: {held}.")


@command("data")
@click.argument("folder", metavar="DIR", type=_FOLDER)
def backup(settings: Settings, folder: Path) -> None:
    """Copy the store and its models into a new folder, even while serving."""
    source = require_store(settings)
    from toprecs.state.store.log import Store

    with Store(source, read_only=True) as store:
        store.backup(folder)
    say(f"Backed up {settings.data} in {folder}.")


@command("data")
@click.argument("folder", metavar="DIR", type=_FOLDER)
def restore(settings: Settings, folder: Path) -> None:
    """Copy a backup into the data folder, which must be new or empty."""
    from toprecs.state.store import log as store

    store.restore(folder, Path(settings.data))
    say(f"Restored {folder} in {settings.data}.")


@command("data", *ENGINE)
def purge(settings: Settings) -> None:
    """Erase forgotten users from the store's files and models now, even while serving."""
    require_store(settings)
    from toprecs.consumers.admin import Status

    if not (held := from_service(settings, Status, "purge")):
        with writing(settings) as engine:
            held = engine.admin.purge()
    say(f"Purged {settings.data}.")
    topic = f" and the topic {held.position.topic}" if held.position else ""
    note(f"Older backups{topic} keep what they hold.")
