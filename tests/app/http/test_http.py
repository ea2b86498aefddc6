"""The routes, over real sockets."""

import json
import os
import signal
import subprocess
import sys
from collections import Counter
from urllib.parse import quote

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from serving import JSON, films, items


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
    assert [rating.item for rating in web.service.engine.lookup.profile("ann")] == ["heat"]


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
    assert shared.service.engine.lookup.profile(name) == []
    assert len(shared.service.engine.lookup.profile(other)) == 2


def test_a_bare_comma_parts_values_and_an_escaped_one_does_not(shared):
    url = "/users/ann/recommendations?include="
    assert items(shared.get(f"{url}moon,aliens&include=heat")) == ["aliens", "moon", "heat"]
    assert items(shared.get(f"{url}moon%2Caliens")) == []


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
        ("/events", b"", "empty"),
        ("/events", b"{oops", "malformed"),
        ("/events", b"null", "Expected `object`"),
        ("/events", b'{"user": "\xff", "item": "a"}', "UTF-8"),
        ("/events", b"[" * 100_000, "too deeply"),
        ("/events", b'{"user": "bob"}', "`item`"),
        ("/events", b'{"type": "lick", "user": "bob"}', "lick"),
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
    assert shared.service.engine.lookup.profile("bob") == []


def test_search_finds_titles_as_people_type_them(web):
    titles = ["Her (2013)", "Léon: The Professional", "Matrix, The (1999)", "The Matrix Reloaded"]
    titles += [f"There and Here {number}" for number in range(9)]
    events = [{"type": "item", "item": n, "title": title} for n, title in enumerate(titles)]
    web.post("/events", json=events + [{"user": "joanna", "item": n} for n in range(3, 13)])

    def found(text):
        return web.get("/search", params={"q": text}).json()

    for text, title in zip(["Her", "leon", "The Matrix", "matr rel"], titles, strict=False):
        assert found(text)["items"][0]["title"] == title
    assert found("ann ")["users"] == ["ann", "joanna"]
    assert found("(*") == {"users": [], "items": []}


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
        "toprecs_skipped_total": 0,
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
