"""Reads the latest baskets that hold given items: sessions, or where events have none, sittings."""

from typing import NamedTuple

import numpy as np
from numba import int64

from toprecs.ranking.blend.arrays import Arrays
from toprecs.ranking.blend.ordered import count_up_to
from toprecs.ranking.blend.profile import SITTING
from toprecs.ranking.lists.actions import LONGEST_CHAIN, may_count, next_at
from toprecs.state.history.facts import END, Table, first_of, prefetch_slot, session_of
from toprecs.state.kernels.intrinsics import Box
from toprecs.state.kernels.jit import Array, inline_step, kernel, step

REACH = 128  # events on either side of the item's
_SCANNED = 64  # of an item's events, for each basket that is wanted


class _Pair(NamedTuple):
    user: int
    item: int


@step
def _is_in(table: Table, actions: Array, start: int, time: float, session: int) -> bool:
    at = next_at(table, actions, start, time)
    while at != END and session >= 0 and session_of(table, table.facts[at]) != session:
        at = next_at(table, actions, int64(table.facts[at].older), time)
    return at != END


@inline_step
def _sitting(cells: Array, place: int) -> tuple[int, int]:
    """Its first place and its last, within reach of this one."""
    first = last = place
    start, end = max(place - REACH, 0), min(place + REACH, len(cells) - 1)
    while first > start and cells[first].time - cells[first - 1].time <= SITTING:
        first -= 1
    while last < end and cells[last + 1].time - cells[last].time <= SITTING:
        last += 1
    return first, last


@step
def _find_facts(
    table: Table, verb: int, user: int, cells: Array, facts: Array, waiting: Array
) -> None:
    """For each cell that may count, write the first fact of its pair's chain that is no newer.

    Each step along a chain is a cache miss, so all the chains are followed side by side.
    """
    count = 0
    for at in range(len(cells)):
        if may_count(verb, cells[at]):
            prefetch_slot(table, _Pair(user, int64(cells[at].id)))
            waiting[count] = at
            count += 1
    for at in waiting[:count]:
        facts[at] = first_of(table, user, int64(cells[at].id))
    for _ in range(LONGEST_CHAIN):
        if not count:
            break
        left, count = count, 0
        for at in waiting[:left]:
            fact = table.facts[max(facts[at], 0)]
            is_newer = (facts[at] >= 0) & (fact.time > cells[at].time)
            facts[at], waiting[count] = fact.older if is_newer else facts[at], at
            count += is_newer


@step
def _read_basket(
    arrays: Arrays, table: Table, verb: int, actions: Array,
    user: int, place: int, session: int, places: Array, facts: Array,
) -> int:  # fmt: skip
    """Write where the events of a basket stand in their user's row, given one, and count them."""
    span, size = arrays.by_user.spans[user], 1
    cells = arrays.by_user.cells[span.start : span.start + span.length]
    first, last = _sitting(cells, place)
    _find_facts(table, verb, user, cells[first : last + 1], facts, places)
    places[0] = place
    for way in (-1, 1):
        latest = cells[place].time
        for at in range(place + way, min(max(place + way * (REACH + 1), -1), span.length), way):
            cell = cells[at]
            is_apart = abs(cell.time - latest) > SITTING
            if session < 0:
                if is_apart:
                    break
                latest = cell.time
            if may_count(verb, cell):
                is_found = first <= at <= last
                fact = facts[at - first] if is_found else first_of(table, user, int64(cell.id))
                if _is_in(table, actions, fact, cell.time, session):
                    places[size], latest = at, cell.time
                    size += 1
                elif is_apart:  # Two sessions may overlap, but this one is over.
                    break
    return size


@kernel
def read_baskets(
    timeline: Box, history: Box, verb: int, actions: Array, given: Array, each: int
) -> tuple[Array, Array, Array]:
    """About `each` baskets for each given item, and none twice.

    Returns their items, where each basket ends, and the place in `given` of the item that found it.
    """
    arrays, table = timeline.value, history.value
    by_user, by_item, hashes = arrays.by_user, arrays.by_item, arrays.item_hashes
    most = 2 * each * len(given)
    items, places = np.empty(most * (2 * REACH + 1), np.int32), np.empty(2 * REACH + 1, np.int64)
    facts = np.empty_like(places)
    ends, found_by = np.zeros(most + 1, np.int64), np.empty(most, np.int64)
    last_in, is_given = np.zeros(len(hashes), np.int32), np.zeros(len(hashes), np.bool_)
    for item in given:
        is_given[item] = True
    met, baskets, size = {(0, -1, 0)}, 0, 0
    for which, item in enumerate(given):
        span, enough = by_item.spans[item], baskets + each
        for at in range(span.length - 1, max(span.length - _SCANNED * each, 0) - 1, -1):
            event = by_item.cells[span.start + at]
            if baskets >= enough:
                break
            if not may_count(verb, event):
                continue
            user, time = int64(event.id), event.time
            key = arrays.user_hashes[user], hashes, time, int64(item), int64(event.grade)
            place = count_up_to(by_user, user, *key) - 1
            fact = next_at(table, actions, first_of(table, user, int64(item)), time)
            while fact != END and baskets < most:
                session = session_of(table, table.facts[fact])
                if (user, place, session) not in met:
                    basket = user, place, session, places, facts
                    count = _read_basket(arrays, table, verb, actions, *basket)
                    baskets += 1
                    for member in places[:count]:
                        other = by_user.cells[by_user.spans[user].start + member].id
                        if is_given[other]:
                            met.add((user, member, session))
                        items[size] = other
                        size += last_in[other] != baskets
                        last_in[other] = baskets
                    ends[baskets], found_by[baskets - 1] = size, which
                fact = next_at(table, actions, int64(table.facts[fact].older), time)
    return items[:size], ends[: baskets + 1], found_by[:baskets]
