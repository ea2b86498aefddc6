"""The blend as a ranker of the login pipeline, with its content kept live."""

import threading
from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np

from toprecs.ranking.blend.events import EVENT
from toprecs.ranking.blend.given import score_given
from toprecs.ranking.blend.live import LiveTimeline
from toprecs.ranking.blend.live_content import content_of
from toprecs.ranking.blend.network import weights_of
from toprecs.ranking.blend.profile import USUAL
from toprecs.ranking.blend.sources import NO_VISIT, Sources, Visit, can_probe
from toprecs.ranking.blend.timeline import Timeline
from toprecs.ranking.blend.workspace import SCANNED
from toprecs.state.history.history import Occurrences
from toprecs.state.index.levels import liked_levels
from toprecs.state.kernels.jit import Array
from toprecs.state.state import State
from toprecs.stream.blend import BLEND, weights_for
from toprecs.stream.events import Blend
from toprecs.topk.query import EVERYTHING, Allowed, Query
from toprecs.topk.scored import Scored
from toprecs.topk.search import Row, Search
from toprecs.topk.workspace import VISITOR

_REMEMBERED_CRAWLERS = 16


class Blender:
    """Every method is called under the state's lock."""

    name = BLEND

    def __init__(self, state: State, search: Search, timeline: LiveTimeline) -> None:
        self._state, self._search, self._timeline = state, search, timeline
        self._threads: tuple[object, threading.local] = None, threading.local()
        self._event: Blend | None = None
        self._weights: list[Array | None] = [None, None]
        self._crawlers: dict[int, tuple[object, Visit, list[Array]]] = {}
        state.listeners.append(self._follow)

    def retrieve(self, query: Query, count: int, block: Array | None = None) -> Sources:
        """The candidates do not depend on `count`, so pages agree. They are ranked at once."""
        state, login, sources = self._state, query.login, self._live()
        user, allowed, excluded, visit = query.account, query.allowed, query.left_out, NO_VISIT
        if len(items := query.visit.item):
            if are_rated := isinstance(login.profile, dict):
                visit = self._rated(query, sources.timeline)
            else:
                visit = Visit(items, np.full(len(items), USUAL, np.int32), query.visit.time)
            if are_rated or (len(items) > SCANNED and not query.repeats):
                excluded = np.concatenate([excluded, items])
        if state.history.is_crawler(user):
            visit, allowed = self._as_visitor(query, visit)
            user = VISITOR
        weights = self._weights_for(query)
        sources.gather(user, visit, allowed, excluded, query.repeats, block, weights, count)
        return sources

    def rank(self, query: Query, candidates: Sources, count: int) -> Iterable[Row]:
        return candidates.hits()

    def reasons(self, candidates: Sources) -> Mapping[int, str]:
        return candidates.reasons()

    def score_all(self, query: Query) -> Scored:
        """A ranker of every item in the login's `include`, however many.

        Its signals are those of a login with no filter, so an item's rivals do not change them.
        """
        given, unfiltered = query.allowed.items, query.narrowed(EVERYTHING)
        assert given is not None
        if self._state.history.is_crawler(query.account):  # The timeline knows none of its own.
            given = given[self._as_visitor(unfiltered, NO_VISIT)[1].mask[given]]
        gather = partial(self.retrieve, unfiltered, 0)
        scores = score_given(gather, self._weights_for(query), given)
        return Scored(BLEND, self._search, *scores)

    def warm_up(self) -> None:
        """Build the timeline, and run each kernel that a login or an event can need."""
        sources = self._live()
        sources.timeline.apply(np.zeros(0, EVENT))
        sources.gather(VISITOR)

    def _rated(self, query: Query, timeline: Timeline) -> Visit:
        """A profile's ratings have no order, so the best liked counts as the latest.

        Training never sees a low rating in a history, unless it overrules an earlier event.
        """
        _, items, ratings, times = query.visit
        levels, user = liked_levels(ratings, self._state.scale), query.account
        counts = levels > 0
        if user != VISITOR:
            counts[~counts] = [timeline.has(user, item) for item in items[~counts].tolist()]
        order = np.lexsort((timeline.arrays.item_hashes[items], levels))
        kept = order[counts[order]]
        return Visit(items[kept], levels[kept], times[kept])

    def _weights_for(self, query: Query) -> Array:
        if (event := self._state.dataset.blend) is not self._event:
            self._weights = [weights_of(weights_for(event, kind)) for kind in (False, True)]
            self._event = event
        weights = self._weights[query.repeats]
        assert weights is not None
        return weights

    def _live(self) -> Sources:
        """This thread's."""
        live, (made_for, threads) = (self._timeline.get(), content_of(self._state)), self._threads
        if live != made_for:  # All start afresh, so that no idle thread keeps the old ones alive.
            self._threads = live, (threads := threading.local())
        sources: Sources | None = getattr(threads, "sources", None)
        if sources is None:
            ratings = self._state.history.ratings_by_level
            threads.sources = sources = Sources(*live, self._search, ratings)
        sources.probes = can_probe(self._state.memory)
        return sources

    def _follow(self, changes: Occurrences | None) -> None:
        if changes is None or self._timeline.built is None:
            self._threads, self._crawlers = (None, threading.local()), {}

    def _as_visitor(self, query: Query, visit: Visit) -> tuple[Visit, Allowed]:
        """A crawler is not in the timeline. Its long profile is read once for each change."""
        state, history, user = self._state, self._state.history, query.account
        size = len(state.memory.index.items) + 1
        version = (
            history.epoch,
            history.counts["removed"],
            history.table.accounts[user].item(),
            size,
        )
        known = self._crawlers.get(user)
        if known is None or known[0] != version:
            if len(self._crawlers) >= _REMEMBERED_CRAWLERS:
                self._crawlers.clear()
            _, items, ratings, times = history.profile(user)
            latest = np.lexsort((self._live().timeline.arrays.item_hashes[items], times))[-SCANNED:]
            masks = [np.ones(size, np.bool_), np.ones(size, np.bool_)]
            masks[False][items] = masks[True][history.judged_by(user)] = False
            liking = liked_levels(ratings[latest], state.scale)
            known = version, Visit(items[latest], liking, times[latest]), masks
            self._crawlers[user] = known
        _, stored, masks = known
        mask, few = masks[query.repeats], query.allowed.items
        if few is not None:
            mask, few = mask & query.allowed.mask, few[mask[few]]
        return Visit(*map(np.concatenate, zip(stored, visit, strict=True))), Allowed(mask, few)
