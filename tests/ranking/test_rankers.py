"""What every registered ranker must do."""

import zipfile
from functools import cache

import numpy as np
import pytest
from planted import ITEMS, SCALE, TASTES, numbers, planted, profile_of, taste_of, training_data

from toprecs import InvalidInput, Recommender
from toprecs.ranking import storage
from toprecs.ranking.registry import MODELS, model_type

EVENTS = planted()
ALL = [f"i{item}" for item in range(ITEMS)]

pytestmark = pytest.mark.parametrize("name", MODELS)


@cache
def fitted(name):
    return model_type(name)().fit(training_data(EVENTS))


def fan_of(taste):
    """Ratings of the first half of the catalogue."""
    return {item: 5 if taste_of(item) == taste else 1 for item in ALL[: ITEMS // 2]}


def scores(model, ratings, items=ALL[ITEMS // 2 :], user=None):
    return model.score(profile_of(model, ratings, user), numbers(model, items))


@pytest.fixture(scope="module")
def shared():
    with Recommender(scale=SCALE) as rec:
        rec.apply(EVENTS)
        for item in ALL:
            rec.describe(item, tags=["even" if int(item[1:]) % 2 == 0 else "odd"])
        yield rec


@pytest.fixture
def rec(shared, name):
    if name not in shared.engine.rankers.trained():
        shared.train(name)
    return shared


def items_of(answer):
    return [hit.item for hit in answer]


def test_a_new_user_gets_the_planted_taste(name):
    for taste in range(TASTES):
        found = scores(fitted(name), fan_of(taste))
        own = np.array([taste_of(item) == taste for item in ALL[ITEMS // 2 :]])
        assert found.dtype == np.float64
        assert (found[own, None] > found[~own]).mean() > 0.9


def test_a_seed_gives_one_model_and_scoring_does_not_change_it(name):
    again = model_type(name)().fit(training_data(EVENTS))
    first = scores(again, fan_of(0), user="u3")
    scores(again, fan_of(1), user="u4")
    assert np.array_equal(first, scores(again, fan_of(0), user="u3"))
    assert np.array_equal(first, scores(fitted(name), fan_of(0), user="u3"))


def test_a_saved_model_scores_the_same_and_holds_no_pickle(name, tmp_path):
    model, path = fitted(name), tmp_path / "model.npz"
    storage.save(model, name, path)
    loaded = storage.load(name, path)
    assert loaded.options == model.options
    for user in (None, "u1"):
        assert np.array_equal(*(scores(each, fan_of(1), user=user) for each in (loaded, model)))
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            assert np.lib.format.read_array(archive.open(member)).dtype.kind in "biuf"


def test_an_empty_or_unknown_profile_gets_numbers(name):
    model = fitted(name)
    for ratings in ({}, {"never seen": 5}):
        assert np.isfinite(scores(model, ratings, user="stranger")).all()


def test_predictions_are_on_the_scale_or_refused(name):
    model = fitted(name)
    profile, items = profile_of(model, fan_of(0)), numbers(model, ["i30", "i31", "never seen"])
    if not model.predicts_ratings:
        with pytest.raises(InvalidInput, match="predicts no ratings"):
            model.predict(profile, items)
        return
    own, other, unknown = model.predict(profile, items)
    assert 1 <= other < 3 < own <= 5
    assert 1 <= unknown <= 5


@pytest.mark.parametrize(
    ("scale", "ratings"),
    [((0, 5), [5]), ((0, 5), [5] * 40), ((0, 5), [0] * 40), ((-10, 10), np.linspace(-10, 10, 40))],
    ids=["one", "clicks", "none liked", "continuous"],
)
def test_odd_data_trains(name, scale, ratings):
    events = [
        {"user": f"u{row % 7}", "item": f"i{row % 9}", "rating": float(rating), "time": 0.0}
        for row, rating in enumerate(ratings)
    ]
    model = model_type(name)().fit(training_data(events, scale))
    profile, items = profile_of(model, {"i0": ratings[0]}, "u0"), numbers(model, model.items)
    assert not np.isinf(model.score(profile, items)).any()
    if model.predicts_ratings:
        predicted = model.predict(profile, items)
        assert ((scale[0] <= predicted) & (predicted <= scale[1])).all()


def test_bad_options_and_no_data_are_refused(name):
    with pytest.raises(InvalidInput, match="did you mean `seed`"):
        model_type(name)(sede=1)
    with pytest.raises(InvalidInput, match="candidates"):
        model_type(name)(candidates=0)
    with pytest.raises(InvalidInput, match="no ratings"):
        model_type(name)().fit(training_data([]))


def test_a_login_is_ordered_by_the_model(rec, name):
    answer = rec.recommend("u0", k=5, ranker=name)
    assert answer.source == name
    assert {hit.source for hit in answer} == {name}
    assert [hit.score for hit in answer] == sorted((hit.score for hit in answer), reverse=True)
    assert sum(taste_of(hit.item) == 0 for hit in answer) >= 4
    rated = {event["item"] for event in EVENTS if event["user"] == "u0"}
    assert not rated & set(items_of(answer))
    assert all(hit.because and set(hit.because) <= rated for hit in answer)
    assert 1 <= rec.predict("u0", "i3", ranker=name) <= 5
    assert 1 <= rec.predict("stranger", "never seen", ranker=name) <= 5


def test_an_unknown_user_and_an_empty_profile_get_trending(rec, name):
    for answer in (rec.recommend("stranger", ranker=name), rec.recommend(profile={}, ranker=name)):
        assert (answer.source, len(answer)) == ("trending", 10)


def test_filters_and_hiding_apply_at_once(rec, name):
    whole = items_of(rec.recommend("u1", k=10, ranker=name))
    assert items_of(rec.recommend("u1", k=4, offset=6, ranker=name)) == whole[6:]
    assert not {*whole} & {*items_of(rec.recommend("u1", exclude=whole, ranker=name))}
    assert {*items_of(rec.recommend("u1", include=whole[5:], ranker=name))} == {*whole[5:]}
    for options in ({"tags": ["odd"]}, {"without_tags": ["even"]}):
        answer = rec.recommend("u1", k=5, ranker=name, **options)
        assert [int(hit.item[1:]) % 2 for hit in answer] == [1] * 5
    rec.describe(whole[0], hidden=True)
    assert whole[0] not in items_of(rec.recommend("u1", ranker=name))
    rec.describe(whole[0], hidden=False)


def test_a_rating_changes_the_next_list_and_forget_ends_it(rec, name):
    for taste in (1, 2):
        rec.apply({"user": "new", "item": item, "rating": r} for item, r in fan_of(taste).items())
        answer = rec.recommend("new", k=5, ranker=name)
        assert sum(taste_of(hit.item) == taste for hit in answer) >= 4
    rec.rate("new", answer[0].item, 5)
    assert answer[0].item not in items_of(rec.recommend("new", ranker=name))
    rec.forget("new")
    assert rec.recommend("new", ranker=name).source == "trending"
