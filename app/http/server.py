"""Runs a service behind its HTTP API."""

import logging
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn
from uvicorn.server import HANDLED_SIGNALS

from toprecs.consumers.interpreter import shorten_pauses
from toprecs.consumers.service import Service
from toprecs.http.access import is_loopback
from toprecs.http.api import application
from toprecs.http.protocol import BoundedProtocol
from toprecs.settings import Settings
from toprecs.stream.errors import InvalidInput, ToprecsError

DEFAULT_PORT = 8000

log = logging.getLogger(__name__)


def check(settings: Settings) -> None:
    """Refuse to offer the data to a network without a token."""
    if settings.token and settings.token == settings.read_token:
        raise InvalidInput("`read_token` must differ from `token`, which can also write and delete")
    if not (settings.token or settings.read_token) and not is_loopback(settings.host):
        raise InvalidInput(
            f"other machines can reach `host` {settings.host!r}, so it needs a token: "
            "set TOPRECS_TOKEN"
        )


def serve(
    service: Service, settings: Settings, on_listening: Callable[[str], object] | None = None
) -> None:
    """Start the service, and answer HTTP until SIGTERM, SIGINT or the service's end.

    Requests under way finish first. The service's fatal error, if any, is raised.
    """
    check(settings)
    shorten_pauses()
    server = _Server(service, settings)
    with _listener(settings) as listener, _stopping_on_signals(server):
        host, port = listener.getsockname()[:2]
        url = f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
        service.start()
        try:
            log.info("listening", extra={"url": url})
            if on_listening:
                on_listening(url)
            server.run([listener])
        finally:
            service.stop()
    service.wait(0)


class _Server(uvicorn.Server):
    def __init__(self, service: Service, settings: Settings) -> None:
        config = uvicorn.Config(
            application(service, settings.token, settings.read_token),
            http=BoundedProtocol,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,  # Paths hold users' ids, which `purge` could not erase from logs.
            proxy_headers=False,
            server_header=False,
            headers=[("X-Content-Type-Options", "nosniff"), ("Cache-Control", "no-store")],
            timeout_keep_alive=75,  # Outlasts the minute for which proxies reuse a connection.
            timeout_graceful_shutdown=15,
        )
        super().__init__(config)
        self._service = service
        self._was_ready = False

    async def on_tick(self, counter: int) -> bool:
        if (ready := self._service.ready) != self._was_ready:
            self._was_ready = ready
            log.info("ready" if ready else "not ready")
        try:
            return await super().on_tick(counter) or self._service.wait(0)
        except Exception:
            return True  # `serve` raises it once the requests under way have their replies.


def _listener(settings: Settings) -> socket.socket:
    try:
        return _listen(settings.host, DEFAULT_PORT if settings.port is None else settings.port)
    except ToprecsError:
        if settings.port is not None or not settings.kafka.servers:
            raise
    # Several instances may share a machine, and they are mainly reached through Kafka.
    log.warning("the default port is taken, so another is used", extra={"port": DEFAULT_PORT})
    return _listen(settings.host, 0)


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        both = host == "::" and socket.has_dualstack_ipv6()  # Every address includes IPv4's.
        listener = socket.create_server((host, port), family=family, dualstack_ipv6=both)
    except OSError as error:
        raise ToprecsError(
            f"cannot listen on {host}:{port}: {error.strerror}; choose another `host` or `port`"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


@contextmanager
def _stopping_on_signals(server: uvicorn.Server) -> Iterator[None]:
    """uvicorn raises a signal again after it stops, which would end the process too early."""

    def stop(*_: object) -> None:
        server.should_exit = True

    in_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, stop) for number in HANDLED_SIGNALS if in_main_thread}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
