"""Answers requests in memory.

Only the socket is replaced, so urllib3's `Retry`, and the exceptions of both libraries, are real.
"""

import errno
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from io import BytesIO
from typing import Any
from unittest.mock import patch
from urllib.parse import urljoin, urlsplit

from requests import PreparedRequest
from requests.adapters import HTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection
from urllib3.exceptions import NewConnectionError

from toolrig.testing.sandbox.in_process import InProcessRouter
from toolrig.testing.sandbox.messages import NetworkFailure, RequestReader, Sent


def patch_requests(router: InProcessRouter, undo: ExitStack) -> None:
    real_pool_for = HTTPAdapter.get_connection_with_tls_context

    def pool_for(adapter: HTTPAdapter, request: PreparedRequest, *args: Any, **named: Any) -> Any:
        if router.lets_out(request.url or ""):
            return real_pool_for(adapter, request, *args, **named)
        parts = urlsplit(request.url or "")
        origin = f"{parts.scheme}://{parts.netloc}"
        return _Pool(parts.hostname or "", parts.port, router=router, origin=origin)

    undo.enter_context(patch.object(HTTPAdapter, "get_connection_with_tls_context", pool_for))


class _Connection(HTTPConnection):
    def __init__(self, *args: Any, router: InProcessRouter, origin: str, **options: Any) -> None:
        super().__init__(*args, **options)
        self.router = router
        self.origin = origin
        self.default_port = 443 if origin.startswith("https:") else 80  # type: ignore[misc]

    def connect(self) -> None:
        self.sock = _Socket(self)

    @property
    def is_connected(self) -> bool:
        # Each request gets a new socket.
        return False


class _Pool(HTTPConnectionPool):
    ConnectionCls = _Connection


class _Reply(BytesIO):
    """As on a real socket, the answer, or the failure, comes with the first read."""

    def __init__(self, exchange: Callable[[], bytes]) -> None:
        self._exchange: Callable[[], bytes] | None = exchange

    def readline(self, size: int | None = -1, /) -> bytes:
        exchange, self._exchange = self._exchange, None
        if exchange:
            super().__init__(exchange())
        return super().readline(size)


class _Socket:
    """As much of a socket as http.client uses."""

    def __init__(self, connection: _Connection) -> None:
        self._connection = connection
        self._reader = RequestReader()
        self._sent: Sent | None = None
        self._timeout: float | None = None

    def settimeout(self, seconds: float | None) -> None:
        self._timeout = seconds

    def sendall(self, data: bytes) -> None:
        if data:
            self._sent = self._reader.feed(data)

    def makefile(self, mode: str) -> BytesIO:
        return _Reply(self._exchange)

    def _exchange(self) -> bytes:
        assert self._sent is not None
        origin, target = self._connection.origin, self._sent.url
        # A request meant for a proxy names its whole address.
        url = origin + target if target.startswith("/") else urljoin(origin, target)
        answer = self._connection.router.send(replace(self._sent, url=url), self._timeout)
        match answer:
            case NetworkFailure.REFUSED:
                raise NewConnectionError(
                    self._connection,
                    "Failed to establish a new connection: [Errno 111] Connection refused",
                )
            case NetworkFailure.RESET:
                raise ConnectionResetError(errno.ECONNRESET, "Connection reset by peer")
            case NetworkFailure.SILENCE:
                raise TimeoutError("timed out")
        return answer.to_bytes(self._sent.method)

    def close(self) -> None:
        pass
