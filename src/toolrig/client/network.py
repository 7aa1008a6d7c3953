"""A WebSocket to a URL."""

import logging
from typing import Self
from urllib.parse import urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import (
    ConnectionClosed,
    InvalidHeaderValue,
    InvalidStatus,
    WebSocketException,
)

from toolrig.client.errors import ConnectionLost
from toolrig.client.http import HeaderLines
from toolrig.client.replies import Response
from toolrig.client.sockets import SocketRefused
from toolrig.wire.http import is_loopback


class _ConnectHereOnly(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        return exc  # Messages carry credentials, which go only where they were sent.


class NetworkSocket:
    def __init__(self, connection: ClientConnection) -> None:
        self._connection = connection

    @classmethod
    async def open(cls, url: str, headers: HeaderLines, limit: int) -> Self:
        parts = urlsplit(url)
        try:
            connection = await _ConnectHereOnly(
                "ws" + url.removeprefix("http"),
                additional_headers=headers,
                user_agent_header="toolrig",
                proxy=None if is_loopback(parts.hostname) else True,
                compression=None,
                max_size=limit,
                open_timeout=None,  # The call's deadline covers it.
                close_timeout=1,
                logger=logging.Logger(__name__, logging.ERROR),  # At DEBUG it would log tokens.
            )
        except InvalidStatus as refused:
            sent = refused.response
            lines = {name.lower(): value for name, value in sent.headers.raw_items()}
            raise SocketRefused(Response(bytes(sent.body), sent.status_code, lines)) from None
        except InvalidHeaderValue:
            raise ValueError("A header holds characters that HTTP does not allow.") from None
        except (OSError, WebSocketException) as error:
            place = parts.netloc.rpartition("@")[2]
            raise ConnectionLost(f"No WebSocket at {place}: {error}") from error
        return cls(connection)

    async def send(self, message: bytes) -> None:
        try:
            await self._connection.send(message, text=True)
        except ConnectionClosed as closed:
            raise ConnectionLost(f"The socket has closed: {closed}.") from closed

    async def receive(self) -> bytes:
        try:
            return await self._connection.recv(decode=False)
        except ConnectionClosed as closed:
            raise ConnectionLost(f"The socket closed before the answer came: {closed}.") from closed

    async def aclose(self) -> None:
        await self._connection.close()
