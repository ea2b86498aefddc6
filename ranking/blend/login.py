"""A login's kernels, after `read_profile`: gather the candidates, and then rank them."""

import numpy as np
from numba import int64, uint32

from toprecs.ranking.blend.candidates import choose
from toprecs.ranking.blend.likeness import find_alike
from toprecs.ranking.blend.network import score
from toprecs.ranking.blend.reasons import (
    BESIDE,
    CONTENT,
    DISTANT,
    GIVEN,
    NEIGHBOURS,
    OWN,
    POPULAR,
    VERBS,
    WALK,
)
from toprecs.ranking.blend.signals import write_signals
from toprecs.ranking.blend.walk import AFTER_MATCH, BEFORE_MATCH, OVERALL, walk
from toprecs.ranking.blend.workspace import Workspace, place_in, ranking_key, slot_for
from toprecs.state.kernels.intrinsics import Box
from toprecs.state.kernels.jit import Array, Record, kernel, step
from toprecs.state.kernels.selection import partition, sort_descending


@kernel
def gather(
    timeline: Box, terms: Box, space: Box, neighbours: Array, neighbour_scores: Array,
    given: Array, allowed: Array, excluded: Array, repeats: bool,
) -> None:  # fmt: skip
    """Find the candidates, among them the `given` items, and write their signals.

    An item's signals do not depend on which others are candidates.
    """
    arrays, content, work = timeline.value, terms.value, space.value
    run = work.run[0]
    walk(arrays, work)
    run.best_walk = run.best_neighbour = 1e-9
    for slot in range(run.owned + 1, run.slots + 1):
        run.best_walk = max(run.best_walk, work.credits[slot, OVERALL])
    find_alike(content, work)
    for at in range(len(neighbours)):
        found = work.slots[slot_for(work, uint32(neighbours[at]))]
        found.neighbour_rank, found.neighbour_score = at + 1, neighbour_scores[at]
        run.best_neighbour = max(run.best_neighbour, found.neighbour_score)
    for item in excluded:
        work.slots[slot_for(work, uint32(item))].closed = True
    choose(arrays, content, work, neighbours, given, allowed, repeats)
    write_signals(arrays, content, work)


@step
def _explain(work: Workspace, slot: int, hit: Record, because: Array, hidden: Array) -> None:
    """Name up to three of the user's items that led to a hit, the latest first."""
    found, named = work.slots[slot], 0
    source, verb = int64(found.source), int64(found.verb)
    hit.first = hit.second = hit.third = -1
    if found.owned:
        source, hit.first = OWN, found.item
        verb = int64(work.owned[slot if slot <= work.run[0].owned else 0].verb)
    elif found.source == NEIGHBOURS:
        row = found.neighbour_rank - 1
        hit.first, hit.second, hit.third = because[row, 0], because[row, 1], because[row, 2]
    elif source != POPULAR and source != GIVEN:
        seeds = found.alike if found.source == CONTENT else found.voters
        for seed in range(work.run[0].seeds):
            item = work.seeds[seed].item
            if seeds >> seed & 1 and not hidden[seed]:
                if named == 0:
                    hit.first = item
                elif named == 1:
                    hit.second = item
                elif named == 2:
                    hit.third = item
                named += 1
    if source == WALK and named == 0:
        source = DISTANT
    elif source == WALK and work.credits[slot, BEFORE_MATCH] > work.credits[slot, AFTER_MATCH]:
        source = BESIDE
    hit.reason = source * len(VERBS) + verb


@kernel
def rank(space: Box, weights: Array, count: int, because: Array, hidden: Array) -> int:
    """Write the best `count` candidates to `hits`, and say how many there are.

    A score is the candidate's share of the softmax. `because` is that of probe and explore, and
    `hidden` says which seeds may not be named.
    """
    work = space.value
    size, scores, keys = work.run[0].candidates, work.scores, work.keys
    score(work, weights)
    best, total = -np.inf, 0.0
    for at in range(size):
        best = max(best, scores[at])
    for at in range(size):
        scores[at] = np.exp(max(scores[at] - best, -80.0))
        keys[at] = ranking_key(scores[at], at)
        total += scores[at]
    count = min(count, size)
    partition(keys, 0, size, count)
    sort_descending(keys, count)
    for place in range(count):
        at, hit = place_in(keys[place]), work.hits[place]
        slot = int64(work.candidates[at])
        hit.score, hit.item = scores[at] / total, work.slots[slot].item
        _explain(work, slot, hit, because, hidden)
    return int(count)


@kernel
def rank_of(space: Box, weights: Array, item: int) -> tuple[int, int]:
    """How many candidates beat an item: of those new to the user, and of all. -1 if it is none."""
    work = space.value
    target = -1
    for at in range(work.run[0].candidates):
        target = at if work.slots[work.candidates[at]].item == item else target
    if target < 0:
        return -1, -1
    score(work, weights)
    among_all = among_new = 0
    for at in range(work.run[0].candidates):
        if (work.scores[at], -at) > (work.scores[target], -target):
            among_all += 1
            among_new += not work.slots[work.candidates[at]].owned
    return among_new, among_all
