"""Turns a login's filters into a mask for the search."""

from collections.abc import Iterable
from threading import RLock

import numpy as np

from toprecs.state.catalogue import Catalogue
from toprecs.state.state import State
from toprecs.stream.fields import TAGS
from toprecs.stream.logins import Login
from toprecs.topk.conditions import Among, Condition, Visible, conditions_of
from toprecs.topk.query import EVERYTHING, Allowed

_KEPT_BYTES = 2**26
_KEY_BYTES = 2**16  # at most, of a kept mask's conditions
_ASKED_KEPT = 4096
_VISIBLE = Visible()


class Filters:
    """Keeps the masks that are asked for twice, and brings them up to date item by item.

    Each condition has a mask of its own too, so a login in which only one is new pays only for it.
    """

    def __init__(self, state: State) -> None:
        self._state, self._lock = state, RLock()
        self._kept: dict[frozenset[Condition], tuple[Allowed, int]] = {}  # last used last
        self._asked: set[int] = set()
        self._valid_for: object = None

    def allowed(self, login: Login) -> Allowed:
        catalogue, allowed = self._state.catalogue, EVERYTHING
        if login.where or login.tags or login.without_tags or catalogue.hidden:
            conditions: list[Condition] = [_VISIBLE] if catalogue.hidden else []
            for where in login.conditions():
                conditions += conditions_of(where, catalogue, "where")
            if login.tags:
                conditions.append(Among(TAGS, frozenset(login.tags)))
            if login.without_tags:
                conditions.append(Among(TAGS, frozenset(login.without_tags), wanted=False))
            allowed = self.meeting(conditions)
        if login.include is None:
            return allowed
        items = self._state.items.known(list(dict.fromkeys(login.include)))
        items = items[allowed.mask[items]] if len(allowed.mask) else items
        mask = np.zeros(len(self._state.memory.index.items) + 1, np.bool_)
        mask[items] = True
        return Allowed(mask, items)

    def meeting(self, conditions: Iterable[Condition]) -> Allowed:
        """The items that meet every condition. The mask is shared: do not write to it."""
        state, asked = self._state, frozenset(conditions)
        if not asked:
            return EVERYTHING
        catalogue, size = state.catalogue, len(state.memory.index.items) + 1
        return self._meeting(asked, catalogue, size)

    def _meeting(
        self, conditions: frozenset[Condition], catalogue: Catalogue, size: int
    ) -> Allowed:
        """A new mask is made outside the lock, since it may take long."""
        with self._lock:
            if self._valid_for != (catalogue, size):
                self._kept, self._valid_for = {}, (catalogue, size)
            kept = self._kept.pop(conditions, None)
            if kept and (changed := catalogue.changed_since(kept[1])) is not None:
                allowed = _updated(kept[0], conditions, catalogue, changed)
                self._kept[conditions] = allowed, catalogue.changes
                return allowed
        if len(conditions) == 1:
            allowed = Allowed(next(iter(conditions)).mask(catalogue, size))
        else:
            parts = [frozenset([one]) for one in conditions]
            new = [part for part in parts if part not in self._kept]
            if 0 < len(new) < len(parts):
                parts = [conditions.difference(*new), *new]
            first, second, *rest = (self._meeting(part, catalogue, size).mask for part in parts)
            mask = first & second
            for other in rest:
                mask &= other
            allowed = Allowed(mask)
        if kept or self._is_worth_keeping(conditions):
            with self._lock:
                if len(self._kept) > _KEPT_BYTES // (5 * size + _KEY_BYTES):
                    del self._kept[next(iter(self._kept))]
                self._kept[conditions] = allowed, catalogue.changes
        return allowed

    def _is_worth_keeping(self, conditions: frozenset[Condition]) -> bool:
        if hash(conditions) in self._asked:
            keys = (key for one in conditions if isinstance(one, Among) for key in one.keys)
            return sum(len(key) + 100 for key in keys) <= _KEY_BYTES
        if len(self._asked) >= _ASKED_KEPT:
            self._asked.clear()
        self._asked.add(hash(conditions))
        return False


def both(one: Allowed, other: Allowed) -> Allowed:
    if len(one.mask) and len(other.mask):
        return Allowed(one.mask & other.mask)
    return one if len(one.mask) else other


def _updated(
    allowed: Allowed, conditions: frozenset[Condition], catalogue: Catalogue, changed: list[int]
) -> Allowed:
    mask = allowed.mask
    for item in changed:
        meets = all(condition.holds(catalogue, item) for condition in conditions)
        if meets != mask.item(item):
            mask[item] = meets
            allowed = Allowed(mask, size=allowed.size + (1 if meets else -1))
    return allowed
