"""Which addresses this process may reach, and the audit hook that stops it reaching others.

Python tells the hook of every socket that connects or sends, whichever library made it.
"""

import atexit
import errno
import os
import socket
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, wraps
from ipaddress import ip_address
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from toolrig.common.addresses import Address, is_own_traffic

# These outlive a sandbox, as a server's own cache of names does.
#: The made-up address of each upstream's host, from a range that is not routed.
_made_up: dict[str, str] = {}
#: The hosts that each IP address was given for.
_hosts: dict[str, dict[str, None]] = {}
#: What the code under test has bound. To connect to one of these is to stay in the process.
_bound: WeakSet[socket.socket] = WeakSet()


def reach_hint(address: Address) -> str:
    return f'Name it as an upstream, or let it through with reach = ["{address}"].'


@dataclass(frozen=True, eq=False)
class NetworkGuard:
    reach: Collection[Address]
    #: For each address that the sandbox answers at, how to get the loopback port that does it.
    upstreams: Mapping[Address, Callable[[], int]] = field(default_factory=dict)
    #: Told of each connection that is stopped.
    on_stray: Callable[[str, Address], object] = lambda what, address: None

    def allows(self, address: Address) -> bool:
        if address in self.upstreams:
            return False
        return address in self.reach or address in map(_address_of, list(_bound))

    def answers_for(self, host: str) -> bool:
        return Address.of(host, 0).host in (each.host for each in self.upstreams)

    def look_up(self, host: str, port: int) -> str:
        """What to look up in place of `host`. A look-up with a port is the start of connecting."""
        address = Address.of(host, port)
        if address.host == "localhost" or _is_ip(host) or self.allows(address):
            return host
        if self.answers_for(host):
            ip = _made_up.setdefault(address.host, str(ip_address("198.18.0.1") + len(_made_up)))
            note_name(host, ip)
            return ip
        if port and host != socket.gethostname():
            raise socket.gaierror(socket.EAI_NONAME, self._stopped(address))
        return host

    def lead(self, host: str, port: int) -> tuple[str, int]:
        """Where a connection that is meant for this address really goes."""
        for address in _meanings((host, port)):
            if address in self.upstreams:
                return "127.0.0.1", self.upstreams[address]()
        allowed = self.check((host, port))
        return allowed.host if host in _made_up.values() else host, port

    def check(self, destination: Any) -> Address:
        """Raises ConnectionRefusedError unless a socket's address is one that may be reached."""
        meanings = _meanings(destination)
        if allowed := next(filter(self.allows, meanings), None):
            return allowed
        raise ConnectionRefusedError(errno.ECONNREFUSED, self._stopped(meanings[0]))

    def _stopped(self, address: Address) -> str:
        self.on_stray(f"a connection to {address}", address)
        return f"toolrig's sandbox stopped a connection to {address}. {reach_hint(address)}"


def note_name(host: str, ip: str) -> None:
    if not _is_ip(host):
        _hosts.setdefault(ip, {})[host] = None


def _meanings(destination: Any) -> list[Address]:
    if not isinstance(destination, tuple):
        return [Address(os.fsdecode(destination).replace("\0", "@"), 0)]
    host, port = os.fsdecode(destination[0]), destination[1]
    return [Address.of(each, port) for each in (*reversed(_hosts.get(host, {})), host)]


def _address_of(sock: socket.socket) -> Address | None:
    with suppress(OSError):  # It has been closed.
        return _meanings(sock.getsockname())[-1]
    return None


def _is_ip(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host) is not None
    return False


#: Those of the open sandboxes, innermost last.
_open: list[NetworkGuard] = []
#: What holds a thread while no sandbox is open.
_of_thread: WeakKeyDictionary[threading.Thread, NetworkGuard | None] = WeakKeyDictionary()


def current_guard() -> NetworkGuard | None:
    if is_own_traffic():
        return None
    return next(reversed(_open[:]), None) or _of_thread.get(threading.current_thread())


@contextmanager
def process_guarded(guard: NetworkGuard) -> Iterator[None]:
    _add_hook()
    _open.append(guard)
    try:
        yield
    finally:
        _open.remove(guard)


@contextmanager
def thread_guarded(reach: Collection[Address]) -> Iterator[None]:
    """Holds this thread meanwhile, and for good the threads and exit handlers that it starts.

    They belong to a server under test, and may outlive both it and its last sandbox.
    """
    _add_hook()
    _pass_guards_on()
    guard, before = NetworkGuard(reach), _of_thread.get(threading.current_thread())
    _hold_thread(guard)
    atexit.register(_hold_thread, None)  # Exit handlers run last to first.
    try:
        yield
    finally:
        atexit.register(_hold_thread, guard)
        _hold_thread(before)


def _hold_thread(guard: NetworkGuard | None) -> None:
    _of_thread[threading.current_thread()] = guard


def _on_send(sock: socket.socket, destination: Any) -> None:
    if destination is not None and sock.family in _FAMILIES and (guard := current_guard()):
        guard.check(destination)


def _on_bind(sock: socket.socket, _: Any) -> None:
    if isinstance(sock, socket.socket) and sock.family in _FAMILIES and current_guard():
        _bound.add(sock)


_FAMILIES = (socket.AF_INET, socket.AF_INET6, getattr(socket, "AF_UNIX", None))
_HANDLERS: dict[str, Callable[..., None]] = {
    "socket.connect": _on_send,
    "socket.sendto": _on_send,
    "socket.sendmsg": _on_send,
    "socket.bind": _on_bind,
}


@cache
def _add_hook() -> None:
    """A hook cannot be removed. With no guard, it does nothing."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _HANDLERS:
            _HANDLERS[event](*arguments)

    sys.addaudithook(hook)


@cache
def _pass_guards_on() -> None:
    """Python 3.11 raises no audit event as a thread starts."""
    start = threading.Thread.start

    @wraps(start)
    def start_guarded(thread: threading.Thread) -> None:
        if guard := _of_thread.get(threading.current_thread()):
            _of_thread[thread] = guard
        start(thread)

    threading.Thread.start = start_guarded  # type: ignore[assignment,method-assign]
