"""Tells the logins that may take long, so that a service keeps them from holding up the rest.

A login's size is counted in items: those of its profile, and those to be listed.
"""

from typing import Any

from toprecs.state.state import State
from toprecs.stream.blend import BLEND
from toprecs.stream.fields import Bounds
from toprecs.stream.logins import COUNTED_KINDS, Login

_COSTLY_ITEMS, _LONG_ITEMS = 500, 2500
_COSTLY_FILTER_VALUES = 2500
_ORDINARY_HISTORY = 4096  # items; until some user has more, no history is looked up


class Costs:
    def __init__(self, state: State) -> None:
        self._state = state

    def are_costly(self, logins: list[Login]) -> list[bool]:
        """Whether each may take so long that other logins should not queue behind it."""
        with self._state.reading():
            any_long = self._state.history.table.sizes[_ORDINARY_HISTORY.bit_length() :].any()
            return [
                _items(login) > _COSTLY_ITEMS
                or _filter_values(login) > _COSTLY_FILTER_VALUES
                or bool(any_long and self._history(login) > _COSTLY_ITEMS)
                for login in logins
            ]

    def is_long(self, login: Login) -> bool:
        """Whether it may take so long that writes should not wait for it."""
        if login.kind == "rank" or login.kind in COUNTED_KINDS:
            return False
        with self._state.reading():
            ranker = login.ranker or self._state.parameters.ranker or BLEND
            is_bounded = ranker == BLEND and self._state.dataset.blend
            return _items(login) + (0 if is_bounded else self._history(login)) > _LONG_ITEMS

    def _history(self, login: Login) -> int:
        """A stored item counts for a quarter, since ordinary users have thousands."""
        state = self._state
        return state.history.size_of(state.users.get(state.dataset.owner(login.user or ""))) // 4


def _items(login: Login) -> int:
    return len(login.profile or ()) + login.offset + (login.k or 0)


def _filter_values(login: Login) -> int:
    lists: list[Any] = [login.items, login.include, login.exclude, login.tags, login.without_tags]
    if login.where or login.boost:
        for where in login.conditions() + [boost.where for boost in login.boost or ()]:
            lists += [one.other_than if isinstance(one, Bounds) else one for one in where.values()]
    return sum([len(values) for values in lists if type(values) is list]) if any(lists) else 0
