"""A list whose scores are known beforehand, as a ranker of the login pipeline."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from toprecs.state.kernels.jit import Array
from toprecs.topk.query import Query
from toprecs.topk.search import Found, Row, Search

Explain = Callable[[Array], tuple[Array | None, list[str]]]
"""For some items: `because`, as in `Found`, if any have one; and their reasons."""


@dataclass
class Scored:
    """Made for one login. `items` are distinct, and any number of filters may be put to them."""

    name: str
    search: Search
    items: Array
    scores: Array
    explain: Explain

    def retrieve(self, query: Query, count: int) -> tuple[Found, list[str]]:
        found = self.search.best(query, self.items, self.scores, count)
        because, reasons = self.explain(found.items)
        return found if because is None else found._replace(because=because), reasons

    def rank(self, query: Query, candidates: tuple[Found, list[str]], count: int) -> Iterable[Row]:
        return candidates[0].rows()

    def reasons(self, candidates: tuple[Found, list[str]]) -> Mapping[int, str]:
        return dict(zip(candidates[0].items.tolist(), candidates[1], strict=True))
