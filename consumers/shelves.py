"""Turns a login that names a shelf into a plain one, for the pipeline."""

import logging
from collections.abc import Callable

import numpy as np

from toprecs.ranking.registry import BUILT_IN, NO_RANKER, check_name
from toprecs.state.history.facts import GONE, PLAIN_CLICK, RATING
from toprecs.state.parameters import DAY
from toprecs.state.state import State
from toprecs.stream.errors import InvalidInput, advice
from toprecs.stream.logins import COUNTED_KINDS, Login
from toprecs.stream.shelves import Rest, checked_shelves, plain_login

_log = logging.getLogger("toprecs")


class Shelves:
    def __init__(self, state: State) -> None:
        self._state = state
        self.by_name = checked_shelves(state.parameters.shelves)
        variants = (variant for shelf in self.by_name.values() for variant in shelf.variants)
        named = {variant.options.get("ranker", NO_RANKER) for variant in variants}
        self._learned = sorted(name for name in named if name.lower() not in BUILT_IN)
        for name in self._learned:
            try:
                check_name(name)
            except InvalidInput as error:
                raise InvalidInput(f"setting `shelves`: {error}") from None

    def warn_of_untrained(self, trained: list[str]) -> None:
        for name in self._learned:
            if name not in trained and name != self._state.parameters.ranker:
                _log.warning("a shelf refuses its logins until you run `toprecs train %s`", name)

    def warm_up(self, answer: Callable[[Login], object]) -> None:
        """Build what the shelves that count events read, which their first answer would."""
        for shelf in self.by_name.values():
            for options in (variant.options for variant in shelf.variants):
                if options.get("kind") in COUNTED_KINDS:
                    counted = {name: options.get(name) for name in ("kind", "action", "days")}
                    try:
                        answer(plain_login(counted | {"user": "anyone", "items": []}))
                    except InvalidInput as error:
                        _log.warning("the shelf `%s` refuses its logins: %s", shelf.name, error)

    def resolve(self, request: Login) -> tuple[Login, str | None]:
        """The plain login, and its variant's name. Call it inside `State.reading`."""
        name, user = request.shelf or "", request.user
        if name not in self.by_name:
            hint = advice(name, list(self.by_name)) if self.by_name else "the settings name none"
            raise InvalidInput(f"there is no shelf {name!r}; {hint}")
        shelf = self.by_name[name]
        variant = shelf.variants[0]
        if request.variant is not None:
            variant = shelf.variant_named(request.variant)
        elif user is not None and variant.name:
            variant = shelf.variant_for(self._first_id(user))
        options = shelf.options_for(variant, request)
        if variant.rest and user is not None:
            options["exclude"] = [*options.get("exclude", ()), *self._resting(user, variant.rest)]
        # With no id there is no draw, so the answer must not count towards a variant.
        is_drawn = user is not None or request.variant is not None
        return plain_login(options), variant.name if is_drawn else None

    def _first_id(self, user: str) -> str:
        """The id of a person's oldest event.

        So a visitor who signs up keeps their variant, and so does a customer on a new device.
        """
        state = self._state
        owner, history = state.dataset.owner(user), state.history
        if not state.dataset.merges.visitors_of(owner):
            return owner
        numbers = history.facts_of(state.users.get(owner))
        times = history.times(numbers)
        senders = history.records(numbers[times == times.min(initial=np.inf)])["sender"]
        names = set(state.users.named(senders))
        return owner if owner in names else min(names, default=owner)

    def _resting(self, user: str, rest: Rest) -> list[str]:
        """The items with enough recent impressions since the user last showed interest in them."""
        state, history = self._state, self._state.history
        numbers = history.facts_of(state.users.get(state.dataset.owner(user)))
        numbers = numbers[history.times(numbers) >= state.store.meta.newest - rest.days * DAY]
        facts, impressions = history.facts.take(numbers), history.spellings("impression")
        columns = (facts[field].tolist() for field in ("item", "action", "level", "flags"))
        shown: dict[int, list[float]] = {}
        responded: dict[int, float] = {}
        for time, item, action, level, flags in zip(
            history.times(numbers).tolist(), *columns, strict=True
        ):
            if flags & GONE:
                continue
            if action in impressions:
                shown.setdefault(item, []).append(time)
            elif action == RATING or (action >= PLAIN_CLICK and level):
                responded[item] = max(time, responded.get(item, time))
        return [
            state.items.names[item]
            for item, times in shown.items()
            if len(times) >= rest.after and sorted(times)[-rest.after] > responded.get(item, -1.0)
        ]
