"""Takes hits from a source under a login's `boost` and `at_most`."""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

from toprecs.state.catalogue import Catalogue
from toprecs.state.state import State
from toprecs.stream.errors import InvalidInput
from toprecs.stream.fields import Bounds, keys_of
from toprecs.stream.logins import MAX_K, Hit, Login
from toprecs.topk.conditions import Among, conditions_of
from toprecs.topk.filters import Filters, both
from toprecs.topk.query import Allowed, Query

Source = Callable[[Query, int], list[Hit]]
"""The best hits among a query's candidates, in order: as many as are asked for, or fewer."""

# How far down a source that is not exact is read at first. Pages agree, since k plays no part.
_DEPTH, _BOOSTED_DEPTH = 32, 500
_MOST_FACTORS = 256


class Selection:
    """A source is *exact* if an item's score is the same whichever other items are candidates."""

    def __init__(self, state: State, filters: Filters) -> None:
        self._state, self._filters = state, filters

    def take(
        self, query: Query, source: Source, count: int, listed: Sequence[Hit], exact: bool
    ) -> list[Hit]:
        """Up to `count` hits to go with those that are `listed` already."""
        login, items = query.login, self._state.items
        if not count:
            return []
        if listed:
            query = query.narrowed(query.allowed, items.known([hit.item for hit in listed]))
        if not (login.at_most or login.boost):
            return source(query, count)

        caps = _Caps(self._state.catalogue, login)
        taken: list[Hit] = []
        for hit in listed:
            caps.admit(items.index[hit.item])
        if exact:
            depth = count + count // 2 if login.at_most else count
        else:
            depth = _BOOSTED_DEPTH if login.boost else _DEPTH
        while not caps.leave_nothing():
            if caps.full:  # However many of their items lead, the search now passes over them.
                query = query.narrowed(both(query.allowed, self._filters.meeting(caps.others())))
            depth = min(depth, 2 * MAX_K)
            hits = (
                self._boosted(query, source, depth, exact) if login.boost else source(query, depth)
            )
            before = len(taken)
            for hit in hits:
                if caps.admit(items.index[hit.item]):
                    taken.append(hit)
                    if len(taken) == count:
                        return taken
            # A source whose work is bounded may find more once the full values are out of its way.
            if len(hits) < depth and (exact or len(taken) - before in (0, len(hits))):
                break
            query = query.narrowed(query.allowed, items.known([hit.item for hit in hits]))
            depth *= 2
        return taken

    def _boosted(self, query: Query, source: Source, depth: int, exact: bool) -> list[Hit]:
        """An exact source is asked for each factor's items. Another's best are put in new order."""
        catalogue, index = self._state.catalogue, self._state.items.index
        boosts = [
            (boost.by, self._filters.meeting(conditions_of(boost.where, catalogue, "boost")))
            for boost in query.login.boost or ()
        ]
        if exact:
            parts = _by_factor(query.allowed, boosts)
            hits = [
                _scale(h, by) for by, part in parts for h in source(query.narrowed(part), depth)
            ]
        else:
            hits = source(query, depth)
            for by, chosen in boosts:
                for hit in hits:
                    if not len(chosen.mask) or chosen.mask[index[hit.item]]:
                        _scale(hit, by)
        return sorted(hits, key=attrgetter("score"), reverse=True)[:depth]


def _scale(hit: Hit, by: float) -> Hit:
    """A factor above 1 raises a negative score too."""
    hit.score = hit.score * by if hit.score >= 0 else hit.score / by
    return hit


def _by_factor(
    allowed: Allowed, boosts: list[tuple[float, Allowed]]
) -> list[tuple[float, Allowed]]:
    """The candidates, parted by the product of the boosts that they meet, the largest first."""
    parts = {1.0: allowed}
    for by, chosen in boosts:
        sides = [(by, chosen), (1.0, Allowed(~chosen.mask))] if len(chosen.mask) else [(by, chosen)]
        earlier, parts = parts, {}
        for factor, part in earlier.items():
            for scale, side in sides:
                if (shared := both(part, side)).size:
                    same = parts.get(factor * scale)
                    parts[factor * scale] = Allowed(same.mask | shared.mask) if same else shared
        if len(parts) > _MOST_FACTORS:
            raise InvalidInput(f"`boost` overlaps to give items over {_MOST_FACTORS} factors")
    return sorted(parts.items(), reverse=True)


class _Caps:
    """Counts the listed items by value. An item with several values counts towards each."""

    def __init__(self, catalogue: Catalogue, login: Login) -> None:
        self._catalogue, self._caps, self._where = catalogue, login.at_most or {}, login.where or {}
        self._counts: dict[tuple[str, str], int] = {}
        self.full: dict[str, set[str]] = {}
        for field in self._caps:
            catalogue.require(field, "at_most")

    def admit(self, item: int) -> bool:
        """Count the item in, unless one of its values is full."""
        values = []
        for field in self._caps:
            for key in keys_of(self._catalogue.value(item, field)):
                if key in self.full.get(field, ()):
                    return False
                values.append((field, key))
        for value in values:
            self._counts[value] = count = self._counts.get(value, 0) + 1
            if count == self._caps[value[0]]:
                self.full.setdefault(value[0], set()).add(value[1])
        return True

    def others(self) -> Iterator[Among]:
        """The conditions that the items which can still be admitted meet."""
        return (Among(field, frozenset(keys), wanted=False) for field, keys in self.full.items())

    def leave_nothing(self) -> bool:
        """Whether `where` allows only values that are full."""
        for field, full in self.full.items():
            asked = self._where.get(field)
            if not isinstance(asked, Bounds | None) and full.issuperset(keys_of(asked)):
                return True
        return False
