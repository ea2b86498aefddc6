"""Shards on partitions in memory, in any order and with any repeats, against one whole store."""

import json
import random
from contextlib import ExitStack

import pytest

from toprecs.consumers.engine import Engine
from toprecs.consumers.ingest import IngestConsumer
from toprecs.consumers.kafka.visitors import copy_to_users
from toprecs.consumers.metrics import Stats
from toprecs.state.parameters import Parameters
from toprecs.state.store.log import Position
from toprecs.stream.events import Describe
from toprecs.stream.kafka.decoding import Decoded
from toprecs.stream.kafka.passing import KEY, Router
from toprecs.stream.records import Record
from toprecs.stream.shards import Shard, shard_of

TOPIC, START, SHARDS = "toprecs.ratings", 1_700_000_000, 3
USERS = [f"u{number}" for number in range(14)]


class Log:
    """The `ratings` topic, with a partition for each shard. A record a second arrives."""

    def __init__(self):
        self.partitions, self.now = [[] for _ in range(SHARDS)], START

    def append(self, number, value, key=None):
        self.now += 1
        value = value if isinstance(value, bytes) else json.dumps(value).encode()
        offset = len(self.partitions[number])
        self.partitions[number].append(
            Record(TOPIC, number, offset, self.now * 1000, value, 1, key)
        )


class Replica:
    def __init__(self, engine, log, number, room=4000):
        self.engine, self.log, self.number, self.offset = engine, log, number, 0
        self.router = Router(Shard(number, SHARDS), room)
        self.ingest = IngestConsumer(engine, Stats())

    @property
    def is_behind(self):
        return self.offset < len(self.log.partitions[self.number])

    def step(self, count, crashes=False):
        """Read some records and pass on. One that crashes then does not store them."""
        records, batch = self.log.partitions[self.number][self.offset :][:count], Decoded()
        self.ingest.rewind(self.router)
        self.ingest.decode(records, batch)
        copy_to_users(batch, self.engine.lookup, self.router.shard)
        for number, value in self.router.records(batch.outbox):
            self.log.append(number, value, KEY)
        if not crashes:
            self.offset += len(records)
            self.ingest.store(batch, Position(TOPIC, None, {self.number: self.offset}))
        return batch


@pytest.fixture
def engine(tmp_path):
    with ExitStack() as stack:
        parameters = Parameters(scale=(1, 5), memory=0)
        yield lambda name: stack.enter_context(Engine(tmp_path / str(name), parameters))


def any_event(rng, now):
    user, item, kind = rng.choice(USERS), f"i{rng.randrange(6)}", rng.random()
    # Few stated times, so that many are equal. Others are ahead of the clock.
    dated = rng.choice([{}, {}, {"time": START - rng.randrange(3)}, {"time": now + 1000}])
    if kind < 0.04:
        return {"type": "merge", "user": user, "from": rng.choice(USERS)}
    if kind < 0.06:
        return {"type": "merge", "user": "account", "from": user}
    if kind < 0.12:
        return {"type": "unrate", "user": user, "item": item}
    if kind < 0.2:
        return {"type": "item", "item": item, "title": str(now)}
    if kind < 0.6:
        return {"user": user, "item": item, "action": "view"} | dated
    return {"user": user, "item": item, "rating": rng.randint(1, 5)} | dated


def history(engine, user):
    return sorted(map(repr, engine.lookup.profile(user)))


@pytest.mark.parametrize("seed", range(8))
def test_each_user_has_the_history_that_one_store_would_hold(engine, seed):
    rng, log = random.Random(seed), Log()
    forgotten_at = rng.randrange(100)
    for place in range(100):
        events = [any_event(rng, log.now) for _ in range(rng.choice([1, 1, 4]))]
        if place == forgotten_at:
            events.insert(1, {"type": "forget", "user": "account"})
        log.append(rng.randrange(SHARDS), events)
    whole = engine("whole")
    originals = sorted((r for part in log.partitions for r in part), key=lambda r: r.timestamp)
    assert not IngestConsumer(whole, Stats()).handle(originals)

    replicas = [Replica(engine(n), log, n % SHARDS) for n in range(SHARDS + 2)]
    while behind := [replica for replica in replicas if replica.is_behind]:
        assert not rng.choice(behind).step(rng.randint(1, 40), rng.random() < 0.2).rejected
    for replica in replicas:
        for user in [*USERS, "account"]:
            if shard_of(whole.lookup.merges.owner(user), SHARDS) == replica.number:
                assert history(replica.engine, user) == history(whole, user)
        items = (
            sorted((e.item, e.title) for e in one.admin.export() if isinstance(e, Describe))
            for one in (replica.engine, whole)
        )
        assert next(items) == next(items)


def test_a_repeat_undoes_nothing_that_came_after_it(engine):
    log, home = Log(), shard_of("ann", SHARDS)
    wrong, holder = (home + 1) % SHARDS, Replica(engine("holder"), log, home)
    log.append(wrong, [{"type": "item", "item": "a", "title": "Old", "time": START}])
    log.append(wrong, [{"user": "ann", "item": "a"}, {"type": "forget", "user": "ann"}])
    log.append(wrong, [{"type": "item", "item": "a", "title": "New", "time": START}])
    log.append(home, {"user": "ann", "item": "b"})
    Replica(engine("first"), log, wrong).step(3)
    holder.step(9)
    Replica(engine("late"), log, wrong).step(2)
    assert len(holder.step(9).events) == 3
    assert holder.engine.lookup.item("a").title == "New"
    assert [event.item for event in holder.engine.lookup.profile("ann")] == ["b"]


def test_what_cannot_be_passed_on_or_opened_is_rejected(engine):
    log = Log()
    replica = Replica(engine("store"), log, 0, room=1000)
    log.append(0, {"type": "item", "item": "big", "title": "x" * 2000})
    log.append(0, b'{"type":"passed","events":7}', KEY)
    wrapped = '{"type":"passed","shards":%d,"origin":null,"events":[[%s,1700000000.0]]}'
    rating = '{"type":"rate","user":"u","item":"i","rating":%d}'
    log.append(0, (wrapped % (SHARDS, rating % 9)).encode(), KEY)
    log.append(0, (wrapped % (SHARDS + 1, rating % 5)).encode(), KEY)
    batch = replica.step(9)
    assert [bad.offset for bad in batch.rejected] == [0, 1, 2]
    assert not batch.events and not batch.outbox


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_without_shards_a_backlog_keeps_what_follows_a_forget_in_another_partition(engine, order):
    log, whole = Log(), engine("whole")
    log.append(1, {"user": "ann", "item": "before"})
    log.append(0, {"type": "forget", "user": "ann"})
    log.append(1, {"user": "ann", "item": "after"})
    for partition in order:
        IngestConsumer(whole, Stats()).handle(log.partitions[partition])
    assert [event.item for event in whole.lookup.profile("ann")] == ["after"]
