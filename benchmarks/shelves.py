"""What shelves, their report and the scoring of arriving events cost.

Usage: python -m benchmarks.shelves DATASETS
"""

import sys
import time
from dataclasses import replace

import numpy as np

from benchmarks.data import public
from benchmarks.report import write_table
from benchmarks.timing import compile_kernels, duration, some_users
from toprecs import Recommender
from toprecs.consumers.scoring import SHARE, Scorer
from toprecs.stream.ratings import CLICK, Labels, Ratings

SHELVES = {"split": {"variants": ["a", "b"]}, "resting": {"variants": ["a", "b"], "rest": True}}
STREAMED, IMPRESSIONS = 500_000, 2_000_000


def cpu(work, *arguments, **keywords):
    start = time.process_time()
    work(*arguments, **keywords)
    return time.process_time() - start


def login_rows(rec, users):
    taken = {shelf: [] for shelf in (None, *SHELVES)}
    for _ in range(5):
        for shelf, seconds in taken.items():
            seconds += [cpu(rec.recommend, user, shelf=shelf) for user in users]
    names = "a plain login", "a shelf with variants", "the same, with `rest`"
    return [(name, duration(np.median(t))) for name, t in zip(names, taken.values(), strict=True)]


def scoring_row(rec, ratings):
    scorer, scoring, applying = Scorer(rec.engine, SHARE), 0.0, 0.0
    scorer.is_on = True
    events = list(ratings.events())
    for start in range(0, len(events), 1000):
        scoring += cpu(scorer.before, events[start : start + 1000])
        applying += cpu(rec.engine.apply, events[start : start + 1000])
    share, scored = scoring / applying, scorer.quality.scored
    return f"scoring {scored:,} of {len(events):,} streamed ratings", f"{share:.1%} of ingest"


def cited(ratings):
    """Impressions on one shelf, of which one in twenty is a click instead."""
    rng = np.random.default_rng(0)
    user, item = (
        rng.integers(len(ids), size=IMPRESSIONS, dtype=np.int32)
        for ids in (ratings.users, ratings.items)
    )
    times = np.linspace(ratings.time.min(), ratings.time.max(), IMPRESSIONS)
    return Ratings(
        ratings.users, ratings.items, user, item, np.full(IMPRESSIONS, CLICK), times,
        action=Labels(["impression", "click"], (rng.random(IMPRESSIONS) < 0.05).astype(np.int32)),
        shelf=Labels(["split"], user * 0), variant=Labels(["a", "b"], user % 2),
    )  # fmt: skip


if __name__ == "__main__":
    compile_kernels()
    ratings = public(sys.argv[1], "ml-1m")[0]
    order = np.random.default_rng(0).permutation(len(ratings))
    ratings = replace(ratings.take(order), time=1.6e9 + np.linspace(0, 90 * 86_400, len(ratings)))
    with Recommender(scale=(1, 5), shelves=SHELVES) as rec:
        rec.engine.load(ratings.take(slice(-STREAMED)))
        rec.engine.warm_up()
        rows = [scoring_row(rec, ratings.take(slice(-STREAMED, None)))]
        rec.engine.load(cited(ratings))
        rows += login_rows(rec, some_users(ratings, 1000))
        rec.report()
        rows.append(("the report", duration(cpu(rec.report))))
    write_table("features.md", "shelves", ["", "CPU time"], rows)
