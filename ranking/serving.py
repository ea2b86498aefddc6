"""A store's learned rankers: training, saving and swapping them while logins go on."""

import logging
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec.structs import asdict

from toprecs.ranking import storage
from toprecs.ranking.data import TrainingData, by_id
from toprecs.ranking.model import Model
from toprecs.ranking.models.item_model import ItemModel
from toprecs.ranking.registry import MODELS, NO_RANKER, check_name, model_type
from toprecs.ranking.served import Served, ServedHead
from toprecs.state.index.live import joined
from toprecs.state.kernels.growth import give_back
from toprecs.state.kernels.jit import Array
from toprecs.state.parameters import size_in_bytes
from toprecs.state.state import State
from toprecs.stream.blend import BLEND, FEWEST_EVENTS, Untrainable, weights_for
from toprecs.stream.errors import InvalidInput, StoreError
from toprecs.stream.events import Blend
from toprecs.stream.logins import COUNTED_KINDS
from toprecs.stream.ratings import Ratings
from toprecs.topk.query import Query
from toprecs.topk.scored import Scored
from toprecs.topk.search import Search

if TYPE_CHECKING:
    from toprecs.ranking.blend.live import LiveTimeline
    from toprecs.ranking.blend.serving import Blender
    from toprecs.ranking.lists.serving import Lists

_log = logging.getLogger("toprecs")


class Rankers:
    """The store's trained models. Methods that take a query are called under the state's lock."""

    def __init__(self, state: State, search: Search) -> None:
        self._folder, self._state, self._search = state.store.folder / "models", state, search
        self._served: dict[str, Served] = {}
        self._training, self._training_blend = RLock(), RLock()  # A purge waits for only one.
        self._warned = False
        self._can_blend = state.parameters.objective == "ranking"
        default = state.parameters.ranker or (BLEND if self._can_blend else NO_RANKER)
        self.default = None if default == NO_RANKER else default
        if default not in (BLEND, NO_RANKER):
            check_name(default)

    @cached_property
    def timeline(self) -> "LiveTimeline":
        """Shared by the blend and the other kinds of list."""
        from toprecs.ranking.blend.live import LiveTimeline

        return LiveTimeline(self._state)

    @cached_property
    def lists(self) -> "Lists":
        """The kinds of list that need no model."""
        from toprecs.ranking.lists.serving import Lists

        return Lists(self._state, self._search, self.timeline)

    @cached_property
    def _blender(self) -> "Blender":
        from toprecs.ranking.blend.serving import Blender

        return Blender(self._state, self._search, self.timeline)

    def ranker_for(self, query: Query) -> "Served | Blender | Scored | None":
        """`choose`, for a login of any kind but `similar`."""
        if query.login.kind in COUNTED_KINDS:
            return self.lists.ranker(query)
        ranker = self.choose(query.login.ranker, query.repeats)
        if query.login.kind == "rank" and ranker and ranker.name == BLEND:
            return self._blender.score_all(query)
        return ranker

    def choose(self, asked: str | None, repeats: bool) -> "Served | Blender | None":
        """The ranker for a login, or None for the neighbours.

        They stand in for the `ranker` setting until that has a sound model, so that no login fails.
        """
        name = asked or self.default
        if name is None or name.lower() in (NO_RANKER, "none"):
            return None
        if name == BLEND:
            return self._blending(repeats)
        if name == self.default and name not in self._served:
            if self._warned:
                return None
            try:
                self._serving(name)
            except (InvalidInput, StoreError) as error:
                self._warned = True
                _log.warning("%s; until then the neighbours answer", error)
                return None
        return self._serving(name)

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
        return dict(zip(model.grades.tolist(), chances.tolist(), strict=True))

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
        self._state.store.require_writable()
        with self._training:
            ready = self._ready(name, model.fit(self.training_data()))
            storage.save(model, name, self._path(name))
            self._served[name] = ready

    def trained_blend(self) -> Blend:
        """Train and check the blend, while logins go on. Nothing changes until it is written."""
        state = self._state
        if not self._can_blend:
            raise Untrainable("it orders by the `ranking` objective, and this store's is `rating`")
        with self._training_blend:
            with state.reading():
                in_use = state.dataset.blend
                if (count := state.history.standing_events()) < FEWEST_EVENTS:
                    raise Untrainable(f"it needs {FEWEST_EVENTS:,} events, and there are {count:,}")
            from toprecs.ranking.blend.past import Snapshot
            from toprecs.ranking.blend.training import train

            try:
                return train(Snapshot(state), in_use)
            finally:
                give_back()

    def prepare_blend(self, coming: Blend | None = None) -> None:
        """Spare the first blended login the building of its timeline."""
        with self._state.reading():
            event = coming or self._state.dataset.blend
            if self._can_blend and (weights_for(event, False) or weights_for(event, True)):
                self._blender.warm_up()

    def retrain(self, name: str) -> None:
        """Train again, with the options of the last time."""
        with self._training:
            old = self.current(name)
            self.train(name, **(asdict(old.options) if old else {}))

    def adopt(self, name: str, model: Model) -> None:
        """Serve any fitted model under a name, without saving it."""
        self._served[name] = self._ready(name, model)

    def training_data(self) -> TrainingData:
        """A copy of the facts."""
        state = self._state
        with state.writing():  # Only writes wait for the copy, and not logins.
            rows = joined(list(state.memory.all_rows()))
            ratings = Ratings(list(state.users), state.items.names, *rows)
            scale, tags, edges = state.scale, state.catalogue.tags(), state.dataset.trust.events()
            trust = sorted((edge.user, edge.trusted, edge.weight) for edge in edges if edge.weight)
        data = TrainingData.of(by_id(ratings.take(slice(None))), scale, tags, trust)
        return replace(data, memory=size_in_bytes(self._state.parameters.memory))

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

    def warm_up(self) -> None:
        """Load every saved model, and compile what its logins need."""
        for name in self.trained():
            self.current(name)
        if self.default == BLEND:
            self.prepare_blend()

    def _blending(self, repeats: bool) -> "Blender | None":
        """None unless weights have passed the check for such logins."""
        if not (self._can_blend and weights_for(self._state.dataset.blend, repeats)):
            return None
        return self._blender

    def _ready(self, name: str, model: Model) -> Served:
        kind = ServedHead if isinstance(model, ItemModel) else Served
        return kind(name, model, self._state, self._search)

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.npz"

    def _serving(self, name: str) -> Served:
        if name not in self._served:
            check_name(name)
            if not self._path(name).is_file():
                raise InvalidInput(f"the ranker `{name}` has no model yet: train it first")
            loaded = self._ready(name, storage.load(name, self._path(name)))
            self._served.setdefault(name, loaded)
        served = self._served[name]
        if served.numbering() is not self._state.items:
            ready = self._ready(name, served.model)
            if self._served.get(name) is served:  # Not over a model that was trained meanwhile.
                self._served[name] = ready
            return ready
        return served
