"""The part of a `rank` login that no ranker scores. Every given item is owed a place."""

import math
from copy import copy
from typing import Any

from toprecs.consumers.selection import Selection
from toprecs.state.state import State
from toprecs.stream.logins import Hit, Login
from toprecs.topk.query import NO_ITEMS, Query
from toprecs.topk.search import Search

GIVEN = "given"
_KNOWN_TO_USER, _UNKNOWN = "known to you", "no events yet"


def _changed(login: Login, option: str, value: Any) -> Login:
    """msgspec's `replace` would check each of the login's ids again."""
    login = copy(login)
    setattr(login, option, value)
    return login


def including_given(login: Login) -> Login:
    """The login, with its items as its `include`."""
    included, excluded = set(login.include or ()), set(login.exclude or ())
    names = (name for name in dict.fromkeys(login.items or ()) if name not in excluded)
    return _changed(login, "include", [n for n in names if login.include is None or n in included])


def unscored(state: State, search: Search, query: Query, listed: list[Hit]) -> list[Hit]:
    """The user's own items, best liked first, and then the unknown ones in their given order."""
    login, index, title = query.login, state.items.index, state.catalogue.titles.get
    score = min(0.0, min((hit.score for hit in listed), default=0.0))
    ratings = dict(zip(query.items.tolist(), query.rows.rating.tolist(), strict=True))
    taken = {hit.item for hit in listed}
    names = [str(name) for name in login.include or () if name not in taken]
    names.sort(key=lambda name: -ratings.get(index.get(name, -1), -math.inf))

    def hit(name: str) -> Hit:
        item = index.get(name, -1)
        reason = _KNOWN_TO_USER if item in ratings else _UNKNOWN
        return Hit(name, score, [], GIVEN, title(item), reason)

    def numbered(narrowed: Query, count: int) -> list[Hit]:
        mask, closed = narrowed.allowed.mask, set(narrowed.excluded.tolist())
        are_open = (n for n in names if n in index and mask[index[n]] and index[n] not in closed)
        return list(map(hit, are_open))[:count]

    # Under `repeats`, rated items were excluded; and a boost has no score here to scale.
    query = query.narrowed(query.allowed)
    query.excluded, query.login = NO_ITEMS, _changed(login, "boost", None)
    admitted = Selection(state, search.filters).take(query, numbered, len(names), listed, True)
    hits = {hit.item: hit for hit in admitted}
    # A mask's last place stands for an item that has no fields.
    if search.filters.allowed(_changed(login, "include", None)).mask[-1:].all():
        hits |= {name: hit(name) for name in names if name not in index}
    return [hits[name] for name in names if name in hits]
