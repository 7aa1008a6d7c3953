"""MCP over Streamable HTTP, with no session. A reply is JSON, unless there is progress to send."""

import asyncio
from collections.abc import Iterable
from functools import partial
from typing import Any

from toolrig.runtime.pipeline import RunningApp
from toolrig.surfaces.exchange import HttpExchange, Refused, challenge_headers
from toolrig.surfaces.mcp.peers import Peer
from toolrig.surfaces.mcp.server import McpResponse, McpServer
from toolrig.wire import jsonrpc, mcp
from toolrig.wire.lines import on_one_line

_MOST_WAITING_EVENTS = 1000
_STREAM_HEADERS = (
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
)


class McpEndpoint:
    def __init__(self, running: RunningApp[Any], actions: Iterable[str] | None = None) -> None:
        self._server = McpServer(running, actions)
        self._auth, self._limits = running.app.auth, running.app.limits

    async def __call__(self, exchange: HttpExchange) -> None:
        body = await exchange.read_json(self._limits, self._server.running.clock)
        try:
            value = jsonrpc.parse(body, self._limits)
        except jsonrpc.RpcError as error:
            return await exchange.respond(400, error.response())
        peer = Peer(
            self._auth.credential(exchange.headers) if self._auth else None,
            headers=exchange.headers,
            address=exchange.address,
            revision=exchange.header(b"mcp-protocol-version") or mcp.OLDEST,
            state=exchange.state,
            trace=exchange.trace,
        )
        stream = _Stream(exchange) if _wants_progress(value, exchange) else None
        work = (
            stream.during(self._server, value, peer) if stream else self._server.answer(value, peer)
        )
        answer = await exchange.while_connected(work, self._server.running.clock)
        if answer is None:
            return await exchange.respond(202)
        if stream and exchange.started:
            respond = partial(stream.send, answer.body, more=False)
        else:
            presented = peer.credential is not None
            challenge = challenge_headers(self._auth, exchange, answer.refusal, presented=presented)
            if not answer.awaiting:
                return await exchange.respond(answer.status, answer.body, challenge)
            respond = partial(exchange.respond, answer.status, answer.body, challenge)
        return await exchange.deliver(respond, answer.awaiting)

    @staticmethod
    def refusal(refused: Refused) -> bytes:
        return jsonrpc.RpcError(jsonrpc.INVALID_REQUEST, refused.message).response(None)


def _wants_progress(value: Any, exchange: HttpExchange) -> bool:
    try:
        wanted = "progressToken" in value["params"]["_meta"]
    except (KeyError, TypeError):
        return False
    accept = exchange.headers.get(b"accept", b"*/*")
    return wanted and (b"text/event-stream" in accept or b"*/*" in accept)


class _Stream:
    """It starts with the first event, so that a refusal still gets its own status."""

    def __init__(self, exchange: HttpExchange) -> None:
        self._exchange = exchange
        self._events: asyncio.Queue[bytes | None] = asyncio.Queue()

    async def during(self, server: McpServer, value: object, peer: Peer) -> McpResponse | None:
        peer.notify = self._offer
        task = asyncio.create_task(server.answer(value, peer))
        task.add_done_callback(lambda _: self._events.put_nowait(None))
        try:
            while event := await self._events.get():
                await self.send(event, more=True)
            return task.result()
        finally:
            task.cancel()

    def _offer(self, event: bytes) -> None:
        if self._events.qsize() < _MOST_WAITING_EVENTS:  # a slow client can do without some
            self._events.put_nowait(event)

    async def send(self, message: bytes, *, more: bool) -> None:
        if not self._exchange.started:
            self._exchange.started = True
            start = {"type": "http.response.start", "status": 200, "headers": [*_STREAM_HEADERS]}
            await self._exchange.send(start)
        body = b"event: message\ndata: %b\n\n" % on_one_line(message)
        await self._exchange.send({"type": "http.response.body", "body": body, "more_body": more})
