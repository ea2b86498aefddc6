"""`toprecs.evaluate`: which ranker suits these events?"""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import msgspec
import numpy as np

from toprecs.consumers.engine import Engine
from toprecs.contenders import Blended, Learned, Neighbours, Own, Sharded, trending
from toprecs.output import sentence
from toprecs.ranking.evaluation.metrics import lowest_relevant
from toprecs.ranking.evaluation.protocols import Plan, Trial
from toprecs.ranking.evaluation.results import RULES, Results
from toprecs.ranking.evaluation.rules import Past, Rule, rules
from toprecs.ranking.evaluation.tally import Contender
from toprecs.ranking.evaluation.timeline import Timeline
from toprecs.ranking.model import Model
from toprecs.ranking.registry import NO_RANKER, model_type, parse_options
from toprecs.recommender import Recommender
from toprecs.state.history.merges import Merges
from toprecs.state.kernels.jit import Array
from toprecs.stream.actions import Actions
from toprecs.stream.blend import BLEND
from toprecs.stream.errors import InvalidInput
from toprecs.stream.events import Describe, Event, Merge, Rate, Trust
from toprecs.stream.files.columns import Given
from toprecs.stream.files.sources import Source
from toprecs.stream.ratings import Labels, Ratings
from toprecs.stream.shards import shard_of
from toprecs.stream.sources.decoder import Named, SourceDecoder, decoder_of
from toprecs.stream.values import plain

DEFAULT_RANKERS = (BLEND, "ease", "slim", "bpr", "mf")
_ALWAYS = (*RULES, NO_RANKER)
# Never the caller's store; and by today's clock, all of an old file would have expired.
_SCRATCH: dict[str, Any] = dict.fromkeys(("data", "kafka", "ranker", "retention"))


def evaluate(
    data: Any,
    rankers: Iterable[Any] | Mapping[str, Any] | None = None,
    split: str = "stream",
    k: int = 10,
    seed: int = 0,
    *,
    action: str | None = None,
    repeats: bool | None = None,
    columns: Given | None = None,
    mapping: Named | None = None,
    items: Any = None,
    trust: Any = None,
    relevant: float | None = None,
    logins: int | None = None,
    refits: int | None = None,
    shards: int = 1,
    **settings: Any,
) -> Results:
    """Compare rankers on a file or table of events, beside one-line rules and the neighbours.

    A ranker is a name, a name with options as "mf:factors=8,epochs=10", a `Model`, or any object
    with `fit(rows)` and `recommend(user, k)`. A mapping gives each a label. `split` is "stream",
    "time", "random" or "test-then-train". Only an `action` counts as a hit, if one is given. Lists
    are scored without `repeats` and with them, unless it says which. With `shards`, toprecs's
    rankers learn from each shard's users alone. Other keywords are settings.
    """
    sizes = {"k": k, "logins": logins, "refits": refits, "shards": shards}
    plan = _plan(split=split, seed=seed, relevant=relevant, action=action, repeats=repeats, **sizes)
    entrants = _entrants(DEFAULT_RANKERS if rankers is None else rankers, plan.seed)
    if plan.split == "random":
        settings = {"recency": None, "trend": 0} | settings
    with ExitStack() as stack:
        recs = [stack.enter_context(Recommender(**settings | _SCRATCH)) for _ in range(plan.shards)]
        engine, engines = recs[0].engine, [rec.engine for rec in recs]
        decoder = decoder_of(mapping, recs[0].settings.kafka.sources) if mapping else None
        source, ratings = _read(engines, data, columns, decoder, items, trust)
        notes = _notes(source)
        if plan.split != "random" and not np.ptp(np.nan_to_num(ratings.time)):
            notes.append("the events have no times to go by, so their order is taken as random")
            plan.split = "test-then-train" if plan.split == "test-then-train" else "random"
        rng = None if plan.split == "random" else np.random.default_rng(plan.seed)
        timeline = Timeline(ratings, engine.scale, engine.rules.actions or Actions(), rng)
        least = lowest_relevant(engine.scale) if plan.relevant is None else plan.relevant
        results = _trial(engines, timeline, entrants, plan, least, notes).run()
        notes += engine.admin.advice()
        if plan.shards > 1:
            notes.append(
                f"the users are in {plan.shards} shards, which trending, the neighbours and "
                "toprecs's rankers learn from apart"
            )
        if timeline.is_rating.any():
            notes.append(f"ratings of {least:g} or more are relevant")
    results.notes[:0] = map(sentence, notes)
    results.bad_rows, results.bad_count = list(map(str, source.bad_rows)), source.bad_count
    return results


def _plan(**options: Any) -> Plan:
    if options["split"] not in get_args(Plan.__annotations__["split"]):
        raise InvalidInput(
            f"`split` is stream, time, random or test-then-train, not {options['split']!r}"
        )
    try:
        return msgspec.convert(plain(options), Plan)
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
            if ranker != BLEND:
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


def _trial(
    engines: list[Engine],
    timeline: Timeline,
    entrants: dict[str, Any],
    plan: Plan,
    least: float,
    notes: list[str],
) -> Trial:
    past = Past(timeline)
    timed = plan.split != "random" and bool(np.ptp(timeline.rows.time))
    contenders: dict[str, Contender] = {**rules(past, timed=timed)}

    def joined(parts: list[Contender]) -> Contender:
        return Sharded(parts) if parts[1:] else parts[0]

    contenders["trending"] = joined([Rule(partial(trending, engine, past)) for engine in engines])
    contenders[NO_RANKER] = joined([Neighbours(engine) for engine in engines])
    for label, ranker in entrants.items():
        if isinstance(ranker, Model):
            contenders[label] = joined([Learned(engine, label, copy(ranker)) for engine in engines])
        elif isinstance(ranker, str):
            contenders[label] = joined([Blended(engine, notes) for engine in engines])
        else:
            contenders[label] = Own(ranker)
    numbers = [plan.shards > 1 and shard_of(user, plan.shards) for user in timeline.rows.users]
    holders = np.array(numbers, np.int16)[timeline.rows.user]

    def feed(chosen: Array) -> None:
        for number, engine in enumerate(engines):
            if len(own := chosen[holders[chosen] == number]):
                engine.load(timeline.rows.take(own))
        past.feed(chosen)
        for contender in contenders.values():
            if isinstance(contender, Own):
                contender.feed(timeline, chosen)

    return Trial(timeline, contenders, feed, plan, least)


def _read(
    engines: list[Engine],
    data: Any,
    columns: Given | None,
    mapping: SourceDecoder | None,
    items: Any,
    trust: Any,
) -> tuple[Source, Ratings]:
    """The source and its rows, each under its user's id. The engines get all the rest."""
    engine = engines[0]
    given = None if isinstance(data, Ratings) else data
    scale, actions = engine.parameters.scale, engine.rules.actions
    source = Source(
        given, scale, columns, actions=actions, mapping=mapping, items=items, trust=trust
    )
    ratings: Ratings = data if isinstance(data, Ratings) else source.ratings
    others: list[Event] = [*source.catalogue]
    if source.recording:  # Only what it leaves in a store: nothing that was unrated or forgotten.
        weights = engine.parameters.actions
        with Recommender(scale=source.scale, actions=weights, memory=0, **_SCRATCH) as rec:
            rec.engine.load_source(source)
            others = list(rec.export())
        ratings = Ratings.of([event for event in others if isinstance(event, Rate)])
    if not len(ratings):
        fault = f"; the first fault is {source.bad_rows[0]}" if source.bad_rows else ""
        raise InvalidInput(f"there are no events to evaluate on{fault}")
    for engine in engines:
        engine.begin_replay()
        engine.set_scale(source.scale)
        engine.apply([event for event in others if isinstance(event, Describe | Trust)])
    merges = Merges(event for event in others if isinstance(event, Merge))
    owners, places = Labels.of(list(map(merges.owner, ratings.users)))
    return source, replace(ratings, users=owners, user=places[ratings.user])


def _notes(source: Source) -> list[str]:
    notes = source.notes[:]
    if source.scale_inferred:
        low, high = source.scale
        notes.append(f"the scale was taken to be {low:g} to {high:g}; set `scale` to choose")
    if source.bad_count:
        notes.append(f"bad rows left out: {source.bad_count:,}; the first is {source.bad_rows[0]}")
    return notes
