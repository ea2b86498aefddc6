"""Large, sparse and lopsided data, each in a process of its own so that its peak memory shows.

Usage: python -m benchmarks.scale DATASETS
"""

import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.data import generated, public, ten_million
from benchmarks.report import write_table
from benchmarks.timing import (
    compile_kernels,
    duration,
    latencies,
    some_users,
    split_stream,
    stream,
    timed,
    times,
)
from toprecs import Recommender
from toprecs.stream.ratings import Ratings


def with_rows(ratings, user, item, users=(), items=()):
    """More ratings of 5, which may be by new users and of new items."""
    more = (
        user.astype(np.int32),
        item.astype(np.int32),
        np.full(len(user), 5.0),
        np.zeros(len(user)),
    )
    old = ratings.user, ratings.item, ratings.rating, ratings.time
    columns = map(np.concatenate, zip(old, more, strict=True))
    return Ratings([*ratings.users, *users], [*ratings.items, *items], *columns)


def heavy_user(folder):
    ratings, _ = public(folder, "epinions")
    counts = np.bincount(ratings.item)
    items = np.random.default_rng(0).choice(len(counts), 50_000, False, counts / counts.sum())
    return with_rows(ratings, np.full(50_000, len(ratings.users)), items, users=["heavy"])


def universal_item(_):
    ratings = generated(5_000_000, users=500_000, items=50_000)
    users = np.arange(len(ratings.users))
    return with_rows(ratings, users, np.full(len(users), len(ratings.items)), items=["universal"])


CASES = {
    "ML-1M": (lambda folder: public(folder, "ml-1m")[0], "2GB"),
    "Epinions: 296,000 items": (lambda folder: public(folder, "epinions")[0], "2GB"),
    "the same, and a user with 50,000 ratings": (heavy_user, "2GB"),
    "generated: 10M ratings, 10,700 items": (lambda _: ten_million(), "2GB"),
    "the same, with a budget for half its items": (lambda _: ten_million(), "139MB"),
    "generated: 5M ratings, and an item that all 500,000 users rated": (universal_item, "2GB"),
    "generated: 30M ratings, a million items": (
        lambda _: generated(30_000_000, 300_000, 1_000_000),
        "2GB",
    ),
}


def prepare(name, folder, path):
    ratings = CASES[name][0](folder)
    base, events = split_stream(ratings)
    ids = {
        "user": pa.DictionaryArray.from_arrays(base.user, base.users),
        "item": pa.DictionaryArray.from_arrays(base.item, base.items),
    }
    pq.write_table(pa.table(ids | {"rating": base.rating}), path, row_group_size=2**22)
    return events, some_users(base, 2000)


def measure(path, memory, events, users):
    compile_kernels()
    with Recommender(scale=(1, 5), memory=memory) as rec:
        loading = timed(rec.load, path)
        event = stream(rec, events)
        logins = latencies(rec.recommend, users)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        for user in users[:10]:
            if rec.recommend(user) != rec.recommend(user, algorithm="naive-1"):
                raise SystemExit(f"two-phase and Naive-1 disagree for {user}")
        return (
            loading,
            event,
            np.median(logins),
            np.percentile(logins, 99),
            rec.status().head_items,
            peak,
        )


def apart(work, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def main(folder):
    rows, reference = [], None
    for name, (_, memory) in CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch) / "ratings.parquet"
            events, users = apart(prepare, name, folder, path)
            loading, event, login, p99, head, peak = apart(measure, path, memory, events, users)
        reference = reference or (event, login)
        rows.append(
            (
                name,
                f"{head:,}",
                f"{peak / 1e9:.2f} GB",
                duration(loading),
                f"{duration(event)} ({times(event / reference[0])})",
                f"{duration(login)} ({times(login / reference[1])})",
                duration(p99),
            )
        )
        print(*rows[-1], sep=" | ", flush=True)
    header = ["data", "head items", "peak memory", "`load`", "an event", "top 10, median", "p99"]
    write_table("README.md", "scale", header, rows)


if __name__ == "__main__":
    main(sys.argv[1])
