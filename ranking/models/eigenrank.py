"""EigenRank: an order from the preferences of like-minded users (Liu and Yang, 2008)."""

from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from toprecs.ranking.data import Profile, TrainingData
from toprecs.ranking.model import Model, Options, Penalty
from toprecs.ranking.training.bins import nearest_grade
from toprecs.state.kernels.jit import Array, kernel

MAX_GRADES = 21
MAX_COMPARED = 500
"""How many of a profile's newest ratings are compared with other users'."""
MAX_RESTARTS = 100
"""How many of a profile's newest ratings join the walk."""
WALK_STEPS = 40


class EigenRankOptions(Options, frozen=True):
    """A similarity over c items is shrunk by c / (c + `shrinkage`), and a preference backed by
    similarities that sum to s by s / (s + `support`).

    The `order` is `greedy`, or that of a `walk` which follows a preference with chance `damping`
    and otherwise restarts at one of the user's own items.
    """

    order: Literal["walk", "greedy"] = "walk"
    neighbours: Annotated[int, Meta(ge=1, le=10_000)] = 100
    shrinkage: Penalty = 100.0
    support: Penalty = 3.0
    damping: Annotated[float, Meta(ge=0, le=1)] = 0.8


class Graded(NamedTuple):
    """Ratings by user or by item: group g gave or got `grades[starts[g] : starts[g + 1]]`."""

    starts: Array
    others: Array
    grades: Array


class EigenRank(Model):
    """Ψ(i, j) is the mean of r_vi − r_vj over the nearest users v by Kendall's τ, weighted by τ.

    τ = 1 − 4·discordant pairs / (c(c − 1)) over the c items that two users both rated. The model
    is the ratings themselves, each as its grade: its place among the `stars` from 0 to 4.
    """

    options: EigenRankOptions
    stars: Array
    by_user: Graded
    by_item: Graded

    def learn(self, data: TrainingData, rng: np.random.Generator) -> None:
        self.stars = self._stars(np.unique(data.rating))
        if len(self.stars) > MAX_GRADES:
            self.stars = np.linspace(self.stars[0], self.stars[-1], MAX_GRADES)
        grades, (starts, rows) = self._grades(data.rating), data.by_item
        self.by_user = Graded(data.starts, data.item, grades)
        self.by_item = Graded(starts, data.user[rows], grades[rows])

    def _stars(self, ratings: Array) -> Array:
        low, high = self.scale
        return 4 * (ratings - low) / (high - low)

    def _grades(self, ratings: Array) -> Array:
        return nearest_grade(self.stars, self._stars(ratings)).astype(np.uint8)

    def similarities(self, profile: Profile) -> Array:
        """Each user's shrunk τ with the profile; 0 with fewer than two items in common."""
        rated = profile.items[-MAX_COMPARED:]
        grades = self._grades(profile.ratings[-MAX_COMPARED:])
        order, size = np.argsort(grades), (len(self.users), len(self.stars))
        shared, discordant = _compare(self.by_item, rated[order], grades[order], *size)
        tau = 1 - 4 * discordant / np.maximum(shared * (shared - 1), 1)
        similar: Array = (
            (shared > 1) * tau * shared / np.maximum(shared + self.options.shrinkage, 1)
        )
        if profile.user >= 0:
            similar[profile.user] = 0
        return similar

    def preferences(self, profile: Profile, items: Array) -> Array:
        """Ψ over the items."""
        similar = self.similarities(profile)
        nearest = np.argpartition(-similar, min(self.options.neighbours, len(similar) - 1))
        nearest = nearest[: self.options.neighbours]
        distinct, columns = np.unique(items, return_inverse=True)
        grades = _grades_given(self.by_user, nearest, distinct, len(self.items))[:, columns]
        rated = (grades >= 0).astype(np.float32)
        weighted = rated * similar[nearest, None].clip(0).astype(np.float32)
        sums = (weighted * self.stars.astype(np.float32)[grades]).T @ rated
        preferences: Array = (sums - sums.T) / (weighted.T @ rated + self.options.support + 1e-9)
        return preferences

    def score(self, profile: Profile, items: Array) -> Array:
        if self.options.order == "greedy":
            return greedy(self.preferences(profile, items))
        own, stars = profile.items[-MAX_RESTARTS:], self._stars(profile.ratings[-MAX_RESTARTS:])
        if not len(own):
            return np.zeros(len(items))
        restart = np.concatenate([np.zeros(len(items)), np.exp(stars)])
        preferences = self.preferences(profile, np.concatenate([items, own]))
        return walk(preferences, restart / restart.sum(), self.options.damping)[: len(items)]


def walk(preferences: Array, restart: Array, damping: float) -> Array:
    """Each item's share of a walk that moves from i to j in proportion to e^Ψ(j, i)."""
    moves = np.exp(preferences, dtype=np.float64)
    moves *= damping / moves.sum(axis=0)
    visits, arrivals = restart, (1 - damping) * restart
    for _ in range(WALK_STEPS):
        visits = moves @ visits + arrivals
    return visits


def greedy(preferences: Array) -> Array:
    """Scores from 1 down, by taking in turn the item most preferred to those that are left."""
    potential, scores = preferences.sum(axis=1, dtype=np.float64), np.empty(len(preferences))
    for place in range(len(scores)):
        best = potential.argmax()
        scores[best] = 1 - place / len(scores)
        potential += preferences[best]
        potential[best] = -np.inf
    return scores


@kernel
def _compare(
    by_item: Graded, rated: Array, grades: Array, users: int, grade_count: int
) -> tuple[Array, Array]:
    """Each user's items in common with a profile, and discordant pairs. `grades` must rise."""
    starts, raters, theirs = by_item
    shared, discordant = np.zeros(users, np.int64), np.zeros(users, np.int64)
    # Of each user's shared items: their grades for those that the profile rates lower, or level.
    lower = np.zeros((grade_count, users), np.int32)
    level = np.zeros((grade_count, users), np.int32)
    above = np.zeros(users, np.int32)
    for entry in range(len(rated)):
        for row in range(starts[rated[entry]], starts[rated[entry] + 1]):
            level[theirs[row], raters[row]] += 1
        if entry + 1 < len(rated) and grades[entry + 1] == grades[entry]:
            continue
        for grade in range(grade_count - 1, -1, -1):
            for user in range(users):
                count = level[grade, user]
                higher = above[user] if grade + 1 < grade_count else 0
                discordant[user] += count * higher
                shared[user] += count
                above[user] = higher + lower[grade, user]
                lower[grade, user] += count
                level[grade, user] = 0
    return shared, discordant


@kernel
def _grades_given(by_user: Graded, users: Array, items: Array, item_count: int) -> Array:
    """Each of the users' grade for each of the distinct items, or -1."""
    columns, table = np.zeros(item_count, np.int32), np.empty((len(users), len(items)), np.int64)
    for column in range(len(items)):
        columns[items[column]] = column + 1
    for place in range(len(users)):
        for column in range(len(items)):
            table[place, column] = -1
        for row in range(by_user.starts[users[place]], by_user.starts[users[place] + 1]):
            if columns[by_user.others[row]]:
                table[place, columns[by_user.others[row]] - 1] = by_user.grades[row]
    return table
