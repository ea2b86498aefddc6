"""The one object under every door: a rating's way in, and a login's way to its answer."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from msgspec import Struct

from toprecs.consumers.matching import matching
from toprecs.state.index.arrays import EDGES
from toprecs.state.parameters import Parameters
from toprecs.state.state import State
from toprecs.state.store.log import FORMAT, Position, Store
from toprecs.state.verify import verify
from toprecs.stream.errors import StoreError
from toprecs.stream.events import Clock, Describe, Event, Rate, Scale, convert_events
from toprecs.stream.logins import Answer, Hit, Login
from toprecs.stream.progress import progress
from toprecs.stream.ratings import Ratings
from toprecs.topk.search import Row, Search

if TYPE_CHECKING:
    from toprecs.ranking.serving import Rankers
    from toprecs.stream.files.sources import Source


class Status(Struct):
    """What a store holds. `events` counts those applied since it was opened."""

    ratings: int
    users: int
    items: int
    head_items: int
    events: int
    memory_bytes: int
    newest_time: float
    scale: Scale
    objective: str
    position: Position | None
    local_writes: bool
    format: int


class Distribution(Struct):
    """The share of pairs between each two similarities, and the latest login's threshold."""

    edges: list[float]
    shares: list[float]
    threshold: float


class Engine:
    """Safe to share between threads. Logins wait only while memory changes, not for the disk."""

    def __init__(self, folder: Path, parameters: Parameters, *, read_only: bool = False) -> None:
        self.folder, self.parameters = Path(folder), parameters
        self._store = Store(self.folder, read_only=read_only)
        try:
            self.state = State(self._store, parameters)
            self.search = Search(self.state)
            self._writing, self._closed = RLock(), False
            self._rankers: Rankers | None = None
            self.clock = Clock(after=float(self.state.latest_at_start))
            if parameters.ranker:
                self.rankers  # noqa: B018  An unknown one is refused now, not at the first login.
        except BaseException:
            self._store.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def apply(self, events: Sequence[Event], position: Position | None = None) -> None:
        """Store checked events in one durable write, then update memory.

        `position` is the place in Kafka that they reach; without it they are a local write.
        """
        with self._writing:
            self.state.apply(events, position)

    def submit(self, fields: Iterable[Any]) -> None:
        """Check and apply a direct call's events, so that the clock's order is the store's."""
        fields = list(fields)
        with self._writing:
            self.state.apply(convert_events(fields, self.scale, self.clock), None)

    def load(self, ratings: Ratings) -> None:
        """`apply`, for checked ratings in columns."""
        with self._writing:
            self.state.load(ratings, [])

    def load_source(self, source: "Source") -> int:
        """Take all that a file or table holds, besides logins, and count it."""
        from toprecs.stream.files.sources import batched

        with self._writing:
            before = self.state.events
            if source.scale_inferred:
                self.set_scale(source.scale)
            if not source.recording:
                self.state.load(source.ratings, source.catalogue)
                return self.state.events - before
            with progress("loading") as bar:
                for batch in batched(source, 200_000):
                    self.apply([entry for entry in batch if not isinstance(entry, Login)])
                    bar.update(len(batch))
            return self.state.events - before

    def answer(self, login: Login, algorithm: str = "two-phase") -> Answer:
        """Probe and explore, or a ranker on top of that; trending items fill a short list."""
        search, count = self.search, login.offset + login.k
        with self.state.lock:
            if self._closed:
                raise StoreError(f"the store in {self.folder} is closed")
            query = search.query(login)
            ranker = self._ranker(login.ranker) if login.item is None else None
            if ranker:
                hits = self._hits(self.rankers.rank(ranker, query, count).rows(), ranker)
            else:
                hits = self._hits(search.top_rows(query, count, algorithm), "neighbours")
            if len(hits) < count:
                taken = self.state.items.known([hit.item for hit in hits])
                filling = search.trending(query, count - len(hits), taken)
                hits += self._hits(filling.rows(), "trending")
        del hits[: login.offset]
        return Answer(login.id, query.user, hits, hits[0].source if hits else "trending")

    def answer_plain(self, logins: Sequence[Login]) -> list[Answer | None]:
        """Answer, in one kernel call, the logins that ask just for a user's top k of one length.

        The others get None, and are left to `answer`.
        """
        answers: list[Answer | None] = [None] * len(logins)
        if len(logins) < 2 or self.parameters.ranker or self.parameters.objective != "ranking":
            return answers
        with self.state.lock:
            k, known = logins[0].k, self.state.users.index
            plain = {
                place: self.search.query(login)
                for place, login in enumerate(logins)
                if login.user in known and login == Login(id=login.id, user=login.user, k=k)
            }
            tops = (
                self.search.top_of_each(list(plain.values()), k)
                if plain and not self._closed
                else []
            )
            for (place, query), rows in zip(plain.items(), tops, strict=False):
                if len(rows) == k:
                    hits = self._hits(rows, "neighbours")
                    answers[place] = Answer(logins[place].id, query.user, hits, "neighbours")
        return answers

    def predict(self, user: str, item: str, ranker: str | None = None) -> float:
        with self.state.lock:
            query = self.search.query(Login(user=user))
            if name := self._ranker(ranker):
                return self.rankers.predict(name, query, item)
            return self.search.predict(query, item)

    def rating_distribution(self, user: str, item: str) -> dict[float, float]:
        with self.state.lock:
            return self.rankers.distribution(self.search.query(Login(user=user)), item)

    def train(self, name: str, **options: Any) -> None:
        self.rankers.train(name, **options)

    @property
    def rankers(self) -> "Rankers":
        """Made on first use, so that logins without a ranker never import one."""
        return self._rankers or self._open_rankers()

    @property
    def scale(self) -> Scale:
        return self.state.scale

    @property
    def scale_is_set(self) -> bool:
        """Whether the scale was given or is stored with the data."""
        return bool(self.parameters.scale or self._store.scale)

    def set_scale(self, scale: Scale) -> None:
        with self._writing:
            self.state.set_scale(scale)

    @property
    def position(self) -> Position | None:
        return self._store.position

    @property
    def has_local_writes(self) -> bool:
        return self._store.local_writes

    def profile(self, user: str) -> list[Rate]:
        """A user's ratings, newest first."""
        with self.state.lock:
            rows = self.search.query(Login(user=user)).rows
            return cast(list[Rate], list(self.state.named(rows).events()))[::-1]

    def item(self, item: str) -> Describe | None:
        """What is known of an item that has been described or rated."""
        with self.state.lock:
            raters = self.state.memory.index.raters.spans["length"]
            number = self.state.items.index.get(item, len(raters))
            rated = number < len(raters) and raters[number]
            return self.state.catalogue.get(item) or (Describe(item) if rated else None)

    def find_items(self, text: str, limit: int) -> list[Describe]:
        """The items whose id or title best matches the text."""
        with self.state.lock:
            counts = self.state.memory.index.raters.spans["length"][: len(self.state.items)].copy()
        found = matching(self.state.items, self.state.catalogue.titles, counts, text)
        known = (self.item(self.state.items.names[number]) for number in found)
        return list(islice(filter(None, known), limit))

    def find_users(self, text: str, limit: int) -> list[str]:
        """Users with ratings whose id contains the text: that very id first, then the busiest."""
        with self.state.lock:
            counts = self.state.memory.live_counts()
        found = matching(self.state.users, {}, counts, text)
        return list(islice((self.state.users.names[n] for n in found if counts[n]), limit))

    def export(self) -> Iterator[Event]:
        """The catalogue, the trust graph, and every rating and unrate, with explicit times."""
        with self._writing:
            batches = list(self.state.snapshot())
        return chain.from_iterable(chain(batch.notes, batch.ratings.events()) for batch in batches)

    def status(self) -> Status:
        state = self.state
        with state.lock:
            memory = state.memory
            return Status(
                ratings=int(memory.totals["ratings"]),
                users=int(np.count_nonzero(memory.live_counts())),
                items=int(np.count_nonzero(memory.index.raters.spans["length"])),
                head_items=int(memory.totals["members"]),
                events=state.events,
                memory_bytes=memory.size_in_bytes(),
                newest_time=float(memory.totals["newest"]),
                scale=state.scale,
                objective=self.parameters.objective,
                position=self.position,
                local_writes=self.has_local_writes,
                format=FORMAT,
            )

    def advice(self) -> list[str]:
        """Why everyone would get trending items, if the ratings so far make it so."""
        with self.state.lock:
            memory = self.state.memory
            if not memory.totals["ratings"] or memory.distribution.shares.any():
                return []
            if not memory.totals["supported"]:
                low, high = self.scale
                return [
                    f"no rating counts as liked on the scale {low:g} to {high:g}, so everyone gets "
                    "trending items; set `scale` to the lowest and highest rating that users give"
                ]
            if self.parameters.objective == "rating" and memory.totals["members"]:
                return [
                    "hardly any ratings correlate, so most users get trending items; the default "
                    "`objective` also works where ratings are few or all alike"
                ]
            return []

    def distribution(self) -> Distribution:
        with self.state.lock:
            shares = self.state.memory.distribution.shares
            return Distribution(EDGES.tolist(), shares.tolist(), self.search.effort().threshold)

    def verify(self) -> None:
        """Raise if memory differs from a fresh rebuild from the store."""
        with self._writing:
            verify(self.state)

    def purge(self) -> None:
        """Erase forgotten users, and all else that is superseded, from the files and the models."""
        with self._writing:
            self._store.rewrite(self.state.snapshot())
            self._store.scrub()
        self.rankers.purge()

    def backup(self, folder: Path) -> None:
        with self._writing:
            self._store.backup(folder)

    def warm_up(self) -> None:
        """Compile, or load from the cache, all that events and logins will need."""
        with self._writing, self.state.lock:
            self.state.memory.warm_up()
            self.search.warm_up()
        self.rankers.warm_up()

    def close(self) -> None:
        with self._writing, self.state.lock:
            self._closed = True
            self._store.close()

    def _open_rankers(self) -> "Rankers":
        from toprecs.ranking.serving import Rankers

        with self.state.lock:
            if self._rankers is None:
                self._rankers = Rankers(self.folder, self.state, self.search, self._store.read_only)
            return self._rankers

    def _ranker(self, asked: str | None) -> str | None:
        return self.rankers.choose(asked) if asked or self.parameters.ranker else None

    def _hits(self, rows: Iterable[Row], source: str) -> list[Hit]:
        names, title = self.state.items.names, self.state.catalogue.titles.get
        hits = []
        for score, item, first, second, third in rows:
            if third >= 0:
                because = [names[first], names[second], names[third]]
            elif second >= 0:
                because = [names[first], names[second]]
            else:
                because = [names[first]] if first >= 0 else []
            hits.append(Hit(names[item], score, because, source, title(item)))
        return hits
