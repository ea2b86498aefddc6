"""What is derived from a store only once a login needs it, and from then on follows the store."""

from abc import ABC, abstractmethod
from threading import RLock
from typing import Generic, TypeVar
from weakref import proxy

from toprecs.state.history.history import Occurrences
from toprecs.state.state import State

Built = TypeVar("Built")


class OnDemand(ABC, Generic[Built]):
    """Every method is called under the state's lock. `built` is None until `get` is called."""

    def __init__(self, state: State) -> None:
        self._state: State = proxy(state)
        self._building = RLock()
        self.built: Built | None = None
        state.listeners.append(self._follow)
        state.followers.append(self)

    def get(self) -> Built:
        if self.built is None:
            with self._building:
                self.built = self.built or self._build()
        return self.built

    @abstractmethod
    def reserve(self, users: int, items: int) -> None: ...
    @abstractmethod
    def catch_up(self) -> None: ...
    @abstractmethod
    def _build(self) -> Built: ...
    @abstractmethod
    def _follow(self, changes: Occurrences | None) -> None: ...
