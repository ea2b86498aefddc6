"""One login's working space, and how it is set up and cleared."""

import math
from typing import NamedTuple

import numpy as np
from numba import uint64

from toprecs.state.index.arrays import TAIL, Index
from toprecs.state.index.heat import reference
from toprecs.state.index.levels import LOVED
from toprecs.state.kernels.intrinsics import Box
from toprecs.state.kernels.jit import Array, kernel, step
from toprecs.state.kernels.rows import Rows, allocate, cells_of, write_cell

REASONS = 3
TINY = 1e-20  # Keeps a positive amount positive in float32.
VISITOR = -1  # as a user: the profile in `Work.visitor`
BLOCKED = -1  # as a position: neither in the profile nor a candidate

# What a score is.
RECOMMEND = 0  # the objective's
SIMILAR = 1  # the sum of similarities, with no weights or trend

SQUARES, LIGHT = 1, 2  # rows of `Work.sums`

RUN = np.dtype(
    [
        ("stamp", np.int64),
        ("heads", np.int64),  # positions below this are head items
        ("positions", np.int64),
        ("averaged", np.int64),  # whether a score is a weighted mean of ratings, or a sum
        ("trended", np.int64),
        ("unit", np.float64),
        ("ratio", np.float64),
        ("top_rating", np.float64),
        ("margin", np.float64),  # covers float32's rounding in a bound
        ("k", np.int64),
        ("found", np.int64),
        ("bar", np.float64),  # a candidate whose bound is under this cannot make the list
        ("cut", np.float64),  # near the last candidate's N-th contribution: the next one's guess
        ("threshold", np.float64),
        ("recent", np.int64),  # if not 0, later positions are light
        ("light_cut", np.float64),  # `LIGHT` bounds the sum of their excesses over this
        ("squared", np.int64),  # whether `SQUARES` bounds the sum of those excesses' squares
        ("raised", np.float64),  # what the base gained from thresholds that were raised
        ("touched", np.int64),
        ("queued", np.int64),
        ("nodes", np.int64),
        ("scan_budget", np.int64),  # cells of profiles left to scan before linking pays; -1 after
        ("entries_read", np.int64),
        ("rows_read", np.int64),
        ("finished", np.int64),
    ]
)
FOUND = np.dtype(
    [("score", np.float64), ("item", np.int32)]
    + [(reason, np.int32) for reason in ("first", "second", "third")]
)
MARK = np.dtype([("walked", np.float32), ("chain", np.int32)])
CO_RATER = np.dtype(
    [
        ("stamp", np.int64),  # the record is blank unless this is the run's
        ("weight", np.float64),
        ("tail_chain", np.int32),  # their ratings of the profile's tail items
        ("head_chain", np.int32),  # and of its head items
        ("scanned", np.int32),
        ("alone_level", np.int32),
        ("alone_sum", np.float64),  # of any item that they alone rated, at that level
    ]
)
NODE = np.dtype([("next", np.int32), ("id", np.int32), ("level", np.int32)])


class Profile(NamedTuple):
    """The ratings that count, by position: head items first, and newest first among them."""

    items: Array
    slots: Array
    weights: Array  # liking times recency
    gains: Array  # weight times the item's norm
    deficits: Array  # how far the rating is below the user's highest
    values: Array  # the contributions to the candidate being finished
    sums: Array  # its pair sums, where the head does not keep them
    picked: Array
    rough: Array  # picked values in float32, if they are so few that ranking beats inserting
    nearest_values: Array
    nearest: Array


class Walk(NamedTuple):
    """What walking co-raters leaves. A chain is a linked list of nodes, ended by 0."""

    positions: Array  # by item, counting from 1; like `marks`, all zero between logins
    marks: Array  # by item
    touched: Array
    co_raters: Array
    queue: Array
    nodes: Array


class Work(NamedTuple):
    run: Array  # one record
    visitor: Rows
    profile: Profile
    walk: Walk
    sums: Array  # by slot: three rows of accumulators
    open: Array  # by slot: the factor of a candidate not yet finished, else 0
    keys: Array
    found: Array  # a heap with the worst hit on top; when the login ends, sorted


def work_for(index: Index, most_hits: int) -> Work:
    """Space for any login on this index. Pages that no login writes cost nothing."""
    items, users = len(index.items) + 1, len(index.profiles.spans) + 1
    slots = len(index.head.members)
    profile = Profile(
        items=np.zeros(items, np.uint32),
        slots=np.zeros(items, np.uint32),
        weights=np.zeros(items),
        gains=np.zeros(items),
        deficits=np.zeros(items),
        values=np.zeros(items),
        sums=np.zeros((items, index.scratch.sums.shape[1]), np.int64),
        picked=np.zeros(items, np.uint32),
        rough=np.zeros(32, np.float32),
        nearest_values=np.zeros(items),
        nearest=np.zeros(items, np.uint32),
    )
    walk = Walk(
        positions=np.zeros(items, np.int32),
        marks=np.zeros(items, MARK),
        touched=np.zeros(items, np.uint32),
        co_raters=np.zeros(users, CO_RATER),
        queue=np.zeros(users, np.uint32),
        nodes=np.zeros(4 * len(index.raters.links), NODE),
    )
    return Work(
        run=np.zeros(1, RUN),
        visitor=allocate(np.array([items])),
        profile=profile,
        walk=walk,
        sums=np.zeros((3, (slots + 31) // 16 * 16), np.float32),
        open=np.zeros(slots + 16, np.float32),
        keys=np.zeros(items + slots, np.int64),
        found=np.zeros(most_hits + 1, FOUND),
    )


@kernel
def seat_visitor(box: Box, items: Array, levels: Array, ratings: Array, times: Array) -> None:
    visitor = box.value.visitor
    visitor.spans[0].length = len(items)
    for cell in range(len(items)):
        write_cell(visitor, cell, items[cell], levels[cell], ratings[cell], times[cell])


@step
def _place(index: Index, work: Work, rows: Rows, row: int, mode: int, in_head: bool) -> bool:
    """Give positions to the profile's head items, or its tail items. Are there any others?"""
    rules, run, profile = index.rules, work.run[0], work.profile
    weighted = mode == RECOMMEND and not rules.pearson
    span, position, others = rows.spans[row], run.positions, False
    time, recency, next_recency = math.inf, 1.0, 1.0
    for cell in range(span.start + span.length - 1, span.start - 1, -1):
        link, fact = rows.links[uint64(cell)], rows.facts[uint64(cell)]
        if math.isnan(fact.rating):
            continue
        if fact.time < time:
            time, recency = fact.time, next_recency
        next_recency = next_recency * rules.decay if next_recency > 1e-290 else 0.0
        slot = index.head.slots[link.id]
        if (slot != TAIL) != in_head:
            others = True
            continue
        weight = link.level * (1 / LOVED) * recency if weighted else 1.0
        at = uint64(position)
        profile.items[at], profile.slots[at], profile.weights[at] = link.id, slot, weight
        profile.gains[at] = weight * index.items[link.id].norm
        profile.deficits[at] = min(fact.rating, rules.high)
        position += weight > 0
        work.walk.positions[link.id] = position if weight > 0 else BLOCKED
        if in_head:
            work.open[uint64(slot)] = 0
    run.positions = position
    return others


@step
def begin(
    index: Index, work: Work, user: int, mode: int, k: int, allowed: Array, excluded: Array
) -> None:
    """Load the profile, and block the items that are no candidates."""
    rules, head, run, profile = index.rules, index.head, work.run[0], work.profile
    run.stamp += 1
    run.averaged = rules.pearson and mode == RECOMMEND
    run.trended = not rules.pearson and mode == RECOMMEND and rules.trend > 0
    run.unit, run.ratio = reference(rules, index.totals[0])
    run.k, run.nodes, run.bar, run.cut, run.scan_budget = k, 1, 0.0, 0.0, 0
    run.positions = run.recent = run.found = run.touched = run.queued = 0
    run.entries_read = run.rows_read = run.finished = 0

    factors, members, open_factors = head.factors[run.trended], index.totals[0].members, work.open
    for slot in range(members):
        open_factors[slot] = 1.0 if rules.pearson else factors[slot]
    for slot in range(members if len(allowed) else 0):
        open_factors[slot] *= allowed[head.members[slot]]
    for item in excluded:
        work.walk.positions[item] = BLOCKED
        if head.slots[item] != TAIL:
            open_factors[head.slots[item]] = 0

    rows, row = (work.visitor, 0) if user == VISITOR else (index.profiles, user)
    has_tail = _place(index, work, rows, row, mode, True)
    run.heads = run.positions
    if has_tail:
        _place(index, work, rows, row, mode, False)
    run.margin = 1 + 1e-5 + 2e-7 * run.positions
    if rules.pearson:
        run.top_rating = rules.low
        for position in range(run.positions):
            run.top_rating = max(run.top_rating, profile.deficits[position])
        for position in range(run.positions):
            profile.deficits[position] = run.top_rating - profile.deficits[position]


@step
def clear(index: Index, work: Work, user: int, excluded: Array) -> None:
    walk = work.walk
    for at in range(work.run[0].touched):
        mark = walk.marks[walk.touched[at]]
        mark.walked, mark.chain = 0.0, 0
    rows, row = (work.visitor, 0) if user == VISITOR else (index.profiles, user)
    for cell in cells_of(rows, row):
        walk.positions[rows.links[cell].id] = 0
    for item in excluded:
        walk.positions[item] = 0
