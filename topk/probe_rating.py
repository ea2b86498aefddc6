"""Two-phase probe for the `rating` objective, whose score is a weighted mean of ratings.

Phase 1 reads each rated item's list down to a threshold. A candidate that got at most N entries
has exactly those as its nearest neighbours, and the rest can at best carry the user's top rating
at the threshold's weight. Phase 2 rescans the profile for those whom that bound leaves a chance.
"""

import numpy as np

from toprecs.state.index import TAIL, Index
from toprecs.state.jit import Array, fast_step, inline_step, kernel, step
from toprecs.state.keys import number_of, value_of
from toprecs.state.machine import Box
from toprecs.topk.explore import as_bound, end, explore, finish, is_open
from toprecs.topk.probe import collect
from toprecs.topk.walk import walk_tail
from toprecs.topk.work import Work, begin


@inline_step
def _confirm(
    counts: Array, weights: Array, deficits: Array, slot: int, strength: int, scale: float,
    deficit: float, threshold: float,
) -> None:  # fmt: skip
    value, zero, one = np.float32(strength), np.float32(0), np.float32(1)
    confirmed = value * scale > threshold
    counts[slot] += one if confirmed else zero
    weights[slot] += value if confirmed else zero
    deficits[slot] += (value - one) * deficit if confirmed else zero  # Strengths round up.


@fast_step
def _probe(index: Index, work: Work, threshold: float) -> None:
    run, head, members = work.run[0], index.head, index.totals[0].members
    counts, weights, deficits, scales = work.sums[0], work.sums[1], work.sums[2], head.scales
    for slot in range(members):
        counts[slot] = weights[slot] = deficits[slot] = 0
    for position in range(run.heads):
        slot, deficit = work.profile.slots[position], np.float32(work.profile.deficits[position])
        row, extent = head.strengths[slot], head.near.extents[slot]
        if value_of(extent.floor) > threshold:
            for other in range(members):
                _confirm(
                    counts, weights, deficits, other, row[other], scales[other], deficit, threshold
                )  # type: ignore[arg-type]
            run.entries_read += members
            run.rows_read += 1
            continue
        for entry in head.near.entries[slot, : extent.length]:
            if value_of(entry) <= threshold:
                break
            other = number_of(entry)
            _confirm(
                counts, weights, deficits, other, row[other], scales[other], deficit, threshold
            )  # type: ignore[arg-type]
            run.entries_read += 1


@step
def _bound(index: Index, work: Work, threshold: float) -> None:
    """Replace each candidate's deficit by the bound on its score."""
    run, head = work.run[0], index.head
    counts, weights, deficits = work.sums[0], work.sums[1], work.sums[2]
    wanted = min(index.rules.neighbours, run.positions)
    best = as_bound(index.rules.low, run, run.top_rating)
    for slot in range(index.totals[0].members):
        weight = weights[slot] + (wanted - counts[slot]) * threshold / head.scales[slot]
        known = counts[slot] <= wanted and weight > 0
        known &= work.walk.marks[head.members[slot]].chain == 0
        least_deficit = deficits[slot] / (weight * run.margin) if known else 0.0
        deficits[slot] = (best - least_deficit) * (1 + 1e-6) * work.open[slot]


@kernel
def two_phase_rating(
    index_box: Box, work_box: Box, user: int, mode: int, k: int, allowed: Array, excluded: Array,
    threshold: float,
) -> int:  # fmt: skip
    """The top k by predicted rating."""
    index, work = index_box.value, work_box.value
    begin(index, work, user, mode, k, allowed, excluded)
    head, totals = index.head, index.totals[0]
    work.run[0].threshold = work.run[0].cut = cut = np.float32(threshold)
    walk_tail(index, work)
    _probe(index, work, cut)  # type: ignore[arg-type]
    _bound(index, work, cut)  # type: ignore[arg-type]
    explore(index, work, collect(work, head.members, totals.members, work.sums[2]))
    # One weak neighbour can put a rare item on top, so no bound rules out the tail's.
    for item in range(totals.items if totals.members == len(head.members) else 0):
        correlates = head.slots[item] == TAIL and index.items[item].supporters > 1
        if correlates and is_open(work, allowed, item):
            finish(index, work, item, np.bool_(True))  # type: ignore[arg-type]
    return end(index, work, user, excluded)
