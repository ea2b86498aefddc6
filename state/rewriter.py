"""Replaces the log by a snapshot: to keep it short, and to erase what is forgotten or expired."""

import logging
import math

from toprecs.state.kernels.growth import give_back
from toprecs.state.parameters import DAY
from toprecs.state.state import State
from toprecs.state.store.codec import Batch
from toprecs.stream.errors import StoreError

_FEWEST_BATCHES, _FEWEST_ROWS = 1000, 10**5  # for which a rewrite pays

_log = logging.getLogger("toprecs")


class Rewriter:
    """Reads and writes go on while it works."""

    def __init__(self, state: State) -> None:
        self._state, self._store = state, state.store
        self._retry_at = 0  # the number of a batch

    def purge(self) -> None:
        """Erase from the store's files all that is forgotten, superseded or expired."""
        state = self._state
        with state.numbering:
            with state.writing():
                expired, state.dataset.oldest_expired = state.dataset.oldest_expired, math.inf
            try:
                self._rewrite()
                self._store.scrub(state.writing)
            except StoreError:
                with state.writing():
                    state.dataset.oldest_expired = min(expired, state.dataset.oldest_expired)
                raise

    def mark_purged(self, asked: tuple[float, float] | None, began: float) -> None:
        """Note that a purge has met the requests that were `asked` when it `began`."""
        with self._state.writing():
            if asked and (now := self._store.meta.requests):
                self._store.append(Batch(), requests=None if now == asked else (began, now[1]))

    def tidy(self, patience: float = DAY) -> None:
        """Keep the log, and so the time to open it, in proportion to what it holds.

        Expired events may stay on disk for `patience` seconds, so that rewrites are rare.
        """
        state, meta = self._state, self._store.meta
        dataset = vars(state).get("dataset")  # None while another thread builds memory anew.
        if dataset is None or meta.end < self._retry_at:
            return
        batches, horizon = meta.end - meta.first, state.horizon
        is_overdue = horizon is not None and dataset.oldest_expired < horizon - patience
        is_long = (
            batches > _FEWEST_BATCHES and batches > _FEWEST_BATCHES + len(dataset) // 200
        ) or (meta.rows > _FEWEST_ROWS and meta.rows > _FEWEST_ROWS + 2 * len(dataset))
        if not ((is_overdue or is_long) and state.numbering.acquire(blocking=False)):
            return
        try:
            (self.purge if is_overdue else self._rewrite)()
        except StoreError as error:  # The write itself is durable, so its caller is not told.
            _log.warning("the log could not be rewritten, and grows for now: %s", error)
            self._retry_at = meta.end + max(batches, _FEWEST_BATCHES)
        finally:
            state.numbering.release()

    def _rewrite(self) -> None:
        with self._state.writing():
            snapshot, moment = self._state.dataset.snapshot(), self._store.meta
        self._store.rewrite(snapshot, moment, self._state.writing)
        give_back()
