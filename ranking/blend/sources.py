"""Runs a login through every source of candidates, on the live data or on a replay of the past."""

import struct
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from toprecs.ranking.blend.content import Content
from toprecs.ranking.blend.login import begin, gather
from toprecs.ranking.blend.reasons import REASONS
from toprecs.ranking.blend.timeline import Timeline
from toprecs.ranking.blend.workspace import FROM_NEIGHBOURS, HIT, workspace_for
from toprecs.state.index.live import Memory
from toprecs.state.kernels.intrinsics import boxed
from toprecs.state.kernels.jit import Array
from toprecs.topk.query import EVERYTHING, NO_ITEMS, Allowed
from toprecs.topk.search import IndexSearch, Row

_FEW = 200  # A filter that chooses no more has them all scored.
_FEW_RATINGS, _FEW_ITEMS = 2_000_000, 11_000  # With more ratings, the head has so many slots.
NO_WEIGHTS = np.zeros((0, 0), np.float32)
_unpack_rows = struct.Struct("d4i4x").iter_unpack


class Visit(NamedTuple):
    """Events that are not in the timeline, oldest first."""

    items: Array
    levels: Array
    times: Array


NO_VISIT = Visit(NO_ITEMS, NO_ITEMS, np.zeros(0))


def can_probe(memory: Memory) -> bool:
    """Whether the store is so small, or has so few items, that probe and explore's work is bounded.

    Elsewhere it grows with the tail's raters. Instances must agree, so only the facts decide.
    """
    totals = memory.totals
    return bool(totals["ratings"] <= _FEW_RATINGS or totals["liked_items"] <= _FEW_ITEMS)


class Sources:
    """One thread's logins, one at a time. `ratings` has the rating for each level."""

    def __init__(
        self, timeline: Timeline, content: Content, search: IndexSearch, ratings: Array
    ) -> None:
        self.timeline, self.content = timeline, content
        self._search, self._ratings = search, ratings
        self.probes = True
        """Whether probe and explore is one of the sources."""
        self._size = 0
        self._make_room()

    def gather(
        self,
        user: int,
        visit: Visit = NO_VISIT,
        allowed: Allowed = EVERYTHING,
        excluded: Array = NO_ITEMS,
        repeats: bool = True,
        block: Array | None = None,
        weights: Array = NO_WEIGHTS,
        count: int = 0,
    ) -> None:
        """Leave the candidates and their signals in the workspace, whose box is `box`.

        With a `block` of the allowed items, the candidates are those and the neighbours' best.
        With `weights`, the best `count` become the hits.
        """
        timeline, content, search = self.timeline, self.content, self._search.workspace_box()
        items, terms = len(timeline.arrays.item_hashes), len(content.arrays.terms)
        if len(self._work.slot_of) < items or len(self._work.marks) < terms:
            self._make_room()
        rows, owned = begin(timeline.box, self.box, search, user, *visit, self._ratings)
        found = 0
        if rows and self.probes:
            closed = self._work.own_items[:owned]
            closed = np.concatenate([closed, excluded]) if len(excluded) else closed
            found = self._search.top_for_visitor(allowed, closed, FROM_NEIGHBOURS)
        given, mask = NO_ITEMS, allowed.mask
        if block is not None:
            given, mask = block, np.zeros(items, np.bool_)
            mask[block] = True
        elif allowed.size <= _FEW and not allowed.is_open and (few := allowed.items) is not None:
            given = few[np.argsort(timeline.arrays.item_hashes[few])]
        boxes = timeline.box, content.box, self.box, search
        self._size = gather(*boxes, found, given, mask, excluded, repeats, weights, count)

    def hits(self) -> Iterable[Row]:
        """Best first."""
        return _unpack_rows(self._hit_bytes[: self._size * HIT.itemsize])

    def reasons(self) -> dict[int, str]:
        """The hits', by item."""
        items, reasons = self._items[: self._size].tolist(), self._reasons[: self._size].tolist()
        return dict(zip(items, map(REASONS.__getitem__, reasons), strict=True))

    def _make_room(self) -> None:
        work = workspace_for(len(self.timeline.arrays.item_hashes), len(self.content.arrays.terms))
        self.box, self._hit_bytes = boxed(work), work.hits.view(np.uint8).data
        self._items, self._reasons, self._work = work.hits["item"], work.hits["reason"], work
