"""Makes a ranker for each login that asks for `together`, `again` or `popular`."""

import numpy as np

from toprecs.ranking.blend.live import LiveTimeline
from toprecs.ranking.blend.reasons import VERBS, verb_of
from toprecs.ranking.lists.actions import counted
from toprecs.ranking.lists.again import score_own
from toprecs.ranking.lists.counts import Counts
from toprecs.ranking.lists.together import ITEMS_READ, RECENT_DAYS, likeness, score_companions
from toprecs.state.kernels.jit import Array
from toprecs.state.state import State
from toprecs.stream.actions import PURCHASE
from toprecs.stream.errors import InvalidInput
from toprecs.stream.logins import Login
from toprecs.topk.query import Query
from toprecs.topk.scored import Scored
from toprecs.topk.search import Search

DAYS = 30.0
_CART = "cart"


class Lists:
    """Every method is called under the state's lock."""

    def __init__(self, state: State, search: Search, timeline: LiveTimeline) -> None:
        self._state, self._search, self._timeline = state, search, timeline
        self._counts = Counts(state)

    def ranker(self, query: Query) -> Scored:
        """It also adds to the query what its kind leaves out, so that a fill leaves it out too."""
        make = {"together": self._together, "again": self._again, "popular": self._popular}
        return make[str(query.login.kind)](query, self._action(query.login))

    def _action(self, login: Login) -> str | None:
        """Unless the login names one: purchases, or in a store that has none, every event."""
        if login.action is None:
            return PURCHASE if self._has(PURCHASE) else None
        meaning = self._state.history.meanings.meaning(login.action)
        if meaning.weight <= 0:
            raise InvalidInput(
                f"the action {login.action!r} shows no interest, so `{login.kind}` cannot count it"
            )
        return meaning.name

    def _has(self, action: str) -> bool:
        return bool(self._state.history.spellings(action) and self._counts.total(action))

    def _popular(self, query: Query, action: str | None) -> Scored:
        counts = self._counts.by_item(action, query.login.days or DAYS)
        items = np.flatnonzero(counts > 0).astype(np.int32)
        return self._scored("popular", items, counts[items].astype(float), "most {}", action)

    def _again(self, query: Query, action: str | None) -> Scored:
        state, login, history = self._state, query.login, self._state.history
        boxes = self._timeline.get().box, history.box
        items, scores = score_own(*boxes, *counted(history, action), query.account)
        query.repeats, query.excluded = True, state.items.known(login.exclude or [])
        if login.fill:
            judged = np.setdiff1d(history.judged_by(query.account), items)
            query.excluded = np.concatenate([query.excluded, judged])
        return self._scored("again", items, scores, "{} before", action)

    def _together(self, query: Query, action: str | None) -> Scored:
        state, names = self._state, list(map(str, query.login.items or ()))
        query.excluded = np.concatenate([query.excluded, state.items.known(names)])
        given = state.items.known(list(dict.fromkeys(reversed(names))))
        if query.login.action is None and self._has(_CART):  # Carts stand in for purchases.
            were_bought = action and self._counts.by_item(action)[given].any()
            action = action if were_bought else _CART
        totals, recent = (self._counts.by_item(action, days) for days in (np.inf, RECENT_DAYS))
        given = given[totals[given] > 0][:ITEMS_READ]
        boxes = self._timeline.get().box, state.history.box
        items, scores, causes = score_companions(
            *boxes, *counted(state.history, action), given, ~self._search.hidden(given),
            totals, self._counts.total(action), recent,
        )  # fmt: skip
        scores *= likeness(state, self._search, given, items, scores)
        return self._scored("together", items, scores, "{} with", action, causes)

    def _scored(
        self, name: str, items: Array, scores: Array, words: str, action: str | None,
        causes: Array | None = None,
    ) -> Scored:  # fmt: skip
        """`causes` has, by item, the one that its `because` names."""
        reason = words.format(VERBS[verb_of(action or "")])

        def explain(best: Array) -> tuple[Array, list[str]]:
            because = np.full((len(best), 3), -1, np.int32)
            if causes is not None:
                because[:, 0] = causes[best]
            return because, [reason] * len(best)

        return Scored(name, self._search, items, scores, explain)
