"""Naive-2 and the two classic threshold algorithms, which read fully sorted neighbour lists.

Each keeps the neighbours seen so far for every candidate, and a *cap* that no unseen one exceeds.
"""

import math
from typing import NamedTuple

import numpy as np

from toprecs.state.index.arrays import TAIL, Index, Scratch, has_tail
from toprecs.state.index.build import scratch_for
from toprecs.state.index.similarity import clear_row, correlation, pair_of, walk_row
from toprecs.state.kernels.intrinsics import Box
from toprecs.state.kernels.jit import Array, inline_step, kernel, step
from toprecs.state.kernels.selection import pack, partition, value_of
from toprecs.stream.errors import InvalidInput
from toprecs.stream.progress import progress
from toprecs.topk.co_raters import walk_tail
from toprecs.topk.explore import explore
from toprecs.topk.login import begin, end, is_open
from toprecs.topk.nearest import keep_nearest
from toprecs.topk.score import boost_of
from toprecs.topk.workspace import Workspace

_NAIVE_2, _CLASSIC_RATED, _CLASSIC_CANDIDATES = range(3)
SORTED_ACCESS = {
    "naive-2": _NAIVE_2,
    "classic-rated": _CLASSIC_RATED,
    "classic-candidates": _CLASSIC_CANDIDATES,
}
_BYTES_PER_ENTRY = 24  # while the lists are joined
_LEAST_BUDGET = 2**26
_LEAST_READ = 16  # entries of each list between checks; later, a quarter of those read so far
_FLOAT32_LEAST = 1e-37  # A lower bound near it may have been rounded up by any share of itself.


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
    lowers: Array  # keys of those, by lower bound


def sort_lists(index: Index, box: Box, budget: int) -> SortedLists:
    items = int(index.totals["items"][0])
    scratch = scratch_for(index.rules, items)
    neighbours, similarities = np.zeros(items, np.int32), np.zeros(items)
    rows, entries = [], 0
    with progress("sorting lists", items, "items") as bar:
        for item in range(items):
            size = _row(box, scratch, item, neighbours, similarities)
            order = np.argsort(-similarities[:size])
            rows.append((neighbours[order], similarities[order]))
            entries += size
            if _BYTES_PER_ENTRY * entries > max(budget, _LEAST_BUDGET):
                raise InvalidInput(
                    "this algorithm sorts every pair of items, which the `memory` setting does "
                    "not allow here; raise it, or use two-phase or naive-1"
                )
            bar.update()
    starts = np.cumsum([0, *(len(row) for row, _ in rows)])
    return SortedLists(starts, *map(np.concatenate, zip(*rows, strict=True)))


def nothing_seen(items: int, neighbours: int) -> Seen:
    shape = items, neighbours + 1
    sizes, depths, alive, lowers = np.zeros((4, items), np.int64)
    values, positions = np.zeros(shape), np.zeros(shape, np.uint32)
    return Seen(values, positions, sizes, depths, np.zeros(items), alive, lowers)


@kernel
def _row(box: Box, scratch: Scratch, item: int, neighbours: Array, similarities: Array) -> int:
    """Write out the neighbours of an item in any order, and count them."""
    index = box.value
    rules, head, members = index.rules, index.head, index.totals[0].members
    slot, size = head.slots[item], 0
    if slot != TAIL and not has_tail(index):
        for other in range(members):
            value = float(head.pair_values[slot, other])
            if value and rules.pearson:
                value = correlation(head.moments, pair_of(slot, other), rules.shrinkage)
            neighbours[size], similarities[size] = head.members[other], value
            size += value > 0
    else:
        touched = walk_row(rules.pearson, index.profiles, index.raters, scratch, item)
        for other in scratch.touched[:touched]:
            value = float(scratch.sums[other, 0])
            if rules.pearson:
                value = correlation(scratch.sums, other, rules.shrinkage)
            neighbours[size], similarities[size] = other, value
            size += value > 0
        clear_row(scratch, touched)
    for at in range(0 if rules.pearson else size):
        similarities[at] *= index.items[item].norm * index.items[neighbours[at]].norm
    return size


@inline_step
def _frontier(lists: SortedLists, item: int, depth: int) -> float:
    place = lists.starts[item] + depth
    return float(lists.similarities[place]) if place < lists.starts[item + 1] else 0.0


@inline_step
def _see(
    index: Index, work: Workspace, seen: Seen, item: int, position: int, similarity: float
) -> None:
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
    work: Workspace,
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
        position = work.profile.positions[lists.neighbours[start + depth]]
        if position > 0:
            _see(index, work, seen, item, position - 1, lists.similarities[start + depth])
        depth += 1
    work.effort[0].entries_read += depth - seen.depths[item]
    seen.depths[item] = depth
    return heaviest * _frontier(lists, item, depth)


@step
def _read_rated(
    index: Index, work: Workspace, lists: SortedLists, seen: Seen, depth: int, entries: int
) -> float:
    """Read on in every rated item's list, and return the cap for all candidates."""
    cap = 0.0
    for position in range(work.profile.state[0].size):
        item = work.profile.items[position]
        start = lists.starts[item] + depth
        for place in range(start, min(start + entries, lists.starts[item + 1])):
            _see(index, work, seen, lists.neighbours[place], position, lists.similarities[place])
            work.effort[0].entries_read += 1
        cap = max(cap, work.profile.weights[position] * _frontier(lists, item, depth + entries))
    return cap


@step
def _bounds(
    index: Index, work: Workspace, seen: Seen, item: int, cap: float
) -> tuple[float, float]:
    """The least and the most that a candidate can score; 0 stands for no score."""
    scoring, low = work.scoring[0], index.rules.low
    total = confirmed = shortfall = 0.0
    unknown = seen.values.shape[1] - 1
    for at in range(seen.sizes[item]):
        value = seen.values[item, at]
        total += value
        if value > cap:
            confirmed, unknown = confirmed + value, unknown - 1
            rating = work.profile.ratings[seen.positions[item, at]]
            shortfall += value * (scoring.top_rating - rating)
    at_most = confirmed + unknown * cap
    if not scoring.averaged:
        boost = 1.0 if index.rules.pearson else boost_of(index, work, item) / index.items[item].norm
        return total * boost, at_most * boost
    if at_most == 0:
        return 0.0, 0.0
    best = scoring.top_rating + scoring.shift - shortfall / at_most
    return best - unknown * cap * (scoring.top_rating - low) / at_most if total else 0.0, best


@kernel
def read_sorted(
    index_box: Box, work_box: Box, user: int, mode: int, k: int, allowed: Array, excluded: Array,
    repeats: bool, algorithm: int, lists: SortedLists, seen: Seen,
) -> int:  # fmt: skip
    """The top k by sorted access, until k lower bounds beat every other upper bound."""
    index, work = index_box.value, work_box.value
    begin(index, work, user, mode, k, allowed, excluded, repeats)
    queue, margin, alive, heaviest = work.candidates.queue, work.scoring[0].margin, 0, 0.0
    for position in range(work.profile.state[0].size):
        heaviest = max(heaviest, work.profile.weights[position])
    for item in range(index.totals[0].items):
        seen.alive[alive] = item
        alive += index.items[item].likers > 0 and is_open(work, allowed, item)

    depth, cap, undecided = 0, math.inf, True
    while undecided:
        entries = len(lists.starts) if algorithm == _NAIVE_2 else _LEAST_READ + depth // 4
        if algorithm == _CLASSIC_RATED:
            cap = _read_rated(index, work, lists, seen, depth, entries)
        depth, undecided = depth + entries, False
        for at in range(alive):
            item = seen.alive[at]
            if algorithm != _CLASSIC_RATED:
                cap = _read_own(index, work, lists, seen, item, entries, heaviest)
            lower, seen.uppers[item] = _bounds(index, work, seen, item, cap)
            seen.lowers[at] = pack(lower, item)
            undecided |= not _is_complete(seen, item, cap)
        partition(seen.lowers, 0, alive, k - 1)
        kth_lower, kept = value_of(seen.lowers[k - 1]) if alive >= k else 0.0, 0
        for item in seen.alive[:alive]:
            seen.alive[kept] = item
            kept += (
                seen.uppers[item] > 0 and seen.uppers[item] * margin + _FLOAT32_LEAST >= kth_lower
            )
        alive = kept
        undecided &= alive > k

    for at in range(alive):
        queue[at] = pack(seen.uppers[seen.alive[at]] * margin, seen.alive[at])
    walk_tail(index, work, allowed)
    explore(index, work, alive)
    return end(index, work, user, excluded)
