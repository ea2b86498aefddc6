"""Keeps the set ranker's model up to date, on a thread of its own."""

import logging
import time
from threading import Event, Thread

from toprecs.consumers.engine import Engine
from toprecs.ranking.training.rounds import Abandoned, stop_signal

_log = logging.getLogger("toprecs")


class Retrainer:
    """Trains once the new events reach a `share` of the model's ratings, or wait for `patience`.

    It rests `rest` times as long as it trained, so that ingest and logins keep most of the machine.
    """

    def __init__(
        self,
        engine: Engine,
        *,
        share: float = 0.05,
        patience: float = 600.0,
        rest: float = 4.0,
        interval: float = 1.0,
    ) -> None:
        self._engine = engine
        self._share, self._patience, self._rest, self._interval = share, patience, rest, interval
        self._stopping = Event()
        self._thread = Thread(target=self._run, name="toprecs-retrain", daemon=True)
        self.trainings = self.failures = 0

    def start(self) -> None:
        if self._engine.rankers.default:
            self._thread.start()

    def stop(self) -> None:
        """A training under way ends at its next epoch, and leaves the old model."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        stop_signal.set(self._stopping)
        engine, name = self._engine, str(self._engine.rankers.default)
        model = engine.rankers.current(name)
        learned = model.trained_on if model else 0
        # Events are counted from opening. What came between training and then shows in the size.
        seen = engine.events - abs(engine.admin.status().ratings - learned)
        del model
        pause, last = 0.0, time.monotonic()
        while not self._stopping.wait(pause):
            pause, events, now = self._interval, engine.events, time.monotonic()
            due = events - seen >= self._share * learned or now - last >= self._patience
            if events > seen and due and (ratings := engine.admin.status().ratings):
                if self._train(name):
                    seen, learned = events, ratings
                else:
                    pause *= min(2**self.failures, 300)
                last = time.monotonic()
                pause += self._rest * (last - now)

    def _train(self, name: str) -> bool:
        started = time.monotonic()
        try:
            self._engine.rankers.retrain(name)
        except Abandoned:
            return False
        except Exception:
            self.failures += 1
            _log.exception("training `%s` failed; logins are answered as before", name)
            return False
        self.trainings += 1
        _log.info("trained `%s` in %.1f s", name, time.monotonic() - started)
        return True
