"""How good a top-k list is, when each item is relevant or not. The definitions are TREC's."""

import math
from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np

from toprecs.state.kernels.jit import Array
from toprecs.stream.events import Scale


class Quality(NamedTuple):
    """One list's metrics, or their means over many lists."""

    ndcg: float
    recall: float
    precision: float
    map: float
    mrr: float


def lowest_relevant(scale: Scale) -> float:
    """Seven tenths up the scale: 4 of 5 stars are relevant, and 7 of 10."""
    return round(0.3 * scale[0] + 0.7 * scale[1], 9)


def quality(items: Sequence[str], relevant: Set[str], k: int) -> Quality:
    """Judge the first k of the distinct `items`. At least one item must be `relevant`."""
    ranks = [rank for rank, item in enumerate(items[:k], 1) if item in relevant]
    ideal = range(1, min(k, len(relevant)) + 1)
    return Quality(
        ndcg=sum(map(_discount, ranks)) / sum(map(_discount, ideal)),
        recall=len(ranks) / len(relevant),
        precision=len(ranks) / k,
        map=sum(hits / rank for hits, rank in enumerate(ranks, 1)) / len(relevant),
        mrr=1 / ranks[0] if ranks else 0.0,
    )


def margin(scores: Array, users: Array) -> float:
    """Half of the 95% interval of a mean score, or 1 if all the scores are one user's.

    A user's logins are alike, so the error is clustered by `users`, who are numbered from 0.
    """
    from scipy.special import stdtrit

    sums = np.bincount(users, scores - scores.mean())
    if (count := len(sums)) < 2:
        return 1.0
    error = math.sqrt(np.square(sums).sum() * count / (count - 1)) / len(scores)
    return float(stdtrit(count - 1, 0.975) * error)


def _discount(rank: int) -> float:
    return 1 / math.log2(rank + 1)
