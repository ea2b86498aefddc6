"""The routes, over real sockets."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from serving import films, running, until

from toprecs import batching, exchange, protocol
from toprecs.consumers.engine import Engine
from toprecs.stream.errors import InvalidInput, StoreError, ToprecsError
from toprecs.stream.events import MAX_RECORD_BYTES

JSON = {"Content-Type": "application/json"}


@pytest.fixture
def web(serving):
    client = serving()
    assert client.post("/events", json=films()).json() == {"accepted": len(films())}
    return client


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """For tests that disturb no other."""
    with running(tmp_path_factory.mktemp("store")) as client:
        client.post("/events", json=films()).raise_for_status()
        yield client


def items(response):
    assert response.status_code == 200, response.text
    return [hit["item"] for hit in response.json()["items"]]


def test_a_list_comes_with_titles_reasons_and_its_source(shared):
    answer = shared.get("/users/ann/recommendations?k=2").json()
    assert (answer["user"], answer["source"], answer["fresh"]) == ("ann", "neighbours", True)
    assert [(hit["title"], hit["because"]) for hit in answer["items"]] == [
        ("Aliens", ["alien"]),
        ("Solaris", ["alien"]),
    ]
    assert shared.get("/users/nobody/recommendations").json()["source"] == "trending"


def test_each_write_is_seen_by_the_next_read(web):
    for _ in range(3):
        top = items(web.get("/users/ann/recommendations"))[0]
        web.post("/events", json={"user": "ann", "item": top, "rating": 5})
        assert top not in items(web.get("/users/ann/recommendations"))
    web.post("/events", json={"type": "unrate", "user": "ann", "item": "aliens"})
    assert items(web.get("/users/ann/recommendations"))[0] == "aliens"
    web.post("/events", json={"type": "item", "item": "aliens", "hidden": True})
    assert "aliens" not in items(web.get("/users/ann/recommendations"))
    assert web.delete("/users/ann").json() == {"accepted": 1}
    assert web.get("/users/ann/recommendations").json()["source"] == "trending"


def test_the_events_of_a_request_keep_their_order(web):
    events = [{"type": "forget", "user": "ann"}, {"user": "ann", "item": "heat"}]
    web.post("/events", json=events)
    assert [rating.item for rating in web.service.engine.profile("ann")] == ["heat"]


@pytest.mark.parametrize(
    "name",
    [
        "a/b",
        "/a//b/",
        "x/recommendations",
        "two words",
        "a+b,c",
        "100%",
        "%2F",
        "what?#",
        "line\nend\n",
        "千と千尋/فيلم 🎬",
        "017",
        "é" * 511,
    ],
    ids=lambda name: ascii(name[:20]),
)
def test_any_text_is_an_id(shared, name):
    other, escaped = f"{name}2", quote(name, safe="")
    pairs = [(name, name), (other, name), (other, other)]
    shared.post("/events", json=[{"user": user, "item": item} for user, item in pairs])
    answer = shared.get(f"/users/{escaped}/recommendations")
    assert (answer.json()["user"], items(answer)[0]) == (name, other)
    assert items(shared.get(f"/items/{escaped}/similar"))[0] == other
    filtered = shared.get(f"/users/{escaped}/recommendations", params={"exclude": ["moon", other]})
    assert not {"moon", other} & set(items(filtered))
    shared.delete(f"/users/{escaped}")
    assert shared.service.engine.profile(name) == []
    assert len(shared.service.engine.profile(other)) == 2


def test_a_read_also_takes_slashes_as_they_are(shared):
    assert shared.get("/users/team/ann/recommendations").json()["user"] == "team/ann"


@pytest.mark.parametrize(
    ("method", "url", "status", "reason"),
    [
        ("GET", "/users/ann/recommendations?k=0", 400, ">= 1"),
        ("GET", "/users/ann/recommendations?k=ten", 400, "$.k"),
        ("GET", "/users/ann/recommendations?k=1000000", 400, "<= 10000"),
        ("GET", "/users/ann/recommendations?k=1&k=2", 400, "twice"),
        ("GET", "/users/ann/recommendations?exlude=moon", 400, "exclude"),
        ("GET", "/users/ann/recommendations?ranker=nonesuch", 400, "nonesuch"),
        ("GET", "/users/ann/recommendations?tags=%FF", 400, "UTF-8"),
        ("GET", "/users/%FF/recommendations", 400, "UTF-8"),
        ("GET", "/users//recommendations", 400, "length >= 1"),
        ("GET", f"/items/{'x' * 513}/similar", 400, "length <= 512"),
        ("GET", "/nowhere", 404, "Not Found"),
        ("GET", "/events", 405, "Not Allowed"),
        ("DELETE", "/users/ann/recommendations", 405, "Not Allowed"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_bad_url_gets_the_reason(shared, method, url, status, reason):
    response = shared.request(method, url)
    assert response.status_code == status
    assert reason in response.json()["error"]


@pytest.mark.parametrize(
    ("url", "body", "reason"),
    [
        ("/events", b"", "truncated"),
        ("/events", b"{oops", "malformed"),
        ("/events", b"null", "Expected `object`"),
        ("/events", b'{"user": "\xff", "item": "a"}', "UTF-8"),
        ("/events", b"[" * 100_000, "recursion"),
        ("/events", b'{"user": "bob"}', "`item`"),
        ("/events", b'{"type": "like", "user": "bob"}', "like"),
        ("/events", b'{"user": "bob", "item": "a", "rating": 9}', "`scale`"),
        ("/events", b'{"user": "bob", "item": "a", "time": "9999-01-01"}', "ahead"),
        ("/events", b'[{"user": "bob", "item": "a"}, {"user": "bob"}]', "event 1"),
        ("/recommendations", b"{}", "`user`"),
        ("/recommendations", b'{"profile": {"alien": 9}}', "`scale`"),
        ("/recommendations", b'{"user": "ann", "k": -1}' + b" " * 100_000, "$.k"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_bad_body_gets_the_reason_and_writes_nothing(shared, url, body, reason):
    response = shared.post(url, content=body, headers=JSON)
    assert response.status_code == 400
    assert reason in response.json()["error"]
    assert shared.service.engine.profile("bob") == []


def test_bodies_are_bounded(shared):
    padded = b"[]".ljust(MAX_RECORD_BYTES)
    assert shared.post("/events", content=padded, headers=JSON).json() == {"accepted": 0}
    for content in (padded + b" ", iter([padded, b" "])):  # With a length, and chunked.
        assert shared.post("/events", content=content, headers=JSON).status_code == 413


def test_the_sum_of_bodies_is_bounded_and_given_back(shared, monkeypatch):
    monkeypatch.setattr(exchange, "MAX_BYTES_HELD", 100)
    statuses = [
        shared.post("/events", content=b"[]".ljust(size), headers=JSON).status_code
        for size in (101, 100, 100)
    ]
    assert statuses == [503, 200, 200]


def reply_to(web, request):
    with socket.create_connection((web.base_url.host, web.base_url.port), 120) as connection:
        connection.sendall(request)
        response = http.client.HTTPResponse(connection)
        response.begin()
        return response.status, json.load(response)["error"]


def test_a_body_that_stalls_is_given_up(shared, monkeypatch):
    monkeypatch.setattr(exchange, "UPLOAD_SECONDS", 0.05)
    head = b"POST /events HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    assert reply_to(shared, head + b"Content-Length: 2\r\n\r\n[")[0] == 408


def test_urls_and_headers_are_bounded(shared):
    status, reason = reply_to(shared, b"GET /%s HTTP/1.1\r\n\r\n" % (b"x" * 70_000))
    assert status == 400 and "use POST /recommendations" in reason
    unfinished = b"GET / HTTP/1.1\r\nCookie: ".ljust(protocol.MAX_HEAD_BYTES + 1, b"x")
    status, reason = reply_to(shared, unfinished)
    assert status == 400 and "headers are larger" in reason


def stall_writes(web, monkeypatch):
    """Hold up writes until the event that is returned is set; the list gets each one."""
    release, writes, submit = threading.Event(), [], web.service.submit

    def stalled(events):
        writes.append(events)
        release.wait(120)
        submit(events)

    monkeypatch.setattr(web.service, "submit", stalled)
    return release, writes


def test_overload_is_refused_and_what_was_taken_shares_one_write(web, monkeypatch):
    monkeypatch.setattr(batching, "MAX_WAITING", 3)
    monkeypatch.setattr(batching, "MAX_DELAY", 1000)
    release, writes = stall_writes(web, monkeypatch)

    def rate(number):
        return web.post("/events", json={"user": "bob", "item": number})

    with ThreadPoolExecutor(10) as clients:
        sent = [clients.submit(rate, 0)]
        until(lambda: writes)
        sent += [clients.submit(rate, number) for number in range(1, 10)]
        refused = until(lambda: len(done := [f for f in sent if f.done()]) == 6 and done)
        assert {(f.result().status_code, f.result().headers["Retry-After"]) for f in refused} == {
            (503, "1")
        }
        assert items(web.get("/users/ann/recommendations"))
        release.set()
    accepted = {str(number) for number, f in enumerate(sent) if f.result().status_code == 200}
    assert {rating.item for rating in web.service.engine.profile("bob")} == accepted
    assert [len(events) for events in writes] == [1, 3]


def test_a_queue_that_does_not_move_takes_no_more(web, monkeypatch):
    monkeypatch.setattr(batching, "MAX_DELAY", 0)
    release, writes = stall_writes(web, monkeypatch)
    with ThreadPoolExecutor(3) as clients:
        sent = [clients.submit(web.delete, "/users/a")]
        until(lambda: writes)
        sent += [clients.submit(web.delete, f"/users/{user}") for user in "bc"]
        until(lambda: any(future.done() for future in sent))
        release.set()
    assert sorted(future.result().status_code for future in sent) == [200, 200, 503]


def test_a_bad_request_costs_only_itself_among_many(web, monkeypatch):
    submit = web.service.submit

    def choosy(events):
        if any(event.rating == 1 for event in events):
            raise InvalidInput("refused only on its way to be written")
        submit(events)

    monkeypatch.setattr(web.service, "submit", choosy)

    def rate(number):
        event = {"user": "bob", "item": number, "rating": [4, 9, 1][number % 3]}
        return web.post("/events", json=event).status_code

    with ThreadPoolExecutor(16) as clients:
        assert list(clients.map(rate, range(90))) == [200, 400, 400] * 30
    assert len(web.service.engine.profile("bob")) == 30


def test_probes_and_metrics_answer_while_the_engine_is_busy(web):
    with ThreadPoolExecutor(1) as client:
        with web.service.engine.state.lock:
            login = client.submit(web.get, "/users/ann/recommendations")
            assert "toprecs_ready 1" in web.get("/metrics").text
            assert web.get("/health").json() == web.get("/ready").json() == {"ok": True}
            assert not login.done()
        assert items(login.result())


def failing(*_):
    raise StoreError("the disk is full")


def test_a_failed_write_is_not_acknowledged_and_reads_go_on(web, monkeypatch):
    monkeypatch.setattr(web.service.engine, "apply", failing)
    response = web.post("/events", json={"user": "bob", "item": "heat"})
    assert (response.status_code, response.json()) == (503, {"error": "the disk is full"})
    assert items(web.get("/users/ann/recommendations"))


def test_an_error_that_ends_the_service_ends_the_server(serving, monkeypatch):
    monkeypatch.setattr(Engine, "warm_up", failing)
    with pytest.raises(StoreError, match="full"):
        serving()


def test_a_port_in_use_is_named(shared, serving):
    with pytest.raises(ToprecsError, match=f"{shared.base_url.port}.*in use"):
        serving(port=shared.base_url.port)


def test_metrics_count_what_happened(web):
    web.get("/users/ann/recommendations")
    web.get("/users/nobody/recommendations")
    web.post("/events", json={"user": "bob"})
    families = text_string_to_metric_families(web.get("/metrics").text)
    found = Counter()
    for sample in (sample for family in families for sample in family.samples):
        found[sample.name] += sample.value
    expected = {
        "toprecs_events_total": len(films()),
        "toprecs_rejected_total": 1,
        "toprecs_http_refusals_total": 1,
        "toprecs_logins_total": 2,
        "toprecs_login_seconds_count": 2,
        "toprecs_fallbacks_total": 1,
        "toprecs_stale_total": 0,
        "toprecs_users": 13,
        "toprecs_ready": 1,
    }
    assert expected.items() <= found.items()
    assert found["toprecs_memory_bytes"] > 0


def test_the_command_keeps_what_it_acknowledged_and_stops_cleanly(shared, tmp_path):
    def start():
        process = subprocess.Popen(
            [sys.executable, "-m", "toprecs", "serve", "--port", "0", "--data", tmp_path / "own"],
            stderr=subprocess.PIPE,
            env=os.environ | {"TOPRECS_TOKEN": "hush-hush"},
        )
        started.append(process)
        url = next(entry["url"] for entry in map(json.loads, process.stderr) if "url" in entry)
        return process, httpx.Client(
            base_url=url, auth=("", "hush-hush"), timeout=300, trust_env=False
        )

    started = []
    try:
        process, web = start()
        web.post("/events", json=films()).raise_for_status()
        process.kill()
        process.communicate()
        process, web = start()
        assert items(web.get("/users/ann/recommendations?k=1")) == ["aliens"]
        process.send_signal(signal.SIGTERM)
        log = process.communicate(timeout=120)[1]
    finally:
        for process in started:
            process.kill()
    assert process.returncode == 0
    assert all(json.loads(line)["level"] == "info" for line in log.splitlines())
    assert b"hush-hush" not in log
