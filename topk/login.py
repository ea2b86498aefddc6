"""How every search kernel starts and ends: load the profile, open the candidates, and clear up."""

import math

from numba import uint64

from toprecs.state.index.arrays import TAIL, Index
from toprecs.state.index.levels import LOVED, write_rating
from toprecs.state.kernels.intrinsics import Box
from toprecs.state.kernels.jit import Array, inline_step, kernel, step
from toprecs.state.kernels.rows import Rows, cells_of, rating_at
from toprecs.topk.hits import sort_hits
from toprecs.topk.workspace import RECOMMEND, VISITOR, Workspace

# Bounds are float32, where a step errs by at most u = 6e-8 of its result. An excess errs by a few
# u of its contribution, and only N contributions count, whose sum the bound exceeds: that, the
# last few products and a score's own rounding are far under 1e-5. Summing adds u for each position.
_MARGIN = 1 + 1e-5
_MARGIN_PER_POSITION = 2e-7
_LEAST_RECENCY = 1e-290  # Below it lie denormal numbers, which are slow.


@kernel
def write_visitor(
    index_box: Box, work_box: Box, items: Array, ratings: Array, times: Array
) -> None:
    rules, visitor = index_box.value.rules, work_box.value.visitor
    visitor.spans[0].length = len(items)
    for cell in range(len(items)):
        write_rating(rules, visitor, cell, items[cell], ratings[cell], times[cell])


@inline_step
def _rows_of(index: Index, work: Workspace, user: int) -> tuple[Rows, int]:
    return (work.visitor, 0) if user == VISITOR else (index.profiles, user)


@inline_step
def set_closed(
    index: Index, work: Workspace, user: int, repeats: bool, excluded: Array, closed: bool
) -> None:
    """Close the excluded items and, without `repeats`, the user's own; or open them again."""
    for item in excluded:
        work.candidates.closed[item] = closed
    rows, row = _rows_of(index, work, user)
    if not repeats:
        for cell in cells_of(rows, row):
            work.candidates.closed[rows.links[cell].id] = closed


@inline_step
def is_open(work: Workspace, allowed: Array, item: int) -> bool:
    """Whether an item is a candidate. An empty `allowed` allows every item."""
    return bool(not work.candidates.closed[item] and (len(allowed) == 0 or allowed[item]))


@inline_step
def _load(
    index: Index, work: Workspace, user: int, mode: int, repeats: bool, in_head: bool
) -> bool:
    """Give positions to the profile's head items, or its tail items. Are there any others?"""
    rules, profile = index.rules, work.profile
    rows, row = _rows_of(index, work, user)
    weighted = mode == RECOMMEND and not rules.pearson
    span, size, others = rows.spans[row], profile.state[0].size, False
    time, recency, next_recency = math.inf, 1.0, 1.0
    for cell in range(span.start + span.length - 1, span.start - 1, -1):
        link, its_time = rows.links[uint64(cell)], rows.times[uint64(cell)]
        if its_time < time:
            time, recency = its_time, next_recency
        next_recency = next_recency * rules.decay if next_recency > _LEAST_RECENCY else 0.0
        slot = index.head.slots[link.id]
        if (slot != TAIL) != in_head:
            others = True
            continue
        weight = link.level * (1 / LOVED) * recency if weighted else 1.0
        at = uint64(size)
        profile.items[at], profile.slots[at], profile.weights[at] = link.id, slot, weight
        profile.gains[at] = weight * index.items[link.id].norm
        profile.ratings[at] = min(rating_at(rows, uint64(cell)), rules.high)
        size += weight > 0
        profile.positions[link.id] = size if weight > 0 else 0
        if in_head and not repeats:
            work.candidates.corrections[uint64(slot)] = 0
    profile.state[0].size = size
    return others


@step
def begin(
    index: Index, work: Workspace, user: int, mode: int, k: int, allowed: Array, excluded: Array,
    repeats: bool,
) -> None:  # fmt: skip
    rules, head, scoring, profile = index.rules, index.head, work.scoring[0], work.profile
    scoring.averaged = rules.pearson and mode == RECOMMEND
    scoring.trended = not rules.pearson and mode == RECOMMEND and rules.trend > 0
    scoring.shift = 1 - rules.low if scoring.averaged else 0.0
    hits, walk, effort = work.hits.state[0], work.walk.state[0], work.effort[0]
    hits.k, hits.size, hits.kth_score = k, 0, 0.0
    walk.met, walk.nodes = 0, 1
    walk.credited = walk.queued = walk.scan_budget = 0
    effort.entries_read = effort.rows_read = effort.scored = 0
    work.probe.state[0].recent, work.pairs.cut[0] = 0, 0.0

    set_closed(index, work, user, repeats, excluded, True)
    members, corrections = index.totals[0].members, work.candidates.corrections
    kept = head.corrections[scoring.trended]
    for slot in range(members):
        corrections[slot] = 1.0 if rules.pearson else kept[slot]
    for slot in range(members if len(allowed) else 0):
        corrections[slot] *= allowed[head.members[slot]]
    for item in excluded:
        if head.slots[item] != TAIL:
            corrections[head.slots[item]] = 0

    sizes = profile.state[0]
    sizes.size = 0
    has_tail_items = _load(index, work, user, mode, repeats, True)
    sizes.heads = sizes.size
    if has_tail_items:
        _load(index, work, user, mode, repeats, False)
    scoring.margin = _MARGIN + _MARGIN_PER_POSITION * sizes.size
    scoring.top_rating = rules.low
    for position in range(sizes.size if rules.pearson else 0):
        scoring.top_rating = max(scoring.top_rating, profile.ratings[position])


@step
def end(index: Index, work: Workspace, user: int, excluded: Array) -> int:
    """Sort the hits, clear up, and return how many hits there are."""
    walk, profile = work.walk, work.profile
    for at in range(walk.state[0].credited):
        credit = walk.credits[walk.credited[at]]
        credit.partial_score, credit.chain = 0.0, 0
    for position in range(profile.state[0].size):
        profile.positions[profile.items[position]] = 0
    set_closed(index, work, user, False, excluded, False)
    sort_hits(index.spellings, work.hits)
    return int(work.hits.state[0].size)
