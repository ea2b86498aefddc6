"""Predicted ratings: against the oracle, against Surprise, and their error on public data."""

import numpy as np
import pandas as pd
import pytest
import surprise
from oracle import Oracle

from toprecs import Recommender

COLUMNS = ["user", "item", "rating"]


def random_split(table):
    held_out = np.random.default_rng(0).random(len(table)) < 0.2
    return table[~held_out], table[held_out]


@pytest.fixture(scope="module")
def tastes():
    rng = np.random.default_rng(0)
    scores = 3 + rng.normal(size=(120, 2)) @ rng.normal(size=(2, 60)) + rng.normal(size=60) / 2
    users, items = np.nonzero(rng.random(scores.shape) < 0.4)
    ratings = scores[users, items].round().clip(1, 5)
    return pd.DataFrame({"user": users, "item": items, "rating": ratings})


@pytest.fixture(scope="module")
def ml_100k(datasets):
    return pd.read_csv(datasets / "ml-100k/u.data", sep="\t", names=COLUMNS, usecols=range(3))


@pytest.mark.parametrize("memory", [0, "100kB", "2GB"])
def test_the_rating_objective_predicts_its_score(tastes, memory):
    settings = {"scale": (1, 5), "objective": "rating", "neighbours": 5, "memory": memory}
    oracle = Oracle(**settings)
    oracle.apply(tastes.to_dict("records"))
    with Recommender(**settings) as rec:
        rec.load(tastes)
        for user in map(str, range(5)):
            for item, score in oracle.scores(user).items():
                assert rec.predict(user, item) == pytest.approx(score)


@pytest.mark.parametrize("data", ["tastes", "ml_100k"])
def test_without_shrinkage_it_is_surprises_item_knn(data, request):
    train, test = random_split(request.getfixturevalue(data))
    trainset = surprise.Dataset.load_from_df(train, surprise.Reader()).build_full_trainset()
    options = {"name": "pearson", "user_based": False}
    peer = surprise.KNNBasic(k=20, sim_options=options, verbose=False).fit(trainset)
    compared = 0
    with Recommender(scale=(1, 5), objective="rating", shrinkage=0) as rec:
        rec.load(train)
        for user, item, _ in test[:2000].itertuples(index=False):
            theirs = peer.predict(user, item)
            if theirs.details["was_impossible"]:
                continue
            rated = [other for other, _ in trainset.ur[trainset.to_inner_uid(user)]]
            nearest = np.sort(peer.sim[trainset.to_inner_iid(item), rated])[::-1]
            if len(nearest) <= 20 or nearest[19] <= 0 or nearest[19] - nearest[20] > 1e-9:
                assert rec.predict(user, item) == pytest.approx(theirs.est)
                compared += 1
    assert compared > 0.7 * len(test[:2000])


def error(train, test):
    with Recommender(scale=(1, 5)) as rec:
        rec.load(train)
        predicted = [rec.predict(user, item) for user, item, _ in test.itertuples(index=False)]
    return np.sqrt(np.mean((test.rating - predicted) ** 2))


def test_the_default_prediction_beats_the_items_means(tastes):
    train, test = random_split(tastes)
    means = test["item"].map(train.groupby("item").rating.mean())
    assert error(train, test) < 0.8 * np.sqrt(np.mean((test.rating - means) ** 2))


def test_the_default_prediction_on_ml_100k(ml_100k):
    assert error(*random_split(ml_100k)) <= 0.93


@pytest.mark.parametrize("objective", ["ranking", "rating"])
def test_strangers_and_new_items_get_a_mean_on_the_scale(objective):
    with Recommender(scale=(-10, 10), objective=objective) as rec:
        assert rec.predict("ann", "alien") == 0
        rec.rate("bob", "heat", -4)
        for user, item in ("ann", "alien"), ("ann", "heat"), ("bob", "alien"), ("bob", "heat"):
            assert rec.predict(user, item) == pytest.approx(-4)


@pytest.mark.parametrize("objective", ["ranking", "rating"])
def test_the_memory_budget_changes_no_prediction(tastes, objective):
    predictions = []
    for memory in 0, "100kB", "2GB":
        with Recommender(scale=(1, 5), objective=objective, memory=memory) as rec:
            rec.load(tastes)
            predictions.append([rec.predict(user, item) for user in range(3) for item in range(60)])
    assert predictions[0] == predictions[1] == predictions[2]
