"""The service stops, saying what to do, wherever going on would leave a silent gap."""

import json

import pytest
from broker_clients import PATIENCE, toprecs, wait_for
from confluent_kafka import OFFSET_END
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource
from msgspec.structs import replace

from toprecs import Recommender
from toprecs.state.store.log import Position
from toprecs.stream.kafka.reader import open_reader
from toprecs.stream.kafka.sender import Sender
from toprecs.stream.kafka.settings import GapError, KafkaUnavailable
from toprecs.stream.logins import Login


def rate(topics, count, producer=None):
    events = ({"user": "ann", "item": f"i{number}"} for number in range(count))
    topics.rate(*events, producer=producer, partition=0)


def close(service):
    assert service.answer(Login(user="ann")).fresh
    service.stop()
    service.engine.close()


def stops(service, saying):
    with pytest.raises(GapError, match=saying):
        service.wait(PATIENCE)
    assert not service.ready


def test_offsets_lost_to_retention(topics, start_service):
    service = start_service()
    rate(topics, 3)
    close(service)
    rate(topics, 4)
    topics.delete_early_ratings({0: 5})
    stops(
        start_service(ready=False), "offsets 3 to 4 of partition 0 .* retention .*toprecs restore"
    )


def test_offsets_lost_while_ingest_is_behind(topics, start_service, monkeypatch):
    service = start_service()
    apply = service.engine.apply

    def overtaken(*batch):
        """A fetch already under way may get these in time. Then it happens again."""
        rate(topics, 5)
        topics.delete_early_ratings({0: OFFSET_END})
        apply(*batch)

    monkeypatch.setattr(service.engine, "apply", overtaken)
    rate(topics, 1, topics.producer({}))
    stops(service, "lost to retention")


def test_retention_of_what_the_store_has_read_is_no_gap(topics, start_service):
    service = start_service()
    rate(topics, 3)
    close(service)
    topics.delete_early_ratings({0: 3})
    assert start_service().engine.admin.status().ratings == 3


def test_an_empty_store_on_a_topic_that_no_longer_starts_at_0(topics, start_instance):
    topics.create("ratings", retention_ms="-1", message_timestamp_type="LogAppendTime")
    rate(topics, 3)
    topics.delete_early_ratings({0: 1})
    instance = start_instance()
    assert instance.process.wait(PATIENCE) == 1
    last_line = instance.log().splitlines()[-1]
    assert "no longer starts at 0" in last_line
    assert "toprecs restore" in last_line
    assert "Traceback" not in instance.log()
    assert not topics.members()

    assert "--from-oldest" in last_line
    for arguments in (["store", "--from-oldest"], ["later"]):
        instance = start_instance(*arguments)
        wait_for(instance.ready)
        assert json.loads(instance.http("status")[1])["store"]["ratings"] == 2


@pytest.mark.parametrize("policy", ["compact", "compact,delete"])
def test_a_compacted_topic(topics, start_service, policy):
    topics.create("ratings", cleanup_policy=policy)
    stops(start_service(ready=False), "compacted.*cleanup.policy")


def test_a_topic_made_compacted_while_serving(topics, start_service):
    service = start_service()
    change = ConfigEntry("cleanup.policy", "compact", incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", topics.name("ratings"), incremental_configs=[change])
    topics.admin.incremental_alter_configs([resource])[resource].result()
    stops(service, "compacted")


@pytest.mark.parametrize("running", [True, False])
def test_a_re_created_topic_even_if_it_has_grown_past_the_store(topics, start_service, running):
    service = start_service()
    rate(topics, 2)
    assert service.answer(Login(user="ann")).fresh
    if not running:
        close(service)
    topics.delete("ratings")
    topics.create("ratings")
    rate(topics, 5, topics.producer({}))
    if running:
        stops(service, "(re-created|deleted).*toprecs export")
    else:
        stops(start_service(ready=False), "re-created.*toprecs export")


def test_a_deleted_topic_is_not_quietly_made_again(topics, start_service):
    service = start_service()
    rate(topics, 2)
    close(service)
    topics.delete("ratings")
    stops(start_service(ready=False), "deleted")
    assert not topics.partitions("ratings")


def test_no_client_makes_a_topic_on_the_brokers_defaults(topics):
    ratings = topics.name("ratings")
    with open_reader(topics.settings) as reader:
        reader.seek({(ratings, 0): 0})
        assert not any(reader.read() for _ in range(5))
    with Sender(topics.settings, patience=1) as sender, pytest.raises(KafkaUnavailable):
        sender.send(ratings, "ann", b"{}")
    assert not topics.partitions("ratings")


def test_a_topic_that_ends_before_the_store_does(topics, start_service):
    service = start_service()
    rate(topics, 2)
    close(service)
    behind = service.engine.position
    with Recommender(service.engine.folder) as recommender:
        recommender.engine.apply([], [], Position(behind.topic, behind.topic_id, {0: 9}))
    stops(start_service(ready=False), "truncated to offset 2")


def test_a_stored_leader_epoch_that_the_topic_never_had(topics, start_service):
    service = start_service()
    rate(topics, 2)
    close(service)
    position = service.engine.position
    assert position.epochs[0] == 0
    with Recommender(service.engine.folder) as recommender:
        recommender.engine.apply([], [], replace(position, epochs={0: 5}))
    rate(topics, 2)
    stops(start_service(ready=False), "truncated")


def test_a_topic_that_has_been_given_an_id_is_the_same_topic(topics, start_service):
    service = start_service()
    rate(topics, 2)
    close(service)
    with Recommender(service.engine.folder) as recommender:
        recommender.engine.apply([], [], replace(service.engine.position, topic_id=None))
    assert start_service().ready


def test_a_store_of_another_prefix(topics, start_service):
    service = start_service()
    rate(topics, 2)
    close(service)
    with pytest.raises(GapError, match=r"follows .*, not other\.ratings"):
        start_service(kafka={"prefix": "other."})


def test_local_writes_and_the_remedy_that_is_named(topics, start_service, tmp_path):
    with Recommender(tmp_path / "local", scale=(1, 5)) as recommender:
        recommender.rate("ann", "alien", 4, time=5)
    refused = toprecs("serve", "--data", tmp_path / "local", *topics.flags)
    assert refused.returncode == 1
    [line] = refused.stderr.splitlines()
    assert "local writes" in line

    exported = tmp_path / "exported.jsonl"
    exported.write_text(toprecs("export", "--data", tmp_path / "local").stdout)
    assert toprecs("replay", exported, *topics.flags).returncode == 0
    service = start_service()
    [event] = wait_for(lambda: service.engine.lookup.profile("ann"))
    assert (event.item, event.rating, event.time) == ("alien", 4, 5)


def test_a_damaged_store(topics, start_service, start_instance):
    service = start_service()
    rate(topics, 200)
    close(service)
    with Recommender(service.engine.folder) as recommender:
        recommender.engine.admin.purge()
    largest = max(service.engine.folder.rglob("*.sst"), key=lambda path: path.stat().st_size)
    largest.write_bytes(b"\xff" * 64 + largest.read_bytes()[64:])
    instance = start_instance()
    assert instance.process.wait(PATIENCE) == 1
    [line] = instance.log().splitlines()
    assert "damaged" in line
