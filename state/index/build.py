"""Builds an index from all the ratings at once: at start, and when that beats event by event."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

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
from toprecs.state.index.heat import refresh_heat
from toprecs.state.index.levels import level_of
from toprecs.state.index.lists import MOVE, empty_lists
from toprecs.state.index.similarity import MOMENTS, clear_row, walk_row
from toprecs.state.index.table import head_levels, mirror, sum_pairs
from toprecs.state.index.update import ERASED, tally
from toprecs.state.index.upkeep import correlation_norm, measure
from toprecs.state.kernels.intrinsics import Box, boxed
from toprecs.state.kernels.jit import Array, kernel, step
from toprecs.state.kernels.rows import Rows, allocate, cells_of, write_cell
from toprecs.stream.progress import progress

# Deeper lists cost more to keep, and save reading whole rows, which cost more in a wider head.
LIST_DEPTH, _LEAST_DEPTH, _SLOTS_PER_ENTRY = 512, 192, 20
_LEAST_DESERVED = 1024  # slots
_CELLS_PER_RATING = 64  # Keeps the table in proportion to the data, however large the budget.
_BLOCK = 64  # slots that a thread takes at a time


class Columns(NamedTuple):
    """Ratings by user and item number, with no pair twice. A rating may be `ERASED`."""

    user: Array
    item: Array
    rating: Array
    time: Array


def head_capacity(rules: Rules, budget: int, items: int, ratings: int) -> int:
    """How many slots the budget allows and the data deserves."""
    per_pair, per_slot = 4 + 4 * MOMENTS * rules.pearson, 12 * LIST_DEPTH
    affordable = (math.sqrt(per_slot**2 + 4 * per_pair * budget) - per_slot) / (2 * per_pair)
    deserved = max(math.sqrt(_CELLS_PER_RATING * ratings), _LEAST_DESERVED)
    with_room_to_grow = items * 1.1 + 64
    return int(min(affordable, deserved, with_room_to_grow))


def scratch_for(rules: Rules, users: int, items: int) -> Scratch:
    sums = np.zeros((items, MOMENTS if rules.pearson else 1), np.int64)
    touched, entries = np.zeros(items + 1, np.uint32), np.zeros(items + 1, np.int64)
    changes = Changes(*np.zeros((len(Changes._fields), items + 1), np.int32))
    changes = changes._replace(norms=changes.norms.view(np.float32))
    row_entries, moves = np.zeros(items, np.int32), np.zeros(2 * items, MOVE)
    return Scratch(sums, touched, row_entries, entries, moves, changes, np.zeros(users, np.int32))


def build_rows(rules: Rules, columns: Columns, users: int, items: int) -> tuple[Rows, Rows]:
    """Profiles and raters."""
    profile_lengths, rater_counts = np.zeros(users, np.int64), np.zeros(items, np.int64)
    in_order = _count_rows(columns, profile_lengths, rater_counts)
    profiles, raters = allocate(profile_lengths), allocate(rater_counts)
    order = np.zeros(0, np.intp) if in_order else np.argsort(columns.time, kind="stable")
    _fill_rows(rules, columns, order, profiles, raters)
    return profiles, raters


def build_index(rules: Rules, profiles: Rows, raters: Rows, ids: Spellings, budget: int) -> Index:
    """Everything that follows from profiles and raters."""
    users, items = len(profiles.spans), len(raters.spans)
    lengths = raters.spans["length"]
    capacity = head_capacity(rules, budget, int(np.count_nonzero(lengths)), int(lengths.sum()))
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
    records, totals = np.zeros(items, ITEM), np.zeros(1, TOTALS)
    totals["items"] = items
    scratch = scratch_for(rules, users, items)
    exceeding, times = np.zeros(len(EDGES)), np.zeros(TIMES)
    index = Index(rules, profiles, raters, records, totals, exceeding, times, head, scratch, ids)
    box = boxed(index)
    _measure_items(box)

    # The most rated first, so that the pairs which logins read most share cache lines.
    count = min(capacity, int(totals["liked_items"][0]))
    members = np.argsort(-records["likers"], kind="stable")[:count]
    head.members[:count], head.slots[members], totals["members"] = members, np.arange(count), count
    if count:
        levels = head_levels(index, box)
        _in_parallel("pairs", count, lambda *slots: sum_pairs(box, levels, *slots))
        _in_parallel("pairs", count, lambda *slots: mirror(head.pair_values, *slots))
        _freeze_head_norms(box)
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
def _count_rows(columns: Columns, profile_lengths: Array, rater_counts: Array) -> bool:
    """Also says whether each user's rows are in time order."""
    latest, in_order = np.zeros(len(profile_lengths)), True
    for row in range(len(columns.user)):
        user, time = columns.user[row], columns.time[row]
        profile_lengths[user] += 1
        rater_counts[columns.item[row]] += 1
        in_order &= time >= latest[user]
        latest[user] = time
    return in_order


@kernel
def _fill_rows(rules: Rules, columns: Columns, order: Array, profiles: Rows, raters: Rows) -> None:
    _fill_profiles(rules, columns, order, profiles)
    _fill_raters(profiles, raters)


@step
def _fill_profiles(rules: Rules, columns: Columns, order: Array, profiles: Rows) -> None:
    """An empty `order` takes the rows as they come."""
    for at in range(len(columns.user)):
        row = order[at] if len(order) else at
        span, rating = profiles.spans[columns.user[row]], columns.rating[row]
        cell, level = span.start + span.length, level_of(rules, rating)
        write_cell(profiles, cell, columns.item[row], level, rating, columns.time[row])
        span.length += rating != ERASED


@step
def _fill_raters(profiles: Rows, raters: Rows) -> None:
    """In the users' order, so that a walk over an item's raters reads memory in one direction."""
    for user in range(len(profiles.spans)):
        for source in cells_of(profiles, user):
            link, fact = profiles.links[source], profiles.facts[source]
            span = raters.spans[link.id]
            write_cell(raters, span.start + span.length, user, link.level, fact.rating, fact.time)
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
