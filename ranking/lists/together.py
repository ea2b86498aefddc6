"""Scores the items that share baskets with some given ones."""

import numpy as np

from toprecs.ranking.lists.baskets import read_baskets
from toprecs.state.index.build import Columns
from toprecs.state.kernels.intrinsics import Box
from toprecs.state.kernels.jit import Array, kernel
from toprecs.state.state import State
from toprecs.stream.ratings import CLICK
from toprecs.topk.query import EVERYTHING, NO_ITEMS, Allowed, Probe
from toprecs.topk.search import Search
from toprecs.topk.workspace import SIMILAR, VISITOR

ITEMS_READ = 64
RECENT_DAYS = 10.0
_BASKETS = 600  # in all
_RARITY, _SIZE, _POPULARITY, _RECENCY = 0.25, 0.6, 0.5, 0.2  # powers
_LEAST_SURPRISE = 0.05
_COMPARED, _LEAST_LIKENESS = 300, 0.02
_UNIT = 2**32  # Integer sums do not depend on the order of simultaneous baskets.


def likeness(state: State, search: Search, given: Array, items: Array, scores: Array) -> Array:
    """A factor for each item: how much the given ones' users like it, whenever they took it.

    A few hundred baskets are a small sample, and the neighbours know everybody. Only the items
    with the best scores are compared.
    """
    visit = Columns(NO_ITEMS, given, np.full(len(given), CLICK), np.zeros(len(given)))
    probe = Probe(VISITOR, visit, EVERYTHING, NO_ITEMS)
    best = search.best(probe, items, scores, _COMPARED).items.copy()
    mask = np.zeros(len(state.memory.index.items) + 1, np.bool_)
    mask[best] = True
    probe.mode, probe.allowed = SIMILAR, Allowed(mask, best)
    found, shares = search.top(probe, _COMPARED), np.zeros(len(mask))
    shares[found.items] = found.scores / found.scores.max(initial=1e-30)
    factors: Array = shares[items] + _LEAST_LIKENESS
    return factors


@kernel
def score_companions(
    timeline: Box, history: Box, verb: int, actions: Array, given: Array, may_name: Array,
    counts: Array, total: int, recent: Array,
) -> tuple[Array, Array, Array]:  # fmt: skip
    """The items, their scores, and by item number the given one that led to each, or -1.

    A basket weighs more for each given item in it, and less for its size. An item's score is the
    weight of its baskets, less what chance would give an item of its popularity.
    """
    each = _BASKETS // max(len(given), 1)
    members, ends, found_by = read_baskets(timeline, history, verb, actions, given, each)
    rarity, places = np.zeros(len(counts), np.float32), np.zeros(len(counts), np.int32)
    for item in given:
        rarity[item] = (counts[item] + 1) ** -_RARITY
    items, causes = np.empty(len(members) + 1, np.int32), np.empty(len(counts), np.int32)
    sums, heaviest = np.zeros(len(items), np.int64), np.zeros(len(items), np.int64)
    size = all_baskets = all_members = 0
    for basket in range(len(found_by)):
        held, match = members[ends[basket] : ends[basket + 1]], 0.0
        for item in held:
            match += rarity[item]
        weight, cause = int(_UNIT * match / len(held) ** _SIZE), found_by[basket]
        all_baskets, all_members = all_baskets + weight, all_members + weight * len(held)
        for item in held:
            if not places[item]:
                size = places[item] = size + 1
                items[size], causes[item] = item, -1
            sums[places[item]] += weight
            if may_name[cause] and weight > heaviest[places[item]]:
                heaviest[places[item]], causes[item] = weight, given[cause]

    scores = np.empty(size + 1)
    for place in range(1, size + 1):
        item = items[place]
        by_chance = all_members * (counts[item] / total) / sums[place]
        surprise = max(1 - by_chance**2, _LEAST_SURPRISE)
        # With more given items each has fewer baskets, which are then recent already.
        trend = (recent[item] + 1) ** (_RECENCY / len(given)) / (counts[item] + 5) ** _POPULARITY
        scores[place] = sums[place] / all_baskets * surprise * trend
    return items[1 : size + 1], scores[1:], causes
