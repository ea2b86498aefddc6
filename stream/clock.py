"""The times at which events arrive, which date the undated ones and break ties between others."""

from toprecs.stream.events import CLOCK_SKEW

TICK = 1e-6
RECORD_SKEW = 2.0
"""Seconds. Records of one batch share a timestamp, and their events take a tick each."""


class Clock:
    """Turns a real clock's readings into times that rise with every event, and so keep order.

    It runs on from its last time while a reading lags that by at most `patience` seconds. A
    reading further back shows that the last time was wrong, and is taken as it is.
    """

    def __init__(self, last: float = 0.0, patience: float = CLOCK_SKEW) -> None:
        self.last, self._patience = last, patience

    def arrivals(self, reading: float, count: int) -> list[float]:
        """The times of `count` events that arrive together."""
        first = self.last + TICK if 0 <= self.last - reading <= self._patience else reading
        times = [first] if count == 1 else [first + TICK * place for place in range(count)]
        if times:
            self.last = times[-1]
        return times
