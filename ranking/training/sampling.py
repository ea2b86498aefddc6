"""Draws pairs of a better and a worse item. `rng_state` is an array of one int64."""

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
def _random(rng_state: Array) -> float:
    """A number from 0 up to 1, from the high bits of a linear congruential generator."""
    state = np.uint64(rng_state[0]) * np.uint64(6364136223846793005) + np.uint64(
        1442695040888963407
    )
    rng_state[0] = np.int64(state)
    return float(np.int64(state >> np.uint64(11)) * 2.0**-53)


@step
def sample_better(rated: Array, weights: Array, better: Array, rng_state: Array) -> bool:
    """Fill `better` with items in proportion to their weights, shuffled. False if all weigh 0."""
    total = 0.0
    for weight in weights:
        total += weight
    if not total > 0:
        return False
    entry, passed, start, spacing = 0, weights[0], 1 - _random(rng_state), total / len(better)
    for slot in range(len(better)):
        while passed < (start + slot) * spacing and entry + 1 < len(rated):
            entry += 1
            passed += weights[entry]
        other = int(_random(rng_state) * (slot + 1))
        better[slot] = better[other]
        better[other] = rated[entry]
    return True


@step
def sample_worse(
    sampler: Sampler,
    user_row: Array,
    rated: Array,
    level: Array,
    better: Array,
    worse: Array,
    cumulative: Array,
    rng_state: Array,
) -> None:
    """For each better item, one of a lower `level`; or -1, where the draw was not lower.

    An adaptive draw picks a factor by its part in the user's scores, then an item high on it.
    """
    count, total = len(level), 0.0
    for f in range(len(cumulative)):
        total += abs(user_row[f]) * sampler.spreads[f]
        cumulative[f] = total
    for pair in range(len(better)):
        if _random(rng_state) < sampler.graded:
            item = rated[int(_random(rng_state) * len(rated))]
        elif total > 0:
            goal, factor = np.float32(_random(rng_state) * total), 0
            for f in range(len(cumulative) - 1):
                factor += cumulative[f] < goal
            rank = int(-sampler.mean_rank * math.log(1 - _random(rng_state))) % count
            item = sampler.orders[factor, rank if user_row[factor] > 0 else count - 1 - rank]
        else:
            item = int(_random(rng_state) * count)
        worse[pair] = item if level[item] < level[better[pair]] else -1
