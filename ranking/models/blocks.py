"""Factorising the rating matrix in blocks, which train side by side."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from toprecs.ranking.models.rating_model import FactorOptions
from toprecs.ranking.training.descent import ByUser, Side, run_epoch, shrink, side_of, user_order
from toprecs.ranking.training.vectors import ONE, Float32, add
from toprecs.state.kernels.jit import Array, fast_kernel


class Partition(NamedTuple):
    """User u's ratings go to block `homes[u]`, which takes those where `holds[item, block]`.

    After each epoch a block's item rows move the part `sharing` of the way to all blocks' mean.
    """

    block_of: Array
    holds: Array
    sharing: float


class BlockData(NamedTuple):
    """One block's users and their ratings, and each item's count here and in all blocks."""

    members: Array
    rows: ByUser
    counts: Array
    totals: Array
    rng: np.random.Generator
    """The block's own, so that the timing of threads cannot change the model."""


def split_blocks(rows: ByUser, partition: Partition, rng: np.random.Generator) -> list[BlockData]:
    """Each block's part of the ratings. Users are numbered within it; items keep their numbers."""
    block_of, holds, _ = partition
    totals, parts = np.zeros(len(holds) + 1, np.int64), []
    for block, own_rng in enumerate(rng.spawn(holds.shape[1])):
        members = np.flatnonzero(block_of == block)
        starts, taken = _select(rows, members, holds[:, block].copy())
        own = ByUser(starts, rows.item[taken], rows.value[taken], rows.origin[taken])
        counts = np.bincount(own.item, minlength=len(totals))
        totals += counts
        parts.append(BlockData(members, own, counts, totals, own_rng))
    return parts


@fast_kernel
def _select(rows: ByUser, members: Array, held: Array) -> tuple[Array, Array]:
    starts, taken = np.zeros(len(members) + 1, np.int64), np.empty(len(rows.item), np.int64)
    count = 0
    for place, user in enumerate(members):
        for row in range(rows.starts[user], rows.starts[user + 1]):
            taken[count] = row
            count += held[rows.item[row]]
        starts[place + 1] = count
    return starts, taken[:count]


class Block:
    """One block in training: its users' rows, and its own copy of the items'."""

    def __init__(
        self, part: BlockData, users: Array, items: Array, sharing: float, options: FactorOptions
    ) -> None:
        self.members, self.rows, counts, totals, self._rng = part
        self.options = options
        self.shares = (counts / totals.clip(1)).astype(np.float32)
        self.users = side_of(users[self.members], np.diff(self.rows.starts))
        evidence = counts + sharing * (totals - counts)
        self.items = side_of(items.copy(), evidence * (counts > 0))
        # Pooling scales this block's steps by its share of the ratings, so they start longer.
        self._step_scales = (np.sqrt(evidence) / counts.clip(1)).clip(max=1).astype(np.float32)

    def epoch(self, rate: Float32) -> None:
        """Step on each rating's squared error, and then on the penalties."""
        items = Side(self.items.table, self._step_scales)
        run_epoch(self.rows, user_order(len(self.members), self._rng), self.users, items, rate)
        for side in (self.users, self.items):
            shrink(side, rate, self.options.regularisation, self.options.bias_regularisation)


def average_items(blocks: Sequence[Block], sharing: float) -> None:
    """Move each block's item rows towards their mean over the blocks, weighted by ratings.

    An item that a block lacks takes that mean: the global fallback.
    """
    if len(blocks) == 1:
        return
    mean = np.zeros_like(blocks[0].items.table)
    for block in blocks:
        _accumulate(mean, block.shares, block.items.table)
    for block in blocks:
        _move_towards(block.items.table, block.shares, mean, np.float32(sharing))


@fast_kernel
def _accumulate(mean: Array, shares: Array, table: Array) -> None:
    for item in range(len(table)):
        add(mean[item], shares[item], table[item])


@fast_kernel
def _move_towards(table: Array, shares: Array, mean: Array, sharing: Float32) -> None:
    for item in range(len(table)):
        taken = sharing if shares[item] else ONE
        for column in range(table.shape[1]):
            table[item, column] += taken * (mean[item, column] - table[item, column])
        # The factors of blocks that share nothing have unrelated axes. Only biases carry over.
        if not (sharing or shares[item]):
            table[item, :-1].fill(0)
