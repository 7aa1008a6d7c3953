"""Holds the libraries that connect or look names up in C, where the guard's hook sees nothing."""

import os
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack
from importlib.machinery import ModuleSpec, PathFinder
from itertools import zip_longest
from typing import Any
from unittest.mock import patch

from toolrig.testing.sandbox.guard import NetworkGuard
from toolrig.testing.sandbox.patch_sockets import led, loop_getaddrinfo, port_number, wrap


def patch_native(undo: ExitStack) -> None:
    """Each is patched once it is imported, since to import them all would be slow."""
    patches = undo.enter_context(ExitStack())
    for name in _LIBRARIES.keys() & sys.modules.keys():
        _LIBRARIES[name](sys.modules[name], patches)
    sys.meta_path.insert(0, finder := _PatchingFinder(patches))
    undo.callback(sys.meta_path.remove, finder)


class _PatchingFinder:
    def __init__(self, undo: ExitStack) -> None:
        self._undo = undo

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _LIBRARIES else None
        if spec and spec.loader:
            run = spec.loader.exec_module

            def run_and_patch(module: Any) -> None:
                run(module)
                _LIBRARIES[name](module, self._undo)

            spec.loader.exec_module = run_and_patch  # type: ignore[method-assign]
        return spec


def _patch_uvloop(uvloop: Any, undo: ExitStack) -> None:
    wrap(uvloop.Loop, "getaddrinfo", loop_getaddrinfo, undo)
    wrap(uvloop.Loop, "sock_connect", _loop_sock_connect, undo)
    wrap(uvloop.Loop, "create_connection", _loop_connection, undo)
    wrap(uvloop.Loop, "create_unix_connection", _loop_unix_connection, undo)
    wrap(uvloop.Loop, "create_datagram_endpoint", _loop_datagrams, undo)


def _patch_aiohttp(aiohttp: Any, undo: ExitStack) -> None:
    """With aiodns installed, it would ask DNS for an upstream's host."""
    undo.enter_context(patch.object(aiohttp.connector, "DefaultResolver", aiohttp.ThreadedResolver))


def _patch_psycopg(psycopg: Any, undo: ExitStack) -> None:
    def connect(guard: NetworkGuard, real: Any, *args: Any, **named: Any) -> Any:
        dsn = next((each for each in args if isinstance(each, str)), named.get("conninfo", ""))
        _check_libpq(guard, psycopg.conninfo.conninfo_to_dict(dsn) | named, psycopg)
        return real(*args, **named)

    for owner in (psycopg, psycopg.Connection, psycopg.AsyncConnection):
        wrap(owner, "connect", connect, undo)


def _patch_psycopg2(psycopg2: Any, undo: ExitStack) -> None:
    def connect(
        guard: NetworkGuard, real: Any, dsn: str | None = None, *args: Any, **named: Any
    ) -> Any:
        _check_libpq(guard, psycopg2.extensions.parse_dsn(dsn or "") | named, psycopg2)
        return real(dsn, *args, **named)

    wrap(psycopg2, "connect", connect, undo)


_LIBRARIES: dict[str, Callable[[Any, ExitStack], None]] = {
    "uvloop": _patch_uvloop,
    "aiohttp": _patch_aiohttp,
    "psycopg": _patch_psycopg,
    "psycopg2": _patch_psycopg2,
}


def _check_libpq(guard: NetworkGuard, given: dict[str, Any], driver: Any) -> None:
    hosts, ips, ports = (
        str(given.get(key) or os.environ.get(f"PG{key.upper()}", "")).split(",")
        for key in ("host", "hostaddr", "port")
    )
    for host, ip, port in zip_longest(hosts, ips, ports, fillvalue=""):
        number = int(port or ports[0] or 5432)
        is_folder = host.startswith("/") and not ip
        try:
            guard.check(f"{host}/.s.PGSQL.{number}" if is_folder else (ip or host, number))
        except ConnectionRefusedError as refusal:
            raise driver.OperationalError(refusal.strerror) from None


async def _loop_sock_connect(
    guard: NetworkGuard, real: Any, loop: Any, sock: socket.socket, address: Any
) -> Any:
    return await real(loop, sock, led(guard, sock, address))


async def _loop_connection(
    guard: NetworkGuard,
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
        host, port = guard.lead(host, port_number(port))
    return await real(loop, protocol, host, port, **named)


async def _loop_unix_connection(
    guard: NetworkGuard, real: Any, loop: Any, protocol: Any, path: Any = None, **named: Any
) -> Any:
    if path:
        guard.check(path)
    return await real(loop, protocol, path, **named)


async def _loop_datagrams(
    guard: NetworkGuard,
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
