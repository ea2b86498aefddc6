"""A predicted rating, from an item's nearest neighbours in the profile."""

import math

import numpy as np

from toprecs.state.index.arrays import Index
from toprecs.state.index.update import RATING_UNIT
from toprecs.state.kernels.jit import Array
from toprecs.topk.query import Query

# Each is so many ratings' worth of belief that a bias is 0.
_ITEM_PRIOR = 5.0
_USER_PRIOR = 5.0
_NEIGHBOUR_PRIOR = 0.03  # the same for the neighbours' residual, in squared similarity


def predicted_rating(
    index: Index, query: Query, item: int | None, neighbours: Array, similarities: Array
) -> float:
    """Under `rating`, the neighbours' weighted mean; else biases plus their mean residual."""
    rules, totals = index.rules, index.totals[0]
    order = np.argsort(query.items)
    places = order[np.searchsorted(query.items, neighbours, sorter=order)]
    if rules.pearson and len(neighbours):
        estimate = similarities @ query.ratings[places] / similarities.sum()
        return float(np.clip(estimate, rules.low, rules.high))

    # From here on, ratings are shares of the scale.
    span = rules.high - rules.low
    mean = totals["rating_sum"] / RATING_UNIT / totals["ratings"] if totals["ratings"] else 0.5

    def item_bias(items: Array | int) -> Array:
        counts = index.raters.spans["length"][items]
        excess = index.items["rating_sum"][items] / RATING_UNIT - mean * counts
        return np.asarray(excess / (counts + _ITEM_PRIOR))

    residuals = (query.ratings - rules.low) / span - mean - item_bias(query.items)
    user_bias = math.fsum(residuals.tolist()) / (len(residuals) + _USER_PRIOR)
    weights = similarities**2
    nearby = weights @ (residuals[places] - user_bias) / (weights.sum() + _NEIGHBOUR_PRIOR)
    share = mean + user_bias + nearby + (0.0 if item is None else item_bias(item))
    return float(np.clip(rules.low + span * share, rules.low, rules.high))
