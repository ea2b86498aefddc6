"""The threshold distribution: how the similarities in the lists that logins read are spread."""

import numpy as np

from toprecs.state.index.arrays import EDGES, Index
from toprecs.state.kernels.jit import Array

_SAMPLED_ROWS = 48


class Distribution:
    """A histogram over a sample of rows, taken again once the data has changed by a fiftieth.

    Rows are sampled by popularity, as profiles hold them. Under `rating` a similarity is
    relative to its candidate's typical one, which counts as 0.2: thresholds are in that unit.
    """

    def __init__(self) -> None:
        self.shares: Array = np.zeros(len(EDGES) - 1)
        self._patience = 0  # changes that may still come before the next sample

    def note(self, index: Index, changes: int) -> None:
        self._patience -= changes
        if self._patience <= 0:
            self._estimate(index)

    def _estimate(self, index: Index) -> None:
        head, size = index.head, int(index.totals["members"][0])
        members = head.members[:size]
        popularity = np.cumsum(index.items["likers"][members])
        if size < 2 or not popularity[-1]:
            return
        quantiles = (np.arange(_SAMPLED_ROWS) + 0.5) / _SAMPLED_ROWS
        slots = np.searchsorted(popularity, quantiles * popularity[-1])
        similarities = head.pair_values[slots, :size].astype(np.float32)
        if index.rules.pearson:
            similarities *= head.slot_norms[:size]
        else:
            norms = index.items["norm"][members].astype(np.float32)
            similarities *= norms * norms[slots, None]
        bins = len(self.shares)
        places = np.minimum(np.ceil(similarities * bins), bins).astype(np.intp)
        self.shares = np.bincount(places.ravel(), minlength=bins + 1)[1:] / places.size
        index.exceeding[:-1] = np.cumsum(self.shares[::-1])[::-1]
        if self.shares.any():
            self._patience = max(int(index.totals["ratings"][0]) // 50, 100)
