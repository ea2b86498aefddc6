"""Generated ratings of several shapes, and what the features that need no clicks take on them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.data import generated
from benchmarks.timing import median, some_users, stream, timed
from toprecs import Recommender

RATING_SIZES = 100_000, 1_000_000
START, YEAR = 1.6e9, 365 * 86_400


def dated(ratings):
    return replace(ratings, time=START + np.linspace(0, YEAR, len(ratings)).round())


def dense(size):
    """A quarter of all pairs are rated."""
    side = int(2 * size**0.5)
    return dated(generated(size, side, side, seed=1, skew=0.2, tastes=4))


def sparse(size):
    """Three ratings a user, and most items have one."""
    return dated(generated(size, size // 3, size, seed=2, skew=0.8))


def ordinary(size):
    return dated(generated(size, size // 40, size // 50, seed=3))


def bursty(size):
    """Each item is rated in the few days after its release."""
    ratings, rng = ordinary(size), np.random.default_rng(4)
    released = START + YEAR * rng.random(len(ratings.items))
    moments = (released[ratings.item] + rng.exponential(3 * 86_400, size)).round()
    return replace(ratings, time=moments).take(np.argsort(moments))


RATING_SHAPES = {"dense": dense, "sparse": sparse, "bursty": bursty, "delete-heavy": ordinary}


def write_csv(ratings, path):
    ids = {
        "user": np.array(ratings.users)[ratings.user],
        "item": np.array(ratings.items)[ratings.item],
    }
    pd.DataFrame(ids | {"rating": ratings.rating, "time": ratings.time.astype(int)}).to_csv(
        path, index=False
    )


def as_dicts(ratings):
    return [
        {"user": e.user, "item": e.item, "rating": e.rating, "time": e.time}
        for e in ratings.events()
    ]


def tagging(ratings):
    return [{"type": "item", "item": item, "tags": ["rare"]} for item in ratings.items[::100]]


def logins(ratings):
    """For each kind of query, its options for the n-th try."""
    users = some_users(ratings, 300)
    items = [ratings.items[item] for item in ratings.item[:: len(ratings) // 1000]]
    return {
        "top 10": lambda n: {"user": users[n]},
        "top 100": lambda n: {"user": users[n], "k": 100},
        "a tag on 1% of items": lambda n: {"user": users[n], "tags": ["rare"]},
        "a visitor with 3 ratings": lambda n: {
            "profile": dict.fromkeys(items[3 * n : 3 * n + 3], 5)
        },
        "a stranger": lambda n: {"user": f"stranger{n}"},
        "similar items": lambda n: {"item": items[n]},
    }


def rating_features(folder, shape, size):
    ratings = RATING_SHAPES[shape](size)
    base, events = ratings.take(slice(-10_200)), as_dicts(ratings.take(slice(-10_200, None)))
    write_csv(base, folder / "ratings.csv")
    with Recommender(folder / "store", scale=(1, 5)) as rec:
        yield "`load`", timed(rec.load, folder / "ratings.csv")
        if shape == "delete-heavy":  # Half goes, and then two events in three are unrates.
            unrates = [event | {"type": "unrate"} for event in as_dicts(base)]
            rec.apply(unrates[::2])
            events = [
                e
                for trio in zip(events[:3400], unrates[1::4], unrates[3::4], strict=False)
                for e in trio
            ]
        yield "an event, in batches", stream(rec, events[:10_000])
        yield "an event alone", median(rec.apply, events[10_000:])
        rec.apply(tagging(base))
        for name, options in logins(base).items():
            yield name, median(lambda login: rec.recommend(**login), map(options, range(300)))
        yield (
            "`predict`",
            median(lambda event: rec.predict(event["user"], event["item"]), events[:300]),
        )
        yield "`train` `mf`", timed(rec.train, "mf")
        yield (
            "top 10 by `mf`",
            median(lambda user: rec.recommend(user, ranker="mf"), some_users(base, 300)),
        )
        yield "`forget`", median(rec.forget, some_users(base, 20))
        yield "`export`", timed(lambda: sum(1 for _ in rec.export()))
        yield "`verify`", timed(rec.verify)
        yield "`backup`", timed(rec.backup, folder / "backup")
        yield "`purge`, which retrains", timed(rec.purge)
    yield "opening", timed(lambda: Recommender(folder / "store").close())
