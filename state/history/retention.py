"""Finds the facts that have grown too old, without reading them all for every batch."""

import math

import numpy as np

from toprecs.state.history.history import NO_FACTS, History
from toprecs.state.kernels.jit import Array

_LOOKAHEAD = 3600.0  # seconds of events that one pass over the table lines up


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
        if (
            horizon > self._until
            or self._epoch != history.epoch
            or history.times(slice(seen, None)).min(initial=math.inf) < self._until
        ):
            self._until, self._epoch = horizon + _LOOKAHEAD, history.epoch
            times = history.times(slice(None))
            numbers = np.flatnonzero(times < self._until)
            self._numbers = numbers[np.argsort(times[numbers])]
            self._times = times[self._numbers]
        count = int(self._times.searchsorted(horizon))
        expired, self._numbers = self._numbers[:count], self._numbers[count:]
        self._times = self._times[count:]
        return expired
