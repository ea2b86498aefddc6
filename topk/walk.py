"""Pairs that the head does not keep are found at login, by walking the users who share them."""

import math

from numba import float32, uint32, uint64

from toprecs.state.index.arrays import Index, has_tail
from toprecs.state.index.similarity import add_rater
from toprecs.state.kernels.intrinsics import prefetch
from toprecs.state.kernels.jit import Array, Record, inline_step, step
from toprecs.state.kernels.rows import cells_of
from toprecs.topk.work import TINY, Walk, Work


@inline_step
def co_rater(walk: Walk, run: Record, user: int) -> Record:
    record = walk.co_raters[user]
    if record.stamp != run.stamp:
        record.stamp, record.weight, record.alone_level = run.stamp, 0.0, 0
        record.tail_chain, record.head_chain, record.scanned = 0, 0, 0
    return record


@inline_step
def _prepend(nodes: Array, run: Record, chain: int, number: int, level: int) -> int:
    node = nodes[run.nodes]
    node.next, node.id, node.level = chain, number, level
    run.nodes += 1
    return int(run.nodes - 1)


@inline_step
def credit(walk: Walk, run: Record, item: int, amount: float) -> None:
    """Add a positive amount to what is known of an item's sum of contributions."""
    mark = walk.marks[item]
    walk.touched[run.touched] = item
    run.touched += mark.walked == 0
    mark.walked += max(amount, TINY)


@step
def queue_raters(index: Index, work: Work, position: int) -> None:
    """Line up a profile item's raters for `walk_queue`, which visits each of them once."""
    run, walk, raters = work.run[0], work.walk, index.raters
    gain = 1.0 if index.rules.pearson else work.profile.gains[position]
    for cell in cells_of(raters, work.profile.items[position]):
        prefetch(walk.co_raters, raters.links[cell].id)
    for cell in cells_of(raters, work.profile.items[position]):
        link = raters.links[cell]
        if link.level:
            rater = co_rater(walk, run, link.id)
            walk.queue[run.queued] = link.id
            run.queued += rater.weight == 0
            rater.weight += gain * link.level
            if position >= run.heads:
                rater.tail_chain = _prepend(walk.nodes, run, rater.tail_chain, position, link.level)


@step
def walk_queue(index: Index, work: Work, chained: bool) -> None:
    """Credit every item that the queued users rated; if `chained`, note who did.

    Under `rating` nothing sums to a bound, so a credit just counts a user.
    """
    most = float32(1 if index.rules.pearson else math.inf)
    run, walk, profiles = work.run[0], work.walk, index.profiles
    touched, nodes = uint64(run.touched), uint64(run.nodes)  # In registers, for speed.
    for at in range(run.queued):
        user = walk.queue[at]
        weight = float32(max(walk.co_raters[user].weight, TINY))
        walk.co_raters[user].weight = 0.0
        run.entries_read += profiles.spans[user].length
        # Each of these is a cache miss, so they set out early: a span, and then its links.
        prefetch(profiles.spans, walk.queue[min(at + 3, run.queued - 1)])
        prefetch(walk.co_raters, walk.queue[min(at + 3, run.queued - 1)])
        soon = profiles.spans[walk.queue[min(at + 2, run.queued - 1)]]
        for cell in range(soon.start, soon.start + min(soon.length, 512), 8):
            prefetch(profiles.links, cell)
        # First the liked cells become nodes, with the item in `next`, while their marks arrive.
        first = nodes
        for cell in cells_of(profiles, user):
            node, link = walk.nodes[nodes], profiles.links[cell]
            node.next, node.id, node.level = link.id, user, link.level
            nodes += uint64(link.level > 0)
            prefetch(walk.marks, link.id)
        for place in range(first, nodes):
            node = walk.nodes[place]
            item = uint32(node.next)
            mark = walk.marks[item]
            walk.touched[touched] = item
            touched += uint64(mark.walked == 0)
            mark.walked += min(weight * float32(node.level), most)
            if chained:
                node.next, mark.chain = mark.chain, place
        nodes = nodes if chained else first
    run.margin += 1.2e-7 * run.queued
    run.touched, run.nodes, run.queued = touched, nodes, 0


@step
def walk_tail(index: Index, work: Work) -> None:
    """Walk from the profile's tail items."""
    run = work.run[0]
    for position in range(run.heads if has_tail(index) else 0):
        run.scan_budget += 6 * index.raters.spans[work.profile.items[position]].length
    for position in range(run.heads, run.positions):
        queue_raters(index, work, position)
    walk_queue(index, work, run.positions > run.heads)


@inline_step
def _add_chain(pearson: bool, nodes: Array, sums: Array, chain: int, level: int) -> None:
    while chain:
        add_rater(pearson, sums, nodes[chain].id, nodes[chain].level, level)
        chain = nodes[chain].next


@step
def sum_with_tail(index: Index, work: Work, item: int) -> None:
    """A head candidate's pair sums with the profile's tail items, from `walk_tail`'s chains."""
    walk, chain = work.walk, work.walk.marks[item].chain
    while chain:
        node = walk.nodes[chain]
        shared = walk.co_raters[node.id].tail_chain
        _add_chain(index.rules.pearson, walk.nodes, work.profile.sums, shared, node.level)
        chain = node.next


@step
def _link_head(index: Index, work: Work) -> None:
    """Give every user their chain of the profile's head items, by reading those items' raters."""
    run, walk, raters = work.run[0], work.walk, index.raters
    for position in range(run.heads):
        run.entries_read += raters.spans[work.profile.items[position]].length
        for cell in cells_of(raters, work.profile.items[position]):
            link = raters.links[cell]
            rater = co_rater(walk, run, link.id)
            if link.level and not rater.scanned:
                rater.head_chain = _prepend(walk.nodes, run, rater.head_chain, position, link.level)
    run.scan_budget = -1


@step
def _scan_profile(index: Index, work: Work, user: int) -> None:
    """Give one user their chain of the profile's head items, by reading that user's profile."""
    run, walk, profiles, chain = work.run[0], work.walk, index.profiles, 0
    for cell in cells_of(profiles, user):
        link = profiles.links[cell]
        position = walk.positions[link.id]
        if 0 < position <= run.heads and link.level:
            chain = _prepend(walk.nodes, run, chain, position - 1, link.level)
    walk.co_raters[user].head_chain, walk.co_raters[user].scanned = chain, True
    run.entries_read += profiles.spans[user].length
    run.scan_budget -= profiles.spans[user].length


@step
def sum_with_all(index: Index, work: Work, item: int) -> None:
    """A tail candidate's pair sums with the whole profile, from its few raters.

    Their profiles are scanned one by one, until linking everyone at once would have been cheaper.
    """
    run, walk, sums, pearson = work.run[0], work.walk, work.profile.sums, index.rules.pearson
    for cell in cells_of(index.raters, item):
        prefetch(walk.co_raters, index.raters.links[cell].id)
        if run.scan_budget >= 0:
            prefetch(index.profiles.links, index.profiles.spans[index.raters.links[cell].id].start)
    for cell in cells_of(index.raters, item):
        link = index.raters.links[cell]
        if link.level == 0:
            continue
        rater = co_rater(walk, run, link.id)
        if not rater.scanned and run.scan_budget >= index.profiles.spans[link.id].length:
            _scan_profile(index, work, link.id)
        elif not rater.scanned and run.scan_budget >= 0:
            _link_head(index, work)
        _add_chain(pearson, walk.nodes, sums, rater.head_chain, link.level)
        _add_chain(pearson, walk.nodes, sums, rater.tail_chain, link.level)
