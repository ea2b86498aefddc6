"""What the listwise models share: factors trained on each user's whole list at once."""

from abc import abstractmethod
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta

from toprecs.ranking.data import Profile, TrainingData, starts_of
from toprecs.ranking.model import Epochs, Factors, LearningRate, Model, Options, Penalty
from toprecs.ranking.training.rounds import rounds
from toprecs.state.kernels.jit import Array, fast_kernel

TINY = 1e-30
Length = Annotated[int, Meta(ge=2, le=1000)]


class ListOptions(Options, frozen=True):
    """A list holds at most `length` of a user's items: a fresh sample each epoch."""

    factors: Factors = 10
    epochs: Epochs = 25
    learning_rate: LearningRate = 0.1
    regularisation: Penalty = 1.0
    length: Length = 40


class ListModel(Model):
    """Descends Σ_u loss(f_u) + ½λ‖P, Q‖², where f_ui = p_u·q_i over the user's list.

    Steps are over the root of all squared gradients so far, so one rate suits data of any size.
    A login learns p afresh from the newest part of the live profile, starting at the mean user.
    """

    fold_in_steps: ClassVar[int]
    fold_in_rate: ClassVar[float]
    """As a share of the spread of the users' factors."""

    options: ListOptions
    factors: Array
    mean_user: Array
    spread: float

    @abstractmethod
    def gains(self, ratings: Array) -> Array:
        """What each rating is worth in a list. One of no worth is left out."""

    @abstractmethod
    def slopes(self, scores: Array, gains: Array, starts: Array) -> Array:
        """The loss's gradient by each score. List n is `starts[n] : starts[n + 1]`."""

    def gradients(
        self, users: Array, items: Array, user: Array, item: Array, gains: Array
    ) -> tuple[Array, Array]:
        """The objective's gradients by both tables, for lists given as rows that run by user."""
        slopes = self.slopes(_dots(users, user, items, item), gains, starts_of(user, len(users)))
        by_users, by_items = (self.options.regularisation * table for table in (users, items))
        _add_gradient(by_users, user, items, item, slopes)
        _add_gradient(by_items, item, users, user, slopes)
        return by_users, by_items

    def learn(self, data: TrainingData, rng: np.random.Generator) -> None:
        options, gains = self.options, self.gains(data.rating)
        users, items = (
            rng.normal(0, options.learning_rate, (len(ids), options.factors))
            for ids in (data.users, data.items)
        )
        listed = np.flatnonzero(gains)
        owner, history = data.user[listed], [TINY, TINY]
        chosen = np.arange(len(listed)) - starts_of(owner, len(users))[owner] < options.length
        items[np.bincount(data.item[listed], minlength=len(items)) == 0] = 0
        for _ in rounds(options.epochs):
            rows = listed[np.argsort(owner + 0.5 * rng.random(len(listed)))[chosen]]
            gradients = self.gradients(users, items, owner[chosen], data.item[rows], gains[rows])
            for which, table in enumerate((users, items)):
                history[which] += float(np.square(gradients[which]).mean())
                table -= options.learning_rate * history[which] ** -0.5 * gradients[which]
        self.factors, self.mean_user, self.spread = items, users.mean(axis=0), float(users.std())

    def score(self, profile: Profile, items: Array) -> Array:
        gains = self.gains(profile.ratings)
        newest = gains.nonzero()[0][-self.options.length :]
        listed, gains = self.factors.take(profile.items[newest], axis=0), gains[newest]
        user_row, history, starts = self.mean_user.copy(), TINY, np.array([0, len(newest)])
        rate, penalty = self.fold_in_rate * self.spread, self.options.regularisation
        for _ in range(self.fold_in_steps if len(newest) else 0):
            slopes = self.slopes(listed.dot(user_row), gains, starts)
            history = _step_user(user_row, listed, slopes, rate, penalty, history)
        scores: Array = self.factors.take(items, axis=0).dot(user_row)
        return scores


@fast_kernel
def _dots(users: Array, user: Array, items: Array, item: Array) -> Array:
    scores = np.zeros(len(user))
    for row in range(len(user)):
        for f in range(users.shape[1]):
            scores[row] += users[user[row], f] * items[item[row], f]
    return scores


@fast_kernel
def _add_gradient(gradient: Array, own: Array, others: Array, other: Array, slopes: Array) -> None:
    """The loss's gradient by a table whose row `own[r]` meets `others[other[r]]`."""
    for row in range(len(own)):
        for f in range(gradient.shape[1]):
            gradient[own[row], f] += slopes[row] * others[other[row], f]


@fast_kernel
def _step_user(
    user_row: Array, listed: Array, slopes: Array, rate: float, penalty: float, history: float
) -> float:
    """One step on a user's factors. Returns the new sum of mean squared gradients."""
    gradient = np.empty(len(user_row))
    for f in range(len(user_row)):
        total = penalty * user_row[f]
        for row in range(len(listed)):
            total += slopes[row] * listed[row, f]
        gradient[f] = total
        history += total**2 / len(user_row)
    for f in range(len(user_row)):
        user_row[f] -= rate * gradient[f] / np.sqrt(history)
    return history
