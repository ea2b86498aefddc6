"""Each rating model's epoch follows the gradient of the loss that its docstring states."""

import itertools

import numpy as np
import pytest
from descents import ITEMS, ORDER, RATE, USERS, affinity, any_side, assert_descends, small_rows
from planted import finite_differences
from scipy.special import expit, logsumexp

from toprecs.ranking.data import Sparse
from toprecs.ranking.models import fm, ordrec, rbm, svdpp, timesvdpp, trustsvd
from toprecs.ranking.training import descent
from toprecs.ranking.training.descent import Side


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def pooled(table, owner, key):
    """For each user, Σ rows / √n over the keys that they own, with no bias."""
    chosen = np.zeros((USERS, len(table)))
    chosen[owner, key] = 1
    total = chosen @ table / np.sqrt(chosen.sum(1, keepdims=True).clip(1))
    total[:, -1] = 0
    return total


def unbiased(side):
    side.table[:, -1] = 0
    return side


def squares(errors):
    return (errors**2).sum() / 2


def test_mf(rng):
    (rows, user), users, items = small_rows(rng), any_side(rng, USERS), any_side(rng, ITEMS)
    assert_descends(
        lambda: descent.run_epoch(rows, ORDER, users, items, RATE),
        lambda p, q: squares(rows.value - affinity(p[user], q[rows.item])),
        users,
        items,
    )


def test_the_penalty(rng):
    counts = np.array([1, 2, 4, 9])
    side = descent.side_of(any_side(rng, 4).table, counts)
    assert_descends(
        lambda: descent.shrink(side, RATE, 1.5, 4.0),
        lambda p: 1.5 * squares(p[:, :-1] * counts[:, None] ** 0.25) + 4 * squares(p[:, -1]),
        side,
    )


def test_svdpp(rng):
    rows, user = small_rows(rng)
    sides = any_side(rng, USERS), any_side(rng, ITEMS), unbiased(any_side(rng, ITEMS))

    def loss(p, q, y):
        return squares(rows.value - affinity((p + pooled(y, user, rows.item))[user], q[rows.item]))

    terms = (svdpp.Pooled(rows.starts, rows.item, sides[2]),)
    assert_descends(lambda: svdpp.run_epoch(rows, ORDER, *sides[:2], terms, RATE), loss, *sides)


def test_trustsvd(rng):
    rows, user = small_rows(rng)
    users, items = any_side(rng, USERS), any_side(rng, ITEMS)
    implicit, trustees = unbiased(any_side(rng, ITEMS)), unbiased(any_side(rng, USERS))
    truster, trusted = np.array([0, 0, 2, 3, 3, 3]), np.array([1, 4, 1, 0, 1, 2], np.int32)
    weight = rng.random(6, np.float32)
    links = Sparse(np.searchsorted(truster, np.arange(USERS + 1)), trusted, weight)

    def epoch():
        rated = svdpp.Pooled(rows.starts, rows.item, implicit)
        terms = rated, svdpp.Pooled(links.starts, trusted, trustees)
        svdpp.run_epoch(rows, ORDER, users, items, terms, RATE)
        trustsvd.trust_epoch(links, ORDER, users, trustees, RATE)

    def loss(p, q, y, w):
        taste = p + pooled(y, user, rows.item) + pooled(w, truster, trusted)
        explained = (p[truster, :-1] * w[trusted, :-1]).sum(1)
        errors = rows.value - affinity(taste[user], q[rows.item])
        return squares(errors) + squares(weight - explained)

    assert_descends(epoch, loss, users, items, implicit, trustees)


def test_timesvdpp(rng):
    rows, user = small_rows(rng)
    dev = rng.uniform(-1, 1, len(user)).astype(np.float32)
    moments = timesvdpp.RatingTimes(dev, *rng.integers(4, size=(2, len(user))))
    users, items = any_side(rng, USERS), any_side(rng, ITEMS)
    implicit, drifts = (
        unbiased(any_side(rng, ITEMS)),
        Side(any_side(rng, USERS).table, users.step_scale),
    )
    terms = timesvdpp.TimeTerms(drifts, any_side(rng, 4, 1), any_side(rng, 4, 1))

    def loss(p, q, y, drift, days, periods):
        taste = (p + pooled(y, user, rows.item))[user] + dev[:, None] * drift[user]
        time_biases = days[moments.day, 0] + periods[moments.period, 0]
        return squares(rows.value - affinity(taste, q[rows.item]) - time_biases)

    def epoch():
        rated = svdpp.Pooled(rows.starts, rows.item, implicit)
        timesvdpp.run_epoch(rows, moments, ORDER, users, items, rated, terms, RATE)

    assert_descends(epoch, loss, users, items, implicit, *terms)


def test_fm(rng):
    rows, user = small_rows(rng)
    owned = [[0, 6, 7], [1], [2, 7], [3, 6], [4], [5, 6, 7]]
    feature = np.concatenate(owned)
    x = np.where(feature < ITEMS, 1, rng.uniform(0.3, 1, len(feature))).astype(np.float32)
    features = Sparse(np.cumsum([0, *map(len, owned)]), feature, x)
    period = rng.integers(3, size=len(user))
    sides = any_side(rng, USERS), any_side(rng, ITEMS + 2), any_side(rng, 3)

    def predict(row, p, q, t):
        own = slice(*features.starts[rows.item[row] :][:2])
        terms = [p[user[row]], fm.CONTEXT * t[period[row]], *(x[own, None] * q[feature[own]])]
        pairs = itertools.combinations(terms, 2)
        return sum(term[-1] for term in terms) + sum(a[:-1] @ b[:-1] for a, b in pairs)

    def predictions(*tables):
        return np.array([predict(row, *tables) for row in range(len(user))])

    p, q, t = (side.table for side in sides)
    served = affinity(p[user], fm.dated(fm.merged(features, q), rows.item, t, period))
    np.testing.assert_allclose(served, predictions(p, q, t), atol=1e-5)
    assert_descends(
        lambda: fm.run_epoch(rows, period, features, ORDER, *sides, RATE),
        lambda *tables: squares(rows.value - predictions(*tables)),
        *sides,
    )


def test_ordrec(rng):
    (rows, user), users, items = small_rows(rng), any_side(rng, USERS), any_side(rng, ITEMS)
    grade = rng.integers(4, size=len(user))
    thresholds = Side(rng.normal(-0.3, 0.3, (USERS, 3)), users.step_scale)

    def loss(p, q, own):
        cuts = np.cumsum(np.column_stack([own[:, 0], np.exp(own[:, 1:])]), 1)
        below = expit(cuts[user] - affinity(p[user], q[rows.item])[:, None])
        chances = np.diff(below, prepend=0, append=1)
        return -np.log(chances[np.arange(len(user)), grade]).sum()

    def epoch():
        ordrec.run_epoch(
            Sparse(rows.starts, rows.item, grade), ORDER, users, items, thresholds.table, RATE
        )

    assert_descends(epoch, loss, users, items, thresholds)


def test_long_rbm_chains_follow_the_likelihood_on_average(rng):
    units, grades, repeats = np.arange(2), np.array([2, 0]), 20_000
    shapes = (2, 3, 3), (2, 3), (3,)
    machine = rbm.Machine(*(rng.normal(0, 0.5, shape).astype(np.float32) for shape in shapes))
    before = [part.astype(float) for part in machine]

    def likelihood(weights, visible, hidden):
        def goodness(given):
            inputs = hidden + weights[units, given].sum(0)
            return visible[units, given].sum() + np.logaddexp(0, inputs).sum()

        return goodness(grades) - logsumexp([goodness(list(v)) for v in np.ndindex(3, 3)])

    rate, same_user = np.float32(0.02 / repeats), np.zeros(repeats, np.int64)
    step_scale = np.ones(2, np.float32)
    rbm.run_epoch(
        Sparse(np.array([0, 2]), units, grades), same_user, machine, step_scale, rate, 10, rng
    )
    gradients = (
        finite_differences(lambda weights: likelihood(weights, *before[1:]), before[0]),
        finite_differences(lambda visible: likelihood(before[0], visible, before[2]), before[1]),
    )
    for after, start, gradient in zip(machine, before, gradients, strict=False):
        np.testing.assert_allclose((after - start) / 0.02, gradient, atol=0.05)
