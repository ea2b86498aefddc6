"""Chooses the probe's threshold under the `rating` objective, by its expected cost."""

import numpy as np

from toprecs.state.distribution import EDGES, Distribution


class Thresholds:
    def __init__(self, neighbours: int) -> None:
        self._neighbours = neighbours

    def choose(self, distribution: Distribution, profile_size: int) -> float:
        share = 0.4 * self._neighbours / max(profile_size, 1)
        return float(np.interp(-share, -distribution.exceeding(), EDGES))
