"""Pairs that the head does not keep are found at login, by walking the users who share them."""

from toprecs.state.index import Index
from toprecs.state.jit import Array, Record, inline_step, step
from toprecs.state.pairs import add_rater
from toprecs.state.rows import cells_of
from toprecs.topk.work import Walk, Work


@inline_step
def co_rater(walk: Walk, run: Record, user: int) -> Record:
    record = walk.co_raters[user]
    if record.stamp != run.stamp:
        record.stamp, record.weight, record.alone_level = run.stamp, 0.0, 0
        record.tail_chain, record.chain = 0, -1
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
    mark.walked += amount


@step
def queue_raters(index: Index, work: Work, position: int) -> None:
    """Line up a profile item's raters for `walk_queue`, which visits each of them once."""
    run, walk, raters = work.run[0], work.walk, index.raters
    gain = 1.0 if index.rules.pearson else work.profile.gains[position]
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
    """Credit every item that the queued users rated; if `chained`, note who did."""
    run, walk, profiles = work.run[0], work.walk, index.profiles
    for at in range(run.queued):
        user = walk.queue[at]
        weight, walk.co_raters[user].weight = walk.co_raters[user].weight, 0.0
        run.entries_read += profiles.spans[user].length
        for cell in cells_of(profiles, user):
            link = profiles.links[cell]
            if link.level:
                credit(walk, run, link.id, weight * link.level)
                if chained:
                    mark = walk.marks[link.id]
                    mark.chain = _prepend(walk.nodes, run, mark.chain, user, link.level)
    run.queued = 0


@step
def walk_tail(index: Index, work: Work) -> None:
    """Walk from the profile's tail items."""
    run = work.run[0]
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
def sum_with_all(index: Index, work: Work, item: int) -> None:
    """A tail candidate's pair sums with the whole profile, from its few raters."""
    run, walk, profiles = work.run[0], work.walk, index.profiles
    for rater_cell in cells_of(index.raters, item):
        link = index.raters.links[rater_cell]
        if link.level == 0:
            continue
        rater = co_rater(walk, run, link.id)
        if rater.chain < 0:
            rater.chain = 0
            run.entries_read += profiles.spans[link.id].length
            for cell in cells_of(profiles, link.id):
                theirs = profiles.links[cell]
                position = walk.marks[theirs.id].position
                if position > 0 and theirs.level:
                    rater.chain = _prepend(walk.nodes, run, rater.chain, position - 1, theirs.level)
        _add_chain(index.rules.pearson, walk.nodes, work.profile.sums, rater.chain, link.level)
