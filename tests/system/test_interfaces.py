"""Each kind of query gets the same, right answer from Python, the command line, HTTP and Kafka."""

import json
import random

import msgspec
import pytest
from oracle import Oracle

from toprecs import Recommender
from toprecs.cli.main import main
from toprecs.http import server

SCALE = (1, 5)
QUERIES = {
    "plain": {"user": "u1"},
    "numeric id": {"user": 17},
    "stranger": {"user": "017"},
    "page": {"user": "u2", "k": 4, "offset": 3},
    "include": {"user": "u3", "include": [f"i{n}" for n in range(0, 40, 3)] + ["unknown"]},
    "exclude": {"user": "u3", "exclude": [f"i{n}" for n in range(20)]},
    "tags": {"user": "u4", "tags": ["red", "blue"], "k": 30},
    "without tags": {"user": "u4", "without_tags": ["red"]},
    "filtered fallback": {"user": "nobody", "tags": ["green"], "exclude": ["i1"], "offset": 1},
    "visitor": {"profile": {"i1": 5, "i2": 3.5}},
    "user and profile": {"user": "u5", "profile": {"i7": 5}, "without_tags": ["blue"]},
    "similar": {"item": "i3", "ranker": "neighbours"},
    "rules": {
        "user": "u3",
        "where": {"price": {"min": 5, "not": 7}, "brand": ["A, B", "C"]},
        "at_most": {"brand": 3},
        "boost": [{"where": {"tags": "red"}, "by": 1.5}],
        "new_slots": 1,
    },
    "filtered similar": {"item": "i3", "tags": ["red"], "exclude": ["i6"], "k": 3, "offset": 1},
    "together": {"kind": "together", "items": ["i3", "i4"], "user": "u1", "tags": ["red"]},
    "again": {"kind": "again", "user": "u2", "k": 3},
    "popular": {"kind": "popular", "days": 3, "at_most": {"brand": 1}},
    "rank": {"kind": "rank", "user": "u3", "items": [f"i{n}" for n in range(40, 10, -1)]},
}
# What each kind's command takes as arguments.
ARGUMENTS = {"together": ["items"], "popular": [], "rank": ["user", "items"]}


def history():
    rng = random.Random(0)
    events = [
        {"user": user, "item": f"i{item}", "rating": rng.randint(2, 5)}
        for user in [17, *(f"u{n}" for n in range(60))]
        for item in rng.sample(range(40), 8)
    ]
    events += [
        {
            "type": "item",
            "item": f"i{n}",
            "title": f"Film № {n}",
            "tags": [["red", "green", "blue"][n % 3]],
            "hidden": n % 10 == 9,
            "fields": {"price": n / 2, "brand": ["A, B", "C", "D", None][n % 4]},
            "expires": "2090-01-01",
        }
        for n in range(41)
    ]
    return [event | {"time": 1_700_000_000 + 1500 * n} for n, event in enumerate(events)]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    with Recommender(folder, scale=SCALE) as rec:
        rec.apply(history())
    return folder


@pytest.fixture(scope="module")
def expected(store):
    """Python's answers, once the oracle has agreed with them."""
    oracle, answers = Oracle(scale=SCALE), {}
    oracle.apply(history())
    with Recommender(store, read_only=True) as rec:
        for name, query in QUERIES.items():
            answer = rec.similar(**query) if "item" in query else rec.recommend(**query)
            if (
                name not in ("rules", "filtered similar") and "kind" not in query
            ):  # See their tests.
                oracle.check(answer, **query | {"user": answer.user})
            assert all(hit.title == f"Film № {hit.item[1:]}" for hit in answer)
            answers[name] = msgspec.to_builtins(answer)
    sources = {answer["source"] for answer in answers.values()}
    assert sources == {"neighbours", "trending", "together", "again", "popular"}
    assert all(answer["items"] for answer in answers.values())
    return json.loads(json.dumps(answers))


@pytest.mark.parametrize("name", QUERIES)
def test_the_command_line(store, expected, capsys, name):
    options = dict(QUERIES[name])
    arguments = [options.pop("kind", "similar" if "item" in options else "recommend")]
    for key in ARGUMENTS.get(arguments[0], options.keys() & {"user", "item"}):
        arguments += options.pop(key) if key == "items" else [str(options.pop(key))]
    for option, value in options.items():
        if option in ("where", "boost"):
            value = json.dumps(value)
        elif isinstance(value, dict):
            value = [f"{item}={rating}" for item, rating in value.items()]
        text = ",".join(value) if isinstance(value, list) else str(value)
        arguments += [f"--{option.replace('_', '-')}", text]
    assert main([*arguments, "--json", "--data", str(store)]) == 0
    assert json.loads(capsys.readouterr().out) == expected[name]


def check_http(web, expected):
    for name, query in QUERIES.items():
        assert web.post("/recommendations", json=query).json() == expected[name], name
        if "profile" not in query:
            options = query | {
                key: json.dumps(query[key]) for key in query.keys() & {"where", "at_most", "boost"}
            }
            kind = options.pop("kind", None)
            if kind in ARGUMENTS:
                path = f"/{kind}"
            elif "item" in options:
                path = f"/items/{options.pop('item')}/similar"
            else:
                path = f"/users/{options.pop('user')}/{kind or 'recommendations'}"
            assert web.get(path, params=options).json() == expected[name], name


def test_http(serving, expected):
    web = serving()
    web.post("/events", json=history()).raise_for_status()
    check_http(web, expected)


@pytest.fixture
def instance(topics, serving):
    """Starts another instance on the test's topics."""
    kafka = {"servers": topics.settings.servers, "prefix": topics.settings.prefix, "partitions": 3}
    return lambda **settings: serving(kafka=kafka, **settings)


def test_kafka_and_http_on_top_of_it(topics, instance, expected):
    web = instance()
    topics.rate(*history())
    ids = {name: topics.log_in(**query) for name, query in QUERIES.items()}
    assert {name: topics.reply(ids[name]) | {"id": None} for name in QUERIES} == expected
    check_http(web, expected)


def test_a_write_to_one_instance_is_seen_by_the_next_read_of_another(
    instance, expected, monkeypatch
):
    one = instance()
    monkeypatch.setattr(server, "DEFAULT_PORT", one.base_url.port)
    other = instance(port=None)  # It finds the default port taken, and takes another.
    one.post("/events", json=history()).raise_for_status()
    check_http(other, expected)

    def listed():
        return [hit["item"] for hit in other.get("/users/u1/recommendations").json()["items"]]

    for event in [{"user": "u1"}, {"type": "item", "hidden": True}] * 5:
        top = listed()[0]
        one.post("/events", json=event | {"item": top}).raise_for_status()
        assert top not in listed()
    one.delete("/users/u1").raise_for_status()
    assert other.get("/users/u1/recommendations").json()["source"] == "trending"
    for item in range(20):
        again = [{"type": "forget", "user": "u1"}, {"user": "u1", "item": f"i{item}"}]
        one.post("/events", json=again).raise_for_status()
        listed()
        assert [rating.item for rating in other.service.engine.lookup.profile("u1")] == [f"i{item}"]
