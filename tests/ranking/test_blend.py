"""The blend, as its users meet it."""

import json
import logging
import random
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import msgspec
import numpy as np
import pytest
from clickstream import ITEMS, START, catalogue, clicks

import toprecs
from toprecs import InvalidInput, Recommender
from toprecs.consumers.service import Service
from toprecs.ranking.blend import sources
from toprecs.stream.events import Blend
from toprecs.topk.search import IndexSearch

EVENTS, LATER = clicks(), START + 10**6
USERS = [f"u{n}" for n in range(0, 150, 5)]


@pytest.fixture(scope="module")
def weights():
    with Recommender() as rec:
        rec.apply([*catalogue(), *EVENTS])
        rec.train()
        [event] = [event for event in rec.export() if isinstance(event, Blend)]
        return event


@pytest.fixture
def rec(weights, tmp_path):
    with Recommender(tmp_path / "store") as rec:
        rec.apply([*catalogue(), *EVENTS, weights])
        yield rec


def items(answer):
    return [hit.item for hit in answer]


def answers(rec):
    logins = [{"user": user} for user in (*USERS, "stranger")] + [{"profile": ["i3", "i9", "i4"]}]
    return [rec.recommend(k=30, repeats=on, **login) for login in logins for on in (False, True)]


def test_it_passes_its_check_and_then_answers_by_default(rec):
    check = rec.status().blend
    for comparison in check.new, check.repeats:
        assert comparison.adopted == "trained" and comparison.trained > 1.3 * comparison.neighbours
    assert {hit.source for hit in rec.recommend("u1")} == {"blend"}
    with Recommender() as untrained:
        untrained.apply([*catalogue(), *EVENTS])
        exact = untrained.recommend("u1")
        assert untrained.recommend("u1", ranker="blend") == exact
    assert rec.recommend("u1", ranker="neighbours") == exact and exact.source == "neighbours"


def test_a_profile_counts_in_order_and_hits_say_why(rec):
    for first, last in [(20, 140), (140, 20)]:
        best = rec.recommend(profile=[f"i{first}", f"i{last}"])[0]
        assert (best.item, best.reason) == (f"i{last + 1}", "viewed after")
        assert best.because[0] == f"i{last}"
    again = [hit for user in USERS for hit in rec.recommend(user, repeats=True)]
    assert any(hit.reason == "bought before" and hit.because == [hit.item] for hit in again)
    assert all(hit.reason for hit in again)


def test_a_profiles_ratings_count_in_any_order_and_a_low_one_only_rules_its_item_out(rec):
    expected = rec.recommend(profile={"i20": 5, "i90": 3}, exclude=["i140"])
    assert expected[0].item == "i21"
    for ratings in permutations({"i20": 5, "i90": 3, "i140": 1}.items()):
        assert rec.recommend(profile=dict(ratings)) == expected


def test_what_a_user_rated_low_leads_to_nothing(rec):
    rec.track("ann", "i20", "view", time=LATER)
    assert not any(hit.because for hit in rec.recommend("ann", profile={"i20": 0}))
    rec.rate("ann", "i20", 0, time=LATER + 1)
    assert not any(hit.because for hit in rec.recommend("ann", profile=["i20"]))
    before = items(rec.recommend("ann", 30))
    rec.describe("i20", title="", tags=[])
    assert len(set(before) ^ set(items(rec.recommend("ann", 30)))) <= 2


def test_a_stranger_gets_what_is_popular_now(rec):
    for at in range(30):
        rec.track(f"new{at}", "scoop", "view", time=EVENTS[-1]["time"] + at)
    best = rec.recommend("stranger")[0]
    assert (best.item, best.reason, best.source) == ("scoop", "popular now", "blend")


def test_the_next_login_reflects_an_event_a_hiding_and_a_forget(rec):
    rec.track("ann", "i50", "view", time=EVENTS[-1]["time"])
    assert rec.recommend("ann")[0].item == "i51"
    rec.describe("i51", hidden=True)
    rec.describe("i50", hidden=True)
    shown = rec.recommend("ann", k=ITEMS, repeats=True)
    assert not {"i50", "i51"} & {name for hit in shown for name in (hit.item, *hit.because)}
    rec.forget("ann")
    assert rec.recommend("ann").items == rec.recommend("stranger").items


def test_an_event_long_after_the_history_hardly_changes_the_lists(rec):
    before = [rec.recommend(user)[0] for user in USERS]
    rec.track("zed", "unheard of", "view")
    after = [rec.recommend(user)[0] for user in USERS]
    assert items(after) == items(before)
    assert [hit.score for hit in after] == pytest.approx([hit.score for hit in before], abs=0.02)


def test_a_baseline_algorithm_asks_for_the_neighbours(rec):
    assert rec.recommend("u1", algorithm="naive-1") == rec.recommend("u1", ranker="neighbours")
    with pytest.raises(InvalidInput, match="no algorithm"):
        rec.recommend("u1", algorithm="best")


def test_rated_and_disliked_items_never_return(rec):
    rec.rate("ann", "i50", 5)
    rec.track("ann", "i51", "dislike")
    rec.track("ann", "i52", "view")
    assert {"i50", "i51", "i52"} & set(items(rec.recommend("ann", ITEMS, repeats=True))) == {"i52"}
    assert not {"i50", "i51", "i52"} & set(items(rec.recommend("ann", ITEMS)))


def test_filters_give_all_that_qualify_and_pages_agree(rec):
    for user in USERS[:8]:
        unseen = {f"i{n}" for n in range(ITEMS)} - {e["item"] for e in EVENTS if e["user"] == user}
        tagged = {item for item in unseen if int(item[1:]) % 5 == 2}
        assert sorted(items(rec.recommend(user, ITEMS, tags=["t2"]))) == sorted(tagged)
        assert sorted(items(whole := rec.recommend(user, ITEMS))) == sorted(unseen)
        assert [
            h for at in range(0, ITEMS, 70) for h in rec.recommend(user, 70, offset=at)
        ] == whole.items


RULES = [
    {"at_most": {"tags": 20}},
    {"new_slots": 3},
    {"new_slots": 2, "boost": [{"where": {"tags": "t1"}, "by": 2}], "without_tags": ["t0", "t3"]},
]


@pytest.mark.parametrize("rules", RULES)
def test_under_rules_no_item_is_listed_twice_and_instances_agree(rec, rules):
    rec.apply(e | {"item": f"new{e['item']}"} for e in catalogue()[::9])
    for user in USERS:  # A basket, whose items have no order.
        rec.apply({"user": user, "item": f"i{n}", "time": LATER} for n in range(0, ITEMS, 29))
    with Recommender() as other:
        other.apply(list(rec.export())[::-1])
        for user in USERS[:8]:
            answer = rec.recommend(user, 100, **rules)
            assert len(set(items(answer))) == 100
            assert other.recommend(user, 100, **rules) == answer


def test_a_small_catalogue_may_hide_an_item(weights):
    with Recommender() as rec:
        rec.apply([weights, *({"user": "bob", "item": f"i{n}"} for n in range(9))])
        for count in range(9, 40):
            rec.track("bob", f"i{count}")
            rec.describe("i0", hidden=True)
            answer = rec.recommend("ann", 50)
            assert len(answer) == count and {hit.reason for hit in answer} == {"popular now"}


def test_a_hit_is_not_said_to_be_like_an_item_that_cannot_be_named(rec):
    rec.apply(e | {"item": f"new{e['item']}"} for e in catalogue()[:10])
    rec.describe("i3", hidden=True)
    answer = rec.recommend(profile=["i3"], k=100, new_slots=1)
    assert answer[1].source == "new"
    assert {hit.reason for hit in answer} <= {"suits your taste", "popular now"}


@pytest.mark.parametrize("seed", range(3))
def test_the_same_facts_and_weights_give_the_same_answers(rec, seed):
    rng = random.Random(seed)
    rec.recommend("u0")  # From here on it follows the changes, and the other builds afresh.
    for _ in range(400):
        user, item = rng.choice(USERS), f"i{rng.randrange(ITEMS + 20)}"
        when = {"time": START + 6000 * rng.randrange(60)}
        [change] = rng.choices(
            [
                {"user": user, "item": item, "action": rng.choice(["view", "refund", "dislike"])},
                {"user": user, "item": item, "rating": rng.randint(1, 5)},
                {"type": "unrate", "user": user, "item": item},
                {"type": "item", "item": item, "title": f"part{rng.randrange(9)} new"},
                {"type": "merge", "user": user, "from": f"u{5 * rng.randrange(30) + 1}"},
                {"type": "forget", "user": user},
            ],
            [40, 20, 20, 10, 2, 1],
        )
        rec.apply(change | when)
    facts = list(rec.export())
    rng.shuffle(facts)
    with Recommender(memory="100KB") as other:
        other.apply(facts)
        assert answers(other) == answers(rec)


def test_the_weights_survive_a_restart_a_purge_and_a_backup(rec, tmp_path):
    before = answers(rec)
    rec.purge()
    rec.backup(tmp_path / "copy")
    rec.close()
    for folder in "store", "copy":
        with Recommender(tmp_path / folder, read_only=True) as opened:
            assert answers(opened) == before


def test_a_crawler_is_served_and_changes_nobody_elses_list(rec):
    before = rec.recommend("u1")
    rec.apply({"user": "bot", "item": f"i{n}", "time": LATER + n} for n in range(100, 6000))
    assert rec.status().crawlers == 1 and rec.recommend("u1") == before
    served = items(rec.recommend("bot", ITEMS))
    assert sorted(served) == sorted(f"i{n}" for n in range(100))


def test_on_noise_it_scores_as_chance_does():
    """Any leak of the event that is to be foreseen would lift the figure on unseen events."""
    rng = np.random.default_rng(0)
    pairs = zip(
        rng.integers(400, size=8000).tolist(), rng.integers(150, size=8000).tolist(), strict=True
    )
    with Recommender() as rec:
        rec.apply({"user": u, "item": i, "time": START + n // 3} for n, (u, i) in enumerate(pairs))
        chance = sum(1 / np.log2(np.arange(2, 12))) / 150
        assert rec.train().repeats.trained == pytest.approx(chance, abs=0.015)


def test_training_repeats_itself_and_replaces_only_worse_weights(rec, weights):
    negated = (-np.frombuffer(weights.new, "<f4")).tobytes()
    rec.apply([msgspec.structs.replace(weights, new=negated, time=None)])
    check = rec.train()
    assert check.new.adopted == "trained" and check.new.previous < check.new.trained
    assert rec.engine.blend.new == weights.new


def test_weights_that_do_worse_are_not_adopted(rec, weights, monkeypatch):
    from toprecs.ranking.blend import training

    def perverse(*given, fit=training.fit):
        table = fit(*given)
        table[:, -1] *= -1
        return table

    monkeypatch.setattr(training, "fit", perverse)
    before = answers(rec)
    assert rec.train().new.adopted == "previous" and answers(rec) == before
    with Recommender() as fresh:
        fresh.apply(EVENTS)
        assert fresh.train().new.adopted == "neighbours" == fresh.recommend("u1").source


def user_by_user(order):
    return [e | {"time": None} for e in sorted(EVENTS, key=lambda e: (e["user"], order(e["item"])))]


def test_undated_histories_in_their_own_order_train_it():
    with Recommender() as rec:
        rec.apply(user_by_user(lambda item: 0))
        assert rec.train().new.adopted == "trained"


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        (EVENTS[:300], "needs 1,000 events"),
        ([event | {"time": START} for event in EVENTS], "no times"),
        ([event | {"user": at} for at, event in enumerate(EVENTS)], "users with earlier ones"),
        ([e | {"time": None} for e in sorted(EVENTS, key=lambda e: e["item"])], "sorted by item"),
        (user_by_user(lambda item: item), "each user's are sorted by item"),
        (user_by_user(lambda item: -int(item[1:])), "each user's are sorted by item"),
    ],
    ids=["few", "undated", "one-shot", "item by item", "ids as text", "ids as falling numbers"],
)
def test_where_it_cannot_learn_it_says_so(events, cause, caplog):
    with Recommender() as rec, caplog.at_level(logging.WARNING, "toprecs"):
        rec.apply(events)
        assert rec.train() is None and cause in caplog.text
        assert rec.recommend(profile=["i5"]).source != "blend"


def test_unsound_weights_are_refused_and_another_versions_are_ignored(rec, weights):
    event = json.loads(msgspec.json.encode(weights))
    not_a_number = msgspec.to_builtins(b"\xff" * len(weights.new))
    for bad in "AAAA", not_a_number:
        with pytest.raises(InvalidInput, match="weights"):
            rec.apply(event | {"new": bad})
    rec.apply(event | {"layout": weights.layout + 1, "new": "AAAA", "time": None})
    assert rec.recommend("u1").source == "neighbours"


def test_a_service_trains_it_by_itself():
    with Recommender() as rec:
        rec.apply(EVENTS)
        with Service(rec.engine):
            deadline = time.monotonic() + 300
            while not rec.status().blend and time.monotonic() < deadline:
                time.sleep(0.05)
        assert rec.recommend("u1").source == "blend"


def test_evaluate_finds_it_ahead_of_the_neighbours_and_the_rules():
    import pandas as pd

    results = toprecs.evaluate(pd.DataFrame(EVENTS), ["blend"], logins=400)
    for table in results, results.with_repeats:
        assert not table["blend"].significantly_worse
        assert table["neighbours"].significantly_worse and table["popular-hour"].significantly_worse


def test_threads_that_log_in_at_once_get_the_answers_of_one_alone(rec):
    expected = answers(rec)
    with ThreadPoolExecutor(3) as pool:
        assert all(found == expected for found in pool.map(answers, [rec] * 12))


def test_a_timeline_that_follows_in_parts_is_as_one_built_at_once(rec, weights):
    with Recommender() as live, ThreadPoolExecutor(1) as other:
        other.submit(live.recommend, "u1").result()
        live.apply([weights])
        assert live.engine.rankers.timeline.built
        live.apply([*EVENTS[::-1], *catalogue()])
        assert other.submit(answers, live).result() == answers(rec)


def test_a_large_store_blends_without_probe_and_explore(monkeypatch):
    monkeypatch.setattr(sources, "_FEW_RATINGS", 1000)
    monkeypatch.setattr(sources, "_FEW_ITEMS", 100)
    monkeypatch.delattr(IndexSearch, "top_for_visitor")
    with Recommender() as rec:
        rec.apply(EVENTS)
        rec.train()
        check = rec.status().blend.new
        assert check.trained > 1.3 * check.neighbours and rec.recommend("u1").source == "blend"
