"""The blend as a ranker of the login pipeline, with its content kept live."""

from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np

from toprecs.ranking.blend.given import score_given
from toprecs.ranking.blend.live import LiveTimeline
from toprecs.ranking.blend.live_content import content_of
from toprecs.ranking.blend.network import SHAPE, weights_of
from toprecs.ranking.blend.profile import USUAL
from toprecs.ranking.blend.sources import NO_VISIT, Sources, Visit
from toprecs.ranking.blend.timeline import EVENT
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
        self._sources: Sources | None = None
        self._event: Blend | None = None
        self._weights: list[Array | None] = [None, None]
        self._crawlers: dict[int, tuple[object, Visit, list[Array]]] = {}
        state.listeners.append(self._follow)

    def retrieve(self, query: Query, count: int, block: Array | None = None) -> Sources:
        """The candidates do not depend on `count`, so pages agree."""
        state, login, sources = self._state, query.login, self._live()
        user, allowed, excluded, visit = query.account, query.allowed, query.left_out, NO_VISIT
        if len(items := query.visit.item):
            if are_rated := isinstance(login.profile, dict):
                liking = liked_levels(query.visit.rating, state.scale)
            else:
                liking = np.full(len(items), USUAL, np.int32)
            visit = Visit(items, liking, query.visit.time)
            if are_rated or (len(items) > SCANNED and not query.repeats):
                excluded = np.concatenate([excluded, items])
        if state.history.is_crawler(user):
            visit, allowed = self._as_visitor(query, visit)
            user = VISITOR
        sources.gather(user, visit, allowed, excluded, query.repeats, block)
        return sources

    def rank(self, query: Query, candidates: Sources, count: int) -> Iterable[Row]:
        weights = self._weights_for(query)
        return candidates.best(weights, count, bool(self._state.catalogue.hidden))

    def reasons(self, candidates: Sources) -> Mapping[int, str]:
        return candidates.reasons

    def score_all(self, query: Query) -> Scored:
        """A ranker of every item in the login's `include`, however many.

        Its signals are those of a login with no filter, so an item's rivals do not change them.
        """
        given, unfiltered = query.allowed.items, query.narrowed(EVERYTHING)
        assert given is not None
        if self._state.history.is_crawler(query.account):  # The timeline knows none of its own.
            given = given[self._as_visitor(unfiltered, NO_VISIT)[1].mask[given]]
        gather, any_hidden = partial(self.retrieve, unfiltered, 0), self._state.catalogue.hidden
        scores = score_given(gather, self._weights_for(query), given, bool(any_hidden))
        return Scored(BLEND, self._search, *scores)

    def warm_up(self) -> None:
        """Build the timeline, and run each kernel that a login or an event can need."""
        sources = self._live()
        sources.timeline.apply(np.zeros(0, EVENT))
        sources.gather(VISITOR)
        sources.best(np.zeros(SHAPE, np.float32), 1, any_hidden=False)

    def _weights_for(self, query: Query) -> Array:
        if (event := self._state.dataset.blend) is not self._event:
            self._weights = [weights_of(weights_for(event, kind)) for kind in (False, True)]
            self._event = event
        weights = self._weights[query.repeats]
        assert weights is not None
        return weights

    def _live(self) -> Sources:
        state, sources = self._state, self._sources
        if sources is None:
            timeline, ratings = self._timeline.get(), state.history.ratings_by_level
            sources = Sources(timeline, content_of(state), self._search, ratings)
            self._sources = sources
        return sources

    def _follow(self, changes: Occurrences | None) -> None:
        """The timeline has had these changes already, or has been dropped."""
        sources, self._sources, state = self._sources, None, self._state
        if changes is None:
            self._crawlers.clear()
        elif sources and sources.timeline is self._timeline.built:
            sources.content = content_of(state)
            self._sources = sources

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
        if user not in self._crawlers or self._crawlers[user][0] != version:
            if len(self._crawlers) >= _REMEMBERED_CRAWLERS:
                self._crawlers.clear()
            _, items, ratings, times = history.profile(user)
            latest = np.lexsort((self._live().timeline.arrays.item_hashes[items], times))[-SCANNED:]
            masks = [np.ones(size, np.bool_), np.ones(size, np.bool_)]
            masks[False][items] = masks[True][history.judged_by(user)] = False
            liking = liked_levels(ratings[latest], state.scale)
            self._crawlers[user] = version, Visit(items[latest], liking, times[latest]), masks
        _, stored, masks = self._crawlers[user]
        mask, few = masks[query.repeats], query.allowed.items
        if few is not None:
            mask, few = mask & query.allowed.mask, few[mask[few]]
        return Visit(*map(np.concatenate, zip(stored, visit, strict=True))), Allowed(mask, few)
