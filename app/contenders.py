"""The rankers that an evaluation compares, each behind the same three verbs."""

from collections.abc import Iterable
from time import perf_counter
from typing import Any

import numpy as np

from toprecs.consumers.engine import Engine
from toprecs.ranking.data import TrainingData
from toprecs.ranking.evaluation.protocols import Row, rows_of
from toprecs.ranking.model import Model
from toprecs.ranking.registry import NO_RANKER
from toprecs.state.kernels.jit import Array
from toprecs.stream.logins import Login
from toprecs.stream.ratings import Ratings
from toprecs.stream.values import plain
from toprecs.topk.query import NO_ITEMS


def ratings_of(data: TrainingData) -> Ratings:
    return Ratings(data.users, data.items, data.user, data.item, data.rating, data.time)


class Neighbours:
    """Probe and explore alone: it learns as ratings arrive, and needs no training."""

    name = NO_RANKER

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def train(self) -> float:
        return 0.0

    def recommend(self, user: str, k: int) -> Iterable[str]:
        return [hit.item for hit in self._engine.answer(Login(user=user, k=k, ranker=self.name))]

    def predict(self, user: str, items: list[str]) -> Array | None:
        if not items:
            return None
        search = self._engine.search
        query = search.query(Login(user=user))
        return np.array([search.predict(query, item) for item in items])


class Learned(Neighbours):
    """A model, served as the service would serve it."""

    def __init__(self, engine: Engine, name: str, model: Model) -> None:
        super().__init__(engine)
        self.name, self._model, self._compiled = name, model, False

    def train(self) -> float:
        rankers = self._engine.rankers
        if not self._compiled and type(self._model).__module__.startswith("toprecs."):
            # Train on a few rows first, so that compilation does not pass for training time.
            data = rankers.training_data()
            self._model.fit(TrainingData.of(ratings_of(data).take(slice(200)), data.scale))
            rankers.adopt(self.name, self._model)
            self._compiled = True
        started = perf_counter()
        rankers.adopt(self.name, self._model.fit(rankers.training_data()))
        return perf_counter() - started

    def predict(self, user: str, items: list[str]) -> Array | None:
        if not (items and self._model.predicts_ratings):
            return None
        query = self._engine.search.query(Login(user=user))
        return self._engine.rankers.predict_each(self.name, query, items)


class Trending(Neighbours):
    """The hottest unrated items: what the service falls back on."""

    def recommend(self, user: str, k: int) -> Iterable[str]:
        search, names = self._engine.search, self._engine.state.items.names
        found = search.trending(search.query(Login(user=user)), k, NO_ITEMS)
        return [names[item] for item in found.items.tolist()]

    def predict(self, user: str, items: list[str]) -> Array | None:
        return None


class Popular(Trending):
    """The most rated of the unrated items."""

    def recommend(self, user: str, k: int) -> Iterable[str]:
        state = self._engine.state
        counts = state.memory.rater_counts[: len(state.items)].astype(np.int64)
        counts[self._engine.search.query(Login(user=user)).items] = 0
        least = max(1, np.partition(counts, -min(k, len(counts)))[-min(k, len(counts))])
        items = np.flatnonzero(counts >= least)
        return [state.items.names[n] for n in items[np.argsort(-counts[items], kind="stable")[:k]]]


class Own:
    """The caller's ranker: `fit(rows)`, `recommend(user, k)`, and maybe `learn` and `predict`."""

    def __init__(self, ranker: Any) -> None:
        self._ranker, self._fitted = ranker, False
        self._rows: list[Row] = []

    def feed(self, ratings: Ratings) -> None:
        rows = rows_of(ratings)
        self._rows += rows
        if self._fitted and hasattr(self._ranker, "learn"):
            self._ranker.learn(rows)

    def train(self) -> float:
        rows, started = self._rows[:], perf_counter()
        self._ranker.fit(rows)
        self._fitted = True
        return perf_counter() - started

    def recommend(self, user: str, k: int) -> Iterable[str]:
        items = self._ranker.recommend(user, k)
        return (item if type(item) is str else str(plain(item)) for item in items)

    def predict(self, user: str, items: list[str]) -> Array | None:
        if not hasattr(self._ranker, "predict"):
            return None
        return np.array([self._ranker.predict(user, item) for item in items], float)
