"""Bayesian personalised ranking (Rendle et al., 2009), on graded pairs."""

import math
from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from toprecs.ranking.data import Profile, TrainingData
from toprecs.ranking.model import Epochs, Factors, LearningRate, Model, Options, Penalty
from toprecs.ranking.rounds import rounds
from toprecs.state.jit import Array, fast_kernel, inline_step


class BPROptions(Options, frozen=True):
    """`graded` is the share of pairs whose worse item is one that the user rated lower.

    `adaptive` sampling draws the others from the items that the model ranks high for the user
    (Rendle and Freudenthaler, 2014), at a mean rank of `reach` times the catalogue.
    """

    factors: Factors = 64
    epochs: Epochs = 30
    learning_rate: LearningRate = 0.05
    regularisation: Penalty = 0.01
    graded: Annotated[float, Meta(ge=0, le=1)] = 0.1
    sampling: Literal["uniform", "adaptive"] = "uniform"
    reach: Annotated[float, Meta(gt=0, le=1)] = 0.2
    steps: int = 1000
    fold_rate: float = 0.1
    fold_reg: float = 0.01


class Items(NamedTuple):
    """Each item's factors and bias."""

    factors: Array
    biases: Array


class Sampler(NamedTuple):
    """How worse items are drawn. `orders[f]` is the items by falling factor f; none if uniform."""

    graded: float
    mean_rank: float
    orders: Array
    spreads: Array


class BPR(Model):
    """Ascends Σ ln σ(x_ui − x_uj) − ½λ‖p, q, b‖², x_ui = b_i + p_u·q_i, where u likes i more than j.

    So loved > liked > unseen. A login learns p afresh from the live profile, by the same steps.
    """

    follows_trends = True

    options: BPROptions
    table: Items

    def learn(self, data: TrainingData, rng: np.random.Generator) -> None:
        options, count = self.options, len(data.items)
        users = 0.1 * rng.standard_normal((len(data.users), options.factors), np.float32)
        factors = 0.01 * rng.standard_normal((count, options.factors), np.float32)
        self.table = Items(factors, np.zeros(count, np.float32))
        rows = data.starts, data.item, data.liking
        # Adaptive sampling sorts the items again after about m·ln(m) steps.
        sorts = math.ceil(len(data) / (10_000 + count * math.log(count)))
        for epoch in rounds(options.epochs):
            rate = options.learning_rate * (1 - epoch / options.epochs)
            order = rng.permutation(len(users))
            for part in np.array_split(order, sorts if options.sampling == "adaptive" else 1):
                dice = rng.integers(2**63, size=1, dtype=np.uint64)
                pace = rate, options.regularisation
                _sweep(rows, part, users, self.table, self._sampler(), pace, dice)

    def _sampler(self) -> Sampler:
        options, factors = self.options, self.table.factors
        by_factor = np.ascontiguousarray(factors.T[: None if options.sampling == "adaptive" else 0])
        reach = options.reach * len(factors)
        return Sampler(options.graded, reach, np.argsort(-by_factor), by_factor.std(axis=1))

    def score(self, profile: Profile, items: Array) -> Array:
        o = self.options
        pace = o.fold_rate, o.fold_reg
        return _scores(
            self.table, profile.items, profile.weights, items, o.steps, pace, o.graded, o.seed
        )

    def boosted(self, scores: Array, factors: Array) -> Array:
        boosted: Array = scores + np.log(factors)  # Scores are log-odds.
        return boosted


@inline_step
def _random(dice: Array) -> float:
    """A number from 0 up to 1, by a linear congruential generator whose state is `dice[0]`."""
    dice[0] = dice[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return np.int64(dice[0] >> np.uint64(11)) * 2.0**-53  # type: ignore[return-value]


@inline_step
def _below(count: int, dice: Array) -> int:
    return int(_random(dice) * count)


@inline_step
def _deal(rated: Array, weights: Array, deck: Array, dice: Array) -> bool:
    """Fill the deck with items in proportion to their weights, shuffled. Is any of them liked?"""
    total = 0.0
    for weight in weights:
        total += weight
    if not total > 0:
        return False
    entry, passed, start, stride = 0, weights[0], 1 - _random(dice), total / max(len(deck), 1)
    for card in range(len(deck)):
        while passed < (start + card) * stride and entry + 1 < len(rated):
            entry += 1
            passed += weights[entry]
        other = _below(card + 1, dice)
        deck[card] = deck[other]
        deck[other] = rated[entry]
    return True


@inline_step
def _adaptive(sampler: Sampler, taste: Array, pull: Array, dice: Array) -> int:
    """An item that is high on a factor, chosen by the running sums of its `pull` on the user."""
    goal, factor = _random(dice) * pull[-1], 0
    for f in range(len(pull) - 1):
        factor += pull[f] < goal
    count = sampler.orders.shape[1]
    rank = int(-sampler.mean_rank * math.log(1 - _random(dice))) % count
    item: int = sampler.orders[factor, rank if taste[factor] > 0 else count - 1 - rank]
    return item


@inline_step
def _climb(taste: Array, items: Items, better: int, worse: int, rate: float, decay: float) -> float:
    """Step the user's factors on one pair. Returns the step's size, rate·σ(x_uj − x_ui)."""
    factors = items.factors
    margin = items.biases[better] - items.biases[worse]
    for f in range(len(taste)):
        margin += taste[f] * (factors[better, f] - factors[worse, f])
    size = np.float32(rate) / (np.float32(1) + np.exp(margin))
    kept = np.float32(1 - rate * decay)
    for f in range(len(taste)):
        taste[f] = kept * taste[f] + size * (factors[better, f] - factors[worse, f])
    return size  # type: ignore[no-any-return]


@inline_step
def _move(items: Items, item: int, taste: Array, size: float, kept: float) -> None:
    for f in range(len(taste)):
        items.factors[item, f] = kept * items.factors[item, f] + size * taste[f]
    items.biases[item] = kept * items.biases[item] + size


@fast_kernel
def _sweep(
    rows: tuple[Array, ...],
    order: Array,
    users: Array,
    items: Items,
    sampler: Sampler,
    pace: tuple[float, float],
    dice: Array,
) -> None:
    """For each user in the order, one pair for every item that they like."""
    starts, all_rated, all_liking = rows
    rate, decay = pace
    count, kept = len(items.biases), np.float32(1 - rate * decay)
    level, cards = np.zeros(count, np.float32), np.empty(count, np.int32)
    pull = np.empty(len(sampler.spreads), np.float32)
    for user in order:
        taste, pairs = users[user], 0
        rated = all_rated[starts[user] : starts[user + 1]]
        liking = all_liking[starts[user] : starts[user + 1]]
        for entry in range(len(rated)):
            level[rated[entry]] = liking[entry]
            pairs += liking[entry] > 0
        for f in range(len(pull)):
            pull[f] = abs(taste[f]) * sampler.spreads[f] + (pull[f - 1] if f else 0)
        _deal(rated, liking, cards[:pairs], dice)
        for better in cards[:pairs]:
            if _random(dice) < sampler.graded:
                worse = rated[_below(len(rated), dice)]
            else:
                worse = _adaptive(sampler, taste, pull, dice) if len(pull) else _below(count, dice)
            if level[worse] < level[better]:
                size = _climb(taste, items, better, worse, rate, decay)
                _move(items, better, taste, size, kept)
                _move(items, worse, taste, -size, kept)
        for item in rated:
            level[item] = 0


@fast_kernel
def _scores(
    items: Items,
    rated: Array,
    weights: Array,
    wanted: Array,
    steps: int,
    pace: tuple[float, float],
    graded: float,
    seed: int,
) -> Array:
    """Fold the user in with a falling rate, then score."""
    rate, decay = pace
    count = len(items.biases)
    taste, level = np.zeros(items.factors.shape[1], np.float32), np.zeros(count, np.float32)
    deck, dice = np.empty(steps, np.int32), np.empty(1, np.uint64)
    dice[0] = seed
    for entry in range(len(rated)):
        level[rated[entry]] = weights[entry]
    if _deal(rated, weights, deck, dice):
        for card in range(steps):
            worse = (
                rated[_below(len(rated), dice)] if _random(dice) < graded else _below(count, dice)
            )
            if level[worse] < level[deck[card]]:
                _climb(taste, items, deck[card], worse, rate * (1 - card / steps), decay)
    scores = np.empty(len(wanted))
    for slot in range(len(wanted)):
        total = items.biases[wanted[slot]]
        for f in range(len(taste)):
            total += taste[f] * items.factors[wanted[slot], f]
        scores[slot] = total
    return scores
