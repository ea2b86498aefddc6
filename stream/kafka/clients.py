"""Opens kafka-python's clients with safe options, and turns their failures into ours."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from kafka import KafkaConsumer, errors
from kafka.net.sasl.oauth import AbstractTokenProvider

from toprecs.stream.errors import InvalidInput
from toprecs.stream.kafka.compat import UntrustedBroker, open_network
from toprecs.stream.kafka.settings import KafkaRefused, KafkaSettings, KafkaUnavailable

CONNECT_MS = 4000
REQUEST_MS = 10_000
POLL_MS = 100
METADATA_MS = 10_000
_REFUSALS = (
    errors.GroupMaxSizeReachedError,
    errors.IllegalSaslStateError,
    errors.IncompatibleBrokerVersion,
    errors.InconsistentGroupProtocolError,
    errors.InvalidConfigurationError,
    errors.InvalidGroupIdError,
    errors.InvalidPartitionsError,
    errors.InvalidRecordError,
    errors.InvalidReplicationAssignmentError,
    errors.InvalidReplicationFactorError,
    errors.InvalidRequestError,
    errors.InvalidRequiredAcksError,
    errors.InvalidSessionTimeoutError,
    errors.InvalidTimestampError,
    errors.InvalidTopicError,
    errors.KafkaConfigurationError,
    errors.MessageSizeTooLargeError,
    errors.PolicyViolationError,
    errors.RecordListTooLargeError,
    errors.SaslAuthenticationFailedError,
    errors.UnrecognizedBrokerVersion,
    errors.UnsupportedCodecError,
    errors.UnsupportedCompressionTypeError,
    errors.UnsupportedForMessageFormatError,
    errors.UnsupportedSaslMechanismError,
    errors.UnsupportedVersionError,
)


class _TokenFile(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, path: str, extensions: dict[str, str]) -> None:
        self._path, self._extensions = Path(path), extensions
        try:
            self.token()
        except (OSError, UnicodeError):
            # The name is not quoted, in case the token itself was given.
            raise InvalidInput("`sasl_oauth_token_file` does not name a readable file") from None

    def extensions(self) -> dict[str, str]:
        return self._extensions

    def token(self) -> str:
        return self._path.read_text("ascii").strip()


def _tls(settings: KafkaSettings) -> ssl.SSLContext:
    """Built here because kafka-python's own `ssl_crlfile` raises TypeError."""
    step = "`ssl_cafile`"
    try:
        context = ssl.create_default_context(cafile=settings.ssl_cafile)
        # Python 3.13's default refuses authorities that lack optional fields, as Strimzi's do.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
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
    token_file, extensions = settings.sasl_oauth_token_file, settings.oauth_extensions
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
        "sasl_oauth_token_provider": _TokenFile(token_file, extensions) if token_file else None,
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
    # The password goes straight to the network, because the admin client logs its own options.
    network_options = {
        "sasl_plain_password": settings.sasl_plain_password,
        "socket_connection_setup_timeout_ms": CONNECT_MS,
        "socket_connection_setup_timeout_max_ms": REQUEST_MS,
    }

    def network(**configs: Any) -> Any:
        networks.append(open_network(**configs | network_options))
        return networks[-1]

    options = _shared_options(settings) | options
    with explained(f"connect to {settings.servers}"):
        try:
            return kind(client_id=f"toprecs-{role}", kafka_client=network, **options)
        except errors.KafkaError as error:
            for opened in networks:
                opened.close()  # A constructor that fails leaves its thread and sockets behind.
            if isinstance(error, UntrustedBroker):
                raise KafkaRefused(f"{settings.servers} is not trusted: {error.args[0]}") from None
            raise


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
