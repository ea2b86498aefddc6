"""Heat and trend: what warms an item, what the present is, and who may rise."""

import random

import numpy as np
import pandas as pd
import pytest
from oracle import Oracle

from toprecs import Recommender

DAY = 86_400
YEAR = 365 * DAY


def ratings(item, count, rating, time):
    return [
        {"user": f"{item}{rating}-{n}", "item": item, "rating": rating, "time": time}
        for n in range(count)
    ]


def history(count, seed=0):
    """Likes over 100 days, in which the popular items change."""
    rng = random.Random(seed)
    days = sorted(100 * rng.random() for _ in range(count))
    return [
        {
            "user": f"u{rng.randrange(count // 8)}",
            "item": f"i{int(day + 150 * rng.random() ** 3)}",
            "rating": rng.choice([4, 5, 5]),
            "time": YEAR + day * DAY,
        }
        for day in days
    ]


def lists(rec, users):
    return [[hit.item for hit in rec.recommend(user)] for user in users]


@pytest.mark.parametrize("objective", ["ranking", "rating"])
def test_trending_follows_liking(objective):
    with Recommender(scale=(1, 5), objective=objective) as rec:
        rec.apply(ratings("A", 30, 1, DAY) + ratings("B", 20, 5, DAY) + ratings("C", 24, 4, DAY))
        hits = [(hit.item, hit.score) for hit in rec.recommend("stranger")]
        assert hits == [("B", 20), ("C", pytest.approx(14)), ("A", 0)]


def test_low_ratings_change_no_score():
    with Recommender(scale=(1, 5)) as rec:
        rec.apply(history(400))
        before = rec.recommend("u1"), rec.recommend("stranger")
        rec.apply(ratings(before[0][3].item, 30, 1, YEAR + 103 * DAY))
        assert (rec.recommend("u1"), rec.recommend("stranger")) == before


@pytest.mark.parametrize("when", [{}, {"time": 3 * YEAR}])
def test_one_late_like_hardly_changes_the_lists(when):
    users = ["stranger", *(f"u{n}" for n in range(50))]
    with Recommender(scale=(1, 5)) as rec:
        rec.apply(history(2000))
        before = lists(rec, users)
        rec.apply([{"user": "late", "item": "i0", "rating": 5} | when])
        after = lists(rec, users)
    assert np.mean([len({*a} & {*b}) for a, b in zip(before, after, strict=True)]) > 9.8


def test_more_than_a_few_late_likes_are_the_present():
    with Recommender(scale=(1, 5)) as rec:
        rec.apply(ratings("A", 30, 5, YEAR) + ratings("B", 5, 5, 2 * YEAR))
        assert lists(rec, ["stranger"]) == [["B", "A"]]


def test_stragglers_and_thin_items_come_and_go_as_the_oracle_has_it():
    events, oracle, stragglers, thin = history(9000), Oracle(scale=(1, 5)), [], []
    unrates = [event | {"type": "unrate", "time": 9 * YEAR} for event in events]
    steps = [
        events[:5000],
        ratings("i200", 3, 5, 4 * YEAR),
        events[5000:6500],
        events[6500:8000],
        ratings("i90", 20, 4, 2 * YEAR),
        events[8000:],
        ratings("i7", 80, 5, 2 * YEAR + DAY),
        *(unrates[start : start + 1500] for start in (7500, 6000, 4500)),
    ]
    with Recommender(scale=(1, 5), memory="1MB") as rec:
        for step in steps:
            step = [{k: v for k, v in e.items() if k != "rating" or "type" not in e} for e in step]
            for start in range(0, len(step), 500):
                rec.apply(step[start : start + 500])
            oracle.apply(step)
            for user in "stranger", "u1", "u2":
                oracle.check(rec.recommend(user, k=40), user=user, k=40)
            stragglers.append(oracle.stragglers)
            thin.append(oracle.thin)
            rec.verify()
    assert stragglers == [0, 3, 3, 3, 23, 23, 3, 3, 3, 3]
    assert thin[0] == thin[-1] == 0 < max(thin)


def test_five_accounts_cannot_plant_an_item(datasets):
    columns = ["user", "item", "rating", "time"]
    path = datasets / "movietweetings/ratings.dat"
    table = pd.read_csv(path, sep=":", header=None, usecols=[0, 2, 4, 6]).set_axis(columns, axis=1)
    clicked = [*table["item"].value_counts().index[:100].tolist(), "planted"]
    now = int(table["time"].max())
    with Recommender(scale=(0, 10)) as rec:
        rec.load(table)
        rec.apply({"user": f"bot{n}", "item": i, "time": now} for n in range(5) for i in clicked)
        shown = lists(rec, table["user"].unique()[::8].tolist())
    assert np.mean(["planted" in items for items in shown]) < 0.1
