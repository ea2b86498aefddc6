"""One model on the live state: from a login's query to its list."""

from collections.abc import Iterable, Mapping
from weakref import ref

import numpy as np

from toprecs.ranking.data import Profile
from toprecs.ranking.model import Model
from toprecs.ranking.models.item_model import ItemModel
from toprecs.state.kernels.jit import Array, kernel
from toprecs.state.state import State
from toprecs.stream.logins import MAX_K
from toprecs.topk.query import NO_ITEMS, Query
from toprecs.topk.search import Found, Row, Search


class Served:
    """Candidates are ordered a block at a time, so that a later page agrees with an earlier one."""

    def __init__(self, name: str, model: Model, state: State, search: Search) -> None:
        self.name, self.model, self._state, self._search = name, model, state, search
        self._block = model.options.candidates
        self.numbering = ref(items := state.items)
        # The model's number for each of the state's items; the last -1 stands for all newer ones.
        numbers = [model.item_index.get(name, -1) for name in items.names[:]]
        self._numbers = np.array([*numbers, -1], np.int32)
        # Compile now, and not under the lock at the first login.
        first = np.zeros(1, np.int32)
        profile = model.profile(first, np.full(1, float(model.scale[1])), np.zeros(1), "")
        _order(np.asarray(model.score(profile, first), np.float64), 1, 1)
        if model.predicts_ratings:
            model.predict(profile, first)

    def profile(self, query: Query) -> Profile:
        """The live profile. What the model learned about a forgotten user is not used for them."""
        state, user = self._state, query.owner
        trusted = state.dataset.trust.trusted(user) if user else None
        if user and state.dataset.tombstones.of(user):
            user = None
        items = self._numbers.take(query.items, mode="clip")
        weights = query.weights if self.model.follows_trends else None
        return self.model.profile(items, query.ratings, query.times, user, trusted, weights)

    def retrieve(self, query: Query, count: int) -> Found:
        """Probe and explore's best, in whole blocks."""
        return self._search.top(query, self._depth(count))

    def reasons(self, candidates: object) -> Mapping[int, str]:
        return {}

    def rank(self, query: Query, found: Found, count: int) -> Iterable[Row]:
        numbers, profile = self._numbers.take(found.items, mode="clip"), self.profile(query)
        scores = np.empty(len(numbers))
        for start in range(0, len(numbers), self._block):
            block = slice(start, start + self._block)
            scores[block] = self._scores(profile, numbers[block])
        order, scores = _order(self._trended(scores, found.items), self._block, count)
        return Found(found.items[order], scores, found.because.take(order, axis=0)).rows()

    def _scores(self, profile: Profile, numbers: Array) -> Array:
        """NaN for the items that the model lacks."""
        if -1 not in numbers.tolist():
            return self.model.score(profile, numbers)
        scores, known = np.full(len(numbers), np.nan), numbers >= 0
        if known.any():
            scores[known] = self.model.score(profile, numbers[known])
        return scores

    def _depth(self, count: int) -> int:
        return min(count + -count % self._block, 2 * MAX_K)

    def _trended(self, scores: Array, items: Array) -> Array:
        if self.model.follows_trends and self._state.parameters.trend:
            return self.model.boosted(scores, self._search.boosts(items))
        return scores


class ServedHead(Served):
    """An item-to-item model scores its whole head for less than a deep explore would cost.

    So it names its own candidates. Explore adds the items that it lacks, and fills a short list.
    """

    model: ItemModel

    def __init__(self, name: str, model: Model, state: State, search: Search) -> None:
        super().__init__(name, model, state, search)
        self._places = np.append(self.model.places, np.int32(-1))[self._numbers]
        # The state's number for each place in the head, or -1; the last one answers to place -1.
        self._head = np.full(self.model.head_size + 1, -1, np.int32)
        self._head[self._places[self._places >= 0]] = np.flatnonzero(self._places >= 0)
        self._absent = np.flatnonzero(self._head[:-1] < 0)
        self._checked_at, self._holds_all = -1, False
        _best(np.zeros(1, np.float32), 1)
        self.model.reasons(self.model.profile(NO_ITEMS, np.zeros(0), np.zeros(0)), NO_ITEMS)

    def retrieve(self, query: Query, count: int) -> Found:
        """The model's own best. Finding them has scored them, so they are in order."""
        profile = self.profile(query)
        items, scores = self._nominate(
            query, self.model.scan(profile, query.repeats), self._depth(count)
        )
        order, scores = _order(self._trended(scores, items), self._block, count)
        items = items[order]
        return Found(items, scores, self._reasons(profile, items))

    def rank(self, query: Query, own: Found, count: int) -> Iterable[Row]:
        if len(own.items) == count and self._holds_every_liked_item():
            return own.rows()
        explored = self._search.top(query, count)
        lacking = (self._places.take(explored.items, mode="clip") < 0).nonzero()[0]
        if len(lacking) or len(own.items) < len(explored.items):
            return _merged(own, explored, lacking, count).rows()
        return own.rows()

    def _holds_every_liked_item(self) -> bool:
        """Then explore has none to add."""
        state, memory = self._state, self._state.memory
        if self._checked_at != state.events:
            likers, head = memory.index.items["likers"], self._head[self._head >= 0]
            self._holds_all = np.count_nonzero(likers[head]) == memory.totals["liked_items"]
            self._checked_at = state.events
        return self._holds_all

    def _reasons(self, profile: Profile, items: Array) -> Array:
        """A hidden item adds to scores, and is never named."""
        if self._state.catalogue.hidden:
            rated = self._head.take(self.model.places.take(profile.items))
            profile = profile._replace(weights=profile.weights * ~self._search.hidden(rated))
        return self._head.take(self.model.reasons(profile, self._places.take(items)))

    def _nominate(self, query: Query, scores: Array, depth: int) -> tuple[Array, Array]:
        """The eligible items with the highest positive scores, best first."""
        if len(self._absent):
            scores[self._absent] = 0
        places = _best(scores, depth)
        if not self._search.eligible(query, self._head.take(places)).all():
            places = _best(scores * self._search.eligible(query, self._head[:-1]), depth)
        return self._head.take(places), scores.take(places).astype(np.float64)


def _merged(own: Found, explored: Found, lacking: Array, count: int) -> Found:
    """The model's hits and then explore's others; but those at the `lacking` places stay there."""
    size, listed = len(own.items), {*own.items.tolist(), *explored.items[lacking].tolist()}
    others = [size + n for n, item in enumerate(explored.items.tolist()) if item not in listed]
    picks = [*range(size), *others]
    for place in lacking.tolist():
        picks.insert(place, size + place)
    borrowing = explored._replace(scores=np.full(len(explored.items), own.scores.max(initial=0)))
    chosen = np.array(picks[:count])
    items, scores, because = (
        np.concatenate(pair)[chosen] for pair in zip(own, borrowing, strict=True)
    )
    return Found(items, np.minimum.accumulate(scores), because)


def _best(scores: Array, count: int) -> Array:
    """The places of the `count` highest positive scores, best first, and earliest among equals."""
    places = np.empty(count + 1, np.int64)
    return places[: _keep_best(scores, count, places)]


@kernel
def _keep_best(scores: Array, count: int, places: Array) -> int:
    size, floor = 0, 0.0
    for place in range(len(scores)):
        if scores[place] > floor:
            slot = size
            while slot and scores[places[slot - 1]] < scores[place]:
                places[slot] = places[slot - 1]
                slot -= 1
            places[slot], size = place, min(size + 1, count)
            floor = scores[places[count - 1]] if size == count else 0.0
    return size


def _order(scores: Array, block: int, count: int) -> tuple[Array, Array]:
    """The first `count` candidates once each block is sorted, and their scores.

    Ties keep explore's order. An item with no score (NaN) keeps its place, and borrows the score
    before it. No score exceeds the one before it.
    """
    count = min(count, len(scores))
    order, falling = np.empty(count, np.int64), np.empty(count)
    _sort_blocks(scores, block, order, falling)
    return order, falling


@kernel
def _sort_blocks(scores: Array, block: int, order: Array, falling: Array) -> None:
    taken, ceiling = np.zeros(len(scores), np.bool_), np.inf
    for place in range(len(order)):
        best, start = -1, place - place % block
        for slot in range(start, min(start + block, len(scores))):
            if not (taken[slot] or np.isnan(scores[slot])) and (
                best < 0 or scores[slot] > scores[best]
            ):
                best = slot
        if np.isnan(scores[place]):
            order[place] = place
            if place == 0:
                ceiling = scores[best] if best >= 0 else 0.0
        else:
            order[place], taken[best], ceiling = best, True, min(ceiling, scores[best])
        falling[place] = ceiling
