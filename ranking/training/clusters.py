"""Soft co-clustering: each rating is shared among clusters, and so are its user and its item."""

from typing import NamedTuple

import numpy as np

from toprecs.ranking.data import Sparse
from toprecs.ranking.training.bins import grades_of, nearest_grade
from toprecs.ranking.training.descent import ByUser
from toprecs.ranking.training.rounds import rounds
from toprecs.ranking.training.vectors import ONE, Float32, add, dot
from toprecs.state.kernels.jit import Array, fast_kernel, fast_step

SMOOTHING = np.float32(1e-6)
PRIOR = np.float32(0.5)
"""Each cluster counts this much of every item and grade beforehand, or rare items would overfit."""
TOLERANCE = 1e-4
"""EM stops early once the users' memberships move less than this on average."""
SAMPLE = 50
"""Every round but the last looks at no more of a user's ratings than this."""
FOLD_IN_ROUNDS = 6


class Clusters(NamedTuple):
    """The model P(i, r | u) = Σ_c p(c|u)·p(i|c)·p(r|c), less its users.

    `items` is p(i|c) and `ratings` is p(r|c), for r among `grades`. Each has a column for each c.
    With p(c|i) in place of p(i|c), a cluster's size would count twice, and feed the largest.
    """

    grades: Array
    items: Array
    ratings: Array


def cocluster(
    rows: ByUser, items: int, count: int, max_rounds: int, rng: np.random.Generator
) -> tuple[Clusters, Array]:
    """The clusters that EM finds from a random start, and each user's p(c|u)."""
    grades = grades_of(rows.value)
    grade = nearest_grade(grades, rows.value)
    # Memberships that start nearly hard leave the symmetric point in fewer rounds.
    users = rng.dirichlet(np.full(count, 0.1), len(rows.starts) - 1).astype(np.float32)
    clusters = Clusters(grades, *(np.ones((n, count), np.float32) for n in (items, len(grades))))
    for number in rounds(max_rounds - 1, "rounds"):
        before = users.copy()
        clusters = em_round(clusters, rows, grade, users, SAMPLE)
        if number and np.abs(users - before).mean() < TOLERANCE:
            break
    return em_round(clusters, rows, grade, users, len(grade)), users


def em_round(clusters: Clusters, rows: ByUser, grade: Array, users: Array, sample: int) -> Clusters:
    """One round of EM on the first `sample` of each user's ratings. It changes `users` in place."""
    masses = _expected_counts(Sparse(rows.starts, rows.item, grade), users, *clusters[1:], sample)
    smoothed = (mass + PRIOR for mass in masses)
    return Clusters(clusters.grades, *(mass / mass.sum(0) for mass in smoothed))


def membership(clusters: Clusters, items: Array, values: Array) -> Array:
    """p(c|u) for a live profile: EM on that user alone."""
    return _fold_in(items, nearest_grade(clusters.grades, values), *clusters[1:])


@fast_step
def _posterior(user: Array, item: Array, rating: Array, shares: Array) -> Float32:
    """Set `shares` to p(c|u)·p(i|c)·p(r|c), and return what makes them γ(c|u,i,r)."""
    total = np.float32(0)
    for c in range(len(shares)):
        shares[c] = (user[c] + SMOOTHING) * item[c] * rating[c]
        total += shares[c]
    return ONE / total


@fast_kernel
def _expected_counts(
    graded: Sparse, users: Array, items: Array, ratings: Array, sample: int
) -> tuple[Array, Array]:
    (starts, item, grade), count = graded, users.shape[1]
    by_item, by_grade = np.zeros(items.shape, np.float32), np.zeros(ratings.shape, np.float32)
    shares, own = np.zeros(count, np.float32), np.zeros(ratings.shape, np.float32)
    for user in range(len(users)):
        seen = min(starts[user + 1] - starts[user], sample)
        own.fill(0)
        for row in range(starts[user], starts[user] + seen):
            scale = _posterior(users[user], items[item[row]], ratings[grade[row]], shares)
            for c in range(count):
                by_item[item[row], c] += scale * shares[c]
                own[grade[row], c] += scale * shares[c]
        for c in range(count):
            users[user, c] = 0
            for s in range(len(own)):
                by_grade[s, c] += own[s, c]
                users[user, c] += own[s, c] / seen
    return by_item, by_grade


@fast_kernel
def _fold_in(item: Array, grade: Array, items: Array, ratings: Array) -> Array:
    """`_posterior` for all of a profile at once, so that the loops run along it and vectorise."""
    count, size = items.shape[1], len(item)
    likelihoods, scales = np.empty((count, size), np.float32), np.empty(size, np.float32)
    user = np.full(count, 1 / count, np.float32)
    for row in range(size):
        for c in range(count):
            likelihoods[c, row] = items[item[row], c] * ratings[grade[row], c]
    for _ in range(FOLD_IN_ROUNDS if size else 0):
        scales.fill(0)
        for c in range(count):
            add(scales, user[c] + SMOOTHING, likelihoods[c])
        for row in range(size):
            scales[row] = ONE / scales[row]
        for c in range(count):
            user[c] = (user[c] + SMOOTHING) * dot(scales, likelihoods[c]) / size
    return user
