"""Heat, a sum of likings that halve with age, and the trend factor made from it.

Each like is a fixed-point term against the start of its own epoch, and each item sums the terms of
its latest few epochs apart. Integers make the sums independent of arrival order, and counting back
from the item's newest like keeps them precise however cold it is.
"""

import math

from numba import int64

from toprecs.state.index.arrays import Index, Rules
from toprecs.state.index.clock import counted_time, read_clock
from toprecs.state.index.levels import LOVED
from toprecs.state.kernels.jit import Record, inline_step, step
from toprecs.state.kernels.rows import cells_of, find, liking_at

EPOCH = 4  # half-lives
EPOCHS = 8  # that an item keeps; older likes are below the precision of its heat
_COLD = 24  # epochs, after which no heat can be told from none when 1 is added
_FRACTION_BITS = 27  # A like adds at most 12 × 2^(27 + 4), so 63 bits hold 350 million of them.

# A few accounts could make any item rise. So a *thin* one, with little liking, gains nothing.
_MOST_THIN = 10  # full likes
_TYPICAL_PER_THIN = 5  # Where most items have few likes, few are too few.
_LEAST_FOR_THIN = 5000  # full likes in the store


@inline_step
def _epoch_of(rules: Rules, time: float) -> int:
    return math.floor(time / (EPOCH * rules.half_life))


@inline_step
def _warmth(rules: Rules, time: float, epoch: int) -> int:
    """The heat of a twelfth of liking, in the fixed point of its epoch."""
    exponent = (time - epoch * EPOCH * rules.half_life) / rules.half_life + _FRACTION_BITS
    return int(2.0**exponent + 0.5)


@inline_step
def _aged(item: Record, epoch: int) -> int:
    return int(item.heat >> min(EPOCH * max(epoch - item.epoch, 0), 63))


@step
def add_heat(index: Index, number: int, liking: int, time: float) -> None:
    """Count a like at this time in its item's heat, or with a negative `liking` take it out."""
    item, warmths, epoch = index.items[number], index.warmths, _epoch_of(index.rules, time)
    passed = epoch - item.epoch
    if passed > 0:
        for age in range(EPOCHS - 1, -1, -1):
            warmths[number, age] = warmths[number, age - passed] if age >= passed else 0
        item.epoch = epoch
    if item.epoch - epoch < EPOCHS:
        warmths[number, item.epoch - epoch] += liking * _warmth(index.rules, time, epoch)
        item.heat = 0
        for age in range(EPOCHS):
            item.heat += warmths[number, age] >> EPOCH * age


@step
def _reheat(index: Index, number: int) -> None:
    """Compute an item's heat from all of its likes, once those of its latest epoch have gone."""
    raters, item = index.raters, index.items[number]
    item.heat = item.epoch = 0
    for age in range(EPOCHS):
        index.warmths[number, age] = 0
    for cell in cells_of(raters, number):
        liking = liking_at(raters, cell)
        if liking:
            time = index.profiles.times[find(index.profiles, int64(raters.links[cell].id), number)]
            add_heat(index, number, liking, counted_time(index.totals[0], time))


@inline_step
def change_heat(index: Index, number: int, liking: int, time: float) -> None:
    """Follow a like that has just been added to the rows, or if negative taken out."""
    totals, item = index.totals[0], index.items[number]
    totals.heat -= _aged(item, totals.epoch)
    add_heat(index, number, liking, counted_time(totals, time))
    if liking < 0 and index.warmths[number, 0] == 0:
        _reheat(index, number)
    totals.heat += _aged(item, totals.epoch)


@step
def _change_silence(index: Index, start: float, end: float) -> None:
    """Count the old stragglers and the new at their new times."""
    totals, profiles = index.totals[0], index.profiles
    since = min(end, totals.silence_end)
    for span in profiles.spans:
        for cell in range(span.start + span.length - 1, span.start - 1, -1):
            time, item = profiles.times[cell], int64(profiles.links[cell].id)
            if time < since:
                break
            liking = liking_at(profiles, cell)
            if liking:
                add_heat(index, item, liking, start if time >= end else time)
                add_heat(index, item, -liking, counted_time(totals, time))
    totals.silence_start, totals.silence_end = start, end
    totals.silences += 1
    for number in range(totals.items):
        if index.items[number].liking and index.warmths[number, 0] == 0:
            _reheat(index, number)


@inline_step
def _thin_liking(totals: Record) -> int:
    if totals.liking < _LEAST_FOR_THIN * LOVED:
        return 0
    typical = totals.liking_squares // (totals.liking * LOVED)  # of the item behind a like
    return int(min(typical // _TYPICAL_PER_THIN, _MOST_THIN) * LOVED)


@step
def refresh_heat(index: Index) -> bool:
    """Bring the totals up to the present. Says whether any trend factor may have jumped."""
    rules, items, totals = index.rules, index.items, index.totals[0]
    present, start, end = read_clock(index)
    new_silence = start != totals.silence_start or end != totals.silence_end
    if new_silence:
        _change_silence(index, start, end)
    epoch, thin = _epoch_of(rules, present), _thin_liking(totals)
    jumped = new_silence or epoch != totals.epoch or thin != totals.thin_liking
    if jumped:
        totals.epoch, totals.thin_liking, totals.heat = epoch, thin, 0
        for number in range(totals.items):
            totals.heat += _aged(items[number], epoch)
    totals.unit = LOVED * _warmth(rules, present, epoch)
    totals.ratio = totals.heat / totals.unit / (max(totals.liking, 1) / LOVED)
    return bool(jumped)


@inline_step
def heat_of(item: Record, epoch: int, unit: float) -> float:
    """An item's heat, in which a full like at the present counts 1."""
    heat = float(item.heat / unit)
    return (
        heat if item.epoch == epoch else math.ldexp(heat, max(EPOCH * (item.epoch - epoch), -2000))
    )


@inline_step
def trend_of(rules: Rules, totals: Record, item: Record, unit: float, ratio: float) -> float:
    """The trend factor: how much hotter the item is than its liking would suggest."""
    heat = heat_of(item, totals.epoch, unit) if totals.epoch - item.epoch < _COLD else 0.0
    rise = (heat + 1) / (ratio * (item.liking / LOVED) + 1)
    if item.liking <= totals.thin_liking:
        rise = min(rise, 1.0)
    return math.sqrt(rise) if rules.trend == 0.5 else float(rise**rules.trend)
