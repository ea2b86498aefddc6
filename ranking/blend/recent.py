"""The site's newest events, and each item's heat among them.

Horizons are counted in events and not in hours. So they suit a site of any pace, and a stray
event from years later leaves them as they were.
"""

from typing import NamedTuple

import numpy as np

from toprecs.state.kernels.growth import zeros
from toprecs.state.kernels.jit import Array, Record, inline_step, step

HORIZONS = (2**7, 2**9, 2**11, 2**13, 2**15, 2**17)
LARGEST_BATCH = 2**16
KEPT = 3 * HORIZONS[-1] // 2
_STRAYS = 512

ENTRY = np.dtype([("time", np.float64), ("tie", np.int64), ("item", np.int32), ("level", np.int32)])
EXTENT = np.dtype([("size", np.int64), ("trimmed", np.int64)])


class Recent(NamedTuple):
    """`entries` are sorted as rows are. Unless `trimmed`, they are all the events there are."""

    entries: Array
    spare: Array
    extent: Array  # one record
    heat: Array  # by item and horizon: the sum of its levels


def no_recent(items: int) -> Recent:
    entries, spare = (np.zeros(KEPT + 2 * LARGEST_BATCH, ENTRY) for _ in range(2))
    return Recent(entries, spare, np.zeros(1, EXTENT), zeros((items, len(HORIZONS)), np.int32))


@inline_step
def time_back(recent: Recent, events: int) -> float:
    """The time of the event that is so many from the end, or of the first."""
    return float(recent.entries[max(recent.extent[0].size - events, 0)].time)


@step
def present(recent: Recent) -> float:
    """The newest time; or the start of a long silence, while only a few events have followed it.

    A silence is long if the thousands of events before it took less time.
    """
    strays = min(_STRAYS, recent.extent[0].size // 10)
    long = time_back(recent, strays + 1) - time_back(recent, strays + HORIZONS[3])
    if time_back(recent, 1) - time_back(recent, strays + 1) > long:
        for later in range(strays, 0, -1):
            if time_back(recent, later) - time_back(recent, later + 1) > long:
                return time_back(recent, later + 1)
    return time_back(recent, 1) if recent.extent[0].size else 0.0


@inline_step
def _key(entry: Record) -> tuple[float, int, int]:
    return entry.time, entry.tie, entry.level


@step
def _warm(recent: Recent, horizon: int, start: int, stop: int, sign: int) -> None:
    for at in range(max(start, 0), stop):
        recent.heat[recent.entries[at].item, horizon] += sign * recent.entries[at].level


@step
def merge(recent: Recent, changes: Array, signs: Array) -> None:
    """Add and remove sorted entries, in one pass over those that are no older."""
    entries, spare, extent = recent.entries, recent.spare, recent.extent[0]
    if extent.size + len(changes) > len(entries):
        for at in range(KEPT):
            entries[at] = entries[extent.size - KEPT + at]
        extent.size, extent.trimmed = KEPT, 1
    first = 0
    while first < len(changes) and (
        changes[first].level == 0 or (extent.trimmed and _key(changes[first]) < _key(entries[0]))
    ):
        first += 1
    if first == len(changes):
        return

    same, moved = extent.size, 0
    while same and _key(entries[same - 1]) >= _key(changes[first]):
        same -= 1
        spare[moved] = entries[same]
        moved += 1
    for horizon in range(len(HORIZONS)):
        _warm(recent, horizon, max(same, extent.size - HORIZONS[horizon]), extent.size, -1)

    size = same
    for at in range(first, len(changes) + 1):
        while moved and (at == len(changes) or _key(spare[moved - 1]) <= _key(changes[at])):
            moved -= 1
            entries[size] = spare[moved]
            size += 1
        if at == len(changes) or changes[at].level == 0:
            continue
        if signs[at] > 0:
            entries[size] = changes[at]
            size += 1
        elif size > same and _key(entries[size - 1]) == _key(changes[at]):
            size -= 1

    for horizon in range(len(HORIZONS)):
        old_start, start = min(extent.size - HORIZONS[horizon], same), size - HORIZONS[horizon]
        _warm(recent, horizon, old_start, min(start, same), -1)
        _warm(recent, horizon, start, old_start, 1)
        _warm(recent, horizon, max(start, same), size, 1)
    extent.size = size
