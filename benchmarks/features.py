"""Every feature, on shapes of data that nothing was tuned on, and through every interface.

Usage: python -m benchmarks.features DATASETS
"""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
from tests.support.broker import running_broker
from tests.support.broker_clients import TOPRECS, Instance, Topics, wait_for

from benchmarks.data import generated, public
from benchmarks.report import write_table
from benchmarks.timing import compile_kernels, duration, latencies, some_users, stream, timed, times
from toprecs import Recommender

PAGE = "features.md"
SIZES = 100_000, 1_000_000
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


SHAPES = {"dense": dense, "sparse": sparse, "bursty": bursty, "delete-heavy": ordinary}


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


def median(work, inputs):
    return np.median(latencies(work, inputs))


def python_features(ratings, folder, deleting):
    base, events = ratings.take(slice(-10_200)), as_dicts(ratings.take(slice(-10_200, None)))
    write_csv(base, folder / "ratings.csv")
    with Recommender(folder / "store", scale=(1, 5)) as rec:
        yield "`load`", timed(rec.load, folder / "ratings.csv")
        if deleting:  # Half of the data goes, and then two events in three are unrates.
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


def shapes_table():
    cells = defaultdict(lambda: defaultdict(list))
    for shape, generate in SHAPES.items():
        for size in SIZES:
            with tempfile.TemporaryDirectory() as folder:
                features = python_features(generate(size), Path(folder), shape == "delete-heavy")
                for feature, seconds in features:
                    cells[feature][shape].append(seconds)
    write_cells("shapes", cells, list(SHAPES))


def command(*arguments):
    subprocess.run([*TOPRECS, *map(str, arguments)], check=True, capture_output=True)


def as_flags(login):
    login = dict(login)
    words = ["similar", login.pop("item")] if "item" in login else ["recommend"]
    words += [login.pop("user")] if "user" in login else []
    for name, value in login.items():
        parts = (
            [f"{item}={rating}" for item, rating in value.items()] if name == "profile" else value
        )
        words += ["-k", value] if name == "k" else [f"--{name}", ",".join(parts)]
    return words


def through(ask, send, ratings, tries):
    """Queries and writes through one interface. A write counts until a login has seen it."""
    send(tagging(ratings))
    ask({"user": "first"})
    for name, options in logins(ratings).items():
        yield name, median(ask, map(options, range(tries)))
    newcomers, users = count(), some_users(ratings, tries)

    def write(events):
        send(events)
        ask({"user": events[0]["user"]})

    def batch(size):
        return [
            {"user": f"new{next(newcomers) // 40}", "item": ratings.items[item], "rating": 4}
            for item in np.random.default_rng(next(newcomers)).choice(ratings.item, size)
        ]

    yield "a rating, then a login", median(write, [batch(1) for _ in users])
    yield "1,000 ratings, then a login", median(write, [batch(1000) for _ in users[:10]])
    yield "a forget, then a login", median(write, [[{"type": "forget", "user": u}] for u in users])


def interfaces(ratings, folder, broker):
    path, data = folder / "ratings.csv", ["--data", folder / "store"]
    write_csv(ratings, path)
    with Recommender(scale=(1, 5)) as rec:
        yield "Python", [("a file in", timed(rec.load, path))]
        yield "Python", through(lambda login: rec.recommend(**login), rec.apply, ratings, 100)

    def load_events(events):
        (folder / "events.jsonl").write_text("\n".join(map(json.dumps, events)))
        command("load", folder / "events.jsonl", *data)

    yield "command line", [("a file in", timed(command, "load", path, "--scale", "1,5", *data))]
    yield (
        "command line",
        through(lambda login: command(*as_flags(login), *data), load_events, ratings, 1),
    )

    with (
        running(Instance(folder / "store")) as service,
        httpx.Client(base_url=service.url()) as http,
    ):
        ask, send = (
            lambda body, to=route: http.post(to, json=body).raise_for_status()
            for route in ("recommendations", "events")
        )
        yield "HTTP", through(ask, send, ratings, 100)

    with (
        Topics(broker.servers, f"{len(ratings)}.") as topics,
        running(Instance(folder / "follower", *topics.flags, "--scale", "1,5")) as service,
    ):

        def replay():
            command("replay", path, *topics.flags)
            wait_for(lambda: topics.ask(user="first")["fresh"])

        topics.ask(user="first")
        yield "Kafka", [("a file in", timed(replay))]
        yield "Kafka", through(lambda login: topics.ask(**login), topics.rate, ratings, 100)


@contextmanager
def running(service):
    try:
        wait_for(service.ready)
        yield service
    finally:
        service.stop()


def interfaces_table():
    cells = defaultdict(lambda: defaultdict(list))
    with running_broker() as broker:
        for size in SIZES:
            with tempfile.TemporaryDirectory() as folder:
                for interface, features in interfaces(ordinary(size), Path(folder), broker):
                    for feature, seconds in features:
                        cells[feature][interface].append(seconds)
    write_cells("interfaces", cells, ["Python", "HTTP", "Kafka", "command line"])


def write_cells(name, cells, columns):
    rows = [
        [feature, *(" → ".join(map(duration, taken[column])) for column in columns)]
        for feature, taken in cells.items()
    ]
    write_table(PAGE, name, ["", *columns], rows)


def start_up_table():
    def run(*arguments):
        return median(
            lambda _: subprocess.run(arguments, check=True, capture_output=True), range(5)
        )

    with tempfile.TemporaryDirectory() as folder:
        with Recommender(folder, scale=(1, 5)) as rec:
            rec.engine.load(public(sys.argv[1], "ml-100k")[0])
        taken = {
            "importing numba and numpy": run(sys.executable, "-c", "import numba, numpy"),
            "`toprecs --help`": run(*TOPRECS, "--help"),
            "`toprecs recommend`, on ML-100K": run(*TOPRECS, "recommend", "1", "--data", folder),
        }
    floor = taken["importing numba and numpy"]
    rows = [(name, duration(seconds), times(seconds / floor)) for name, seconds in taken.items()]
    write_table(PAGE, "start-up", ["command", "time", "against the import"], rows)


if __name__ == "__main__":
    compile_kernels()
    with Recommender() as first:
        first.load(pd.DataFrame({"user": [1, 2], "item": [1, 2], "rating": 5}))
        first.train("mf"), first.predict(1, 2), first.verify()
    shapes_table()
    interfaces_table()
    start_up_table()
