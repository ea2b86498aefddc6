"""Applies events and answers queries; every interface calls it."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from toprecs.consumers.admin import Admin
from toprecs.consumers.costs import Costs
from toprecs.consumers.eraser import Eraser
from toprecs.consumers.forks import answer_in_child
from toprecs.consumers.lookup import Lookup
from toprecs.consumers.pipeline import Pipeline, Ranker
from toprecs.consumers.shelves import Shelves
from toprecs.state.intake import Arrival, dated, dated_rows
from toprecs.state.parameters import Parameters
from toprecs.state.state import State
from toprecs.state.store.log import Position, Store
from toprecs.stream.batching import batched
from toprecs.stream.blend import BLEND, Check
from toprecs.stream.clock import Clock
from toprecs.stream.errors import StoreError
from toprecs.stream.events import Blend, Describe, Event, Rules, Scale
from toprecs.stream.logins import COUNTED_KINDS, Answer, Login, decode_login
from toprecs.stream.parse import convert_events
from toprecs.stream.progress import progress
from toprecs.stream.ratings import Floats, Ratings
from toprecs.topk.query import Query
from toprecs.topk.search import Search

if TYPE_CHECKING:
    from toprecs.consumers.report import Report
    from toprecs.ranking.serving import Rankers
    from toprecs.stream.files.sources import Source


class Engine:
    """Safe to share between threads. Logins run in parallel, and wait only while memory changes.

    `admin` looks after the store, `lookup` shows what it holds, and `rankers` has its models.
    """

    def __init__(self, folder: Path, parameters: Parameters, *, read_only: bool = False) -> None:
        self.folder, self.parameters = Path(folder), parameters
        self._store = Store(self.folder, read_only=read_only)
        try:
            self._state = State(self._store, parameters)
            self._search = Search(self._state)
            self._rankers: Rankers | None = None
            self._pipeline = Pipeline(self._state, self._search, self._ranker_for)
            self._clock = Clock(self._store.meta.clock)
            self.admin = Admin(self._state, lambda: self.rankers)
            self.erases_at_close = not read_only
            self._eraser = Eraser(self.admin, parameters.erase_within)
            self.lookup = Lookup(self._state, self._search)
            self.shelves = Shelves(self._state)
            self.costs = Costs(self._state)
            if parameters.ranker:
                self.rankers  # noqa: B018  An unknown one is refused now, not at the first login.
            if not read_only:
                self._eraser.watch()
        except BaseException:
            self._store.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(self, values: Iterable[Any]) -> None:
        """Check and apply a direct call's events. One bad event refuses them all."""
        events = convert_events(values, self.rules, time.time())
        self._state.let_go()
        try:
            self.apply(events)
        except BaseException:
            self._state.let_go()
            raise

    def apply(
        self,
        events: Sequence[Event],
        arrivals: Sequence[float] | None = None,
        position: Position | None = None,
    ) -> None:
        """Commit checked events. From Kafka they have `arrivals`, and reach a `position`."""
        with self._state.writing():
            if arrivals is None:
                arrivals = self._clock.arrivals(time.time(), len(events))
                if self._clock.last < self._store.meta.clock:  # The clock has gone far back.
                    arrivals = list(map(self._state.dataset.after_its_past, events, arrivals))
            arrival = dated(events, arrivals, self._state.dataset.merges)
            self._commit(arrival, position, self._clock.last)

    def load(self, ratings: Ratings, others: Sequence[Event] = ()) -> None:
        """`apply`, for checked rows in columns and the events that go before them."""
        with self._state.writing():
            *arrivals, now = self._clock.arrivals(time.time(), len(others) + 1)
            trimmed = self._state.catalogue.trimmed
            others = [trimmed(e) if isinstance(e, Describe) else e for e in others]
            arrival = dated(others, arrivals, self._state.dataset.merges)
            rows = dated_rows(ratings, np.broadcast_to(now, len(ratings)))
            arrival.batch.ratings, arrival.batch.arrived = rows.ratings, rows.arrived
            self._commit(arrival, None, now)

    def load_source(self, source: "Source") -> int:
        """Take all that a file or table holds, besides logins, and count it."""
        self._state.let_go()
        with self._state.writing():
            before = self._state.events
            if source.scale_inferred:
                self.set_scale(source.scale)
            if not source.recording:
                self.load(source.ratings, source.catalogue)
                return self._state.events - before
            with progress("loading") as bar:
                for batch in batched(source, 200_000):
                    self.apply([entry for entry in batch if not isinstance(entry, Login)])
                    bar.update(len(batch))
            return self._state.events - before

    def answer(self, login: Login, algorithm: str = "two-phase") -> Answer:
        if self.lookup.shard and login.user and (other := self.lookup.elsewhere(login.user)):
            raise other
        if login.shelf is None:
            return self._pipeline.answer(login, algorithm)
        with self._state.reading():
            plain, variant = self.shelves.resolve(login)
            answer = self._pipeline.answer(plain, algorithm)
        answer.user, answer.shelf, answer.variant = login.user, login.shelf, variant
        return answer

    def answer_costly(self, login: Login | bytes) -> Answer:
        """`answer`, but from a forked process where it would keep writes waiting.

        A huge record is decoded there too, since that holds the GIL throughout.
        """
        if isinstance(login, bytes):
            return answer_in_child(lambda: self.answer(decode_login(login)))
        answer = partial(self.answer, login)
        return answer_in_child(answer) if self.costs.is_long(self.resolved(login)) else answer()

    def resolved(self, login: Login) -> Login:
        """The login that a shelf stands for now, or the login itself if it names none."""
        with self._state.reading():
            return login if login.shelf is None else self.shelves.resolve(login)[0]

    def report(self, shelf: str | None = None, days: float | None = None) -> "Report":
        from toprecs.consumers.report import report  # SciPy is slow to import.

        return report(self._state, self.shelves.by_name, shelf, days)

    def predict(self, user: str, item: str, ranker: str | None = None) -> float:
        return float(self.predict_each(user, [item], ranker)[0])

    def predict_each(self, user: str, items: list[str], ranker: str | None = None) -> Floats:
        if other := self.lookup.elsewhere(user):
            raise other
        with self._state.reading():
            query = self._search.query(Login(user=user))
            learned = self.rankers.choose(ranker, False) if self._may_be_learned(ranker) else None
            if learned and learned.name != BLEND:
                return self.rankers.predict_each(learned.name, query, items)
            return np.array([self._search.predict(query, item) for item in items])

    def rating_distribution(self, user: str, item: str) -> dict[float, float]:
        with self._state.reading():
            return self.rankers.distribution(self._search.query(Login(user=user)), item)

    def train_blend(self, publish: Callable[[list[Event]], None] | None = None) -> Check:
        """Train and check the blend, and write its event here or give it to `publish`.

        Raises `Untrainable` where the history is too short or has no times.
        """
        if publish is None:
            self._store.require_writable()
            if self.position:
                raise StoreError(
                    f"the store in {self.folder} follows the topic {self.position.topic}, so the "
                    "blend must go through it; `toprecs serve` trains and sends it by itself"
                )
        event = self.rankers.trained_blend()
        (publish or self.apply)([event])
        self.rankers.prepare_blend()
        return event.check

    @property
    def blend(self) -> Blend | None:
        """The latest event with the blend's weights."""
        with self._state.reading():
            return self._state.dataset.blend

    @property
    def rankers(self) -> "Rankers":
        """Made on first use, so that logins without a ranker never import one."""
        if self._rankers is None:
            from toprecs.ranking.serving import Rankers

            rankers = Rankers(self._state, self._search)
            self._rankers = self._rankers or rankers
        return self._rankers

    @property
    def rules(self) -> Rules:
        """What events are checked against."""
        return self._state.rules

    @property
    def scale(self) -> Scale:
        """That ratings are weighed on."""
        return self._state.scale

    @property
    def scale_is_set(self) -> bool:
        """Whether the scale was given or is stored with the data."""
        return bool(self.parameters.scale or self._store.scale)

    def set_scale(self, scale: Scale) -> None:
        self._state.set_scale(scale)

    def frozen(self) -> AbstractContextManager[None]:
        """Keeps writers out, so that this one may answer from one moment, and fork."""
        return self._state.frozen()

    def begin_replay(self) -> None:
        """From now on items expire by the time of the newest rating or action."""
        self._state.is_replay = True

    def learn_actions(self, table: dict[str, float | str]) -> None:
        if self.rules.actions and self.rules.actions.unknown_of(table):  # Else wait for no write.
            self._state.learn_actions(table)

    @property
    def position(self) -> Position | None:
        return self._store.position

    @property
    def has_local_writes(self) -> bool:
        return self._store.meta.local_writes

    @property
    def events(self) -> int:
        """How many have been applied since the store was opened."""
        return self._state.events

    def warm_up(self) -> None:
        """Compile, or load from the cache, all that events and logins will need."""
        with self._state.writing(), self._state.lock:
            self._state.warm_up()
            self._search.warm_up()
            self._pipeline.similar.warm_up()
        self.rankers.warm_up()
        self.shelves.warm_up(lambda login: self._pipeline.answer(login, "two-phase"))

    def close(self) -> None:
        """With `erases_at_close`, first carry out the deletion requests that still wait."""
        self._state.let_go()
        try:
            self._eraser.stop(finish=self.erases_at_close)
        finally:
            self._state.close()

    def _commit(self, arrival: Arrival, position: Position | None, clock: float) -> None:
        for event in arrival.batch.others:
            if isinstance(event, Blend) and self._state.lock.is_shared:
                self.rankers.prepare_blend(event)
        self._state.commit(arrival, position, clock)
        self.admin.after_write()
        self._eraser.watch()

    def _ranker_for(self, query: Query) -> Ranker | None:
        if self._may_be_learned(query.login.ranker) or query.login.kind in COUNTED_KINDS:
            return self.rankers.ranker_for(query)
        return None

    def _may_be_learned(self, asked: str | None) -> bool:
        """If not, the neighbours answer, and no ranker need be imported."""
        return bool(asked or self.parameters.ranker or self._state.dataset.blend)
