"""The store, and all that memory holds of it. `commit` holds the order of a write."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from threading import RLock
from typing import Any, Protocol

import numpy as np

from toprecs.state.catalogue import Catalogue
from toprecs.state.dataset import Dataset
from toprecs.state.forking import hold_while_forking
from toprecs.state.history.history import History, Occurrences
from toprecs.state.ids import SpelledIds
from toprecs.state.index.arrays import Rules as KernelRules
from toprecs.state.index.build import Columns
from toprecs.state.index.levels import LOVED
from toprecs.state.index.live import Memory
from toprecs.state.intake import Arrival, admitted
from toprecs.state.kernels.growth import give_back
from toprecs.state.lock import SharedLock, aside, has_readers, is_held, release
from toprecs.state.packed_ids import PackedIds
from toprecs.state.parameters import DAY, Parameters, size_in_bytes
from toprecs.state.scales import check_scale, learned_from, weighing_scale
from toprecs.state.store.codec import Batch
from toprecs.state.store.log import Meta, Position, Store
from toprecs.stream.actions import Actions
from toprecs.stream.errors import InvalidInput, StoreError
from toprecs.stream.events import CLOCK_SKEW, DEFAULT_SCALE, Forgotten, Rules, Scale

_FEWEST_DEPARTED = 20_000  # facts, for which building memory anew pays

Listener = Callable[[Occurrences | None], None]
"""Told of changes as the history takes them; or None, when memory has been built anew."""

_log = logging.getLogger("toprecs")


class Follower(Protocol):
    """Keeps something in step with the state. Unlike a listener, it may let readers in."""

    def reserve(self, users: int, items: int) -> None:
        """Make room for so many ids, before any has its number."""

    def catch_up(self) -> None:
        """Finish following a batch."""


class State:
    """Threads may share it. They read inside `reading()`, many at once.

    A long write lets them in between its parts, so they may see some of it before it returns.

    A write that is cut short, at whatever line, leaves a mark. The next reader or writer then
    builds memory anew from the store, so that each call is whole or absent.
    """

    users: PackedIds
    items: SpelledIds
    dataset: Dataset
    memory: Memory
    scale: Scale  # that ratings are weighed on

    def __init__(self, store: Store, parameters: Parameters, like: "State | None" = None) -> None:
        """Build memory from the store; given `like`, with that state's numbers for ids."""
        self.store, self.parameters = store, parameters
        self.rules = Rules(
            parameters.scale or store.scale or DEFAULT_SCALE, Actions(parameters.actions)
        )
        self.users, self.items = (like.users, like.items) if like else (PackedIds(), SpelledIds())
        self.events = 0
        """How many have been applied since opening."""
        self.is_replay = False
        """Whether items expire by the newest rating's or action's time, and not by the clock."""
        self.listeners: list[Listener] = []
        self.followers: list[Follower] = []
        self.lock, self._write_lock = SharedLock(), RLock()
        self.numbering = RLock()
        """Keeps ids from being numbered anew. Wait for it before `writing`, and never after."""
        self._is_writing = self._is_closed = False
        if store.position and store.scale and self.rules.scale != store.scale:
            raise InvalidInput(
                f"the store follows {store.position.topic} on the scale {store.scale[0]:g} to "
                f"{store.scale[1]:g}, which decided what it rejected; another needs an empty folder"
            )
        self._rebuild()
        if parameters.scale not in (None, store.scale):
            check_scale(self.dataset.ratings(), self.rules.scale)
        if not store.read_only and not like:
            actions = store.meta.actions | parameters.actions
            if (parameters.scale or store.scale, actions) != (store.scale, store.meta.actions):
                store.append(Batch(), scale=parameters.scale or store.scale, actions=actions)
        hold_while_forking(self, (self.numbering, self._write_lock, self.lock))

    def commit(self, arrival: Arrival, position: Position | None, clock: float) -> None:
        """Make a batch durable, and then visible. With no `position` it is a local write.

        `clock` is kept, so that local events stay in order across a restart.
        """
        with self.writing():
            self.store.require_writable()
            meta = self.store.meta
            if position is None and meta.position:
                raise StoreError(
                    f"the store in {self.store.folder} follows the topic {meta.position.topic}, so "
                    "send it there: a local write would make this instance differ from the others"
                )

            # 1. Leave out what is forgotten, so that a replay cannot put a purged id back on disk.
            changes = self._changes(arrival, meta)
            batch, forgotten = admitted(arrival, self.dataset, meta.salt)
            if batch.others and any(isinstance(event, Forgotten) for event in batch.others):
                changes["requests"] = (meta.requests or [time.time()])[0], time.time()

            # 2. One synced write for the events and the position that they reach, so that a crash
            #    neither loses nor repeats any. If it fails, memory has not changed.
            self._is_writing = True
            try:
                self.store.append(batch, position, clock=max(clock, meta.clock), **changes)
            except StoreError:
                self._is_writing = False  # Logins go on. The next write finds out what was stored.
                raise

            # 3. Memory, last, so that no answer shows what a crash could take back.
            self.events += len(batch)
            try:
                if self.scale == weighing_scale(self.parameters.scale, self.store.meta):
                    self.lock.change(partial(self._update, batch, list(forgotten)))
                    self._is_writing = False
                    self._renumber_if_due()
            except Exception:
                self.lock.unlock()
                _log.exception("a stored batch could not be applied; building memory anew")
            self._catch_up()

    @contextmanager
    def reading(self) -> Iterator[None]:
        while True:
            own = self.lock.shared()
            is_nested = is_held(own)
            with own:
                if not self.lock.is_torn and (is_nested or self._is_current()):
                    yield
                    return
            self._mend()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keeps other writers out, and not readers."""
        with self._write_lock:
            self._require_open()
            try:
                self._catch_up()
                yield
            except BaseException:
                self.lock.unlock()
                raise

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Keeps writers out, so that this thread may answer from one moment, and fork."""
        with self.numbering, self.writing():
            yield

    def let_go(self) -> None:
        """Release whatever locks this thread holds. Call it only where it should hold none.

        Ctrl-C just as a `with` ends leaves its lock held, and other threads would wait for ever.
        """
        self.lock.let_go()
        release(self._write_lock)
        release(self.numbering)

    def set_scale(self, scale: Scale) -> None:
        """Change the scale to one that holds every stored rating."""
        with self.writing():
            check_scale(self.dataset.ratings(), scale)
            if scale == self.scale:
                self.store.append(Batch(), scale=scale)
            else:
                with self.lock:
                    self.lock.is_torn = True
                    self.store.append(Batch(), scale=scale)
                    self._rebuild()
            self.rules = self.rules._replace(scale=scale)

    def learn_actions(self, table: dict[str, float | str]) -> None:
        """Take also those of these actions that are unknown so far. No stored fact changes."""
        with self.writing():
            known = self.rules.actions or Actions()
            if new := known.unknown_of(table):
                stored = new | self.store.meta.actions
                self.store.append(Batch(), actions=stored)
                self.dataset.history.meanings = Actions(stored | self.parameters.actions)
                self.rules = self.rules._replace(actions=Actions(new | known.table))

    def warm_up(self) -> None:
        self.history.warm_up()
        self.memory.warm_up()

    def close(self) -> None:
        with self.numbering, self._write_lock, self.lock:
            self._is_closed = self.lock.is_torn = True
            self.store.close()
            self._free_memory()

    @property
    def history(self) -> History:
        return self.dataset.history

    @property
    def catalogue(self) -> Catalogue:
        return self.dataset.catalogue

    @property
    def horizon(self) -> float | None:
        """With `retention`, the time before which events have expired."""
        if self.parameters.retention is None:
            return None
        return min(self.store.meta.newest, time.time()) - self.parameters.retention * DAY

    def _changes(self, arrival: Arrival, meta: Meta) -> dict[str, Any]:
        """What a batch changes in the store's `meta`."""
        rows, arrived = arrival.batch.ratings, arrival.batch.arrived
        changes: dict[str, Any] = {}
        if len(rows):
            is_wrong = meta.newest > time.time() + CLOCK_SKEW  # The clock was once far ahead.
            newest = float(np.minimum(rows.time, arrived).max())
            changes["newest"] = newest if is_wrong else max(meta.newest, newest)
            if meta.scale is None:
                changes |= learned_from(rows.rating, meta)
        return changes

    def _update(self, batch: Batch, forgotten: list[str]) -> None:
        if has_readers():
            self._reserve(batch)
        rows: list[Columns] = []
        for part in self.dataset.apply(batch, forgotten, self.horizon):
            rows.append(part)
            if has_readers():
                self.memory.cover_new_ids()
            if self.listeners:
                changes = self.history.changes()
                for listener in self.listeners:
                    listener(changes)
        self.memory.apply(rows)
        for follower in self.followers:
            follower.catch_up()
        self.history.compact_if_due()
        self._applied = self.store.meta.appended

    def _reserve(self, batch: Batch) -> None:
        """Grow the arrays first, while memory is fit to read and so can be copied aside."""
        rows, others = batch.ratings, len(batch.others)
        users = len(self.users) + len(rows.users) + 2 * others
        items = len(self.items) + len(rows.items) + others
        if self.history.lacks_room(len(rows), users):
            with aside():
                table = self.history.with_room(len(rows), users)
            self.history.hold(table)
        sessions = len(rows.session.names) if rows.session else 0
        for ids, more in (self.users, users - len(self.users)), (self.history.sessions, sessions):
            if ids.lacks_room(more):
                with aside():
                    ids.reserve(more)
        self.memory.reserve(users, items)
        for follower in self.followers:
            follower.reserve(users, items)

    def _require_open(self) -> None:
        if self._is_closed:
            raise StoreError(f"the store in {self.store.folder} is closed")

    def _now(self) -> float:
        return self.store.meta.newest if self.is_replay else time.time()

    def _is_current(self) -> bool:
        """Whether no write was abandoned, and no item is due to expire."""
        if self._is_writing and self._write_lock.acquire(blocking=False):
            self._write_lock.release()
            return False
        catalogue = self.dataset.catalogue
        return not (catalogue.expiries and catalogue.is_due(self._now()))

    def _mend(self) -> None:
        """Make memory fit to read."""
        try:
            if self._is_writing and self._write_lock.acquire(blocking=False):
                try:
                    self._require_open()
                    self._catch_up()
                finally:
                    self._write_lock.release()
            with self.lock:
                self._require_open()
                if self.lock.is_torn:
                    self._rebuild()
                self.dataset.catalogue.expire(self._now())
        except BaseException:
            self.lock.unlock()
            raise

    def _catch_up(self) -> None:
        """Holding the write lock: mend whatever an earlier write left unfinished."""
        if self.lock.is_torn or self._is_writing or not self.store.is_sure:
            with self.lock:
                self.store.refresh()
                if self.lock.is_torn or self._applied != self.store.meta.appended:
                    self._rebuild()
                self._is_writing = False

    def _rebuild(self) -> None:
        self.lock.is_torn = True
        self.items = SpelledIds(self.items.names)  # Its table may have been left half-made.
        self._free_memory()  # Old and new might not fit together.
        self.store.refresh()
        meta, given = self.store.meta, self.parameters
        self.rules = self.rules._replace(scale=given.scale or meta.scale or DEFAULT_SCALE)
        self.scale = weighing_scale(given.scale, meta)
        self._hold(*self._read(self.users, self.items))
        self.lock.is_torn = False
        give_back()

    def _read(self, users: PackedIds, items: SpelledIds) -> tuple[Dataset, Memory]:
        meta, given = self.store.meta, self.parameters
        dataset = Dataset(
            users, items, Actions(meta.actions | given.actions), self.scale, meta.salt
        )
        dataset.read(self.store, self.horizon)
        rules, budget = _kernel_rules(given, self.scale), size_in_bytes(given.memory)
        return dataset, Memory(rules, budget, users, items, dataset.history.contents)

    def _hold(self, dataset: Dataset, memory: Memory) -> None:
        self.users, self.items = dataset.users, dataset.items
        self.dataset, self.memory = dataset, memory
        for listener in self.listeners:
            listener(None)
        self._applied = self.store.meta.appended

    def _renumber(self) -> None:
        """Build memory anew without the ids that have gone. Readers keep the old meanwhile."""
        if not has_readers():
            self._free_memory()
        with aside():
            new = self._read(PackedIds(), SpelledIds())
        old = [vars(self).get(part) for part in ("dataset", "memory")]
        self._hold(*new)
        with aside():
            old.clear()
            give_back()

    def _renumber_if_due(self) -> None:
        is_due = self.history.departed > max(len(self.history) // 8, _FEWEST_DEPARTED)
        if is_due and self.numbering.acquire(blocking=False):
            try:
                self.lock.change(self._renumber)
            finally:
                self.numbering.release()

    def _free_memory(self) -> None:
        for part in ("dataset", "memory"):
            vars(self).pop(part, None)


def _kernel_rules(given: Parameters, scale: Scale) -> KernelRules:
    return KernelRules(
        pearson=given.objective == "rating",
        neighbours=given.neighbours,
        shrinkage=float(given.shrinkage),
        damping=float(given.damping * LOVED**2),
        decay=0.5 ** (1 / given.recency) if given.recency else 1.0,
        trend=float(given.trend),
        half_life=given.half_life * DAY,
        low=float(scale[0]),
        high=float(scale[1]),
    )
