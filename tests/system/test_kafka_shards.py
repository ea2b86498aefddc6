"""Shards on a real broker."""

import time

import pytest
from broker_clients import PATIENCE, wait_for
from clickstream import clicks
from serving import items

from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import Rate
from toprecs.stream.kafka.capture import capture
from toprecs.stream.kafka.settings import GapError, KafkaSettings
from toprecs.stream.logins import Login
from toprecs.stream.parse import convert_events
from toprecs.stream.shards import shard_of


def user_of(number, shards, name="user"):
    return next(user for n in range(99) if shard_of(user := f"{name}{n}", shards) == number)


def shard(number, shards):
    return {"shard": number, "shards": shards, "partitions": None}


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
