"""How good a top-k list is, when each item is relevant or not. The definitions are TREC's."""

import math
from collections.abc import Sequence, Set
from typing import NamedTuple


class Quality(NamedTuple):
    """One list's metrics, or their means over many lists."""

    ndcg: float
    recall: float
    precision: float
    map: float
    mrr: float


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
