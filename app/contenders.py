"""The rankers that an evaluation compares, each behind the same three verbs."""

import inspect
from collections.abc import Iterable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from toprecs.consumers.engine import Engine
from toprecs.ranking.data import TrainingData
from toprecs.ranking.evaluation.rules import Ask, Past
from toprecs.ranking.evaluation.tally import Contender
from toprecs.ranking.evaluation.timeline import Timeline
from toprecs.ranking.model import Model
from toprecs.ranking.registry import NO_RANKER
from toprecs.state.kernels.jit import Array
from toprecs.stream.blend import BLEND, Untrainable
from toprecs.stream.errors import InvalidInput
from toprecs.stream.logins import Login
from toprecs.stream.ratings import Ratings
from toprecs.stream.shards import shard_of
from toprecs.stream.values import plain

_COMPILING_ROWS = 200


class Neighbours:
    """Probe and explore alone: it learns as events arrive, and needs no training."""

    name, for_repeats = NO_RANKER, False

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def train(self) -> float:
        return 0.0

    def recommend(self, ask: Ask) -> Iterable[str]:
        login = Login(user=ask.user, k=ask.k, repeats=ask.repeats, ranker=self.name)
        return [hit.item for hit in self._engine.answer(login)]

    def predict(self, user: str, items: list[str]) -> Array | None:
        return self._engine.predict_each(user, items, self.name)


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
            rows = Ratings(data.users, data.items, data.user, data.item, data.rating, data.time)
            self._model.fit(TrainingData.of(rows.take(slice(_COMPILING_ROWS)), data.scale))
            rankers.adopt(self.name, self._model)
            self._compiled = True
        started = perf_counter()
        rankers.adopt(self.name, self._model.fit(rankers.training_data()))
        return perf_counter() - started

    def predict(self, user: str, items: list[str]) -> Array | None:
        return super().predict(user, items) if self._model.predicts_ratings else None


class Blended(Neighbours):
    """The blend. Where it cannot be trained the neighbours answer, and `notes` says why."""

    name = BLEND

    def __init__(self, engine: Engine, notes: list[str]) -> None:
        super().__init__(engine)
        self._notes = notes

    def train(self) -> float:
        started = perf_counter()
        try:
            self._engine.train_blend()
        except Untrainable as reason:
            note = f"the neighbours stand in for the blend, as {reason.cause}"
            if note not in self._notes:
                self._notes.append(note)
        return perf_counter() - started

    def predict(self, user: str, items: list[str]) -> None:
        return None


class Sharded:
    """One contender for each shard. That of a user's shard answers."""

    for_repeats = False

    def __init__(self, parts: Sequence[Contender]) -> None:
        self._parts = parts

    def train(self) -> float:
        try:
            return sum(part.train() for part in self._parts)
        except InvalidInput as error:
            raise InvalidInput(f"in one of the {len(self._parts)} shards, {error}") from None

    def recommend(self, ask: Ask) -> Iterable[str]:
        return self._parts[shard_of(ask.user, len(self._parts))].recommend(ask)

    def predict(self, user: str, items: list[str]) -> Array | None:
        return self._parts[shard_of(user, len(self._parts))].predict(user, items)


def trending(engine: Engine, past: Past, ask: Ask) -> Iterable[str]:
    """What the neighbours give a stranger, less the items that this user may not get."""
    login = Login(profile={}, k=ask.k, exclude=list(past.barred(ask)), ranker=NO_RANKER)
    return [hit.item for hit in engine.answer(login)]


class _Rating(NamedTuple):
    user: str
    item: str
    rating: float
    time: float


class Row(_Rating):
    """One event. It unpacks as four values, and has the others as attributes.

    An action has the `rating` that is worth as much, and the lowest if it shows no interest.
    """

    action: str | None = None
    session: str | None = None
    quantity: float | None = None


class Own:
    """The caller's ranker: `fit(rows)`, `recommend(user, k)`, and maybe `learn` and `predict`."""

    for_repeats = False

    def __init__(self, ranker: Any) -> None:
        self._ranker, self._fitted = ranker, False
        self._takes_repeats = "repeats" in inspect.signature(ranker.recommend).parameters
        self._rows: list[Row] = []

    def feed(self, timeline: Timeline, chosen: Array) -> None:
        rows = []
        events = timeline.rows.take(chosen).events()
        for event, value in zip(events, timeline.value[chosen].tolist(), strict=True):
            rows.append(row := Row(event.user, event.item, value, event.time or 0.0))
            for name in ("action", "session", "quantity"):
                if (detail := getattr(event, name)) is not None:
                    setattr(row, name, detail)
        self._rows += rows
        if self._fitted and hasattr(self._ranker, "learn"):
            self._ranker.learn(rows)

    def train(self) -> float:
        rows, started = self._rows[:], perf_counter()
        self._ranker.fit(rows)
        self._fitted = True
        return perf_counter() - started

    def recommend(self, ask: Ask) -> Iterable[str]:
        options = {"repeats": ask.repeats} if self._takes_repeats else {}
        items = self._ranker.recommend(ask.user, ask.k, **options)
        return (item if type(item) is str else str(plain(item)) for item in items)

    def predict(self, user: str, items: list[str]) -> Array | None:
        if not hasattr(self._ranker, "predict"):
            return None
        return np.array([self._ranker.predict(user, item) for item in items], float)
