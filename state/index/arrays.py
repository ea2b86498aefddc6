"""The arrays that answers are computed on. All of it is derived from the stored ratings."""

from typing import NamedTuple

import numpy as np

from toprecs.state.ids import Spellings
from toprecs.state.index.lists import Lists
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
        # What a login reads comes first, to share a cache line.
        ("norm", np.float64),  # a cosine is the pair's dot product times both items' norms
        ("trend_factor", np.float32),  # as of the last sweep's `unit` and `ratio`
        ("likers", np.int32),  # raters whose level is above 0; under `rating`, all
        ("liking", np.int64),  # summed over its ratings, in twelfths
        ("heat", np.int64),  # in fixed point against the start of `epoch`
        ("epoch", np.int64),  # that of its newest like
        ("frozen_at", np.int32),  # under `rating`: its raters when its norm was frozen
        ("square_sum", np.int64),  # of levels; 0 under `rating`
        ("rating_sum", np.int64),  # in fixed point
    ],
    align=True,
)

TOTALS = np.dtype(
    [
        ("items", np.int64),
        ("ratings", np.int64),
        ("pairs", np.int64),  # of ratings by one user
        ("rating_sum", np.int64),
        ("liked_items", np.int64),  # items with likers
        ("newest", np.float64),  # the time of the newest rating
        ("newest_removed", np.int64),  # then `newest` is only an upper bound
        ("members", np.int64),  # head slots in use
        ("planned", np.int64),  # slots that the data deserved when the head was built
        ("weakest", np.int64),  # likers of the weakest head item, when last looked for
        ("most_squares", np.int64),  # that a head item's `square_sum` may reach
        ("is_overfull", np.int64),  # whether one has, so that the head must be chosen anew
        # The clock (clock.py).
        ("likes", np.int64),  # ratings with any liking
        ("held_times", np.int64),
        ("lacks_times", np.int64),  # whether there may be older likes than those held
        ("silence_start", np.float64),  # the time that stragglers count at
        ("silence_end", np.float64),  # the first straggler's time, or infinity
        ("silences", np.int64),  # how often those two have changed
        # Heat and trend (heat.py).
        ("liking", np.int64),
        ("liking_squares", np.int64),  # the sum of each item's liking, squared
        ("thin_liking", np.int64),  # an item with no more than this gains nothing from trend
        ("heat", np.int64),  # against the start of `epoch`
        ("epoch", np.int64),  # that of the present
        ("unit", np.float64),  # the fixed-point heat of a full like at the present
        ("ratio", np.float64),  # all heat over all liking
        # The last sweep over all items (upkeep.py).
        ("swept_unit", np.float64),
        ("swept_ratio", np.float64),
        ("drift", np.float64),  # no item's trend factor exceeds its stored one times this
    ]
)


class Head(NamedTuple):
    """The items with so many raters that their pairs are kept, each in a slot.

    A pair's *value* is an integer: its dot product of levels, or under `rating` its correlation
    in fixed point, rounded up, with the six sums behind it in `moments`.

    Lists rank a neighbour by the pair's value times the neighbour's *frozen norm*, which stays put
    while ratings come and go. So an event changes only the entries of the pairs that it touches.
    A login multiplies by the neighbour's *correction*: its true norm, and trend, over the frozen.
    """

    slots: Array  # by item: its slot, or TAIL
    frozen_norms: Array  # by item
    members: Array  # by slot: its item
    slot_norms: Array  # by slot: its item's frozen norm
    corrections: Array  # by slot; row 0 without trend, row 1 with it
    pair_values: Array  # slots × slots, symmetric, zero on the diagonal
    moments: Array  # the lower triangle, flattened
    head_lists: Lists  # a slot's best neighbours in the head, by slot
    tail_lists: Lists  # a slot's best neighbours in the tail, by item; empty under `rating`


class Changes(NamedTuple):
    """One slot's changed pairs, in columns of 32 bits so that loops over them vectorise."""

    partners: Array  # the other slots
    levels: Array  # the user's, for those
    olds: Array
    news: Array
    norms: Array  # the other slot's, frozen
    floors: Array  # of the other slot's list
    flags: Array
    places: Array  # of the pairs that have one flag


class Scratch(NamedTuple):
    """Working space. `sums` are all zero between uses."""

    sums: Array  # by item: one pair sum, or six
    touched: Array  # the items that have sums
    row_entries: Array  # by slot: a whole row, as list entries
    entries: Array  # those that a list is being made from
    moves: Array
    changes: Changes


class Index(NamedTuple):
    """Everything that kernels read."""

    rules: Rules
    profiles: Rows  # by user, oldest first
    raters: Rows  # by item, in the order of users; without times and ratings
    items: Array
    warmths: Array  # by item: its heat from each of its latest epochs, the newest first
    totals: Array  # one record
    exceeding: Array  # the share of similarities above each of `EDGES`
    like_times: Array  # the newest, in rising order
    head: Head
    scratch: Scratch
    spellings: Spellings


@inline_step
def has_tail(index: Index) -> bool:
    """While a slot is free, every item with a supporter has one."""
    return bool(index.totals[0].members == len(index.head.members))
