"""CCPMF: matrix factorisation within co-clusters."""

import os
from typing import Annotated

import numpy as np
from msgspec import Meta

from toprecs.ranking.data import Profile, TrainingData
from toprecs.ranking.model import Epochs
from toprecs.ranking.models.blocks import Partition
from toprecs.ranking.models.pmf import PMF, PMFOptions
from toprecs.ranking.training.clusters import Clusters, cocluster, membership
from toprecs.ranking.training.descent import ByUser

Count = Annotated[int, Meta(ge=1, le=256)]
Share = Annotated[float, Meta(ge=0, le=1)]


class CCPMFOptions(PMFOptions, frozen=True):
    """A cluster holds an item whose p(i|c) is at least `exclusivity` times its highest.

    `sharing` is how far clusters' item rows move together after each epoch: at 0 they are
    independent. `threads` (by default, every core) changes only the speed.
    """

    clusters: Count = 4
    cluster_rounds: Epochs = 12
    exclusivity: Share = 0.0
    sharing: Share = 1.0
    threads: Count | None = None


class CCPMF(PMF):
    """PMF in each cluster, on parallel threads. A user belongs to their most probable cluster.

    That cluster comes from the profile, never from the rating being predicted. Items that it does
    not hold fall back on their mean over all clusters.
    """

    options: CCPMFOptions
    clusters: Clusters

    def threads(self) -> int:
        return self.options.threads or os.cpu_count() or 1

    def partition(self, data: TrainingData, rows: ByUser, rng: np.random.Generator) -> Partition:
        options = self.options
        self.clusters, users = cocluster(
            rows, len(data.items), options.clusters, options.cluster_rounds, rng
        )
        items = self.clusters.items
        holds = items >= options.exclusivity * items.max(1, keepdims=True)
        return Partition(users.argmax(1), holds, options.sharing)

    def block_for(self, profile: Profile) -> int:
        values = self.standard(profile.ratings)
        return int(membership(self.clusters, profile.items, values).argmax())
