"""Large, sparse and lopsided data, each in a process of its own so that its peak memory shows.

Usage: python -m benchmarks.scale DATASETS [--only SECTION ...] [--millions 1 100]
"""

import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.data import clickstream, generated, public, ten_million
from benchmarks.report import write_table
from benchmarks.sections import run_sections
from benchmarks.timing import (
    STREAMED,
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

CLICK_FIELDS = ["user", "item", "action", "session", "time"]
FILE_ROWS = 10**7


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


def peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def resident_memory():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def gigabytes(size):
    return f"{size / 1e9:.2f} GB"


def measure(path, memory, events, users):
    compile_kernels()
    with Recommender(scale=(1, 5), memory=memory) as rec:
        loading = timed(rec.load, path)
        event = stream(rec, events)
        logins = latencies(rec.recommend, users)
        peak = peak_memory()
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


def shapes(folder, _):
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
                gigabytes(peak),
                duration(loading),
                f"{duration(event)} ({times(event / reference[0])})",
                f"{duration(login)} ({times(login / reference[1])})",
                duration(p99),
            )
        )
        print(*rows[-1], sep=" | ", flush=True)
    header = ["data", "head items", "peak memory", "`load`", "an event", "top 10, median", "p99"]
    write_table("README.md", "scale", header, rows)


def write_clicks(folder, count):
    """Parquet files of ten million clicks. Returns the last events, which they lack."""
    tables, done = [], 0
    for rows in clickstream(count, batch=STREAMED):
        if (done := done + len(rows)) < count:
            texts = (rows.users, rows.user), (rows.items, rows.item), rows.action, rows.session
            columns = [pa.array(names).take(codes) for names, codes in texts]
            tables.append(pa.table([*columns, rows.time], CLICK_FIELDS))
        if done % FILE_ROWS == 0 or done == count:
            pq.write_table(pa.concat_tables(tables), folder / f"{done:012}.parquet")
            tables = []
    return [{field: getattr(event, field) for field in CLICK_FIELDS} for event in rows.events()]


def fill_and_serve(folder, events):
    compile_kernels()
    with Recommender(folder / "store") as rec:
        loading = sum(timed(rec.load, path) for path in sorted(folder.glob("*.parquet")))
        training = timed(rec.train)
        event = stream(rec, events)
        users = list({event["user"]: None for event in events})[:2000]
        login = np.median(latencies(rec.recommend, users))
        sizes = resident_memory(), peak_memory()
        for user in users[:3]:
            exact = rec.recommend(user, ranker="neighbours")
            if exact != rec.recommend(user, ranker="neighbours", algorithm="naive-1"):
                raise SystemExit(f"two-phase and Naive-1 disagree for {user}")
        print(rec.status().blend, flush=True)
        return *map(gigabytes, sizes), *map(duration, (loading, training, event, login))


def restart(folder, user):
    compile_kernels()
    start = time.perf_counter()
    with Recommender(folder / "store") as rec:
        opened = time.perf_counter()
        rec.recommend(user)
        return (
            duration(opened - start),
            duration(time.perf_counter() - start),
            gigabytes(peak_memory()),
        )


def clickstreams(_, millions):
    served, restarted = [], []
    for count in (int(each) * 10**6 for each in millions):
        with tempfile.TemporaryDirectory() as scratch:
            events = apart(write_clicks, folder := Path(scratch), count)
            served.append((f"{count:,}", *apart(fill_and_serve, folder, events)))
            restarted.append((f"{count:,}", *apart(restart, folder, events[0]["user"])))
        print(*served[-1], *restarted[-1][1:], sep=" | ", flush=True)
    header = ["events", "memory", "peak", "`load`", "`train`", "an event", "a blended login"]
    write_table("README.md", "clickstreams", header, served)
    header = ["events", "opening", "until the first blended login", "peak"]
    write_table("README.md", "restarts", header, restarted)


def live_through(folder, events):
    """Memory and its peak, after more events of which only the last eleventh are kept."""
    compile_kernels()
    with Recommender(folder, retention=30) as rec:
        for rows in clickstream(events, batch=5000, days=330):
            rec.engine.load(rows)
            rec.apply({"type": "forget", "user": user} for user in rows.users[::200])
        rec.together(["sku-1"])  # It builds the timeline that the blend reads.
        return resident_memory(), peak_memory()


def turnover(*_):
    with tempfile.TemporaryDirectory() as folder:
        used, peak = apart(live_through, folder, 5_500_000)
        fresh, _ = apart(live_through, folder, 0)
    row = gigabytes(fresh), f"{gigabytes(used)} ({used / fresh:.2f}×)", gigabytes(peak)
    write_table("README.md", "turnover", ["a fresh start", "after ten turnovers", "peak"], [row])


if __name__ == "__main__":
    run_sections(__doc__, [shapes, clickstreams, turnover], millions=["1", "100"])
