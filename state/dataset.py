"""The stored events, held in memory and resolved: histories, the catalogue, merges and trust."""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from itertools import chain

import msgspec
import numpy as np

from toprecs.state.catalogue import Catalogue
from toprecs.state.history.facts import RATING, REMOVED
from toprecs.state.history.history import NO_FACTS, History, Numbers
from toprecs.state.history.merges import Merges
from toprecs.state.history.naming import as_dated, as_sent
from toprecs.state.history.retention import Expiry
from toprecs.state.history.tombstones import Tombstones
from toprecs.state.ids import SpelledIds
from toprecs.state.index.build import Columns
from toprecs.state.kernels.jit import Array
from toprecs.state.lock import has_readers, turns
from toprecs.state.packed_ids import PackedIds
from toprecs.state.store.codec import PART_ROWS, Batch, Other, people_in
from toprecs.state.store.log import Store
from toprecs.state.trust import TrustGraph
from toprecs.stream.actions import Actions
from toprecs.stream.clock import TICK
from toprecs.stream.events import (
    Blend,
    Describe,
    Event,
    Forgotten,
    Merge,
    Rate,
    Scale,
    Trust,
    Unrate,
)
from toprecs.stream.ratings import Ratings

_PART = 2048  # rows that the history surely takes within a turn
_READ_ROWS = 2**16
_SNAPSHOT_ROWS = 2**17  # Other threads may wait while one such batch is packed.


class Dataset:
    """`apply` takes a stored batch, and gives the rows for the index."""

    def __init__(
        self, users: PackedIds, items: SpelledIds, actions: Actions, scale: Scale, salt: bytes
    ) -> None:
        self.users, self.items = users, items
        self.catalogue, self.trust = Catalogue(items), TrustGraph()
        self.merges, self.tombstones = Merges(), Tombstones(salt)
        self.history = History(users, items, actions, scale)
        self.blend: Blend | None = None
        self.oldest_expired = math.inf
        """The time of the oldest event that has expired here and may still be on disk."""
        self._expiry = Expiry(self.history)
        self._holders: dict[int, int] = {}  # by merged id: the user whose chain has its facts

    def __len__(self) -> int:
        """About how many events a snapshot holds."""
        others = len(self.tombstones) + self.merges.size + self.catalogue.size + self.trust.size
        return len(self.history) + others

    def apply(self, batch: Batch, forgotten: list[str], horizon: float | None) -> Iterator[Columns]:
        """`forgotten` names the ids whose tombstones have moved. Facts before `horizon` expire.

        It goes in parts if there are readers. Make memory fit to read before asking for the next.
        """
        if len(batch) > PART_ROWS:
            self.history.reserve(len(batch.ratings))
        for part, names in _parts(batch, forgotten):
            if part.others or names:
                merged = {event.visitor for event in part.others if isinstance(event, Merge)}
                self._note(part.others)
                for name in names:
                    merged.update(self._forget(name))
                self._follow_owners(self.merges.with_visitors(merged))
            if len(part.ratings):
                self.history.add(part.ratings, part.arrived, self._number(part.ratings))
            if horizon is not None and not has_readers():
                self._expire(self._expiry.before(horizon))
            yield self.history.resolve()
        if horizon is not None and has_readers():
            expired = self._expiry.before(horizon)
            for some in turns(len(expired), _PART):
                self._expire(expired[some])
                yield self.history.resolve()

    def read(self, store: Store, horizon: float | None) -> None:
        """`apply` for a whole log, whose later tombstones and merges bear on its earlier rows."""
        others = store.others()
        self._note(event for event in others if isinstance(event, Forgotten))
        self._note(self.tombstones.without_forgotten(Batch(others=others)).others)
        self.history.reserve(store.meta.rows - len(others))
        with ThreadPoolExecutor(1) as pool:  # It takes one part while the next is read.
            taking = None
            for part in self._stored(store, horizon):
                if taking:
                    taking.result()
                taking = pool.submit(self._take, part)
            if taking:
                taking.result()
        self.history.compact_if_due()

    def owner(self, user: str) -> str:
        return self.merges.owner(user) if self.merges.size else user

    def everyone(self) -> set[str]:
        """Every id that an event names."""
        ids = {name for edge in self.trust.events() for name in (edge.user, edge.trusted)}
        ids.update(name for merge in self.merges.events() for name in (merge.user, merge.visitor))
        return ids.union(self.users)

    def stated_times(self, name: str, until: float | None) -> list[float]:
        """The times that an id's events gave: all of them, or of those dated up to `until`."""
        numbers = self._sent_by(name)
        stated = self.history.records(numbers)["stated"]
        if until is not None:
            return list(stated[self.history.times(numbers) <= until].tolist())
        merges = [self.merges.users_of(visitor)[name] for visitor in self.merges.visitors_of(name)]
        return [*stated.tolist(), *merges, *(edge.time or 0.0 for edge in self.trust.edges(name))]

    def after_its_past(self, event: Event, arrival: float) -> float:
        """The earliest arrival at which an event is not lost to what came before it."""
        times = [0.0]
        if isinstance(event, Describe):
            times += self.catalogue.times(event.item)
        elif isinstance(event, Blend):
            times.append((self.blend and self.blend.time) or 0.0)
        elif not isinstance(event, Forgotten) and (tombstone := self.tombstones.of(event.user)):
            times.append(tombstone.time or 0.0)
        if isinstance(event, Rate | Unrate):
            numbers = self._sent_by(event.user)
            on_item = self.history.facts["item"][numbers] == self.items.index.get(event.item, -1)
            times += self.history.times(numbers[on_item]).tolist()
        return max(arrival, max(times) + TICK)

    def sent_by(self, name: str) -> list[tuple[Rate | Unrate, float]]:
        """The events that were sent under an id, each with its stated time and its arrival."""
        if not len(numbers := self._sent_by(name)):
            return []
        rows, arrived = as_sent(self.history, np.sort(numbers))
        return list(zip(rows.events(), arrived.tolist(), strict=True))

    def ratings(self) -> Array:
        """The value of every rating that is kept."""
        actions, records = self.history.facts["action"], self.history.records
        values = [records(n[actions[n] == RATING])["value"].copy() for n in self.history.kept()]
        return np.concatenate([np.zeros(0), *values])

    def snapshot(self) -> Iterator[Batch]:
        """The shortest log that gives these facts. It names no user who has nothing left.

        It is of this moment, and may be read while writes go on: they only add facts and change
        flags, or else make a new table.
        """
        history, others = copy(self.history), Batch(others=self.others())
        is_kept = history.facts["flags"] & REMOVED == 0
        parts = (
            start + np.flatnonzero(is_kept[start : start + _SNAPSHOT_ROWS])
            for start in range(0, len(is_kept), _SNAPSHOT_ROWS)
        )
        return chain([others], (Batch(*as_sent(history, numbers)) for numbers in parts))

    def export(self, user: str | None = None) -> Iterator[Event]:
        """A copy of the events, or of those that name one person under any of their ids."""
        others, history = self.others(), self.history
        numbers = np.concatenate([NO_FACTS, *history.kept()])
        if user is not None:
            owner = self.owner(user)
            ids = {n for n in self.merges.with_visitors([owner]) if self.owner(n) == owner}
            others = [event for event in others if ids.intersection(people_in(event))]
            numbers = np.intersect1d(numbers, history.facts_of(self.users.get(owner)))
        # In order of arrival, which decides between equal times.
        numbers = numbers[np.argsort(history.records(numbers)["arrived"], kind="stable")]
        parts = np.array_split(numbers, len(numbers) // _SNAPSHOT_ROWS + 1)
        return chain(others, *[as_dated(history, part).events() for part in parts])

    def others(self) -> list[Other]:
        parts = self.tombstones, self.catalogue, self.trust, self.merges
        others: list[Other] = [event for part in parts for event in part.events()]
        return [*others, self.blend] if self.blend else others

    def _note(self, events: Iterable[Other]) -> None:
        events = list(events)
        self.items.number([event.item for event in events if isinstance(event, Describe)])
        for event in events:
            if isinstance(event, Describe):
                self.catalogue.apply(event)
            elif isinstance(event, Trust):
                self.trust.apply(event)
            elif isinstance(event, Merge):
                self.merges.add(event)
                if self.tombstones.of(event.user):  # The first may have been erased.
                    self.merges.drop_first(event.visitor, event.user)
            elif isinstance(event, Forgotten):
                self.tombstones.add(event)
            else:
                self.blend = max(event, self.blend or event, key=_lateness)

    def _number(self, rows: Ratings) -> Numbers:
        senders = owners = self.users.number(rows.users)
        if self.merges.size:
            owners = self.users.number(list(map(self.merges.owner, rows.users)))
            merged = owners != senders
            self._holders.update(
                zip(senders[merged].tolist(), owners[merged].tolist(), strict=True)
            )
        sessions = self.history.sessions.number(rows.session.names) if rows.session else NO_FACTS
        return Numbers(senders, owners, self.items.number(rows.items), sessions)

    def _stored(self, store: Store, horizon: float | None) -> Iterator[list[tuple[Batch, Numbers]]]:
        """The log's rows that still count, with small batches gathered."""
        part, size = [], 0
        for stored in store.batches():
            batch = self.tombstones.without_forgotten(Batch(stored.ratings, stored.arrived))
            if len(batch := batch if horizon is None else self._unexpired(batch, horizon)):
                part.append((batch, self._number(batch.ratings)))
            if (size := size + len(batch)) >= _READ_ROWS:
                yield part
                part, size = [], 0
        if part:
            yield part

    def _take(self, part: list[tuple[Batch, Numbers]]) -> None:
        for batch, numbers in part:
            self.history.add(batch.ratings, batch.arrived, numbers)
        self.history.resolve()

    def _unexpired(self, batch: Batch, horizon: float) -> Batch:
        """So that ids with nothing left get no number."""
        times = np.minimum(batch.ratings.time, batch.arrived)
        if (oldest := times.min(initial=math.inf)) >= horizon:
            return batch
        self.oldest_expired = min(self.oldest_expired, oldest)
        return batch.rows(times >= horizon)

    def _expire(self, numbers: Array) -> None:
        if len(numbers):
            self.oldest_expired = min(self.oldest_expired, self.history.times(numbers).min())
            self.history.remove(numbers)

    def _sent_by(self, name: str) -> Array:
        sender = self.users.get(name)
        if sender < 0:
            return NO_FACTS
        numbers = self.history.facts_of(self._holders.get(sender, sender))
        sent: Array = numbers[self.history.records(numbers)["sender"] == sender]
        return sent

    def _forget(self, name: str) -> list[str]:
        """Drop what an id's tombstone covers. Returns the visitors whose merges have gone."""
        numbers, tombstones = self._sent_by(name), self.tombstones
        facts = self.history.records(numbers)
        one = np.zeros(len(facts), np.intp)
        self.history.remove(
            numbers[tombstones.covered([name], one, facts["stated"], facts["arrived"])]
        )
        for edge in self.trust.edges(name):
            if tombstones.covers(name, edge.time or 0.0):
                self.trust.drop(edge)
        visitors = self.merges.visitors_of(name)
        gone = [v for v in visitors if tombstones.covers(name, self.merges.users_of(v)[name])]
        for visitor in visitors:
            self.merges.drop_first(visitor, name)
        for visitor in gone:
            self.merges.drop(visitor, name)
        return gone

    def _follow_owners(self, names: Iterable[str]) -> None:
        """Give these ids' facts to whoever owns them now."""
        moves = []
        for name in names:
            if name in self.users:
                sender, owner = self.users.number([name, self.owner(name)]).tolist()
                if owner != self._holders.get(sender, sender):
                    moves.append((self._sent_by(name), sender, owner))
        for numbers, sender, owner in moves:
            self.history.move(numbers, owner)
            self._holders[sender] = owner


def _parts(batch: Batch, forgotten: list[str]) -> Iterator[tuple[Batch, list[str]]]:
    """A batch and its forgotten ids, in parts between which readers may come in."""
    rows, others = batch.ratings, batch.others
    if not has_readers() or len(rows) + 16 * (len(others) + len(forgotten)) <= _PART:
        for part in batch.parts():
            for _ in turns(1, 1):
                yield part, forgotten
            forgotten = []
        return
    for some in turns(len(others), _PART // 16):
        yield Batch(others=others[some]), []
    for some in turns(len(forgotten), 1):
        yield Batch(), forgotten[some]
    for some in turns(len(rows), _PART):
        yield batch.rows(some), []


def _lateness(event: Blend) -> tuple[float, bytes]:
    """Between equal times the bytes decide, so that the order of arrival does not."""
    return event.time or 0.0, msgspec.msgpack.encode(event)
