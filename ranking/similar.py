"""Items like an item: by who likes both, and by their tags and titles.

    score = (s * (1 - reach)² + guess * c² * few) * (1 + 3 c)

`s` is the index's similarity and `c` the content's cosine. `reach` is the share of all users who
like the candidate: a blockbuster shares likers with everything. `few` falls from 1 as the less
liked of the two gains likers, so content stands in only until they have events enough.
"""

from collections.abc import Iterator
from heapq import nlargest
from operator import itemgetter

import numpy as np
from numba import int32, int64

from toprecs.ranking.blend.content import Terms
from toprecs.ranking.blend.likeness import rarest_term, term_count
from toprecs.ranking.blend.live_content import content_of
from toprecs.state.index.arrays import Index
from toprecs.state.index.similarity import rounded
from toprecs.state.kernels.intrinsics import Box, prefetch
from toprecs.state.kernels.jit import Array, inline_step, kernel, step
from toprecs.state.state import State
from toprecs.stream.logins import MAX_K, Login
from toprecs.topk.hits import offer, sort_hits
from toprecs.topk.login import is_open, set_closed
from toprecs.topk.query import EVERYTHING, NO_ITEMS, Query
from toprecs.topk.search import Row, Search
from toprecs.topk.workspace import Workspace

_SPARE_USERS = 50  # Among a handful of users, nothing is a blockbuster.
_CONTENT = 3.0
_FEW_LIKERS = 5.0
_GUESS, _GUESS_WHEN_NEW = 0.5, 2.0  # times the similarity of the item's nearest neighbour
_USUAL_NEAREST = 0.1  # stands in for that, where there is none
_LEAST_COSINE = 0.1  # Content that shares less only fills a list.

_BLOCK = 64  # neighbours that are scored at first. Pages agree, since k plays no part.
_SCORED, _READ = 600, 30_000  # of the items that share a term, for a first block
_SEEDS = 5
_AHEAD = 16
_NO_SCORES = np.zeros(0)


class Similar:
    """Every method is called under the state's lock."""

    def __init__(self, state: State, search: Search) -> None:
        self._state, self._search = state, search

    def like_item(self, query: Query, count: int, algorithm: str) -> tuple[list[Row], set[int]]:
        """The best for a login's `item`, and those candidates that share a liker with it."""
        rows: list[Row] = []
        neighbours: set[int] = set()
        if not len(query.visit.item):
            return rows, neighbours
        item, block, ceiling = int(query.visit.item[0]), _BLOCK, np.inf
        query = query.narrowed(query.allowed, query.visit.item)
        least = _LEAST_COSINE if query.login.fill is False else 0.0
        # What content is worth must not depend on the filters, or they would reorder the list.
        nearest = None if _is_plain(query) else self._nearest(query, 1)[1]
        while True:
            items, scores = (a.copy() for a in self._search.top(query, block, algorithm)[:2])
            nearest = scores if nearest is None else nearest
            neighbours.update(items.tolist())
            wanted = min(block, count - len(rows))
            unit = float(nearest[0]) if len(nearest) else _USUAL_NEAREST
            found = self._scored(query, item, wanted, items, scores, unit, least, block, False)
            rows += [(min(row[0], ceiling), *row[1:]) for row in found] if rows else found
            if len(rows) == count or len(found) < wanted:
                return rows, neighbours
            query = query.narrowed(query.allowed, np.array([row[1] for row in found], np.int32))
            block, ceiling = min(4 * block, MAX_K), rows[-1][0]

    def related(self, query: Query, count: int) -> Iterator[Row]:
        """What is liked with the items that are most like a login's `item`."""
        state = self._state
        seeds = self._nearest(query, _SEEDS)[0].tolist()
        if not seeds and len(query.visit.item):
            unfiltered = Query(state, Login(item=query.login.item), EVERYTHING)
            seeds = [row[1] for row in self.like_item(unfiltered, _SEEDS, "two-phase")[0]]
        profile = {state.items.names[seed]: state.rules.scale[1] for seed in seeds}
        onward = Query(state, Login(profile=profile, repeats=False), query.allowed)
        closed = np.concatenate([query.excluded, query.visit.item])
        yield from self._search.top(onward.narrowed(query.allowed, closed), count).rows()

    def new_for(self, query: Query, count: int) -> list[Row]:
        """The items with no events that are most like the latest that the login's user liked."""
        seeds = self._latest_liked(query) if query.login.item is None else query.visit.item.tolist()
        query, rows = query.narrowed(query.allowed, query.visit.item), []
        for seed in seeds:
            task = NO_ITEMS, _NO_SCORES, _USUAL_NEAREST, _LEAST_COSINE, _BLOCK, True
            rows += self._scored(query, seed, count, *task)
        best: dict[int, Row] = {}
        for row in sorted(rows, key=itemgetter(0), reverse=True):
            best.setdefault(row[1], row)
        return list(best.values())[:count]

    def warm_up(self) -> None:
        query = Query(self._state, Login(profile={}), EVERYTHING)
        self._scored(query, -1, 1, NO_ITEMS, _NO_SCORES, 0.0, 0.0, _BLOCK, False)

    def _latest_liked(self, query: Query) -> list[int]:
        """Likes at one time go by id, since their numbers depend on the order of arrival."""
        liked, names = query.weights > 0, self._state.items.names
        items, times = query.items[liked], query.times[liked]
        first = times.searchsorted(times[-_SEEDS:].min(initial=np.inf))
        latest = zip(times[first:].tolist(), items[first:].tolist(), strict=True)
        return [item for _, item in nlargest(_SEEDS, latest, lambda row: (row[0], names[row[1]]))]

    def _nearest(self, query: Query, count: int) -> tuple[Array, Array]:
        """The item's nearest neighbours, whatever the login's filters."""
        query = query.narrowed(EVERYTHING)
        query.excluded = NO_ITEMS
        found = self._search.top(query, count)
        return found.items.copy(), found.scores.copy()

    def _scored(
        self, query: Query, item: int, count: int, neighbours: Array, similarities: Array,
        unit: float, least: float, block: int, only_new: bool,
    ) -> list[Row]:  # fmt: skip
        allowed, content = query.allowed, content_of(self._state)
        given = allowed.items if allowed.size <= _SCORED else NO_ITEMS
        seen = np.empty(len(neighbours) + _SCORED * block // _BLOCK, np.int32)
        task = content.box, item, neighbours, similarities, given, unit, least, only_new
        users = int(self._state.history.table.sizes.sum())
        found = self._search.run(_score_alike, query, count, *task, users, seen)
        reason = -1 if item in self._state.catalogue.hidden else item
        scores, items = found.scores.tolist(), found.items.tolist()
        return [(score, other, reason, -1, -1) for score, other in zip(scores, items, strict=True)]


def _is_plain(query: Query) -> bool:
    return not len(query.allowed.mask) and len(query.excluded) == 1


@kernel
def _score_alike(
    index_box: Box, work_box: Box, user: int, allowed: Array, excluded: Array, repeats: bool,
    k: int, content_box: Box, item: int, neighbours: Array, similarities: Array, given: Array,
    unit: float, least: float, only_new: bool, users: int, seen: Array,
) -> int:  # fmt: skip
    """The top k of the neighbours and the `given`, or else of those that share the rarest terms."""
    index, work, content = index_box.value, work_box.value, content_box.value
    work.hits.state[0].k, work.hits.state[0].size = k, 0
    if item < 0:
        return 0
    set_closed(index, work, user, repeats, excluded, True)
    size = 0
    for other in neighbours:
        size = _admit(index, work, allowed, other, False, seen, size)
    for other in given if term_count(content, item) else given[:0]:
        size = _admit(index, work, allowed, other, only_new, seen, size)
    done, left = 0, 0 if len(given) else _READ * len(seen) // _SCORED
    for _ in range(term_count(content, item)):
        place = rarest_term(content, item, done)
        done |= 1 << place
        span = content.holders.spans[content.of_item[item].terms[place]]
        cells = content.holders.cells[span.start : span.start + min(span.length, left)]
        for at in range(len(cells)):
            if size == len(seen):
                break
            if only_new:
                prefetch(index.raters.spans, cells[min(at + _AHEAD, len(cells) - 1)].id)
            size = _admit(index, work, allowed, int32(cells[at].id), only_new, seen, size)
        left = max(left - span.length, 0)

    likers = index.items[item].likers
    guess = unit * (_GUESS + _GUESS_WHEN_NEW * _FEW_LIKERS / (_FEW_LIKERS + likers))
    tags, words, marks = _summary(content, item)
    for at in range(size):
        other, score, soon = seen[at], 0.0, seen[min(at + _AHEAD, size - 1)]
        prefetch(content.of_item, soon)
        prefetch(index.items, soon)
        work.candidates.closed[other] = False
        cosine, own = _cosine(content, item, tags, words, marks, other), index.items[other].likers
        if at < len(neighbours):
            reach = 0.0 if index.rules.pearson else own / (users + _SPARE_USERS)
            score = similarities[at] * (1 - reach) ** 2
        if score or cosine > least:
            score += guess * cosine**2 * _FEW_LIKERS / (_FEW_LIKERS + min(likers, own))
            offer(index, work, other, rounded(score * (1 + _CONTENT * cosine)), 0)
    set_closed(index, work, user, repeats, excluded, False)
    sort_hits(index.spellings, work.hits)
    return int(work.hits.state[0].size)


@inline_step
def _admit(
    index: Index, work: Workspace, allowed: Array, item: int, only_new: bool, seen: Array, size: int
) -> int:
    """Add a candidate to those `seen`, and close it so that it is added once."""
    if not (only_new and index.raters.spans[item].length) and is_open(work, allowed, item):
        work.candidates.closed[item], seen[size] = True, item
        size += 1
    return size


@step
def _summary(content: Terms, item: int) -> tuple[float, float, int]:
    """The squared lengths of an item's tags and of its words, and a bit for each of its terms."""
    tags, words, marks = 0.0, 0.0, 0
    for place in range(term_count(content, item)):
        term = content.of_item[item].terms[place]
        square, is_tag = content.terms[term].rarity ** 2, place < content.of_item[item].tags
        tags, words = tags + square * is_tag, words + square * (not is_tag)
        marks |= 1 << (int64(term) & 63)
    return tags, words, marks


@step
def _cosine(content: Terms, item: int, tags: float, words: float, marks: int, other: int) -> float:
    """The mean of the tags' cosine and the words', of those that `item` has."""
    other_tags, other_words, other_marks = _summary(content, int64(other))
    total = 0.0
    for place in range(term_count(content, item) if marks & other_marks else 0):
        term = content.of_item[item].terms[place]
        for at in range(
            content.of_item[other].size if other_marks >> (int64(term) & 63) & 1 else 0
        ):
            if content.of_item[other].terms[at] == term:
                is_tag = place < content.of_item[item].tags
                squares = tags * other_tags if is_tag else words * other_words
                total += content.terms[term].rarity ** 2 / np.sqrt(squares)
    return total / 2 if tags and words else total
