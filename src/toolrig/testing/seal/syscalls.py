"""Which system calls a sealed process may make, and how the tester makes two of them for it."""

import ctypes
import errno
import os
import platform
import select
import socket
import struct
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple


class Numbers(NamedTuple):
    """What one kind of processor calls itself, and its system calls."""

    architecture: int
    seccomp: int
    socket: int
    socketpair: int
    connect: int
    listen: int
    #: add_key, request_key and keyctl reach the user's keyring; open_by_handle_at ignores mounts.
    forbidden: tuple[int, ...]


PROCESSORS = {
    "x86_64": Numbers(0xC000003E, 317, 41, 53, 42, 50, (248, 249, 250, 304)),
    "aarch64": Numbers(0xC00000B7, 277, 198, 199, 203, 201, (217, 218, 219, 265)),
}
# These are the same on every processor.
_IO_URING_SETUP, _PIDFD_OPEN, _PIDFD_GETFD = 425, 434, 438
_RECEIVE, _SEND, _IS_WAITING, _ADD_FD = 0xC0502100, 0xC0182101, 0x80082102, 0x40182103

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24
_ALLOW, _ASK_THE_TESTER, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_FIRST_OF_X32 = 0x40000000
_LONGEST_ADDRESS = 128


def numbers() -> Numbers:
    return PROCESSORS[platform.machine()]


@cache
def seccomp_filter(*, network_only: bool) -> bytes:
    """A BPF program that hands `connect` and `listen` to the tester, and shuts the ways round."""
    own, absent, denied = numbers(), _FAIL | errno.ENOSYS, _FAIL | errno.EACCES
    # A 32-bit call has other numbers, so none of the rules below would hold for it.
    foreign = _ALLOW if network_only else absent
    steps = [
        _step(_LOAD, _ARCHITECTURE),
        _step(_IF_EQUAL, own.architecture, 1, 0) + _step(_RETURN, foreign),
        _step(_LOAD, _NUMBER),
        _step(_IF_AT_LEAST, _FIRST_OF_X32, 0, 1) + _step(_RETURN, foreign),
        _when([own.connect, own.listen], _ASK_THE_TESTER),
        _when([_IO_URING_SETUP], absent),  # A ring connects with no system call.
    ]
    if network_only:
        return b"".join([*steps, _step(_RETURN, _ALLOW)])
    steps += [
        _when(list(own.forbidden), absent),
        _step(_IF_EQUAL, own.socket, 2, 0),
        _step(_IF_EQUAL, own.socketpair, 1, 0) + _step(_RETURN, _ALLOW),
        # Other families, such as vsock, do not stop at a network namespace.
        _step(_LOAD, _FIRST_ARGUMENT),
        _when([socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK], _ALLOW),
        _step(_IF_EQUAL, socket.AF_UNIX, 1, 0) + _step(_RETURN, denied),
        # A datagram socket, even one of a pair, can send to any path without connecting.
        _step(_LOAD, _SECOND_ARGUMENT) + _step(_AND, 0xF),
        _when([socket.SOCK_STREAM, socket.SOCK_SEQPACKET], _ALLOW),
        _step(_RETURN, denied),
    ]
    return b"".join(steps)


def _step(code: int, value: int, skip_if_so: int = 0, skip_if_not: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_so, skip_if_not, value)


def _when(values: list[int], verdict: int) -> bytes:
    return b"".join(_step(_IF_EQUAL, each, 0, 1) + _step(_RETURN, verdict) for each in values)


class TrappedCall:
    """A `connect` or `listen` that waits for the tester, which makes it on the caller's socket.

    To check the address and let the call go on would not do: another thread could change it.
    """

    def __init__(self, trap: int) -> None:
        self._trap = trap
        notice = ctypes.create_string_buffer(80)
        _check(_libc().ioctl(trap, ctypes.c_ulong(_RECEIVE), notice))
        self._id, self.thread, number, self._fd, self._pointer, self._length = struct.unpack_from(
            "QI4xi12xi4xQi", notice
        )
        self.is_listen: bool = number == numbers().listen
        self.backlog: int = ctypes.c_int(self._pointer).value

    def borrow_socket(self) -> socket.socket:
        """The caller's own socket. It cannot close until this copy has."""
        status = Path(f"/proc/{self.thread}/status").read_bytes()
        process = open_process(int(status.partition(b"\nTgid:")[2].split()[0]))
        try:
            # Once the caller has gone, its id may be another process's.
            self._control(_IS_WAITING, struct.pack("Q", self._id))
            copy = _check(_libc().syscall(_PIDFD_GETFD, process, self._fd, 0))
        finally:
            os.close(process)
        try:
            blocks = os.get_blocking(copy)
            made = socket.socket(fileno=copy)
        except OSError:
            os.close(copy)
            raise
        if socket.getdefaulttimeout() is not None:  # Python has just changed the caller's mode.
            os.set_blocking(copy, blocks)
        return made

    def address(self) -> bytes:
        """The `sockaddr` that it wants to connect to."""
        if not 0 <= self._length <= _LONGEST_ADDRESS:
            raise OSError(errno.EINVAL, "not an address")
        into = ctypes.create_string_buffer(self._length)
        ours = struct.pack("PN", ctypes.addressof(into), self._length)
        theirs = struct.pack("PN", self._pointer, self._length)
        one, none = ctypes.c_ulong(1), ctypes.c_ulong(0)
        _check(_libc().process_vm_readv(self.thread, ours, one, theirs, one, none))
        return into.raw

    def swap(self, own: socket.socket, other: socket.socket) -> None:
        """Give the caller a socket from outside the seal, in place of its own."""
        other.setblocking(os.get_blocking(own.fileno()))
        self._control(
            _ADD_FD, struct.pack("Q4I", self._id, 1, other.fileno(), self._fd, os.O_CLOEXEC)
        )

    def finish(self, error: int = 0, *, by_itself: bool = False) -> None:
        """Let the caller go on, with this `errno`, or to make the call itself. The first counts."""
        with suppress(OSError):
            self._control(_SEND, struct.pack("QqiI", self._id, 0, -error, by_itself))

    def _control(self, request: int, message: bytes) -> None:
        _check(_libc().ioctl(self._trap, ctypes.c_ulong(request), message))


def has_callers(trap: int) -> bool | None:
    """Whether a call waits. None once every process behind the trap has ended."""
    poll = select.poll()
    poll.register(trap, select.POLLIN)
    events = sum(events for _, events in poll.poll(0))
    return None if events & select.POLLHUP else bool(events & select.POLLIN)


def open_process(pid: int) -> int:
    """As `os.pidfd_open`, which conda's Pythons lack."""
    return _check(_libc().syscall(_PIDFD_OPEN, pid, 0))


def connect(sock: socket.socket, address: bytes) -> int:
    """Connect to a `sockaddr` of any family. Returns the `errno`, or 0."""
    return ctypes.get_errno() if _libc().connect(sock.fileno(), address, len(address)) else 0


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
