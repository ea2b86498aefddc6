"""The consumers on records in memory, and the clients with no broker to reach."""

import json
import socket
import ssl
import subprocess
import sys
import threading
import time

import msgspec
import pytest
from broker import HOST, free_ports
from broker_clients import PATIENCE, mixed_events, wait_for
from oracle import Oracle
from prometheus_client import generate_latest

from toprecs import InvalidInput, Recommender
from toprecs.cli.main import main
from toprecs.consumers.kafka import gaps
from toprecs.consumers.service import Service
from toprecs.stream.events import MAX_FAULTS, Rate
from toprecs.stream.kafka import clients
from toprecs.stream.kafka.cluster import open_cluster
from toprecs.stream.kafka.sender import PACKED_BYTES, pack
from toprecs.stream.kafka.settings import KafkaRefused, KafkaSettings, KafkaUnavailable
from toprecs.stream.logins import Login
from toprecs.stream.records import MAX_QUOTED, Record


@pytest.fixture
def service():
    with Recommender(scale=(1, 5)) as recommender:
        yield Service(recommender.engine)


@pytest.fixture
def nowhere(monkeypatch):
    """A loopback address on which nothing listens."""
    monkeypatch.setattr(clients, "CONNECT_MS", 200)
    return f"{HOST}:{free_ports(1)[0]}"


def records(*values):
    encoded = (
        value if isinstance(value, bytes) else json.dumps(value).encode() for value in values
    )
    return [Record("topic", 0, n, time.time() * 1000, value) for n, value in enumerate(encoded)]


def test_records_in_memory_get_the_oracles_answers(service):
    events, oracle = mixed_events(1000), Oracle(scale=(1, 5))
    oracle.apply(events)
    assert not service.ingest.handle(records(*events[:500], events[500:]))
    replies, rejected = service.queries.handle(records({"user": "u1"}, {"k": 3}, {"user": "u2"}))
    assert [reply.user for reply in replies] == ["u1", None, "u2"]
    for user, answer, *_ in replies[::2]:
        oracle.check(answer, user=user)
    assert [rejection.offset for rejection in rejected] == [1]


def test_records_with_no_timestamp_keep_their_events_times_and_order(service):
    dated, undated = (
        {"user": "ann", "item": "a", "time": 1_700_000_000},
        {"user": "ann", "item": "b"},
    )
    unstamped = [r._replace(timestamp=-1, timestamp_type=0) for r in records(dated, undated)]
    assert not service.ingest.handle(unstamped)
    later, earlier = service.engine.lookup.profile("ann")
    assert (earlier.item, earlier.time) == ("a", 1_700_000_000)
    assert earlier.time < later.time < earlier.time + 1


def test_an_undated_forget_parts_the_records_before_it_from_those_after(service):
    now = time.time() * 1000
    ahead, *batch = records(
        {"user": "ann", "item": "a"},
        {"type": "forget", "user": "ann"},
        {"user": "ann", "item": "b"},
    )
    assert not service.ingest.handle([ahead._replace(timestamp=now + 3_000_000)])
    assert not service.ingest.handle([record._replace(timestamp=now) for record in batch])
    assert [event.item for event in service.engine.lookup.profile("ann")] == ["b"]


def test_a_login_with_no_timestamp_does_not_expire(service):
    service.queries.login_ttl = 60
    [login] = records({"user": "ann"})
    replies, _ = service.queries.handle([login._replace(timestamp=stamp) for stamp in (-1, 0)])
    assert [getattr(reply.message, "error", None) for reply in replies] == [None, "expired"]


def test_a_cluster_that_hides_the_cleanup_policy_is_refused_in_words():
    with pytest.raises(KafkaRefused, match=r"does not show the cleanup\.policy"):
        gaps.check_not_compacted("ratings", {"retention.ms": "-1"})


def test_rejections_stay_small_whatever_the_record(service):
    rubbish, huge = [0] * 100_000, {"user": "x" * 1_000_000, "item": "alien"}
    rejected = service.ingest.handle(records(rubbish, huge, b"[" * 100_000))
    assert len(rejected) == MAX_FAULTS + 2
    assert max(len(rejection.record) for rejection in rejected) == MAX_QUOTED
    assert len(msgspec.json.encode(rejected)) < 3_000_000


def test_a_login_that_hits_a_bug_costs_only_itself(service, monkeypatch, caplog):
    answer = service.engine.answer
    monkeypatch.setattr(service.engine, "answer", lambda one: answer(one) if one.k > 1 else 1 / 0)
    (bad, good), _ = service.queries.handle(records({"id": 1, "user": "a", "k": 1}, {"user": "b"}))
    assert (bad.message.id, good.message.user) == (1, "b")
    assert "internal error" in bad.message.error
    assert "ZeroDivisionError" in caplog.text


def test_stats_reach_prometheus(service):
    service.submit([Rate("ann", "alien", time=1.0)])
    service.ingest.handle(records(b"{oops"))
    service.answer(Login(user="stranger"))
    with pytest.raises(InvalidInput):
        service.answer(Login(user="ann", ranker="nonesuch"))
    lines = generate_latest(service.stats.registry).decode().splitlines()
    totals = {"events": 1, "rejected": 1, "logins": 2, "fallbacks": 1, "errors": 1, "stale": 0}
    assert {f"toprecs_{name}_total {count}.0" for name, count in totals.items()} <= set(lines)
    assert "toprecs_login_seconds_count 2.0" in lines
    assert service.stats.snapshot().rejections[0].record == "{oops"


def test_a_service_with_a_ranker_trains_it_in_the_background():
    with Recommender(scale=(1, 5), ranker="ease") as recommender:
        recommender.apply(mixed_events(2000))
        threads = set(threading.enumerate())
        with Service(recommender.engine) as service:
            wait_for(lambda: service.wait(0) or service.answer(Login(user="u1")).source == "ease")
        assert service.wait(0)
        assert not [t for t in set(threading.enumerate()) - threads if "toprecs" in t.name]


def test_packing_splits_a_long_profile_and_keeps_its_order():
    events = [Rate("ann", f"{number:0100}", time=0.0) for number in range(10_000)]
    packed = pack(events)
    assert all(key == "ann" and len(value) <= PACKED_BYTES for key, value in packed)
    assert [e for _, value in packed for e in msgspec.json.decode(value, type=list[Rate])] == events


def test_failing_to_connect_leaves_no_thread_behind(nowhere):
    threads = set(threading.enumerate())
    with (
        pytest.raises(KafkaUnavailable, match=nowhere),
        open_cluster(KafkaSettings(servers=nowhere)),
    ):
        pass
    assert set(threading.enumerate()) <= threads


def test_a_tls_peer_that_stays_silent_is_given_up(nowhere):
    with socket.create_server((HOST, 0)) as silent:
        settings = KafkaSettings(
            servers=f"{HOST}:{silent.getsockname()[1]}", security_protocol="SSL"
        )
        with pytest.raises(KafkaUnavailable, match="handshake"), open_cluster(settings):
            pass


def test_certificates_are_checked_but_not_for_optional_fields(monkeypatch):
    strict = ssl.create_default_context()
    strict.verify_flags |= ssl.VERIFY_X509_STRICT  # As Python 3.13 makes it.
    monkeypatch.setattr(ssl, "create_default_context", lambda cafile: strict)
    context = clients._tls(KafkaSettings(security_protocol="SSL"))
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)
    assert not context.verify_flags & ssl.VERIFY_X509_STRICT


def test_importing_the_clients_leaves_the_hosts_logger_alone():
    script = """
import logging, kafka
logger = logging.getLogger("kafka")
before = logger.level, logger.propagate, list(logger.handlers)
import toprecs.stream.kafka.reader, toprecs.stream.kafka.sender
assert before == (logger.level, logger.propagate, logger.handlers)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_service_that_is_waiting_for_kafka_refuses_writes_and_stops_when_told(service, nowhere):
    with Service(service.engine, KafkaSettings(servers=nowhere)) as waiting:
        with pytest.raises(KafkaUnavailable):
            waiting.submit([Rate("ann", "alien")])
        assert not waiting.answer(Login(user="ann")).fresh
        assert not waiting.ready
    assert waiting.wait(0)


@pytest.mark.parametrize("step", ["__init__", "warm_up"])
def test_sigterm_waits_for_neither_the_store_to_open_nor_the_compiler(step, tmp_path):
    script = f"""
import os, signal, time
from toprecs.cli.main import main
from toprecs.consumers.engine import Engine

Engine.{step} = lambda *_: os.kill(os.getpid(), signal.SIGTERM) or time.sleep(3600)
raise SystemExit(main(["serve", "--port", "0", "--log-level", "warning"]))
"""
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, b"")


def test_commands_with_no_broker_say_so_in_one_line(nowhere, tmp_path, capsys):
    (tmp_path / "events.jsonl").write_text('{"type": "forget", "user": "ann"}')
    for command in (["record"], ["replay", str(tmp_path / "events.jsonl")]):
        assert main([*command, "--kafka", nowhere]) == 1
        [line] = capsys.readouterr().err.splitlines()
        assert f"cannot connect to {nowhere}" in line
    assert main(["record"]) == 1
    assert "--kafka" in capsys.readouterr().err
