"""Other programs' topics, read beside our own."""

import json
import random
import tomllib
from datetime import UTC, datetime
from operator import itemgetter

import pytest
from broker_clients import wait_for
from mapping import act, call, merge
from oracle import Oracle
from registry import CLICK_SOURCE, running_registry

from toprecs.cli.main import main
from toprecs.stream.errors import InvalidInput
from toprecs.stream.kafka.settings import GapError
from toprecs.stream.logins import Login
from toprecs.stream.sources.settings import SourceSettings

SEGMENT = {"view": "Product Viewed", "cart": "Product Added", "purchase": "Order Completed"}
SEGMENT |= {"refund": "Order Refunded", "remove_from_cart": "Product Removed"}


def sources(topics, **tables):
    return {"sources": tuple(SourceSettings(topic=topics.name(n), **t) for n, t in tables.items())}


def send(topics, topic, *values, **options):
    for value in values:
        topics.queue(topic, value, **options)
    topics.flush()


def viewed(*items):
    return [call("Product Viewed", product_id=item) for item in items]


def seen(service, user="ann"):
    assert service.answer(Login(user=user)).fresh
    return {event.item for event in service.engine.lookup.profile(user)}


def close(service):
    service.stop()
    service.engine.close()


def shopping(count):
    """Actions, refunds and merges, each at a time of its own."""
    rng = random.Random(0)
    for moment in rng.sample(range(1_700_000_000, 1_700_100_000), count):
        number = rng.randrange(30)
        if rng.random() < 0.01:
            yield merge(f"u{number}", f"c{number}", time=moment)
        else:
            user, item = rng.choice("uc") + str(number), f"i{int(40 * rng.random() ** 2)}"
            yield act(user, item, rng.choice([*SEGMENT, "view", "purchase"]), time=moment)


def as_call(event):
    if event["type"] == "merge":
        return call(None, event["user"], event["from"]) | {"timestamp": event["time"]}
    made = call(SEGMENT[event["action"]], event["user"], products=[{"product_id": event["item"]}])
    return made | {"timestamp": datetime.fromtimestamp(event["time"], UTC).isoformat()}


def test_actions_refunds_and_merges_from_two_topics_give_the_oracles_answers(
    topics, start_service, capsys, monkeypatch
):
    topics.create("clicks")
    kafka, events = sources(topics, clicks={"format": "segment"}), list(shopping(2000))
    oracle = Oracle(scale=(1, 5))
    oracle.apply(events)
    send(topics, "clicks", *map(as_call, events[:500]), call("Page Viewed"), b"{oops")
    first = start_service(kafka=kafka, scale=(1, 5))
    topics.rate(*events[500:1000])
    seen(first)
    totals = first.stats.snapshot()
    assert (totals.events, totals.skipped, totals.rejected) == (1000, 1, 1)
    close(first)

    topics.rate(*events[1000:1500])
    again = start_service(kafka=kafka)
    send(topics, "clicks", *map(as_call, events[1500:]))
    for user in (f"{kind}{number}" for kind in "uc" for number in range(10)):
        oracle.check(topics.ask(user=user)["items"], user=user)
    assert again.stats.snapshot().events == 1000
    [rejection] = topics.read("rejected")
    assert json.loads(rejection.value())["topic"] == topics.name("clicks")

    table = {"topic": topics.name("clicks"), "format": "segment"}
    monkeypatch.setenv("TOPRECS_KAFKA_SOURCES", json.dumps([table]))
    assert main(["record", *topics.flags]) == 3
    recorded = map(json.loads, capsys.readouterr().out.splitlines())
    by_time = itemgetter("time")
    recorded = [entry for entry in recorded if entry["type"] in ("rate", "merge")]
    assert sorted(recorded, key=by_time) == sorted(events, key=by_time)


def test_later_instances_start_where_the_first_did_or_need_a_backup(topics, start_service):
    topics.create("clicks", 1)
    kafka = sources(topics, clicks={"format": "segment"})
    send(topics, "clicks", *viewed(*"abc"))
    topics.delete_early_ratings({0: 1}, "clicks")
    first = start_service("first", kafka=kafka, scale=None)
    assert seen(first) == seen(start_service("second", kafka=kafka, scale=None)) == {"b", "c"}
    close(first)
    send(topics, "clicks", *viewed(*"de"))
    wait_for(lambda: topics.ask(user="ann")["fresh"])
    topics.delete_early_ratings({0: 4}, "clicks")
    with pytest.raises(GapError, match=r"no longer starts at 1 but at 4.*backup"):
        start_service("third", kafka=kafka, scale=None)
    with pytest.raises(GapError, match=r"offsets 3 to 3 of .*clicks were lost"):
        start_service("first", kafka=kafka, scale=None)


def test_a_source_keeps_its_place_while_it_is_out_of_the_settings(topics, start_service):
    topics.create("clicks")
    for item, kafka in zip(
        "abc", [sources(topics, clicks={"format": "segment"}), {}] * 2, strict=False
    ):
        service = start_service(kafka=kafka)
        send(topics, "clicks", *viewed(item))
        topics.rate({"user": "bob", "item": item})
        seen(service)
        close(service)
    assert service.stats.snapshot().events == 3  # Its `b` and `c`, and bob's `c`.


def test_only_a_source_of_products_may_be_compacted(topics, start_service):
    topics.create("products", cleanup_policy="compact")
    with pytest.raises(GapError, match="compacted"):
        start_service("events", kafka=sources(topics, products={"format": "segment"}))
    service = start_service(kafka=sources(topics, products={"fields": {"title": "name"}}))
    topics.rate({"user": "bob", "item": "a"})
    for value, titles in [({"name": "Boot"}, ["Boot"]), (None, []), ({"name": "Clog"}, ["Clog"])]:
        send(topics, "products", value, key="a")
        assert [hit.title for hit in service.answer(Login(user="ann")).items] == titles


def test_a_mapping_to_an_unknown_action_is_refused(topics, start_service):
    with pytest.raises(InvalidInput, match=r"source .*'sneeze' is unknown"):
        start_service(kafka=sources(topics, clicks={"format": "ga4", "actions": {"x": "sneeze"}}))


def test_ingest_waits_for_the_registry_and_rejects_nothing(topics, start_service, caplog, capsys):
    topics.create("clicks")
    with running_registry() as registry:
        kafka = sources(topics, clicks=CLICK_SOURCE | {"registry": registry.url})
        service = start_service(kafka=kafka, fresh_wait=0.2)
        value = registry.avro({"user": "ann", "sku": 7, "kind": "BOUGHT", "at": 1_700_000_000_000})
        registry.failure = 503, {}
        send(topics, "clicks", value)
        wait_for(lambda: "cannot reach the registry" in caplog.text)
        assert not service.answer(Login(user="ann")).fresh
        registry.failure = None
        wait_for(lambda: service.engine.lookup.profile("ann"))
        assert not topics.read("rejected")

        assert main(["peek", topics.name("clicks"), "--registry", registry.url, *topics.flags]) == 0
        assert 'format = "avro"' in capsys.readouterr().out


def test_peek_shows_records_events_and_a_mapping_that_works(topics, start_service, capsys):
    topics.create("clicks")
    who = {"customer": {"id": "ann"}}
    send(topics, "clicks", who | {"event": "AddToCart", "sku": "a"}, who | {"event": "scroll"})
    assert main(["peek", topics.name("clicks"), *topics.flags]) == 0
    shown, _, suggestion = capsys.readouterr().out.partition("\n\n")
    assert '"AddToCart"' in shown and '"action":"cart"' in shown
    assert "Of 2 records: 1 event, 1 skipped, 0 rejected." in shown
    [table] = tomllib.loads(suggestion)["kafka"]["sources"]
    assert seen(start_service(kafka={"sources": (SourceSettings(**table),)})) == {"a"}
    assert main(["peek", "absent", *topics.flags]) == 1
