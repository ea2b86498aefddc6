"""Shelves and their proof, through the service."""

import time

import msgspec
from serving import films, items

from toprecs.consumers import scoring
from toprecs.consumers.replay import records

SHELVES = {"a/b": {"k": 2, "variants": {"space": {"tags": ["space"]}, "all": {}}}}


def test_a_shelf_is_one_answer_by_every_way_in_and_is_reported(serving):
    web = serving(shelves=SHELVES, token="all", read_token="lists")
    web.post("/events", json=films())
    reader = {"Authorization": "Bearer lists"}
    answer = web.get("/shelves/a%2Fb?user=ann&exclude=aliens", headers=reader)
    assert items(answer) == ["solaris", "moon"]
    login = {"user": "ann", "shelf": "a/b", "exclude": ["aliens"]}
    [reply], _ = web.service.queries.handle(records("logins", [login]))
    assert answer.json() == web.post("/recommendations", json=login).json()
    assert answer.json() == msgspec.to_builtins(reply.message)
    assert web.get("/shelves/nope?user=ann").status_code == 400
    assert "shelf" not in web.get("/users/ann/recommendations").json()

    cited = {name: answer.json()[name] for name in ("user", "shelf", "variant")}
    web.post("/events", json=[cited | {"item": n, "action": "impression"} for n in items(answer)])
    web.post("/events", json=cited | {"item": "moon", "action": "click"})
    [result] = [each for each in web.get("/report").json() if each["users"]]
    assert result["variant"] == cited["variant"]
    assert result["click_rate"] == {"value": 0.5, "low": 0, "high": 1}  # One user proves nothing.
    assert web.get("/report", headers=reader).status_code == 403


def test_each_kind_takes_what_it_can_of_a_pages_request(serving):
    kinds = {kind: {"kind": kind} for kind in ("together", "similar", "popular", "rank")}
    web = serving(shelves={"cart": {"k": 2, "variants": kinds}})
    order = [{"user": "bob", "item": item, "session": "o1"} for item in ("heat", "moon")]
    web.post("/events", json=films() + [each | {"action": "purchase"} for each in order])
    cart = ["solaris", "heat"]
    for kind, login in {
        "together": {"user": "ann", "items": cart},
        "similar": {"item": "heat"},
        "popular": {"user": "ann"},
        "rank": {"user": "ann", "items": cart},
    }.items():
        shelf = web.get(f"/shelves/cart?user=ann&items=solaris,heat&variant={kind}")
        plain = web.post("/recommendations", json=login | {"kind": kind, "k": 2})
        assert items(shelf) == items(plain) != []
    assert items(web.get("/shelves/cart?items=&variant=rank")) == []


def test_events_are_scored_against_the_list_from_just_before(serving, monkeypatch):
    monkeypatch.setattr(scoring, "K", 1)
    monkeypatch.setattr(scoring, "BURST", 1000)
    web = serving()
    web.post("/events", json=films())
    unscored = [
        {"user": "ann", "item": "alien", "action": "view"},  # No list could hold it.
        {"user": "ann", "item": "heat", "rating": 1},
        {"user": "ann", "item": "fargo", "action": "impression"},
    ]
    web.post("/events", json=unscored)
    assert web.get("/quality").json()["scored"] == 0
    web.post("/events", json={"user": "heat-fan0", "item": "ronin"})
    web.service.ingest.handle(records("ratings", [{"user": "ann", "item": "new"}]))
    quality = web.get("/quality").json()
    assert quality["scored"] == 2
    assert quality["curve"][-1]["hit_rate"] == {"served": 0.5, "neighbours": 0.5, "popularity": 0}
    metrics = web.get("/metrics").text
    assert 'toprecs_hit_rate{list="served"} 0.5' in metrics
    assert f'toprecs_coverage{{list="served"}} {2 / 7}' in metrics


def test_scoring_keeps_to_its_share_of_the_time_and_to_a_short_curve(web, monkeypatch):
    now = [time.perf_counter()]

    class Clock:
        perf_counter = time = staticmethod(lambda: now[0])

    def slowly(login):
        now[0] += 0.1
        return answer(login)

    engine, answer = web.service.engine, web.service.engine.answer
    monkeypatch.setattr(scoring, "time", Clock)
    monkeypatch.setattr(scoring, "WINDOW", 50)
    monkeypatch.setattr(engine, "answer", slowly)
    scorer, start = scoring.Scorer(engine, 0.02), now[0]
    scorer.is_on = True
    for _ in range(4000):
        now[0] += 1
        scorer.before([scoring.Rate("ann", "aliens")] * 5)
    quality = scorer.quality
    assert 0.015 < quality.scored * 0.2 / (now[0] - start) <= 0.0201
    assert len(quality.curve) <= scoring.POINTS < quality.scored
    assert quality.curve[0].time - start < 60
    assert (quality.curve[-1].events, quality.curve[-1].hit_rate["served"]) == (50, 1)
