"""Runs the consumers around an engine, with Kafka or without."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from toprecs.consumers import mailbox
from toprecs.consumers.engine import Engine
from toprecs.consumers.ingest import IngestConsumer
from toprecs.consumers.logins import Asked, QueryConsumer
from toprecs.consumers.metrics import Stats
from toprecs.consumers.retrain import Retrainer
from toprecs.consumers.scoring import SHARE, Scorer
from toprecs.stream.blend import Check, Untrainable
from toprecs.stream.errors import InvalidInput, ToprecsError
from toprecs.stream.events import Event
from toprecs.stream.kafka.settings import KafkaSettings
from toprecs.stream.logins import Answer, Login
from toprecs.stream.parse import convert_events
from toprecs.stream.shards import OtherShard

if TYPE_CHECKING:
    from toprecs.consumers.kafka.runtime import KafkaRuntime


class Service:
    """With no brokers in `kafka`, writes go straight to the engine. Any thread may call it.

    `ingest` and `queries` are the consumers. They take records from memory as well as from Kafka.
    """

    def __init__(
        self,
        engine: Engine,
        kafka: KafkaSettings | None = None,
        *,
        fresh_wait: float = 1.0,
        login_ttl: float | None = None,
        scoring: float = SHARE,
    ) -> None:
        self.engine = engine
        self.stats = Stats()
        self.kafka_settings = kafka or KafkaSettings()
        self.ingest = IngestConsumer(engine, self.stats, kafka)
        self.scorer = Scorer(engine, scoring)
        self.ingest.before_applying = self.scorer.before
        self.queries = QueryConsumer(engine, self.stats, login_ttl=login_ttl)
        self._kafka: KafkaRuntime | None = None
        if kafka and kafka.servers:
            from toprecs.consumers.kafka import runtime  # kafka-python is slow to import.

            self._kafka = runtime.KafkaRuntime(self.ingest, self.queries, kafka)
            self.queries.wait_until_fresh = partial(
                self._kafka.freshness.wait_until_fresh, fresh_wait
            )
        elif self.kafka_settings.shards > 1:
            raise InvalidInput("shards share their events through Kafka; add --kafka HOST:PORT")
        elif engine.position:
            raise InvalidInput(
                f"the store in {engine.folder} follows the topic {engine.position.topic}, so with "
                "no broker its answers would never be fresh; add --kafka HOST:PORT"
            )
        self.relay_wait = self.kafka_settings.session_timeout + 2 * fresh_wait + 3
        """Seconds to wait for another shard, in which a replica can take a dead one's place."""
        self._compiled = False
        self._stopping = threading.Event()
        self._error: BaseException | None = None
        self._main = self._thread("service", self._run)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._main.join()

    @property
    def ready(self) -> bool:
        """Whether answers will be quick and current: compiled, connected and caught up."""
        running = self._compiled and not self._stopping.is_set()
        return running and (not self._kafka or self._kafka.ready)

    @property
    def readable(self) -> bool:
        """Whether it is ready, or has only an outage of Kafka to blame."""
        running = self._compiled and not self._stopping.is_set()
        return running and (not self._kafka or self._kafka.readable)

    def start(self) -> None:
        """Begin in the background, and return at once."""
        self._main.start()

    def stop(self) -> None:
        """Finish the batches under way, commit, and leave the group. The engine stays open.

        A service that is still compiling has begun none of that, and is not waited for.
        """
        self._stopping.set()
        if self._compiled:
            self._main.join()

    def wait(self, timeout: float | None = None) -> bool:
        """Whether the service has ended. If an error ended it, that is raised."""
        self._main.join(timeout)
        if self._main.is_alive():
            return False
        if self._error:
            raise self._error
        return True

    def submit(self, events: list[Event]) -> None:
        """Return once checked events are durable: in the topic if there is one, else stored."""
        if self._kafka:
            self._kafka.submit(events)
        else:
            with self._ending_without_memory():
                self.scorer.before(events)
                self.engine.apply(events)
            self.stats.applied(events)

    def answer(self, login: Login) -> Answer:
        """The login's answer, after waiting at most `fresh_wait` for earlier ratings.

        Raises `OtherShard` where it is for `relay` to get.
        """
        [outcome] = self.answer_all([login])
        if isinstance(outcome, ToprecsError):
            raise outcome
        return outcome

    def answer_all(
        self, logins: Sequence[Asked], queued: float = 0.0, costly: bool = False
    ) -> list[Answer | ToprecsError]:
        """Each login's answer or error, after one such wait for all, less any seconds `queued`."""
        with self._ending_without_memory():
            return self.queries.answer_all(logins, queued, costly)

    def relay(self, login: Login, other: OtherShard, history: bool = False) -> Future[Any]:
        """Another shard's answer, or its user's `history`. Cancel it after `relay_wait`."""
        if not (self._kafka and self._kafka.relay):
            raise other
        if self._kafka.freshness.outage:
            raise ToprecsError(f"that user is in {other.shard}, and Kafka is out of reach")
        return self._kafka.relay.ask(login, other, history)

    @contextmanager
    def _ending_without_memory(self) -> Iterator[None]:
        """Else it would stay ready, and fail every request."""
        try:
            yield
        except MemoryError as error:
            self._error = self._error or error
            self._stopping.set()
            raise

    def _run(self) -> None:
        admin = self.engine.admin
        commands: mailbox.Handlers = {
            "status": lambda: (admin.status(), admin.advice()),
            "train": admin.train,
            "train blend": self._train_blend,
            "submit": self._submit_unchecked,
            "purge": admin.purge,
        }
        with ExitStack() as undo:
            undo.enter_context(mailbox.answering(self.engine.folder, commands))
            self.engine.warm_up()
            self.engine.shelves.warn_of_untrained(self.engine.rankers.trained())
            self._compiled = self.scorer.is_on = True
            if self._stopping.is_set():
                return
            if self._kafka:
                undo.enter_context(self._kafka.running(self._thread))
            retrainer = Retrainer(self.engine, self.submit, lambda: self.ready)
            retrainer.start()
            undo.callback(retrainer.stop)
            tidy_log = undo.enter_context(admin.tidying_log())
            while not self._stopping.wait(1):
                admin.require_sound()
                tidy_log()

    def _submit_unchecked(self, values: list[Any]) -> bool:
        self.submit(convert_events(values, self.engine.rules, time.time()))
        return True

    def _train_blend(self) -> Check | str:
        """Its check, or why there is nothing to train."""
        if not self.ready:
            raise ToprecsError("the service is starting or catching up; train once it is ready")
        try:
            return self.engine.train_blend(self.submit)
        except Untrainable as reason:
            return str(reason)

    def _thread(self, name: str, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._error = self._error or error
                self._stopping.set()

        return threading.Thread(target=guarded, name=f"toprecs-{name}", daemon=True)
