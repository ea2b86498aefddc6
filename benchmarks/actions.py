"""Which weights suit a view and a cart? Neighbour lists on RetailRocket's validation events.

Usage: python -m benchmarks.actions DATASETS
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.report import write_table
from toprecs import Recommender

WEIGHTS = [(0.1, 0.5), (0.25, 0.75), (0.5, 0.75), (0.75, 0.75), (0.75, 1), (1, 1)]


def gains(events, weights):
    """NDCG@10 of each item that is new to its user, from 50% to 80% of the way through."""
    start, stop = len(events) // 2, len(events) * 4 // 5
    is_new = ~events.duplicated(["user", "item"]) & events.duplicated("user")
    bought = set(events[:stop].query("action == 'purchase'")[["user", "item"]].itertuples(False))
    found = []
    with Recommender(data=None, actions=dict(zip(("view", "cart"), weights, strict=True))) as rec:
        rec.load(events[:start])
        for at in range(start, stop, 10):
            part = events[at : at + 10]
            for user, item in part[is_new[at : at + 10]][["user", "item"]].itertuples(False):
                items = [hit.item for hit in rec.recommend(user)]
                gain = 1 / np.log2(items.index(item) + 2) if item in items else 0
                found.append((gain, (user, item) in bought))
            rec.apply(part.to_dict("records"))
    gain, is_bought = np.array(found).T
    return gain, gain[is_bought > 0]


def cell(gain, unweighted):
    """The mean, and its paired difference from that with every weight at 1."""
    margin = gain - unweighted
    error = 1.96 * margin.std() / len(margin) ** 0.5
    return f"{gain.mean():.4f}" + f" ({margin.mean():+.4f} ± {error:.4f})" * bool(error)


def main(datasets):
    events = pd.read_csv(datasets / "retailrocket/events.csv.gz", dtype={"user": str, "item": str})
    events = events.sort_values("time", kind="stable").reset_index(drop=True)
    found = {weights: gains(events, weights) for weights in WEIGHTS}
    rows = [[*weights, *map(cell, both, found[1, 1])] for weights, both in found.items()]
    write_table("actions.md", "weights", ["view", "cart", "any new item", "one they buy"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
