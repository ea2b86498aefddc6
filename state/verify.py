"""Checks live memory against a fresh rebuild from the store."""

import hashlib

import msgspec
import numpy as np

from toprecs.state.index.arrays import TAIL
from toprecs.state.index.lists import Lists, entry_of
from toprecs.state.index.live import joined
from toprecs.state.index.similarity import clear_row, pair_value, walk_row
from toprecs.state.kernels.intrinsics import Box
from toprecs.state.kernels.jit import Array, kernel, step
from toprecs.state.state import State
from toprecs.stream.errors import StoreError
from toprecs.stream.progress import progress

_ITEM_SUMS = ("norm", "likers", "liking", "square_sum", "rating_sum", "heat")
_TOTALS = ("ratings", "pairs", "rating_sum", "liking_squares", "heat", "unit")


def verify(live: State) -> None:
    """Raise if the ratings, the catalogue, any sum or any list's bounds differ."""
    headless = msgspec.structs.replace(live.parameters, memory=0, scale=live.scale)
    fresh = State(live.store, headless, like=live)
    ours, theirs, items = live.memory.index, fresh.memory.index, len(live.items)
    _expect(_sorted_rows(live) == _sorted_rows(fresh), "the ratings")
    _expect(_occurrences(live) == _occurrences(fresh), "the actions")
    _expect(_others(live) == _others(fresh), "the catalogue, merges, trust or forgotten users")
    for field in _ITEM_SUMS:
        same = np.array_equal(ours.items[field][:items], theirs.items[field][:items])
        _expect(same, f"an item's {field}")
    for field in _TOTALS:
        _expect(ours.totals[field] == theirs.totals[field], f"the total of {field}")
    _expect(live.memory.newest == fresh.memory.newest, "the newest time")
    members = int(live.memory.totals["members"])
    with progress("verifying", members, "items") as bar:
        for slot in range(members):
            name = live.items.names[ours.head.members[slot]]
            _expect(_slot_agrees(live.memory.box, fresh.memory.box, slot), f"the pairs of {name!r}")
            bar.update()


def _expect(agrees: object, part: str) -> None:
    if not agrees:
        raise StoreError(f"memory differs from the store in {part}; a restart rebuilds it")


def _sorted_rows(state: State) -> list[bytes]:
    rows = joined(list(state.memory.all_rows()))
    order = np.argsort(rows.user.astype(np.int64) << 32 | rows.item)
    return [hashlib.sha256(column[order].data).digest() for column in rows]


def _occurrences(state: State) -> list[bytes]:
    columns = state.history.occurrences()[:4]
    order = np.lexsort(columns)
    return [hashlib.sha256(column[order].data).digest() for column in columns]


def _others(state: State) -> list[bytes]:
    return sorted(map(msgspec.json.encode, state.dataset.others()))


@step
def _is_listed(lists: Lists, slot: int, entry: int) -> bool:
    entries: Array = lists.entries[slot]
    low, high = 0, lists.extents[slot].length
    while low < high:
        middle = (low + high) >> 1
        if entries[middle] == entry:
            return True
        low, high = (middle + 1, high) if entries[middle] > entry else (low, middle)
    return False


@kernel
def _slot_agrees(live_box: Box, fresh_box: Box, slot: int) -> bool:
    """Whether a slot's row is right, and its lists hold exactly the entries above their floors."""
    live, fresh = live_box.value, fresh_box.value
    head, scratch, pearson = live.head, fresh.scratch, live.rules.pearson
    touched = walk_row(pearson, fresh.profiles, fresh.raters, scratch, head.members[slot])
    agrees, unlisted = (
        True,
        head.head_lists.extents[slot].length + head.tail_lists.extents[slot].length,
    )
    for other in range(live.totals[0].members):
        strength = pair_value(live.rules, scratch.sums, head.members[other])
        agrees &= strength == head.pair_values[slot, other]
        entry = entry_of(head.head_lists, strength, head.slot_norms[other], other)
        if entry > head.head_lists.extents[slot].floor:
            agrees &= _is_listed(head.head_lists, slot, entry)
            unlisted -= 1
    for other in scratch.touched[: 0 if pearson else touched]:
        entry = entry_of(head.tail_lists, scratch.sums[other, 0], head.frozen_norms[other], other)
        if head.slots[other] == TAIL and entry > head.tail_lists.extents[slot].floor:
            agrees &= _is_listed(head.tail_lists, slot, entry)
            unlisted -= 1
    clear_row(scratch, touched)
    return bool(agrees and unlisted == 0)
