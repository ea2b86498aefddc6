"""Learned rankers on the live state: explore finds the candidates, and a model orders them."""

import logging
import shutil
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np
from msgspec.structs import asdict

from toprecs.ranking import storage
from toprecs.ranking.data import Profile, TrainingData
from toprecs.ranking.model import Model
from toprecs.ranking.registry import MODELS, NO_RANKER, check_name, model_type
from toprecs.state.jit import Array, kernel
from toprecs.state.parameters import size_in_bytes
from toprecs.state.state import State
from toprecs.stream.errors import InvalidInput, StoreError
from toprecs.stream.queries import MAX_K
from toprecs.topk.query import Query
from toprecs.topk.search import Found, Search

_log = logging.getLogger("toprecs")


class Served:
    """A model, and its number for each of the state's items."""

    def __init__(self, model: Model, state: State) -> None:
        self.model, self._state = model, state
        names = state.items.names[:]
        self._numbers = np.array([model.item_index.get(name, -1) for name in names], np.int32)
        self._numbers = np.append(self._numbers, np.int32(-1))
        # Compile now, not under the lock at the first login.
        first = np.zeros(1, np.int32)
        profile = model.profile(first, np.full(1, float(model.scale[1])), np.zeros(1), "")
        _order(model.score(profile, first), 1, 1)
        if model.predicts_ratings:
            model.predict(profile, first)

    def numbers(self, items: Array) -> Array:
        """The model's numbers for the state's items. One that is newer than the model gets -1."""
        return self._numbers.take(items, mode="clip")

    def profile(self, query: Query) -> Profile:
        """The live profile. What the model learned about a forgotten user is not used for them."""
        state, user = self._state, query.user
        trusted = state.trusted(user) if user else None
        if user and state.forgotten_at(user) is not None:
            user = None
        items = self.numbers(query.items)
        return self.model.profile(items, query.ratings, query.times, user, trusted, query.weights)


class Rankers:
    """The store's trained models. Methods that take a query are called under the state's lock."""

    def __init__(
        self,
        folder: Path,
        state: State,
        search: Search,
        lock: AbstractContextManager[Any],
        read_only: bool,
    ) -> None:
        self._folder, self._state, self._search = folder / "models", state, search
        self._lock, self._read_only = lock, read_only
        self._served: dict[str, Served] = {}
        self._training = RLock()
        self._warned = False
        self.default = state.parameters.ranker if state.parameters.ranker != NO_RANKER else None
        if self.default:
            check_name(self.default)

    def choose(self, asked: str | None) -> str | None:
        """The ranker for a login, or None for the neighbours.

        They stand in for the `ranker` setting until that has a sound model, so that no login fails.
        """
        name = asked or self.default
        if name is None or name == NO_RANKER:
            return None
        if name != self.default:
            self._serving(name)
        elif name not in self._served:
            if self._warned:
                return None
            try:
                self._serving(name)
            except (InvalidInput, StoreError) as error:
                self._warned = True
                _log.warning("%s; until then the neighbours answer", error)
                return None
        return name

    def rank(self, name: str, query: Query, count: int) -> Found:
        """The best of explore's candidates, in the model's order."""
        served = self._serving(name)
        model, block = served.model, served.model.options.candidates
        found = self._search.top(query, min(count + -count % block, 2 * MAX_K))
        numbers, profile = served.numbers(found.items), served.profile(query)
        scores = np.full(len(numbers), np.nan)
        for start in range(0, len(numbers), block):
            part = numbers[start : start + block]
            known = part >= 0
            if known.any():
                scores[start : start + block][known] = model.score(profile, part[known])
        if model.follows_trends and self._state.parameters.trend:
            scores = model.boosted(scores, self._search.boosts(found.items))
        order, scores = _order(scores, block, count)
        return Found(found.items[order], scores, found.because[order])

    def predict(self, name: str, query: Query, item: str) -> float:
        """The rating that the profile's owner would give."""
        return float(self.predict_each(name, query, [item])[0])

    def predict_each(self, name: str, query: Query, items: list[str]) -> Array:
        """`predict` for many items. The neighbours predict for a model that only orders."""
        served = self._serving(name)
        if not served.model.predicts_ratings:
            return np.array([self._search.predict(query, item) for item in items])
        numbers = np.array([served.model.item_index.get(item, -1) for item in items], np.int32)
        return served.model.predict(served.profile(query), numbers).clip(*self._state.scale)

    def distribution(self, query: Query, item: str) -> dict[float, float]:
        """The chance of each rating, by `ordrec`."""
        served = self._serving("ordrec")
        model: Any = served.model
        number = np.array([model.item_index.get(item, -1)], np.int32)
        chances = model.distribution(served.profile(query), number)[0]
        return dict(zip(model.levels.tolist(), chances.tolist(), strict=True))

    def model(self, name: str) -> Model:
        """The named ranker's model."""
        return self._serving(name).model

    def current(self, name: str) -> Model | None:
        """The named ranker's model, if it has a sound one."""
        try:
            return self.model(name)
        except (InvalidInput, StoreError):
            return None

    def trained(self) -> list[str]:
        """The rankers that have a saved model."""
        return [name for name in MODELS if self._path(name).is_file()]

    def train(self, name: str, /, **options: Any) -> None:
        """Train, save, and only then swap the model in. Logins go on meanwhile."""
        model = model_type(name)(**options)
        if self._read_only:
            raise StoreError(f"the store in {self._folder.parent} is open only for reading")
        with self._training:
            served = Served(model.fit(self.training_data()), self._state)
            storage.save(model, name, self._path(name))
            self._served[name] = served

    def retrain(self, name: str) -> None:
        """Train again, with the options of the last time."""
        with self._training:
            old = self.current(name)
            self.train(name, **(asdict(old.options) if old else {}))

    def adopt(self, name: str, model: Model) -> None:
        """Train any model and serve it under a name, without saving it."""
        self._served[name] = Served(model.fit(self.training_data()), self._state)

    def training_data(self) -> TrainingData:
        """A copy of the facts."""
        with self._lock:
            facts = self._state.facts()
        return replace(TrainingData.of(*facts), memory=size_in_bytes(self._state.parameters.memory))

    def purge(self) -> None:
        """Retrain every saved model, so that none holds an id or an influence that is gone."""
        with self._training:
            for draft in self._folder.glob(".*"):
                draft.unlink()
            for name in self.trained():
                try:
                    self.retrain(name)
                except (InvalidInput, StoreError, MemoryError) as error:
                    _log.warning("removed `%s`, as it could not be retrained: %s", name, error)
                    self._path(name).unlink()
                    self._served.pop(name, None)

    def backup(self, folder: Path) -> None:
        """Copy the saved models into a backup."""
        if self.trained():
            shutil.copytree(self._folder, folder / "models", ignore=shutil.ignore_patterns(".*"))

    def warm_up(self) -> None:
        """Load every saved model, and compile what its logins need."""
        for name in self.trained():
            self.current(name)

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.npz"

    def _serving(self, name: str) -> Served:
        if name not in self._served:
            check_name(name)
            if not self._path(name).is_file():
                raise InvalidInput(f"the ranker `{name}` has no model yet: train it first")
            loaded = Served(storage.load(name, self._path(name)), self._state)
            self._served.setdefault(name, loaded)
        return self._served[name]


@kernel
def _order(scores: Array, block: int, count: int) -> tuple[Array, Array]:
    """The first `count` candidates, and their scores.

    Each block is sorted alone, so that a longer list or a later page agrees with a shorter one.
    Ties keep explore's order. An item with no score (NaN) keeps its place, and borrows the score
    before it. No score exceeds the one before it.
    """
    count = min(count, len(scores))
    order, falling = np.empty(count, np.int64), np.empty(count)
    taken, ceiling = np.zeros(len(scores), np.bool_), np.inf
    for place in range(count):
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
    return order, falling
