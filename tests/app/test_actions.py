"""Views, carts, purchases and dislikes mean what they say."""

import itertools
import time

import pytest
from disks import contents

from toprecs import InvalidInput, Recommender

DAY = 86_400
T = 1_700_000_000


@pytest.fixture
def rec(tmp_path):
    """Bob bought a phone and a case. Ann has looked at the phone."""
    with Recommender(tmp_path / "store", scale=(1, 5)) as rec:
        rec.track("bob", "phone", "purchase", time=T)
        rec.track("bob", "case", "purchase", time=T)
        rec.track("ann", "phone", "view", time=T)
        yield rec


def neighbours(rec, user="ann", **options):
    return [hit.item for hit in rec.recommend(user, **options) if hit.source == "neighbours"]


def items(rec, user="ann", **options):
    return [hit.item for hit in rec.recommend(user, **options)]


def history(rec, user):
    return [(event.item, event.action) for event in rec.engine.lookup.profile(user)]


def test_every_occurrence_is_kept_and_a_repeat_counts_once(rec):
    for _ in range(2):
        rec.track("ann", "phone", "purchase", session="o1", quantity=2, time=T + 1)
        rec.track("ann", "phone", "purchase", session="o2", time=T + 2)
    kept = [(e.action, e.session, e.quantity) for e in rec.engine.lookup.profile("ann")]
    assert kept == [("purchase", "o2", None), ("purchase", "o1", 2), ("view", None, None)]


def test_a_rating_outranks_any_action_and_both_are_kept(rec):
    rec.apply({"user": "bob", "item": "case", "rating": 1, "action": "view", "time": T + 1})
    rec.rate("bob", "case", time=T + 2)
    assert neighbours(rec) == [] and len(history(rec, "bob")) == 5


def test_a_refund_takes_back_what_it_returns_and_no_more(rec):
    rec.track("bob", "case", "purchase", quantity=2, time=T + 1)
    for returned, left in [(2, ["case"]), (1, [])]:
        rec.track("bob", "case", "refund", quantity=returned, time=T + 2)
        assert neighbours(rec) == left


def test_a_dislike_is_never_recommended_and_an_impression_changes_nothing(rec):
    before = rec.recommend("ann")
    rec.track("ann", "case", "impression", time=T)
    assert rec.recommend("ann") == before
    rec.track("ann", "case", "Thumbs down", time=T)
    assert "case" not in items(rec) + items(rec, repeats=True)
    rec.unrate("ann", "case", time=T)
    assert rec.recommend("ann") == before


def test_with_repeats_only_rated_and_disliked_items_stay_out(rec):
    rec.track("ann", "case", "purchase", time=T)
    assert items(rec) == [] and sorted(items(rec, repeats=True)) == ["case", "phone"]
    rec.rate("ann", "phone", 5, time=T)
    assert items(rec, repeats=True) == ["case"]
    assert sorted(items(rec, None, profile=["phone", "case"], repeats=True)) == ["case", "phone"]
    assert items(rec, None, profile={"phone": 5}, repeats=True) == ["case"]


def test_a_profile_list_is_in_order(rec):
    rec.apply({"user": "cat", "item": item, "time": T} for item in ("kettle", "tea"))
    rec.apply({"user": "dan", "item": item, "time": T} for item in ("pen", "ink"))
    assert neighbours(rec, None, profile=["pen", "kettle"]) == ["tea", "ink"]
    assert neighbours(rec, None, profile=["pen", "kettle", "unknown", "pen"]) == ["ink", "tea"]


def test_weights_are_settings(tmp_path):
    with Recommender(tmp_path, actions={"zap": 0.5, "chargeback": "refund"}) as rec:
        rec.apply({"user": u, "item": i, "action": "zap"} for u, i in ["ax", "ay", "bx"])
        rec.track("a", "y", "chargeback")
        score = rec.recommend("b")[0].score
    with Recommender(tmp_path) as rec:  # Stored events keep their last weight.
        assert rec.recommend("b")[0].score == score
        with pytest.raises(InvalidInput, match="`actions` setting"):
            rec.track("a", "x", "zap")
    with Recommender(tmp_path, actions={"zap": 1}) as rec:
        assert rec.recommend("b")[0].score > score
    with pytest.raises(InvalidInput, match="from -1"):
        Recommender(actions={"purchase": 5})


MERGE = {"type": "merge", "user": "ann", "from": "cookie", "time": T + 2}
VISITS = [{"user": "cookie", "item": item, "time": T + n} for item, n in [("x", 1), ("y", 3)]]


def test_a_merge_and_a_forget_work_in_any_order_of_arrival(tmp_path):
    for events in itertools.permutations([MERGE, *VISITS]):
        with Recommender() as rec:
            for event in events:
                rec.apply(event)
            assert history(rec, "ann") == history(rec, "cookie") == [("y", None), ("x", None)]
    for name in ("ann", "cookie"):
        own, forget = VISITS[0] | {"user": "ann"}, {"type": "forget", "user": name, "time": T + 9}
        for n, events in enumerate(itertools.permutations([MERGE, VISITS[0], own, forget])):
            with Recommender(folder := tmp_path / f"{len(name)}-{n}") as rec:
                for event in events:
                    rec.apply(event)
                assert rec.status().ratings == 0
                rec.purge()
            assert b"cookie" not in contents(folder)


@pytest.mark.parametrize("order", ["avmrf", "avfmr", "avrmf", "avrfm", "avmfr"])
@pytest.mark.parametrize("size", [1, 2, 4])
def test_a_visitors_forget_reaches_their_user_though_the_merge_is_repeated(order, size, tmp_path):
    merge = {"type": "merge", "user": "ann", "from": "cookie"}
    events = {
        "a": {"user": "ann", "item": "old", "time": 1},
        "m": merge | {"time": 2},
        "f": {"type": "forget", "user": "cookie", "time": 3},
        "r": merge | {"time": 4},
        "v": {"user": "cookie", "item": "new", "time": 5},
    }
    with Recommender(tmp_path) as rec:
        for start in range(0, len(order), size):
            rec.apply(events[letter] for letter in order[start : start + size])
            rec.purge()
            rec.verify()
        left = sorted(event.time for event in rec.export() if hasattr(event, "user"))
    assert left == [4, 5]


def test_users_of_one_device_stay_apart():
    later = MERGE | {"user": "bob", "time": T + 4}
    forget = {"type": "forget", "user": "ann", "time": T + 9}
    for events in itertools.permutations([MERGE, later, forget]):
        with Recommender() as rec:
            rec.rate("bob", "x", 5, time=T)
            for event in events:
                rec.apply(event)
            assert history(rec, "bob") == [("x", None)]


@pytest.mark.parametrize("undo", ["forget", "unrate"])
def test_an_event_from_a_fast_clock_does_not_come_back(rec, undo):
    event = {"user": "cat", "item": "case", "rating": 5, "time": time.time() + 60}
    rec.apply(event)
    rec.apply({"type": undo, "user": "cat", "item": "case"})
    rec.purge()
    rec.apply(event)
    assert history(rec, "cat") == []
    rec.rate("cat", "phone", 5)
    assert history(rec, "cat") == [("phone", None)]


def test_an_undated_forget_removes_all_that_came_before_it(rec, monkeypatch):
    now = time.time()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now + 365 * DAY)
        rec.rate("cat", "case", 5)
    rec.rate("dan", "case", 5)
    assert rec.engine.lookup.profile("dan")[0].time < now + 60
    rec.apply([{"type": "forget", "user": "cat"}, {"user": "cat", "item": "phone"}])
    assert history(rec, "cat") == [("phone", None)]
    rec.verify()


def test_deletions_travel_with_an_export(rec):
    old = list(rec.export())
    rec.forget("bob")
    for order in ([*rec.export()], old), (old, [*rec.export()]):
        with Recommender() as copy:
            for events in order:
                copy.apply(events)
            assert history(copy, "bob") == [] and history(copy, "ann")


def test_retention_drops_old_events_from_answers_and_disk(tmp_path):
    with Recommender(tmp_path, retention=30) as rec:
        rec.apply({"user": "old-timer", "item": item, "time": T} for item in "xy")
        rec.track("ann", "x", "view", time=T + 29 * DAY)
        assert items(rec) == ["y"]
        rec.track("bob", "x", "view", time=T + 30.1 * DAY)
        assert items(rec) == [] and rec.status().actions == 2
        rec.track("bob", "x", "view", time=T + 31.1 * DAY)
        assert b"old-timer" not in contents(tmp_path)


def test_a_crawler_has_no_say_but_gets_a_list(rec):
    rec.apply({"user": user, "item": "tea", "time": T} for user in range(30))
    before = rec.recommend("ann")
    rec.apply({"user": "bot", "item": item, "time": T} for item in ["phone", *range(600)])
    assert rec.recommend("ann") == before and rec.status().crawlers == 1
    assert neighbours(rec, "bot") == ["case"]


def test_thumbs_work_with_no_scale(tmp_path, caplog):
    with Recommender(tmp_path) as rec:
        for user, item, thumb in [("a", "x", 1), ("a", "y", 1), ("a", "z", 0), ("b", "x", 1)]:
            rec.rate(user, item, thumb)
        assert neighbours(rec, "b") == ["y"] and "`scale`" in caplog.text
    with Recommender(tmp_path) as rec:
        assert neighbours(rec, "b") == ["y"]
        rec.rate("c", "x", 5)
        assert neighbours(rec, "b") == [] and rec.status().scale == (0, 5)


def test_a_settings_file_names_the_folder_and_brokers_are_not_ignored(tmp_path):
    (config := tmp_path / "c.toml").write_text(f'data = "{tmp_path / "mine"}"')
    with Recommender(config=config) as rec:
        rec.rate("ann", "x", 5)
    with Recommender(config=config, data=None) as rec:
        assert rec.status().ratings == 0
    with Recommender(config=config, kafka="localhost:9") as rec:
        assert rec.status().ratings == 1
        with pytest.raises(InvalidInput, match="`kafka`"):
            rec.rate("ann", "y", 5)
