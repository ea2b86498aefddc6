"""Takes hits from a source under a login's `boost` and `at_most`."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter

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
_MARGIN = 1.3
_MOST_FACTORS = _MOST_RULES = 256


class Selection:
    """A source is *exact* if an item's score is the same whichever other items are candidates."""

    def __init__(self, state: State, filters: Filters) -> None:
        self._state, self._filters = state, filters
        self._margins: dict[object, float] = {}  # by `at_most`: the hits to read for each one kept

    def take(
        self, query: Query, source: Source, count: int, listed: Sequence[Hit], exact: bool
    ) -> list[Hit]:
        """Up to `count` hits to go with those that are `listed` already."""
        login, items = query.login, self._state.items
        if not count or (listed and len(listed) >= _longest(login)):
            return []
        if listed:
            query = query.narrowed(query.allowed, items.known([hit.item for hit in listed]))
        if not (login.at_most or login.boost):
            return source(query, count)

        caps, rule = _Caps(self._state, login), frozenset((login.at_most or {}).items())
        caps.admitted(listed, len(listed))
        count = min(count, _longest(login) - len(listed))
        taken: list[Hit] = []
        if exact:
            depth = round(count * self._margins.get(rule, _MARGIN if rule else 1.0))
        else:
            depth = _BOOSTED_DEPTH if login.boost else _DEPTH
        read, is_first = partial(self._boosted, source, exact) if login.boost else source, True
        while len(taken) < count:
            if others := caps.others():  # However many of them lead, the search passes over them.
                query = query.narrowed(both(query.allowed, self._filters.meeting(others)))
            depth = min(depth, 2 * MAX_K)
            hits = read(query, depth)
            taken += (admitted := caps.admitted(hits, count - len(taken)))
            if exact and rule and is_first and len(hits) == depth:
                self._learn(rule, len(taken) == count)
            # A source whose work is bounded may find more once the full values are out of its way.
            is_spent = len(hits) < depth and (exact or len(admitted) in (0, len(hits)))
            if is_spent or len(taken) == count:
                break
            query = query.narrowed(query.allowed, items.known([hit.item for hit in hits]))
            depth, is_first = 2 * (count - len(taken)) if exact else 2 * depth, False
        return taken

    def _learn(self, rule: object, was_enough: bool) -> None:
        """Aim for one search to be enough nine times in ten. This changes only speed."""
        margin = self._margins.get(rule, _MARGIN) * (0.99 if was_enough else 1.09)
        if len(self._margins) > _MOST_RULES:
            self._margins.clear()
        self._margins[rule] = min(max(margin, 1.0), 4.0)

    def _boosted(self, source: Source, exact: bool, query: Query, depth: int) -> list[Hit]:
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


def _longest(login: Login) -> int:
    """The longest list that `at_most` allows, as far as `where` names the values."""
    room = 2 * MAX_K
    for field, cap in (login.at_most or {}).items():
        if login.where and not isinstance(asked := login.where.get(field), Bounds | None):
            room = min(room, cap * len(keys_of(asked)))
    return room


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

    def __init__(self, state: State, login: Login) -> None:
        self._state = state
        self._fields: list[tuple[str, int, dict[str, int]]] = []  # each with its cap and counts
        for field, cap in (login.at_most or {}).items():
            state.catalogue.require(field, "at_most")
            self._fields.append((field, cap, {}))

    def admitted(self, hits: Sequence[Hit], count: int) -> list[Hit]:
        """Count in the first `count` hits that have no full value."""
        index, value, admitted = self._state.items.index, self._state.catalogue.value, []
        for hit in hits:
            values, is_full = [], False
            for field, cap, counts in self._fields:
                for key in keys_of(value(index[hit.item], field)):
                    values.append((counts, key, total := counts.get(key, 0) + 1))
                    is_full |= total > cap
            if not is_full:
                for counts, key, total in values:
                    counts[key] = total
                admitted.append(hit)
                if len(admitted) == count:
                    break
        return admitted

    def others(self) -> list[Among]:
        """The conditions that the items which can still be admitted meet."""
        return [
            Among(field, full, wanted=False)
            for field, cap, counts in self._fields
            if counts and (full := frozenset(key for key in counts if counts[key] == cap))
        ]
