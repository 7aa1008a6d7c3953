"""An ASGI app served in memory: no port, but the streaming and disconnects of a real server."""

import asyncio
import inspect
import logging
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, MutableMapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from toolrig.client.errors import ConnectionLost
from toolrig.client.http import HeaderLines, HttpServer, Stream

Message = MutableMapping[str, Any]
AsgiApp = Callable[
    [Message, Callable[[], Awaitable[Message]], Callable[[Message], Awaitable[None]]],
    Awaitable[None],
]


class LifespanFailed(Exception):
    """An ASGI app could not start or stop."""


@asynccontextmanager
async def run_lifespan(app: AsgiApp, state: dict[str, Any]) -> AsyncIterator[None]:
    """Start an ASGI app and stop it afterwards, as a server would."""
    events: asyncio.Queue[Message] = asyncio.Queue()
    answers: asyncio.Queue[Message | None] = asyncio.Queue()
    raised: list[BaseException] = []

    async def run() -> None:
        scope = {"type": "lifespan", "asgi": {"version": "3.0"}, "state": state}
        try:
            await app(scope, events.get, answers.put)
        except (Exception, SystemExit) as error:
            raised.append(error)
        finally:
            answers.put_nowait(None)

    async def step(name: str) -> bool:
        events.put_nowait({"type": f"lifespan.{name}"})
        answer = await answers.get()
        # An app that raises without saying that it failed has no lifespan, which ASGI allows.
        if answer and answer["type"].endswith(".failed"):
            cause = raised[0] if raised else None
            reason = repr(cause) if cause else answer.get("message", "")
            raise LifespanFailed(f"The app's {name} failed: {reason}") from cause
        return answer is not None and answer["type"].startswith("lifespan.")

    task = asyncio.create_task(run())
    try:
        started = await step("startup")
        try:
            yield
        finally:
            if started:
                await step("shutdown")
    finally:
        if not task.done():
            task.cancel()
            await asyncio.wait([task])


logger = logging.getLogger("toolrig.client")

#: With a port, because the official SDK's Host check allows only `localhost:*`.
HOST = "localhost:8000"
_PARTS_AHEAD = 64
_GRACE_SECONDS = 0.5


class AsgiServer(HttpServer):
    """`async with` runs the app's lifespan. Without it, requests are still answered."""

    def __init__(self, app: AsgiApp) -> None:
        self.app = app
        self._state: dict[str, Any] = {}
        self._running: dict[asyncio.Task[None], _AsgiRequest] = {}
        self._lifespan = AsyncExitStack()

    async def start(self) -> None:
        await self._lifespan.enter_async_context(run_lifespan(self.app, self._state))

    async def open(
        self,
        method: str,
        url: str,
        headers: HeaderLines,
        body: bytes,
        hang_up_at: Callable[[bytes], bool] | None = None,
    ) -> Stream:
        connection = _AsgiRequest(body, hang_up_at)
        connection.only_listens = method == "GET" and ("accept", "text/event-stream") in headers
        scope = self.scope(method, url, headers, len(body))
        task = asyncio.create_task(connection.serve(self.app, scope))
        self._running[task] = connection
        task.add_done_callback(self._running.pop)
        try:
            await connection.started()
        except BaseException:
            connection.hang_up()
            raise
        return connection

    async def idle(self) -> None:
        """Wait until the app has finished every request, even those whose client has left."""
        while running := [task for task, each in self._running.items() if not each.only_listens]:
            await asyncio.wait(running)

    async def aclose(self) -> None:
        for connection in self._running.values():
            connection.hang_up()
        if running := [task for task in self._running if not task.done()]:
            _, stuck = await asyncio.wait(running, timeout=_GRACE_SECONDS)
            for task in stuck:
                task.cancel()
            await asyncio.wait(running, timeout=_GRACE_SECONDS)
        await self._lifespan.aclose()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def scope(self, method: str, url: str, headers: HeaderLines, length: int) -> Message:
        scheme, host, path, query, _ = urlsplit(url)
        lines = [(name.lower().encode(), value.encode()) for name, value in headers]
        given = dict(lines)
        if b"host" not in given:
            lines.append((b"host", (host or HOST).encode()))
        if length and b"content-length" not in given:
            lines.append((b"content-length", b"%d" % length))
        return {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.4"},
            "http_version": "1.1",
            "method": method.upper(),
            "scheme": scheme or "http",
            "path": unquote(path or "/"),
            "raw_path": (path or "/").encode(),
            "query_string": query.encode(),
            "root_path": "",
            "headers": lines,
            "client": ("127.0.0.1", 50000),
            "server": ("127.0.0.1", 8000),
            "state": self._state.copy(),
        }


class _AsgiRequest:
    """One request: `receive` and `send` for the app, and a `Stream` for the client."""

    def __init__(self, body: bytes, hang_up_at: Callable[[bytes], bool] | None) -> None:
        self.status = 0
        #: Whether it is a stream that stays open for whatever the app may say.
        self.only_listens = False
        self.header_lines: HeaderLines = []
        self._request: bytes | None = body
        self._hang_up_at = hang_up_at
        self._parts: deque[bytes] = deque()
        self._complete = False
        self._closed = False
        self._waiters: list[asyncio.Future[None]] = []

    async def serve(self, app: AsgiApp, scope: Message) -> None:
        try:
            await app(scope, self._receive, self._send)
        except (Exception, SystemExit):
            if not self._closed or self._complete:
                logger.exception("The app raised on %s %r", scope["method"], scope["path"])
        finally:
            if not self.status and not self._closed:
                self.status, self._complete = 500, True
                self._parts.append(b"Internal Server Error")
            self.hang_up()

    async def started(self) -> None:
        while not self.status:
            await self._more()

    async def read(self) -> bytes:
        while not self._parts:
            if self._complete:
                return b""
            await self._more()
        self._wake()
        return self._parts.popleft()

    async def aclose(self) -> None:
        self.hang_up()

    def hang_up(self) -> None:
        self._closed = True
        self._wake()

    async def _receive(self) -> Message:
        if self._request is not None:
            body, self._request = self._request, None
            return {"type": "http.request", "body": body, "more_body": False}
        while not (self._closed or self._complete):
            await self._change()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        while len(self._parts) >= _PARTS_AHEAD and not self._closed:
            await self._change()
        part = bytes(message.get("body", b""))
        if part and self._hang_up_at and self._hang_up_at(part):
            self.hang_up()
        if self._closed:
            raise ConnectionResetError("The client has gone.")
        if message["type"] == "http.response.start":
            self.status = message["status"]
            self.header_lines = [
                (name.decode("latin-1"), value.decode("latin-1"))
                for name, value in message.get("headers", ())
            ]
        elif message["type"] == "http.response.body":
            if part:
                self._parts.append(part)
            self._complete = not message.get("more_body", False)
        self._wake()

    async def _more(self) -> None:
        if self._closed:
            raise ConnectionLost("The connection closed before the answer was complete.")
        await self._change()

    def _change(self) -> asyncio.Future[None]:
        self._waiters.append(asyncio.get_running_loop().create_future())
        return self._waiters[-1]

    def _wake(self) -> None:
        while self._waiters:
            if not (waiter := self._waiters.pop()).done():
                waiter.set_result(None)


def accepts(function: Any, count: int) -> bool:
    """Whether it can be called with this many arguments."""
    try:
        inspect.signature(function).bind(*range(count))
    except (TypeError, ValueError):
        return False
    return True


def is_asgi_app(thing: object) -> bool:
    if not accepts(thing, 3) or inspect.isclass(thing):
        return False
    # A wrapper that takes `*args` could be either. An ASGI app is awaited.
    is_async = any(map(inspect.iscoroutinefunction, (thing, type(thing).__call__)))
    return is_async or not accepts(thing, 0)
