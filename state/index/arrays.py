"""The arrays that answers are computed on. All of it is derived from the stored ratings."""

from typing import NamedTuple

import numpy as np

from toprecs.state.ids import Spellings
from toprecs.state.index.lists import Queues
from toprecs.state.kernels.jit import Array, inline_step
from toprecs.state.kernels.rows import Rows

TAIL = -1
EDGES = np.linspace(0, 1, 201)


class Rules(NamedTuple):
    """The settings, in the kernels' units."""

    pearson: bool
    neighbours: int
    shrinkage: float
    damping: float  # in squared levels
    decay: float  # what a rating's weight is multiplied by for each later one
    trend: float
    half_life: float  # in seconds
    low: float
    high: float


ITEM = np.dtype(
    [
        ("norm", np.float64),  # a cosine is the pair's strength times both items' norms
        ("lift", np.float32),  # the trend factor, as of the last sweep's reference
        ("supporters", np.int32),  # raters whose level is above 0
        ("scaled_at", np.int64),  # supporters when the scale was chosen
        ("level_sum", np.int64),
        ("square_sum", np.int64),
        ("rating_sum", np.int64),  # in fixed point
        ("heat", np.int64),  # in fixed point against the start of `epoch`
        ("epoch", np.int64),
        ("newest", np.float64),
        ("at_newest", np.int64),  # ratings with exactly that time
    ]
)

TOTALS = np.dtype(
    [
        ("items", np.int64),
        ("ratings", np.int64),
        ("tombstones", np.int64),
        ("rating_sum", np.int64),
        ("supported", np.int64),  # items with supporters
        ("heat", np.int64),  # against the start of `epoch`
        ("epoch", np.int64),
        ("newest", np.float64),
        ("newest_removed", np.int64),
        ("swept_unit", np.float64),  # the reference that every `lift` was computed with
        ("swept_ratio", np.float64),
        ("drift", np.float64),  # no trend factor exceeds its `lift` times this
        ("members", np.int64),  # head slots in use
        ("weakest", np.int64),  # supporters of the weakest head item, when last looked for
    ]
)


class Head(NamedTuple):
    """The items with so many raters that their pairs are kept, each in a slot.

    A pair's *strength* is an integer: its dot product of levels, or under `rating` its
    similarity in fixed point, rounded up, with the six sums behind it in `moments`.

    Lists rank a neighbour by strength times the neighbour's *scale*, which stays frozen while
    ratings come and go. So an event changes only the entries of the pairs that it touches. What
    the scale misses of the neighbour's norm and trend is its *factor*, applied at login.
    """

    slots: Array  # by item: its slot, or TAIL
    item_scales: Array
    members: Array  # by slot: its item
    scales: Array  # by slot
    factors: Array  # row 0 without trend, row 1 with it
    strengths: Array  # slots × slots, symmetric, zero on the diagonal
    moments: Array  # the lower triangle, flattened
    near: Queues  # a slot's best neighbours in the head, by slot
    far: Queues  # a slot's best neighbours in the tail, by item; empty under `rating`


class Changes(NamedTuple):
    """One slot's changed pairs, in columns of 32 bits so that loops over them vectorise."""

    others: Array
    olds: Array
    news: Array
    scales: Array  # the other slot's
    floors: Array  # of the other slot's list
    flags: Array


class Scratch(NamedTuple):
    """Working space. `sums` and `levels` are all zero between uses."""

    sums: Array  # by item: one pair sum, or six
    touched: Array
    keys: Array
    moves: Array
    changes: Changes
    levels: Array  # by user


class Index(NamedTuple):
    """Everything that kernels read."""

    rules: Rules
    profiles: Rows  # by user, oldest first; an unrate stays as a NaN rating at level 0
    raters: Rows  # by item, in any order; live ratings only
    items: Array
    totals: Array  # one record
    exceeding: Array  # the share of similarities above each of `EDGES`
    head: Head
    scratch: Scratch
    spellings: Spellings


@inline_step
def has_tail(index: Index) -> bool:
    """While a slot is free, every item with a supporter has one."""
    return bool(index.totals[0].members == len(index.head.members))
