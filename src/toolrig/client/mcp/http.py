"""MCP's Streamable HTTP: a POST for each message, answered in JSON or as an event stream."""

import asyncio
import re
from contextlib import suppress
from typing import Any

from toolrig.client.errors import ConnectionLost, NoAnswer
from toolrig.client.http import HttpServer, Stream, bearer, head_of
from toolrig.client.mcp.exchange import McpExchange, RawRequest, cancellation
from toolrig.client.replies import Response
from toolrig.common.json import NOT_JSON, JsonObject, dump_json, load_json, object_at
from toolrig.common.schemas import nodes_of
from toolrig.wire.jsonrpc import id_of, is_response
from toolrig.wire.mcp import encode_header
from toolrig.wire.sse import EventReader

SESSION_HEADER = "mcp-session-id"

_USUAL = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
_STREAM_END_SECONDS = 0.02
_COURTESY_SECONDS = 1.0


class HttpChannel:
    is_http = True

    def __init__(self, server: HttpServer, path: str, token: str | None) -> None:
        self._server, self._path = server, path
        self._headers = {**_USUAL, **bearer(token)}
        self._last_in_session: RawRequest | None = None
        self._cancellations: set[asyncio.Task[None]] = set()

    async def open(self) -> object:
        return self

    async def send(self, exchange: McpExchange) -> Response:
        request = exchange.request
        in_session = not exchange.raw and SESSION_HEADER in request.headers
        if in_session:
            self._last_in_session = request
        try:
            return await self._send(exchange)
        except asyncio.CancelledError:
            # Within a session, a closed connection does not mean a cancelled request.
            if in_session and exchange.cancellable and request.id is not None:
                told = self._tell(RawRequest(cancellation(request.id), request.headers))
                self._cancellations.add(task := asyncio.create_task(told))
                task.add_done_callback(self._cancellations.discard)
            raise

    async def aclose(self) -> None:
        if self._cancellations:
            await asyncio.wait(self._cancellations)
        last, self._last_in_session = self._last_in_session, None
        if last:
            await self._tell(RawRequest(b"", last.headers, method="DELETE"))

    async def _tell(self, request: RawRequest) -> None:
        with suppress(NoAnswer, TimeoutError):
            async with asyncio.timeout(_COURTESY_SECONDS):
                await self._send(McpExchange(request))

    async def _send(self, exchange: McpExchange) -> Response:
        request = exchange.request
        headers = {**self._headers, **{name.lower(): v for name, v in request.headers.items()}}
        stream = await self._server.open(
            request.method,
            self._path if request.path is None else request.path,
            [(name, value) for name, value in headers.items() if value is not None],
            request.encode(),
            _holds_an_answer if exchange.lose_reply else None,
        )
        try:
            response = head_of(stream)
            if not exchange.wait:
                return response
            if response.headers.get("content-type", "").lower().startswith("text/event-stream"):
                await self._read_events(stream, exchange, response)
            else:
                await self._server.read_rest(stream, response)
                if not response.cut_short and _answers(
                    message := load_json(response.body), exchange
                ):
                    response.message = message
            return response
        finally:
            await stream.aclose()

    async def _read_events(self, stream: Stream, exchange: McpExchange, response: Response) -> None:
        events, body = EventReader(), bytearray()
        while response.message is None and (part := await stream.read()):
            body += part
            if len(body) > self._server.reply_limit:
                response.cut_short = True
                break
            for data in events.feed(part):
                if isinstance(message := load_json(data), dict):
                    await self._take(message, exchange, response)
        if response.message is not None:
            # A stream read to its end leaves a connection that can be used again.
            with suppress(TimeoutError, ConnectionLost):
                async with asyncio.timeout(_STREAM_END_SECONDS):
                    body += await stream.read()
        elif response.status == 200 and not (response.cut_short or exchange.raw):
            raise ConnectionLost("The event stream ended before the answer.")
        response.body = bytes(body[: self._server.reply_limit])

    async def _take(self, message: JsonObject, exchange: McpExchange, response: Response) -> None:
        if _answers(message, exchange):
            response.message = response.message or message
        elif "method" in message and "id" in message:
            answer = RawRequest(await exchange.answer(message), exchange.request.headers)
            await self._send(McpExchange(answer, wait=False))
        elif "method" in message:
            exchange.hear(message, response)


def _answers(message: Any, exchange: McpExchange) -> bool:
    """A result under another id is somebody else's. An error may have none."""
    return is_response(message) and (
        exchange.raw or "result" not in message or id_of(message) == exchange.request.id
    )


def _holds_an_answer(part: bytes) -> bool:
    """False for what may come before the last word: comments, progress and questions."""
    is_events = part.startswith((b":", b"data:", b"event:", b"id:", b"retry:"))
    for message in map(load_json, EventReader().feed(part) if is_events else [part]):
        if message is NOT_JSON or is_response(message):
            return object_at(message, "result").get("resultType") != "input_required"
    return False


_MARK = "x-mcp-header"
_HEADER_NAME = re.compile(r"[!#$%&'*+\-.^_`|~0-9A-Za-z]+")

Path = tuple[str, ...]


def mirrored_paths(schema: JsonObject) -> dict[str, Path]:
    """Each header's name, and where its argument is. Raises ValueError on a mark that is wrong."""
    paths: dict[str, Path] = {}
    if _MARK.encode() not in dump_json(schema):  # Far quicker than the walk, and the usual case.
        return paths
    for node in nodes_of(schema):
        if _MARK not in node.schema:
            continue
        name, path = node.schema[_MARK], node.names
        if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
            raise ValueError(f"{_MARK} {name!r} is not a header's name")
        if not path:
            raise ValueError(f"{_MARK} {name!r} is not reached through `properties` alone")
        kind = node.schema.get("type")
        kinds = [each for each in kind if each != "null"] if isinstance(kind, list) else [kind]
        if not all(each in ("string", "integer", "boolean") for each in kinds):
            raise ValueError(f"{_MARK} {name!r} is not on a string, an integer or a boolean")
        if (header := f"mcp-param-{name.lower()}") in paths:
            raise ValueError(f"{_MARK} {name!r} is used twice")
        paths[header] = path
    return paths


def mirrored_headers(paths: dict[str, Path], arguments: object) -> dict[str, str]:
    headers = {}
    for header, path in paths.items():
        value = arguments
        for name in path:
            value = value.get(name) if isinstance(value, dict) else None
        if isinstance(value, bool):
            headers[header] = str(value).lower()
        elif isinstance(value, str | int | float):
            headers[header] = encode_header(str(value))
    return headers
