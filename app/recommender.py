"""The Python interface."""

import logging
import os
import shutil
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

from toprecs.consumers.admin import Status
from toprecs.consumers.engine import Engine
from toprecs.settings import checked_settings, given_settings
from toprecs.stream.blend import BLEND, Check, Untrainable
from toprecs.stream.display import Readable, html_table
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import Event, Scale
from toprecs.stream.logins import Answer, convert_login
from toprecs.stream.options import Id, Ids, ListOptions, LoginOptions, Profile, spelled_out

if TYPE_CHECKING:
    import pyarrow as pa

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


class Recommender:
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
        is_temporary = "data" in settings and settings["data"] is None
        given = given_settings(
            {name: value for name, value in settings.items() if name != "data" or not is_temporary},
            Path(config) if config else None,
        )
        self.settings = checked_settings(given)
        if folder is None and "data" in given and not is_temporary:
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
        Bad rows are left out, logged and counted in the report.
        """
        from toprecs.stream.files.sources import Source
        from toprecs.stream.sources.decoder import decoder_of

        engine = self._writable()
        decoder = decoder_of(mapping, self.settings.kafka.sources) if mapping else None
        scale = engine.scale if engine.scale_is_set else None
        read = Source(source, scale, columns, actions=engine.rules.actions, mapping=decoder)
        if items is not None:
            read.add_items(items)
        if trust is not None:
            read.add_trust(trust)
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

    @spelled_out
    def recommend(
        self,
        user: Id | None = None,
        k: int | None = None,
        *,
        algorithm: str = "two-phase",
        **options: Unpack[LoginOptions],
    ) -> Answer:
        """The top k for a user, or for a visitor's `profile`: {item: rating}, or clicks in order.

        `include`, `exclude`, `tags`, `without_tags` and `where` filter the items, as in
        `where={"stock": {"min": 1}}`. `at_most={"brand": 2}`, `boost` and `new_slots` shape the
        list, and `offset` pages through it. With `repeats`, the user's own items may return.
        A `shelf` of the settings supplies options of its own; else `k` is 10.
        """
        return self.engine.answer(convert_login({"user": user, "k": k, **options}), algorithm)

    @spelled_out
    def similar(
        self,
        item: Id,
        k: int | None = None,
        *,
        algorithm: str = "two-phase",
        **options: Unpack[ListOptions],
    ) -> Answer:
        """The k items most similar to one, with the options of `recommend`."""
        return self.recommend(None, k, item=item, algorithm=algorithm, **options)

    @spelled_out
    def together(
        self,
        items: Ids,
        k: int | None = None,
        *,
        user: Id | None = None,
        action: str | None = None,
        **options: Unpack[ListOptions],
    ) -> Answer:
        """What is bought in the same session as these items, with the options of `recommend`.

        A `user`'s own items are left out. An `action` is counted in place of purchases.
        """
        return self.recommend(user, k, kind="together", items=items, action=action, **options)

    @spelled_out
    def again(
        self,
        user: Id,
        k: int | None = None,
        *,
        action: str | None = None,
        **options: Unpack[ListOptions],
    ) -> Answer:
        """The user's own items that are most likely due, by their purchases or another `action`."""
        return self.recommend(user, k, kind="again", action=action, **options)

    @spelled_out
    def popular(
        self,
        action: str | None = None,
        days: float | None = None,
        k: int | None = None,
        *,
        user: Id | None = None,
        **options: Unpack[ListOptions],
    ) -> Answer:
        """The items with the most events of an `action` in the last `days`, less a `user`'s own.

        By default those are 30 days of purchases, or of all events in a store that has none.
        """
        return self.recommend(user, k, kind="popular", action=action, days=days, **options)

    @spelled_out
    def rank(
        self,
        user: Id | None,
        items: Ids,
        k: int | None = None,
        *,
        profile: Profile | None = None,
        **options: Unpack[ListOptions],
    ) -> Answer:
        """Every one of the items, ordered for a user or a `profile`. Unknown ones come last."""
        return self.recommend(user, k, kind="rank", items=items, profile=profile, **options)

    @overload
    def recommend_all(
        self, k: int | None = ..., *, to: Folder, cores: int | None = ...,
        **options: Unpack[LoginOptions],
    ) -> int: ...  # fmt: skip
    @overload
    def recommend_all(
        self, k: int | None = ..., *, cores: int | None = ..., **options: Unpack[LoginOptions]
    ) -> "pa.Table": ...
    @spelled_out
    def recommend_all(
        self,
        k: int | None = None,
        *,
        to: Folder | None = None,
        cores: int | None = None,
        **options: Unpack[LoginOptions],
    ) -> "pa.Table | int":
        """Every user's list, with the options of `recommend`, as an Arrow table of hits.

        With `to`, a .parquet or .csv file, it streams the rows there and returns their number.
        """
        import pyarrow as pa

        from toprecs.consumers.everyone import every_list
        from toprecs.stream.files.writing import write_file

        with closing(every_list(self.engine, {"k": k, **options}, cores)) as batches:
            return pa.Table.from_batches(batches) if to is None else write_file(batches, Path(to))

    def predict(self, user: Id, item: Id, *, ranker: str | None = None) -> float:
        """The rating that the user would give the item, on the scale."""
        return self.engine.predict(*_pair(user, item), ranker)

    def distribution(self, user: Id, item: Id) -> dict[float, float]:
        """The chance of each rating, from the trained `ordrec` ranker."""
        return self.engine.rating_distribution(*_pair(user, item))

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


def _pair(user: Id, item: Id) -> tuple[str, str]:
    return str(convert_login({"user": user}).user), str(convert_login({"item": item}).item)


def _log_report(report: LoadReport) -> None:
    if report.scale_inferred:
        _log.warning("took the scale to be %g to %g; set `scale` to choose", *report.scale)
    for note in report.notes:
        _log.log(logging.INFO if note.startswith("columns of") else logging.WARNING, "%s", note)
    if report.bad_count:
        _log.warning("left out %d bad rows; the first is %s", report.bad_count, report.bad_rows[0])
