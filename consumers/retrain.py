"""Keeps the default ranker's model up to date, on a thread of its own."""

import logging
import time
from collections.abc import Callable
from threading import Event as Flag
from threading import Thread

from toprecs.consumers.engine import Engine
from toprecs.ranking.training.rounds import Abandoned, stop_signal
from toprecs.stream.blend import BLEND, FEWEST_EVENTS, Untrainable
from toprecs.stream.events import Event

_BLEND_SLACK = 3.0  # Its signals are live, so its weights age slowly.

_log = logging.getLogger("toprecs")


class Retrainer:
    """Trains once the new events reach a `share` of the model's, or have waited for `patience`.

    It rests `rest` times as long as it trained, so that ingest and logins keep most of the machine.
    The blend's weights go to `publish`, and nothing is trained until `is_ready`.
    """

    def __init__(
        self,
        engine: Engine,
        publish: Callable[[list[Event]], None] | None = None,
        is_ready: Callable[[], bool] = lambda: True,
        *,
        share: float = 0.05,
        patience: float = 600.0,
        rest: float = 4.0,
        interval: float = 1.0,
    ) -> None:
        self._engine, self._publish, self._is_ready = engine, publish, is_ready
        self._name = engine.rankers.default
        slack = _BLEND_SLACK if self._name == BLEND else 1.0
        self._share, self._patience = share * slack, patience * slack
        self._rest, self._interval = rest, interval
        self._stopping = Flag()
        self._thread = Thread(target=self._run, name="toprecs-retrain", daemon=True)
        self.trainings = self.failures = 0

    def start(self) -> None:
        if self._name:
            self._thread.start()

    def stop(self) -> None:
        """A training under way ends at its next round, and leaves the old model."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        stop_signal.set(self._stopping)
        engine, name = self._engine, str(self._name)
        learned, blend = self._learned(), engine.blend
        # Events are counted from opening. What came between training and then shows in the size.
        seen = engine.events - abs(self._size() - learned)
        pause, last = 0.0, time.monotonic()
        while not self._stopping.wait(pause):
            pause, events, now = self._interval, engine.events, time.monotonic()
            if name == BLEND and engine.blend is not blend:  # From here, or from another instance.
                learned, blend = self._learned(), engine.blend
                seen = events - abs(self._size() - learned)
                engine.rankers.warm_up()
            due = events - seen >= self._share * learned or now - last >= self._patience
            if not (events > seen and due and self._is_ready()):
                continue
            if (size := self._size()) >= (FEWEST_EVENTS if name == BLEND else 1):
                if self._train(name):
                    seen, learned = events, size
                else:
                    pause *= min(2**self.failures, 300)
                last = time.monotonic()
                pause += self._rest * (last - now)

    def _learned(self) -> int:
        """What `_size` was when the model in use was trained."""
        if self._name == BLEND:
            return blend.check.events if (blend := self._engine.blend) else 0
        model = self._engine.rankers.current(str(self._name))
        return model.trained_on if model else 0

    def _size(self) -> int:
        if self._name == BLEND:
            return self._engine.admin.standing_events()
        return self._engine.admin.status().ratings

    def _train(self, name: str) -> bool:
        started = time.monotonic()
        try:
            if name == BLEND:
                _log.info("the blend: %s", self._engine.train_blend(self._publish).new)
            else:
                self._engine.rankers.retrain(name)
        except Abandoned:
            return False
        except Untrainable as reason:
            _log.info("%s", reason)
            return True
        except Exception:
            self.failures += 1
            _log.exception("training `%s` failed; logins are answered as before", name)
            return False
        self.trainings += 1
        _log.info("trained `%s` in %.1f s", name, time.monotonic() - started)
        return True
