"""Draws pairs of a better and a worse item. `dice` is the random state: an array of one int64."""

import math
from typing import NamedTuple

import numpy as np

from toprecs.state.kernels.jit import Array, inline_step, step


class Sampler(NamedTuple):
    """How worse items are drawn. `orders[f]` is the items by falling factor f; none if uniform."""

    graded: float
    mean_rank: float
    orders: Array
    spreads: Array


def sampler_for(factors: Array, graded: float, reach: float | None) -> Sampler:
    """A sampler that adapts to the items' present factors, or with no `reach` a uniform one."""
    by_factor = np.ascontiguousarray(factors.T if reach else factors.T[:0])
    orders = np.argsort(-by_factor).astype(np.int32)
    return Sampler(graded, (reach or 0.0) * len(factors), orders, by_factor.std(axis=1))


@inline_step
def _random(dice: Array) -> float:
    """A number from 0 up to 1, from the high bits of a linear congruential generator."""
    state = np.uint64(dice[0]) * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    dice[0] = np.int64(state)
    return float(np.int64(state >> np.uint64(11)) * 2.0**-53)


@step
def deal(rated: Array, weights: Array, deck: Array, dice: Array) -> bool:
    """Fill the deck with items in proportion to their weights, shuffled. Has any a weight?"""
    total = 0.0
    for weight in weights:
        total += weight
    if not total > 0:
        return False
    entry, passed, start, stride = 0, weights[0], 1 - _random(dice), total / len(deck)
    for card in range(len(deck)):
        while passed < (start + card) * stride and entry + 1 < len(rated):
            entry += 1
            passed += weights[entry]
        other = int(_random(dice) * (card + 1))
        deck[card] = deck[other]
        deck[other] = rated[entry]
    return True


@step
def draw_worse(
    sampler: Sampler,
    taste: Array,
    rated: Array,
    level: Array,
    better: Array,
    worse: Array,
    pull: Array,
    dice: Array,
) -> None:
    """For each better item, one of a lower `level`; or -1, where the draw was not lower.

    An adaptive draw picks a factor by its pull on the user, and then an item that is high on it.
    """
    count, total = len(level), 0.0
    for f in range(len(pull)):
        total += abs(taste[f]) * sampler.spreads[f]
        pull[f] = total
    for pair in range(len(better)):
        if _random(dice) < sampler.graded:
            item = rated[int(_random(dice) * len(rated))]
        elif total > 0:
            goal, factor = np.float32(_random(dice) * total), 0
            for f in range(len(pull) - 1):
                factor += pull[f] < goal
            rank = int(-sampler.mean_rank * math.log(1 - _random(dice))) % count
            item = sampler.orders[factor, rank if taste[factor] > 0 else count - 1 - rank]
        else:
            item = int(_random(dice) * count)
        worse[pair] = item if level[item] < level[better[pair]] else -1
