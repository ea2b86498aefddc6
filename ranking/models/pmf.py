"""Probabilistic matrix factorisation, and the training loop of the models that extend it."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from operator import methodcaller
from typing import Any, TypeVar

import numpy as np

from toprecs.ranking.data import Profile, TrainingData
from toprecs.ranking.model import Factors
from toprecs.ranking.models.blocks import Block, BlockData, Partition, average_items, split_blocks
from toprecs.ranking.models.rating_model import FactorModel, FactorOptions
from toprecs.ranking.training.descent import ByUser, random_sides, rates
from toprecs.ranking.training.ridge import affinities
from toprecs.state.kernels.jit import Array

Result = TypeVar("Result")


class PMFOptions(FactorOptions, frozen=True):
    """The MFCC paper uses 5 to 25 factors."""

    factors: Factors = 20


class PMF(FactorModel):
    """r ~ N(mean + b_u + b_i + p_u·q_i, σ²), at its most probable under Gaussian priors.

    `table` has the item rows of each block. Here one block holds everything; a subclass may split
    the ratings among several (`partition`, `block_for`) or change their kind (`block_factory`).
    Salakhutdinov and Mnih, "Probabilistic matrix factorization", 2007.
    """

    options: PMFOptions

    def train(self, data: TrainingData, rows: ByUser, rng: np.random.Generator) -> None:
        options = self.options
        users, items = random_sides(rows, len(data.items), options.factors, rng)
        partition = self.partition(data, rows, rng)
        parts = split_blocks(rows, partition, rng)
        with ThreadPoolExecutor(self.threads()) as threads:
            start = self.block_factory(data, users.table, items.table, partition.sharing)
            blocks = _each(threads, start, parts)
            for rate in rates(options.epochs, options.learning_rate):
                _each(threads, methodcaller("epoch", rate), blocks)
                average_items(blocks, partition.sharing)
        self.keep(blocks)

    def threads(self) -> int:
        """How many blocks train at once."""
        return 1

    def partition(self, data: TrainingData, rows: ByUser, rng: np.random.Generator) -> Partition:
        """Which block each rating goes to."""
        return Partition(np.zeros(len(data.users)), np.ones((len(data.items), 1), np.bool_), 1.0)

    def block_factory(
        self, data: TrainingData, users: Array, items: Array, sharing: float
    ) -> Callable[[BlockData], Block]:
        """What makes a block from its data, given the tables to start from."""
        return lambda part: Block(part, users, items, sharing, self.options)

    def keep(self, blocks: list[Any]) -> None:
        """Take what logins need from the trained blocks."""
        self.table = np.stack([block.items.table for block in blocks])

    def block_for(self, profile: Profile) -> int:
        """The block whose item rows serve this profile."""
        return 0

    def prior(self, profile: Profile) -> Array | None:
        """The centre of the penalty on this user's row, unless it is zero."""
        return None

    def estimate(self, profile: Profile, items: Array) -> Array:
        table = self.table[self.block_for(profile)]
        rated, values = table.take(profile.items, 0), self.standard(profile.ratings)
        return affinities(self.fold_in(rated, values, self.prior(profile)), table.take(items, 0))


def _each(
    threads: ThreadPoolExecutor, job: Callable[..., Result], parts: Iterable[Any]
) -> list[Result]:
    """`map` on threads that hear the caller's signal to stop."""
    futures = [threads.submit(copy_context().run, job, part) for part in parts]
    return [future.result() for future in futures]
