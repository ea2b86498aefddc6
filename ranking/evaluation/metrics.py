"""How good a top-k list is, when each item is relevant or not. The definitions are TREC's."""

import math
from collections.abc import Sequence, Set
from typing import NamedTuple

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


def _discount(rank: int) -> float:
    return 1 / math.log2(rank + 1)
