"""The one way from a login to its answer: retrieve, rank, fill."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol

from toprecs.consumers.given import including_given, unscored
from toprecs.consumers.selection import Selection, Source
from toprecs.ranking.registry import BUILT_IN, check_name
from toprecs.state.state import State
from toprecs.stream.logins import (
    COUNTED_KINDS,
    LIKED_WITH,
    POPULAR_NOW,
    SIMILAR_TO,
    TASTE,
    Answer,
    Hit,
    Login,
)
from toprecs.topk.query import NO_ITEMS, Query
from toprecs.topk.scored import Scored
from toprecs.topk.search import ALGORITHMS, Row, Search

if TYPE_CHECKING:
    from toprecs.ranking.similar import Similar

NEIGHBOURS, TRENDING, NEW, CONTENT, RELATED = "neighbours", "trending", "new", "content", "related"


class Ranker(Protocol):
    """Its candidates may come from any number of sources, and `rank` sees their scores."""

    name: str

    def retrieve(self, query: Query, count: int) -> Any:
        """Enough eligible candidates for a list of `count`."""

    def rank(self, query: Query, candidates: Any, count: int) -> Iterable[Row]:
        """The best `count` of them, or fewer, in order."""

    def reasons(self, candidates: Any) -> Mapping[int, str]:
        """By item: why `rank` listed it, where that is more than its likeness to the user's."""


class Neighbours:
    """Probe and explore alone. Its candidates come in their exact order."""

    name = NEIGHBOURS

    def __init__(self, search: Search, algorithm: str) -> None:
        self._search, self._algorithm = search, algorithm

    def retrieve(self, query: Query, count: int) -> Iterable[Row]:
        return self._search.top_rows(query, count, self._algorithm)

    def rank(self, query: Query, candidates: Iterable[Row], count: int) -> Iterable[Row]:
        return candidates

    def reasons(self, candidates: Iterable[Row]) -> Mapping[int, str]:
        return {}


class Pipeline:
    """`ranker_for` gives the ranker that a login is to get, or None for the neighbours."""

    def __init__(
        self, state: State, search: Search, ranker_for: Callable[[Query], Ranker | None]
    ) -> None:
        self._state, self._search, self._ranker_for = state, search, ranker_for
        self._take = Selection(state, search.filters).take

    def answer(self, login: Login, algorithm: str) -> Answer:
        count, is_rank = login.offset + login.k, login.kind == "rank"
        login = including_given(login) if is_rank else login
        with self._state.reading():
            query = self._search.query(login)
            ranked, exact = self._ranking(query, algorithm)

            # 1. Retrieve candidates that pass the login's filters, and rank them under its rules.
            if login.at_most or login.boost or login.new_slots:
                slots = min(login.new_slots or 0, count)
                new = self._take(query, self._new_alike, slots, [], False)
                new += self._take(query, self._new, slots - len(new), new, True)
                hits = self._take(query, ranked, count - len(new), new, exact)
            else:
                new, hits = [], ranked(query, count)

            # 2. Fill a short list.
            if len(hits) + len(new) < count:
                for source in self._fills(login):
                    hits += self._take(
                        query, source, count - len(hits) - len(new), new + hits, True
                    )
            if is_rank and (room := count - len(hits) - len(new)):
                hits += unscored(self._state, self._search, query, new + hits)[:room]

        # 3. New items follow the best one. Their places do not depend on k, so pages agree.
        if new:
            place = int(login.k > (login.new_slots or 0))
            hits[place:place] = new
        del hits[: login.offset]
        empty = login.kind if login.kind in COUNTED_KINDS else TRENDING
        return Answer(login.id, login.user, hits, hits[0].source if hits else str(empty))

    @cached_property
    def similar(self) -> "Similar":
        """Made on first use, so that other logins never import it."""
        from toprecs.ranking.similar import Similar

        return Similar(self._state, self._search)

    def _ranking(self, query: Query, algorithm: str) -> tuple[Source, bool]:
        """The source of a login's list, and whether it is exact."""
        login = query.login
        if self._wants_alike(login):
            return partial(self._alike, algorithm), False
        # Naming a baseline algorithm asks for the neighbours, unless a ranker is named too.
        is_plain = not login.ranker and login.kind in (None, "recommend")
        is_baseline = is_plain and algorithm != ALGORITHMS[0]
        ranker = self._ranker_for(query) if login.item is None and not is_baseline else None
        is_exact = ranker is None or isinstance(ranker, Scored)
        return partial(self._ranked, ranker or Neighbours(self._search, algorithm)), is_exact

    def _wants_alike(self, login: Login) -> bool:
        if login.item is None:
            return False
        if login.ranker and login.ranker.lower() not in BUILT_IN:
            check_name(login.ranker)
        return (login.ranker or self._state.parameters.ranker or "").lower() != NEIGHBOURS

    def _alike(self, algorithm: str, query: Query, count: int) -> list[Hit]:
        rows, neighbours = self.similar.like_item(query, count, algorithm)
        hits = self._hits(rows, NEIGHBOURS, SIMILAR_TO, {})
        for hit, row in zip(hits, rows, strict=True):
            hit.source = NEIGHBOURS if row[1] in neighbours else CONTENT
        return hits

    def _ranked(self, ranker: Ranker, query: Query, count: int) -> list[Hit]:
        candidates = ranker.retrieve(query, count)
        rows = ranker.rank(query, candidates, count)
        usual = LIKED_WITH if query.login.item is None else SIMILAR_TO
        return self._hits(rows, ranker.name, usual, ranker.reasons(candidates))

    def _fills(self, login: Login) -> Iterator[Source]:
        """Items with no events come last, and only where the login chose them or asked for some."""
        is_filled = login.kind not in COUNTED_KINDS if login.fill is None else login.fill
        if login.kind == "rank":  # Its items with no events keep their given order.
            yield self._trending
        if login.kind == "rank" or not is_filled:
            return
        if self._wants_alike(login):
            yield self._related
        yield self._trending
        if login.include or login.where or login.tags or login.new_slots:
            yield self._new

    def _related(self, query: Query, count: int) -> list[Hit]:
        return self._hits(self.similar.related(query, count), RELATED, LIKED_WITH, {})

    def _trending(self, query: Query, count: int) -> list[Hit]:
        found = self._search.trending(query, count, NO_ITEMS)
        return self._hits(found.rows(), TRENDING, POPULAR_NOW, {})

    def _new_alike(self, query: Query, count: int) -> list[Hit]:
        return self._hits(self.similar.new_for(query, count), NEW, SIMILAR_TO, {})

    def _new(self, query: Query, count: int) -> list[Hit]:
        return self._hits(self._search.newest(query, count).rows(), NEW, NEW, {})

    def _hits(
        self, rows: Iterable[Row], source: str, usual: str, reasons: Mapping[int, str]
    ) -> list[Hit]:
        names, title = self._state.items.names, self._state.catalogue.titles.get
        hits = []
        for score, item, first, second, third in rows:
            if third >= 0:
                because = [names[first], names[second], names[third]]
            elif second >= 0:
                because = [names[first], names[second]]
            else:
                because = [names[first]] if first >= 0 else []
            reason = reasons.get(item, usual)
            if not because and reason in (LIKED_WITH, SIMILAR_TO):  # They need an item to name.
                reason = TASTE
            hits.append(Hit(names[item], score, because, source, title(item), reason))
        return hits
