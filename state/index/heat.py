"""Heat, a count of ratings that halves with age, and the trend factor made from it.

Each item sums fixed-point terms against the epoch of its own newest rating. Integers make the
sum independent of arrival order, and its own epoch keeps it precise however cold the item is.
"""

import math

from toprecs.state.index.arrays import Rules
from toprecs.state.kernels.jit import Array, Record, inline_step, step
from toprecs.state.kernels.rows import Rows, cells_of

EPOCH = 4  # half-lives
_FRACTION_BITS = 30


@inline_step
def epoch_of(rules: Rules, time: float) -> int:
    return math.floor(time / (EPOCH * rules.half_life))


@inline_step
def warmth(rules: Rules, time: float, epoch: int) -> int:
    """One rating's heat, in the fixed point of an epoch that it is not later than."""
    exponent = (time - epoch * EPOCH * rules.half_life) / rules.half_life + _FRACTION_BITS
    return int(2.0**exponent + 0.5) if exponent > -1 else 0


@inline_step
def _aged(item: Record, epoch: int) -> int:
    return int(item.heat >> min(EPOCH * max(epoch - item.epoch, 0), 63))


@step
def reheat(rules: Rules, raters: Rows, number: int, item: Record) -> None:
    """Compute an item's heat from all of its ratings."""
    item.newest = 0.0
    for cell in cells_of(raters, number):
        item.newest = max(item.newest, raters.facts[cell].time)
    item.epoch = epoch_of(rules, item.newest)
    at_newest = older = 0
    for cell in cells_of(raters, number):
        time = raters.facts[cell].time
        if time == item.newest:
            at_newest += 1
        else:
            older += warmth(rules, time, item.epoch)
    item.at_newest = at_newest
    item.heat = older + at_newest * warmth(rules, item.newest, item.epoch)


@step
def follow(
    rules: Rules, raters: Rows, totals: Record, number: int, item: Record, gone: float, new: float
) -> None:
    """Follow a change already made to `raters`, given as two times, either of which may be NaN."""
    totals.heat -= _aged(item, totals.epoch)
    newest_before = item.newest
    stale = not math.isnan(new) and epoch_of(rules, new) > item.epoch
    if not stale and not math.isnan(new):
        item.heat += warmth(rules, new, item.epoch)
        if new > item.newest:
            item.newest, item.at_newest = new, 0
        item.at_newest += new == item.newest
    if not stale and not math.isnan(gone):
        item.heat -= warmth(rules, gone, item.epoch)
        item.at_newest -= gone == item.newest
        stale = item.at_newest == 0
    if stale:
        reheat(rules, raters, number, item)
    totals.heat += _aged(item, totals.epoch)
    totals.newest_removed |= item.newest < newest_before == totals.newest
    totals.newest = max(totals.newest, item.newest)


@step
def settle_total(rules: Rules, items: Array, totals: Record) -> bool:
    """Bring the newest time and the total heat up to date, and say whether the epoch moved."""
    if totals.newest_removed:
        totals.newest, totals.newest_removed = 0.0, 0
        for number in range(totals.items):
            totals.newest = max(totals.newest, items[number].newest)
    epoch = epoch_of(rules, totals.newest)
    if epoch == totals.epoch:
        return False
    totals.epoch, totals.heat = epoch, 0
    for number in range(totals.items):
        totals.heat += _aged(items[number], epoch)
    return True


@step
def reference(rules: Rules, totals: Record) -> tuple[float, float]:
    """The fixed-point heat of the newest rating, and the ratio of all heat to all ratings."""
    unit = float(warmth(rules, totals.newest, totals.epoch))
    return unit, totals.heat / unit / max(totals.ratings, 1)


@inline_step
def heat_of(item: Record, epoch: int, unit: float) -> float:
    """An item's heat, in which the newest rating of all counts 1."""
    heat = float(item.heat / unit)
    return (
        heat if item.epoch == epoch else math.ldexp(heat, max(EPOCH * (item.epoch - epoch), -2000))
    )


@inline_step
def trend_factor(
    rules: Rules, item: Record, count: int, epoch: int, unit: float, ratio: float
) -> float:
    """How much hotter the item is than its count of ratings would suggest."""
    rise = (heat_of(item, epoch, unit) + 1) / (ratio * count + 1)
    return math.sqrt(rise) if rules.trend == 0.5 else float(rise**rules.trend)
