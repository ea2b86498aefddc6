"""Every use of kafka-python's private parts. Each says what the library does without it."""

import logging
import random
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from kafka import OffsetAndMetadata, errors
from kafka.future import Future
from kafka.net.compat import KafkaNetClient
from kafka.net.inet import create_connection
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport
from kafka.protocol.metadata import MetadataRequest

from toprecs.stream.kafka import batches
from toprecs.stream.records import CREATE_TIME, Record

READ_BYTES = 2**18
RETRY_SECONDS = 0.25


class UntrustedBroker(errors.KafkaConnectionError):  # type: ignore[misc]
    """A broker's certificate failed its checks."""


_FINAL = (
    UntrustedBroker,
    errors.IncompatibleBrokerVersion,
    errors.SaslAuthenticationFailedError,
    errors.UnsupportedSaslMechanismError,
)


def open_network(**configs: Any) -> Any:
    """The network client beneath a consumer, a producer or an admin client."""
    if "SASL" in configs["security_protocol"]:
        for name in ("kafka.net.connection", "kafka.protocol.parser"):
            logging.getLogger(name).addFilter(_holds_no_credential)
    selector = NetworkSelector(**configs)
    manager = _Connections(selector, **configs)
    # kafka-python drops this option on its way here, so a deleted topic would come back at once.
    manager.cluster.config["allow_auto_create_topics"] = False
    return KafkaNetClient(selector, manager)


def _holds_no_credential(record: logging.LogRecord) -> bool:
    """At debug level kafka-python logs each request, and its bytes, passwords included."""
    text = record.getMessage() if record.levelno <= logging.DEBUG else ""
    return "SaslAuthenticateRequest" not in text and not (" Send: " in text and "toprecs-" in text)


class _Transport(KafkaTCPTransport):  # type: ignore[misc]
    def _sock_recv(self) -> tuple[bytes, Exception | None]:
        """The bytes that have arrived. A hang-up behind them shows again on the next call.

        kafka-python drops bytes that arrive with a hang-up, such as the refusal of a password.
        It also reads 4 KiB at a time, and waits for the GIL after each.
        """
        chunks = []
        try:
            while chunk := self._sock.recv(READ_BYTES):
                chunks.append(chunk)
            failure = errors.KafkaConnectionError("socket disconnected")
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            failure = None
        except OSError as error:
            failure = errors.KafkaConnectionError(error)
        return b"".join(chunks), None if chunks else failure


class _TlsTransport(_Transport, KafkaSSLTransport):  # type: ignore[misc]
    async def handshake_by(self, deadline: float) -> None:
        """kafka-python's own handshake waits for ever on a silent peer."""
        while True:
            try:
                self._sock.do_handshake()
                return
            except ssl.SSLWantReadError:
                await self._net.wait_read(self._sock, deadline)
            except ssl.SSLWantWriteError:
                await self._net.wait_write(self._sock, deadline)


class _Connections(KafkaConnectionManager):  # type: ignore[misc]
    async def _build_transport(self, node: Any, timeout_at: float) -> Any:
        options = self.config["socket_options"]
        socket = await create_connection(self._net, node.host, node.port, options, None, timeout_at)
        if not self.ssl_enabled:
            return _Transport(self._net, socket, node.host)
        context = self.config["ssl_context"]
        transport = _TlsTransport(self._net, socket, node.host, ssl_context=context)
        try:
            await transport.handshake_by(timeout_at)
        except (OSError, errors.KafkaTimeoutError) as error:
            transport.close()
            untrusted = isinstance(error, ssl.SSLCertVerificationError)
            kind = UntrustedBroker if untrusted else errors.KafkaConnectionError
            raise kind(f"the TLS handshake failed: {error}") from None
        return transport

    async def _do_bootstrap(self, deadline: float | None) -> bool:
        """Try every address, and raise the true cause if none answers.

        kafka-python gives a silent address all of its time, and reports any cause as a timeout.
        """
        addresses = self.cluster.bootstrap_brokers()
        while True:
            failures = []
            for address in random.sample(addresses, len(addresses)):
                try:
                    await self._learn_brokers(address.node_id)
                    return True
                except errors.KafkaError as error:
                    failures.append(error)
            final = [failure for failure in failures if isinstance(failure, _FINAL)]
            if final or self.closed or time.monotonic() + RETRY_SECONDS > (deadline or 0):
                raise (final or failures)[0]
            await self._net.sleep(RETRY_SECONDS)

    async def _learn_brokers(self, node: str) -> None:
        self.reset_backoff(node)
        connection = self.get_connection(node, pop_on_close=False, refresh_metadata_on_err=False)
        try:
            await connection
            await self.cluster.refresh_metadata(node)
        finally:
            self._conns.pop(node, connection).close()
        if not self.cluster.brokers():
            raise errors.BrokerNotAvailableError("no broker has joined the cluster yet")
        self.cluster.start_refresh_loop()


def any_broker_answers(client: Any, timeout_ms: int) -> bool:
    """Ask all known brokers at once. The public calls pick one, which may be the one that died."""
    manager, answered = client._manager, Future()

    async def ask_all() -> None:
        nodes = [broker.node_id for broker in manager.cluster.brokers()]
        for node in nodes:
            reply = manager.send(MetadataRequest(topics=[]), node)
            reply.add_callback(lambda _: answered.is_done or answered.success(True))
        await manager.wait_for(answered, timeout_ms)

    with suppress(errors.KafkaError):
        manager.run(ask_all)
    return bool(answered.is_done)


def ask_for_topics(consumer: Any, names: list[str]) -> Callable[[], list[Any]]:
    """Ask now, and give a way to wait for the answer. The admin client can only ask and wait."""
    manager, topics = (
        consumer._manager,
        [MetadataRequest.MetadataRequestTopic(name=n) for n in names],
    )

    async def ask() -> Any:
        return await manager.send(MetadataRequest(topics=topics, allow_auto_topic_creation=False))

    reply = manager.call_soon(ask)
    return lambda: (reply.value or manager.run(manager.wait_for, reply, None)).topics


def wake_for_records(consumer: Any) -> None:
    """kafka-python sleeps through a poll if its records arrive just as the poll begins."""
    fetcher = consumer._fetcher
    forget_done = fetcher._clean_done_fetch_futures

    async def forget_once_taken() -> None:
        if not fetcher._completed_fetches:
            await forget_done()

    fetcher._clean_done_fetch_futures = forget_once_taken


def follow_leaders(consumer: Any) -> None:
    """Make a question about offsets look up the leaders again if any partition goes unanswered.

    kafka-python asks a former leader until its time is up, and raises KeyError for an unknown one.
    """
    ask = consumer._fetcher._send_list_offsets_requests

    async def ask_all(partitions: dict[Any, int]) -> Any:
        found, unanswered = await ask(partitions)
        if len(found) < len(partitions):
            raise errors.StaleMetadata()
        return found, unanswered

    consumer._fetcher._send_list_offsets_requests = ask_all


def look_up_leaders(consumer: Any) -> None:
    """Refresh the metadata soon. A frozen leader sends no error that would cause that."""
    consumer._cluster.request_update()


def seek(consumer: Any, partition: Any, offset: int, epoch: int) -> None:
    """The public `seek` takes no leader epoch, without which a truncation can pass unseen."""
    consumer._subscription.seek(partition, OffsetAndMetadata(offset, "", epoch))


def position(consumer: Any, partition: Any) -> tuple[int, int]:
    """The next offset, and the leader epoch before it. The public `position` gives no epoch."""
    offset, _, epoch = consumer._subscription.assignment[partition].position
    return offset, epoch


def mend_unpacking(consumer: Any, unreadable: Callable[[Any, Any, Exception], None]) -> None:
    """Pass over a batch that cannot be unpacked, unless `unreadable(partition, batch, why)` raises.

    kafka-python cannot get past one. It also forgets the leader epoch at each empty fetch, fails on
    a header name that is not UTF-8, and spends most of ingest's time on building its records.
    """

    class PartitionRecords(consumer._fetcher.PartitionRecords):  # type: ignore[misc]
        def _unpack_records(self, partition: Any, fetched: Any, *_: Any) -> Iterator[Record]:
            self.leader_epoch = position(consumer, partition)[1]
            for batch in fetched:
                try:
                    for record in self._records_of(partition, batch):
                        self.next_fetch_offset = record[2] + 1
                        yield record
                except (MemoryError, errors.UnsupportedCodecError):
                    raise  # This machine's fault, and not the batch's.
                except Exception as error:  # Each codec has errors of its own.
                    if batch.magic < 2:
                        raise  # Where it ends is not known.
                    unreadable(partition, batch, error)
                if batch.magic == 2:
                    self.next_fetch_offset = batch.next_offset
            self.drain()

        def _records_of(self, partition: Any, batch: Any) -> Iterator[Record]:
            topic, number = partition
            if not batch.validate_crc():
                raise errors.CorruptRecordError("it fails its checksum")
            if batch.magic < 2:  # From before Kafka 0.11.
                return (
                    Record(topic, number, r.offset, r.timestamp or -1, r.value, CREATE_TIME, r.key)
                    for r in batch
                )
            self.leader_epoch = batch.leader_epoch
            self._consume_aborted_transactions_up_to(batch.last_offset)
            if batch.records_count and self._contains_abort_marker(batch):  # Compaction empties it.
                self.aborted_producer_ids.discard(batch.producer_id)
            if batch.is_control_batch or self._is_batch_aborted(batch):
                return iter(())
            batch._maybe_uncompress()
            return batches.records(topic, number, batch, bytes(batch._buffer), batch._pos)

    consumer._fetcher.PartitionRecords = PartitionRecords


def keep_membership(consumer: Any) -> bool:
    """Whether it is a member of its group now, with or without partitions."""
    coordinator = consumer._coordinator
    if coordinator.rejoining:
        # kafka-python forgets a rebalance that new metadata began, if a poll ends halfway through.
        coordinator.request_rejoin()
    return bool(coordinator.stable()) and not coordinator.coordinator_unknown()


def close_producer(producer: Any) -> None:
    """Stop its thread even if records are unsent. `close` gives up before doing that."""
    try:
        producer.close(timeout=0.5)
    except errors.KafkaError:
        producer._sender.force_close()
