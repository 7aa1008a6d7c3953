"""A WebSocket as its transport sees it, and one to an ASGI app in memory."""

import asyncio
import logging
from collections.abc import Callable
from typing import Protocol

from toolrig.client.asgi import AsgiApp, AsgiServer, Message
from toolrig.client.errors import ConnectionLost
from toolrig.client.http import HeaderLines
from toolrig.client.replies import Response

logger = logging.getLogger("toolrig.client")

_GRACE_SECONDS = 0.5


class Socket(Protocol):
    """Once it has closed, both ways raise ConnectionLost."""

    async def send(self, message: bytes) -> None: ...
    async def receive(self) -> bytes: ...
    async def aclose(self) -> None: ...


class SocketRefused(Exception):
    """The server answered the opening request as plain HTTP."""

    def __init__(self, response: Response) -> None:
        super().__init__(f"The server answered HTTP {response.status}.")
        self.response = response


async def open_in_memory(
    server: AsgiServer,
    url: str,
    headers: HeaderLines,
    hang_up_at: Callable[[bytes], bool] | None = None,
) -> Socket:
    """The connection breaks as the app sends the message that `hang_up_at` picks."""
    scope = server.scope("GET", url, headers, 0)
    del scope["method"]
    scope.update(type="websocket", subprotocols=[], extensions={"websocket.http.response": {}})
    scope["scheme"] = scope["scheme"].replace("http", "ws")
    socket = _MemorySocket(server.app, scope, hang_up_at)
    try:
        await socket.accepted()
    except BaseException:
        await socket.aclose()
        raise
    return socket


class _MemorySocket:
    def __init__(
        self, app: AsgiApp, scope: Message, hang_up_at: Callable[[bytes], bool] | None
    ) -> None:
        self._to_app: asyncio.Queue[Message] = asyncio.Queue()
        self._from_app: asyncio.Queue[Message] = asyncio.Queue()
        self._hang_up_at, self._closed = hang_up_at, False
        self._to_app.put_nowait({"type": "websocket.connect"})
        self._task = asyncio.create_task(self._serve(app, scope))

    async def accepted(self) -> None:
        event = await self._from_app.get()
        if event["type"] != "websocket.accept":
            body = (await self._from_app.get()).get("body", b"") if "status" in event else b""
            raise SocketRefused(Response(body, event.get("status", 403)))

    async def send(self, message: bytes) -> None:
        if self._closed:
            raise ConnectionLost("The socket has closed.")
        self._to_app.put_nowait({"type": "websocket.receive", "text": message.decode()})

    async def receive(self) -> bytes:
        event = await self._from_app.get()
        if event["type"] != "websocket.send":
            self._from_app.put_nowait(event)
            raise ConnectionLost("The socket closed before the answer came.")
        return _data(event)

    async def aclose(self) -> None:
        self._hang_up()
        if not (await asyncio.wait([self._task], timeout=_GRACE_SECONDS))[0]:
            self._task.cancel()

    async def _serve(self, app: AsgiApp, scope: Message) -> None:
        try:
            await app(scope, self._to_app.get, self._take)
        except Exception:
            logger.exception("The app raised on the WebSocket at %r", scope["path"])
        finally:
            self._hang_up()

    async def _take(self, event: Message) -> None:
        is_message = event["type"] == "websocket.send"
        if is_message and self._hang_up_at and self._hang_up_at(_data(event)):
            self._hang_up()
        if self._closed:
            raise ConnectionResetError("The client has gone.")
        self._from_app.put_nowait(event)

    def _hang_up(self) -> None:
        if not self._closed:
            self._closed = True
            self._to_app.put_nowait({"type": "websocket.disconnect", "code": 1006})
            self._from_app.put_nowait({"type": "websocket.close"})


def _data(event: Message) -> bytes:
    return bytes(event.get("bytes") or (event.get("text") or "").encode())
