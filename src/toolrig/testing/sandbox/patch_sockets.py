"""Leads any library's connection to an upstream's `url` into the sandbox, TLS and all.

It also holds the libraries that connect in C, where the guard's hook does not see them.
"""

import _socket
import asyncio
import os
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

from toolrig.testing.sandbox.guard import Guard, current_guard, note_name

#: Takes the guard, the real function, and then its arguments.
Wrapper = Callable[..., Any]


def patch_sockets(undo: ExitStack) -> None:
    for owner, name, wrapper in _wrappers():
        undo.enter_context(patch.object(owner, name, _around(getattr(owner, name), wrapper)))
    if find_spec("aiohttp") and find_spec("aiodns"):  # It would look names up in C.
        threaded = import_module("aiohttp").ThreadedResolver
        undo.enter_context(patch("aiohttp.connector.DefaultResolver", threaded))


def _wrappers() -> Iterator[tuple[Any, str, Wrapper]]:
    yield _socket, "getaddrinfo", _getaddrinfo
    yield socket, "gethostbyname", _gethostbyname
    yield socket.socket, "connect", _connect
    yield socket.socket, "connect_ex", _connect_ex
    yield ssl.SSLContext, "wrap_socket", partial(_trusting, 4)
    yield ssl.SSLContext, "wrap_bio", partial(_trusting, 3)
    yield asyncio.BaseEventLoop, "getaddrinfo", _loop_getaddrinfo
    if find_spec("uvloop"):
        loop = import_module("uvloop").Loop
        yield loop, "getaddrinfo", _loop_getaddrinfo
        yield loop, "sock_connect", _loop_sock_connect
        yield loop, "create_connection", _loop_connection
        yield loop, "create_unix_connection", _loop_unix_connection
        yield loop, "create_datagram_endpoint", _loop_datagrams


def _around(real: Callable[..., Any], wrapper: Wrapper) -> Callable[..., Any]:
    @wraps(real)
    def patched(*args: Any, **named: Any) -> Any:
        guard = current_guard()
        return wrapper(guard, real, *args, **named) if guard else real(*args, **named)

    return patched


def _getaddrinfo(guard: Guard, real: Any, host: Any, port: Any, *args: Any, **named: Any) -> Any:
    if not host:
        return real(host, port, *args, **named)
    host = os.fsdecode(host)
    found = real(guard.look_up(host, _number(port)), port, *args, **named)
    for *_, address in found:
        note_name(host, address[0])
    return found


def _gethostbyname(guard: Guard, _: Any, host: str) -> Any:
    return socket.getaddrinfo(host, None, socket.AF_INET)[0][4][0]


def _number(port: int | str | bytes | None) -> int:
    text = os.fsdecode(port) if isinstance(port, bytes) else str(port or 0)
    return int(text) if text.isdecimal() else socket.getservbyname(text)


def _led(guard: Guard, sock: socket.socket, address: Any) -> Any:
    if not (isinstance(address, tuple) and sock.type == socket.SOCK_STREAM):
        return address
    host, port = guard.lead(*address[:2])
    is_mapped = sock.family == socket.AF_INET6 and host == "127.0.0.1"
    return (f"::ffff:{host}" if is_mapped else host, port, *address[2:])


def _connect(guard: Guard, real: Any, sock: socket.socket, address: Any) -> Any:
    return real(sock, _led(guard, sock, address))


def _connect_ex(guard: Guard, real: Any, sock: socket.socket, address: Any) -> Any:
    try:
        return real(sock, _led(guard, sock, address))
    except ConnectionRefusedError as refusal:
        return refusal.errno


def _trusting(
    place: int, guard: Guard, real: Any, context: ssl.SSLContext, *args: Any, **named: Any
) -> Any:
    """Libraries choose their authorities in many ways, but all end in one of two calls."""
    host = args[place] if len(args) > place else named.get("server_hostname")
    if host and guard.answers_for(os.fsdecode(host)):
        from toolrig.testing.seal import authority

        context.load_verify_locations(cadata=authority.certificate().decode())
    return real(context, *args, **named)


async def _loop_getaddrinfo(
    guard: Guard, _: Any, loop: Any, host: Any, port: Any, **named: Any
) -> Any:
    return await asyncio.to_thread(socket.getaddrinfo, host, port, **named)


async def _loop_sock_connect(
    guard: Guard, real: Any, loop: Any, sock: socket.socket, address: Any
) -> Any:
    return await real(loop, sock, _led(guard, sock, address))


async def _loop_connection(
    guard: Guard,
    real: Any,
    loop: Any,
    protocol: Any,
    host: Any = None,
    port: Any = None,
    **named: Any,
) -> Any:
    if host:
        if named.get("ssl") and named.get("server_hostname") is None:
            named["server_hostname"] = host
        host, port = guard.lead(host, _number(port))
    return await real(loop, protocol, host, port, **named)


async def _loop_unix_connection(
    guard: Guard, real: Any, loop: Any, protocol: Any, path: Any = None, **named: Any
) -> Any:
    if path:
        guard.check(path)
    return await real(loop, protocol, path, **named)


async def _loop_datagrams(
    guard: Guard,
    real: Any,
    loop: Any,
    protocol: Any,
    local_addr: Any = None,
    remote_addr: Any = None,
    **named: Any,
) -> Any:
    if remote_addr:
        guard.check(remote_addr)
    return await real(loop, protocol, local_addr, remote_addr, **named)
