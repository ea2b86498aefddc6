"""Answers and list bounds against the oracle, after random mixes of everything that can happen."""

import random
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from oracle import Oracle

from toprecs import Recommender
from toprecs.state.index import build
from toprecs.state.index import live as memory
from toprecs.topk.search import ALGORITHMS

DAY = 86_400
ACTIONS = ["view", "view", "cart", "purchase", "refund", "dislike", "impression"]
TAGS = ["red", "green", "blue"]


def random_event(rng, users, items, day):
    user = f"u{int(users * rng.random() ** 1.5)}"
    item = f"i{int(items * rng.random() ** 2)}"
    time = max(0, day + rng.choice([0, 0, 0, -1, -3, -40, -0.25])) * DAY
    kind = rng.random()
    if kind < 0.005:
        return {"type": "forget", "user": user, "time": time}
    if kind < 0.03:
        fields = rng.choice([{"hidden": rng.random() < 0.2}, {"tags": rng.sample(TAGS, 2)}])
        return {"type": "item", "item": item, "time": time} | fields
    if kind < 0.17:
        return {"type": "unrate", "user": user, "item": item, "time": time}
    if kind < 0.175:
        return {"type": "merge", "user": user, "from": f"cookie{user}", "time": 10**8}
    user = f"cookie{user}" if kind < 0.19 else user
    if kind < 0.4:
        return {"user": user, "item": item, "time": time, "action": rng.choice(ACTIONS)}
    rating = {} if kind < 0.45 else {"rating": rng.choice([1, 2, 3, 3.5, 4, 4, 5, 5])}
    return {"user": user, "item": item, "time": time} | rating


def random_query(rng, oracle, users, items):
    names = [f"i{n}" for n in range(items)]
    rated = sorted(item for item in names if oracle.similarities(item)) or ["i0"]
    subject = rng.choices(
        [
            {"user": f"u{rng.randrange(users + 1)}"},
            {"profile": {item: rng.choice([2, 4, 5]) for item in rng.choices(rated, k=3)}},
            {"user": "u1", "profile": {rng.choice(rated): 5}},
            {"user": rng.choice([None, "u1"]), "profile": rng.choices(rated, k=4)},
            {"item": rng.choice(names), "ranker": "neighbours"},
        ],
        [6, 1, 1, 1, 1],
    )[0]
    options = rng.choices(
        [
            {},
            {"include": rng.sample(names, rng.choice([3, items - 2]))},
            {"exclude": rng.sample(names, 5), "offset": rng.randrange(4)},
            {"tags": rng.sample(TAGS, 1)},
            {"without_tags": rng.sample(TAGS, 1)},
        ],
        [5, 1, 1, 1, 1],
    )[0]
    return subject | options | {"k": rng.choice([1, 3, 10, 30]), "repeats": rng.random() < 0.3}


def check_lists(rec, oracle):
    """Every listed bound holds and is tight, and no unlisted neighbour exceeds the floor."""
    state = rec.engine._state
    index, names = state.memory.index, state.items.names
    head, norms, pearson = index.head, index.items["norm"], index.rules.pearson
    for slot, item in enumerate(head.members[: state.memory.totals["members"]]):
        truth = oracle.similarities(names[item])
        for lists, in_head in [(head.head_lists, True)] + [(head.tail_lists, False)] * (
            not pearson
        ):
            floor, length = lists.extents[slot].item()
            entries = np.append(lists.entries[slot, :length], floor)
            assert (np.diff(entries) < 0).all()
            shift = 0 if in_head else 32
            *bounds, unlisted = (entries >> shift >> 19 << 19).astype(np.int32).view(np.float32)
            ids = entries[:-1] % 2**19
            listed = dict(zip(head.members[ids] if in_head else ids, bounds, strict=True))
            for name, similarity in truth.items():
                other = state.items.index[name]
                if (head.slots[other] >= 0) == in_head:
                    unit = 2.0**-30 if pearson else norms[item] * norms[other]
                    key = similarity / unit * head.frozen_norms[other]
                    assert key <= listed.get(other, unlisted) * (1 + 1e-5)
                    assert listed.pop(other, key) <= key * 1.07
            assert not listed


@pytest.mark.parametrize("seed", range(40))
def test_any_history_gives_the_oracles_answers(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(build, "LIST_DEPTH", rng.choice([2, 4, 8, 64]))
    monkeypatch.setattr(memory, "_SMALL_BATCH", 100)
    settings = {
        "scale": (1, 5),
        "objective": "rating" if seed % 4 == 3 else "ranking",
        "neighbours": rng.choice([1, 3, 20]),
        "shrinkage": rng.choice([0, 100]),
        "damping": rng.choice([0, 5]),
        "recency": rng.choice([None, 0.05, 8]),
        "trend": rng.choice([0, 0.5, 1.5]),
        "half_life": rng.choice([0.5, 7]),
    }
    budgets = [0, 600, 3_000, 12_000, "2GB"]
    users, items = rng.choice([(12, 150), (40, 40), (150, 120)])
    oracle, day = Oracle(**settings), 0
    rec = Recommender(tmp_path, memory=rng.choice(budgets), **settings)
    for _ in range(12):
        for _ in range(rng.randrange(1, 5)):
            day += rng.choice([0, 0, 0.1, 2, 30]) * (seed % 5 > 0)
            events = [
                random_event(rng, users, items, day) for _ in range(rng.choice([1, 9, 60, 150]))
            ]
            rec.apply(events)
            oracle.apply(events)
        if rng.random() < 0.15:
            if rng.random() < 0.5:
                rec.purge()
            rec.close()
            rec = Recommender(tmp_path, memory=rng.choice(budgets), **settings)
        check_lists(rec, oracle)
        for _ in range(12):
            query = random_query(rng, oracle, users, items)
            answer = rec.recommend(**query)
            oracle.check(answer, **query)
            assert rec.recommend(algorithm=rng.choice(ALGORITHMS[1:]), **query) == answer
    rec.verify()
    rec.close()
    with Recommender(tmp_path, memory=rng.choice(budgets), **settings) as reopened:
        assert reopened.recommend(**query) == answer


@pytest.mark.parametrize("seed", range(4))
def test_long_undated_profiles_with_a_few_recent_ratings(seed, monkeypatch):
    """Many equal weights make the probe bound sums by their squares, and explore prune by them."""
    rng = random.Random(seed)
    monkeypatch.setattr(build, "LIST_DEPTH", 32)
    settings = {"scale": (1, 5), "neighbours": rng.choice([3, 8]), "trend": seed % 2 / 2}
    events = [
        {
            "user": f"u{user}",
            "item": f"i{(int(300 * rng.random() ** 2) + 100 * (user % 3)) % 400}",
            "rating": rng.choice([3, 4, 5, 5]),
            "time": DAY * rng.randrange(1, 9) if rng.random() < 0.04 else 0,
        }
        for user in range(60)
        for _ in range(rng.choice([30, 200]))
    ]
    oracle, pruned = Oracle(**settings), 0
    oracle.apply(events)
    with Recommender(memory=rng.choice([400_000, "2GB"]), **settings) as rec:
        rec.apply(events)
        for user in range(60):
            answer = rec.recommend(f"u{user}")
            probe = rec.engine._search.workspace().probe.state[0]
            pruned += bool(probe["recent"] and probe["squared"])
            assert answer == rec.recommend(f"u{user}", algorithm="naive-1")
            if user % 10 == 0:
                oracle.check(answer, user=f"u{user}")
    assert pruned > 10


@pytest.mark.parametrize("share", [0.05, 0.5], ids=["from the items", "from the users"])
def test_a_filter_over_a_long_tail(share):
    rng = random.Random(0)
    events = [
        {"user": user, "item": int(6000 * rng.random() ** 4), "rating": rng.choice([2, 4, 5])}
        for user in range(400)
        for _ in range(60)
    ]
    items = [str(item) for item in range(6000) if rng.random() < share]
    with Recommender(scale=(1, 5), memory=50_000) as rec:
        rec.apply(events)
        for user in range(12):
            answer = rec.recommend(user, include=items)
            assert answer == rec.recommend(user, include=items, algorithm="naive-1")
            ranked = [hit for hit in rec.recommend(user, k=6000) if hit.item in items]
            assert list(answer) == ranked[:10]


def test_trending_stays_exact_beyond_its_leaders():
    rng, counts = np.random.default_rng(0), Counter()
    with Recommender() as rec:
        for user in range(40):
            items = list(map(str, rng.choice(8000, 800, replace=False)))
            rec.apply({"user": user, "item": item, "time": 1} for item in items)
            counts.update(items)
            hottest = sorted(counts, key=lambda item: (-counts[item], item))
            for k in 10, 3000:
                assert [hit.item for hit in rec.recommend("stranger", k=k)] == hottest[:k]
        rec.describe(hottest[-1], tags=["rare"])
        assert [hit.item for hit in rec.recommend("stranger", tags=["rare"])] == hottest[-1:]


def test_a_bulk_build_sums_dense_and_sparse_items_and_replaces_what_it_held():
    """`verify` sums every pair again, by walking its raters."""
    rng = np.random.default_rng(0)
    with Recommender(scale=(1, 5)) as rec:
        for time in 1, 2:
            users, items = np.nonzero(rng.random((900, 200)) < np.geomspace(0.9, 0.005, 200))
            ratings = rng.choice([2, 4, 5, 5, 5, 5], len(users))
            rec.load(pd.DataFrame({"user": users, "item": items, "rating": ratings, "time": time}))
            rec.verify()
