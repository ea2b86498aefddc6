"""Bounds, overload and failures, over real sockets."""

import http.client
import json
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import msgspec
import pytest
from serving import JSON, items, until

from toprecs.consumers.engine import Engine
from toprecs.http import batching, exchange, protocol
from toprecs.stream.errors import InvalidInput, StoreError, ToprecsError
from toprecs.stream.events import MAX_RECORD_BYTES
from toprecs.stream.logins import convert_login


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


def apart(web, method, path, **options):
    """A request with a client of its own: httpx's pool can close a connection under a thread."""
    url = web.base_url.join(path)
    return httpx.request(method, url, timeout=300, trust_env=False, verify=False, **options)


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
        return apart(web, "POST", "/events", json={"user": "bob", "item": number})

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
    assert {rating.item for rating in web.service.engine.lookup.profile("bob")} == accepted
    assert [len(events) for events in writes] == [1, 3]


def test_a_queue_that_does_not_move_takes_no_more(web, monkeypatch):
    monkeypatch.setattr(batching, "MAX_DELAY", 0)
    release, writes = stall_writes(web, monkeypatch)
    with ThreadPoolExecutor(3) as clients:
        sent = [clients.submit(apart, web, "DELETE", "/users/a")]
        until(lambda: writes)
        sent += [clients.submit(apart, web, "DELETE", f"/users/{user}") for user in "bc"]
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
        return apart(web, "POST", "/events", json=event).status_code

    with ThreadPoolExecutor(16) as clients:
        assert list(clients.map(rate, range(90))) == [200, 400, 400] * 30
    assert len(web.service.engine.lookup.profile("bob")) == 30


def test_probes_and_metrics_answer_while_the_engine_is_busy(web):
    with ThreadPoolExecutor(1) as client:
        with web.service.engine._state.lock:
            login = client.submit(apart, web, "GET", "/users/ann/recommendations")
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


@pytest.mark.parametrize("costly", [{"user": "ann", "k": 10_000}, {"profile": ["alien"] * 100_000}])
def test_a_costly_login_holds_up_no_other_and_no_write(web, monkeypatch, tmp_path, costly):
    engine, began, may_end = web.service.engine, tmp_path / "began", tmp_path / "may end"
    answer, expected = engine.answer, web.service.answer(convert_login(costly))

    def answer_slowly(login):
        with engine.lookup.at_one_moment():
            if login.id == "costly":
                began.touch()
                until(may_end.exists, 60)
            return answer(login)

    monkeypatch.setattr(engine, "answer", answer_slowly)
    with ThreadPoolExecutor(1) as client:
        slow = client.submit(apart, web, "POST", "/recommendations", json=costly | {"id": "costly"})
        until(began.exists)
        assert "aliens" in items(web.get("/users/ann/recommendations"))
        if sys.platform == "linux":
            web.post("/events", json={"type": "item", "item": "aliens", "hidden": True})
            assert "aliens" not in items(web.get("/users/ann/recommendations"))
        assert not slow.done()
        may_end.touch()
        assert slow.result().json()["items"] == msgspec.to_builtins(expected.items)


def test_a_long_login_that_is_at_fault_is_told_why(shared):
    response = shared.post("/recommendations", json={"profile": {"alien": 9}, "k": 10_000})
    assert response.status_code == 400 and "alien" in response.json()["error"]
