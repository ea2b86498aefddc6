"""Ingest and login latency through a real broker, against bare kafka-python loops.

python -m benchmarks.kafka DATASETS_DIR [ingest] [source] [latency]
"""

import json
import multiprocessing
import random
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import chain, cycle, islice
from pathlib import Path

import msgspec
import numpy as np
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from tests.support.broker import running_broker

from benchmarks.data import public
from benchmarks.report import write_table
from toprecs.stream.kafka import clients
from toprecs.stream.kafka.cluster import PARTITIONS, open_cluster
from toprecs.stream.kafka.sender import Sender
from toprecs.stream.kafka.settings import KafkaSettings
from toprecs.stream.sources.settings import SourceSettings

PAGE = "kafka.md"
LOAD = 5000
"""Ratings a second."""
HELD_BACK = 200_000
LOGINS, WARM_UP_LOGINS = 1000, 300


def topics(broker, prefix):
    settings = KafkaSettings(servers=broker.servers, prefix=prefix)
    with open_cluster(settings) as cluster:
        cluster.create_missing([settings.ratings, settings.logins, settings.recommendations])
    return settings


def as_record(event):
    """What an application would send: a key, and one undated rating."""
    value = {"user": event.user, "item": event.item, "rating": event.rating}
    return event.user, msgspec.json.encode(value)


def fill_singly(settings, events):
    with Sender(settings, patience=60, linger_ms=20) as sender:
        for event in events:
            sender.send(settings.ratings, *as_record(event))
        sender.flush()


def fill_packed(settings, events):
    with Sender(settings, patience=60) as sender:
        for start in range(0, len(events), 200_000):
            sender.send_events(events[start : start + 200_000])
        sender.flush()


def follow(consumer, settings, topic):
    partitions = [TopicPartition(topic, number) for number in range(PARTITIONS)]
    consumer.assign(partitions)
    return partitions


def clocks():
    """Seconds by the wall, and of the processor in all threads."""
    return np.array([time.perf_counter(), time.process_time()])


def poll_only(settings, count, open_consumer):
    started = clocks()
    with open_consumer() as consumer:
        for partition in follow(consumer, settings, settings.ratings):
            consumer.seek(partition, 0)
        while count:
            count -= sum(map(len, consumer.poll(1000).values()))
        return clocks() - started


def bare_loops(broker, settings, count):
    consumers = {
        "bare loop, default options": lambda: KafkaConsumer(bootstrap_servers=broker.servers),
        "bare loop, toprecs' options": lambda: clients.consumer(settings, "bare"),
    }
    return {name: poll_only(settings, count, one) for name, one in consumers.items()}


def ingest(settings, count, scale):
    from toprecs import Recommender
    from toprecs.consumers.service import Service

    with Recommender(scale=scale) as recommender:
        recommender.engine.warm_up()
        started = clocks()
        with Service(recommender.engine, settings) as service:
            while service.stats.lag != 0 or not service.stats.snapshot().events:
                service.wait(0.05)
            seconds = clocks() - started
        held = recommender.engine.admin.status()
        assert count in (held.ratings, held.actions), held
    return seconds


def ingest_table(broker, events, scale):
    singly, packed, count = topics(broker, "singly."), topics(broker, "packed."), len(events)
    fill_singly(singly, events)
    fill_packed(packed, events)
    bare = bare_loops(broker, singly, count)
    ours = {
        "**toprecs**, one event a record": ingest(singly, count, scale),
        "**toprecs**, packed as `replay --kafka` packs them": ingest(packed, count, scale),
    }
    write_shares("ingest", "events a second", count, bare, ours)


def as_call(number, event):
    """A rating as a call of Segment's. A third of the users are signed in, and have two ids."""
    call = {
        "type": "track",
        "event": "Product Viewed",
        "messageId": f"{number:032x}",
        "userId": event.user if int(event.user) % 3 == 0 else None,
        "anonymousId": f"visitor-{event.user}",
        "timestamp": datetime.fromtimestamp(event.time, UTC).isoformat(timespec="milliseconds"),
        "properties": {"product_id": event.item, "price": 9.99, "currency": "USD"},
        "context": {"page": {"path": f"/products/{event.item}"}, "locale": "en-GB"},
    }
    return call["anonymousId"], msgspec.json.encode(call)


def source_table(broker, events, scale):
    clicks, count = topics(broker, "clicks."), len(events)
    with Sender(clicks, patience=60, linger_ms=20) as sender:
        for number, event in enumerate(events):
            sender.send(clicks.ratings, *as_call(number, event))
        sender.flush()
    source = SourceSettings(topic=clicks.ratings, format="segment")
    following = msgspec.structs.replace(topics(broker, "source."), sources=(source,))
    bare = bare_loops(broker, clicks, count)
    ours = {"**toprecs**, a JSON source": ingest(following, count, scale)}
    write_shares("source", "records a second", count, bare, ours)


def write_shares(table, unit, count, bare, ours):
    fastest = np.minimum(*bare.values())
    rows = [
        [name, f"{count / taken[0]:,.0f}", *(f"{share:.0%}" for share in fastest / taken)]
        for name, taken in (bare | ours).items()
    ]
    write_table(PAGE, table, ["reader", unit, "share", "share by processor time"], rows)


def echo(settings):
    options = {"bootstrap_servers": settings.servers}
    consumer = KafkaConsumer(
        settings.logins, group_id="echo", auto_offset_reset="earliest", **options
    )
    producer = KafkaProducer(**options)
    while True:
        for record in chain.from_iterable(consumer.poll(1000).values()):
            producer.send(settings.recommendations, record.value, record.key)


def send_steadily(settings, records, sent):
    """Every 5 ms, all the ratings that have come due."""
    producer = KafkaProducer(bootstrap_servers=settings.servers, linger_ms=5, metrics_enabled=False)
    records, started = cycle(records), time.monotonic()
    while True:
        due = int((time.monotonic() - started) * LOAD) - sent.value
        for key, value in islice(records, due):
            producer.send(settings.ratings, value, key.encode())
        sent.value += due
        time.sleep(0.005)


@contextmanager
def beside(work, *arguments):
    process = multiprocessing.get_context("spawn").Process(target=work, args=arguments)
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()


@contextmanager
def serving(settings, scale):
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--kafka", settings.servers, "--prefix", settings.prefix, "--data", folder]
        flags += ["--scale", "{},{}".format(*scale), "--port", "0", "--log-level", "warning"]
        process = subprocess.Popen([sys.executable, "-m", "toprecs", "serve", *flags])
        try:
            yield process
        finally:
            process.terminate()
            process.wait()


@contextmanager
def client(settings, users):
    """A function that times logins, and counts the replies that were not fresh."""
    rng = random.Random(0)
    options = {"bootstrap_servers": settings.servers}

    def time_logins(count):
        seconds, stale = [], 0
        for _ in range(count):
            time.sleep(rng.uniform(0, 0.02))
            user = rng.choice(users)
            login = json.dumps({"user": user, "k": 10}).encode()
            started = time.perf_counter()
            producer.send(settings.logins, login, user.encode())
            [[record]] = consumer.poll(300_000).values()
            seconds.append(time.perf_counter() - started)
            reply = json.loads(record.value)
            assert reply["user"] == user
            stale += not reply.get("fresh", True)
        return seconds, stale

    with KafkaProducer(**options) as producer, KafkaConsumer(**options) as consumer:
        for partition in follow(consumer, settings, settings.recommendations):
            consumer.seek(partition, 0)
        time_logins(WARM_UP_LOGINS)
        yield time_logins


def latency_table(broker, events, scale):
    users, timed = sorted({event.user for event in events}), {}
    bare, ours = topics(broker, "echo."), topics(broker, "logins.")
    fill_packed(ours, events[:-HELD_BACK])
    with serving(ours, scale), client(ours, users) as time_logins:
        idle = time_logins(LOGINS)
        sent = multiprocessing.get_context("spawn").RawValue("q", 0)
        with beside(send_steadily, ours, list(map(as_record, events[-HELD_BACK:])), sent):
            while sent.value < LOAD:
                time_logins(10)
            before, started = sent.value, time.monotonic()
            loaded = time_logins(LOGINS)
            rate = (sent.value - before) / (time.monotonic() - started)
    # The echo goes last, when the broker's JIT compiler has done the most.
    with beside(echo, bare), client(bare, users) as time_logins:
        timed["bare echo, idle"] = time_logins(LOGINS)
    timed["**toprecs**, idle"] = idle
    timed[f"**toprecs**, {rate:,.0f} ratings a second"] = loaded
    floor = np.median(timed["bare echo, idle"][0])
    rows = []
    for name, (seconds, stale) in timed.items():
        median, p99 = np.percentile(seconds, [50, 99])
        times = [f"{median * 1000:.1f} ms", f"{p99 * 1000:.1f} ms", f"{median / floor:.1f}×"]
        rows.append([name, *times, f"{stale} of {len(seconds):,}"])
    write_table(PAGE, "latency", ["", "median", "p99", "median against the echo", "stale"], rows)


def shuffled(folder):
    ratings, scale = public(folder, "ml-1m")
    order = np.random.default_rng(0).permutation(len(ratings))
    return list(ratings.take(order).events()), scale


def main(folder, *chosen):
    tables = {"ingest": ingest_table, "source": source_table, "latency": latency_table}
    events, scale = shuffled(Path(folder))
    with running_broker() as broker:
        for name in chosen or tables:
            tables[name](broker, events, scale)


if __name__ == "__main__":
    main(*sys.argv[1:])
