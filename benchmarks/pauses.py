"""Logins from two threads, while a store grows, and beside the costliest requests.

Usage: python -m benchmarks.pauses DATASETS [--only threads growth http kafka]
"""

import itertools
import json
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
from msgspec.json import encode

from benchmarks.data import clickstream, public
from benchmarks.report import write_table
from benchmarks.sections import run_sections
from benchmarks.serving import server
from benchmarks.timing import duration, timed, times
from toprecs import Recommender
from toprecs.consumers.interpreter import shorten_pauses
from toprecs.consumers.service import Service
from toprecs.stream.logins import Login

PAGE = "pauses.md"
EVENTS, BATCH = 20_000_000, 50_000
JSON = {"Content-Type": "application/json"}
ANYONE = encode({"user": "anyone"})


def threads(_):
    [clicks] = clickstream(1_000_000, batch=1_000_000)
    users = [clicks.users[user] for user in np.random.default_rng(0).choice(clicks.user, 3000)]
    rows = []
    with Recommender(data=None) as rec, ThreadPoolExecutor(2) as pool:
        rec.engine.load(clicks)
        rec.train()

        def log_in(ranker, part):
            for user in part:
                rec.recommend(user, ranker=ranker)

        def seconds(ranker, count):
            parts = [users[start::count] for start in range(count)]
            return timed(lambda: list(pool.map(partial(log_in, ranker), parts)))

        for ranker in "blend", "neighbours":
            one, two = np.median([[seconds(ranker, n) for n in (1, 2)] for _ in range(7)], axis=0)
            rates = (f"{len(users) / each:,.0f}" for each in (one, two))
            rows.append([ranker, *rates, times(one / two)])
    write_table(PAGE, "threads", ["ranker", "one thread", "two threads", "gain"], rows)


@contextmanager
def meanwhile(work, rest=0.005):
    """Do `work` over and over on another thread. The list gets the seconds that each took."""
    seconds, stop = [], threading.Event()

    def repeat():
        while not stop.wait(rest):
            seconds.append(timed(work))

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(repeat)
        try:
            yield seconds
        finally:
            stop.set()
    running.result()


def spread(seconds):
    return [f"{len(seconds):,}", *map(duration, np.percentile(seconds, [50, 99, 100]))]


def growth(_):
    shorten_pauses()
    rows, users, rng = [], ["nobody"], np.random.default_rng(0)
    batches, done = clickstream(EVENTS, batch=BATCH), 0
    with Recommender(data=None) as rec, Service(rec.engine) as service:
        while not service.ready:
            time.sleep(0.1)

        def log_in():
            service.answer(Login(user=users[rng.integers(len(users))], k=10))

        for stop in (EVENTS // 20, EVENTS // 4, EVENTS // 2, EVENTS):
            start, began = done, time.perf_counter()
            with meanwhile(log_in, 0.02) as seconds:
                for batch in itertools.islice(batches, (stop - start) // BATCH):
                    rec.engine.load(batch)
                    users, done = batch.users, done + len(batch)
                rate = (done - start) / (time.perf_counter() - began)
                while not rec.engine.blend:
                    time.sleep(0.1)
            rows.append([f"{start:,} to {done:,}", f"{rate:,.0f}", *spread(seconds)])
            print(rows[-1], flush=True)
    header = ["events", "a second", "logins", "median", "p99", "longest"]
    write_table(PAGE, "growth", header, rows)


def epinions(folder):
    """It has no times, so its ratings come in a random order."""
    ratings = public(folder, "epinions")[0]
    ratings = ratings.take(np.random.default_rng(0).permutation(len(ratings)))
    return replace(ratings, time=1.5e9 + 60.0 * np.arange(len(ratings)))


def costly_logins(ratings, sizes):
    """By name. Profiles begin with the most rated items, which cost the most."""
    popular = [ratings.items[item] for item in np.argsort(-np.bincount(ratings.item))]
    logins = {
        "`k` and `offset` of 10,000": {"user": ratings.users[0], "k": 10_000, "offset": 10_000}
    }
    for size in sizes:
        items = itertools.islice(itertools.cycle(popular), size)
        logins[f"a `profile` of {size:,}"] = {"profile": list(items)}
    return logins


def many_clicks(ratings):
    return [{"user": "heavy", "item": item} for item in ratings.items[:100_000]]


def beside(cases, log_in, rate):
    """A row for each case, which is repeated for at least two seconds."""
    rows = []
    for name, work in cases.items():
        with meanwhile(rate, 0.05), meanwhile(log_in) as seconds:
            took = [timed(work)]
            while sum(took) < 2 and "`" in name:
                took.append(timed(work))
            time.sleep(0.1)
        rows.append([name, duration(np.median(took)), *spread(seconds)[2:]])
        print(rows[-1], flush=True)
    return rows


def http(folder):
    ratings, rng, rows = epinions(folder), np.random.default_rng(0), []
    for objective, flags in ("ranking", []), ("rating", ["--objective", "rating"]):
        with tempfile.TemporaryDirectory() as store:
            with Recommender(store, scale=(1, 5), objective=objective) as rec:
                rec.engine.load(ratings)
                if objective == "ranking":
                    rec.train()
            with server(store, *flags) as client:
                rows += [[objective, *row] for row in over_http(client, ratings, rng, objective)]
    header = ["objective", "request", "it takes", "others' p99", "others' longest"]
    write_table(PAGE, "http", header, rows)


def over_http(client, ratings, rng, objective):
    def post(path, body):
        client.post(path, content=body, headers=JSON).raise_for_status()

    def log_in():
        client.get(f"/users/{rng.choice(light)}/recommendations").raise_for_status()

    def rate():
        post("/events", json.dumps({"user": f"new{rng.integers(10**9)}", "item": "1", "rating": 5}))

    def every_list():
        with client.stream("GET", "/recommendations.csv") as reply:
            for _ in itertools.islice(reply.iter_lines(), 20_000):
                pass

    light = np.array(ratings.users)[np.bincount(ratings.user) <= 100]
    logins = costly_logins(ratings, [20_000, 1_000_000] if objective == "ranking" else [20_000])
    if objective == "ranking":
        exact = {"ranker": "neighbours"}
        logins |= {f"{name}, by the neighbours": each | exact for name, each in logins.items()}
    cases = {"none": partial(time.sleep, 2)}
    for name, login in logins.items():
        cases[name] = partial(post, "/recommendations", json.dumps(login))
    cases["a POST of 100,000 clicks"] = partial(post, "/events", json.dumps(many_clicks(ratings)))
    cases["deleting that user"] = lambda: client.delete("/users/heavy").raise_for_status()
    cases["an export of lists"] = every_list
    return beside(cases, log_in, rate)


def kafka(folder):
    from tests.support.broker import running_broker

    from benchmarks.kafka import fill_packed, serving, topics

    ratings, rng = epinions(folder), np.random.default_rng(0)
    with Recommender(data=None, scale=(1, 5)) as rec:
        rec.engine.load(ratings)
        rec.train()
        events = list(rec.export())
    with running_broker() as broker:
        settings = topics(broker, "pauses.")
        fill_packed(settings, events)
        del events
        large = asking(settings, max_request_size=2**24, compression_type="lz4")
        with serving(settings, (1, 5)), large as ours, asking(settings) as others:
            rows = over_kafka(ours, others, ratings, rng)
    write_table(PAGE, "kafka", ["record", "it takes", "others' p99", "others' longest"], rows)


@contextmanager
def asking(settings, **sending):
    """Gives a function that sends a record of events, and one that waits for a login's reply.

    A large value must not hold up this process's other clients. So both take encoded JSON, and
    replies come through toprecs' reader, since kafka-python's own takes 4 KiB at a time.
    """
    from kafka import KafkaProducer

    from toprecs.stream.kafka.cluster import PARTITIONS
    from toprecs.stream.kafka.reader import open_reader

    def send(user, events):
        producer.send(settings.ratings, events, user.encode()).get()

    def ask(login):
        mark = b'{"id":"%d-%d",' % (id(producer), next(ids))
        producer.send(settings.logins, mark + login[1:])
        while True:
            for reply in reader.read():
                if reply.value.startswith(mark):
                    assert not reply.value.startswith(mark + b'"error"'), reply.value
                    return reply.value

    producer, ids = KafkaProducer(bootstrap_servers=settings.servers, **sending), itertools.count()
    with producer, open_reader(settings) as reader:
        reader.seek({(settings.recommendations, number): 0 for number in range(PARTITIONS)})
        for _ in range(200):
            ask(ANYONE)
        yield send, ask


def over_kafka(ours, others, ratings, rng):
    def write(events):
        send("heavy", events)
        while b'"fresh":true' not in ask(ANYONE):
            pass

    def log_in():
        others[1](encode({"user": str(rng.choice(light))}))

    def rate():
        user = f"new{rng.integers(10**9)}"
        others[0](user, encode({"user": user, "item": "1", "rating": 5}))

    (send, ask), light = ours, np.array(ratings.users)[np.bincount(ratings.user) <= 100]
    cases = {"none": partial(time.sleep, 2)}
    for name, login in costly_logins(ratings, [20_000, 1_000_000]).items():
        cases[name] = partial(ask, encode(login))
        cases[f"{name}, by the neighbours"] = partial(ask, encode(login | {"ranker": "neighbours"}))
    cases["a record of 100,000 clicks"] = partial(write, encode(many_clicks(ratings)))
    cases["forgetting that user"] = partial(write, encode({"type": "forget", "user": "heavy"}))
    return beside(cases, log_in, rate)


if __name__ == "__main__":
    run_sections(__doc__, [threads, growth, http, kafka])
