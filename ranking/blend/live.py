"""The store's one timeline, built on first use and then kept live."""

from toprecs.ranking.blend.past import events_of, verbs_of
from toprecs.ranking.blend.timeline import Timeline
from toprecs.state.history.history import Occurrences
from toprecs.state.kernels.jit import Array
from toprecs.state.state import State


class LiveTimeline:
    """Every method is called under the state's lock. `built` is None until `get` is called."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.built: Timeline | None = None
        self._known_verbs = verbs_of(state.history)
        state.listeners.append(self._follow)

    def get(self) -> Timeline:
        if self.built is None:
            state = self._state
            events = events_of(state.history.occurrences(), self._verbs())
            self.built = Timeline(state.users.names, state.items.names, events)
        return self.built

    def _verbs(self) -> Array:
        if len(self._known_verbs) < len(self._state.history.actions):
            self._known_verbs = verbs_of(self._state.history)
        return self._known_verbs

    def _follow(self, changes: Occurrences | None) -> None:
        """What cannot be followed cheaply is built anew when a login next needs it."""
        timeline, self.built, history = self.built, None, self._state.history
        if changes is None:
            self._known_verbs = verbs_of(history)
        elif timeline and len(changes.user) <= max(len(history) // 2, 10_000):
            timeline.apply(events_of(changes, self._verbs()))
            self.built = None if timeline.is_spent else timeline
