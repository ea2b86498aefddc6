"""`toprecs.evaluate`: which ranker suits these ratings?"""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import replace
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct

from toprecs.consumers.engine import Engine
from toprecs.contenders import Learned, Neighbours, Own, Popular, Trending, ratings_of
from toprecs.output import sentence
from toprecs.ranking.evaluation.metrics import lowest_relevant
from toprecs.ranking.evaluation.protocols import Contender, Trial
from toprecs.ranking.evaluation.results import Results
from toprecs.ranking.model import Model
from toprecs.ranking.registry import NO_RANKER, model_type, parse_options
from toprecs.recommender import Recommender
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import Describe, Merge, Trust
from toprecs.stream.files.sources import Source
from toprecs.stream.logins import MAX_K
from toprecs.stream.ratings import Ratings
from toprecs.stream.values import plain

DEFAULT_RANKERS = ("ease", "slim", "bpr", "mf")
_ALWAYS = {"popular": Popular, "trending": Trending, NO_RANKER: Neighbours}


class _Plan(Struct):
    split: Literal["time", "random", "test-then-train"]
    k: Annotated[int, Meta(ge=1, le=MAX_K)]
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    relevant: float | None
    logins: Annotated[int, Meta(ge=1)]
    refits: Annotated[int, Meta(ge=1)]


def evaluate(
    data: Any,
    rankers: Iterable[Any] | Mapping[str, Any] | None = None,
    split: str = "time",
    k: int = 10,
    seed: int = 0,
    *,
    columns: Mapping[str, str | int] | None = None,
    items: Any = None,
    trust: Any = None,
    relevant: float | None = None,
    logins: int = 50_000,
    refits: int = 20,
    **settings: Any,
) -> Results:
    """Compare rankers on a ratings file or table, beside popular, trending and the neighbours.

    A ranker is a name, a name with options as "mf:factors=8,epochs=10", a `Model`, or any object
    with `fit(rows)` and `recommend(user, k)`. A mapping gives each a label. `split` is "time",
    "random" or "test-then-train". Other keywords are settings.
    """
    plan = _checked(split=split, k=k, seed=seed, relevant=relevant, logins=logins, refits=refits)
    entrants = _entrants(DEFAULT_RANKERS if rankers is None else rankers, plan.seed)
    if plan.split == "random":
        settings = {"recency": None, "trend": 0} | settings
    settings["data"] = settings["kafka"] = None  # Never the caller's store.
    settings["ranker"] = None
    with Recommender(**settings) as rec:
        engine = rec.engine
        source, ratings = _read(engine, data, columns, items, trust)
        notes = _notes(source)
        if plan.split != "random" and not np.ptp(ratings.time):
            notes.append("the ratings have no times to go by, so their order is taken as random")
            if plan.split == "time":
                plan.split = "random"
            else:
                ratings = ratings.take(np.random.default_rng(plan.seed).permutation(len(ratings)))
        least = lowest_relevant(engine.scale) if plan.relevant is None else plan.relevant
        contenders = _contenders(engine, entrants)

        def feed(more: Ratings) -> None:
            engine.load(more)
            for contender in contenders.values():
                if isinstance(contender, Own):
                    contender.feed(more)

        trial = Trial(ratings, contenders, feed, plan.k, plan.seed, least, plan.logins)
        streamed = plan.split == "test-then-train"
        results = trial.test_then_train(plan.refits) if streamed else trial.holdout(plan.split)
        notes += [*engine.admin.advice(), f"ratings of {least:g} or more are relevant"]
    results.notes[:0] = map(sentence, notes)
    results.bad_rows, results.bad_count = list(map(str, source.bad_rows)), source.bad_count
    return results


def _checked(**plan: Any) -> _Plan:
    if plan["split"] not in ("time", "random", "test-then-train"):
        raise InvalidInput(f"`split` is time, random or test-then-train, not {plan['split']!r}")
    try:
        return msgspec.convert(plain(plan), _Plan)
    except msgspec.ValidationError as error:
        raise InvalidInput(str(error)) from None


def _entrants(rankers: Any, seed: int) -> dict[str, Any]:
    """Each ranker by its label. Names become models now, so that a mistake costs no wait."""
    if isinstance(rankers, str) or hasattr(rankers, "fit"):
        rankers = [rankers]
    labelled = rankers.items() if isinstance(rankers, Mapping) else ((None, r) for r in rankers)
    entrants: dict[str, Any] = {}
    for label, ranker in labelled:
        if isinstance(ranker, str):
            if ranker in _ALWAYS:
                continue
            name, _, options = ranker.partition(":")
            label = label or ranker
            ranker = model_type(name)(**{"seed": seed} | parse_options([options]))
        elif isinstance(ranker, type) or not (
            isinstance(ranker, Model) or (hasattr(ranker, "fit") and hasattr(ranker, "recommend"))
        ):
            raise InvalidInput(
                f"{ranker!r} is no ranker: give a name, or an object with `fit(rows)` and "
                "`recommend(user, k)`"
            )
        label = str(label or getattr(ranker, "name", type(ranker).__name__))
        if label in entrants or label in _ALWAYS:
            raise InvalidInput(f"two rankers are called {label!r}; label them in a mapping")
        entrants[label] = ranker
    return entrants


def _contenders(engine: Engine, entrants: dict[str, Any]) -> dict[str, Contender]:
    contenders: dict[str, Contender] = {name: kind(engine) for name, kind in _ALWAYS.items()}
    for label, ranker in entrants.items():
        is_model = isinstance(ranker, Model)
        contenders[label] = Learned(engine, label, copy(ranker)) if is_model else Own(ranker)
    return contenders


def _read(
    engine: Engine, data: Any, columns: Mapping[str, str | int] | None, items: Any, trust: Any
) -> tuple[Source, Ratings]:
    """The source and its ratings. The scale, the items and the trust go to the engine."""
    source = Source(None if isinstance(data, Ratings) else data, engine.parameters.scale, columns)
    if items is not None:
        source.add_items(items)
    if trust is not None:
        source.add_trust(trust)
    ratings, catalogue = data if isinstance(data, Ratings) else source.ratings, source.catalogue
    if source.recording:
        ratings, catalogue = _outcome(source)
    if not len(ratings):
        fault = f"; the first fault is {source.bad_rows[0]}" if source.bad_rows else ""
        raise InvalidInput(f"there are no ratings to evaluate on{fault}")
    engine.set_scale(source.scale)
    engine.apply(catalogue)
    return source, replace(ratings, rating=np.minimum(ratings.rating, source.scale[1]))


def _outcome(recording: Source) -> tuple[Ratings, list[Describe | Trust | Merge]]:
    """What a recording leaves in a store: nothing that was unrated or forgotten."""
    with Recommender(data=None, scale=recording.scale, memory=0, ranker=None) as rec:
        rec.engine.load_source(recording)
        catalogue = (event for event in rec.export() if isinstance(event, Describe | Trust))
        return ratings_of(rec.engine.rankers.training_data()), [*catalogue]


def _notes(source: Source) -> list[str]:
    notes = source.notes[:]
    if source.scale_inferred:
        low, high = source.scale
        notes.append(f"the scale was taken to be {low:g} to {high:g}; set `scale` to choose")
    if source.bad_count:
        notes.append(f"bad rows left out: {source.bad_count:,}; the first is {source.bad_rows[0]}")
    return notes
