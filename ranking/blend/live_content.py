"""The one `Content` of each store, which the blend and `similar` share."""

from weakref import WeakKeyDictionary

import numpy as np

from toprecs.ranking.blend.content import Content
from toprecs.ranking.blend.on_demand import OnDemand
from toprecs.state.history.history import Occurrences
from toprecs.state.kernels.growth import grown
from toprecs.state.lock import aside, turns
from toprecs.state.packed_ids import hashes_of
from toprecs.state.state import State

_FIRST_TURN = 128  # items


class _LiveContent(OnDemand[Content]):
    def __init__(self, state: State) -> None:
        super().__init__(state)
        self._hashes = np.zeros(0, np.int64)
        self._allowance = 0
        """Rewordings until it is built anew, which frees the terms that no item has any more."""

    def reserve(self, users: int, items: int) -> None:
        """Kernels take an item beyond its arrays to have no terms."""

    def catch_up(self) -> None:
        reworded = self._state.catalogue.reworded
        if not (reworded and (content := self.built)):
            return
        self._allowance -= len(reworded)
        if self._allowance < 0:
            with aside():
                content = self._build()
            self.built = content
            return
        items = list(reworded)
        reworded.clear()
        for part in turns(len(items), _FIRST_TURN):
            self._describe(content, items[part])

    def _follow(self, changes: Occurrences | None) -> None:
        if changes is None:
            self.built, self._hashes = None, self._hashes[:0].copy()

    def _build(self) -> Content:
        content = Content()
        self._allowance = self._describe(content, None) + 1000
        self._state.catalogue.reworded.clear()
        return content

    def _describe(self, content: Content, items: list[int] | None) -> int:
        state = self._state
        descriptions, names = list(state.catalogue.descriptions(items)), state.items.names
        items = [item for item, _, _ in descriptions]
        self._hashes = grown(self._hashes, len(names))
        self._hashes[items] = hashes_of([names[item] for item in items])
        content.describe(descriptions, self._hashes)
        return len(items)


_live: WeakKeyDictionary[State, _LiveContent] = WeakKeyDictionary()


def content_of(state: State) -> Content:
    """Built on first use, and then kept live. Call it under the state's lock."""
    return (_live.get(state) or _live.setdefault(state, _LiveContent(state))).get()
