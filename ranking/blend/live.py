"""The store's one timeline, built on first use and then kept live."""

import numpy as np

from toprecs.ranking.blend.events import events_of, sorted_events, verbs_of
from toprecs.ranking.blend.on_demand import OnDemand
from toprecs.ranking.blend.timeline import Timeline
from toprecs.state.history.history import Occurrences
from toprecs.state.kernels.jit import Array
from toprecs.state.lock import aside, has_readers, turns
from toprecs.state.state import State

_FIRST_TURN = 256  # events


class LiveTimeline(OnDemand[Timeline]):
    def __init__(self, state: State) -> None:
        super().__init__(state)
        self._backlog: list[Array] = []
        self._known_verbs = verbs_of(state.history)

    def reserve(self, users: int, items: int) -> None:
        if self.built:
            self.built.reserve(users, items)

    def catch_up(self) -> None:
        backlog, self._backlog = self._backlog, []
        if not (backlog and (timeline := self.built)):
            return
        events = backlog[0]
        if len(backlog) > 1 or (len(events) > _FIRST_TURN and has_readers()):
            with aside():
                hashes = timeline.arrays.user_hashes, timeline.arrays.item_hashes
                events = sorted_events(np.concatenate(backlog), *hashes)
        for part in turns(len(events), _FIRST_TURN):
            timeline.apply(events[part])
        if timeline.is_spent:
            is_wanted = has_readers()
            with aside():
                rebuilt = self._build() if is_wanted else None
            self.built = rebuilt

    def _build(self) -> Timeline:
        state = self._state
        parts, verbs = state.history.occurrences_in_parts, self._verbs()
        return Timeline(
            state.users, state.items.names, lambda: (events_of(part, verbs) for part in parts())
        )

    def _verbs(self) -> Array:
        if len(self._known_verbs) < len(self._state.history.actions):
            self._known_verbs = verbs_of(self._state.history)
        return self._known_verbs

    def _follow(self, changes: Occurrences | None) -> None:
        """With no readers, what cannot be followed cheaply is built when a login next needs it."""
        history = self._state.history
        if changes is None:
            self.built, self._backlog, self._known_verbs = None, [], verbs_of(history)
        elif len(changes.user) > max(len(history) // 2, 10_000) and not has_readers():
            self.built = None
        elif self.built:
            self.built.cover_new_ids()
            self._backlog.append(events_of(changes, self._verbs()))
