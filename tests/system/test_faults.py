"""Kills and outages under traffic: nothing lost, nothing doubled, every login answered.

These runs are short. `make faults` sets LONG_FAULTS to 200 kills, and puts the counts in the docs.
"""

import json
import os
import random
import subprocess
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager, suppress
from itertools import product

import numpy as np
import pytest
from broker import running_cluster
from broker_clients import PATIENCE, TOPRECS, Instance, Topics, mixed_events, toprecs, wait_for
from confluent_kafka import ElectionType, KafkaException, TopicPartition
from confluent_kafka.admin import ConfigResource, NewTopic
from facts_oracle import outcomes
from msgspec.structs import replace
from oracle import Oracle

from toprecs import Recommender, StoreError
from toprecs.consumers.ingest import IngestConsumer
from toprecs.consumers.kafka.positions import offsets_of
from toprecs.consumers.metrics import Stats
from toprecs.state.store.log import Store
from toprecs.state.store.rocks import DATABASE, RECEIPT
from toprecs.stream.events import Blend, Describe, Forgotten, Rate
from toprecs.stream.kafka.cluster import open_cluster
from toprecs.stream.kafka.passing import KEY
from toprecs.stream.records import Record
from toprecs.stream.shards import OtherShard, Shard

LONG = int(os.environ.get("LONG_FAULTS", 0))
KILLS, OUTAGES = LONG or 6, max(1, LONG // 20)
USERS = 300


class Traffic:
    """Sends events, logins and a few bad records, and remembers where Kafka put each.

    Half of the events go to a source, which instances started after this will read.
    """

    def __init__(self, topics, replicas=1, **config):
        safe = {"min_insync_replicas": min(replicas, 2), "unclean_leader_election_enable": "false"}
        topics.create("clicks", replicas=replicas, **safe, **config)
        topics.flags += ["--sources", json.dumps([{"topic": topics.name("clicks")}])]
        self.events = defaultdict(list)
        self.logins, self.bad = [], set()
        self.written = []
        """Events that went by HTTP, at offsets unknown."""
        self._topics = topics
        self._producer = topics.producer({"partitioner": "murmur2_random", "message.timeout.ms": 0})
        self._failures = []
        self._ticks = 0

    @contextmanager
    def flowing(self, pause=0.01):
        done = threading.Event()

        def flow():
            while not done.wait(pause):
                self._tick()

        thread = threading.Thread(target=flow)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
        assert self._producer.flush(PATIENCE) == 0
        assert not self._failures

    def let_pass(self, logins):
        target = len(self.logins) + logins
        wait_for(lambda: len(self.logins) >= target)

    def _tick(self):
        tick = self._ticks = self._ticks + 1
        topic = ("ratings", "clicks")[tick % 2]
        for event in mixed_events(10, tick, USERS, items=1000, start=10 * tick):
            self._send(topic, event, lambda at, e=event: self.events[at[:2]].append((at[2], e)))
        login = {"id": f"traffic-{tick}", "user": f"u{tick % USERS}"}
        self._send("logins", login, lambda _: self.logins.append(login["id"]))
        if tick % 21 == 0:
            self._send(topic, {"user": tick, "item": []}, lambda _: self.bad.add(tick), f"u{tick}")
        self._producer.poll(0)

    def _send(self, topic, value, remember, key=None):
        def delivered(error, message):
            if error:
                self._failures.append(error)
            else:
                # A retry after a broker's fault may lack its offset; such runs audit at the end.
                remember((message.topic(), message.partition(), message.offset() or 0))

        name, key = self._topics.name(topic), key or value["user"]
        self._producer.produce(name, json.dumps(value), key, on_delivery=delivered)

    def before(self, offsets=None):
        """The acknowledged events before those offsets, or all of them."""
        return [
            event
            for partition, placed in self.events.items()
            for offset, event in placed
            if offsets is None or offset < offsets.get(partition, 0)
        ]

    def audit(self, folder, counts):
        """A store must hold the effect of exactly the events before its position, each once."""
        with Store(folder, read_only=True) as store:
            batches = list(store.batches())
            positions = [store.position, *store.position.sources] if store.position else []
            events = self.before(offsets_of(positions))
        events += self.written
        # Each event has a time of its own, so times identify them.
        times = np.concatenate([[], *(batch.ratings.time for batch in batches)]).tolist()
        others = (event for batch in batches for event in batch.others)
        held = {*times, *(event.time for event in others if not isinstance(event, Blend))}
        standing, _, _ = outcomes(events, (1, 5))
        forgets = {
            e["user"]: e["time"]
            for e in sorted(events, key=lambda e: e["time"])
            if e.get("type") == "forget"
        }
        needed = {*forgets.values(), *(moment for moment, _, _ in standing.values())}
        counts["events lost"] += len(needed - held)
        early = held - {event["time"] for event in events}
        counts["events doubled"] += len(times) - len(set(times)) + len(early)

    def settle(self, counts):
        """Wait for every reply and rejection, and compare answers with the oracle's."""
        topics, oracle = self._topics, Oracle(scale=(1, 5))
        self.count_replies(counts)
        oracle.apply(self.before())
        for user in (f"u{number}" for number in range(20)):
            wait_for(lambda user=user: topics.ask(user=user)["fresh"])
            oracle.check(topics.ask(user=user, ranker="neighbours")["items"], user=user)

    def count_replies(self, counts):
        topics = self._topics
        replies = [topics.reply(login) for login in self.logins]
        wait_for(lambda: len({m.key() for m in topics.read("rejected")}) >= len(self.bad))
        rejected = [json.loads(message.value()) for message in topics.read("rejected")]
        reported = {json.loads(entry["record"])["user"] for entry in rejected}
        ids = [json.loads(message.value())["id"] for message in topics.read("recommendations")]
        counts["events"] = len(self.before())
        counts["logins"] = len(self.logins)
        counts["logins unanswered"] = sum("error" in reply for reply in replies)
        counts["replies repeated"] = len(ids) - len(set(ids))
        counts["bad records"] = len(self.bad)
        counts["bad records unreported"] = len(self.bad ^ reported)


@pytest.fixture
def report(record_property):
    def check(title, counts):
        record_property(title, json.dumps(counts))
        harms = ("events lost", "events doubled", "logins unanswered", "bad records unreported")
        assert {name: counts[name] for name in harms} == dict.fromkeys(harms, 0)
        assert counts["events"] and counts["logins"]

    return check


def exported(folder):
    with Recommender(folder, read_only=True) as recommender:
        recommender.verify()
        # Any instance may publish a blend at the last moment, and each has a salt of its own.
        events = (e for e in recommender.engine.admin.export() if not isinstance(e, Blend))
        unsalted = (
            replace(e, hash=b"", salt=b"") if isinstance(e, Forgotten) else e for e in events
        )
        return sorted(map(repr, unsalted))


def kill_during_backup(instance, place, rng):
    """Kill the service and its backup soon after the backup has begun to write."""
    place.mkdir()
    backup = subprocess.Popen(
        [*TOPRECS, "backup", place / "copy", "--data", instance.folder], stdout=subprocess.DEVNULL
    )
    try:
        while not any(place.iterdir()):
            assert backup.poll() is None or any(place.iterdir())
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 0.06))
    finally:
        backup.kill()
        instance.kill()
        backup.wait()


def test_sigkills_during_ingest_start_up_and_backup(topics, start_instance, tmp_path, report):
    rng, counts, traffic = random.Random(0), Counter(), Traffic(topics)
    undisturbed = start_instance("undisturbed", "--group", topics.name("ratings"))
    wait_for(undisturbed.ready)
    assert undisturbed.stop() == 0
    start_up = 2.0
    for kill in range(KILLS):
        moment = ("start-up", "ingest", "backup")[kill % 3]
        began, instance = time.monotonic(), start_instance()
        if moment == "start-up":
            with traffic.flowing(pause=0.05):
                time.sleep(rng.uniform(0.1, 1) * start_up)
                assert instance.process.poll() is None, instance.log()
                instance.kill()
        else:
            wait_for(instance.ready)
            start_up = time.monotonic() - began
            with traffic.flowing():
                if moment == "ingest":
                    time.sleep(rng.uniform(0.05, 1))
                    instance.kill()
                else:
                    kill_during_backup(instance, tmp_path / f"backup-{kill}", rng)
        counts[f"kills during {moment}"] += 1
        if kill or (instance.folder / DATABASE / RECEIPT).exists():  # Else it had made no store.
            traffic.audit(instance.folder, counts)
        if moment == "backup":
            copy = tmp_path / f"backup-{kill}" / "copy"
            if (copy / DATABASE).exists():  # It takes that name last, so it must be whole.
                traffic.audit(copy, counts)
                counts["backups whole"] += 1
            else:
                with pytest.raises(StoreError, match=r"unfinished|no toprecs store"):
                    Store(copy, read_only=True)
                counts["backups refused as unfinished"] += 1

    survivor = start_instance()
    traffic.settle(counts)
    assert survivor.stop() == 0
    traffic.audit(survivor.folder, counts)
    undisturbed = start_instance("undisturbed")
    wait_for(undisturbed.ready)
    assert undisturbed.stop() == 0
    report("SIGKILL", counts)
    assert exported(survivor.folder) == exported(undisturbed.folder)


def cpu_seconds(instance):
    """As its own metrics have it, which on Linux they do."""
    lines = instance.http("metrics")[1].splitlines()
    return sum(float(line.split()[1]) for line in lines if line.startswith("process_cpu_seconds"))


def test_the_broker_killed_and_down_at_start_up(broker, topics, start_instance, report):
    counts, traffic = Counter(), Traffic(topics)
    running = start_instance("running")
    wait_for(running.ready)
    for outage in range(OUTAGES):
        with traffic.flowing(pause=0.05):
            traffic.let_pass(20)
            with broker.killed():
                late = start_instance("late")
                wait_for(lambda: not running.ready())
                wait_for(lambda late=late: "waiting for Kafka" in late.log())
                for instance in (running, late):
                    assert not instance.ready()
                    assert instance.http("health")[0] == 200
                    assert instance.http("events", {"user": "ann", "item": "alien"})[0] == 503
                    assert not json.loads(instance.http("users/u1/recommendations")[1])["fresh"]
                assert running.http("readable")[0] == 200
                assert late.http("readable")[0] == (200 if outage else 503)  # At first it is empty.
                before, began = [cpu_seconds(running), cpu_seconds(late)], time.monotonic()
                time.sleep(3)
                used = np.subtract([cpu_seconds(running), cpu_seconds(late)], before)
                busy = int(100 * used.max() / (time.monotonic() - began))
                counts["most CPU while waiting, %"] = max(busy, counts["most CPU while waiting, %"])
            wait_for(running.ready)
            wait_for(late.ready)
        counts["broker kills"] += 1
        if outage < OUTAGES - 1:
            assert late.stop() == 0
    traffic.settle(counts)
    for instance in (running, late):
        wait_for(lambda one=instance: json.loads(one.http("users/u1/recommendations")[1])["fresh"])
        assert instance.stop() == 0
        assert "Traceback" not in instance.log()
        traffic.audit(instance.folder, counts)
    report("Broker outages", counts)
    assert exported(running.folder) == exported(late.folder)
    assert counts["most CPU while waiting, %"] < 30


def test_three_instances_agree_survive_a_kill_and_are_joined_from_a_backup(
    topics, start_instance, tmp_path, report
):
    counts, traffic = Counter(), Traffic(topics)
    instances = [start_instance(name) for name in ("first", "second", "third")]
    wait_for(lambda: topics.members() == [1, 1, 1])

    def agree(group):
        for instance in group:
            wait_for(
                lambda one=instance: json.loads(one.http("users/u1/recommendations")[1])["fresh"]
            )
        for user in range(50):
            answers = [
                instance.http(f"users/u{user}/recommendations?ranker=neighbours")[1]
                for instance in group
            ]
            first, *others = (json.loads(answer)["items"] for answer in answers)
            assert first and others == [first] * len(others)

    with traffic.flowing():
        traffic.let_pass(200 + 10 * LONG)
    agree(instances)
    with traffic.flowing():
        traffic.let_pass(50)
        backup = toprecs("backup", tmp_path / "backup", "--data", instances[0].folder)
        assert backup.returncode == 0, backup.stderr
        instances.pop(0).kill()
        wait_for(lambda: topics.members() == [1, 2])
    agree(instances)

    with Store(tmp_path / "backup", read_only=True) as store:
        topics.delete_early_ratings(store.position.offsets)
    assert toprecs("restore", tmp_path / "backup", "--data", tmp_path / "fourth").returncode == 0
    with traffic.flowing():
        instances.append(start_instance("fourth"))
        wait_for(lambda: topics.members() == [1, 1, 1])
        traffic.let_pass(50)
    traffic.settle(counts)
    agree(instances)
    for instance in instances:
        assert instance.stop() == 0
        traffic.audit(instance.folder, counts)
    report("Several instances", counts)


class StrayTraffic(Traffic):
    """Records with any key, and merges and forgets between users of any shards.

    Its events have no times, so one that was passed on twice would count twice.
    """

    def __init__(self, topics):
        super().__init__(topics, message_timestamp_type="LogAppendTime")
        self._rng = random.Random(0)

    def _tick(self):
        tick = self._ticks = self._ticks + 1
        rng = self._rng

        def user():  # Users come and go.
            return f"u{tick + rng.randrange(USERS)}"

        def send(value, topic=None, remember=None):
            def note(at):
                for event in value if isinstance(value, list) else [value]:
                    self.events[at[:2]].append((at[2], event))

            self._send(topic or rng.choice(["ratings", "clicks"]), value, remember or note, user())

        views = [
            {"user": user(), "item": f"i{rng.randrange(99)}", "action": "view"} for _ in range(4)
        ]
        send(views)
        send({"user": user(), "item": f"i{rng.randrange(99)}", "rating": rng.randint(1, 5)})
        # Merges stay within each ten ids, which get one `forget`: the order of two could matter.
        visitor = tick + USERS // 2
        kin = f"u{visitor // 10 * 10 + rng.randrange(10)}"
        if tick % 2:
            send({"type": "merge", "user": kin, "from": f"u{visitor}"})
        if tick % 10 == 4:
            send({"type": "forget", "user": kin})
            send({"type": "item", "item": f"i{tick % 99}", "title": str(tick)})
        if tick % 21 == 0:
            send({"user": tick, "item": []}, remember=lambda _: self.bad.add(tick))
        login = {"id": f"traffic-{tick}", "user": user()}
        send(login, "logins", lambda _: self.logins.append(login["id"]))
        self._producer.poll(0)


def held(engine, kind):
    return Counter(repr(event) for event in engine.admin.export() if isinstance(event, kind))


def audit_shards(topics, folders, counts):
    """Each shard must hold its users' part of what one store makes of the same records."""
    messages = [*topics.read("ratings"), *topics.read("clicks")]
    counts["records passed on"] = sum(message.key() == KEY for message in messages)
    records = (
        Record(m.topic(), m.partition(), m.offset(), m.timestamp()[1], m.value(), key=m.key())
        for m in sorted(messages, key=lambda m: (m.timestamp()[1], m.offset()))
    )
    with Recommender(scale=(1, 5)) as whole:
        IngestConsumer(whole.engine, Stats()).handle(records)
        everything, users = held(whole.engine, Rate), whole.engine.lookup.users()
        for number, folder in enumerate(folders):
            with Recommender(folder, read_only=True) as part:
                part.verify()
                shard = Shard(number % 4, 4)
                counts["events doubled"] += (held(part.engine, Rate) - everything).total()
                for user in filter(shard.holds, users):
                    due, own = (
                        Counter(map(repr, r.engine.lookup.profile(user))) for r in (whole, part)
                    )
                    counts["events lost"] += (due - own).total()
                    counts["events doubled"] += (own - due).total()
                assert part.engine.lookup.users() == list(filter(shard.holds, users))
                assert held(part.engine, Describe) == held(whole.engine, Describe)
                with pytest.raises(OtherShard, match="of 4; ask there"):
                    part.recommend(next(user for user in users if not shard.holds(user)))


def test_four_shards_share_the_work_and_ride_out_kills(broker, topics, start_instance, report):
    rng, counts, traffic = random.Random(0), Counter(), StrayTraffic(topics)

    def start(number):  # The fifth is a replica of the first.
        flags = ["--partitions", "8", "--shards", "4", "--shard", str(number % 4)]
        return start_instance(f"store-{number}", *flags, "--ranker", "none")

    def stores():
        return [json.loads(instance.http("status")[1])["store"] for instance in instances]

    def all_ready():
        return all(instance.ready() for instance in instances)

    def is_settled():
        before = len(topics.read("ratings"))
        are_fresh = all(json.loads(one.http("popular")[1])["fresh"] for one in instances)
        return are_fresh and len(topics.read("ratings")) == before

    def kill_one():
        instances[victim := rng.randrange(5)].kill()
        assert "Traceback" not in instances[victim].log()
        instances[victim] = start(victim)
        counts["instance kills"] += 1

    instances = list(map(start, range(5)))
    wait_for(all_ready)
    topics.rate(*({"user": f"u{n % 3000}", "item": n % 99, "action": "view"} for n in range(6000)))
    wait_for(is_settled)
    assert sum(store["actions"] for store in stores()[:4]) == 6000
    for store in stores():
        assert sum(store["position"]["offsets"].values()) == store["actions"] <= 0.3 * 6000
    assert len(topics.read("ratings")) == 6000  # None was passed on.

    with traffic.flowing(pause=0.04 if LONG else 0.01):
        for turn in range(LONG // 5 or 3):
            traffic.let_pass(rng.randrange(20, 120))
            kill_one()
            if turn % 4 == 3:
                wait_for(all_ready)
                with broker.killed():
                    time.sleep(rng.uniform(0, 8))
                    kill_one()
                counts["broker kills"] += 1
                wait_for(all_ready)
    traffic.count_replies(counts)
    wait_for(all_ready)
    wait_for(is_settled)
    for instance, user in product(instances, range(12)):
        wait_for(lambda one=instance, n=user: one.http(f"users/u{n}/recommendations")[0] == 200)
    assert [instance.stop() for instance in instances] == [0] * 5
    audit_shards(topics, [instance.folder for instance in instances], counts)
    report("Four shards", counts)
    assert counts["records passed on"]


@pytest.fixture(scope="module")
def brokers(broker):
    """Three more. Asking for the single one skips or fails as it does, and shares its worker."""
    with running_cluster(fence_seconds=9 if LONG else 4) as running:
        yield running


@pytest.fixture
def on_three(brokers, tmp_path):
    """Topics on the three brokers, and a way to start an instance on them."""
    servers = ",".join(broker.servers for broker in brokers.values())
    with Topics(servers, f"{tmp_path.name}.") as topics, ExitStack() as stack:

        def start(store):
            instance = Instance(tmp_path / store, *topics.flags, "--scale", "1,5")
            stack.callback(instance.kill)
            return instance

        yield topics, start


def fresh(instance):
    return json.loads(instance.http("users/u1/recommendations")[1])["fresh"]


def test_instances_ride_out_the_loss_of_one_broker_of_three(brokers, on_three, report):
    topics, start = on_three
    counts, traffic = Counter(), Traffic(topics, replicas=3)
    instances = [start(name) for name in ("first", "second")[: 2 if LONG else 1]]
    wait_for(lambda: all(instance.ready() for instance in instances))
    [found] = topics.admin.describe_configs(
        [ConfigResource("topic", topics.name("ratings"))]
    ).values()
    assert found.result()["unclean.leader.election.enable"].value == "false"

    def in_sync():
        placements = (topics.placement(name).values() for name in ("ratings", "clicks"))
        return all(len(part.isrs) == 3 for parts in placements for part in parts)

    def leader():
        return brokers[topics.placement("ratings")[0].leader]

    def goes_on_serving():
        # Removals of ratings that nobody gave: they reach every partition, and change no answer.
        for instance in instances:
            times = range(len(traffic.written), len(traffic.written) + 12)
            events = [{"type": "unrate", "user": f"w{n}", "item": "i", "time": n} for n in times]
            assert instance.http("events", events)[0] == 200, instance.log()
            traffic.written += events
            wait_for(lambda one=instance: fresh(one))
        topics.reply(topics.log_in(user="u1"))

    with traffic.flowing(pause=0.05):
        for _ in range(max(1, LONG // 70)):
            traffic.let_pass(10)
            wait_for(in_sync)
            with leader().killed():
                goes_on_serving()
                with open_cluster(topics.settings) as cluster:
                    assert cluster.fitting_replicas() == 3  # For a topic that is made just now.
            counts["leaders killed"] += 1
            for broker in brokers.values() if LONG else []:
                wait_for(in_sync)
                broker.restart()
                goes_on_serving()
                counts["brokers restarted"] += 1
            if LONG:
                wait_for(in_sync)
                with leader().frozen():
                    goes_on_serving()
                counts["leaders frozen"] += 1
    wait_for(in_sync)
    traffic.settle(counts)
    for instance in instances:
        wait_for(lambda one=instance: fresh(one))
        counts["times not ready"] += instance.log().count('"not ready"')
        assert instance.stop() == 0
        assert "Traceback" not in instance.log()
        traffic.audit(instance.folder, counts)
    report("Three brokers", counts)
    assert not counts["times not ready"], [instance.log() for instance in instances]


@pytest.mark.skipif(not LONG, reason="part of `make faults`")
def test_a_truncation_is_noticed_even_after_the_topic_has_grown_past_it(brokers, on_three):
    topics, start = on_three
    name, risky = topics.name("ratings"), {"min.insync.replicas": "1"}
    topics.admin.create_topics([NewTopic(name, 1, replica_assignment=[[1, 2]], config=risky)])[
        name
    ].result()
    running, stopped = start("running"), start("stopped")
    topics.rate(*mixed_events(10))
    wait_for(lambda: running.ready() and stopped.ready())
    with brokers[2].frozen():
        wait_for(lambda: topics.placement("ratings")[0].isrs == [1])
        topics.rate(*mixed_events(10, start=10))
        wait_for(lambda: fresh(running) and fresh(stopped))
        assert stopped.stop() == 0
        brokers[1].kill()

    def elected():
        with suppress(KafkaException):
            topics.admin.elect_leaders(ElectionType.UNCLEAN, [TopicPartition(name, 0)]).result()
        return topics.placement("ratings")[0].leader == 2

    wait_for(elected)
    topics.rate(*mixed_events(50, start=20), producer=topics.producer({}))
    brokers[1].start()
    for instance in (running, start("stopped")):
        assert instance.process.wait(PATIENCE) == 1
        assert "truncated" in instance.log().splitlines()[-1]
        assert "can lose acknowledged records" in instance.log()
