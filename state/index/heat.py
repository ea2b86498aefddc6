"""Heat, a sum of likings that halve with age, and the trend factor made from it.

Each item sums fixed-point terms against the epoch of its own newest like. Integers make the sum
independent of arrival order, and its own epoch keeps it precise however cold the item is.
"""

import math

from toprecs.state.index.arrays import Index, Rules
from toprecs.state.index.clock import counted_time, read_clock
from toprecs.state.index.levels import LOVED, liking_in
from toprecs.state.kernels.jit import Record, inline_step, step
from toprecs.state.kernels.rows import Rows, cells_of

EPOCH = 4  # half-lives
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
    """The heat of a twelfth of liking, in the fixed point of an epoch that it is not later than."""
    exponent = (time - epoch * EPOCH * rules.half_life) / rules.half_life + _FRACTION_BITS
    return int(2.0**exponent + 0.5) if exponent > -1 else 0


@inline_step
def _aged(item: Record, epoch: int) -> int:
    return int(item.heat >> min(EPOCH * max(epoch - item.epoch, 0), 63))


@step
def _reheat(rules: Rules, raters: Rows, totals: Record, number: int, item: Record) -> None:
    """Compute an item's heat from all of its likes."""
    newest = 0.0
    for cell in cells_of(raters, number):
        time = counted_time(totals, raters.facts[cell].time)
        if time > newest and liking_in(rules, raters, cell):
            newest = time
    epoch, heat, likes_in_epoch = _epoch_of(rules, newest), 0, 0
    previous, warmth, in_epoch = math.nan, 0, False
    for cell in cells_of(raters, number):
        time = min(counted_time(totals, raters.facts[cell].time), newest)
        if time != previous:  # Undated ratings all share one power.
            previous, warmth = time, _warmth(rules, time, epoch)
            in_epoch = _epoch_of(rules, time) == epoch
        liking = liking_in(rules, raters, cell)
        heat += liking * warmth
        likes_in_epoch += in_epoch & (liking > 0)
    item.epoch, item.heat, item.likes_in_epoch = epoch, heat, likes_in_epoch


@inline_step
def change_heat(index: Index, number: int, liking: int, time: float, sign: int) -> None:
    """Follow a like that has just been added to `raters`, or taken out."""
    rules, totals, item = index.rules, index.totals[0], index.items[number]
    time = counted_time(totals, time)
    epoch = _epoch_of(rules, time)
    totals.heat -= _aged(item, totals.epoch)
    item.likes_in_epoch += sign * (epoch == item.epoch)
    if epoch > item.epoch or item.likes_in_epoch == 0:
        _reheat(rules, index.raters, totals, number, item)
    else:
        item.heat += sign * liking * _warmth(rules, time, item.epoch)
    totals.heat += _aged(item, totals.epoch)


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
        since = min(end, totals.silence_end)
        totals.silence_start, totals.silence_end = start, end
        totals.silences += 1
        for number in range(totals.items):
            if items[number].newest >= since:
                _reheat(rules, index.raters, totals, number, items[number])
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
    rise = (heat_of(item, totals.epoch, unit) + 1) / (ratio * (item.liking / LOVED) + 1)
    if item.liking <= totals.thin_liking:
        rise = min(rise, 1.0)
    return math.sqrt(rise) if rules.trend == 0.5 else float(rise**rules.trend)
