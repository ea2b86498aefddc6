"""Rankers in a live store: what happens between trainings, and to their files."""

import json
import threading
import time

import numpy as np
import pytest
from planted import SCALE, planted
from serving import until

from toprecs import InvalidInput, Recommender, StoreError
from toprecs.consumers.retrain import Retrainer
from toprecs.consumers.service import Service
from toprecs.ranking.model import Model
from toprecs.ranking.models.slim import SLIM
from toprecs.ranking.training.rounds import rounds

EVENTS = planted(90)
BOTH_WAYS = pytest.mark.parametrize("name", ["ease", "bpr"])


@pytest.fixture
def rec(tmp_path):
    with Recommender(tmp_path / "store", scale=SCALE, ranker="slim") as rec:
        rec.apply(EVENTS)
        yield rec


def items_of(answer):
    return [hit.item for hit in answer]


def test_the_neighbours_stand_in_for_a_set_ranker_until_it_is_trained(rec, caplog):
    assert rec.recommend("u0").source == rec.recommend("u1").source == "neighbours"
    assert caplog.text.count("has no model yet") == 1
    rec.train("slim")
    assert rec.recommend("u0").source == "slim"
    assert rec.recommend("u0", ranker="neighbours").source == "neighbours"


def test_a_wrong_or_untrained_ranker_is_refused(rec):
    with pytest.raises(InvalidInput, match="`ease` has no model yet"):
        rec.recommend("u0", ranker="ease")
    with pytest.raises(InvalidInput, match="did you mean `ease`"):
        rec.recommend("u0", ranker="EASY")
    with pytest.raises(InvalidInput, match="did you mean `blend`"):
        rec.recommend("u0", ranker="blnd")
    with pytest.raises(InvalidInput, match="did you mean `neighbours`"):
        rec.similar("i0", ranker="neigbours")
    with pytest.raises(InvalidInput, match="no learned ranker"):
        rec.train("../ease")
    with pytest.raises(InvalidInput, match="no learned ranker"):
        Recommender(ranker="best")


@BOTH_WAYS
def test_an_item_newer_than_the_model_keeps_its_place(rec, name):
    rec.train(name)
    rec.apply({"user": f"u{user}", "item": "new", "rating": 5} for user in range(3, 90, 3))
    plain, ranked = (rec.recommend("u0", ranker=ranker) for ranker in ("neighbours", name))
    place = items_of(plain).index("new")
    assert (ranked[place].item, ranked[place].because) == ("new", plain[place].because)
    assert [hit.score for hit in ranked] == sorted((hit.score for hit in ranked), reverse=True)
    assert rec.recommend(profile={"new": 5}, ranker=name).source == name


@BOTH_WAYS
def test_pages_agree_across_blocks_and_hold_every_eligible_item(rec, name):
    rec.train(name, candidates=7)
    rec.apply({"user": f"u{user}", "item": f"new{user % 4}", "rating": 5} for user in range(1, 30))
    whole = rec.recommend("u0", k=100, ranker=name)
    assert sorted(items_of(whole)) == sorted(
        items_of(rec.recommend("u0", 100, ranker="neighbours"))
    )
    pages = [rec.recommend("u0", k=3, offset=start, ranker=name) for start in range(0, 60, 3)]
    assert [hit for page in pages for hit in page] == list(whole)


@BOTH_WAYS
def test_an_item_whose_ratings_are_gone_is_gone(rec, name):
    rec.train(name)
    top = rec.recommend("u0", ranker=name)[0].item
    rec.apply({"type": "unrate", "user": f"u{user}", "item": top} for user in range(90))
    assert top not in items_of(rec.recommend("u0", k=100, ranker=name))


def test_recency_and_trend_weigh_on_an_item_to_item_ranker(rec):
    rec.train("slim")
    rec.rate("ann", "i0", 5, time=1.6e9)
    rec.rate("ann", "i1", 5, time=1.6e9 + 1)
    model, best = rec.engine.rankers.model("slim"), rec.recommend("ann")[0]
    rated = np.array([model.item_index[item] for item in ("i0", "i1")], np.int32)
    profile = model.profile(
        rated, np.full(2, 5.0), np.zeros(2), weights=0.5 ** np.array([1 / 8, 0])
    )
    score = model.score(profile, np.array([model.item_index[best.item]]))[0]
    boost = rec.engine._search.boosts(np.array([rec.engine._state.items.index[best.item]]))[0]
    assert boost != 1 and best.score == pytest.approx(score * boost)


def test_a_model_does_not_depend_on_the_order_of_arrival(rec):
    with Recommender(scale=SCALE) as other:
        other.apply(reversed(EVENTS))
        rec.train("bpr")
        other.train("bpr")
        assert rec.recommend("u0", ranker="bpr") == other.recommend("u0", ranker="bpr")


def test_what_a_model_knows_of_a_forgotten_user_is_not_used(rec):
    class Spy(Model):
        def learn(self, data, rng):
            self.asked = []

        def score(self, profile, items):
            self.asked.append(profile.user)
            return np.zeros(len(items))

    rankers = rec.engine.rankers
    rankers.adopt("spy", spy := Spy().fit(rankers.training_data()))
    rec.recommend("u5", ranker="spy")
    rec.forget("u5")
    rec.rate("u5", "i0", 5)
    assert items_of(rec.recommend("u5", ranker="spy")) == items_of(rec.recommend("u5"))
    assert spy.asked[-2:] == [spy.user_index["u5"], -1]


def test_purge_leaves_the_models_of_a_store_that_never_saw_the_user(rec):
    folder = rec.engine.folder / "models"
    rec.train("eigenrank", neighbours=7)
    clean = rec.recommend("u0", ranker="eigenrank")
    rec.apply({"user": "zelda-17", "item": f"i{n}", "rating": n % 5 + 1} for n in range(60))
    rec.train("eigenrank", neighbours=7)
    (folder / ".ease.npz").write_text("zelda-17, in a draft that a crash left")
    assert b"zelda-17" in (folder / "eigenrank.npz").read_bytes()
    rec.forget("zelda-17")
    rec.purge()
    assert [b"zelda-17" in file.read_bytes() for file in folder.iterdir()] == [False]
    assert rec.recommend("u0", ranker="eigenrank") == clean


def test_purge_removes_a_model_with_nothing_left_to_learn_from(rec):
    rec.train("slim")
    rec.apply({"type": "forget", "user": f"u{user}"} for user in range(90))
    rec.purge()
    assert not list((rec.engine.folder / "models").iterdir())


@BOTH_WAYS
def test_models_survive_reopening_and_backup(rec, name, tmp_path):
    rec.train(name)
    answer = rec.recommend("u0", ranker=name)
    rec.backup(tmp_path / "copy")
    for folder in ("store", "copy"):
        with Recommender(tmp_path / folder, read_only=True) as reader:
            assert reader.recommend("u0", ranker=name) == answer
            with pytest.raises(StoreError, match="for reading only"):
                reader.train(name)


def from_the_future(path):
    arrays = dict(np.load(path))
    header = json.dumps(json.loads(arrays["header"].tobytes()) | {"format": 2})
    np.savez(path, **arrays | {"header": np.frombuffer(header.encode(), np.uint8)})


def with_a_flipped_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [
        from_the_future,
        with_a_flipped_byte,
        lambda path: path.write_bytes(path.read_bytes()[:-100]),
        lambda path: path.write_bytes(b""),
        lambda path: np.savez(path, header=np.array([{}], object)),
    ],
)
def test_a_damaged_model_is_refused_or_stood_in_for(rec, damage):
    rec.train("ease")
    damage(rec.engine.folder / "models" / "ease.npz")
    with (
        Recommender(rec.engine.folder, read_only=True) as reader,
        pytest.raises(StoreError, match="train `ease` again"),
    ):
        reader.recommend("u0", ranker="ease")
    with Recommender(rec.engine.folder, read_only=True, ranker="ease") as reader:
        assert reader.recommend("u0").source == "neighbours"


def test_a_failed_training_leaves_the_old_model(rec):
    rec.train("bpr")
    answer, path = rec.recommend("u0", ranker="bpr"), rec.engine.folder / "models" / "bpr.npz"
    saved = path.read_bytes()
    with pytest.raises(InvalidInput, match="diverged"):
        rec.train("bpr", learning_rate=100, regularisation=1)
    path.with_name(".bpr.npz").mkdir()
    with pytest.raises(StoreError, match="cannot write the model"):
        rec.train("bpr", seed=1)
    assert (rec.recommend("u0", ranker="bpr"), path.read_bytes()) == (answer, saved)


def test_the_service_trains_its_ranker_and_again_as_ratings_accumulate(rec):
    rankers = rec.engine.rankers
    with Service(rec.engine, None):
        until(lambda: rec.recommend("u0").source == "slim")
        rec.train("slim", neighbours=9)
        rec.apply(event | {"user": "other " + event["user"]} for event in EVENTS)
        until(lambda: rankers.model("slim").trained_on == 2 * len(EVENTS))
    assert rankers.model("slim").options.neighbours == 9


@pytest.fixture
def retrainer(rec):
    retrainer = Retrainer(rec.engine, patience=0, rest=0, interval=0.005)
    yield retrainer
    retrainer.stop()


def test_logins_and_ratings_flow_during_a_training_that_stop_interrupts(
    rec, retrainer, monkeypatch
):
    rec.train("slim")
    old, training = rec.engine.rankers.model("slim"), threading.Event()

    def endless(*_):
        for _ in rounds(10**9):
            training.set()
            time.sleep(0.001)

    monkeypatch.setattr(SLIM, "solve", endless)
    rec.rate("ann", "i0", 5)
    retrainer.start()
    assert training.wait(300)
    rec.rate("ann", "i3", 5)
    assert rec.recommend("ann").source == "slim"
    retrainer.stop()
    assert (rec.engine.rankers.model("slim"), retrainer.failures) == (old, 0)


def test_the_retrainer_outlives_a_failure(rec, retrainer, monkeypatch):
    monkeypatch.setattr(SLIM, "solve", lambda *_: 1 / 0)
    retrainer.start()
    until(lambda: retrainer.failures)
    assert rec.recommend("u0").source == "neighbours"
    monkeypatch.undo()
    until(lambda: retrainer.trainings == 1)
    rec.rate("ann", "i0", 5)
    until(lambda: retrainer.trainings == 2)
    assert rec.engine.rankers.model("slim").trained_on == len(EVENTS) + 1
