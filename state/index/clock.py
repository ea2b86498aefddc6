"""The present, which ages run to: the time of the newest like, stragglers aside.

One like long after all the others would make them all cold, and so turn trend off. So a few likes
after a long silence are *stragglers*, and count as if they had come at its start.

`Index.like_times` begins with the `totals.held_times` newest likes' times, in rising order.
"""

import math

import numpy as np
from numba import uint64

from toprecs.state.index.arrays import Index
from toprecs.state.kernels.jit import Array, Record, inline_step, step
from toprecs.state.kernels.rows import liking_at

_MOST_STRAGGLERS = 1000
_LIKES_PER_STRAGGLER = 100
_SPARE_TIMES = 1024  # so many likes may come or go before the times are trimmed or found anew
TIMES = 2 * _MOST_STRAGGLERS + 2 * _SPARE_TIMES
# A silence's start is rounded down to a tick, so that stragglers seldom need their heat redone.
_TICKS_PER_HALF_LIFE = 16


@inline_step
def counted_time(totals: Record, time: float) -> float:
    return float(totals.silence_start if time >= totals.silence_end else time)


@inline_step
def _place_after(times: Array, size: int, time: float) -> int:
    low, high = size if size and times[size - 1] <= time else 0, size
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if times[middle] <= time else (low, middle)
    return low


@step
def add_time(times: Array, totals: Record, time: float) -> None:
    if totals.lacks_times and not (totals.held_times and time > times[0]):
        return
    place, size, one = _place_after(times, totals.held_times, time), totals.held_times, uint64(1)
    for moved in range(uint64(size - place)):
        times[uint64(size) - moved] = times[uint64(size) - moved - one]
    times[place] = time
    totals.held_times += 1
    if totals.held_times == TIMES:
        totals.held_times, totals.lacks_times = TIMES - _SPARE_TIMES, True
        for at in range(TIMES - _SPARE_TIMES):
            times[at] = times[at + _SPARE_TIMES]


@step
def remove_time(times: Array, totals: Record, time: float) -> None:
    place = _place_after(times, totals.held_times, time)
    for at in range(uint64(place), uint64(totals.held_times if place else 0)):
        times[at - uint64(1)] = times[at]
    totals.held_times -= place > 0


@step
def _find_times(index: Index) -> None:
    times, totals, profiles = index.like_times, index.totals[0], index.profiles
    totals.held_times, totals.lacks_times = 0, False
    for user in range(len(profiles.spans) - 1, -1, -1):  # The newest first: fewer times move.
        span = profiles.spans[user]
        for cell in range(span.start + span.length - 1, span.start - 1, -1):
            if totals.lacks_times and profiles.times[cell] <= times[0]:
                break
            if liking_at(profiles, cell):
                add_time(times, totals, profiles.times[cell])


@inline_step
def expect_silence(index: Index, time: float) -> None:
    """A like that is about to come may be a straggler. Counting it as one until `read_clock`
    knows keeps its item's older heat, which would be slow to find again."""
    totals, half_life = index.totals[0], index.rules.half_life
    if totals.held_times and totals.silence_end == math.inf:
        newest = index.like_times[totals.held_times - 1]
        if time - newest > half_life:
            totals.silence_start, totals.silence_end = newest, newest + half_life / 2


@step
def read_clock(index: Index) -> tuple[float, float, float]:
    """The present, and the start and end of the silence before any stragglers.

    A silence is longer than a half-life, and than the time that the most stragglers allowed
    would have taken just before it: a quiet site's nights are none. The earliest one counts.
    """
    totals, half_life = index.totals[0], index.rules.half_life
    most = min(totals.likes // _LIKES_PER_STRAGGLER, _MOST_STRAGGLERS)
    if totals.lacks_times and totals.held_times <= 2 * most:
        _find_times(index)
    times, last = index.like_times, totals.held_times - 1
    if last < 0:
        return 0.0, 0.0, math.inf
    for at in range(last - most, last if times[last] - times[last - most] > half_life else 0):
        if times[at + 1] - times[at] > max(half_life, times[at] - times[at - most]):
            tick = half_life / _TICKS_PER_HALF_LIFE
            return times[at], min(np.floor(times[at] / tick) * tick, times[at]), times[at + 1]
    return times[last], 0.0, math.inf
