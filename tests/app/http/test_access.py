"""Who may use the API."""

import socket

import httpx
import pytest
from serving import JSON, running

from toprecs.http.server import check
from toprecs.settings import load_settings
from toprecs.stream.errors import InvalidInput

TOKEN = "correct:horse"
READ_TOKEN = "battery-staple"
READER = {"Authorization": f"Bearer {READ_TOKEN}"}
RATING = b'{"user": "bob", "item": "heat"}'


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with running(tmp_path_factory.mktemp("store"), token=TOKEN, read_token=READ_TOKEN) as client:
        yield client


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "example.com", "localhost.example"])
def test_any_address_but_loopback_needs_a_token(host):
    with pytest.raises(InvalidInput, match="token"):
        check(load_settings({"host": host}))
    check(load_settings({"host": host, "token": TOKEN}))


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="this machine has no IPv6")
def test_every_ipv6_address_includes_ipv4(serving):
    port = serving(host="::", token=TOKEN).base_url.port
    assert httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).status_code == 200


def test_the_default_address_is_loopback(shared):
    assert shared.base_url.host == "127.0.0.1"


def paths_not_refused(web, refusal, headers=None):
    paths = web.get("/openapi.json").json()["paths"]
    routes = [(method, path.replace("{id}", "ann")) for path in paths for method in paths[path]]
    routes += [("get", path) for path in ("/", "/openapi.json", "/static/style.css", "/nowhere")]
    with httpx.Client(base_url=web.base_url, headers=headers, trust_env=False) as other:
        statuses = {path: other.request(method, path).status_code for method, path in routes}
    return {path for path, status in statuses.items() if status != refusal}


def test_the_token_guards_everything_but_the_probes(guarded):
    assert paths_not_refused(guarded, 401) == {"/health", "/ready", "/readable"}


def test_the_read_token_gets_only_lists_and_metrics(guarded):
    lists = {"/users/ann/recommendations", "/items/ann/similar", "/recommendations"}
    lists |= {"/shelves/ann", "/together", "/popular", "/users/ann/again", "/rank"}
    others = {"/metrics", "/openapi.json", "/health", "/ready", "/readable"}
    assert paths_not_refused(guarded, 403, READER) == lists | others
    assert guarded.post("/recommendations", json={"user": "ann"}, headers=READER).status_code == 200
    assert guarded.get("/metrics", auth=("", READ_TOKEN)).status_code == 200
    assert guarded.delete("/users/ann/recommendations", headers=READER).status_code == 403


def test_with_the_read_token_alone_nobody_writes(serving):
    web = serving(read_token=READ_TOKEN)
    sent = [{}, {"Authorization": "Bearer"}, READER]
    assert [web.delete("/users/ann", headers=each).status_code for each in sent] == [401, 401, 403]
    assert web.get("/users/ann/recommendations", headers=READER).status_code == 200
    check(load_settings({"host": "0.0.0.0", "read_token": READ_TOKEN}))


def test_the_two_tokens_must_differ_and_are_never_shown():
    settings = load_settings({"token": TOKEN, "read_token": TOKEN})
    assert TOKEN not in repr(settings)
    with pytest.raises(InvalidInput, match="must differ"):
        check(settings)


@pytest.mark.parametrize(
    "name", ["Forwarded", "Via", "X-Forwarded-For", "x-forwarded-proto", "X-Real-IP"]
)
def test_a_request_through_a_proxy_needs_a_token(shared, guarded, name):
    assert paths_not_refused(shared, 403, {name: ""}) == {"/health", "/ready", "/readable"}
    assert guarded.get("/status", headers={name: "192.0.2.1"}).status_code == 200


@pytest.mark.parametrize(
    "header",
    ["Bearer", "Bearer correct", f"Bearer {TOKEN}x", TOKEN, "Basic a", "Basic é", "Basic Og=="],
)
def test_a_wrong_token_is_refused(guarded, header):
    response = guarded.get("/status", headers={b"Authorization": header.encode()})
    assert response.status_code == 401
    assert TOKEN not in response.text


def test_the_token_is_a_bearer_or_a_password_under_any_host_name(guarded):
    assert guarded.get("/status", headers={"Host": "recs.example.com"}).status_code == 200
    assert guarded.get("/status", auth=("anyone", TOKEN)).status_code == 200
    assert guarded.get("/status", auth=(TOKEN, "")).status_code == 401


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost", 200),
        ("LOCALHOST:8000", 200),
        ("[::1]:8000", 200),
        ("other.example", 403),
        ("localhost.other.example", 403),
        ("127.0.0.1.other.example:8000", 403),
        ("[", 403),
        ("", 403),
    ],
)
def test_without_a_token_the_host_must_be_this_machine(shared, host, status):
    assert shared.get("/users/ann/recommendations", headers={"Host": host}).status_code == status


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
    ],
)
def test_another_site_can_neither_read_nor_write(shared, guarded, headers):
    for web in (shared, guarded):
        responses = [
            web.get("/users/ann/recommendations", headers=headers),
            web.post("/events", content=RATING, headers=headers | JSON),
            web.delete("/users/ann", headers=headers),
            web.options("/events", headers=headers | {"Access-Control-Request-Method": "POST"}),
        ]
        assert [response.status_code for response in responses] == [403] * 4
    assert shared.service.engine.lookup.profile("ann") and not shared.service.engine.lookup.profile(
        "bob"
    )


def test_another_site_may_link_to_the_dashboard_but_not_frame_it(shared):
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert (
        "frame-ancestors 'none'" in shared.get("/", headers=link).headers["Content-Security-Policy"]
    )
    assert shared.get("/", headers=link | {"Sec-Fetch-Dest": "iframe"}).status_code == 403


@pytest.mark.parametrize(
    "kind", ["", "text/plain", "text/plain; application/json", "application/x-www-form-urlencoded"]
)
def test_a_body_must_be_sent_as_json(shared, kind):
    assert shared.post("/events", content=RATING, headers={"Content-Type": kind}).status_code == 415
    assert not shared.service.engine.lookup.profile("bob")


def test_json_may_name_its_charset(shared):
    headers = {"Content-Type": "Application/JSON; charset=utf-8"}
    assert shared.post("/events", content=b"[]", headers=headers).status_code == 200
