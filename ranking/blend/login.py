"""A login's kernels: `begin` it, and after probe and explore `gather` and rank the candidates.

They are few, since each call must win the GIL back from other threads.
"""

import numpy as np
from numba import int64, uint32

from toprecs.ranking.blend.candidates import choose
from toprecs.ranking.blend.likeness import find_alike
from toprecs.ranking.blend.network import score
from toprecs.ranking.blend.profile import LIGHTEST, read_profile
from toprecs.ranking.blend.reasons import (
    BESIDE,
    CARTED,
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
from toprecs.state.kernels.brief import brief_kernel
from toprecs.state.kernels.intrinsics import Box
from toprecs.state.kernels.jit import Array, Record, kernel, step
from toprecs.state.kernels.rows import write_fact, write_link
from toprecs.state.kernels.selection import partition, sort_descending


@brief_kernel
def begin(
    timeline: Box, space: Box, search: Box,
    user: int, visited: Array, levels: Array, times: Array, ratings: Array,
) -> tuple[int, int]:  # fmt: skip
    """Read the profile, and make its latest liked items the search's visitor.

    Says how many those are, and how many `own_items` there are. `ratings` are by level.
    """
    arrays, work, visitor = timeline.value, space.value, search.value.visitor
    read_profile(arrays, work, user, visited, levels, times)
    rows = 0
    for at in range(work.run[0].seeds - 1, -1, -1):
        seed, own = work.seeds[at], work.owned[at + 1]
        if seed.liking and seed.weight >= LIGHTEST and arrays.by_item.spans[seed.item].length:
            write_link(visitor, rows, seed.item, own.level, own.level)
            write_fact(visitor, rows, ratings[own.level], own.time)
            rows += 1
    visitor.spans[0].length = rows
    return rows, work.run[0].owned


@kernel
def gather(
    timeline: Box, terms: Box, space: Box, search: Box, found_by_search: int,
    given: Array, allowed: Array, excluded: Array, repeats: bool, weights: Array, count: int,
) -> int:  # fmt: skip
    """Find the candidates, among them the `given` items, and write their signals.

    An item's signals do not depend on which others are candidates. With a `count`, rank them.
    """
    arrays, content, work, hits = timeline.value, terms.value, space.value, search.value.hits
    run, neighbours = work.run[0], hits.heap[:found_by_search]
    for seed in work.seeds[: run.seeds]:
        seed.hidden = hits.hidden[seed.item]
    walk(arrays, work)
    run.best_walk = run.best_neighbour = 1e-9
    for slot in range(run.owned + 1, run.slots + 1):
        run.best_walk = max(run.best_walk, work.credits[slot, OVERALL])
    find_alike(content, work)
    for at in range(len(neighbours)):
        hit, because = neighbours[at], work.because[at]
        found = work.slots[slot_for(work, uint32(hit.item))]
        found.neighbour_rank, found.neighbour_score = at + 1, hit.score
        because[0], because[1], because[2] = hit.first, hit.second, hit.third
        run.best_neighbour = max(run.best_neighbour, found.neighbour_score)
    for item in excluded:
        work.slots[slot_for(work, uint32(item))].closed = True
    choose(arrays, content, work, neighbours, given, allowed, repeats)
    write_signals(arrays, content, work)
    return _rank(work, weights, count) if count else 0


@step
def explain_hit(work: Workspace, slot: int, hit: Record) -> None:
    """Name up to three of the user's items that led to a hit, the latest first."""
    found, named = work.slots[slot], 0
    source, verb = int64(found.source), int64(found.verb)
    hit.first = hit.second = hit.third = -1
    if found.owned:
        source, hit.first = OWN, found.item
        verb = int64(work.owned[slot if slot <= work.run[0].owned else 0].verb)
    elif found.source == NEIGHBOURS:
        because = work.because[found.neighbour_rank - 1]
        hit.first, hit.second, hit.third = because[0], because[1], because[2]
    elif source != POPULAR and source != GIVEN:
        seeds = found.alike if found.source == CONTENT else found.voters
        for seed in range(work.run[0].seeds):
            item = work.seeds[seed].item
            if seeds >> seed & 1 and not work.seeds[seed].hidden:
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
        if verb >= CARTED:  # What people only looked at was not "bought with" anything.
            verb = min(verb, work.owned[work.slot_of[hit.first]].verb)
    hit.reason = source * len(VERBS) + verb


@step
def _rank(work: Workspace, weights: Array, count: int) -> int:
    """Write the best `count` candidates to `hits`, and say how many there are.

    A score is the candidate's share of the softmax.
    """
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
        explain_hit(work, slot, hit)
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
