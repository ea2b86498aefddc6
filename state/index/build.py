"""Builds an index from all the ratings at once: at start, and when that beats event by event."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numba import int32, uint32, uint64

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
from toprecs.state.index.heat import refresh_heat
from toprecs.state.index.levels import levels
from toprecs.state.index.lists import MOVE, empty_lists
from toprecs.state.index.similarity import (
    MOMENTS,
    add_moments,
    clear_row,
    pair_of,
    pair_value,
    walk_row,
)
from toprecs.state.index.update import ERASED, tally
from toprecs.state.index.upkeep import (
    correlation_norm,
    measure,
    refill_head_list,
    refill_tail_list,
    set_corrections,
    tail_norm,
)
from toprecs.state.kernels.intrinsics import Box, boxed
from toprecs.state.kernels.jit import Array, kernel
from toprecs.state.kernels.rows import Rows, allocate, cells_of, copy_cell, write_cell
from toprecs.stream.progress import progress

LIST_DEPTH = 512  # at most
_CELLS_PER_RATING = 64  # Keeps the table in proportion to the data, however large the budget.
_BLOCK = 64  # slots that a thread takes at a time


class Columns(NamedTuple):
    """Ratings by user and item number, in order of arrival."""

    user: Array
    item: Array
    rating: Array
    time: Array


class Triangle(NamedTuple):
    """User u's head ratings as `slot << 32 | level`, from `starts[u]` on, in rising order."""

    starts: Array
    cells: Array


def head_capacity(rules: Rules, budget: int, items: int, ratings: int) -> int:
    """How many slots the budget allows and the data deserves."""
    per_pair, per_slot = 4 + 4 * MOMENTS * rules.pearson, 12 * LIST_DEPTH
    affordable = (math.sqrt(per_slot**2 + 4 * per_pair * budget) - per_slot) / (2 * per_pair)
    deserved = max(math.sqrt(_CELLS_PER_RATING * ratings), 1024)
    return int(min(affordable, deserved, items * 1.1 + 64))


def scratch_for(rules: Rules, users: int, items: int) -> Scratch:
    sums = np.zeros((items, MOMENTS if rules.pearson else 1), np.int64)
    touched, keys = np.zeros(items + 1, np.uint32), np.zeros(items + 1, np.int64)
    others, olds, news, scales, floors, flags = np.zeros((6, items), np.int32)
    changes = Changes(others, olds, news, scales.view(np.float32), floors, flags)
    moves = np.zeros(2 * items, MOVE)
    return Scratch(sums, touched, keys, moves, changes, np.zeros(users, np.int32))


def build_rows(rules: Rules, columns: Columns, users: int, items: int) -> tuple[Rows, Rows]:
    """Profiles and raters, with only the latest of a user's rows for an item."""
    profiles = allocate(np.bincount(columns.user, minlength=users))
    raters = allocate(np.bincount(columns.item, minlength=items))
    order = np.argsort(columns.time, kind="stable")
    scale = rules.low, rules.high
    for start in range(0, len(order), 2**16):
        user, item, rating, time = (column[order[start : start + 2**16]] for column in columns)
        _append_rows(profiles, user, item, levels(rating, scale, rules.pearson), rating, time)
    _keep_latest(profiles, raters, np.zeros(items, np.int64))
    return profiles, raters


def build_index(rules: Rules, profiles: Rows, raters: Rows, ids: Spellings, budget: int) -> Index:
    """Everything that follows from profiles and raters."""
    users, items = len(profiles.spans), len(raters.spans)
    lengths = raters.spans["length"]
    capacity = head_capacity(rules, budget, int(np.count_nonzero(lengths)), int(lengths.sum()))
    # Deeper lists cost more to keep, and save reading whole rows, which cost more in a wider head.
    depth = min(max(capacity // 20, 192), LIST_DEPTH)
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
    records, totals = np.zeros(items, ITEM), np.zeros(1, TOTALS)
    totals["items"] = items
    totals["tombstones"] = profiles.spans["unrates"].sum()
    scratch = scratch_for(rules, users, items)
    exceeding, times = np.zeros(len(EDGES)), np.zeros(TIMES)
    index = Index(rules, profiles, raters, records, totals, exceeding, times, head, scratch, ids)
    box = boxed(index)
    _measure_items(box)

    # The most rated first, so that the pairs which logins read most share cache lines.
    count = min(capacity, int(totals["supported"][0]))
    members = np.argsort(-records["supporters"], kind="stable")[:count]
    head.members[:count], head.slots[members], totals["members"] = members, np.arange(count), count
    if count:
        starts = profiles.spans["start"].copy()
        triangle = Triangle(starts, np.zeros(int(profiles.end[0]), np.int64))
        _fill_triangle(box, triangle, starts.copy())
        _in_parallel("pairs", count, lambda *slots: _sum_pairs(box, triangle, *slots))
        _in_parallel("pairs", count, lambda *slots: _mirror(head.pair_values, *slots))
        _scale_head(box)
        _in_parallel(
            "neighbours",
            count,
            lambda *slots: _fill_lists(box, scratch_for(rules, 0, items), *slots),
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
def _append_rows(
    profiles: Rows, users: Array, items: Array, levels: Array, ratings: Array, times: Array
) -> None:
    for row in range(len(users)):
        span = profiles.spans[users[row]]
        cell = span.start + span.length
        write_cell(profiles, cell, items[row], levels[row], ratings[row], times[row])
        span.length += 1


@kernel
def _keep_latest(profiles: Rows, raters: Rows, latest: Array) -> None:
    for user in range(len(profiles.spans)):
        span = profiles.spans[user]
        start, stop = span.start, span.start + span.length
        for cell in range(start, stop):
            latest[profiles.links[cell].id] = cell
        span.length = 0
        for cell in range(start, stop):
            link, fact = profiles.links[cell], profiles.facts[cell]
            if latest[link.id] == cell and fact.rating != ERASED:
                if math.isnan(fact.rating):
                    span.unrates += 1
                else:
                    rated = raters.spans[link.id]
                    write_cell(
                        raters, rated.start + rated.length, user, link.level, fact.rating, fact.time
                    )
                    rated.length += 1
                copy_cell(profiles, cell, start + span.length)
                span.length += 1


@kernel
def _measure_items(box: Box) -> None:
    index = box.value
    rules, raters, totals = index.rules, index.raters, index.totals[0]
    for number in range(totals.items):
        item = index.items[number]
        for cell in cells_of(raters, number):
            tally(rules, raters, totals, item, cell, 1)
    # With no times held, and a silence that everything follows, all heat is worked out anew.
    totals.lacks_times, totals.silence_end, totals.drift = True, -math.inf, 1.0
    refresh_heat(index)
    totals.swept_unit, totals.swept_ratio = totals.unit, totals.ratio
    for number in range(totals.items):
        item = index.items[number]
        measure(index, number)
        index.head.frozen_norms[number] = tail_norm(item) if item.norm else 1.0


@kernel
def _fill_triangle(box: Box, triangle: Triangle, ends: Array) -> None:
    index = box.value
    for slot in range(index.totals[0].members):
        for cell in cells_of(index.raters, index.head.members[slot]):
            rater = index.raters.links[cell]
            if rater.level:
                triangle.cells[ends[rater.id]] = slot << 32 | rater.level
                ends[rater.id] += 1


@kernel
def _sum_pairs(box: Box, triangle: Triangle, start: int, stop: int) -> None:
    """Fill these slots' rows, up to the diagonal."""
    index = box.value
    head, cells = index.head, triangle.cells
    for slot in range(start, stop):
        row, first_pair = head.pair_values[slot], pair_of(slot, 0)
        for cell in cells_of(index.raters, head.members[slot]):
            rater = index.raters.links[cell]
            level, at = rater.level, uint64(triangle.starts[rater.id])
            # The rater's cell for this very slot ends the loop.
            while level and cells[at] < slot << 32:
                other, other_level = uint32(cells[at] >> 32), int32(cells[at])
                if index.rules.pearson:
                    add_moments(head.moments, first_pair + other, level, other_level, 1)
                else:
                    row[other] += level * other_level
                at += uint64(1)
        for lower in range(slot if index.rules.pearson else 0):
            row[lower] = pair_value(index.rules, head.moments, first_pair + lower)


@kernel
def _mirror(pair_values: Array, start: int, stop: int) -> None:
    for other in range(stop):
        for slot in range(max(start, other + 1), stop):
            pair_values[other, slot] = pair_values[slot, other]


@kernel
def _scale_head(box: Box) -> None:
    index = box.value
    head, members = index.head, index.totals[0].members
    for slot in range(members):
        item = index.items[head.members[slot]]
        pearson = index.rules.pearson
        head.frozen_norms[head.members[slot]] = (
            correlation_norm(head, index.items, members, slot) if pearson else item.norm
        )
        item.frozen_at = item.supporters
        set_corrections(head, slot, item)


@kernel
def _fill_lists(box: Box, scratch: Scratch, start: int, stop: int) -> None:
    index = box.value
    head, totals, pearson = index.head, index.totals[0], index.rules.pearson
    for slot in range(start, stop):
        refill_head_list(head, totals.members, slot, scratch.keys)
        if totals.supported > totals.members and not pearson:
            touched = walk_row(pearson, index.profiles, index.raters, scratch, head.members[slot])
            refill_tail_list(head, slot, scratch, touched)
            clear_row(scratch, touched)
