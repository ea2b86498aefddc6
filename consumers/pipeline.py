"""The one way from a login to its answer: retrieve, rank, fill."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from toprecs.state.state import State
from toprecs.stream.logins import LIKED_WITH, POPULAR_NOW, SIMILAR_TO, TASTE, Answer, Hit, Login
from toprecs.topk.query import Query
from toprecs.topk.search import Row, Search

NEIGHBOURS, TRENDING = "neighbours", "trending"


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
    """`learned` gives the learned ranker that a login is to get, or None for the neighbours."""

    def __init__(
        self, state: State, search: Search, learned: Callable[[str | None, bool], Ranker | None]
    ) -> None:
        self._state, self._search, self._learned = state, search, learned

    def answer(self, login: Login, algorithm: str) -> Answer:
        count = login.offset + login.k
        with self._state.reading():
            query = self._search.query(login)
            ranker = self._learned(login.ranker, query.repeats) if login.item is None else None
            ranker = ranker or Neighbours(self._search, algorithm)

            # 1. Retrieve candidates that pass the login's filters.
            candidates = ranker.retrieve(query, count)

            # 2. Rank them.
            rows = ranker.rank(query, candidates, count)
            usual = LIKED_WITH if login.item is None else SIMILAR_TO
            hits = self._hits(rows, ranker.name, usual, ranker.reasons(candidates))

            # 3. Fill a short list with trending items.
            if len(hits) < count:
                taken = self._state.items.known([hit.item for hit in hits])
                filling = self._search.trending(query, count - len(hits), taken)
                hits += self._hits(filling.rows(), TRENDING, POPULAR_NOW, {})
        del hits[: login.offset]
        return Answer(login.id, login.user, hits, hits[0].source if hits else TRENDING)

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
            reason = reasons.get(item) or (usual if because or source == TRENDING else TASTE)
            hits.append(Hit(names[item], score, because, source, title(item), reason))
        return hits
