"""Every login gets a reply, whatever happens to its consumer."""

import json
import threading
import time

from broker_clients import wait_for
from kafka import KafkaConsumer
from kafka.coordinator.consumer import ConsumerCoordinator

from toprecs.consumers.engine import Engine
from toprecs.stream.kafka.sender import Sender
from toprecs.stream.kafka.settings import KafkaUnavailable


def test_a_login_is_not_committed_before_its_reply_is_acknowledged(
    topics, start_service, monkeypatch
):
    failures, send = [KafkaUnavailable("not now")], Sender.send

    def flaky(sender, *record):
        if failures:
            time.sleep(0.5)  # Longer than the time between commits.
            raise failures.pop()
        send(sender, *record)

    start_service()
    topics.ask(user="ann")
    monkeypatch.setattr(Sender, "send", flaky)
    assert topics.ask(user="ann")["user"] == "ann"
    assert not failures


def test_bad_logins_get_an_error_that_finds_its_way_back(topics, start_service):
    topics.create("recommendations", cleanup_policy="compact")  # It refuses records with no key.
    start_service()
    assert "k" in topics.ask(id="zero", user="ann", k=0)["error"]
    assert "nonesuch" in topics.ask(user="ann", ranker="nonesuch")["error"]
    topics.queue("logins", b"{oops")
    assert set(topics.reply(None)) == {"id", "error"}
    assert topics.ask(id=7, user=17)["user"] == "17"
    keys = {json.loads(m.value())["id"]: m.key() for m in topics.read("recommendations")}
    assert keys["zero"] == b"ann"
    origins = [json.loads(message.value())["topic"] for message in topics.read("rejected", 3)]
    assert origins == [topics.name("logins")] * 3


def test_logins_sent_before_the_first_start_are_answered_or_expire(topics, start_service):
    topics.create("logins")
    topics.queue("logins", {"id": "old", "user": "ann"}, timestamp=int(time.time() - 7200) * 1000)
    topics.log_in(id="recent", user="ann")
    topics.flush()
    start_service(login_ttl=3600)
    assert topics.reply("old") == {"id": "old", "error": "expired"}
    assert topics.reply("recent")["items"] == []


def test_a_reply_too_large_for_its_topic_costs_only_itself(topics, start_service):
    topics.create("recommendations", max_message_bytes="100000")
    start_service()
    topics.rate([{"user": "bob", "item": f"{number:0200}"} for number in range(1000)])
    large, small = topics.log_in(user="ann", k=1000), topics.log_in(user="ann", k=3)
    assert "smaller k" in topics.reply(large)["error"]
    assert len(topics.reply(small)["items"]) == 3


def test_a_clean_stop_commits_so_that_no_reply_comes_twice(topics, start_instance):
    first = start_instance()
    wait_for(first.ready)
    for _ in range(20):
        topics.ask(user="ann")
    assert first.stop() == 0
    assert not topics.members()
    start_instance()
    topics.ask(user="ann")
    assert len(topics.read("recommendations")) == 21


def test_a_rebalance_that_outlasts_a_poll_is_finished(topics, start_service, monkeypatch):
    delays, assign = [], ConsumerCoordinator._perform_assignment

    def slow(*arguments):
        time.sleep(delays.pop() if delays else 0)
        return assign(*arguments)

    monkeypatch.setattr(ConsumerCoordinator, "_perform_assignment", slow)
    monkeypatch.setattr("toprecs.stream.kafka.clients.METADATA_MS", 500)
    monkeypatch.setattr("toprecs.consumers.kafka.responder.JOIN_SECONDS", 3600)
    start_service()
    topics.ask(user="ann")
    delays.append(0.5)
    topics.grow("logins", 4)
    wait_for(lambda: not delays)
    producer = topics.producer({})
    topics.queue("logins", {"id": "new", "user": "ann"}, producer, partition=3)
    topics.flush(producer)
    assert topics.reply("new")["user"] == "ann"


def test_a_consumer_that_cannot_join_is_reported_and_replaced(topics, start_service, monkeypatch):
    service = start_service()
    topics.ask(user="ann")
    with monkeypatch.context() as patch:
        patch.setattr("toprecs.consumers.kafka.responder.JOIN_SECONDS", 0.2)
        patch.setattr("toprecs.consumers.kafka.runtime.OUTAGE_SECONDS", 0)
        patch.setattr(ConsumerCoordinator, "stable", lambda _: False)
        wait_for(lambda: not service.ready)
    assert topics.ask(user="ann")["user"] == "ann"
    wait_for(lambda: service.ready)


def test_a_shelf_is_asked_for_and_cited_through_the_topics(topics, start_service):
    service = start_service(shelves={"home": {"k": 1, "variants": ["a", "b"]}})
    topics.rate({"user": "bob", "item": "heat"}, {"user": "bob", "item": "alien"})
    answer = topics.ask(user="ann", shelf="home")
    [hit] = answer["items"]
    cited = {name: answer[name] for name in ("user", "shelf", "variant")} | {"item": hit["item"]}
    for action in ("impression", "impression", "click"):
        topics.rate(cited | {"action": action, "time": 1_700_000_000})
    assert topics.ask(user="ann", shelf="home")["variant"] == answer["variant"]
    [result] = [result for result in service.engine.report() if result.users]
    assert (result.variant, result.impressions, result.clicks) == (answer["variant"], 1, 1)


def test_a_costly_login_is_overtaken_and_not_committed_before_its_reply(
    topics, start_service, monkeypatch
):
    may_end, answer, commits = threading.Event(), Engine.answer, []

    def answer_slowly(engine, login):
        assert login.id != "costly" or may_end.wait(60)
        return answer(engine, login)

    monkeypatch.setattr(Engine, "answer", answer_slowly)
    monkeypatch.setattr(KafkaConsumer, "commit_async", lambda _: commits.append(may_end.is_set()))
    start_service()
    topics.log_in(id="costly", user="ann", k=1000)
    for _ in range(3):
        assert topics.ask(user="ann")["user"] == "ann"
        time.sleep(0.2)  # The time between commits.
    may_end.set()
    assert topics.reply("costly")["items"] == []
    wait_for(lambda: commits)
    assert all(commits)
