"""Clocks, and the loaded-then-streamed store that the engine's benchmarks start from."""

import time

import numpy as np

from toprecs import Recommender

STREAMED = 50_000


def timed(work, *arguments, **keywords):
    """Seconds that a call takes."""
    start = time.perf_counter()
    work(*arguments, **keywords)
    return time.perf_counter() - start


def latencies(work, inputs):
    return np.array([timed(work, one) for one in inputs])


def median(work, inputs):
    return np.median(latencies(work, inputs))


def duration(seconds):
    for unit, size in ("s", 1), ("ms", 1e-3), ("µs", 1e-6):
        if seconds >= size or unit == "µs":
            return f"{seconds / size:.{0 if seconds >= 10 * size else 1}f} {unit}"


def times(ratio):
    return f"{ratio:,.{0 if ratio >= 10 else 1}f}×"


def split_stream(ratings, streamed=STREAMED):
    """Most of the ratings as columns, and a random few as the dicts that `apply` takes."""
    held_back = np.zeros(len(ratings), bool)
    rows = np.random.default_rng(0).choice(len(ratings), streamed, replace=False)
    held_back[rows] = True
    events = ratings.take(rows).events()
    return ratings.take(~held_back), [
        {"user": e.user, "item": e.item, "rating": e.rating} for e in events
    ]


def stream(rec, events):
    """Apply events a thousand at a time, and return the seconds that each took."""
    batches = [events[start : start + 1000] for start in range(0, len(events), 1000)]
    return latencies(rec.apply, batches).sum() / len(events)


def some_users(ratings, count, seed=0):
    """Distinct users, so that no answer finds its data in the processor's cache from a repeat."""
    order = np.random.default_rng(seed).permutation(len(ratings.users))
    return [ratings.users[user] for user in order[:count]]


def compile_kernels():
    """So that no measurement includes the first run's compilation."""
    for objective in "ranking", "rating":
        with Recommender(objective=objective) as rec:
            rec.engine.warm_up()
