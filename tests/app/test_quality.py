"""Floors on the quality of lists, on generated data, so that they hold in every clone."""

import numpy as np
import pandas as pd
import pytest

import toprecs

USERS, ITEMS, TOPICS, EVENTS = 600, 300, 15, 12_000
DAY = 86_400


def generated(stars):
    """Each user has two topics. Items differ in appeal, and each draws most in its own season."""
    rng = np.random.default_rng(0)
    topic, appeal = np.arange(ITEMS) % TOPICS, rng.lognormal(0, 0.7, ITEMS)
    season, topics = rng.uniform(0, 100, ITEMS), rng.integers(TOPICS, size=(USERS, 2))
    user, day = rng.integers(USERS, size=EVENTS), np.sort(rng.uniform(0, 100, EVENTS))
    liked = (topics[user, :, None] == topic).any(1)
    odds = appeal * np.where(liked, 20, 1) * (0.2 + np.exp(-np.abs(day[:, None] - season) / 10))
    item = (np.log(odds) + rng.gumbel(size=odds.shape)).argmax(1)
    frame = pd.DataFrame({"user": user, "item": item, "time": 1.7e9 + day * DAY})
    if stars:
        high = liked[np.arange(EVENTS), item]
        frame["rating"] = np.where(high, rng.integers(4, 6, EVENTS), rng.integers(1, 4, EVENTS))
    return frame.drop_duplicates(["user", "item"])


@pytest.mark.parametrize(
    ("stars", "split", "floors"),
    [
        (False, "time", {"neighbours": 0.205, "ease": 0.2, "slim": 0.2, "bpr": 0.19}),
        (True, "time", {"neighbours": 0.3, "ease": 0.295, "slim": 0.295, "bpr": 0.29}),
        (False, "test-then-train", {"neighbours": 0.155}),
    ],
    ids=["clicks", "stars", "a stream"],
)
def test_lists_find_what_users_go_on_to_like(stars, split, floors):
    """Each floor on NDCG@10 is about a tenth below what 0.1.0 reached."""
    learned = [name for name in floors if name != "neighbours"]
    results = toprecs.evaluate(generated(stars), learned, split=split, scale=(1, 5), logins=600)
    assert {n: results[n].ndcg for n, floor in floors.items() if results[n].ndcg < floor} == {}
    assert results["neighbours"].ndcg > 2 * results["popular"].ndcg
