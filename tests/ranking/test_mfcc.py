"""MFCC's three parts, each against a plain oracle, and how they combine."""

from threading import Event

import numpy as np
import pytest
from descents import ITEMS, RATE, USERS, any_side, assert_descends, small_rows
from planted import numbers, planted, profile_of, training_data
from scipy.sparse import csr_array

from toprecs import InvalidInput, evaluate
from toprecs.ranking.models import blocks
from toprecs.ranking.models.ccpmf import CCPMF
from toprecs.ranking.models.mfcc import MFCC
from toprecs.ranking.models.nhpmf import NHPMF
from toprecs.ranking.models.pmf import PMFOptions
from toprecs.ranking.training import clusters, descent, neighbourhoods
from toprecs.ranking.training.neighbourhoods import Neighbours, nearest, tag_vectors
from toprecs.ranking.training.rounds import Abandoned, stop_signal

DATA = training_data(planted())


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def dense(neighbours):
    matrix = np.zeros((len(neighbours.rows),) * 2)
    np.add.at(matrix, (np.arange(len(matrix))[:, None], neighbours.rows), neighbours.weights)
    return matrix


def test_a_round_of_em(rng):
    (rows, user), count = small_rows(rng), 3
    grade = rng.integers(2, size=len(user))
    users = rng.dirichlet(np.ones(count), USERS).astype(np.float32)
    items, ratings = (rng.dirichlet(np.ones(n), count).T.astype("f4", "C") for n in (ITEMS, 2))
    shares = users[user] * items[rows.item] * ratings[grade]
    shares /= shares.sum(1, keepdims=True)

    found = clusters.em_round(
        clusters.Clusters(np.arange(2), items, ratings), rows, grade, users, 99
    )
    np.testing.assert_allclose(users, [shares[user == u].mean(0) for u in range(USERS)], atol=1e-4)
    for table, key in (found.items, rows.item), (found.ratings, grade):
        mass = np.array([shares[key == k].sum(0) for k in range(len(table))]) + clusters.PRIOR
        np.testing.assert_allclose(table, mass / mass.sum(0), atol=1e-4)


def test_clustering_finds_planted_blocks_and_places_a_new_profile(rng):
    user, item = np.nonzero(
        (np.arange(90)[:, None] % 3 == np.arange(60) % 3) & (rng.random((90, 60)) < 0.6)
    )
    starts, values = np.searchsorted(user, np.arange(91)), rng.integers(2, size=len(user))
    rows = descent.shuffled(starts, item.astype(np.int32), values, rng)
    found, users = clusters.cocluster(rows, 60, 3, 50, rng)
    homes = users.argmax(1)
    assert sorted(homes[:3]) == [0, 1, 2]
    assert np.array_equal(homes, np.tile(homes[:3], 30))
    assert np.array_equal(found.items.argmax(1), homes[:60])
    assert clusters.membership(found, np.array([1, 4, 7], np.int32), np.ones(3))[homes[1]] > 0.9


@pytest.mark.parametrize("density", [0.01, 0.3])
def test_neighbours_are_the_highest_positive_cosines(rng, density):
    ratings = (rng.normal(1, 1, (200, 80)) * (rng.random((200, 80)) < density)).astype(np.float32)
    unit = ratings / np.linalg.norm(ratings, axis=1, keepdims=True).clip(1e-9)
    cosines = unit @ unit.T * (1 - np.eye(200))
    best = -np.sort(-cosines.clip(0))[:, :5]
    found = nearest(csr_array(ratings), tag_vectors([""] * 200, {}), 5)
    chosen = np.take_along_axis(cosines, found.rows, 1) * (found.weights > 0)
    np.testing.assert_allclose(chosen, best, atol=1e-5)
    np.testing.assert_allclose(found.weights * best.sum(1, keepdims=True), best, atol=1e-5)


def test_tags_choose_neighbours_and_ratings_fill_in():
    tags = {"a": ["noir"], "b": ["noir"], "c": ["noir"], "d": ["musical"]}
    ratings = csr_array(np.array([[5, 0, 0], [0, 5, 0], [1, 0, 5], [5, 0, 0], [0, 5, 0]], "f4"))
    found = nearest(ratings, tag_vectors("abcde", tags), 1)
    assert ["abcde"[row] for row in found.rows[:, 0]] == ["c", "a", "a", "a", "b"]


def test_the_neighbour_penalty_follows_its_gradient(rng):
    weights = rng.dirichlet(np.ones(2), 6).astype(np.float32)
    weights[3] = 0
    neighbours = Neighbours(rng.integers(6, size=(6, 2), dtype=np.int32), weights)
    side, gap = any_side(rng, 6), np.eye(6) - dense(neighbours)
    assert_descends(
        lambda: neighbourhoods.pull_to_neighbours(side, neighbours, RATE * 10),
        lambda table: 10 * ((gap @ table[:, :-1]) ** 2).sum() / 2,
        side,
    )


def test_a_heavy_penalty_on_a_shared_neighbour_still_shrinks(rng):
    star = Neighbours(np.zeros((100, 1), np.int32), np.ones((100, 1), np.float32))
    star.rows[0] = 1
    side, gap = any_side(rng, 100), np.eye(100) - dense(star)
    sizes = []
    for _ in range(10):
        sizes.append(np.linalg.norm(gap @ side.table[:, :-1]))
        neighbourhoods.pull_to_neighbours(side, star, np.float32(1e6))
    assert sizes == sorted(sizes, reverse=True)


@pytest.mark.parametrize("sharing", [0, 0.25, 1])
def test_blocks_divide_the_ratings_and_pool_their_items(rng, sharing):
    rows, user = small_rows(rng)
    homes, holds = np.array([0, 1, 0, 1, 1]), np.ones((ITEMS, 2), bool)
    holds[0, 1] = False
    cuts = blocks.split_blocks(rows, blocks.Partition(homes, holds, sharing), rng)
    for number, part in enumerate(cuts):
        own = np.flatnonzero((homes[user] == number) & holds[rows.item, number])
        assert np.array_equal(part.rows.origin, own)
        assert np.array_equal(part.members.repeat(np.diff(part.rows.starts)), user[own])

    tables = np.array([any_side(rng, ITEMS + 1).table for _ in cuts])
    users = any_side(rng, USERS).table
    pair = [
        blocks.Block(c, users, t, sharing, PMFOptions()) for c, t in zip(cuts, tables, strict=True)
    ]
    blocks.average_items(pair, sharing)
    counts = np.array([part.counts for part in cuts])[..., None]
    mean = (counts * tables).sum(0) / counts.sum(0).clip(1)
    fallback = mean if sharing else mean * [0, 0, 0, 1]
    expected = np.where(counts, tables + sharing * (mean - tables), fallback)
    np.testing.assert_allclose([block.items.table for block in pair], expected, atol=1e-6)


@pytest.mark.parametrize("sharing", [0, 0.5, 1])
def test_threads_do_not_change_the_model(sharing):
    one, many = (MFCC(threads=count, sharing=sharing, clusters=6).fit(DATA) for count in (1, 6))
    assert np.array_equal(one.table, many.table)
    assert np.array_equal(one.neighbour_means, many.neighbour_means)


def test_a_pair_in_no_block_gets_the_items_global_bias():
    # Two groups that rate different items, and two items that the second loves and hates.
    events = [
        {
            "user": f"u{user}",
            "item": f"i{item}",
            "rating": {1: 5.0, 3: 1.0}.get(item, 3.0),
            "time": 0.0,
        }
        for user in range(100)
        for item in range(user % 2, 20, 2)
    ]
    model = CCPMF(clusters=2, sharing=0, exclusivity=1).fit(training_data(events))
    first, second = (profile_of(model, {f"i{n}": 3, f"i{n + 2}": 3}) for n in (4, 5))
    assert model.block_for(first) != model.block_for(second)
    loved, hated = model.predict(first, numbers(model, ["i1", "i3"]))
    assert hated < 1.5 < 4.5 < loved


def test_more_clusters_than_users():
    model = MFCC(clusters=50).fit(training_data(planted(users=3)))
    assert np.isfinite(model.predict(profile_of(model, {"i0": 5}), numbers(model, ["i3"]))).all()


def test_users_tags_lend_a_taste_to_a_user_with_one_rating(tmp_path):
    events = [*planted(), {"user": "quiet", "item": "rare", "rating": 3.0, "time": 0.0}]
    path = tmp_path / "tags.csv"
    for taste in range(3):
        lines = [f"u{user},i0,taste {user % 3},1" for user in range(240)]
        path.write_text(
            "\n".join(["userId,movieId,tag,timestamp", *lines, f"quiet,i0,taste {taste},1"])
        )
        model = NHPMF(user_tags=str(path)).fit(training_data(events))
        profile = profile_of(model, {"rare": 3}, "quiet")
        found = model.predict(profile, numbers(model, ["i0", "i1", "i2"]))
        assert found[taste] > np.delete(found, taste).max() + 1
    with pytest.raises(InvalidInput, match="missing"):
        NHPMF(user_tags=str(tmp_path / "missing.csv")).fit(DATA)


def test_training_stops_when_told():
    stop = Event()
    stop.set()
    token = stop_signal.set(stop)
    with pytest.raises(Abandoned):
        NHPMF().fit(DATA)
    stop_signal.reset(token)


def test_errors_on_movielens_100k(datasets):
    names = ["coclustering", "ccpmf", "nhpmf", "mfcc"]
    errors = {
        row.ranker: row.rmse for row in evaluate(datasets / "ml-100k/u.data", names, "random")
    }
    assert errors["mfcc"] < errors["ccpmf"] < errors["coclustering"]
    assert errors["mfcc"] < errors["nhpmf"] + 0.02
