"""Probe and explore in plain Python, to read before the kernels. Tests hold the two equal.

A candidate's score is its boost times the sum of its N largest *contributions*, one from each
rated item: that item's weight times their similarity.

Give each rated item a *cut*. A contribution is at most its cut plus its *excess* over that cut, so

    the sum of any N contributions  <=  the N largest cuts (the *base*)  +  all the excesses.

Only the top of a neighbour list has any excess, so that bound is cheap. It holds for any cuts:
low ones read more entries, and high ones leave more candidates to be scored.
"""

from collections import defaultdict
from heapq import nlargest

Similarities = dict[str, dict[str, float]]
"""For each rated item, its neighbours and their similarities, in falling order."""


def probe(
    weights: dict[str, float],
    lists: Similarities,
    boosts: dict[str, float],
    n: int,
    threshold: float,
) -> dict[str, float]:
    """An upper bound on each candidate's score. The candidates are the keys of `boosts`."""
    # Only N cuts enter the base, so the other items may have the N-th cut for nothing.
    heaviest = nlargest(n, weights.values())
    base = threshold * sum(heaviest)
    excesses: dict[str, float] = defaultdict(float)
    for rated, weight in weights.items():
        cut = threshold * max(weight, heaviest[-1])
        for neighbour, similarity in lists[rated].items():
            if weight * similarity <= cut:
                break
            excesses[neighbour] += weight * similarity - cut
    return {item: boost * (base + excesses[item]) for item, boost in boosts.items()}


def explore(
    weights: dict[str, float], lists: Similarities, boosts: dict[str, float], n: int, k: int,
    bounds: dict[str, float],
) -> list[tuple[str, float]]:  # fmt: skip
    """The top k and their scores: score the best bounds first, until no other could get in."""
    hits: list[tuple[str, float]] = []
    for item in sorted(bounds, key=bounds.__getitem__, reverse=True):
        if len(hits) == k and bounds[item] < hits[-1][1]:
            break
        contributions = (weight * lists[rated].get(item, 0) for rated, weight in weights.items())
        if score := boosts[item] * sum(nlargest(n, contributions)):
            hits = sorted([*hits, (item, score)], key=lambda hit: (-hit[1], hit[0]))[:k]
    return hits
