"""The sandbox in front of an upstream that is not HTTP: it passes bytes on, or cuts them off."""

import asyncio
import socket
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from urllib.parse import parse_qs, urlsplit

from toolrig.common.addresses import Address, own_traffic
from toolrig.testing.sandbox.dispatcher import Dispatcher
from toolrig.testing.sandbox.faults import FAULTS
from toolrig.testing.sandbox.loopback import reset, serve_connections
from toolrig.testing.sandbox.messages import NetworkFailure
from toolrig.testing.sandbox.postgres_protocol import PostgresFraming
from toolrig.testing.sandbox.protocols import (
    Framing,
    OwnAnswer,
    Piece,
    RelayedExchange,
    refused_connection,
)
from toolrig.testing.sandbox.redis_protocol import RedisFraming

#: By the scheme of an address, up to a driver's name, as in postgresql+asyncpg.
_PROTOCOLS: dict[str, type[Framing]] = {
    "postgres": PostgresFraming,
    "postgresql": PostgresFraming,
    "redis": RedisFraming,
    "valkey": RedisFraming,
}
#: The longest that a fault waits for the answer that it is to lose.
_ANSWER_SECONDS = 5.0


def _framing_for(upstream: str, address: str) -> Framing:
    parts = urlsplit(address)
    options = parse_qs(parts.query.lower())
    modes = {*options.get("sslmode", ()), *options.get("ssl", ())}
    if modes - {"disable", "allow", "prefer", "false", "0"}:
        return Framing(upstream, is_tls=True)
    return _PROTOCOLS.get(parts.scheme.partition("+")[0], Framing)(upstream)


async def serve_relay(
    dispatcher: Dispatcher, name: str, listener: socket.socket
) -> Callable[[], Coroutine[None, None, None]]:
    """Start relaying from a port. Returns the way to stop."""
    return await serve_connections(partial(relay, dispatcher, name), listener)


async def relay(
    dispatcher: Dispatcher, name: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Serves one connection to its end."""
    backend = dispatcher.backends[name]
    assert backend.server_at
    if dispatcher.refuses({name}):
        return reset(writer)
    try:
        from_server, to_server = await _connect(backend.server_at)
    except OSError:
        dispatcher.exchanges.append(attempt := refused_connection(name))
        attempt.answer = f"error: nothing answers at {backend.server_at}"
        return reset(writer)
    # Else the second part of an answer waits 40 ms for the first one's receipt.
    writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    framing = _framing_for(name, dispatcher.addresses[name])
    connection = _Relayed(dispatcher, framing, writer, to_server)
    answering = asyncio.create_task(connection.pass_answers(from_server))
    try:
        with suppress(OSError):
            await connection.pass_exchanges(reader)
        await asyncio.wait([answering], timeout=_ANSWER_SECONDS)
    finally:
        answering.cancel()
        to_server.transport.abort()


async def _connect(at: Address) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    with own_traffic():
        return await (
            asyncio.open_connection(*at) if at.port else asyncio.open_unix_connection(at.host)
        )


class _Relayed:
    def __init__(
        self,
        dispatcher: Dispatcher,
        framing: Framing,
        to_client: asyncio.StreamWriter,
        to_server: asyncio.StreamWriter,
    ) -> None:
        self._dispatcher, self._framing = dispatcher, framing
        self._to_client, self._to_server = to_client, to_server
        #: What the server has said since a fault struck. None while none has.
        self._held: bytearray | None = None
        self._heard, self._server_gone = asyncio.Event(), asyncio.Event()

    async def pass_answers(self, from_server: asyncio.StreamReader) -> None:
        with suppress(OSError):
            while data := await from_server.read(65536):
                self._framing.from_server(data)
                self._heard.set()
                if self._held is not None:
                    self._held += data
                elif not self._to_client.is_closing():
                    self._to_client.write(data)
                    await self._to_client.drain()
        self._to_server.close()
        self._heard.set()
        self._server_gone.set()
        if self._held is None:
            self._to_client.close()

    async def pass_exchanges(self, from_client: asyncio.StreamReader) -> None:
        try:
            while data := await from_client.read(65536):
                for piece in self._framing.from_client(data):
                    if not await self._pass(piece, from_client):
                        return
                await self._to_server.drain()
        finally:
            if not self._to_server.is_closing():
                self._to_server.write_eof()

    async def _pass(self, piece: Piece, from_client: asyncio.StreamReader) -> bool:
        """Returns whether the connection lives on."""
        if not isinstance(piece, RelayedExchange):
            (self._to_client if isinstance(piece, OwnAnswer) else self._to_server).write(piece)
            return True
        piece.deliver = partial(self._deliver, piece, from_client)
        if (failure := await self._dispatcher.relay(piece)) is None:
            held, self._held = self._held, None
            self._to_client.write(held or b"")
            return not self._server_gone.is_set()
        self._held = bytearray()
        if not _lands_later(piece):  # Else its transaction's locks would hold up the retry.
            self._to_server.transport.abort()
        if failure is NetworkFailure.SILENCE:
            await self._dispatcher.silence(piece)
        reset(self._to_client)
        await self._server_gone.wait()
        return False

    async def _deliver(self, exchange: RelayedExchange, from_client: asyncio.StreamReader) -> None:
        """Under a fault, this holds the answer back and waits for it, so the work is done."""
        if self._to_server.is_closing():
            return
        self._to_server.write(exchange.sent)
        if not exchange.fault:
            return
        self._held = self._held or bytearray()
        rest = asyncio.create_task(self._pass_the_rest(from_client))
        try:
            await self._answered(exchange)
        finally:
            rest.cancel()
            await asyncio.wait([rest])
        if _lands_later(exchange):
            self._to_server.transport.abort()

    async def _pass_the_rest(self, from_client: asyncio.StreamReader) -> None:
        """In an unknown protocol, there may be more of an exchange to come."""
        with suppress(OSError):
            while self._framing.is_midway and (data := await from_client.read(65536)):
                for piece in self._framing.from_client(data):
                    self._to_server.write(piece if isinstance(piece, bytes) else piece.sent)

    async def _answered(self, exchange: RelayedExchange) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_ANSWER_SECONDS):
                while exchange.answer is None and not self._to_server.is_closing():
                    self._heard.clear()
                    await self._heard.wait()


def _lands_later(exchange: RelayedExchange) -> bool:
    return any(it.lands_later for name, it in FAULTS.items() if name == exchange.fault)
