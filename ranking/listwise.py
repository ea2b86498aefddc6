"""What the listwise models share: factors trained on each user's whole list at once."""

from abc import abstractmethod
from typing import Annotated

import numpy as np
from msgspec import Meta

from toprecs.ranking.data import Profile, TrainingData, starts_of
from toprecs.ranking.model import Factors, Model, Options
from toprecs.ranking.rounds import rounds
from toprecs.state.jit import Array, fast_kernel


class ListOptions(Options, frozen=True):
    """A list holds at most `length` of a user's items: a fresh sample each epoch."""

    factors: Factors = 10
    length: Annotated[int, Meta(ge=2, le=1000)] = 50
    epochs: Annotated[int, Meta(ge=1)] = 25
    learning_rate: float = 0.1
    regularisation: float = 1.0
    steps: int = 10
    fold_rate: float = 1.0


class ListModel(Model):
    """Descends Σ_u loss(f_u) + ½λ‖P, Q‖², where f_ui = p_u·q_i over the user's list.

    Steps are AdaGrad's, a size for each row, since a popular item's gradient is far the larger.
    A login learns p afresh from the newest part of the live profile, starting at the mean user.
    """

    options: ListOptions
    factors: Array
    mean_user: Array

    @abstractmethod
    def gains(self, ratings: Array) -> Array:
        """What each rating is worth in a list. One of no worth is left out."""

    @abstractmethod
    def slopes(self, scores: Array, gains: Array, starts: Array) -> Array:
        """The loss's gradient by each score. List n is `starts[n] : starts[n + 1]`."""

    def learn(self, data: TrainingData, rng: np.random.Generator) -> None:
        options, gains = self.options, self.gains(data.rating)
        users, items = (
            0.1 * rng.standard_normal((len(ids), options.factors)) + options.factors**-0.5 * 0.1
            for ids in (data.users, data.items)
        )
        histories = np.zeros(len(users)), np.zeros(len(items))
        listed = np.flatnonzero(gains)
        owner = data.user[listed]
        chosen = np.arange(len(listed)) - starts_of(owner, len(users))[owner] < options.length
        user, starts = owner[chosen], starts_of(owner[chosen], len(users))
        for _ in rounds(options.epochs):
            rows = listed[np.argsort(owner + 0.5 * rng.random(len(listed)))[chosen]]
            item = data.item[rows]
            slopes = self.slopes(_dots(users, user, items, item), gains[rows], starts)
            gradients = (
                _gradient(users, user, items, item, slopes, options.regularisation),
                _gradient(items, item, users, user, slopes, options.regularisation),
            )
            for table, gradient, history in zip((users, items), gradients, histories, strict=True):
                history += np.square(gradient).mean(axis=1)
                table -= options.learning_rate * gradient / np.sqrt(history + 1e-12)[:, None]
        items[np.bincount(data.item[listed], minlength=len(items)) == 0] = 0
        self.factors, self.mean_user = items, users.mean(axis=0)

    def score(self, profile: Profile, items: Array) -> Array:
        options, gains = self.options, self.gains(profile.ratings)
        newest = gains.nonzero()[0][-options.length :]
        listed, gains = self.factors[profile.items[newest]], gains[newest]
        taste, history, starts = self.mean_user, 1e-12, np.array([0, len(newest)])
        for _ in range(options.steps if len(newest) else 0):
            gradient = self.slopes(listed @ taste, gains, starts) @ listed
            gradient += options.regularisation * taste
            history += gradient @ gradient / len(taste)
            taste = taste - options.fold_rate * options.learning_rate * history**-0.5 * gradient
        scores: Array = self.factors[items] @ taste
        return scores


@fast_kernel
def _dots(users: Array, user: Array, items: Array, item: Array) -> Array:
    scores = np.zeros(len(user))
    for row in range(len(user)):
        for f in range(users.shape[1]):
            scores[row] += users[user[row], f] * items[item[row], f]
    return scores


@fast_kernel
def _gradient(
    table: Array, own: Array, others: Array, other: Array, slopes: Array, penalty: float
) -> Array:
    """The objective's gradient by `table`, whose row `own[r]` meets `others[other[r]]`."""
    gradient = np.empty(table.shape)
    for row in range(len(table)):
        for f in range(table.shape[1]):
            gradient[row, f] = penalty * table[row, f]
    for row in range(len(own)):
        for f in range(table.shape[1]):
            gradient[own[row], f] += slopes[row] * others[other[row], f]
    return gradient
