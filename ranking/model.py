"""What every learned ranker is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self, get_type_hints

import msgspec
import numpy as np
from msgspec import Meta, Struct

from toprecs.ranking.data import Profile, TrainingData
from toprecs.state.index.levels import liking
from toprecs.state.kernels.jit import Array
from toprecs.stream.errors import InvalidInput, advice
from toprecs.stream.events import Scale
from toprecs.stream.values import plain

Candidates = Annotated[int, Meta(ge=1, le=2000)]
Factors = Annotated[int, Meta(ge=1, le=2048)]
Epochs = Annotated[int, Meta(ge=1, le=100_000)]
LearningRate = Annotated[float, Meta(gt=0, le=100)]
Penalty = Annotated[float, Meta(ge=0, le=1e12)]


class Options(Struct, frozen=True, forbid_unknown_fields=True):
    """What every model takes. `candidates` is how many items it orders at a time."""

    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    candidates: Candidates = 40


class Model(ABC):
    """A seeded snapshot of the ratings, which scores items for a user's live profile.

    A subclass annotates `options` with its own type, and annotates all that it learns: arrays,
    numbers, lists of text and named tuples of these. Exactly the annotated attributes are saved,
    so anything derived from them is a `cached_property`. Scoring changes nothing.
    """

    predicts_ratings: ClassVar[bool] = False
    follows_trends: ClassVar[bool] = False
    """Whether `recency` and `trend` apply, through a profile's weights and `boosted`."""

    options: Options
    users: list[str]
    items: list[str]
    scale: Scale
    trained_on: int

    def __init__(self, **options: Any) -> None:
        kind = get_type_hints(type(self))["options"]
        known = kind.__struct_fields__
        for key in options.keys() - set(known):
            hint = advice(key, known, otherwise=f"it takes {', '.join(known)}")
            raise InvalidInput(f"this ranker has no option {key!r}; {hint}")
        try:
            self.options = msgspec.convert(plain(options), kind, strict=False)
        except msgspec.ValidationError as error:
            raise InvalidInput(f"bad option for this ranker: {error}") from None

    def fit(self, data: TrainingData) -> Self:
        """Learn from the data. The same data, options and seed give the same model."""
        if not len(data):
            raise InvalidInput("there are no ratings to train on")
        for name in list(vars(self)):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(self, name)  # Left from an earlier fit.
        self.users, self.items, self.scale = data.users, data.items, data.scale
        self.trained_on = len(data)
        self.learn(data, np.random.default_rng(self.options.seed))
        if not all(map(_finite, vars(self).values())):
            raise InvalidInput("training diverged; lower `learning_rate`")
        return self

    @abstractmethod
    def learn(self, data: TrainingData, rng: np.random.Generator) -> None:
        """Set the learned attributes, taking all randomness from `rng`."""

    @abstractmethod
    def score(self, profile: Profile, items: Array) -> Array:
        """A float64 for each of the known `items` (int32), higher for better.

        NaN says that the model knows nothing of an item, which then keeps its place in the list.
        """

    def predict(self, profile: Profile, items: Array) -> Array:
        """A rating on the scale for each item, if `predicts_ratings`. An unknown item is -1."""
        raise InvalidInput("this ranker orders items, and predicts no ratings")

    def boosted(self, scores: Array, factors: Array) -> Array:
        """Scores under the items' trend factors, if `follows_trends`."""
        boosted: Array = scores * factors
        return boosted

    @cached_property
    def user_index(self) -> dict[str, int]:
        """Each user's number in this model."""
        return {user: index for index, user in enumerate(self.users)}

    @cached_property
    def item_index(self) -> dict[str, int]:
        """Each item's number in this model."""
        return {item: index for index, item in enumerate(self.items)}

    def profile(
        self,
        items: Array,
        ratings: Array,
        times: Array,
        user: str | None = None,
        trusted: Mapping[str, float] | None = None,
        weights: Array | None = None,
    ) -> Profile:
        """The profile of ratings given oldest first, with -1 for items that the model lacks."""
        now = float(times[-1]) if len(times) else 0.0
        if weights is None:
            weights = liking(ratings, self.scale) if self.follows_trends else ratings
        if len(items) and items[items.argmin()] < 0:  # `min` takes several times as long.
            known = items >= 0
            items, ratings, times, weights = (a[known] for a in (items, ratings, times, weights))
        index = self.user_index
        number = -1 if user is None else index.get(user, -1)
        if not trusted:
            return Profile(items, ratings, times, weights, number, now=now)
        trust = {index[other]: weight for other, weight in trusted.items() if other in index}
        graph = np.fromiter(trust, np.int32), np.fromiter(trust.values(), np.float64)
        return Profile(items, ratings, times, weights, number, *graph, now)


def _finite(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_finite, value))
    if isinstance(value, np.ndarray) and value.size:
        return bool(np.isfinite(value.min()) and np.isfinite(value.max()))
    return True
