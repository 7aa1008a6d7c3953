"""The sandbox in memory, for httpx and httpx2, and what a silence costs the caller."""

import asyncio
import threading
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from functools import cache
from typing import Any
from unittest.mock import patch

from toolrig.common.addresses import Address
from toolrig.testing.sandbox.dispatcher import Dispatcher
from toolrig.testing.sandbox.guard import current_guard
from toolrig.testing.sandbox.messages import NetworkFailure, Sent, UpstreamRequest, UpstreamResponse
from toolrig.testing.sandbox.upstream import SandboxError

#: With no deadline to go by, how long a request with no time-out may wait to be cancelled.
_PATIENCE_SECONDS = 5.0
#: A wait has to end before the deadline does, or the tester would be the one to end it.
_SHARE_OF_DEADLINE = 0.9


class InProcessRouter:
    """What the patched HTTP libraries send their requests to."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        loop: asyncio.AbstractEventLoop,
        thread: threading.Thread,
        deadline: float | None,
    ) -> None:
        self._dispatcher = dispatcher
        self._deadline = deadline
        self._loop, self._thread = loop, thread

    def lets_out(self, url: str) -> bool:
        """Whether a request goes to a real socket, where the guard has the last word."""
        guard = current_guard()
        return not guard or (guard.allows(Address.of_url(url)) and not self._dispatcher.find(url))

    def send(self, sent: Sent, timeout: float | None) -> UpstreamResponse | NetworkFailure:
        if threading.current_thread() is self._thread:
            raise SandboxError(
                "A fake's async code must call other upstreams with an async client."
            )
        request = self._address(sent, timeout)
        if request is None:
            return NetworkFailure.REFUSED
        answer = self._submit(request).result()
        if answer is NetworkFailure.SILENCE:
            _time_out(request)
        return answer

    async def send_async(
        self, sent: Sent, timeout: float | None
    ) -> UpstreamResponse | NetworkFailure:
        request = self._address(sent, timeout)
        if request is None:
            return NetworkFailure.REFUSED
        answer = await asyncio.wrap_future(self._submit(request))
        if answer is NetworkFailure.SILENCE:
            await self._let_an_outer_limit_act(timeout)
            _time_out(request)
        return answer

    async def _let_an_outer_limit_act(self, timeout: float | None) -> None:
        """A request with no time-out, or too long a one, is sound inside `asyncio.timeout`."""
        if timeout is not None and (self._deadline is None or timeout <= self._deadline):
            return
        patience = self._deadline * _SHARE_OF_DEADLINE if self._deadline else _PATIENCE_SECONDS
        loop = asyncio.get_running_loop()
        # Where the loop's timers can be seen and none is due in time, there is nothing to wait for.
        timers: list[asyncio.TimerHandle] | None = getattr(loop, "_scheduled", None)
        limit = loop.time() + patience
        if timers is None or any(t.when() < limit and not t.cancelled() for t in timers):
            await asyncio.sleep(patience)

    def _submit(self, request: UpstreamRequest) -> Future[UpstreamResponse | NetworkFailure]:
        return asyncio.run_coroutine_threadsafe(self._dispatcher.exchange(request), self._loop)

    def _address(self, sent: Sent, timeout: float | None) -> UpstreamRequest | None:
        if request := self._dispatcher.route(sent):
            request.in_memory, request.timeout = True, timeout
        return request


def _time_out(request: UpstreamRequest) -> None:
    request.hung, request.waited = request.timeout is None, request.timeout or 0.0


def patch_httpx(httpx: Any, router: InProcessRouter, undo: ExitStack) -> None:
    send_for_real = httpx.HTTPTransport.handle_request
    send_for_real_async = httpx.AsyncHTTPTransport.handle_async_request

    def send(transport: Any, request: Any) -> Any:
        if router.lets_out(str(request.url)):
            return send_for_real(transport, request)
        sent = _sent(request, request.read())
        for _ in _attempts(transport):
            if (answer := router.send(sent, _timeout(request))) is not NetworkFailure.REFUSED:
                break
        return _response(httpx, request, answer)

    async def send_async(transport: Any, request: Any) -> Any:
        if router.lets_out(str(request.url)):
            return await send_for_real_async(transport, request)
        sent = _sent(request, await request.aread())
        for _ in _attempts(transport):
            if (
                answer := await router.send_async(sent, _timeout(request))
            ) is not NetworkFailure.REFUSED:
                break
        return _response(httpx, request, answer)

    undo.enter_context(patch.object(httpx.HTTPTransport, "handle_request", send))
    undo.enter_context(patch.object(httpx.AsyncHTTPTransport, "handle_async_request", send_async))


def _attempts(transport: Any) -> range:
    """A transport's `retries` repeat a connection that failed, and nothing else."""
    return range(1 + getattr(transport._pool, "_retries", 0))


def _sent(request: Any, body: bytes) -> Sent:
    return Sent(request.method, str(request.url), request.headers.multi_items(), body)


def _timeout(request: Any) -> float | None:
    seconds: float | None = request.extensions.get("timeout", {}).get("read")
    return seconds


def _response(httpx: Any, request: Any, answer: UpstreamResponse | NetworkFailure) -> Any:
    match answer:
        case NetworkFailure.REFUSED:
            raise httpx.ConnectError("[Errno 111] Connection refused")
        case NetworkFailure.RESET:
            raise httpx.ReadError("[Errno 104] Connection reset by peer")
        case NetworkFailure.SILENCE:
            raise httpx.ReadTimeout("timed out")
    headers = [
        (name.encode(), value.encode("latin-1"))
        for name, value in answer.framed_headers(request.method)
    ]
    stream = _body_stream(httpx)(answer) if request.method != "HEAD" else httpx.ByteStream(b"")
    return httpx.Response(answer.status, headers=headers, stream=stream)


@cache
def _body_stream(httpx: Any) -> Any:
    class Body(httpx.SyncByteStream, httpx.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, answer: UpstreamResponse) -> None:
            self._answer = answer

        def __iter__(self) -> Iterator[bytes]:
            yield self._answer.sent_body
            if self._answer.cut_short:
                raise httpx.RemoteProtocolError(
                    "peer closed connection without sending complete message body"
                )

        async def __aiter__(self) -> AsyncIterator[bytes]:
            for part in self:
                yield part

    return Body
