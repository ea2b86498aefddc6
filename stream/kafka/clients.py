"""Opens kafka-python's clients with safe options, and turns their failures into ours."""

import logging
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from kafka import KafkaConsumer, errors
from kafka.net.sasl.oauth import AbstractTokenProvider

from toprecs.stream.errors import InvalidInput
from toprecs.stream.kafka.compat import open_network
from toprecs.stream.kafka.settings import KafkaRefused, KafkaSettings, KafkaUnavailable

CONNECT_MS = 4000
REQUEST_MS = 10_000
POLL_MS = 100
METADATA_MS = 10_000
_REFUSALS = (
    errors.SaslAuthenticationFailedError,
    errors.UnsupportedSaslMechanismError,
    errors.InvalidReplicationFactorError,
    errors.InvalidSessionTimeoutError,
    errors.InvalidRecordError,
    errors.InvalidTopicError,
    errors.MessageSizeTooLargeError,
    errors.PolicyViolationError,
)


class _ConnectionFailures(logging.Handler):
    """Learns why a connection failed, which kafka-python logs and then reports as a timeout."""

    def __init__(self) -> None:
        super().__init__()
        self.by_thread: dict[str, Exception] = {}

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("Bootstrap connection to") and isinstance(record.args, tuple):
            causes = [part for part in record.args if isinstance(part, Exception)]
            # The last retry may run out of time, which must not hide an earlier refusal.
            if not isinstance(self.by_thread.get(thread := str(record.threadName)), _REFUSALS):
                self.by_thread[thread] = causes[0]


_failures = _ConnectionFailures()
_library_log = logging.getLogger("kafka")
_library_log.addHandler(_failures)
# Its debug lines hold passwords, and it logs every retry as an error. The loops say what matters.
_library_log.setLevel(logging.WARNING)
_library_log.propagate = False


class _TokenFile(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, path: str) -> None:
        self._path = Path(path)
        try:
            self.token()
        except (OSError, UnicodeError):
            # The name is not quoted, in case the token itself was given.
            raise InvalidInput("`sasl_oauth_token_file` does not name a readable file") from None

    def token(self) -> str:
        return self._path.read_text("ascii").strip()


def _tls(settings: KafkaSettings) -> ssl.SSLContext:
    """Built here because kafka-python's own `ssl_crlfile` raises TypeError."""
    step = "`ssl_cafile`"
    try:
        context = ssl.create_default_context(cafile=settings.ssl_cafile)
        if settings.ssl_certfile:
            step = "`ssl_certfile` with `ssl_keyfile` and `ssl_password`"
            password = settings.ssl_password or ""  # None would prompt on the terminal.
            context.load_cert_chain(settings.ssl_certfile, settings.ssl_keyfile, password)
        if settings.ssl_crlfile:
            step = "`ssl_crlfile`"
            context.load_verify_locations(settings.ssl_crlfile)
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
    except OSError as error:
        raise InvalidInput(f"cannot load {step}: {error.strerror}") from None
    return context


def _shared_options(settings: KafkaSettings) -> dict[str, Any]:
    if not settings.servers:
        raise InvalidInput("name the brokers with --kafka HOST:PORT")
    token_file = settings.sasl_oauth_token_file
    return {
        "bootstrap_servers": settings.addresses,
        "bootstrap_timeout_ms": CONNECT_MS,
        "request_timeout_ms": REQUEST_MS,
        "reconnect_backoff_ms": 100,
        "reconnect_backoff_max_ms": 2000,
        "metadata_max_age_ms": METADATA_MS,
        "security_protocol": settings.security_protocol,
        "ssl_context": _tls(settings) if "SSL" in settings.security_protocol else None,
        "sasl_mechanism": settings.sasl_mechanism,
        "sasl_plain_username": settings.sasl_plain_username,
        "sasl_plain_password": settings.sasl_plain_password,
        "sasl_oauth_token_provider": _TokenFile(token_file) if token_file else None,
    }


@contextmanager
def explained(task: str) -> Iterator[None]:
    """Raise kafka-python's errors as either a refusal or something to wait out."""
    try:
        yield
    except errors.AuthorizationError as error:
        raise KafkaRefused(f"Kafka refused to {task}: {error}; check the ACLs") from error
    except _REFUSALS as error:
        raise KafkaRefused(f"Kafka refused to {task}: {error}") from error
    except errors.KafkaError as error:
        raise KafkaUnavailable(f"cannot {task}: {error}") from error


def connect(kind: Any, settings: KafkaSettings, role: str, **options: Any) -> Any:
    """A connected consumer, producer or admin client."""
    networks = []

    def network(**configs: Any) -> Any:
        networks.append(open_network(**configs))
        return networks[-1]

    name = f"toprecs-{role}"
    threads = f"kafka-io-{name}", threading.current_thread().name
    options = _shared_options(settings) | options
    with explained(f"connect to {settings.servers}"):
        try:
            return kind(client_id=name, kafka_client=network, **options)
        except errors.KafkaError as error:
            for opened in networks:
                opened.close()  # A constructor that fails leaves its thread and sockets behind.
            cause = next(filter(None, map(_failures.by_thread.get, threads)), None)
            if "CERTIFICATE_VERIFY_FAILED" in str(cause):
                raise KafkaRefused(f"{settings.servers} is not trusted: {cause}") from None
            raise (cause if isinstance(cause, errors.KafkaError) else error) from None
        finally:
            for thread in threads:
                _failures.by_thread.pop(thread, None)


@contextmanager
def consumer(settings: KafkaSettings, role: str, **options: Any) -> Iterator[Any]:
    """A consumer that never commits, skips or creates anything by itself, and decodes nothing."""
    safe = {
        "enable_auto_commit": False,
        "auto_offset_reset": "none",
        "isolation_level": "read_committed",
        # A partition that misses a fetch waits for that fetch to end, so keep them short.
        "fetch_max_wait_ms": POLL_MS,
        "fetch_max_bytes": 2 * 2**20,
        "metrics_enabled": False,
    }
    client = connect(KafkaConsumer, settings, role, **safe | options)
    try:
        yield client
    finally:
        with suppress(errors.KafkaError):
            client.close(autocommit=False, timeout_ms=2000)
