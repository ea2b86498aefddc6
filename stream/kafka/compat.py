"""kafka-python's network client, mended so that it creates no topic and loses no bytes.

Its own drops the bytes that arrive together with a hang-up, and a broker hangs up right after
refusing a password. It also reads 4 KiB at a time, and waits for the GIL after each.
"""

import ssl
from functools import partial
from socket import socket
from typing import Any

from kafka import errors
from kafka.net.compat import KafkaNetClient

READ_BYTES = 2**18


def open_network(**configs: Any) -> Any:
    network = KafkaNetClient(**configs)
    # kafka-python drops this option on its way here, so a deleted topic would come back at once.
    network._manager.cluster.config["allow_auto_create_topics"] = False
    build = network._manager._build_transport

    async def build_mended(*arguments: Any, **options: Any) -> Any:
        transport = await build(*arguments, **options)
        transport._sock_recv = partial(_receive, transport._sock)
        return transport

    network._manager._build_transport = build_mended
    return network


def _receive(connection: socket) -> tuple[bytes, Exception | None]:
    """The bytes that have arrived. A hang-up behind them shows again on the next call."""
    chunks = []
    try:
        while chunk := connection.recv(READ_BYTES):
            chunks.append(chunk)
        failure = errors.KafkaConnectionError("socket disconnected")
    except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
        failure = None
    except OSError as error:
        failure = errors.KafkaConnectionError(error)
    return b"".join(chunks), None if chunks else failure
