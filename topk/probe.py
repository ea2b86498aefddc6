"""Two-phase probe for the `ranking` objective, whose score sums the N largest contributions.

Give each rated item a threshold t. Then that sum is at most the N largest thresholds (the *base*)
plus every contribution's excess over its own. Phase 1 reads the lists down to the thresholds and
adds up that bound; phase 2 is `explore`. Any thresholds give the exact answer.
"""

import numpy as np

from toprecs.state.index import TAIL, Index
from toprecs.state.jit import Array, fast_step, inline_step, kernel, step
from toprecs.state.keys import number_of, pack, partition, value_of
from toprecs.state.machine import Box, prefetch
from toprecs.state.neighbours import MAX_TAIL_FACTOR
from toprecs.topk.explore import end, explore, finish_keys, is_open
from toprecs.topk.walk import credit, queue_raters, walk_queue, walk_tail
from toprecs.topk.work import Work, begin

_TINY = 1e-20  # Keeps a positive gain positive in float32.
_BOUNDS, _WALKED = 0, 1  # rows of `Work.sums`


@step
def _heaviest(index: Index, work: Work) -> tuple[float, float]:
    """The N-th largest weight in the head, and the sum of the N largest.

    An item's threshold is one similarity cut-off times its weight, or that N-th weight if more.
    Leaves the heaviest positions at the front of `keys`.
    """
    heads, weights, keys = work.run[0].heads, work.profile.weights, work.keys
    wanted = min(index.rules.neighbours, heads)
    for position in range(heads):
        keys[position] = pack(weights[position], position)
    partition(keys, np.int64(0), heads, max(wanted - 1, 0))  # type: ignore[arg-type]
    least = weights[number_of(keys[wanted - 1])] if wanted else 0.0
    total = wanted * least
    for position in range(heads):
        total += max(weights[position] - least, 0.0)
    return least, total


@inline_step
def _walked_bound(index: Index, work: Work, item: int, base: float) -> float:
    record = index.items[item]
    lift = record.lift if work.run[0].trended else 1.0
    return float((base / record.scale + work.walk.marks[item].walked) * record.norm * lift)


@step
def _pilot(index: Index, work: Work, allowed: Array) -> None:
    """Finish a few likely winners. The k-th of their scores says how high thresholds may be."""
    run, head, profile, keys = work.run[0], index.head, work.profile, work.keys
    sums, seen, lists = work.sums[_BOUNDS], profile.picked, min(index.rules.neighbours, run.heads)
    for at in range(lists):
        slot = profile.slots[number_of(keys[at])]
        prefetch(head.near.entries, slot * head.near.entries.shape[1])
        prefetch(head.near.entries, slot * head.near.entries.shape[1] + 8)
    count, start, stop = 0, 0, 6 + run.k + 64 // max(lists, 1)
    while count < 4 * run.k and start < head.near.entries.shape[1]:
        for at in range(lists):
            position = number_of(keys[at])
            slot, gain = profile.slots[position], np.float32(max(profile.gains[position], _TINY))
            for place in range(start, min(stop, head.near.extents[slot].length)):
                entry = head.near.entries[slot, np.uint64(place)]
                other = number_of(entry)
                seen[np.uint64(count)] = other
                count += (sums[other] == 0) & (work.open[other] > 0)
                sums[other] += gain * value_of(entry)
                run.entries_read += 1
        start, stop = stop, 2 * stop
    for at in range(count):
        slot = seen[at]
        guess = (sums[slot] + work.sums[_WALKED, slot]) * work.open[slot]
        keys[at] = pack(guess, head.members[slot])

    wanted, least = run.k + 2, 0.0
    for at in range(run.touched):
        item = work.walk.touched[at]
        guess = _walked_bound(index, work, item, 0.0)
        slot = head.slots[item]
        if guess > least and is_open(work, allowed, item) and (slot == TAIL or sums[slot] == 0):
            keys[count] = pack(guess, item)
            count += 1
            if count > 4 * wanted:
                partition(keys, np.int64(0), count, wanted)  # type: ignore[arg-type]
                count, least = wanted, value_of(keys[wanted])
    partition(keys, np.int64(0), count, wanted)  # type: ignore[arg-type]
    finish_keys(index, work, np.int64(0), min(count, wanted))  # type: ignore[arg-type]


@fast_step
def _add_row(sums: Array, row: Array, scales: Array, size: int, gain: float, cut: float) -> None:
    for slot in range(size):
        sums[slot] += max(np.float32(row[slot]) * scales[slot] * gain - cut, np.float32(0))


@step
def _probe_head(index: Index, work: Work, least_weight: float, threshold: float) -> None:
    run, head, profile, sums = work.run[0], index.head, work.profile, work.sums[_BOUNDS]
    members, entries = index.totals[0].members, head.near.entries
    for position in range(run.heads):
        if position + 4 < run.heads:
            for line in range(0, 32, 8):
                prefetch(entries, profile.slots[position + 4] * entries.shape[1] + line)
        slot, gain = profile.slots[position], np.float32(max(profile.gains[position], _TINY))
        cut = np.float32(max(profile.weights[position], least_weight) * threshold)
        extent = head.near.extents[slot]
        if gain * value_of(extent.floor) > cut:
            _add_row(sums, head.strengths[slot], head.scales, members, gain, cut)  # type: ignore[arg-type]
            run.entries_read += members
            run.rows_read += 1
            continue
        read = 0
        for entry in entries[slot, : extent.length]:
            excess = gain * value_of(entry) - cut
            if excess <= 0:
                break
            sums[number_of(entry)] += excess
            read += 1
        run.entries_read += read


@step
def collect(work: Work, members: Array, size: int, bounds: Array) -> int:
    """Pack the head items whose bound reaches the bar into `keys`, and count them."""
    bar, count = max(np.float32(work.run[0].bar), np.float32(1e-37)), 0
    for block in range(0, size, 16):
        start, reaches = np.uint64(block), False
        for lane in range(16):  # Vectorised, and most blocks hold no such item.
            reaches |= bounds[start + np.uint64(lane)] >= bar
        for slot in range(block, min(block + 16, size) if reaches else block):
            work.keys[np.uint64(count)] = pack(bounds[slot], members[slot])
            count += bounds[slot] >= bar
    return count


@step
def _probe_tail(
    index: Index, work: Work, least_weight: float, total_weight: float, reach: float
) -> float:
    """Credit the tail's candidates and return their base, which alone stays under `reach`."""
    run, far, profile = work.run[0], index.head.far, work.profile
    base = 0.7 * reach
    threshold = base / total_weight
    for position in range(run.heads):
        slot, gain = profile.slots[position], profile.gains[position]
        cut = max(profile.weights[position], least_weight) * threshold
        over = gain * value_of(far.extents[slot].floor) - cut
        if over > (reach - base) / 2:
            queue_raters(index, work, position)
            run.rows_read += 1
            continue
        if over > 0:  # The list ends too soon, but the base has room for the difference.
            base, cut = base + over, cut + over
        for entry in far.entries[slot, : far.extents[slot].length]:
            excess, item = gain * value_of(entry) - cut, number_of(entry)
            if excess <= 0:
                break
            credit(work.walk, run, item, excess / index.items[item].scale)
            run.entries_read += 1
    walk_queue(index, work, np.bool_(False))  # type: ignore[arg-type]
    return base


@kernel
def two_phase_ranking(
    index_box: Box, work_box: Box, user: int, mode: int, k: int, allowed: Array, excluded: Array,
    share: float,
) -> int:  # fmt: skip
    """The top k. Thresholds are set so that the base is `share` of the pilots' k-th score."""
    index, work = index_box.value, work_box.value
    begin(index, work, user, mode, k, allowed, excluded)
    run, head, totals = work.run[0], index.head, index.totals[0]
    members, bounds, walked = totals.members, work.sums[_BOUNDS], work.sums[_WALKED]
    margin = run.margin * (totals.drift if run.trended else 1.0)

    for slot in range(members):
        bounds[slot] = walked[slot] = 0
    walk_tail(index, work)
    for at in range(run.touched):
        item = work.walk.touched[at]
        if head.slots[item] != TAIL:
            scale = head.scales[head.slots[item]]
            walked[head.slots[item]] = max(work.walk.marks[item].walked * scale, _TINY)
    least_weight, total_weight = _heaviest(index, work)
    _pilot(index, work, allowed)

    run.threshold = share * run.bar / total_weight if run.heads else 0.0
    base, head_margin = np.float32(run.threshold * total_weight), np.float32(margin)
    for slot in range(members):
        bounds[slot] = walked[slot]
    _probe_head(index, work, least_weight, run.threshold)
    for slot in range(members):
        bounds[slot] = (base + bounds[slot]) * work.open[slot] * head_margin
    explore(index, work, collect(work, head.members, members, bounds))

    if members == len(head.members):  # Else every item has a slot.
        reach = run.bar / (MAX_TAIL_FACTOR * margin)
        tail_base = (
            _probe_tail(index, work, least_weight, total_weight, reach) if run.heads else 0.0
        )
        count = 0
        for at in range(run.touched):
            item = work.walk.touched[at]
            bound = _walked_bound(index, work, item, tail_base) * margin
            if bound >= run.bar and head.slots[item] == TAIL and is_open(work, allowed, item):
                work.keys[count] = pack(bound, item)
                count += 1
        explore(index, work, count)
    return end(index, work, user, excluded)
