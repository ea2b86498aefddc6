"""Ratings in and answers out, on a real broker."""

import json
import threading
import time

import pytest
from broker_clients import mixed_events, wait_for
from confluent_kafka.admin import ConfigResource
from kafka import KafkaProducer
from kafka.record import default_records
from kafka.record.default_records import DefaultRecordBatch
from oracle import Oracle

from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import Describe, Forget, Rate
from toprecs.stream.kafka.settings import KafkaRefused, KafkaUnavailable
from toprecs.stream.logins import Login


def rating(user, item, stars=5):
    return {"user": user, "item": item, "rating": stars}


def rated(service, user):
    """The user's items, as a login sent now would see them."""
    assert service.answer(Login(user=user)).fresh
    return {event.item for event in service.engine.lookup.profile(user)}


def test_missing_topics_are_created_to_keep_every_rating(topics, start_service):
    start_service()
    assert [topics.partitions(name) for name in ("logins", "recommendations", "rejected")] == [
        3
    ] * 3
    [found] = topics.admin.describe_configs(
        [ConfigResource("topic", topics.name("ratings"))]
    ).values()
    config = {name: entry.value for name, entry in found.result().items()}
    assert config["retention.ms"] == config["retention.bytes"] == "-1"
    assert config["message.timestamp.type"] == "LogAppendTime"
    assert config["cleanup.policy"] == "delete"


def test_a_topic_that_the_cluster_refuses_to_create_stops_the_service(start_service):
    with pytest.raises(KafkaRefused, match="ReplicationFactor"):
        start_service(kafka={"replicas": 2})


def test_logins_get_the_oracles_answers_keyed_by_user(topics, start_service):
    start_service()
    events, oracle = mixed_events(2000), Oracle(scale=(1, 5))
    events.append({"type": "item", "item": "i3", "tags": ["new"], "time": 1})
    oracle.apply(events)
    topics.rate(*events)
    logins = [{"user": f"u{number}", "k": 7} for number in range(60)]
    logins += [
        {"user": "stranger"},
        {"profile": {"i1": 5}},
        {"item": "i2"},
        {"user": "u1", "exclude": ["i70"], "offset": 2},
        {"user": "nobody", "tags": ["new"]},
    ]
    ids = [topics.log_in(**login) for login in logins]
    for login_id, login in zip(ids, logins, strict=True):
        reply = topics.reply(login_id)
        assert reply["fresh"] is True
        oracle.check(reply["items"], **login)
    replies = topics.read("recommendations")
    assert len(replies) == len(logins)
    for message in replies:
        reply = json.loads(message.value())
        assert message.key().decode() == (reply["user"] or reply["id"])


def test_a_backlog_is_applied_in_large_batches_before_the_service_is_ready(
    topics, start_service, monkeypatch
):
    monkeypatch.setattr("toprecs.consumers.kafka.follower.BACKLOG_BYTES", 500_000)
    events, oracle = mixed_events(60_000), Oracle(scale=(1, 5))
    oracle.apply(events)
    topics.create("ratings")
    topics.rate(*events, producer=topics.producer({"batch.size": 16_384, "linger.ms": 20}))
    service = start_service()
    assert (
        service.stats.snapshot().events == sum(service.engine.position.offsets.values()) == 60_000
    )
    oracle.check(topics.ask(user="u1")["items"], user="u1")


def test_a_user_who_rates_their_top_item_never_gets_it_back(topics, start_service):
    start_service()
    topics.rate(*mixed_events(3000, items=400))
    for turn in range(1000):
        user = f"u{turn % 60}"
        top = topics.ask(user=user, k=1)["items"][0]["item"]
        topics.rate(rating(user, top))
        reply = topics.ask(user=user)
        assert reply["fresh"]
        assert top not in [hit["item"] for hit in reply["items"]], turn
    assert {
        message.partition() for message in topics.read("ratings") if b"time" not in message.value()
    } == {0, 1, 2}


def test_a_login_that_ingest_keeps_waiting_is_answered_as_stale(topics, start_service, monkeypatch):
    service = start_service(fresh_wait=0.2)
    release, apply = threading.Event(), service.engine.apply
    monkeypatch.setattr(service.engine, "apply", lambda *batch: release.wait() and apply(*batch))
    topics.rate(rating("ann", "alien"))
    try:
        assert topics.ask(user="ann")["fresh"] is False
        assert service.stats.snapshot().stale == 1
        wait_for(lambda: service.stats.lag == 1)
    finally:
        release.set()
    wait_for(lambda: topics.ask(user="ann")["fresh"])


def test_bad_records_land_on_rejected_and_the_stream_goes_on(topics, start_service):
    service = start_service()
    array = [rating("ann", "brazil"), rating("ann", "cube", 77), rating("ann", "dune")]
    records = [rating("ann", "alien"), b"{oops", None, array, b"\xff\xfe", rating("ann", "heat")]
    topics.rate(*records, key="ann", partition=1)
    assert rated(service, "ann") == {"alien", "brazil", "dune", "heat"}
    rejected = {
        message.key().decode(): json.loads(message.value())
        for message in topics.read("rejected", 4)
    }
    origin = f"{topics.name('ratings')}/1"
    assert sorted(rejected) == [f"{origin}/{place}" for place in ("1/0", "2/0", "3/1", "4/0")]
    assert rejected[f"{origin}/3/1"] == {
        "topic": topics.name("ratings"),
        "partition": 1,
        "offset": 3,
        "index": 1,
        "reason": "rating 77 is outside the `scale` setting, 1 to 5",
        "record": json.dumps(array[1]),
    }
    assert rejected[f"{origin}/1/0"]["record"] == "{oops"
    assert rejected[f"{origin}/2/0"]["reason"] == "the record is empty"
    totals = service.stats.snapshot()
    assert (totals.events, totals.rejected, totals.lag) == (4, 4, 0)

    service.stop()
    service.engine.close()
    again = start_service()
    assert rated(again, "ann") == {"alien", "brazil", "dune", "heat"}
    totals = again.stats.snapshot()
    assert (totals.events, totals.rejected, totals.lag) == (0, 0, 0)
    assert len(topics.read("rejected")) == 4


def test_a_position_is_not_stored_before_its_rejections_are_published(
    topics, start_service, monkeypatch
):
    from toprecs.stream.kafka.sender import Sender

    failures, publish = [KafkaUnavailable("not now")], Sender.publish

    def flaky(sender, rejections):
        if rejections and failures:
            raise failures.pop()
        publish(sender, rejections)

    monkeypatch.setattr(Sender, "publish", flaky)
    service = start_service()
    topics.rate([rating("ann", "alien"), 5])
    assert len(topics.read("rejected", 1)) == 1
    assert rated(service, "ann") == {"alien"}
    assert not failures
    assert service.stats.snapshot().events == 1


def test_a_deleted_rejected_topic_is_made_again(topics, start_service):
    service = start_service()
    topics.admin.delete_topics([topics.name("rejected")])[topics.name("rejected")].result()
    topics.rate([5, rating("ann", "alien")])
    wait_for(lambda: service.engine.lookup.profile("ann"))


def test_a_login_is_fresh_just_after_a_partition_has_moved(start_service, monkeypatch):
    from kafka.consumer.fetcher import Fetcher

    asked_before, handle = {}, Fetcher._handle_list_offsets_response

    def former_leader(fetcher, response):
        """It refuses for as long as the client keeps the metadata with which it first asked."""
        found, refused = handle(fetcher, response)
        known = fetcher._manager.cluster._partitions
        moved = asked_before.setdefault(fetcher, known) is known
        return ({}, set(found)) if moved else (found, refused)

    monkeypatch.setattr("toprecs.stream.kafka.clients.METADATA_MS", 3_600_000)
    service = start_service()
    monkeypatch.setattr(Fetcher, "_handle_list_offsets_response", former_leader)
    assert service.answer(Login(user="ann")).fresh
    assert asked_before


def test_a_consumer_that_silently_stops_fetching_is_replaced(topics, start_service, monkeypatch):
    from toprecs.stream.kafka.reader import Reader

    readers, poll = [], Reader.read

    def first_is_deaf(reader, *options):
        readers.extend([reader] * (topics.name("ratings") in reader._names))
        return time.sleep(0.01) or [] if reader in readers[:1] else poll(reader, *options)

    monkeypatch.setattr("toprecs.consumers.kafka.follower.STALL_SECONDS", 1)
    monkeypatch.setattr(Reader, "read", first_is_deaf)
    service = start_service()
    topics.rate(rating("ann", "alien"))
    assert rated(service, "ann") == {"alien"}


def test_submitted_events_go_through_the_topic_to_every_instance(topics, start_service):
    first, second = start_service("first"), start_service("second")
    many = [Rate("ann", f"{number:0100}", 4.0, time=1.0) for number in range(5000)]
    first.submit([*many, Describe("alien", "Alien", time=1.0), Rate("bob", "alien", time=1.0)])
    assert len(rated(second, "ann")) == len(rated(first, "ann")) == 5000
    assert second.engine.lookup.item("alien").title == "Alien"
    assert not first.engine.has_local_writes
    messages = topics.read("ratings")
    assert {message.key() for message in messages} == {b"ann", b"alien", b"bob"}
    assert 3 < len(messages) < 10


def test_a_user_who_returns_after_being_forgotten_survives_a_fast_clock(topics, start_service):
    service = start_service()
    for turn in range(10):
        ahead = time.time() + 3600
        service.submit([Forget("ann", time=ahead), Rate("ann", f"i{turn}", time=ahead + 1e-6)])
        assert rated(service, "ann") == {f"i{turn}"}


def test_an_event_too_large_for_the_topic_stops_its_whole_call(topics, start_service):
    topics.create("ratings", max_message_bytes="20000")
    service = start_service()
    with pytest.raises(InvalidInput, match="too large"):
        service.submit([Rate("ann", "alien"), Describe("alien", tags=["x" * 500] * 50)])
    service.submit([Rate("bob", f"{number:0100}") for number in range(1000)])
    assert len(rated(service, "bob")) == 1000
    assert not rated(service, "ann")


def test_an_aborted_transaction_is_never_applied_and_holds_nothing_up(topics, start_service):
    service = start_service()
    producer = topics.producer({"transactional.id": topics.name("ratings")})
    producer.init_transactions()
    for item, end in (("alien", producer.commit_transaction), ("cube", producer.abort_transaction)):
        producer.begin_transaction()
        topics.rate(rating("ann", item), producer=producer)
        end()
        assert rated(service, "ann") == {"alien"}
    wait_for(lambda: sum(service.engine.position.offsets.values()) == 4)
    assert service.stats.snapshot().events == 1


def test_a_rating_behind_an_open_transaction_makes_answers_say_stale(topics, start_service):
    service = start_service(fresh_wait=0.3)
    producer = topics.producer({"transactional.id": topics.name("ratings")})
    producer.init_transactions()
    producer.begin_transaction()
    topics.rate(rating("ann", "cube"), producer=producer, partition=0)
    topics.rate(rating("ann", "alien"), partition=0)
    assert topics.ask(user="ann")["fresh"] is False
    assert not service.engine.lookup.profile("ann")
    producer.commit_transaction()
    wait_for(lambda: topics.ask(user="ann")["fresh"])
    assert {event.item for event in service.engine.lookup.profile("ann")} == {"alien", "cube"}


def test_logins_that_queue_behind_an_open_transaction_do_not_each_wait_afresh(
    topics, start_service, monkeypatch
):
    monkeypatch.setattr("toprecs.consumers.kafka.responder.LOGINS_A_BATCH", 1)
    freshness = start_service(fresh_wait=0.5)._kafka.freshness
    producer = topics.producer({"transactional.id": topics.name("ratings")})
    producer.init_transactions()
    producer.begin_transaction()
    topics.rate(rating("ann", "cube"), producer=producer)
    waits, wait = [], freshness._wait
    monkeypatch.setattr(freshness, "_wait", lambda *until: waits.append(until) or wait(*until))
    logins = [topics.log_in(user="ann") for _ in range(50)]
    assert not any(topics.reply(login)["fresh"] for login in logins)
    assert len(waits) < 20
    producer.abort_transaction()


def test_an_open_transaction_does_not_keep_a_new_instance_from_starting(topics, start_service):
    topics.create("ratings")
    producer = topics.producer(
        {"transactional.id": topics.name("ratings"), "transaction.timeout.ms": 900_000}
    )
    producer.init_transactions()
    producer.begin_transaction()
    topics.rate(rating("ann", "cube"), producer=producer)
    start_service(fresh_wait=0.1)
    assert topics.ask(user="ann")["fresh"] is False
    producer.abort_transaction()


def test_an_added_partition_is_read_from_its_start_by_the_very_next_login(topics, start_service):
    service = start_service()
    topics.rate(rating("ann", "alien"))
    topics.grow("ratings", 4)
    topics.rate(rating("ann", "cube"), producer=topics.producer({}), partition=3)
    assert rated(service, "ann") == {"alien", "cube"}
    service.stop()
    service.engine.close()
    topics.grow("ratings", 5)
    topics.rate(rating("ann", "dune"), producer=topics.producer({}), partition=4)
    assert rated(start_service(), "ann") == {"alien", "cube", "dune"}


def test_every_codec_is_read_from_librdkafka_and_from_kafka_python(topics, start_service):
    service, expected = start_service(), set()
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        # Long arrays, since librdkafka sends what does not shrink uncompressed.
        first, second = ([rating("ann", f"{by}-{codec}-{n}") for n in range(50)] for by in "ab")
        expected |= {event["item"] for event in first + second}
        topics.rate(first, producer=topics.producer({"compression.type": codec}), key="ann")
        servers = topics.settings.servers
        with KafkaProducer(bootstrap_servers=servers, compression_type=codec) as producer:
            producer.send(topics.name("ratings"), json.dumps(second).encode(), b"ann").get(60)
    assert rated(service, "ann") == expected


def test_a_batch_that_cannot_be_unpacked_is_set_aside(topics, start_service):
    service = start_service()
    topics.rate(rating("ann", "alien"), partition=0)
    producer = KafkaProducer(bootstrap_servers=topics.settings.servers, compression_type="gzip")
    with producer, pytest.MonkeyPatch.context() as patch:
        patch.setattr(default_records, "gzip_decode", lambda _: 1 / 0)
        value = json.dumps([rating("ann", "cube")] * 50).encode()
        producer.send(topics.name("ratings"), value, partition=0).get(60)
        assert rated(service, "ann") == {"alien"}
    topics.rate(rating("ann", "dune"), partition=0)
    assert rated(service, "ann") == {"alien", "dune"}
    [rejection] = topics.read("rejected", 1)
    assert "offsets 1 to 1 cannot be unpacked" in json.loads(rejection.value())["reason"]


def test_a_batch_that_fails_its_checksum_waits_until_it_is_given_up(
    topics, start_service, monkeypatch, caplog
):
    monkeypatch.setattr(DefaultRecordBatch, "validate_crc", lambda batch: batch.base_offset != 1)
    topics.create("ratings")
    for item in ("alien", "cube", "dune"):
        topics.rate(rating("ann", item), partition=0)
    waiting = start_service("waiting", ready=False)
    wait_for(lambda: "--skip-damaged" in caplog.text)
    assert not waiting.ready
    assert not topics.read("rejected")
    assert rated(start_service(kafka={"skip_damaged": True}), "ann") == {"alien", "dune"}
    assert len(topics.read("rejected", 1)) == 1


def test_an_instance_that_was_cut_off_catches_up_first_unless_it_is_alone(
    topics, start_service, monkeypatch
):
    service, other = start_service(fresh_wait=0.1), start_service("other")
    cut, release, apply = threading.Event(), threading.Event(), service.engine.apply
    watcher = service._kafka._watcher
    poll = watcher._poll

    def unless_cut(cluster, known):
        if cut.is_set():
            cluster.in_reach = bool
            raise KafkaUnavailable("cut off")
        return poll(cluster, known)

    monkeypatch.setattr(watcher, "_poll", unless_cut)
    monkeypatch.setattr(service.engine, "apply", lambda *batch: release.wait() and apply(*batch))
    try:
        cut.set()
        wait_for(lambda: not service.ready and topics.members() == [3])
        assert service.readable
        topics.rate(rating("ann", "alien"))
        cut.clear()
        wait_for(lambda: service.stats.lag == 1)
        assert not service.ready
        assert not service.readable
        other.stop()
        assert topics.ask(user="ann")["fresh"] is False
        assert service.ready
    finally:
        release.set()
    wait_for(lambda: topics.ask(user="ann")["fresh"])


def test_an_undated_event_takes_the_records_time_unless_that_is_far_ahead(topics, start_service):
    topics.create("ratings", message_timestamp_after_max_ms=str(2**62))
    service = start_service()
    topics.rate(rating("ann", "alien"), timestamp=1_700_000_000_500)
    topics.rate(rating("ann", "cube"), timestamp=int(time.time() + 400 * 86_400) * 1000)
    assert rated(service, "ann") == {"alien"}
    assert service.engine.lookup.profile("ann")[0].time == 1_700_000_000.5
    assert "clock" in json.loads(topics.read("rejected", 1)[0].value())["reason"]
