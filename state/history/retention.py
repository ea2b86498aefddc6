"""Finds the facts that have grown too old, without reading them all for every batch."""

import math
from contextlib import nullcontext

import numpy as np

from toprecs.state.history.history import NO_FACTS, History
from toprecs.state.kernels.jit import Array
from toprecs.state.lock import aside

_LOOKAHEAD = 3600.0  # seconds of events that one pass over the table lines up
_MANY = 2**16  # facts


class Expiry:
    def __init__(self, history: History) -> None:
        self._history = history
        self._numbers: Array = NO_FACTS
        self._times: Array = np.zeros(0)
        self._until, self._seen, self._epoch = -math.inf, 0, history.epoch

    def before(self, horizon: float) -> Array:
        """The facts older than `horizon` that no earlier call has given."""
        history, seen = self._history, self._seen
        self._seen = len(history.facts)
        if horizon > self._until or self._epoch != history.epoch:
            self._until, self._epoch = horizon + _LOOKAHEAD, history.epoch
            self._numbers, seen = NO_FACTS, 0
        with aside() if self._seen - seen > _MANY else nullcontext():
            late = seen + np.flatnonzero(history.times(slice(seen, None)) < self._until)
            if len(late) or not seen:
                numbers = np.concatenate([self._numbers, late])
                self._numbers = numbers[np.argsort(history.times(numbers), kind="stable")]
                self._times = history.times(self._numbers)
        count = int(self._times.searchsorted(horizon))
        expired, self._numbers = self._numbers[:count], self._numbers[count:]
        self._times = self._times[count:]
        return expired
