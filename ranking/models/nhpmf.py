"""NHPMF: matrix factorisation that keeps each user and item near their neighbours."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Self

import numpy as np
from msgspec import Meta
from scipy.sparse import csr_array

from toprecs.ranking.data import Profile, TrainingData
from toprecs.ranking.model import LearningRate
from toprecs.ranking.models.blocks import Block, BlockData
from toprecs.ranking.models.pmf import PMF, PMFOptions
from toprecs.ranking.models.rating_model import Weight
from toprecs.ranking.training.neighbourhoods import means, nearest, pull_to_neighbours, tag_vectors
from toprecs.ranking.training.vectors import Float32
from toprecs.state.kernels.jit import Array
from toprecs.stream.errors import InvalidInput

RATING_SHIFT = 3
"""Added to standardised ratings, so that rating the same things makes for likeness too."""


class NHPMFOptions(PMFOptions, frozen=True):
    """`neighbour_weight` is α. `user_tags` names a file with users in its first column and tags."""

    learning_rate: LearningRate = 0.8
    regularisation: Weight = 0.3
    neighbours: Annotated[int, Meta(ge=1, le=1000)] = 10
    neighbour_weight: Weight = 12.0
    user_tags: str | None = None


class NeighbourBlock(Block):
    """A block whose rows are also drawn to their neighbours within it."""

    options: NHPMFOptions

    def find_neighbours(self, user_tags: Any, item_tags: Any) -> Self:
        """Set W and Z, given everyone's tag vectors."""
        rows, count = self.rows, self.options.neighbours
        shape = len(self.members), item_tags.shape[0]
        ratings = csr_array((rows.value + RATING_SHIFT, rows.item, rows.starts), shape)
        self.near_users = nearest(ratings, user_tags[self.members], count)
        self.near_items = nearest(ratings.T, item_tags, count)
        return self

    def epoch(self, rate: Float32) -> None:
        super().epoch(rate)
        pull_to_neighbours(self.users, self.near_users, rate * self.options.neighbour_weight)
        pull_to_neighbours(self.items, self.near_items, rate * self.options.neighbour_weight)


class NHPMF(PMF):
    """PMF whose loss gains ½α(‖(I − W)P‖² + ‖(I − Z)Q‖²), where W and Z average over neighbours.

    After Wu et al., "Leveraging tagging for neighborhood-aware probabilistic matrix factorization",
    2012. A user keeps the neighbours that they had in training; a new one has none.
    """

    options: NHPMFOptions
    neighbour_means: Array
    """W·P, and last a row of zeros for a new user."""

    def block_factory(
        self, data: TrainingData, users: Array, items: Array, sharing: float
    ) -> Callable[[BlockData], Block]:
        path = self.options.user_tags
        user_tags = tag_vectors(data.users, read_user_tags(path) if path else data.user_tags)
        item_tags = tag_vectors(data.items, data.tags)
        return lambda part: NeighbourBlock(
            part, users, items, sharing, self.options
        ).find_neighbours(user_tags, item_tags)

    def keep(self, blocks: list[Any]) -> None:
        super().keep(blocks)
        self.neighbour_means = np.zeros((len(self.users) + 1, self.table.shape[-1]), np.float32)
        for block in blocks:
            self.neighbour_means[block.members] = means(block.near_users, block.users.table)

    def factor_penalty(self, ratings: int) -> float:
        return super().factor_penalty(ratings) + self.options.neighbour_weight

    def prior(self, profile: Profile) -> Array | None:
        """λ‖p‖² + α‖p − m‖² is least at α·m / (λ + α), where m is the neighbours' mean."""
        weight = self.options.neighbour_weight
        if not weight:
            return None
        pull = weight / self.factor_penalty(len(profile.items))
        prior: Array = pull * self.neighbour_means[profile.user]
        return prior


def read_user_tags(path: str) -> Mapping[str, Sequence[str]]:
    """Each user's tags, from a file like MovieLens' tags.csv."""
    from toprecs.stream.files.catalogues import read_items

    read = read_items(path, columns={"item": 0})
    if read.bad_rows:
        raise InvalidInput(f"`user_tags`: {read.bad_rows[0]}")
    return {str(row.item): row.tags or () for row in read.events}
