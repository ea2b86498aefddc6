"""Builds an index from all the ratings at once: at start, and when that beats event by event."""

import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numba import int64

from toprecs.state.ids import Spellings
from toprecs.state.index.arrays import (
    EDGES,
    ITEM,
    TAIL,
    TOTALS,
    Changes,
    Head,
    Index,
    Rules,
    Scratch,
)
from toprecs.state.index.clock import TIMES
from toprecs.state.index.head import refill_head_list, refill_tail_list, set_corrections, tail_norm
from toprecs.state.index.heat import EPOCHS, add_heat, refresh_heat
from toprecs.state.index.levels import LOVED, ratings_by_level, write_rating
from toprecs.state.index.lists import MOVE, empty_lists
from toprecs.state.index.similarity import MOMENTS, clear_row, walk_row
from toprecs.state.index.table import head_levels, mirror, sum_pairs
from toprecs.state.index.update import ERASED, tally
from toprecs.state.index.upkeep import correlation_norm, measure
from toprecs.state.kernels.growth import zeros
from toprecs.state.kernels.intrinsics import Box, boxed, prefetch
from toprecs.state.kernels.jit import Array, kernel, step
from toprecs.state.kernels.rows import (
    Rows,
    allocate,
    cells_of,
    level_at,
    liking_at,
    move_cells,
    rating_at,
    write_link,
)
from toprecs.stream.progress import progress

# Deeper lists cost more to keep, and save reading whole rows, which cost more in a wider head.
LIST_DEPTH, _LEAST_DEPTH, _SLOTS_PER_ENTRY = 512, 192, 20
_LEAST_DESERVED = 1024  # slots
_CELLS_PER_RATING = 64  # Keeps the table in proportion to the data, however large the budget.
# Where profiles are short, walks are cheap, and a table beyond this size is nearly all zeros. It
# still pays if it spares the catalogue a tail.
_ALWAYS_DESERVED, _PAIRS_PER_CELL, _FEW_ITEMS = 8192, 16, 16_000
MOST_SQUARES = 2**31 - 2**28
"""No pair's sum exceeds both items' `square_sum`, so a head of items under this fits 32 bits."""
_AHEAD, _FEW = 16, 32  # rows
_BLOCK = 64  # slots that a thread takes at a time


class Columns(NamedTuple):
    """Ratings by user and item number, with no pair twice. A rating may be `ERASED`."""

    user: Array
    item: Array
    rating: Array
    time: Array


class Contents(NamedTuple):
    """All that an index is to hold: in parts, since a copy of it all may take gigabytes."""

    lengths: Array  # by user: how many rows
    parts: Iterable[Columns]

    @classmethod
    def of(cls, rows: Columns, users: int) -> "Contents":
        """`ERASED` rows count too, and only leave some room to spare."""
        return cls(np.bincount(rows.user, minlength=users).astype(np.int32), [rows])


def head_capacity(rules: Rules, budget: int, items: int, ratings: int, pairs: int) -> int:
    """How many slots the budget allows and the data deserves. `pairs` are within profiles."""
    per_pair, per_slot = 4 + 4 * MOMENTS * rules.pearson, 12 * LIST_DEPTH
    affordable = (math.sqrt(per_slot**2 + 4 * per_pair * budget) - per_slot) / (2 * per_pair)
    deserved = max(math.sqrt(_CELLS_PER_RATING * ratings), _LEAST_DESERVED)
    if items > _FEW_ITEMS and not rules.pearson:
        deserved = min(deserved, max(math.sqrt(pairs / _PAIRS_PER_CELL), _ALWAYS_DESERVED))
    with_room_to_grow = items * 1.1 + 64
    return int(min(affordable, deserved, with_room_to_grow))


def scratch_for(rules: Rules, items: int) -> Scratch:
    sums = np.zeros((items, MOMENTS if rules.pearson else 1), np.int64)
    touched, entries = np.zeros(items + 1, np.uint32), np.zeros(items + 1, np.int64)
    changes = Changes(*np.zeros((len(Changes._fields), items + 1), np.int32))
    changes = changes._replace(norms=changes.norms.view(np.float32))
    row_entries, moves = np.zeros(items, np.int32), np.zeros(2 * items, MOVE)
    return Scratch(sums, touched, row_entries, entries, moves, changes)


def build_rows(rules: Rules, contents: Contents, items: int) -> tuple[Rows, Rows]:
    """Profiles and raters."""
    usual = np.r_[np.zeros(int(rules.pearson)), ratings_by_level((rules.low, rules.high))]
    profiles = allocate(contents.lengths, usual, steps=rules.pearson)
    rater_counts = np.zeros(items, np.int32)
    for part in contents.parts:
        _fill_profiles(rules, part, profiles, rater_counts)
    raters = allocate(rater_counts, steps=rules.pearson, facts=False)
    _finish_rows(profiles, raters)
    return profiles, raters


def build_index(rules: Rules, profiles: Rows, raters: Rows, ids: Spellings, budget: int) -> Index:
    """Everything that follows from profiles and raters."""
    items, lengths = len(raters.spans), raters.spans["length"]
    pairs = _count_pairs(profiles)
    planned = head_capacity(
        rules, budget, int(np.count_nonzero(lengths)), int(lengths.sum()), pairs
    )
    capacity = planned
    if not rules.pearson and lengths.max(initial=0) >= MOST_SQUARES // LOVED**2:
        squares = _square_sums(raters)
        if (squares >= MOST_SQUARES).any():  # There is a tail only while no slot is free.
            capacity = min(capacity, int(np.count_nonzero(squares[squares < MOST_SQUARES])))
    depth = min(max(capacity // _SLOTS_PER_ENTRY, _LEAST_DEPTH), LIST_DEPTH)
    head = Head(
        slots=np.full(items, TAIL, np.int32),
        frozen_norms=np.ones(items, np.float32),
        members=np.zeros(capacity, np.uint32),
        slot_norms=np.zeros(capacity, np.float32),
        corrections=np.zeros((2, capacity), np.float32),
        pair_values=np.zeros((capacity, capacity), np.int32),
        moments=np.zeros((capacity * capacity // 2 * rules.pearson, MOMENTS), np.int64),
        head_lists=empty_lists(capacity, depth, np.int32),
        tail_lists=empty_lists(capacity, depth, np.int64),
    )
    records, totals = zeros(items, ITEM), np.zeros(1, TOTALS)
    totals["items"], totals["planned"], totals["most_squares"] = items, planned, MOST_SQUARES
    totals["pairs"], scratch = pairs, scratch_for(rules, items)
    exceeding, times = np.zeros(len(EDGES)), np.zeros(TIMES)
    warmths = zeros((items, EPOCHS), np.int64)
    parts = records, warmths, totals, exceeding, times, head, scratch
    index = Index(rules, profiles, raters, *parts, ids)
    box = boxed(index)
    _measure_items(box)

    # The most rated first, so that the pairs which logins read most share cache lines.
    count = min(capacity, int(totals["liked_items"][0]))
    likers = records["likers"] * (records["square_sum"] < MOST_SQUARES)
    members = np.argsort(-likers, kind="stable")[:count]
    head.members[:count], head.slots[members], totals["members"] = members, np.arange(count), count
    if count:
        levels = head_levels(index, box)
        _in_parallel("pairs", count, lambda *slots: sum_pairs(box, levels, *slots))
        _in_parallel("pairs", count, lambda *slots: mirror(head.pair_values, *slots))
        _freeze_head_norms(box)
        _in_parallel(
            "neighbours",
            count,
            lambda *slots: _fill_lists(box, scratch_for(rules, items), *slots),
        )
    return index


def _in_parallel(task: str, slots: int, work: Callable[[int, int], None]) -> None:
    blocks = [(start, min(start + _BLOCK, slots)) for start in range(0, slots, _BLOCK)]
    if len(blocks) == 1:
        return work(*blocks[0])
    with ThreadPoolExecutor(os.cpu_count()) as pool, progress(task, slots, "items") as bar:
        for _ in pool.map(lambda block: work(*block), blocks):
            bar.update(_BLOCK)


@kernel
def _finish_rows(profiles: Rows, raters: Rows) -> None:
    for user in range(len(profiles.spans)):
        span = profiles.spans[user]
        if span.length > _FEW and not _is_in_order(profiles.times, span.start, span.length):
            cells = slice(span.start, span.start + span.length)
            order = np.argsort(profiles.times[cells], kind="mergesort")
            _reorder(profiles, int64(span.start), order)
    _fill_raters(profiles, raters)


@kernel
def _fill_profiles(rules: Rules, columns: Columns, profiles: Rows, rater_counts: Array) -> None:
    """A profile's first few cells are put in time order as they come."""
    last = len(columns.user) - 1
    for row in range(last + 1):
        prefetch(profiles.spans, columns.user[min(row + 2 * _AHEAD, last)])
        soon = profiles.spans[columns.user[min(row + _AHEAD, last)]]
        prefetch(profiles.links, soon.start + soon.length)
        prefetch(profiles.times, soon.start + soon.length)
        user, rating, time = int64(columns.user[row]), columns.rating[row], columns.time[row]
        if rating != ERASED:
            span = profiles.spans[user]
            place = int64(span.length)
            while span.length < _FEW and place and profiles.times[span.start + place - 1] > time:
                place -= 1
            if place < span.length:
                move_cells(
                    profiles, span.start + place, span.start + place + 1, span.length - place
                )
            write_rating(rules, profiles, span.start + place, columns.item[row], rating, time)
            span.length += 1
            rater_counts[columns.item[row]] += 1


@step
def _is_in_order(times: Array, start: int, count: int) -> bool:
    for cell in range(start + 1, start + count):  # noqa: SIM110
        if times[cell] < times[cell - 1]:
            return False
    return True


@step
def _reorder(profiles: Rows, start: int, order: Array) -> None:
    """Follow each cycle of the order, with the first free cell as a spare."""
    spare = profiles.free[0]
    for first in range(len(order)):
        place = first
        if order[first] != first:
            move_cells(profiles, start + first, spare, 1)
        while order[place] != place:
            source, order[place] = order[place], place
            move_cells(profiles, spare if source == first else start + source, start + place, 1)
            place = source


@step
def _fill_raters(profiles: Rows, raters: Rows) -> None:
    for user in range(len(profiles.spans)):
        for cell in cells_of(profiles, user):
            prefetch(raters.spans, profiles.links[int64(cell) + 2 * _AHEAD].id)
            soon = raters.spans[profiles.links[int64(cell) + _AHEAD].id]
            prefetch(raters.links, soon.start + soon.length)
            span, level = raters.spans[profiles.links[cell].id], level_at(profiles, cell)
            write_link(raters, span.start + span.length, user, level, liking_at(profiles, cell))
            span.length += 1


@kernel
def _count_pairs(profiles: Rows) -> int:
    pairs = 0
    for span in profiles.spans:
        pairs += span.length * (span.length - 1) // 2
    return pairs


@kernel
def _square_sums(raters: Rows) -> Array:
    sums = np.zeros(len(raters.spans), np.int64)
    for item in range(len(sums)):
        for cell in cells_of(raters, item):
            sums[item] += level_at(raters, cell) ** 2
    return sums


@kernel
def _measure_items(box: Box) -> None:
    index = box.value
    rules, profiles, totals = index.rules, index.profiles, index.totals[0]
    for user in range(len(profiles.spans)):
        for cell in cells_of(profiles, user):
            soon = int64(profiles.links[min(int64(cell) + _AHEAD, len(profiles.links) - 1)].id)
            prefetch(index.items, soon)
            prefetch(index.warmths, soon * EPOCHS)
            number, time = int64(profiles.links[cell].id), profiles.times[cell]
            level, liking = level_at(profiles, cell), liking_at(profiles, cell)
            tally(rules, totals, index.items[number], level, liking, rating_at(profiles, cell), 1)
            totals.newest = max(totals.newest, time)
            if liking:
                add_heat(index, number, liking, time)
    # No times are held, no silence is known, and the total heat is of no epoch.
    totals.lacks_times, totals.silence_end, totals.epoch, totals.drift = True, math.inf, -1, 1.0
    refresh_heat(index)
    totals.swept_unit, totals.swept_ratio = totals.unit, totals.ratio
    for number in range(totals.items):
        item = index.items[number]
        measure(index, number)
        index.head.frozen_norms[number] = tail_norm(item) if item.norm else 1.0


@kernel
def _freeze_head_norms(box: Box) -> None:
    index = box.value
    head, members = index.head, index.totals[0].members
    for slot in range(members):
        item = index.items[head.members[slot]]
        pearson = index.rules.pearson
        head.frozen_norms[head.members[slot]] = (
            correlation_norm(head, index.items, members, slot) if pearson else item.norm
        )
        item.frozen_at = item.likers
        set_corrections(head, slot, item)


@kernel
def _fill_lists(box: Box, scratch: Scratch, start: int, stop: int) -> None:
    index = box.value
    head, totals, pearson = index.head, index.totals[0], index.rules.pearson
    for slot in range(start, stop):
        refill_head_list(head, totals.members, slot, max(slot - 1, start), scratch)
        if totals.liked_items > totals.members and not pearson:
            touched = walk_row(pearson, index.profiles, index.raters, scratch, head.members[slot])
            refill_tail_list(head, slot, scratch, touched)
            clear_row(scratch, touched)
