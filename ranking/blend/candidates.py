"""Chooses a login's candidates: the best of each source that the filters allow."""

from numba import int64, uint32

from toprecs.ranking.blend.arrays import Arrays, events_with
from toprecs.ranking.blend.content import Terms
from toprecs.ranking.blend.likeness import term_count
from toprecs.ranking.blend.pairs import home_of, key_of, place_of
from toprecs.ranking.blend.reasons import CONTENT, GIVEN, NEIGHBOURS, OWN, POPULAR, WALK
from toprecs.ranking.blend.recent import HORIZONS
from toprecs.ranking.blend.walk import OVERALL
from toprecs.ranking.blend.workspace import BLOCK, Workspace, place_in, ranking_key, slot_for
from toprecs.state.kernels.intrinsics import prefetch
from toprecs.state.kernels.jit import Array, inline_step, step
from toprecs.state.kernels.selection import partition, sort_descending

# How many to take by the walk's credit, shared terms, the second step, and histories' endings.
_BY_MEASURE = (WALK, 150), (CONTENT, 40), (WALK, 60), (WALK, 40)
_FROM_OWN = 80
_FROM_HORIZON, _DRAWS = 24, 384  # A stranger gets four times as many, from more draws.


@inline_step
def _is_allowed(work: Workspace, slot: int, allowed: Array) -> bool:
    found = work.slots[slot]
    return not found.closed and (len(allowed) == 0 or bool(allowed[found.item]))


@step
def admit(
    arrays: Arrays, work: Workspace, slot: int, source: int, rank: int, repeats: bool
) -> bool:
    """Make an item a candidate, unless the user's past rules it out. Is it new to them?"""
    run, found = work.run[0], work.slots[slot]
    if run.user >= 0 and not found.rank:
        pair = arrays.pairs[place_of(arrays.pairs, key_of(run.user, found.item))]
        if run.events < run.length:  # Else all of the user's items are marked already.
            found.owned |= events_with(arrays, int64(run.user), int64(found.item)) > 0
        found.closed |= pair.verdicts > 0
    if found.closed or (found.owned and not repeats):
        return False
    if not found.rank:
        if run.candidates == BLOCK:
            return False
        work.candidates[run.candidates] = slot
        run.candidates += 1
    if (source == NEIGHBOURS) | (source == CONTENT):  # The other sources make plainer reasons.
        rank = 2 * rank + 2
    if not found.rank or rank < found.rank:
        found.rank, found.source = rank, source
    return not found.owned


@step
def _take(
    arrays: Arrays, work: Workspace, keys: int, source: int, wanted: int, repeats: bool
) -> None:
    """Admit the best of the keys. Some may turn out to be the user's own, from long ago."""
    is_long = work.run[0].length > work.run[0].events
    tried = min(keys, wanted * (4 if is_long and source != OWN else 1))
    partition(work.keys, 0, keys, tried)
    sort_descending(work.keys, tried)
    for at in range(min(tried, wanted) if work.run[0].user >= 0 else 0):
        key = key_of(work.run[0].user, work.slots[place_in(work.keys[at])].item)
        prefetch(arrays.pairs, home_of(arrays.pairs, key))
    rank = 1
    for at in range(tried):
        rank += admit(arrays, work, place_in(work.keys[at]), source, rank, repeats) or source == OWN
        if rank > wanted:
            break


@step
def _sample_popular(arrays: Arrays, work: Workspace, horizon: int, allowed: Array) -> int:
    """Key the items of evenly spaced recent events by their heat. A hot item is hard to miss."""
    recent, keys = arrays.recent, 0
    size = recent.extent[0].size
    span = min(size, HORIZONS[horizon])
    draws = min(span, _DRAWS if work.run[0].seeds else 4096)
    stride = (span << 16) // max(draws, 1)
    for draw in range(draws):  # With no branch here, all these reads are under way at once.
        item = recent.entries[size - 1 - (draw * stride >> 16)].item
        prefetch(work.slot_of, item)
        prefetch(recent.heat, item * len(HORIZONS) + horizon)
    for draw in range(draws):
        item = recent.entries[size - 1 - (draw * stride >> 16)].item
        slot = slot_for(work, item)
        found = work.slots[slot]
        if found.sampled <= horizon and slot > work.run[0].owned:
            found.sampled = horizon + 1
            work.keys[keys] = ranking_key(recent.heat[item, horizon], slot)
            keys += _is_allowed(work, slot, allowed)
    return keys


@step
def choose(
    arrays: Arrays, content: Terms, work: Workspace,
    neighbours: Array, given: Array, allowed: Array, repeats: bool,
) -> None:  # fmt: skip
    """With `repeats`, the candidates are those without it, and some of the user's own items."""
    run = work.run[0]
    for at in range(len(neighbours)):
        admit(arrays, work, int64(work.slot_of[neighbours[at].item]), NEIGHBOURS, at + 1, repeats)

    for measure in range(len(_BY_MEASURE)):
        keys = 0
        for slot in range(run.owned + 1, run.slots + 1):
            found = work.slots[slot]
            values = work.credits[slot, OVERALL], found.shared, found.two_steps, found.latest
            work.keys[keys] = ranking_key(values[measure], slot)
            keys += (values[measure] > 0) & _is_allowed(work, slot, allowed)
        source, wanted = _BY_MEASURE[measure]
        _take(arrays, work, keys, source, wanted, repeats)

    for horizon in range(1, len(HORIZONS), 2):
        keys = _sample_popular(arrays, work, horizon, allowed)
        _take(arrays, work, keys, POPULAR, _FROM_HORIZON * (1 if run.seeds else 4), repeats)

    keys = 0
    for slot in range(1, run.owned + 1 if repeats else 0):
        own = work.owned[slot]
        work.keys[keys] = ranking_key(own.decayed + 24 * own.weight, slot)
        keys += _is_allowed(work, slot, allowed) and not own.disliked
    _take(arrays, work, keys, OWN, _FROM_OWN, repeats)

    for item in given:
        if arrays.by_item.spans[item].length or term_count(content, int64(item)):
            admit(arrays, work, int64(slot_for(work, uint32(item))), GIVEN, BLOCK, repeats)
