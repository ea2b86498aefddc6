"""Runs entries through the consumers with no broker, so that their order alone decides."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby

import msgspec
from msgspec.structs import replace

from toprecs.consumers.service import Service
from toprecs.stream.batching import batched
from toprecs.stream.blend import BLEND, Untrainable
from toprecs.stream.errors import InvalidInput
from toprecs.stream.files.recording import Entry
from toprecs.stream.logins import Answer, Login, Refusal
from toprecs.stream.records import Record

BATCH = 50_000
RETRAIN_GROWTH = 1.5


def records(topic: str, values: Iterable[object]) -> list[Record]:
    """Dated values as records. Their timestamp is infinite, so that it clamps no time."""
    encode = msgspec.json.encode
    return [Record(topic, 0, at, math.inf, encode(value)) for at, value in enumerate(values)]


class Playback:
    """Answers each login from exactly the events before it.

    A ranker is trained when a login first needs it, and again once the events have grown by half.
    So is the blend, if a login or the setting names it and the entries bring no weights.
    """

    def __init__(self, service: Service) -> None:
        self.service = service
        service.engine.begin_replay()
        self._events = 0
        self._own_blend: float | None = None  # the time of the weights last trained here
        self._trained_at: dict[str, int] = {}

    def play(self, entries: Iterable[Entry | Login]) -> Iterator[Answer | Refusal]:
        """Apply the events, and yield the reply to each login."""
        for asking, run in groupby(entries, lambda entry: isinstance(entry, Login)):
            if asking:
                yield from (self.ask(login) for login in run if isinstance(login, Login))
            else:
                for batch in batched(run, BATCH):
                    self.tell(batch)

    def tell(self, events: Sequence[Entry | Login]) -> None:
        """Apply checked events in one write."""
        for rejection in self.service.ingest.handle(records("ratings", events)):
            raise InvalidInput(rejection.reason)
        self._events += len(events)

    def ask(self, login: Login) -> Answer | Refusal:
        """The reply to one login."""
        try:
            engine = self.service.engine
            if ranker := engine.resolved(login).ranker or engine.parameters.ranker:
                self._train(ranker)
        except InvalidInput as error:
            return Refusal(login.id, str(error))
        [reply], _ = self.service.queries.handle(records("logins", [login]))
        return reply.message

    def _train(self, ranker: str) -> None:
        from toprecs.ranking.registry import MODELS

        engine = self.service.engine
        if self._events <= RETRAIN_GROWTH * self._trained_at.get(ranker, 0):
            return
        if ranker in MODELS:
            engine.rankers.train(ranker)
        elif ranker == BLEND and not (engine.blend and engine.blend.time != self._own_blend):
            with suppress(Untrainable):
                event = engine.rankers.trained_blend()
                self._own_blend = engine.admin.status().newest_time
                self.tell([replace(event, time=self._own_blend)])
        self._trained_at[ranker] = self._events
