"""The item-to-item, pairwise and listwise rankers against their definitions."""

import tracemalloc
from collections import Counter
from dataclasses import replace
from itertools import combinations, permutations

import numba
import numpy as np
import pytest
from planted import finite_differences, numbers, planted, profile_of, taste_of, training_data
from scipy.special import log_expit

from toprecs.ranking.models import bpr, ease
from toprecs.ranking.models.climf import CLiMF
from toprecs.ranking.models.cofirank import CoFiRank
from toprecs.ranking.models.eigenrank import EigenRank, greedy, walk
from toprecs.ranking.models.slim import SLIM
from toprecs.ranking.registry import model_type
from toprecs.ranking.training.sampling import sample_better, sample_worse, sampler_for

DATA = training_data(planted())
EVERY = np.arange(len(DATA.items), dtype=np.int32)


def dense(values):
    table = np.zeros((len(DATA.users), len(DATA.items)))
    table[DATA.user, DATA.item] = values
    return table


def weights_of(model):
    """B, read back through scores for profiles of one loved item."""
    return np.array([model.score(profile_of(model, {item: 5}), EVERY) for item in DATA.items])


def test_ease_is_a_ridge_regression_of_each_item_on_the_others(monkeypatch):
    monkeypatch.setattr(ease, "BLOCK", 16)
    liking, found = dense(DATA.liking**0.5), weights_of(ease.EASE(regularisation=7).fit(DATA))
    for item in EVERY:
        others = np.delete(liking, item, axis=1)
        best = np.linalg.solve(
            others.T @ others + 7 * np.eye(len(EVERY) - 1), others.T @ liking[:, item]
        )
        assert np.allclose(found[:, item], np.insert(best, item, 0), atol=1e-4)


def test_slim_meets_the_conditions_for_its_optimum():
    liking = dense(DATA.liking)
    found = weights_of(SLIM(regularisation=5, sparsity=2, epochs=500).fit(DATA))
    gradient = liking.T @ (liking @ found - liking) + 5 * found + 2
    np.fill_diagonal(gradient, 0)
    assert found.min() == 0 and 0.05 < (found > 0).mean() < 0.5
    assert np.abs(gradient[found > 0]).max() < 0.01
    assert gradient[found == 0].min() > -0.01


@pytest.mark.parametrize("name", ["ease", "slim"])
def test_reasons_are_the_largest_contributions(name):
    model = model_type(name)().fit(DATA)
    profile = profile_of(model, {f"i{item}": 3 + item % 3 for item in range(0, 30, 2)})
    unrated = np.setdiff1d(EVERY, profile.items)
    parts = profile.weights[:, None] * weights_of(model)[profile.items]
    for item, found in zip(unrated, model.reasons(profile, model.places[unrated]), strict=True):
        best = [row for row in np.argsort(-parts[:, item])[:3] if parts[row, item] > 0]
        assert found[found >= 0].tolist() == model.places[profile.items[best]].tolist()


@pytest.mark.parametrize("name", ["ease", "slim"])
def test_a_long_tail_stays_within_the_memory_setting(name):
    events = [
        {"user": f"u{row // 3}", "item": f"i{row % 9000}", "rating": 5.0, "time": 0.0}
        for row in range(12_000)
    ]
    data = replace(training_data(events), memory=40_000_000)
    model_type(name)().fit(DATA)
    tracemalloc.start()
    model = model_type(name)().fit(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.memory
    head, tail = model.score(profile_of(model, {"i0": 5}), numbers(model, ["i1", "i8999"]))
    assert head > 0 and np.isnan(tail)


def test_a_bpr_step_follows_the_gradient():
    point, rate, penalty = np.random.default_rng(0).normal(size=(3, 5)), 0.01, 0.3

    def objective(rows):
        user, better, worse = rows[:, :-1]
        margin = user @ (better - worse) + rows[1, -1] - rows[2, -1]
        return log_expit(margin) - penalty / 2 * (np.square(rows).sum() - rows[0, -1] ** 2)

    taste, items = point[0, :-1].copy(), bpr.Items(point[1:, :-1].copy(), point[1:, -1].copy())
    ascend = numba.njit(lambda *arguments: bpr.ascend(*arguments))
    ascend(taste, items, np.array([0]), np.array([1]), bpr.Step(rate, penalty), True)
    moved = np.vstack([np.append(taste, point[0, -1]), np.column_stack(items)])
    assert np.allclose((moved - point) / rate, finite_differences(objective, point), atol=1e-4)


@numba.njit
def pairs_for(sampler, taste, level, better, worse, cumulative, rng_state):
    rated = np.nonzero(level)[0]
    sample_better(rated, level[rated], better, rng_state)
    sample_worse(sampler, taste, rated, level, better, worse, cumulative, rng_state)


def drawn(sampler, level, taste=(-1.0, 0.0)):
    better, worse = np.zeros((2, 20_000), np.int32)
    cumulative = np.zeros(len(sampler.spreads), np.float32)
    pairs_for(sampler, np.array(taste), level, better, worse, cumulative, np.array([1]))
    return better, worse


def test_pairs_are_graded_and_drawn_by_liking():
    level = np.array([1, 0.5] + [0] * 98)
    better, worse = drawn(sampler_for(np.zeros((100, 2)), 0.5, None), level)
    assert np.bincount(better) == pytest.approx([13_333, 6667], abs=1)
    assert (level[worse] < level[better])[worse >= 0].all()
    counts = Counter(worse.tolist())
    assert counts[1] == pytest.approx(13_333 / 4, rel=0.1)
    assert all(60 < counts[item] < 140 for item in range(2, 100))


def test_adaptive_sampling_draws_what_the_user_would_score_high():
    factors = np.column_stack([np.arange(100.0), np.random.default_rng(0).normal(size=100)])
    _, worse = drawn(sampler_for(factors, 0.0, 0.1), np.array([0] * 99 + [1.0]))
    assert worse.mean() == pytest.approx(9.5, abs=0.5)


@pytest.mark.parametrize("sampling", ["uniform", "adaptive"])
def test_bpr_puts_loved_over_liked_over_unseen(sampling):
    rng, stars = np.random.default_rng(0), {"loved": 5.0, "liked": 3.5}
    events = [
        {"user": f"u{user}", "item": f"{kind} {user % 4} {n}", "rating": rating, "time": 0.0}
        for user in range(200)
        for kind, rating in stars.items()
        for n in rng.permutation(10)[:5]
    ]
    model = bpr.BPR(sampling=sampling).fit(training_data(events))
    profile = profile_of(model, {f"{kind} 0 {n}": stars[kind] for kind in stars for n in range(5)})
    loved, liked, unseen = (
        model.score(profile, numbers(model, [f"{group} {n}" for n in range(5, 10)])).mean()
        for group in ("loved 0", "liked 0", "loved 1")
    )
    assert loved > liked > unseen


def climf_loss(scores, gains):
    return -log_expit(scores).sum() - log_expit(scores[:, None] - scores).sum()


def cofirank_loss(scores, gains):
    places = np.arange(1, len(scores) + 1)
    decay, discount = places**-0.25, (places <= 3) / np.log2(places + 1)
    ideal = np.argsort(-gains)
    return max(
        1
        - gains[order] @ discount / (gains[ideal] @ discount)
        + (scores[order] - scores[ideal]) @ decay
        for order in map(list, permutations(range(len(scores))))
    )


@pytest.mark.parametrize(
    ("model", "loss"),
    [
        (CLiMF(regularisation=0.3), climf_loss),
        (CoFiRank(regularisation=0.3, cutoff=3), cofirank_loss),
    ],
)
def test_listwise_gradients_match_finite_differences(model, loss):
    rng = np.random.default_rng(0)
    user = np.array([0, 0, 0, 0, 0, 2, 2, 2], np.int32)
    item = np.array([4, 0, 1, 3, 2, 2, 4, 1], np.int32)
    point, gains = rng.normal(size=(3 + 5, 2)), rng.uniform(1, 31, len(user))

    def objective(rows):
        scores = (rows[user] * rows[3 + item]).sum(axis=1)
        losses = sum(loss(scores[user == u], gains[user == u]) for u in (0, 2))
        return losses + 0.3 / 2 * np.square(rows).sum()

    found = np.vstack(model.gradients(point[:3], point[3:], user, item, gains))
    assert np.allclose(found, finite_differences(objective, point), atol=1e-6)


def test_eigenrank_uses_kendalls_tau_and_the_neighbours_mean_difference():
    model, ratings = EigenRank(shrinkage=0, support=0, neighbours=500).fit(DATA), dense(DATA.rating)
    own = ratings[0]
    profile = profile_of(model, {DATA.items[i]: own[i] for i in own.nonzero()[0]}, DATA.users[0])
    taus = np.zeros(len(ratings))
    for user in range(1, len(ratings)):
        theirs = ratings[user]
        pairs = list(combinations((own * theirs).nonzero()[0], 2))
        wrong = sum((own[i] - own[j]) * (theirs[i] - theirs[j]) < 0 for i, j in pairs)
        taus[user] = 1 - 2 * wrong / len(pairs) if pairs else 0
    assert np.allclose(model.similarities(profile), taus)
    preferences = model.preferences(profile, EVERY[:6])
    for i, j in permutations(range(6), 2):
        weights = taus.clip(0) * (ratings[:, i] * ratings[:, j] > 0)
        mean = np.average(ratings[:, i] - ratings[:, j], weights=weights)
        assert preferences[i, j] == pytest.approx(mean, abs=1e-4)


def test_the_walk_is_stationary_and_greedy_takes_the_most_preferred():
    upper = np.random.default_rng(0).normal(size=(7, 7))
    preferences, restart = upper - upper.T, np.array([0.5, 0.5, 0, 0, 0, 0, 0])
    moves = np.exp(preferences.T) / np.exp(preferences.T).sum(axis=1, keepdims=True)
    visits = walk(preferences, restart, 0.8)
    assert np.allclose(visits, 0.8 * visits @ moves + 0.2 * restart, atol=1e-6)
    left = list(range(7))
    for item in np.argsort(-greedy(preferences)):
        assert item == max(left, key=lambda i: preferences[i, left].sum())
        left.remove(item)


def test_the_greedy_order_recovers_a_taste():
    model = EigenRank(order="greedy").fit(DATA)
    profile = profile_of(model, {f"i{item}": 1 if item % 3 else 5 for item in range(30)})
    items = [f"i{item}" for item in range(30, 60)]
    best = np.argsort(-model.score(profile, numbers(model, items)))[:10]
    assert {taste_of(items[place]) for place in best} == {0}
