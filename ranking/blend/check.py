"""Compares new weights with those in use and with the neighbours, and keeps the best."""

import math

import numpy as np

from toprecs.ranking.blend.login import rank_of
from toprecs.ranking.blend.network import weights_of
from toprecs.ranking.blend.past import Past
from toprecs.state.kernels.jit import Array
from toprecs.stream.blend import LAYOUT, Adopted, Check, Comparison, weights_for
from toprecs.stream.events import Blend

_LENGTH = 10


def _gain(rank: int) -> float:
    return 1 / math.log2(rank + 2) if 0 <= rank < _LENGTH else 0.0


class Scores:
    """NDCG@10 on the held-out events, each weighted by its liking; without and with repeats."""

    def __init__(self, past: Past, trained: Array, in_use: Blend | None) -> None:
        self._past, self.trained = past, trained
        self.in_use = [weights_of(weights_for(in_use, repeats)) for repeats in (False, True)]
        self.rows: list[list[tuple[float, float, float, float]]] = [[], []]

    def add(self, user: int, item: int, weight: float) -> None:
        """Score the login that was just gathered, after which the user chose `item`."""
        past, box = self._past, self._past.sources.box
        ranks = rank_of(box, self.trained, item)
        for repeats, in_use in enumerate(self.in_use):
            if repeats or not past.sources.timeline.has(user, item):
                listed = past.neighbours(user, _LENGTH, bool(repeats))
                old = -1 if in_use is None else rank_of(box, in_use, item)[repeats]
                rivals = listed.index(item) if item in listed else -1
                self.rows[repeats].append(
                    (weight, _gain(ranks[repeats]), _gain(old), _gain(rivals))
                )


def checked(scores: Scores, events: int) -> Blend:
    """The event that adopts, for each kind of login, the weights that did best, if any did."""
    comparisons, chosen = [], []
    adopted: Adopted
    for rows, in_use in zip(scores.rows, scores.in_use, strict=True):
        table = np.array(rows).reshape(-1, 4)
        trained, old, neighbours = (table[:, 0] @ table[:, 1:] / (table[:, 0].sum() or 1)).tolist()
        if trained > 0 and trained >= max(old, neighbours):
            adopted, weights = "trained", scores.trained
        elif in_use is not None and old >= neighbours:
            adopted, weights = "previous", in_use
        else:
            adopted, weights = "neighbours", None
        previous = None if in_use is None else old
        comparisons.append(Comparison(len(rows), trained, neighbours, previous, adopted))
        chosen.append(None if weights is None else weights.astype("<f4").tobytes())
    return Blend(LAYOUT, Check(events, *comparisons), *chosen)
