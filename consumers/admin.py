"""Looks after a store: its status, exports, backups, checks and erasure."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from toprecs.state.parameters import Parameters
from toprecs.state.rewriter import Rewriter
from toprecs.state.state import State
from toprecs.state.store.log import Position
from toprecs.state.store.person import PersonalStore
from toprecs.state.verify import verify
from toprecs.stream.blend import Check
from toprecs.stream.display import Readable
from toprecs.stream.events import Event, Scale

if TYPE_CHECKING:
    from toprecs.ranking.serving import Rankers


class Status(Readable, Struct):
    """What a store holds.

    `ratings` counts the pairs of a user and an item that have a rating or an action that stands,
    `actions` every action that is kept, and `events` those applied since the store was opened.
    `blend` is the check of the blend's latest training.
    `unerased_seconds` is the age of the oldest deletion request that is still to be erased from
    the disk and the models, or 0.
    """

    ratings: int
    actions: int
    users: int
    crawlers: int
    items: int
    head_items: int
    events: int
    memory_bytes: int
    newest_time: float
    scale: Scale
    objective: str
    position: Position | None
    local_writes: bool
    format: int
    unerased_seconds: float
    blend: Check | None = None

    def summary(self) -> str:
        counts = f"ratings={self.ratings:_}, actions={self.actions:_}"
        return f"users={self.users:_}, items={self.items:_}, {counts}"


def export_person(folder: Path, parameters: Parameters, user: str) -> tuple[Iterator[Event], Scale]:
    """One person's events and their scale. Nobody else's are held in memory."""
    with PersonalStore(folder, user) as store:
        state = State(store, replace(parameters, memory=0))
        return state.dataset.export(user), state.scale


class Admin:
    def __init__(self, state: State, rankers: Callable[[], "Rankers"]) -> None:
        self._state, self._rankers = state, rankers
        self._rewriter, self._tidies_after_writes = Rewriter(state), True
        if not state.store.read_only:
            self._rewriter.tidy(patience=0.0)

    def status(self) -> Status:
        state = self._state
        with state.reading():
            memory, history, meta = state.memory, state.history, state.store.meta
            return Status(
                ratings=int(history.counts["standing_pairs"]),
                actions=int(history.counts["actions"]),
                users=int(history.table.sizes.sum()),
                crawlers=int(np.count_nonzero(history.table.accounts["is_crawler"])),
                items=int(np.count_nonzero(memory.rater_counts)),
                head_items=int(memory.totals["members"]),
                events=state.events,
                memory_bytes=memory.size_in_bytes() + history.size_in_bytes(),
                newest_time=memory.newest,
                scale=state.scale,
                objective=state.parameters.objective,
                position=meta.position and replace(meta.position, clocks={}),
                local_writes=meta.local_writes,
                format=meta.format,
                blend=blend.check if (blend := state.dataset.blend) else None,
                unerased_seconds=self.unerased_seconds,
            )

    def standing_events(self) -> int:
        """How many ratings and actions count towards others' lists."""
        with self._state.reading():
            return self._state.history.standing_events()

    def status_within(self, seconds: float) -> Status | None:
        """None if memory stays busy for that long, as when kernels compile."""
        return self.status() if self._state.lock.opens_within(seconds) else None

    def require_sound(self) -> None:
        """Raise if a failed write has left memory torn, and it cannot be built anew."""
        with self._state.reading():
            pass

    def advice(self) -> list[str]:
        """Why everyone would get trending items, if the ratings so far make it so."""
        state = self._state
        with state.reading():
            memory = state.memory
            if not memory.totals["ratings"] or memory.distribution.shares.any():
                return []
            if not memory.totals["liked_items"]:
                low, high = state.scale
                return [
                    f"no rating counts as liked on the scale {low:g} to {high:g}, so everyone gets "
                    "trending items; set `scale` to the lowest and highest rating that users give"
                ]
            if state.parameters.objective == "rating" and memory.totals["members"]:
                return [
                    "hardly any ratings correlate, so most users get trending items; the default "
                    "`objective` also works where ratings are few or all alike"
                ]
            return []

    def export(self, user: str | None = None) -> Iterator[Event]:
        """Every fact, or one person's, as events with explicit times."""
        with self._state.writing():
            return self._state.dataset.export(user)

    def verify(self) -> None:
        """Raise if memory differs from a fresh rebuild from the store."""
        with self._state.writing():
            verify(self._state)

    def purge(self) -> Status:
        """Erase forgotten users, and all else that is superseded, from the files and the models."""
        self._state.let_go()
        with self._state.writing():
            asked, began = self._state.store.meta.requests, time.time()
        self._rewriter.purge()
        self._rankers().purge()
        self._rewriter.mark_purged(asked, began)
        return self.status()

    @property
    def unpurged_since(self) -> float | None:
        """When the oldest `forget` came that no purge has followed."""
        unpurged = self._state.store.meta.requests
        return unpurged[0] if unpurged else None

    @property
    def unerased_seconds(self) -> float:
        since = self.unpurged_since
        return 0.0 if since is None else max(time.time() - since, 1e-3)

    def train(self, ranker: str, options: dict[str, Any]) -> int:
        """Train a ranker, and return how many ratings it has learned from."""
        self._rankers().train(ranker, **options)
        return self._rankers().model(ranker).trained_on

    def after_write(self) -> None:
        if self._tidies_after_writes:
            self._rewriter.tidy()

    @contextmanager
    def tidying_log(self) -> Iterator[Callable[[], None]]:
        """Gives a call that rewrites the log if that is due, so that no write has to."""
        self._tidies_after_writes = False
        try:
            yield self._rewriter.tidy
        finally:
            self._tidies_after_writes = True

    def backup(self, folder: Path) -> None:
        with self._state.writing():
            self._state.store.backup(folder)
