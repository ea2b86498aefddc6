"""Pairs that the head does not keep are found at login, by walking the users who share them.

A walk *credits* each item that those users rated with a partial score: the sum of what the
walked items contribute to it, before its own norm.
"""

import math

import numpy as np
from numba import float32, int64, uint32, uint64

from toprecs.state.index.arrays import TAIL, Index, has_tail
from toprecs.state.index.similarity import add_rater
from toprecs.state.kernels.intrinsics import prefetch
from toprecs.state.kernels.jit import Array, Record, inline_step, step
from toprecs.state.kernels.rows import LINKS_PER_LINE, cells_of, level_at
from toprecs.topk.workspace import Walk, Workspace

TINY = 1e-20  # Keeps a positive amount positive in float32.
_MARGIN_PER_USER = 1.2e-7  # A user adds a product to a float32 sum: two roundings of 6e-8.
_LINKING_COST = 6  # of one rater, in cells of a scanned profile
_ROW_COST = 6  # of starting on an item's raters, in such cells
_MASK_PLACES = 32  # that are counted in the time of one such cell
_ROWS_AHEAD = 8
_PREFETCHED_LINKS = 512  # of a profile, at most


@inline_step
def co_rater(walk: Walk, user: int) -> Record:
    state, place = walk.state[0], int64(walk.places[user])
    record = walk.co_raters[min(place, state.met)]
    if place >= state.met or record.user != user:
        record, walk.places[user] = walk.co_raters[state.met], state.met
        state.met += 1
        record.user, record.weight, record.alone_level = user, 0.0, 0
        record.tail_chain, record.head_chain, record.scanned = 0, 0, 0
    return record


@inline_step
def _prepend(walk: Walk, chain: int, position: int, level: int) -> int:
    state = walk.state[0]
    node = walk.nodes[state.nodes]
    node.next, node.id, node.level = chain, position, level
    state.nodes += 1
    return int(state.nodes - 1)


@inline_step
def add_credit(walk: Walk, item: int, amount: float) -> None:
    credit, state = walk.credits[item], walk.state[0]
    walk.credited[state.credited] = item
    state.credited += credit.partial_score == 0
    credit.partial_score += max(amount, TINY)


@inline_step
def retire(walk: Walk, item: int) -> None:
    """Keep an item that has been scored out of every later queue, whatever it is credited."""
    add_credit(walk, item, 0.0)
    walk.credits[item].partial_score = -math.inf


@step
def queue_raters(index: Index, work: Workspace, position: int) -> None:
    """Line up a profile item's raters for `walk_queue`, which visits each of them once."""
    walk, state, profile, raters = work.walk, work.walk.state[0], work.profile, index.raters
    gain = 1.0 if index.rules.pearson else profile.gains[position]
    for cell in cells_of(raters, profile.items[position]):
        prefetch(walk.places, raters.links[cell].id)
    for cell in cells_of(raters, profile.items[position]):
        link = raters.links[cell]
        if link.level:
            rater, level = co_rater(walk, link.id), level_at(raters, cell)
            walk.queue[state.queued] = link.id
            state.queued += rater.weight == 0
            rater.weight += gain * level
            if position >= profile.state[0].heads:
                rater.tail_chain = _prepend(walk, rater.tail_chain, position, level)


@step
def walk_queue(index: Index, work: Workspace, allowed: Array, chained: bool) -> None:
    """Credit every allowed item that the queued users rated; if `chained`, note who did.

    Under `rating` nothing sums to a bound, so a credit just counts a user.
    """
    most = float32(1 if index.rules.pearson else math.inf)
    walk, state, profiles = work.walk, work.walk.state[0], index.profiles
    credited, nodes = uint64(state.credited), uint64(state.nodes)  # In registers, for speed.
    for at in range(state.queued):
        user = walk.queue[at]
        rater = walk.co_raters[walk.places[user]]
        weight, rater.weight = float32(max(rater.weight, TINY)), 0.0
        work.effort[0].entries_read += profiles.spans[user].length
        # Each of these is a cache miss, so ask early: for a span, and a turn later for its links.
        prefetch(profiles.spans, walk.queue[min(at + 3, state.queued - 1)])
        soon = profiles.spans[walk.queue[min(at + 2, state.queued - 1)]]
        for offset in range(0, min(soon.length, _PREFETCHED_LINKS), LINKS_PER_LINE):
            prefetch(profiles.links, soon.start + offset)
        # First the liked cells become nodes, with the item in `next`, while their credits arrive.
        first = nodes
        for cell in cells_of(profiles, user):
            node, link = walk.nodes[nodes], profiles.links[cell]
            node.next, node.id, node.level = link.id, user, level_at(profiles, cell)
            is_allowed = allowed[link.id] if len(allowed) else True
            nodes += uint64((link.level > 0) & is_allowed)
            prefetch(walk.credits, link.id * is_allowed)
        for place in range(first, nodes):
            node = walk.nodes[place]
            item = uint32(node.next)
            credit = walk.credits[item]
            walk.credited[credited] = item
            credited += uint64(credit.partial_score == 0)
            credit.partial_score += min(weight * float32(node.level), most)
            if chained:
                node.next, credit.chain = credit.chain, place
        nodes = nodes if chained else first
    work.scoring[0].margin += _MARGIN_PER_USER * state.queued
    state.credited, state.nodes, state.queued = credited, nodes, 0


@step
def credit_tail(index: Index, work: Workspace, allowed: Array) -> None:
    """Credit the tail's items from the queued users: through those users' profiles, or where a
    filter leaves few items, through the items' raters.
    """
    totals, few = index.totals[0], 0
    links = work.walk.state[0].queued * 2 * totals.pairs / max(totals.ratings, 1)
    if len(allowed) and links > len(allowed) / _MASK_PLACES:
        for item in range(totals.items):
            few += allowed[item]
    if few and few * (_ROW_COST + totals.ratings / totals.liked_items) < links:
        _walk_allowed(index, work, allowed)
    else:
        walk_queue(index, work, allowed, False)


@inline_step
def _walk_allowed(index: Index, work: Workspace, allowed: Array) -> None:
    walk, state, raters, items = work.walk, work.walk.state[0], index.raters, work.candidates.queue
    count, words = 0, allowed[: len(allowed) // 8 * 8].view(np.int64)
    for start in range(0, index.totals[0].items, 8):  # Most blocks of eight allow nothing.
        if start // 8 == len(words) or words[uint64(start // 8)]:
            for item in range(start, min(start + 8, index.totals[0].items)):
                items[uint64(count)] = item
                count += allowed[uint64(item)]
    for at in range(count):
        prefetch(raters.spans, items[min(at + 2 * _ROWS_AHEAD, count - 1)])
        prefetch(raters.links, raters.spans[items[min(at + _ROWS_AHEAD, count - 1)]].start)
        item, total = items[at], 0.0
        if index.head.slots[item] == TAIL:
            work.effort[0].entries_read += raters.spans[item].length
            for cell in cells_of(raters, item):
                link = raters.links[cell]
                place = int64(walk.places[link.id])
                rater = walk.co_raters[uint64(min(place, state.met))]
                is_met = (place < state.met) & (rater.user == link.id) & (link.level > 0)
                total += is_met * rater.weight * level_at(raters, cell)
        if total:
            add_credit(walk, item, total)
    for user in walk.queue[: state.queued]:
        walk.co_raters[walk.places[user]].weight = 0.0
    state.queued = 0


@step
def walk_tail(index: Index, work: Workspace, allowed: Array) -> None:
    """Walk from the profile's tail items. Every kernel that scores does this first."""
    sizes = work.profile.state[0]
    for position in range(sizes.heads if has_tail(index) else 0):
        raters = index.raters.spans[work.profile.items[position]].length
        work.walk.state[0].scan_budget += _LINKING_COST * raters
    for position in range(sizes.heads, sizes.size):
        queue_raters(index, work, position)
    if sizes.size > sizes.heads:
        walk_queue(index, work, allowed, True)


@inline_step
def _add_chain(pearson: bool, nodes: Array, sums: Array, chain: int, level: int) -> None:
    while chain:
        add_rater(pearson, sums, nodes[chain].id, nodes[chain].level, level)
        chain = nodes[chain].next


@inline_step
def _sum_with_tail(index: Index, work: Workspace, item: int) -> None:
    """A head candidate's pair sums with the profile's tail items, from `walk_tail`'s chains."""
    walk, chain = work.walk, work.walk.credits[item].chain
    while chain:
        node = walk.nodes[chain]
        shared = walk.co_raters[walk.places[node.id]].tail_chain
        _add_chain(index.rules.pearson, walk.nodes, work.pairs.sums, shared, node.level)
        chain = node.next


@inline_step
def _link_head(index: Index, work: Workspace) -> None:
    """Give every user their chain of the profile's head items, by reading those items' raters."""
    walk, profile, raters = work.walk, work.profile, index.raters
    for position in range(profile.state[0].heads):
        work.effort[0].entries_read += raters.spans[profile.items[position]].length
        for cell in cells_of(raters, profile.items[position]):
            link = raters.links[cell]
            rater = co_rater(walk, link.id)
            if link.level and not rater.scanned:
                rater.head_chain = _prepend(
                    walk, rater.head_chain, position, level_at(raters, cell)
                )
    walk.state[0].scan_budget = -1


@inline_step
def _scan_profile(index: Index, work: Workspace, user: int) -> None:
    """Give one user their chain of the profile's head items, by reading that user's profile."""
    walk, profiles, heads, chain = work.walk, index.profiles, work.profile.state[0].heads, 0
    for cell in cells_of(profiles, user):
        link = profiles.links[cell]
        position = work.profile.positions[link.id]
        if 0 < position <= heads and link.level:
            chain = _prepend(walk, chain, position - 1, level_at(profiles, cell))
    rater = walk.co_raters[walk.places[user]]
    rater.head_chain, rater.scanned = chain, True
    work.effort[0].entries_read += profiles.spans[user].length
    walk.state[0].scan_budget -= profiles.spans[user].length


@inline_step
def _sum_with_all(index: Index, work: Workspace, item: int) -> None:
    """A tail candidate's pair sums with the whole profile, from its few raters.

    Their profiles are scanned one by one, until linking everyone at once would have been cheaper.
    """
    walk, state, sums, pearson = work.walk, work.walk.state[0], work.pairs.sums, index.rules.pearson
    for cell in cells_of(index.raters, item):
        prefetch(walk.places, index.raters.links[cell].id)
        if state.scan_budget >= 0:
            prefetch(index.profiles.links, index.profiles.spans[index.raters.links[cell].id].start)
    for cell in cells_of(index.raters, item):
        link = index.raters.links[cell]
        if link.level == 0:
            continue
        rater = co_rater(walk, link.id)
        if not rater.scanned and state.scan_budget >= index.profiles.spans[link.id].length:
            _scan_profile(index, work, link.id)
        elif not rater.scanned and state.scan_budget >= 0:
            _link_head(index, work)
        _add_chain(pearson, walk.nodes, sums, rater.head_chain, level_at(index.raters, cell))
        _add_chain(pearson, walk.nodes, sums, rater.tail_chain, level_at(index.raters, cell))


@inline_step
def has_unkept_pairs(index: Index, work: Workspace, item: int) -> bool:
    """Whether a candidate may share raters with the profile through pairs that are not kept."""
    sizes = work.profile.state[0]
    if index.head.slots[item] == TAIL:
        return True
    return bool(sizes.heads < sizes.size and work.walk.credits[item].chain != 0)


@step
def sum_unkept_pairs(index: Index, work: Workspace, item: int) -> int:
    """Put those pairs' sums in `pairs.sums`, from the position returned to the last."""
    sizes, sums, in_tail = work.profile.state[0], work.pairs.sums, index.head.slots[item] == TAIL
    first = 0 if in_tail else sizes.heads
    for moment in range(sums.shape[1]):
        for position in range(first, sizes.size):
            sums[position, moment] = 0
    if in_tail:
        _sum_with_all(index, work, item)
    else:
        _sum_with_tail(index, work, item)
    own = work.profile.positions[item]
    for moment in range(sums.shape[1] if own else 0):  # An item is not its own neighbour.
        sums[own - 1, moment] = 0
    return first
