"""From checked events to the batch that is stored: dated, and with nothing that is forgotten."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress
from operator import attrgetter, not_
from typing import Any, NamedTuple, cast

import numpy as np
from msgspec.structs import replace

from toprecs.state.dataset import Dataset
from toprecs.state.history.merges import Merges
from toprecs.state.history.tombstones import NEVER, Tombstones
from toprecs.state.store.codec import Batch
from toprecs.stream.events import Event, Forget, Forgotten, Merge, Rate, Trust, Unrate
from toprecs.stream.ratings import Floats, Ratings

_ROWS = {Rate, Unrate}
_TIME = attrgetter("time")


class Request(NamedTuple):
    """A `forget` with its time, and the events of its batch that it drops from before it."""

    user: str
    time: float
    is_dated: bool
    earlier: Sequence[tuple[Event, float]]


class Arrival(NamedTuple):
    """A dated batch, and its `forget`s, which the store holds only as tombstones."""

    batch: Batch
    requests: Sequence[Request] = ()


def dated(events: Sequence[Event], arrivals: Sequence[float], known: Merges) -> Arrival:
    """An undated event takes the time of its arrival. So does one that is ahead of it."""
    kinds = set(map(type, events))
    if kinds <= _ROWS:
        return Arrival(dated_rows(Ratings.of(cast(Any, events)), np.array(arrivals, float)))
    is_row = [type(event) in _ROWS for event in events]
    rows: list[Any] = list(compress(events, is_row))
    batch = dated_rows(Ratings.of(rows), np.fromiter(compress(arrivals, is_row), float, len(rows)))
    merges: dict[tuple[str, str], list[float]] = defaultdict(list)
    rest: Iterable[Any] = compress(zip(events, arrivals, strict=True), map(not_, is_row))
    forgets = Forget in kinds
    for event, arrival in rest:
        time = arrival if event.time is None or event.time > arrival else event.time
        # A clickstream repeats a merge in each record. Only a `forget` asks for every time.
        if type(event) is Merge and not forgets:
            merges[event.user, event.visitor].append(time)
        elif not (type(event) is Forget or (type(event) is Merge and event.user == event.visitor)):
            batch.others.append(replace(event, time=time))
    for (user, visitor), times in merges.items():
        if user != visitor:
            first, latest = min(times), max(times)
            if first < min(latest, known.first(visitor, user)):
                batch.others.append(Merge(user, visitor, time=first))
            batch.others.append(Merge(user, visitor, time=latest))
    return Arrival(batch, _requests(events, arrivals) if forgets else ())


def _requests(events: Sequence[Event], arrivals: Sequence[float]) -> list[Request]:
    requests = []
    by_user: dict[str, list[tuple[Event, float]]] = {}
    for event, arrival in zip(events, arrivals, strict=True):
        if isinstance(event, Forget):
            time = arrival if event.time is None else min(event.time, arrival)
            earlier = by_user.get(event.user, [])
            if event.time is None:
                by_user.pop(event.user, None)
            else:
                earlier = [(one, at) for one, at in earlier if at <= time]
            requests.append(Request(event.user, time, event.time is not None, earlier))
        elif isinstance(event, (Rate, Unrate, Trust, Merge)):
            by_user.setdefault(event.user, []).append((event, arrival))
    return requests


def dated_rows(rows: Ratings, arrived: Floats) -> Batch:
    undated = np.isnan(rows.time)
    if np.count_nonzero(undated):
        rows = dataclasses.replace(rows, time=np.where(undated, arrived, rows.time))
    return Batch(rows, arrived)


def admitted(arrival: Arrival, dataset: Dataset, salt: bytes) -> tuple[Batch, set[str]]:
    """The batch to store, and the ids whose tombstones it moves. The dataset is only read."""
    batch, requests = arrival
    if not (requests or batch.others) and dataset.tombstones.is_empty:
        return batch, set()
    tombstones = Tombstones(salt, under=dataset.tombstones)
    imported = [event for event in batch.others if isinstance(event, Forgotten)]
    waiting = sorted((e for e in batch.others if isinstance(e, Merge)), key=_TIME, reverse=True)
    merges = [dataset.merges, new := Merges()]

    def merge_until(moment: float) -> set[str]:
        """Merges and requests take turns by time, as they would in batches of their own."""
        names = set()
        while waiting and _TIME(waiting[-1]) <= moment:
            new.add(merge := waiting.pop())
            names |= {merge.user, merge.visitor}
        return tombstones.spread(names, merges)

    for event in imported:
        tombstones.add(event)
    # Only an imported hash does not say whose it is.
    moved = {name for name in dataset.everyone() if tombstones.of(name)} if imported else set()
    moved |= tombstones.spread(moved, merges)
    for user, time, is_dated, earlier in sorted(requests, key=_TIME):
        moved |= merge_until(max([time, *(at for event, at in earlier if type(event) is Merge)]))
        tombstones.forget(user, time, time)
        for name in {user, *tombstones.spread([user], merges)}:
            stated = dataset.stated_times(name, time if is_dated else None)
            if name == user:
                stated += [at if event.time is None else event.time for event, at in earlier]
            tombstones.forget(name, time, NEVER, (moment for moment in stated if moment > time))
            moved.add(name)
    moved |= merge_until(math.inf)
    batch.others = [event for event in batch.others if not isinstance(event, Forgotten)]
    batch = tombstones.without_forgotten(batch)
    batch.others[:0] = tombstones.events()
    return batch, moved
