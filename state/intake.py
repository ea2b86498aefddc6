"""From checked events to the batch that is stored: dated, and with nothing that is forgotten."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from toprecs.state.dataset import Dataset
from toprecs.state.history.merges import Merges
from toprecs.state.history.tombstones import NEVER, Tombstones
from toprecs.state.store.codec import Batch, Other
from toprecs.stream.events import Event, Forget, Forgotten, Merge, Rate, Trust, Unrate
from toprecs.stream.ratings import Floats, Ratings


class Request(NamedTuple):
    """A `forget` with its time. If it came undated, `earlier` holds the events before it."""

    user: str
    time: float
    earlier: Sequence[tuple[Event, float]] | None


class Arrival(NamedTuple):
    """A dated batch, and its `forget`s, which the store holds only as tombstones."""

    batch: Batch
    requests: Sequence[Request] = ()


def dated(events: Sequence[Event], arrivals: Sequence[float]) -> Arrival:
    """An undated event takes the time of its arrival. So does one that is ahead of it."""
    rows = [event for event in events if isinstance(event, (Rate, Unrate))]
    if len(rows) == len(events):
        return Arrival(dated_rows(Ratings.of(rows), np.array(arrivals, float)))
    arrived: list[float] = []
    others: list[Other] = []
    requests: list[Request] = []
    by_user: dict[str, list[tuple[Event, float]]] = {}
    for event, arrival in zip(events, arrivals, strict=True):
        time = arrival if event.time is None else min(event.time, arrival)
        if isinstance(event, Forget):
            earlier = by_user.pop(event.user, []) if event.time is None else None
            requests.append(Request(event.user, time, earlier))
            continue
        if isinstance(event, (Rate, Unrate)):
            arrived.append(arrival)
        elif not (isinstance(event, Merge) and event.user == event.visitor):
            others.append(replace(event, time=time))
        if isinstance(event, (Rate, Unrate, Trust, Merge)):
            by_user.setdefault(event.user, []).append((event, arrival))
    batch = dated_rows(Ratings.of(rows), np.array(arrived, float))
    batch.others = others
    return Arrival(batch, requests)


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
    new_merges = [event for event in batch.others if isinstance(event, Merge)]
    merges = [dataset.merges, Merges(new_merges)]
    for event in imported:
        tombstones.add(event)
    # Only an imported hash does not say whose it is.
    moved = {name for name in dataset.everyone() if tombstones.of(name)} if imported else set()
    moved |= tombstones.spread(
        [*moved, *(name for merge in new_merges for name in (merge.user, merge.visitor))], merges
    )
    for user, time, earlier in requests:
        tombstones.forget(user, time, time)
        for name in {user, *tombstones.spread([user], merges)}:
            stated = dataset.stated_times(name, None if earlier is not None else time)
            if name == user:
                stated += [at if event.time is None else event.time for event, at in earlier or ()]
            tombstones.forget(name, time, NEVER, (moment for moment in stated if moment > time))
            moved.add(name)
    batch.others = [event for event in batch.others if not isinstance(event, Forgotten)]
    batch = tombstones.without_forgotten(batch)
    batch.others[:0] = tombstones.events()
    return batch, moved
