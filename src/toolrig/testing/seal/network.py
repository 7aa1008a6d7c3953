"""The tester's end of a seal's network: every connection that a sealed process makes ends here.

The process has a network of its own, with nothing on it. Its `connect` waits for the tester, which
joins the socket to one listener in there, whatever address was asked for, and holds the other end.
"""

import asyncio
import errno
import os
import secrets
import socket
import struct
from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import ExitStack, suppress
from ipaddress import ip_address

from toolrig.common.addresses import Address, own_traffic
from toolrig.testing.seal import syscalls
from toolrig.testing.seal.names import Names
from toolrig.testing.seal.syscalls import TrappedCall

_OPEN_SOCKETS_FILE = 0x89E0
_TCP_CLOSED = b"\x07"


#: Completes a connection that is being asked for, and gives the server's end of it.
Accept = Callable[[], Awaitable[socket.socket]]
#: Deals with one connection. To return without accepting it is to refuse it.
Gate = Callable[[Address, Accept], Awaitable[None]]


class Tasks:
    """Work in the background that ends together."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[None, None, None]) -> None:
        self._running.add(task := asyncio.create_task(work))
        task.add_done_callback(self._running.discard)

    async def aclose(self) -> None:
        await asyncio.sleep(0)  # A task that has not begun would not clean up.
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)


class SealedNetwork:
    """Serves each process that is launched with its `line`. Make it and close it on one loop.

    `serves` are the ports on which a sealed server can be reached from outside, on 127.0.0.1.
    """

    def __init__(self, gate: Gate, *, network_only: bool, serves: Collection[int] = ()) -> None:
        self.gate, self.network_only, self.serves = gate, network_only, serves
        self.names = Names()
        #: Told of each port on which one of its processes listens.
        self.on_listen: Callable[[int], None] = lambda port: None
        #: An abstract address, which leaves no file behind.
        self.line = f"\0toolrig-{secrets.token_hex(12)}"
        self.tasks = Tasks()
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self.line)
        self._listener.listen(128)
        self._listener.setblocking(False)
        self.tasks.start(self._greet())

    async def aclose(self) -> None:
        await self.tasks.aclose()
        self._listener.close()

    async def _greet(self) -> None:
        while True:
            self.tasks.start(self._serve(await accepted(self._listener)))

    async def _serve(self, line: socket.socket) -> None:
        with line, ExitStack() as held:
            caller = line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            if struct.unpack("iII", caller)[1] != os.geteuid():
                return
            await readable(line)
            if not (handed := socket.recv_fds(line, 1, 4)[1]):
                return
            trap, *numbers = handed
            held.callback(os.close, trap)
            names, *listeners = (held.enter_context(socket.socket(fileno=n)) for n in numbers)
            for each in (names, *listeners):
                each.setblocking(False)
            loop = asyncio.get_running_loop()
            loop.add_reader(names, self.names.answer_one, names)
            held.callback(loop.remove_reader, names)
            inside, calls = _Inside(self, listeners, held), Tasks()
            try:
                # To ask for a call when none waits would block.
                while (waits := syscalls.has_callers(trap)) is not None:
                    with suppress(FileNotFoundError):  # A signal took the caller away.
                        if waits:
                            calls.start(inside.make(TrappedCall(trap)))
                    await readable(trap)
            finally:
                await calls.aclose()


class _Inside:
    """One launch's network, in which the tester makes the calls that it has trapped."""

    def __init__(
        self, network: SealedNetwork, listeners: list[socket.socket], held: ExitStack
    ) -> None:
        self._network, self._held = network, held
        self._listeners = {each.family: each for each in listeners}
        self._joining = asyncio.Lock()
        self._own_ports: set[int] = set()
        self._own_files: set[tuple[int, int]] = set()

    async def make(self, call: TrappedCall) -> None:
        try:
            sock = call.borrow_socket()
        except OSError as error:
            return call.finish(error.errno or errno.EACCES)
        try:
            with sock:
                if call.is_listen:
                    self._listen(call, sock)
                elif sock.family == socket.AF_UNIX:
                    await self._connect_unix(call, sock)
                elif not (wanted := self._outside(sock, address := call.address())):
                    call.finish(await _connect(sock, address))
                else:
                    return await self._ask_gate(call, sock, wanted)
        except OSError as error:
            call.finish(error.errno or errno.EACCES)

    async def _ask_gate(self, call: TrappedCall, sock: socket.socket, wanted: Address) -> None:
        """The gate's work outlasts this, since what a process sent goes on after its end."""
        decided = asyncio.Event()

        async def accept() -> socket.socket:
            try:
                return await self._join(call, sock)
            finally:
                decided.set()

        async def ask() -> None:
            try:
                with suppress(OSError):
                    await self._network.gate(wanted, accept)
            finally:
                decided.set()

        self._network.tasks.start(ask())
        await decided.wait()
        call.finish(errno.ECONNREFUSED)

    async def _join(self, call: TrappedCall, sock: socket.socket) -> socket.socket:
        if not (listener := self._listeners.get(sock.family)):
            raise OSError(errno.ENETUNREACH, "no IPv6")
        async with self._joining:
            with own_traffic():
                outcome = sock.connect_ex(listener.getsockname())
            if outcome not in (0, errno.EINPROGRESS):
                raise OSError(outcome, os.strerror(outcome))
            ours = await accepted(listener)
        sock.close()
        call.finish(outcome)
        return ours

    def _outside(self, sock: socket.socket, address: bytes) -> Address | None:
        """Where a new TCP connection is for, unless that is a port of the seal's own."""
        places = {socket.AF_INET: address[4:8], socket.AF_INET6: address[8:24]}
        if not _is_tcp(sock) or address[:2] != struct.pack("H", sock.family):
            return None
        if len(places[sock.family]) not in (4, 16):
            raise OSError(errno.EINVAL, "not an address")
        if sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1) != _TCP_CLOSED:
            return None  # It asks how its earlier `connect` is going.
        ip, port = ip_address(places[sock.family]), int.from_bytes(address[2:4])
        ip = getattr(ip, "ipv4_mapped", None) or ip
        if port in self._own_ports and (ip.is_loopback or ip.is_unspecified):
            return None
        return Address.of(self._network.names.host_at(str(ip)), port)

    def _listen(self, call: TrappedCall, sock: socket.socket) -> None:
        import fcntl  # Not at the top, since Windows has none.

        if sock.family == socket.AF_UNIX and self._network.network_only:
            return call.finish(by_itself=True)
        sock.listen(call.backlog)
        if sock.family == socket.AF_UNIX:
            with suppress(FileNotFoundError):  # An abstract address has no file.
                # It is held open, so that no other file comes to have its number.
                file = fcntl.ioctl(sock, _OPEN_SOCKETS_FILE)
                self._held.callback(os.close, file)
                self._own_files.add(_identity(file))
        elif (port := sock.getsockname()[1]) in self._network.serves:
            with _outer_listener(sock.family, port) as outer:
                call.swap(sock, outer)
        else:
            self._own_ports.add(port)
            self._network.on_listen(port)
        return call.finish()

    async def _connect_unix(self, call: TrappedCall, sock: socket.socket) -> None:
        address = call.address()
        path = address[2:].partition(b"\0")[0]
        if self._network.network_only:
            # An abstract address belongs to a network, so the host's are not in the seal's.
            with socket.socket(socket.AF_UNIX, sock.type | socket.SOCK_NONBLOCK) as outer:
                if is_hosts := not path and not syscalls.connect(outer, address):
                    call.swap(sock, outer)
            return call.finish(by_itself=not is_hosts)
        if not path:
            return call.finish(await _connect(sock, address))
        start = b"root" if path.startswith(b"/") else b"cwd"
        file = os.open(b"/proc/%d/%s/%s" % (call.thread, start, path), os.O_PATH)
        try:
            if _identity(file) not in self._own_files:
                return call.finish(errno.EACCES)
            return call.finish(await _connect(sock, address[:2] + b"/proc/self/fd/%d" % file))
        finally:
            os.close(file)


async def readable(source: socket.socket | int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(source, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(source)


async def accepted(listener: socket.socket) -> socket.socket:
    """As `loop.sock_accept`, which can lose a socket when it is cancelled."""
    while True:
        with suppress(BlockingIOError, ConnectionAbortedError):
            sock = listener.accept()[0]
            sock.setblocking(False)
            return sock
        await readable(listener)


async def _connect(sock: socket.socket, address: bytes) -> int:
    if sock.type != socket.SOCK_DGRAM and os.get_blocking(sock.fileno()):
        return await asyncio.to_thread(syscalls.connect, sock, address)
    return syscalls.connect(sock, address)


def _outer_listener(family: socket.AddressFamily, port: int) -> socket.socket:
    if family == socket.AF_INET:
        return socket.create_server(("127.0.0.1", port))
    return socket.create_server(("::ffff:127.0.0.1", port), family=family, dualstack_ipv6=True)


def _is_tcp(sock: socket.socket) -> bool:
    return sock.family in (socket.AF_INET, socket.AF_INET6) and sock.type == socket.SOCK_STREAM


def _identity(file: int) -> tuple[int, int]:
    status = os.fstat(file)
    return status.st_dev, status.st_ino
