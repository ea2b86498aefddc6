"""Two-phase probe for the `ranking` objective, whose score sums the N largest contributions.

Give each rated item a threshold t. Then that sum is at most the N largest thresholds (the *base*)
plus every contribution's excess over its own. Phase 1 reads the lists down to the thresholds and
adds up that bound; phase 2 is `explore`. Any thresholds give the exact answer.
"""

import numpy as np
from numba import float32, int64, uint64

from toprecs.state.index.arrays import TAIL, Index, has_tail
from toprecs.state.index.lists import bound_in, neighbour_in
from toprecs.state.index.upkeep import MAX_TAIL_FACTOR
from toprecs.state.kernels.intrinsics import Box, prefetch
from toprecs.state.kernels.jit import Array, fast_step, inline_step, kernel, step
from toprecs.state.kernels.selection import number_of, pack, partition, sort_descending, value_of
from toprecs.topk.explore import end, explore, finish_keys, is_open
from toprecs.topk.threshold import sum_threshold
from toprecs.topk.walk import credit, queue_raters, walk_queue, walk_tail
from toprecs.topk.work import LIGHT, SQUARES, TINY, Work, begin

_BOUNDS, _WALKED = 0, LIGHT  # rows of `Work.sums`; the walked counts as light
_AHEAD = 64  # items whose marks are on their way


@step
def _heaviest(index: Index, work: Work) -> tuple[float, float, float]:
    """The N-th largest weight in the head, the sum of the N largest, and the lists that count.

    An item's threshold is one similarity cut-off times its weight, or that N-th weight if more.
    Leaves the heaviest positions at the front of `keys`.
    """
    heads, weights, keys = work.run[0].heads, work.profile.weights, work.keys
    wanted = min(index.rules.neighbours, heads)
    for position in range(heads):
        keys[position] = pack(weights[position], position)
    partition(keys, 0, heads, max(wanted - 1, 0))
    least = weights[number_of(keys[wanted - 1])] if wanted else 0.0
    total, lists = wanted * least, 0.0
    for position in range(heads):
        total += max(weights[position] - least, 0.0)
        lists += min(weights[position] / least, 1.0) ** 2
    return least, total, lists


@step
def _pilot(index: Index, work: Work, allowed: Array) -> None:
    """Finish a few likely winners. The k-th of their scores says how high thresholds may be."""
    run, head, profile, keys = work.run[0], index.head, work.profile, work.keys
    sums, seen, lists = work.sums[_BOUNDS], profile.picked, min(index.rules.neighbours, run.heads)
    for at in range(lists):
        slot = profile.slots[number_of(keys[at])]
        prefetch(head.near.entries, slot * head.near.entries.shape[1])
        prefetch(head.near.entries, slot * head.near.entries.shape[1] + 16)
    count, quota = 0, 8 + run.k + (96 + run.heads // 2) // max(lists, 1)
    for at in range(lists):
        position = number_of(keys[at])
        slot, gain = profile.slots[position], float32(max(profile.gains[position], TINY))
        wanted = quota
        for entry in head.near.entries[slot, : head.near.extents[slot].length]:
            other = neighbour_in(head.near, entry)
            seen[uint64(count)] = other
            count += (sums[other] == 0) & (work.open[other] > 0)
            sums[other] += gain * bound_in(head.near, entry)
            wanted -= work.open[other] > 0
            run.entries_read += 1
            if wanted == 0:
                break
    for at in range(count):
        slot = seen[at]
        guess = (sums[slot] + work.sums[_WALKED, slot]) * work.open[slot]
        keys[at] = pack(guess, head.members[slot])

    wanted, least = run.k + 2 + run.k // 4, 0.0
    for at in range(min(run.touched, 2**13)):  # Pilots need not be the very best.
        item = work.walk.touched[at]
        guess = work.walk.marks[item].walked * head.item_scales[item]
        if guess <= least or not is_open(work, allowed, item):
            continue
        if head.slots[item] == TAIL or sums[head.slots[item]] == 0:
            keys[count] = pack(guess, item)
            count += 1
            if count > 4 * wanted:
                partition(keys, 0, count, wanted)
                count, least = wanted, value_of(keys[wanted])
    partition(keys, 0, count, wanted)
    finish_keys(index, work, min(count, wanted), True)


@inline_step
def _row_of(index: Index, work: Work, at: int, count: int) -> tuple[Array, float, float]:
    """A picked position's row, gain and cut. Past the last, a row that adds nothing."""
    profile, last = work.profile, min(at, count - 1)
    position = profile.picked[last]
    gain = float32(max(profile.gains[position], TINY) * (at < count))
    return index.head.strengths[profile.slots[position]], gain, float32(profile.values[last])


@fast_step
def _add_rows(index: Index, work: Work, sums: Array, squares: Array, count: int) -> None:
    """Add the excesses of the `picked` positions' whole rows; four at a time, to share the pass."""
    scales, zero = index.head.scales, float32(0)
    for at in range(0, count, 4):
        a, gain_a, cut_a = _row_of(index, work, at, count)
        b, gain_b, cut_b = _row_of(index, work, at + 1, count)
        c, gain_c, cut_c = _row_of(index, work, at + 2, count)
        d, gain_d, cut_d = _row_of(index, work, at + 3, count)
        for slot in range(len(sums)):
            w = max(float32(a[slot]) * scales[slot] * gain_a - cut_a, zero)
            x = max(float32(b[slot]) * scales[slot] * gain_b - cut_b, zero)
            y = max(float32(c[slot]) * scales[slot] * gain_c - cut_c, zero)
            z = max(float32(d[slot]) * scales[slot] * gain_d - cut_d, zero)
            sums[slot] += w + x + y + z
            if len(squares):
                squares[slot] += w * w + x * x + y * y + z * z


@step
def _probe_head(
    index: Index, work: Work, start: int, stop: int, sums: Array, squares: Array, least: float
) -> None:
    """Add up these positions' excesses. None has a threshold under that of the `least` weight."""
    run, head, profile = work.run[0], index.head, work.profile
    entries, rows, read = head.near.entries, 0, 0
    for position in range(start, stop):
        if position + 4 < run.heads:
            for line in range(0, 64 if profile.weights[position + 4] >= least else 16, 16):
                prefetch(entries, profile.slots[position + 4] * entries.shape[1] + line)
        slot, gain = profile.slots[position], float32(max(profile.gains[position], TINY))
        cut = float32(max(profile.weights[position], least) * run.threshold)
        extent = head.near.extents[slot]
        over = gain * bound_in(head.near, extent.floor) - cut
        if 0 < over < min(0.04 * run.bar - run.raised, 0.1 * cut):
            run.raised += over  # The list ends too soon, but only just.
            cut += over
        elif over > 0:
            profile.picked[rows], profile.values[rows] = position, cut
            rows += 1
            continue
        for entry in entries[slot, : extent.length]:
            excess = gain * bound_in(head.near, entry) - cut
            if excess <= 0:
                break
            sums[neighbour_in(head.near, entry)] += excess
            if len(squares):
                squares[neighbour_in(head.near, entry)] += excess * excess
            read += 1
    _add_rows(index, work, sums, squares, rows)
    run.entries_read += read + rows * len(sums)
    run.rows_read += rows


@step
def _collect_head(work: Work, members: Array, size: int) -> int:
    """Pack the head items whose bound is not 0 into `keys`, and count them."""
    bounds, count = work.sums[_BOUNDS], 0
    words = bounds.view(np.int64)
    for block in range(0, size, 8):
        bits = 0
        for word in range(4):  # Most blocks are all zero.
            bits |= words[uint64(block // 2 + word)]
        for slot in range(block, min(block + 8, size) if bits else block):
            work.keys[uint64(count)] = pack(bounds[slot], members[slot])
            count += bounds[slot] > 0
    return count


@step
def _probe_tail(index: Index, work: Work, lowest: float, reach: float) -> float:
    """Credit the tail's candidates and return their base, which alone stays under `reach`.

    A list is read to its floor. Where that would make the base too large, the item's raters are
    walked instead: readily if they are few, and otherwise only when it must be.
    """
    run, far, profile, keys = work.run[0], index.head.far, work.profile, work.keys
    for position in range(run.heads):
        floor = bound_in(far, far.extents[profile.slots[position]].floor)
        cut = max(floor * max(profile.gains[position], TINY), lowest * profile.weights[position])
        keys[position] = pack(cut * (1 + 1e-6), position)
    sort_descending(keys, run.heads)
    base, cut, uncounted = 0.0, 0.0, index.rules.neighbours
    for at in range(run.heads):
        position = int64(number_of(keys[at]))
        if uncounted:  # After N thresholds the rest add nothing to the base, and equal the last.
            expected = base
            for key in keys[at : min(at + uncounted, run.heads)]:
                expected += value_of(key)
            raters = index.items[profile.items[position]].supporters
            if expected > reach * min(0.3 + raters / 2000, 0.9):
                queue_raters(index, work, position)
                run.rows_read += 1
                continue
            cut = value_of(keys[at])
            base, uncounted = base + cut, uncounted - 1
        slot, gain = profile.slots[position], profile.gains[position]
        for entry in far.entries[slot, : far.extents[slot].length]:
            excess, item = gain * bound_in(far, entry) - cut, neighbour_in(far, entry)
            if excess <= 0:
                break
            credit(work.walk, run, item, excess / index.head.item_scales[item])
            run.entries_read += 1
    walk_queue(index, work, False)
    return base


@step
def _collect_tail(index: Index, work: Work, allowed: Array, base: float, margin: float) -> int:
    """Pack the tail items whose bound reaches the bar into `keys`, and count them."""
    run, head, keys, hopeful, count = work.run[0], index.head, work.keys, 0, 0
    enough = run.bar / (MAX_TAIL_FACTOR * margin) - base
    for at in range(run.touched):  # First without the items' records, each a cache miss.
        item, soon = work.walk.touched[at], work.walk.touched[min(at + _AHEAD, run.touched - 1)]
        prefetch(work.walk.marks, soon)
        prefetch(head.item_scales, soon)
        if work.walk.marks[item].walked * head.item_scales[item] >= enough:
            keys[uint64(hopeful)] = item
            hopeful += 1
    for at in range(hopeful):
        item = number_of(keys[at])
        record = index.items[item]
        bound = base / head.item_scales[item] + work.walk.marks[item].walked
        bound *= record.norm * (record.lift if run.trended else 1.0) * margin
        keys[uint64(count)] = pack(bound, item)
        count += (bound >= run.bar) & (head.slots[item] == TAIL) & is_open(work, allowed, item)
    return count


@kernel
def two_phase_ranking(
    index_box: Box, work_box: Box, user: int, mode: int, k: int, allowed: Array, excluded: Array,
    share: float,
) -> int:  # fmt: skip
    """The top k. A `share` of 0 or more fixes the base, as a share of the pilots' k-th score."""
    index, work = index_box.value, work_box.value
    begin(index, work, user, mode, k, allowed, excluded)
    run, head, totals = work.run[0], index.head, index.totals[0]
    members, bounds, walked = totals.members, work.sums[_BOUNDS], work.sums[_WALKED]
    drift = totals.drift if run.trended else 1.0

    for slot in range(members):
        bounds[slot] = walked[slot] = 0
    walk_tail(index, work)
    for item in (
        head.members[:members] if members < run.touched else work.walk.touched[: run.touched]
    ):
        slot, amount = head.slots[item], work.walk.marks[item].walked
        if slot != TAIL and amount:
            walked[slot] = max(amount * head.scales[slot], TINY)
    least_weight, total_weight, lists = _heaviest(index, work)
    _pilot(index, work, allowed)

    ceiling = run.bar / total_weight if run.heads else 0.0
    run.threshold = share * ceiling
    if share < 0:
        rescan = run.heads + 20 * (run.positions - run.heads)  # A tail item's pair is not at hand.
        run.threshold = sum_threshold(index, work.open[:members], lists, rescan, k, ceiling)
    for slot in range(members):
        bounds[slot] = 0
    recent = run.heads
    while recent and work.profile.weights[recent - 1] <= least_weight:
        recent -= 1
    run.recent = recent if 2 * recent < run.heads else 0
    # From many lists, far more than N excesses reach a candidate. Then √(N Σ excess²) is tighter.
    neighbours = float32(index.rules.neighbours)
    squares = work.sums[SQUARES, : members if lists > 4 * neighbours and run.bar > 1e-6 else 0]
    for slot in range(len(squares)):
        squares[slot] = walked[slot] * walked[slot]
    run.light_cut, run.raised, run.squared = least_weight * run.threshold, 0.0, len(squares) > 0
    _probe_head(index, work, 0, run.recent, bounds[:members], squares[:0], least_weight)
    _probe_head(index, work, run.recent, run.heads, walked[:members], squares, least_weight)
    base = float32(run.threshold * total_weight + run.raised)
    margin, bar = float32(run.margin * drift), max(float32(run.bar), float32(1e-37))
    for slot in range(members):
        light = walked[slot]
        if len(squares):
            light = min(light, np.sqrt(neighbours * squares[slot]))
        bound = (base + bounds[slot] + light) * work.open[slot] * margin
        bounds[slot] = bound if bound >= bar else float32(0)
    explore(index, work, _collect_head(work, head.members, members))

    if has_tail(index):
        reach = run.bar / (MAX_TAIL_FACTOR * run.margin * drift)
        tail_base = _probe_tail(index, work, 0.15 * reach / max(total_weight, TINY), reach)
        explore(index, work, _collect_tail(index, work, allowed, tail_base, run.margin * drift))
    return end(index, work, user, excluded)
