"""Shards on a real broker."""

import json
import random
import time
from collections import Counter

import pytest
from broker_clients import PATIENCE, wait_for
from clickstream import clicks
from serving import items

from toprecs import Recommender
from toprecs.consumers.ingest import IngestConsumer
from toprecs.consumers.metrics import Stats
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import Rate
from toprecs.stream.kafka.capture import capture
from toprecs.stream.kafka.passing import KEY
from toprecs.stream.kafka.settings import GapError, KafkaSettings
from toprecs.stream.logins import Login
from toprecs.stream.parse import convert_events
from toprecs.stream.records import Record
from toprecs.stream.shards import OtherShard, Shard, shard_of


def user_of(number, shards, name="user"):
    return next(user for n in range(99) if shard_of(user := f"{name}{n}", shards) == number)


def shard(number, shards):
    return {"shard": number, "shards": shards, "partitions": None}


def held(engine):
    return Counter(repr(event) for event in engine.admin.export() if isinstance(event, Rate))


def test_four_shards_share_the_work_and_sigkills_lose_and_double_nothing(
    topics, start_instance, tmp_path
):
    rng, source = random.Random(0), topics.name("clicks")
    topics.create("clicks", 3, message_timestamp_type="LogAppendTime")
    common = ["--partitions", "8", "--shards", "4", "--ranker", "none"]
    common += ["--sources", json.dumps([{"topic": source}])]

    def start(n):  # The fifth is a replica of the first.
        return start_instance(f"store-{n}", *common, "--shard", str(n % 4))

    def click():
        return {
            "user": f"u{rng.randrange(3000)}",
            "item": f"i{rng.randrange(99)}",
            "action": "view",
        }

    def statuses():
        return [json.loads(instance.http("status")[1]) for instance in instances]

    def read_by(status):
        return sum(status["store"]["position"]["offsets"].values())

    instances = list(map(start, range(5)))
    wait_for(lambda: all(instance.ready() for instance in instances))
    topics.rate(*(click() for _ in range(6000)))
    wait_for(lambda: sum(status["store"]["actions"] for status in statuses()[:4]) == 6000)
    for status in statuses():
        assert read_by(status) == status["store"]["actions"] <= 0.3 * 6000
    assert len(topics.read("ratings")) == 6000  # None was passed on.

    logins = []
    for tick in range(300):
        topics.queue("ratings", [click() for _ in range(5)])
        topics.queue("ratings", click(), partition=rng.randrange(8))
        topics.queue("clicks", click())
        user, other = click()["user"], click()["user"]
        if tick % 3 == 0:
            topics.queue("ratings", {"type": "merge", "user": user, "from": other})
        if tick % 50 == 0:
            topics.queue("clicks", {"type": "forget", "user": user})
        topics.queue("logins", {"id": tick, "user": user}, partition=rng.randrange(8))
        logins.append((tick, user))
        time.sleep(0.01)
        if tick % 100 == 50:
            instances[victim := tick // 100].kill()
            instances[victim] = start(victim)
    topics.flush()
    assert all(topics.reply(tick)["user"] == user for tick, user in logins)

    def is_settled():
        before = len(topics.read("ratings"))
        fresh = all(json.loads(one.http("popular")[1])["fresh"] for one in instances)
        return fresh and len(topics.read("ratings")) == before

    wait_for(lambda: all(instance.ready() for instance in instances))
    wait_for(is_settled)
    assert [instance.stop() for instance in instances] == [0] * 5
    assert not topics.read("rejected")

    records = [
        Record(m.topic(), m.partition(), m.offset(), m.timestamp()[1], m.value(), key=m.key())
        for m in [*topics.read("ratings"), *topics.read("clicks")]
    ]
    assert any(record.key == KEY for record in records)
    with Recommender(scale=(1, 5)) as whole:
        ingest = IngestConsumer(whole.engine, Stats())
        assert not ingest.handle(sorted(records, key=lambda r: (r.timestamp, r.offset)))
        everything, users, listed = held(whole.engine), whole.engine.lookup.users(), []
        for n in range(5):
            with Recommender(tmp_path / f"store-{n}", read_only=True) as part:
                assert not held(part.engine) - everything
                assert held(part.engine).total() <= 0.3 * everything.total()
                assert part.engine.lookup.users() == list(filter(Shard(n % 4, 4).holds, users))
                for user in part.engine.lookup.users():
                    assert part.engine.lookup.profile(user) == whole.engine.lookup.profile(user)
                    listed.append(user)
                with pytest.raises(OtherShard, match=f"shard {(n + 1) % 4} of 4"):
                    part.recommend(user_of((n + 1) % 4, 4))
        assert set(listed) == set(users)


def test_any_instance_takes_any_request(topics, serving, monkeypatch):
    topics.create("products", 3, cleanup_policy="compact")
    sources = [{"topic": topics.name("products"), "fields": {"item": "sku", "title": "name"}}]
    kafka = {"servers": topics.settings.servers, "prefix": topics.settings.prefix}
    kafka |= {"sources": sources}
    here, there = (serving(kafka=kafka, shards=2, shard=n, erase_within=0.01) for n in range(2))
    visitor, ann, bob = user_of(0, 2, "cookie"), user_of(1, 2, "ann"), user_of(1, 2, "bob")
    events = [{"user": bob, "item": item} for item in ("alien", "heat")]
    events += [{"user": visitor, "item": "alien"}, {"type": "item", "item": "heat", "tags": ["a"]}]
    here.post("/events", json=events).raise_for_status()
    topics.queue("products", {"sku": "heat", "name": "Heat"}, key="heat")
    topics.rate({"type": "merge", "user": ann, "from": visitor})

    def history(web, user):
        page = web.get(f"/profile?user={user}")
        assert page.is_success, page.text
        return [event["item"] for event in page.json()["newest"]]

    wait_for(lambda: history(here, ann) == ["alien"])
    for web in (here, there):
        wait_for(lambda web=web: web.get("/items?id=heat").json()[0].get("tags") == ["a"])
        for user in (ann, visitor):
            answer = web.get(f"/users/{user}/recommendations").json()
            assert (answer["user"], answer["fresh"]) == (user, True)
            assert (answer["items"][0]["title"], answer["items"][0]["because"]) == (
                "Heat",
                ["alien"],
            )
        assert web.get(f"/users/{ann}/recommendations?ranker=nope").status_code == 400
    assert topics.ask(user=visitor)["items"][0]["item"] == "heat"
    assert here.get("/recommendations.csv").text.count("\n") == 1
    here.post("/events", json={"user": ann, "item": "heat"}).raise_for_status()
    assert items(here.get(f"/users/{ann}/recommendations")) == []
    assert len(topics.read("recommendations")) == 1 and not topics.read("rejected")

    recorded = list(capture(topics.settings, here.service.engine.rules))
    counts = [sum(isinstance(entry, kind) for entry in recorded) for kind in (Rate, Login)]
    assert counts == [4, 1]  # Each once, and no HTTP request.

    here.delete(f"/users/{ann}").raise_for_status()
    for web in (here, there):
        engine = web.service.engine
        wait_for(
            lambda engine=engine: not engine.lookup.profile(visitor) + engine.lookup.profile(ann)
        )
        wait_for(lambda engine=engine: not engine.admin.unerased_seconds)
        assert visitor not in repr(list(engine.admin.export()))

    there.service.stop()
    here.service.relay_wait = 0.2
    refusal = here.get(f"/users/{bob}/recommendations")
    assert refusal.status_code == 503 and "shard 1 of 2" in refusal.text


def test_a_blend_reaches_only_its_own_shards_replicas(topics, start_service):
    first, replica, other = (start_service(f"store-{n}", kafka=shard(n // 2, 2)) for n in range(3))
    first.submit(convert_events(clicks(3000), first.engine.rules, time.time()))
    for service in (first, replica, other):
        service.answer(Login(profile=[]))
    first.engine.train_blend(first.submit)
    for service in (first, replica, other):
        service.answer(Login(profile=[]))
    assert first.engine.blend and replica.engine.blend == first.engine.blend
    assert other.engine.blend is None


def test_another_number_of_shards_needs_empty_folders_and_fitting_topics(topics, start_service):
    with pytest.raises(InvalidInput, match="multiple of 2, such as 4"):
        KafkaSettings(shards=2, partitions=3)
    with pytest.raises(InvalidInput, match="set `shard` too"):
        start_service("untold", kafka=shard(None, 2))
    topics.create("ratings", 3)
    with pytest.raises(InvalidInput, match=r"3 partitions .* --partitions 4"):
        start_service("unsuited", kafka=shard(0, 2))
    topics.rate(*({"user": user_of(n, 2), "item": "alien"} for n in range(2)))
    topics.grow("ratings", 4)
    halves = [start_service(f"half-{n}", kafka=shard(n, 2)) for n in range(2)]
    wait_for(lambda: all(half.engine.admin.status().ratings == 1 for half in halves))
    wait_for(lambda: len(topics.members()) == 2)
    with pytest.raises(InvalidInput, match="--shards 2"):
        start_service("early", kafka={"session_timeout": 1})
    for half in halves:
        half.stop()
        half.wait(PATIENCE)
        half.engine.close()
    with pytest.raises(GapError, match=r"holds shard 0 of 2, .* shard 1 of 2"):
        start_service("half-0", kafka=shard(1, 2))
    whole = start_service("whole")
    assert whole.engine.admin.status().ratings == 2
    whole.stop()
    assert start_service("half-1", kafka=shard(1, 2)).engine.admin.status().ratings == 1
