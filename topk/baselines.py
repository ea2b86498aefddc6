"""Naive-2 and the two classic threshold algorithms, which read fully sorted neighbour lists.

Each keeps the neighbours seen so far for every candidate, and a *cap* that no unseen one exceeds.
"""

import math
from typing import NamedTuple

import numpy as np

from toprecs.state.index.arrays import TAIL, Index, has_tail
from toprecs.state.index.similarity import PEARSON_UNIT, clear_row, correlation, pair_of, walk_row
from toprecs.state.kernels.intrinsics import Box
from toprecs.state.kernels.jit import Array, inline_step, kernel, step
from toprecs.state.kernels.selection import pack, partition, value_of
from toprecs.stream.errors import InvalidInput
from toprecs.stream.progress import progress
from toprecs.topk.explore import as_bound, boost_of, end, explore, is_open
from toprecs.topk.nearest import keep_nearest
from toprecs.topk.walk import walk_tail
from toprecs.topk.work import Work, begin

NAIVE_2, CLASSIC_RATED, CLASSIC_CANDIDATES = range(3)


class SortedLists(NamedTuple):
    """Item i's neighbours, most similar first, lie from `starts[i]` to `starts[i + 1]`."""

    starts: Array
    neighbours: Array
    similarities: Array


class Seen(NamedTuple):
    """By candidate: its nearest neighbours so far, and how far its own list has been read."""

    values: Array
    positions: Array
    sizes: Array
    depths: Array
    uppers: Array
    alive: Array  # the candidates that can still make the list


def sorted_lists(box: Box, items: int, budget: int) -> SortedLists:
    neighbours, similarities = np.zeros(items, np.int32), np.zeros(items)
    rows, entries = [], 0
    with progress("sorting lists", items, "items") as bar:
        for item in range(items):
            size = _row(box, item, neighbours, similarities)
            order = np.argsort(-similarities[:size])
            rows.append((neighbours[order], similarities[order]))
            entries += size
            if 24 * entries > max(budget, 2**26):
                raise InvalidInput(
                    "this algorithm sorts every pair of items, which the `memory` setting does "
                    "not allow here; raise it, or use two-phase or naive-1"
                )
            bar.update()
    starts = np.cumsum([0, *(len(row) for row, _ in rows)])
    return SortedLists(starts, *map(np.concatenate, zip(*rows, strict=True)))


def nothing_seen(items: int, neighbours: int) -> Seen:
    shape = items, neighbours + 1
    sizes, depths, alive = (np.zeros(items, np.int64) for _ in range(3))
    return Seen(np.zeros(shape), np.zeros(shape, np.uint32), sizes, depths, np.zeros(items), alive)


@kernel
def _row(box: Box, item: int, neighbours: Array, similarities: Array) -> int:
    """Write out the neighbours of an item in any order, and count them."""
    index = box.value
    rules, head, scratch, members = index.rules, index.head, index.scratch, index.totals[0].members
    slot, size = head.slots[item], 0
    if slot != TAIL and not has_tail(index):
        for other in range(members):
            strength = float(head.strengths[slot, other])
            if strength and rules.pearson:
                strength = correlation(head.moments, pair_of(slot, other), rules.shrinkage)
            neighbours[size], similarities[size] = head.members[other], strength
            size += strength > 0
    else:
        touched = walk_row(rules.pearson, index.profiles, index.raters, scratch, item)
        for other in scratch.touched[:touched]:
            strength = float(scratch.sums[other, 0])
            if rules.pearson:
                strength = correlation(scratch.sums, other, rules.shrinkage)
            neighbours[size], similarities[size] = other, strength
            size += strength > 0
        clear_row(scratch, touched)
    for at in range(0 if rules.pearson else size):
        similarities[at] *= index.items[item].norm * index.items[neighbours[at]].norm
    return size


@inline_step
def _frontier(lists: SortedLists, item: int, depth: int) -> float:
    place = lists.starts[item] + depth
    return float(lists.similarities[place]) if place < lists.starts[item + 1] else 0.0


@inline_step
def _see(index: Index, work: Work, seen: Seen, item: int, position: int, similarity: float) -> None:
    value, size, limit = (
        work.profile.weights[position] * similarity,
        seen.sizes[item],
        seen.values.shape[1] - 1,
    )
    if size < limit or value >= seen.values[item, size - 1]:
        seen.sizes[item] = keep_nearest(
            index.spellings, work.profile.items, seen.values[item], seen.positions[item], size,
            limit, value, position,
        )  # fmt: skip


@inline_step
def _is_complete(seen: Seen, item: int, cap: float) -> bool:
    limit = seen.values.shape[1] - 1
    return bool(cap == 0 or (seen.sizes[item] == limit and seen.values[item, limit - 1] > cap))


@step
def _read_own(
    index: Index,
    work: Work,
    lists: SortedLists,
    seen: Seen,
    item: int,
    entries: int,
    heaviest: float,
) -> float:
    """Read on in a candidate's own list, unless it is complete, and return its cap."""
    depth, start = seen.depths[item], lists.starts[item]
    stop = min(depth + entries, lists.starts[item + 1] - start)
    while depth < stop and not _is_complete(
        seen, item, heaviest * lists.similarities[start + depth]
    ):
        position = work.walk.positions[lists.neighbours[start + depth]]
        if position > 0:
            _see(index, work, seen, item, position - 1, lists.similarities[start + depth])
        depth += 1
    work.run[0].entries_read += depth - seen.depths[item]
    seen.depths[item] = depth
    return heaviest * _frontier(lists, item, depth)


@step
def _read_rated(
    index: Index, work: Work, lists: SortedLists, seen: Seen, depth: int, entries: int
) -> float:
    """Read on in every rated item's list, and return the cap for all candidates."""
    cap = 0.0
    for position in range(work.run[0].positions):
        item = work.profile.items[position]
        start = lists.starts[item] + depth
        for place in range(start, min(start + entries, lists.starts[item + 1])):
            _see(index, work, seen, lists.neighbours[place], position, lists.similarities[place])
            work.run[0].entries_read += 1
        cap = max(cap, work.profile.weights[position] * _frontier(lists, item, depth + entries))
    return cap


@step
def _bounds(index: Index, work: Work, seen: Seen, item: int, cap: float) -> tuple[float, float]:
    """The least and the most that a candidate can score; 0 stands for no score."""
    run, low = work.run[0], index.rules.low
    total = confirmed = deficit = 0.0
    unknown = seen.values.shape[1] - 1
    for at in range(seen.sizes[item]):
        value = seen.values[item, at]
        total += value
        if value > cap:
            confirmed, unknown = confirmed + value, unknown - 1
            deficit += value * work.profile.deficits[seen.positions[item, at]]
    at_most = confirmed + unknown * cap
    if not run.averaged:
        unit = PEARSON_UNIT if index.rules.pearson else 1 / index.items[item].norm
        boost = boost_of(index, run, item) * unit
        return total * boost, at_most * boost
    if at_most == 0:
        return 0.0, 0.0
    best = as_bound(low, run, run.top_rating) - deficit / at_most
    return best - unknown * cap * (run.top_rating - low) / at_most if total else 0.0, best


@kernel
def read_sorted(
    index_box: Box, work_box: Box, user: int, mode: int, k: int, allowed: Array, excluded: Array,
    algorithm: int, lists: SortedLists, seen: Seen,
) -> int:  # fmt: skip
    """The top k by sorted access, until k lower bounds beat every other upper bound."""
    index, work = index_box.value, work_box.value
    begin(index, work, user, mode, k, allowed, excluded)
    run, keys, alive, heaviest = work.run[0], work.keys, 0, 0.0
    for position in range(run.positions):
        heaviest = max(heaviest, work.profile.weights[position])
    for item in range(index.totals[0].items):
        seen.alive[alive] = item
        alive += index.items[item].supporters > 0 and is_open(work, allowed, item)

    depth, cap, undecided = 0, math.inf, True
    while undecided:
        entries = len(lists.starts) if algorithm == NAIVE_2 else 16 + depth // 4
        if algorithm == CLASSIC_RATED:
            cap = _read_rated(index, work, lists, seen, depth, entries)
        depth, undecided = depth + entries, False
        for at in range(alive):
            item = seen.alive[at]
            if algorithm != CLASSIC_RATED:
                cap = _read_own(index, work, lists, seen, item, entries, heaviest)
            lower, seen.uppers[item] = _bounds(index, work, seen, item, cap)
            keys[at] = pack(lower, item)
            undecided |= not _is_complete(seen, item, cap)
        partition(keys, 0, alive, k - 1)
        bar, kept = value_of(keys[k - 1]) if alive >= k else 0.0, 0
        for item in seen.alive[:alive]:
            seen.alive[kept] = item
            kept += seen.uppers[item] > 0 and seen.uppers[item] * run.margin + 1e-37 >= bar
        alive = kept
        undecided &= alive > k

    for at in range(alive):
        keys[at] = pack(seen.uppers[seen.alive[at]] * run.margin, seen.alive[at])
    walk_tail(index, work)
    explore(index, work, alive)
    return end(index, work, user, excluded)
