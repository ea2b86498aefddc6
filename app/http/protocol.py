"""uvicorn's HTTP protocol, with a bound on the part of a request that precedes its body."""

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from toprecs.http.openapi import JSON, Problem

MAX_URL_BYTES = 2**16 - 1  # The most that the parser takes.
MAX_HEAD_BYTES = 2**20


class BoundedProtocol(HttpToolsProtocol):
    """uvicorn alone would gather a URL or a header without end."""

    _head_bytes: int | None = None  # None outside a head.

    def on_message_begin(self) -> None:
        self._head_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._head_bytes is not None and not self.transport.is_closing():
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                self.send_400_response(f"the headers are larger than {MAX_HEAD_BYTES} bytes")

    def send_400_response(self, msg: str) -> None:
        if len(getattr(self, "url", b"")) > MAX_URL_BYTES:
            msg = f"the URL is longer than {MAX_URL_BYTES} bytes; use POST /recommendations"
        body = msgspec.json.encode(Problem(msg))
        head = ["HTTP/1.1 400 Bad Request", "connection: close", f"content-type: {JSON}"]
        self.transport.write("\r\n".join([*head, f"content-length: {len(body)}\r\n\r\n"]).encode())
        self.transport.write(body)
        self.transport.close()
