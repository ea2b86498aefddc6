"""The buffers that one thread's logins work in. Each has one meaning.

An item has a *number*. A head item also has a *slot*, and a profile's item a *position*. A *key*
packs a float with one of those, and sorts by the float. Each `state` is an array of one record.
"""

from typing import NamedTuple

import numpy as np

from toprecs.state.index.arrays import Index
from toprecs.state.kernels.jit import Array
from toprecs.state.kernels.rows import Rows, allocate

REASONS = 3
VISITOR = -1  # as a user: the profile in `Workspace.visitor`

# What a score is.
RECOMMEND = 0  # the objective's
SIMILAR = 1  # the sum of similarities, with no weights or trend

SCORING = np.dtype(
    [
        ("averaged", np.int64),  # whether a score is a weighted mean of ratings, or a sum
        ("trended", np.int64),
        ("shift", np.float64),  # added to a score to compare it with bounds, which are positive
        ("margin", np.float64),  # a bound times this covers its rounding in float32
        ("top_rating", np.float64),  # the profile's highest, under `rating`
    ]
)
EFFORT = np.dtype(
    [
        ("entries_read", np.int64),
        ("rows_read", np.int64),
        ("scored", np.int64),
        ("threshold", np.float64),
    ]
)


class Profile(NamedTuple):
    """The ratings that count, by position: head items first, and newest first among them."""

    state: Array
    items: Array
    slots: Array
    ratings: Array
    weights: Array  # liking times recency
    gains: Array  # weight times the item's norm: what a pair's dot product is multiplied by
    positions: Array  # by item, counting from 1; all zero between logins


PROFILE = np.dtype([("size", np.int64), ("heads", np.int64)])


class Candidates(NamedTuple):
    closed: Array  # by item: excluded, or the user's own; all false between logins
    corrections: Array  # by slot: the index's, but 0 if it is no candidate or is scored already
    queue: Array  # keys of the items to score, with what each may score at most


class Probe(NamedTuple):
    """What the `ranking` objective's probe adds up. Sums are by slot, in frozen norms."""

    state: Array
    heaviest: Array  # keys of the head's positions by weight, the N heaviest in front
    seeds: Array  # the slots that have a guess
    guesses: Array  # contributions from the very top of the heaviest items' lists
    recent_excess: Array  # from the positions before `recent`
    other_excess: Array  # from the rest, and all that the profile's tail items contribute
    other_squares: Array  # the sum of the squares of those
    bounds: Array  # on the score; 0 if it cannot make the list
    short_lists: Array  # the positions whose list ends above their cut
    short_cuts: Array  # and those cuts
    tail_cuts: Array  # keys of the head's positions by their cut in the tail's lists


PROBE = np.dtype(
    [
        ("recent", np.int64),  # if not 0, no later position outweighs the N-th heaviest
        ("lowest_cut", np.float64),  # the cut of those later positions
        ("raised", np.float64),  # what the base gained from cuts that were raised
        ("squared", np.int64),  # whether `other_squares` is filled
    ]
)


class Confirmed(NamedTuple):
    """By slot: the `rating` objective's sums over the correlations above its threshold."""

    counts: Array
    weights: Array
    shortfalls: Array  # each correlation times how far its rating is below the top one


class Walk(NamedTuple):
    """What walking co-raters leaves. A chain is a linked list of nodes, ended by 0."""

    state: Array
    credits: Array  # by item; all zero between logins
    credited: Array  # the items that have any
    places: Array  # by user: where they are in `co_raters`, if they are there
    co_raters: Array  # those whom this login has met
    queue: Array  # the users to visit
    nodes: Array


WALK = np.dtype(
    [
        ("met", np.int64),
        ("credited", np.int64),
        ("queued", np.int64),
        ("nodes", np.int64),
        ("scan_budget", np.int64),  # cells of profiles left to scan before linking pays; -1 after
    ]
)
CREDIT = np.dtype([("partial_score", np.float32), ("chain", np.int32)])  # a chain of its raters
CO_RATER = np.dtype(
    [
        ("user", np.int64),
        ("weight", np.float64),
        ("tail_chain", np.int32),  # their ratings of the profile's tail items
        ("head_chain", np.int32),  # and of its head items
        ("scanned", np.int32),
        ("alone_level", np.int32),
        ("alone_sum", np.float64),  # of any item that they alone rated, at that level
    ]
)
NODE = np.dtype([("next", np.int32), ("id", np.int32), ("level", np.int32)])


class Pairs(NamedTuple):
    """The candidate being scored, against the profile."""

    cut: Array  # one float, in frozen norms: near the last candidate's N-th value
    values: Array  # by position: its contribution, or under `rating` its correlation
    sums: Array  # by position: its pair sums, where the head does not keep them
    picked: Array  # the positions whose value is above a cut
    rough: Array  # their values in float32, if they are so few that ranking beats inserting
    nearest: Array  # the positions of the N largest values, largest first
    nearest_values: Array


class Hits(NamedTuple):
    state: Array
    heap: Array  # the worst hit on top; when the login ends, sorted
    hidden: Array  # by item: never given as a reason


HITS = np.dtype(
    [
        ("k", np.int64),
        ("size", np.int64),
        ("kth_score", np.float64),  # shifted; a candidate whose bound is under it is out
    ]
)
HIT = np.dtype(
    [("score", np.float64), ("item", np.int32)]
    + [(reason, np.int32) for reason in ("first", "second", "third")]
)


class Workspace(NamedTuple):
    scoring: Array  # one record
    effort: Array  # one record
    visitor: Rows
    profile: Profile
    candidates: Candidates
    probe: Probe
    confirmed: Confirmed
    walk: Walk
    pairs: Pairs
    hits: Hits


def workspace_for(index: Index, most_hits: int) -> Workspace:
    """Space for any login on this index. Pages that no login writes cost nothing."""
    # Loops without branches write one element past their count, and read slots in blocks.
    items, users = len(index.items) + 1, len(index.profiles.spans) + 1
    slots = len(index.head.members) + 16
    zeros = np.zeros
    return Workspace(
        scoring=zeros(1, SCORING),
        effort=zeros(1, EFFORT),
        visitor=allocate(np.array([items])),
        profile=Profile(
            state=zeros(1, PROFILE),
            items=zeros(items, np.uint32),
            slots=zeros(items, np.uint32),
            ratings=zeros(items),
            weights=zeros(items),
            gains=zeros(items),
            positions=zeros(items, np.int32),
        ),
        candidates=Candidates(
            closed=zeros(items, np.bool_),
            corrections=zeros(slots, np.float32),
            queue=zeros(items + slots, np.int64),
        ),
        probe=Probe(
            state=zeros(1, PROBE),
            heaviest=zeros(slots, np.int64),
            seeds=zeros(slots, np.uint32),
            guesses=zeros(slots, np.float32),
            recent_excess=zeros(slots, np.float32),
            other_excess=zeros(slots, np.float32),
            other_squares=zeros(slots, np.float32),
            bounds=zeros(slots // 8 * 8, np.float32),
            short_lists=zeros(slots, np.uint32),
            short_cuts=zeros(slots, np.float32),
            tail_cuts=zeros(slots, np.int64),
        ),
        confirmed=Confirmed(*(zeros(slots, np.float32) for _ in Confirmed._fields)),
        walk=Walk(
            state=zeros(1, WALK),
            credits=zeros(items, CREDIT),
            credited=zeros(items, np.uint32),
            places=zeros(users, np.uint32),
            co_raters=zeros(users, CO_RATER),
            queue=zeros(users, np.uint32),
            # A rating is in at most three chains, and once more while its user is visited.
            nodes=zeros(4 * len(index.raters.links), NODE),
        ),
        pairs=Pairs(
            cut=zeros(1),
            values=zeros(items),
            sums=zeros((items, index.scratch.sums.shape[1]), np.int64),
            picked=zeros(items, np.uint32),
            rough=zeros(32, np.float32),
            nearest=zeros(items, np.uint32),
            nearest_values=zeros(items),
        ),
        hits=Hits(zeros(1, HITS), zeros(most_hits + 1, HIT), zeros(items, np.bool_)),
    )
