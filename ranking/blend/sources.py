"""Runs a login through every source of candidates, on the live data or on a replay of the past."""

import struct
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from toprecs.ranking.blend.content import Content
from toprecs.ranking.blend.login import gather, rank
from toprecs.ranking.blend.profile import read_profile
from toprecs.ranking.blend.reasons import REASONS
from toprecs.ranking.blend.timeline import Timeline
from toprecs.ranking.blend.workspace import HIT, SEEDS, workspace_for
from toprecs.state.index.build import Columns
from toprecs.state.kernels.intrinsics import boxed
from toprecs.state.kernels.jit import Array
from toprecs.topk.query import EVERYTHING, NO_ITEMS, Allowed, Query
from toprecs.topk.search import Row, Search
from toprecs.topk.workspace import RECOMMEND, VISITOR

_NEIGHBOURS = 30
_FEW = 200  # A filter that chooses no more has them all scored.
_NO_SCORES, _NO_BECAUSE = np.zeros(0), np.zeros((0, 3), np.int32)
_NONE_HIDDEN = np.zeros(SEEDS, np.bool_)
_unpack_rows = struct.Struct("d4i4x").iter_unpack


class Visit(NamedTuple):
    """Events that are not in the timeline, oldest first."""

    items: Array
    levels: Array
    times: Array


NO_VISIT = Visit(NO_ITEMS, NO_ITEMS, np.zeros(0))


class Probe(Query):
    """What probe and explore reads of a query, given directly."""

    def __init__(
        self, number: int, rows: Columns, allowed: Allowed, excluded: Array, repeats: bool = False
    ) -> None:
        self.number, self.rows, self.allowed, self.excluded = number, rows, allowed, excluded
        self.mode, self.repeats = RECOMMEND, repeats


class Sources:
    """One login at a time: `gather`, and then `best`. `ratings` has the rating for each level."""

    def __init__(
        self,
        timeline: Timeline,
        content: Content,
        search: Search,
        ratings: Array,
    ) -> None:
        self.timeline, self.content = timeline, content
        self._search, self._ratings = search, ratings
        self._because = _NO_BECAUSE
        self.reasons: dict[int, str] = {}
        self._make_room()

    def gather(
        self,
        user: int,
        visit: Visit = NO_VISIT,
        allowed: Allowed = EVERYTHING,
        excluded: Array = NO_ITEMS,
        repeats: bool = True,
        block: Array | None = None,
    ) -> None:
        """Leave the candidates and their signals in the workspace, whose box is `box`.

        With a `block` of the allowed items, the candidates are those and the neighbours' best.
        """
        timeline = self.timeline
        if len(self._work.slot_of) < len(timeline.arrays.item_hashes):
            self._make_room()
        rows, owned = read_profile(timeline.box, self.box, user, *visit)
        items, scores, self._because = NO_ITEMS, _NO_SCORES, _NO_BECAUSE
        if rows:
            latest = self._work.latest
            ratings = self._ratings.take(latest.levels[:rows])
            profile = Columns(NO_ITEMS, latest.items[:rows], ratings, latest.times[:rows])
            closed = latest.owned[:owned]
            closed = np.concatenate([closed, excluded]) if len(excluded) else closed
            found = self._search.top(Probe(VISITOR, profile, allowed, closed), _NEIGHBOURS)
            items, scores, self._because = (column.copy() for column in found)
        given, mask = NO_ITEMS, allowed.mask
        if block is not None:
            given, mask = block, np.zeros(len(timeline.arrays.item_hashes), np.bool_)
            mask[block] = True
        elif allowed.size <= _FEW and not allowed.is_open and (few := allowed.items) is not None:
            given = few[np.argsort(timeline.arrays.item_hashes[few])]
        boxes = timeline.box, self.content.box, self.box
        gather(*boxes, items, scores, given, mask, excluded, repeats)

    def best(self, weights: Array, count: int, any_hidden: bool) -> Iterable[Row]:
        """The hits, best first. Their `reasons` are then by item."""
        hidden = _NONE_HIDDEN
        if any_hidden:
            hidden = self._search.hidden(self._work.seeds["item"])
        size = rank(self.box, weights, count, self._because, hidden)
        items, reasons = self._items[:size].tolist(), self._reasons[:size].tolist()
        self.reasons = dict(zip(items, map(REASONS.__getitem__, reasons), strict=True))
        return _unpack_rows(self._hit_bytes[: size * HIT.itemsize])

    def _make_room(self) -> None:
        self._work = workspace_for(len(self.timeline.arrays.item_hashes))
        self.box, self._hit_bytes = boxed(self._work), self._work.hits.view(np.uint8).data
        self._items, self._reasons = self._work.hits["item"], self._work.hits["reason"]
