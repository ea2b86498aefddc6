"""One login's working space. Each item that the login meets gets a slot, the user's own first.

Slots are given in an order that follows from the facts, so they can break ties.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import int64, uint32

from toprecs.ranking.blend.recent import HORIZONS
from toprecs.ranking.blend.vectors import LANES
from toprecs.state.kernels.jit import Array, inline_step
from toprecs.state.kernels.selection import number_of, pack

SCANNED = 1024  # of the user's latest events
SEEDS = 32  # the latest distinct items among them, from which candidates are sought
FROM_NEIGHBOURS = 30  # candidates
BLOCK = 640  # the most candidates
SIGNALS = 68
OF_CANDIDATE = 56  # signals; the rest describe the login, and are the same for all
HIDDEN = 64
_LAST = 2**31 - 1

RUN = np.dtype(
    [
        ("user", np.int64),  # -1 for a visitor
        ("now", np.float64),
        ("slots", np.int64),  # the last one in use; 0 is none
        ("owned", np.int64),  # slots up to this hold the user's items
        ("events", np.int64),  # that were scanned
        ("length", np.int64),  # of the whole profile
        ("sitting", np.int64),  # events within half an hour of the last
        ("seeds", np.int64),
        ("candidates", np.int64),
        ("latest_sum", np.float64),
        ("best_walk", np.float64),
        ("best_neighbour", np.float64),
    ]
)
SLOT = np.dtype(
    [
        ("item", np.uint32),
        ("voters", np.uint32),  # a bit for each seed whose walk came here
        ("alike", np.uint32),  # and for each that shares a rare term
        ("shared", np.float32),  # the weight of those terms
        ("two_steps", np.float32),  # credit from the walk's best items, walked in their turn
        ("latest", np.float32),  # credit for ending the histories that the walk met
        ("neighbour_score", np.float32),
        ("neighbour_rank", np.uint16),  # from 1
        ("rank", np.uint16),  # from 1: its best in any source, which is `source`
        ("source", np.uint8),
        ("closed", np.uint8),  # excluded from this login
        ("sampled", np.uint8),  # the last horizon that it was drawn from, plus 1
        ("owned", np.uint8),
        ("verb", np.uint8),  # of an event that the walk met
    ],
    align=True,
)
OWNED = np.dtype(
    [
        ("time", np.float64),  # of the latest event
        ("first_time", np.float64),
        ("weight", np.float32),  # how much meeting the item in another's history says
        ("decayed", np.float32),
        ("events", np.int32),
        ("unstored", np.int32),  # of those, how many came with the login
        ("later", np.int32),  # the user's events since
        ("level", np.int32),  # the strongest
        ("verb", np.int32),  # that event's
        ("disliked", np.int32),
        ("level_sum", np.int32),  # this and `heat` count stored events only
        ("heat", np.int32, len(HORIZONS)),
    ]
)
SEED = np.dtype(
    [("item", np.int32), ("liking", np.float32), ("weight", np.float32), ("hidden", np.int32)]
)
MARK = np.dtype([("in_last", np.float32), ("in_latest", np.float32)])  # a term's part in seeds

HIT = np.dtype(
    [("score", np.float64)]
    + [(field, np.int32) for field in ("item", "first", "second", "third", "reason")]
)


class Workspace(NamedTuple):
    run: Array  # one record
    slot_of: Array  # by item
    slots: Array
    credits: Array  # by slot and channel of the walk
    owned: Array  # by slot
    seeds: Array  # seed s is in slot s + 1
    gains: Array  # by channel, for the history being read
    gain_sums: Array
    window: Array  # the slots of the events being read
    keys: Array
    candidates: Array  # slots
    signals: Array  # by signal and candidate
    clipped: Array  # the same, within the range that a network knows
    scores: Array
    hits: Array
    marks: Array  # by term; all zero between logins
    because: Array  # by rank among the neighbours
    own_items: Array  # by slot, from the first


def _aligned(*shape: int) -> Array:
    """Zeros in float32 that start with a cache line, so that no vector of them straddles two."""
    size = math.prod(shape)
    spare = np.zeros(size + LANES, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][:size].reshape(shape)


def workspace_for(items: int, terms: int) -> Workspace:
    """Pages that no login writes cost nothing."""
    return Workspace(
        run=np.zeros(1, RUN),
        slot_of=np.zeros(items, np.uint32),
        slots=np.zeros(items + 1, SLOT),
        credits=_aligned(items + 1, LANES),
        owned=np.zeros(SCANNED + 1, OWNED),
        seeds=np.zeros(SEEDS, SEED),
        gains=_aligned(LANES),
        gain_sums=_aligned(LANES),
        window=np.zeros(64, np.uint32),
        keys=np.zeros(items + BLOCK, np.int64),
        candidates=np.zeros(BLOCK, np.uint32),
        signals=_aligned(SIGNALS, BLOCK + LANES),
        clipped=_aligned(SIGNALS, BLOCK + LANES),
        scores=_aligned(BLOCK),
        hits=np.zeros(BLOCK, HIT),
        marks=np.zeros(terms, MARK),
        because=np.zeros((FROM_NEIGHBOURS, 3), np.int32),
        own_items=np.zeros(SCANNED, np.int32),
    )


@inline_step
def ranking_key(value: float, place: int) -> int:
    """Sorts by a positive value, and among equals puts the earlier place first."""
    return pack(value, _LAST - place)


@inline_step
def place_in(key: int) -> int:
    return int(_LAST - int64(number_of(key)))


@inline_step
def slot_for(work: Workspace, item: int) -> int:
    """The item's slot: a blank one, if it had none."""
    run, known = work.run[0], work.slot_of[item]
    run.slots += known == 0  # No branch: on a large catalogue it would often be mispredicted.
    slot = work.slot_of[item] = uint32(known | run.slots * (known == 0))
    work.slots[slot].item = item
    return slot  # type: ignore[no-any-return]


@inline_step
def clear(work: Workspace) -> None:
    run, credits = work.run[0], work.credits
    for slot in range(1, run.slots + 1):
        work.slot_of[work.slots[slot].item] = 0
        work.slots[slot] = work.slots[0]
        for channel in range(LANES):
            credits[slot, channel] = 0
    run.slots = run.candidates = 0
