"""The kernels against their plain-Python form, from many threads, and with items hidden."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from oracle import Oracle

from toprecs import Recommender
from toprecs.stream.logins import Login
from toprecs.topk import plain

USERS = [f"u{n}" for n in range(40)]


@pytest.fixture(scope="module")
def events():
    rng = random.Random(0)
    return [
        {
            "user": rng.choice(USERS),
            "item": f"i{int(150 * rng.random() ** 2)}",
            "rating": rng.choice([2, 4, 5]),
            "time": 3000 * n,
        }
        for n in range(1000)
    ]


@pytest.mark.parametrize("threshold", [0, 0.1, 0.3, 2])
def test_the_plain_probe_and_explore_give_the_kernels_answer(events, threshold):
    oracle = Oracle(scale=(1, 5), neighbours=4)
    oracle.apply(events)
    with Recommender(scale=(1, 5), neighbours=4) as rec:
        rec.apply(events)
        for user in USERS[:10]:
            scores = oracle.scores(user)
            weights = oracle.weights(oracle.by_user[user])
            lists = {
                item: dict(sorted(oracle.similarities(item).items(), key=lambda pair: -pair[1]))
                for item in weights
            }
            boosts = {j: oracle.boost(j) for j in oracle.by_item if j not in oracle.by_user[user]}
            bounds = plain.probe(weights, lists, boosts, 4, threshold)
            assert all(bounds[item] >= score * (1 - 1e-12) for item, score in scores.items())
            hits = plain.explore(weights, lists, boosts, 4, 10, bounds)
            assert hits == [(hit.item, pytest.approx(hit.score)) for hit in rec.recommend(user)]


@pytest.mark.parametrize("memory", ["100kB", "2GB"])
def test_threads_search_at_once_without_the_lock(events, memory):
    with Recommender(scale=(1, 5), memory=memory) as rec:
        rec.apply(events)
        search = rec.engine._search

        def answer(login):
            query = search.query(login)
            found = list(search.top(query, 20).rows())
            return found, list(search.trending(query, 5, query.excluded).rows())

        logins = [Login(user=user) for user in USERS] + [Login(item=f"i{n}") for n in range(20)]
        with ThreadPoolExecutor(4) as pool:
            together = list(pool.map(answer, logins * 10))
        assert together == list(map(answer, logins)) * 10


@pytest.mark.parametrize("ranker", [None, "ease", "slim"])
def test_a_hidden_item_gives_way_to_the_next_reason(events, ranker):
    with Recommender(scale=(1, 5)) as rec:
        rec.apply(events)
        if ranker:
            rec.train(ranker)
        before = rec.recommend("u0", ranker=ranker)
        first, *others = before[0].because
        rec.describe(first, hidden=True)
        after = rec.recommend("u0", ranker=ranker)
        assert [(hit.item, hit.score) for hit in after] == [(h.item, h.score) for h in before]
        assert all(first not in hit.because for hit in after)
        assert after[0].because[:2] == others and len(after[0].because) == 3
        rec.describe(first, hidden=False)
        assert rec.recommend("u0", ranker=ranker) == before
