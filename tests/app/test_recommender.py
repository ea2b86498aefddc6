"""The Python API, and faults that users of other recommenders have hit."""

import doctest
import logging
import threading
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from toprecs import InvalidInput, Recommender, StoreError, recommender
from toprecs.state.store.log import Position


@pytest.fixture
def rec():
    with Recommender(scale=(1, 5)) as opened:
        yield opened


def like(rec, user, items, time=1):
    rec.apply({"user": user, "item": item, "rating": 5, "time": time} for item in items)


def ids(answer):
    return [hit.item for hit in answer]


def stored(rec):
    return sorted(
        (event.user, event.item, event.rating) for event in rec.export() if hasattr(event, "rating")
    )


def test_the_docstring_runs():
    assert doctest.testmod(recommender) == (0, 1)


def test_broad_support_beats_one_shared_rater(rec):
    rec.apply(
        {"user": "ann", "item": i, "rating": r, "time": 1}
        for i, r in zip("ABC", (5, 4, 5), strict=True)
    )
    like(rec, "loner", "AX")
    for fan in range(30):
        like(rec, fan, "ABCY")
    answer = rec.recommend("ann")
    assert ids(answer) == ["Y", "X"]
    assert [hit.because for hit in answer] == [["C", "A", "B"], ["A"]]


def test_a_replayed_old_rating_changes_nothing(rec):
    for rating, time in (2, 10), (5, 20), (2, 10):
        rec.rate("ann", "A", rating, time=time)
    assert stored(rec) == [("ann", "A", 5)]
    rec.verify()


def test_on_equal_times_the_later_arrival_wins(rec):
    rec.apply([{"user": "ann", "item": "A", "rating": rating, "time": 7} for rating in (5, 2)])
    assert stored(rec) == [("ann", "A", 2)]


def test_late_events_cannot_undo_an_unrate_or_a_forget(tmp_path):
    with Recommender(tmp_path) as rec:
        rec.unrate("ann", "A", time=20)
        rec.forget("bob", time=20)
    with Recommender(tmp_path) as rec:
        for user, item, time in ("ann", "A", 19), ("bob", "A", 20), ("bob", "B", 21):
            rec.rate(user, item, 5, time=time)
        assert stored(rec) == [("bob", "B", 5)]


def test_a_clock_set_back_over_a_restart_loses_no_rating(tmp_path, monkeypatch):
    with Recommender(tmp_path) as rec:
        rec.forget("ann")
        rec.rate("ann", "A", 2)
    monkeypatch.setattr("time.time", lambda: 1e9)
    with Recommender(tmp_path) as rec:
        rec.rate("ann", "A", 5)
        assert stored(rec) == [("ann", "A", 5)]


def test_direct_calls_keep_their_order_within_one_batch(rec):
    rate = {"user": "ann", "item": "A", "rating": 5}
    rec.apply([rate, {"type": "forget", "user": "ann"}, rate | {"item": "B"}])
    assert stored(rec) == [("ann", "B", 5)]


def test_a_number_is_its_text_and_leading_zeros_matter(rec):
    like(rec, "17", ["nan", "NA"])
    like(rec, "bob", ["nan", "NA", "null"])
    for user in 17, np.int64(17), 17.0:
        assert (ids(rec.recommend(user)), rec.recommend(user).source) == (["null"], "neighbours")
    assert rec.recommend("017").source == "trending"


def test_a_series_is_a_profile_or_a_list(rec):
    like(rec, "bob", "ABC")
    answer = rec.recommend(profile=pd.Series({"A": 5}), exclude=pd.Series(["B"]))
    assert ids(answer) == ["C"]


def test_values_come_from_tables_as_they_are(rec, tmp_path):
    frame = pd.DataFrame({"user": ["bob", "bob"], "item": [500, 900]})
    with pytest.raises(InvalidInput, match="`load`"):
        rec.apply(frame)
    rec.apply(frame.itertuples())
    rec.rate(pa.scalar("ann"), pa.scalar(500))
    rec.describe(900, tags="crime")
    assert ids(rec.recommend("ann", tags="crime")) == ["900"]
    assert not rec.recommend("ann", exclude=pa.array([900]))
    for item in 500, 900:
        (tmp_path / f"{item}.csv").write_text(f"item,title\n{item},Film {item}\n")
    rec.load(items=(tmp_path / "500.csv", tmp_path / "900.csv"))
    assert [hit.title for hit in rec.recommend("cy")] == ["Film 500", "Film 900"]


def test_users_and_items_are_not_their_numbers(rec):
    like(rec, 1, [500, 900])
    like(rec, 0, [900])
    assert ids(rec.recommend(0)) == ["500"]
    assert ids(rec.recommend("stranger")) == ["900", "500"]


def test_asking_about_unknown_ids_stores_nothing(rec):
    like(rec, "ann", "AB")
    before = rec.status()
    rec.recommend("ghost", include=["x"], exclude=["y"])
    rec.recommend(profile={"z": 5})
    rec.similar("w")
    rec.predict("ghost", "v")
    assert rec.status() == before
    assert (len(rec.engine._state.users), len(rec.engine._state.items)) == (1, 2)


def test_whole_and_float_ratings_share_one_compilation(rec):
    from toprecs.state.index.update import apply_rows

    rec.rate("ann", "A", 4)
    rec.rate("bob", "A", 4.0)
    rec.rate("cat", "A", np.float32(4), time=datetime(2020, 1, 1, tzinfo=UTC))
    assert {rating for _, _, rating in stored(rec)} == {4}
    assert len(apply_rows.signatures) == 1


def test_a_rated_item_is_gone_from_the_next_answer(rec):
    like(rec, "bob", "ABCD")
    like(rec, "ann", "A")
    top = rec.recommend("ann")[0].item
    rec.rate("ann", top, 1)
    assert top not in ids(rec.recommend("ann"))


def test_hiding_acts_on_the_next_answer_and_on_the_fallback(rec):
    like(rec, "bob", "ABC")
    like(rec, "ann", "A")
    rec.describe("B", hidden=True)
    rec.describe("C", title="Heat")
    assert [(hit.item, hit.title) for hit in rec.recommend("ann")] == [("C", "Heat")]
    assert ids(rec.recommend("stranger")) == ["A", "C"]
    rec.describe("B", hidden=False)
    assert ids(rec.recommend("ann")) == ["B", "C"]


def test_memory_follows_the_ratings_and_pairs_do_not_overflow(rec):
    items = np.arange(70_002)
    rec.load(pd.DataFrame({"user": items // 2, "item": items, "rating": 5}))
    assert rec.status().memory_bytes < 60e6
    like(rec, "late", [f"new{n}" for n in range(3000)])
    assert ids(rec.similar(70_000, k=1)) == ["70001"]
    assert ids(rec.recommend(profile={70_001: 5}, k=1)) == ["70000"]
    rec.verify()


@pytest.mark.parametrize(
    ("objective", "rating", "cause"), [("ranking", 2, "liked"), ("rating", 4, "correlate")]
)
def test_load_says_why_everyone_would_get_trending(objective, rating, cause, caplog):
    table = pd.DataFrame({"user": [1, 1, 2, 2], "item": [1, 2, 1, 2], "rating": rating})
    with Recommender(objective=objective) as rec, caplog.at_level(logging.WARNING):
        assert cause in rec.load(table).notes[-1]
    assert cause in caplog.text


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ({"rating": 6}, "`scale`"),
        ({"rating": float("nan")}, "not a number"),
        ({"time": 4e9}, "more than a day ahead"),
        ({"user": ""}, "user"),
        ({"type": "item", "item": 1 - 10**512}, "512 characters"),
    ],
)
def test_a_bad_event_raises_and_nothing_is_applied(rec, event, cause):
    good = {"user": "ann", "item": "A", "rating": 5}
    with pytest.raises(InvalidInput, match=cause):
        rec.apply([good, good | event])
    assert stored(rec) == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"exlude": ["A"]}, "did you mean `exclude`"),
        ({"exclude": {"heat": 5}}, "exclude"),
        ({"algorithm": "quick"}, "two-phase"),
        ({"k": 0}, "k"),
        ({"profile": {"A": 9}}, "`scale`"),
    ],
)
def test_a_bad_query_names_its_fault(rec, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        rec.recommend("ann", **options)


def test_the_scale_is_stored_and_may_only_change_to_one_that_fits(tmp_path):
    with Recommender(tmp_path) as rec:
        rec.describe("A", title="Alien")
        report = rec.load(pd.DataFrame({"user": [1, 2], "item": "A", "rating": [3, 9]}))
        assert (report.scale, report.scale_inferred) == ((0, 10), True)
    with pytest.raises(InvalidInput, match="stored rating 9 is outside"):
        Recommender(tmp_path, scale=(1, 5))
    Recommender(tmp_path, scale=(0, 20)).close()
    with Recommender(tmp_path) as rec:
        assert rec.status().scale == (0, 20)


def test_an_export_gives_the_same_store(rec):
    like(rec, "ann", "AB")
    rec.rate("bob", "A")
    rec.unrate("bob", "C")
    rec.describe("B", title="Bambi", tags={"deer"})
    rec.trust("ann", "bob")
    with Recommender(scale=(1, 5)) as copy:
        copy.apply(rec.export())
        assert list(copy.export()) == list(rec.export())
        assert copy.recommend("bob") == rec.recommend("bob")


def test_many_small_writes_are_compacted(tmp_path):
    with Recommender(tmp_path) as rec:
        for step in range(1100):
            rec.rate(step % 7, step % 11, step % 5, time=step)
        before = stored(rec)
        assert rec.engine._state.store.meta.rows < 200
    with Recommender(tmp_path) as rec:
        assert stored(rec) == before


def test_a_store_that_follows_a_topic_takes_no_local_write(rec):
    rec.engine.apply([], [], Position("toprecs.ratings", None, {0: 0}))
    with pytest.raises(StoreError, match="follows the topic"):
        rec.rate("ann", "A", 5)


def test_a_store_that_follows_a_topic_keeps_its_scale(tmp_path):
    with Recommender(tmp_path, scale=(1, 5)) as rec:
        rec.engine.apply([], [], Position("toprecs.ratings", None, {0: 0}))
    with pytest.raises(InvalidInput, match="empty folder"):
        Recommender(tmp_path, scale=(0, 10))


def test_a_co_raters_unrates_take_no_working_space():
    with Recommender(memory=0) as rec:
        rec.apply({"type": "unrate", "user": "bob", "item": item} for item in range(20_000))
        like(rec, "bob", "AB")
        like(rec, "ann", "A")
        assert ids(rec.recommend("ann")) == ["B"]
        assert rec.engine._search.workspace().walk.state["nodes"] < 10


def test_an_interrupted_update_leaves_memory_equal_to_the_store(rec, monkeypatch):
    def interrupt(rows):
        raise KeyboardInterrupt

    monkeypatch.setattr(rec.engine._state.memory, "apply", interrupt)
    with pytest.raises(KeyboardInterrupt):
        rec.rate("ann", "A", 5)
    assert stored(rec) == [("ann", "A", 5)]
    rec.verify()


@pytest.mark.parametrize("damage", ["pair_values", "entries", "heat"])
def test_verify_notices_a_difference(rec, damage):
    like(rec, "ann", "ABC")
    index = rec.engine._state.memory.index
    arrays = {
        "pair_values": index.head.pair_values[0],
        "entries": index.head.head_lists.entries[0],
        "heat": index.items["heat"],
    }
    arrays[damage][1] += 1
    with pytest.raises(StoreError, match="differs"):
        rec.verify()


def test_threads_may_share_a_recommender(rec):
    like(rec, "everything", range(200))
    faults = []

    def browse(user):
        for _ in range(40):
            top = rec.recommend(user)[0].item
            rec.rate(user, top, 5)
            faults.extend({top} & set(ids(rec.recommend(user))))

    threads = [threading.Thread(target=browse, args=(user,)) for user in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (faults, rec.status().ratings) == ([], 360)
    rec.verify()


def test_a_closed_recommender_says_so():
    rec = Recommender()
    rec.close()
    assert not rec.engine.folder.exists()
    for call in lambda: rec.rate("ann", "A"), lambda: rec.recommend("ann"):
        with pytest.raises(StoreError, match="closed"):
            call()
