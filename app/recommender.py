"""The Python interface."""

import logging
import os
import shutil
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING, Any, Self

from toprecs.consumers.admin import Status
from toprecs.consumers.engine import Engine
from toprecs.lists import Lists
from toprecs.settings import checked_settings, given_settings
from toprecs.state.kernels.growth import give_back
from toprecs.stream.blend import BLEND, Check, Untrainable
from toprecs.stream.display import Readable, html_table
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import Event, Scale
from toprecs.stream.options import Id

if TYPE_CHECKING:
    from toprecs.consumers.report import Report
    from toprecs.stream.files.rows import BadRow

Moment = Any  # Unix seconds or milliseconds, ISO 8601 text, or a datetime
Folder = str | os.PathLike[str]

_log = logging.getLogger("toprecs")


@dataclass(frozen=True, repr=False)
class LoadReport(Readable):
    """What `load` took. `bad_rows` holds the first thousand of each file's."""

    events: int
    columns: dict[str, str]
    scale: Scale
    scale_inferred: bool
    bad_rows: "list[BadRow]"
    bad_count: int
    notes: list[str]
    skipped: int = 0


class Recommender(Lists):
    """A store of ratings and actions that answers with fresh top-k lists. Threads may share it.

    >>> with Recommender(scale=(1, 5)) as rec:
    ...     rec.apply({"user": "bob", "item": item, "rating": 5} for item in ("alien", "heat"))
    ...     rec.rate("ann", "alien", 5)
    ...     [(hit.item, hit.because) for hit in rec.recommend("ann")]
    [('heat', ['alien'])]
    """

    def __init__(
        self,
        folder: Folder | None = None,
        *,
        read_only: bool = False,
        config: Folder | None = None,
        **settings: Any,
    ) -> None:
        """Open or create the store in `folder`, or in the `data` setting's; else a temporary one.

        Any setting is a keyword, such as `scale=(1, 5)`, `actions` or `shelves`, and `config`
        names a TOML file of them. `read_only` opens a snapshot beside the folder's writer.
        `data=None` asks for a temporary one whatever a file or a variable says.
        """
        config = Path(config) if config else None
        no_folder = "data" in settings and settings["data"] is None
        if no_folder:
            del settings["data"]
        given = given_settings(settings, config)
        self.settings = checked_settings(given)
        if folder is None and "data" in given and not no_folder:
            folder = self.settings.data
        with ExitStack() as resources:
            is_temporary = folder is None
            if folder is None:
                folder = mkdtemp(prefix="toprecs-")
                resources.callback(_remove, folder, os.getpid())
            engine = Engine(Path(folder), self.settings, read_only=read_only)
            self.engine = resources.enter_context(engine)
            engine.erases_at_close = not is_temporary  # Removing the folder erases everything.
            self._release = weakref.finalize(self, resources.pop_all().close)

    def __repr__(self) -> str:
        held = "closed"
        if self._release.alive:
            status = self.engine.admin.status_within(0.5)
            held = status.summary() if status else "busy"
        return f"<Recommender in {str(self.engine.folder)!r}: {held}>"

    def _repr_html_(self) -> str | None:
        status = self.engine.admin.status_within(0.5) if self._release.alive else None
        caption = f"Recommender in {self.engine.folder}"
        return html_table(status.rows(), (), caption) if status else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Finish any erasure, and free the folder. A temporary store is removed."""
        self._release()

    def load(
        self,
        source: Any = None,
        *,
        items: Any = None,
        trust: Any = None,
        columns: Mapping[str, str | int | None] | None = None,
        mapping: str | dict[str, Any] | None = None,
    ) -> LoadReport:
        """Take files, tables or recordings of events; titles and tags; and a trust graph.

        A `mapping` reads files of nested records: a preset, a source's topic, or a source's table.
        Bad rows are left out, logged and counted in the report. Storing the others holds the GIL
        for about 50 ms a million.
        """
        from toprecs.stream.files.sources import Source
        from toprecs.stream.sources.decoder import decoder_of

        engine = self._writable()
        decoder = decoder_of(mapping, self.settings.kafka.sources) if mapping else None
        scale, actions = engine.scale if engine.scale_is_set else None, engine.rules.actions
        read = Source(
            source, scale, columns, actions=actions, mapping=decoder, items=items, trust=trust
        )
        if read.total == 0 and read.bad_count:
            raise InvalidInput(f"no row could be taken; the first fault is {read.bad_rows[0]}")
        taken, advice = engine.load_source(read), engine.admin.advice()
        report = LoadReport(
            events=taken,
            columns=read.columns,
            scale=engine.scale,
            scale_inferred=read.scale_inferred,
            bad_rows=read.bad_rows,
            bad_count=read.bad_count,
            notes=read.notes + advice,
            skipped=read.skipped,
        )
        del read
        give_back()
        _log_report(report)
        return report

    def apply(self, events: Iterable[Mapping[str, Any] | Event]) -> None:
        """Take events in one durable write. A bad one raises, and none is applied."""
        if hasattr(events, "columns"):
            raise InvalidInput("`apply` takes events, such as dicts; give a table to `load`")
        self._writable().submit([events] if isinstance(events, Mapping) else events)

    def rate(self, user: Id, item: Id, rating: float | None = None, time: Moment = None) -> None:
        """Set a rating. With none it is a click, which counts as the top of the scale."""
        event = {"user": user, "item": item, "time": time}
        self._writable().submit([event if rating is None else event | {"rating": rating}])

    def track(
        self,
        user: Id,
        item: Id,
        action: str | None = None,
        *,
        session: Id | None = None,
        quantity: float | None = None,
        shelf: str | None = None,
        variant: str | None = None,
        time: Moment = None,
    ) -> None:
        """Add an action, such as "view", "cart", "purchase", "refund" or "dislike".

        `shelf` and `variant` cite the answer that it came from, for `report`.
        """
        if variant is not None and shelf is None:
            raise InvalidInput("a `variant` needs its `shelf`")
        details = {"action": action, "session": session, "quantity": quantity, "time": time}
        self.apply([{"user": user, "item": item, "shelf": shelf, "variant": variant} | details])

    def merge(self, user: Id, visitor: Id, time: Moment = None) -> None:
        """Make a visitor's past and later events the user's."""
        self.apply([{"type": "merge", "user": user, "from": visitor, "time": time}])

    def unrate(self, user: Id, item: Id, time: Moment = None) -> None:
        """Clear the user's rating and actions on the item."""
        self.apply([{"type": "unrate", "user": user, "item": item, "time": time}])

    def forget(self, user: Id, time: Moment = None) -> None:
        """Drop the user's events up to and at `time`.

        They are erased from the files and the models soon after, and by `close` at the latest.
        """
        self.apply([{"type": "forget", "user": user, "time": time}])

    def trust(self, user: Id, trusted: Id, weight: float = 1.0, time: Moment = None) -> None:
        """Tell the `trustsvd` ranker whom a user trusts; a weight of 0 takes it back."""
        edge = {"user": user, "trusted": trusted, "weight": weight}
        self.apply([{"type": "trust", "time": time} | edge])

    def describe(
        self,
        item: Id,
        *,
        title: str | None = None,
        tags: Iterable[str] | None = None,
        hidden: bool | None = None,
        fields: Mapping[str, Any] | None = None,
        expires: Moment = None,
        time: Moment = None,
    ) -> None:
        """Set what is given. In `fields`, None clears a field; `expires="never"` clears that."""
        tags = [tags] if isinstance(tags, str) else tags
        given = {"title": title, "tags": tags, "hidden": hidden, "fields": fields}
        self.apply([{"type": "item", "item": item, "time": time, "expires": expires} | given])

    def train(self, ranker: str = BLEND, **options: Any) -> Check | None:
        """Train the blend, or the named ranker, on the events so far, and keep it in the store.

        Returns the blend's check. If the history cannot train one, a warning says why.
        """
        if ranker != BLEND:
            self.engine.rankers.train(ranker, **options)
            return None
        if options:
            raise InvalidInput(f"the blend has no options, so it cannot take `{min(options)}`")
        try:
            return self._writable().train_blend()
        except Untrainable as reason:
            _log.warning("%s", reason)
            return None

    def report(self, shelf: str | None = None, *, days: float | None = None) -> "Report":
        """Each variant's click and purchase rates, with 95% intervals, from events that cite it."""
        return self.engine.report(shelf, days)

    def export(self) -> Iterator[Event]:
        """The store as events with explicit times, which `apply` takes."""
        return self.engine.admin.export()

    def status(self) -> Status:
        """What the store holds, and the check of the blend's latest training."""
        return self.engine.admin.status()

    def verify(self) -> None:
        """Raise if live state differs from a fresh rebuild."""
        self.engine.admin.verify()

    def purge(self) -> None:
        """Erase forgotten users from the files and the learned models now."""
        self.engine.admin.purge()

    def backup(self, folder: Folder) -> None:
        """Copy the store and its models into a new folder, which then opens as a store."""
        self.engine.admin.backup(Path(folder))

    def _writable(self) -> Engine:
        if self.settings.kafka.servers:
            raise InvalidInput(
                "`kafka` names brokers, but a Recommender writes only to its own folder, where no "
                "instance would see it; send events to the topic or to `toprecs serve`, or give "
                "`kafka=None`"
            )
        return self.engine


def _remove(folder: Folder, creator: int) -> None:
    if os.getpid() == creator:  # A forked child leaves it to its parent.
        shutil.rmtree(folder, ignore_errors=True)


def _log_report(report: LoadReport) -> None:
    if report.scale_inferred:
        _log.warning("took the scale to be %g to %g; set `scale` to choose", *report.scale)
    for note in report.notes:
        _log.log(logging.INFO if note.startswith("columns of") else logging.WARNING, "%s", note)
    if report.bad_count:
        _log.warning("left out %d bad rows; the first is %s", report.bad_count, report.bad_rows[0])
