"""Leads any library's connection to an upstream's `url` into the sandbox, TLS and all."""

import _socket
import asyncio
import inspect
import os
import socket
import ssl
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, wraps
from typing import Any
from unittest.mock import patch

from toolrig.testing.sandbox.guard import NetworkGuard, current_guard, note_name

#: Takes the guard, the real function, and then its arguments.
Wrapper = Callable[..., Any]


def patch_sockets(undo: ExitStack) -> None:
    wrap(_socket, "getaddrinfo", _getaddrinfo, undo)
    wrap(socket, "gethostbyname", _gethostbyname, undo)
    wrap(socket.socket, "connect", _connect, undo)
    wrap(socket.socket, "connect_ex", _connect_ex, undo)
    wrap(ssl.SSLContext, "wrap_socket", partial(_trusting, 4), undo)
    wrap(ssl.SSLContext, "wrap_bio", partial(_trusting, 3), undo)
    wrap(asyncio.BaseEventLoop, "getaddrinfo", loop_getaddrinfo, undo)


def wrap(owner: Any, name: str, wrapper: Wrapper, undo: ExitStack) -> None:
    """The wrapper runs only under a guard, so a module may keep the function that it imported."""
    real = getattr(owner, name)
    is_of_class = inspect.isclass(owner) and inspect.ismethod(real)
    function = real.__func__ if is_of_class else real

    @wraps(function)
    def patched(*args: Any, **named: Any) -> Any:
        guard = current_guard()
        return wrapper(guard, function, *args, **named) if guard else function(*args, **named)

    undo.enter_context(patch.object(owner, name, classmethod(patched) if is_of_class else patched))


def _getaddrinfo(
    guard: NetworkGuard, real: Any, host: Any, port: Any, *args: Any, **named: Any
) -> Any:
    if not host:
        return real(host, port, *args, **named)
    host = os.fsdecode(host)
    found = real(guard.look_up(host, port_number(port)), port, *args, **named)
    for *_, address in found:
        note_name(host, address[0])
    return found


def _gethostbyname(guard: NetworkGuard, _: Any, host: str) -> Any:
    return socket.getaddrinfo(host, None, socket.AF_INET)[0][4][0]


def port_number(port: int | str | bytes | None) -> int:
    text = os.fsdecode(port) if isinstance(port, bytes) else str(port or 0)
    return int(text) if text.isdecimal() else socket.getservbyname(text)


def led(guard: NetworkGuard, sock: socket.socket, address: Any) -> Any:
    if not (isinstance(address, tuple) and sock.type == socket.SOCK_STREAM):
        return address
    host, port = guard.lead(*address[:2])
    is_mapped = sock.family == socket.AF_INET6 and host == "127.0.0.1"
    return (f"::ffff:{host}" if is_mapped else host, port, *address[2:])


def _connect(guard: NetworkGuard, real: Any, sock: socket.socket, address: Any) -> Any:
    return real(sock, led(guard, sock, address))


def _connect_ex(guard: NetworkGuard, real: Any, sock: socket.socket, address: Any) -> Any:
    try:
        return real(sock, led(guard, sock, address))
    except ConnectionRefusedError as refusal:
        return refusal.errno


def _trusting(
    place: int, guard: NetworkGuard, real: Any, context: ssl.SSLContext, *args: Any, **named: Any
) -> Any:
    """Libraries choose their authorities in many ways, but all end in one of two calls."""
    host = args[place] if len(args) > place else named.get("server_hostname")
    if host and guard.answers_for(os.fsdecode(host)):
        from toolrig.testing.seal import authority

        context.load_verify_locations(cadata=authority.certificate().decode())
    return real(context, *args, **named)


async def loop_getaddrinfo(
    guard: NetworkGuard, _: Any, loop: Any, host: Any, port: Any, **named: Any
) -> Any:
    return await asyncio.to_thread(socket.getaddrinfo, host, port, **named)
