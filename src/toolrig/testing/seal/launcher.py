"""A script that closes the seal around itself, and then becomes the command.

It runs at every start of a server, so it imports next to nothing, and nothing of toolrig's.
`launch.py` writes its plan. Any step that fails ends it: the command never runs half sealed.
"""

# ruff: noqa: PTH102, PTH109, PTH116, PTH123
import _signal  # type: ignore[import-not-found]
import _socket
import ctypes
import marshal
import os
import select
import sys
from _struct import pack, unpack_from

_NEW_MOUNTS, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_BIND, _RECURSIVE, _SLAVE, _DETACH = 0x1000, 0x4000, 0x80000, 2
_SET_FLAGS, _SET_ADDRESS, _SET_MASK, _UP = 0x8914, 0x8916, 0x891C, 1
_SET_FILTER, _WITH_LISTENER, _NOT_INTERRUPTED = 1, 8, 32
_PIDFD_OPEN = 434
#: To read any file, and to manage networks, other processes and mounts.
_ROOTS_POWERS = 1 << 2 | 1 << 12 | 1 << 19 | 1 << 21
#: Hidden for a moment by a file system in memory. Every Linux has it, and we need nothing in it.
_SCRATCH = "/sys"

_libc = ctypes.CDLL(None, use_errno=True)


def main(plan: str, *argv: str) -> None:
    steps = marshal.loads(bytes.fromhex(plan))
    # Python adds to its own environment, so take the one that it was given.
    pairs = (each.partition(b"=") for each in _read("/proc/self/environ").split(b"\0") if each)
    env = {name: value for name, _, value in pairs if os.fsdecode(name) not in steps["unset"]}
    line = _call(steps["line"], steps["tester"]) if steps["line"] else None
    if steps["wrapper"]:
        _leave_a_watcher(steps["tester"], line)
    _unshare(_NEW_MOUNTS | (_NEW_NETWORK if line else 0))
    folder = os.getcwd()
    opened = _mount_all(steps["layers"], steps["writable"], steps["covers"])
    os.chdir(folder)  # Into its layer.
    if line:
        _hand_over(line, _listeners(*steps["subnet"]), *steps["filter"])
    if steps["wrapper"]:
        binds = [word for each in opened for word in ("--bind", each, each)]
        argv = (*steps["wrapper"], *binds, "--chdir", folder, "--", *argv)
    for ignored_by_python in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(ignored_by_python, _signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        sys.exit(f"Could not start {argv[0]}: {error.strerror}")


def _call(address: str, tester: int) -> _socket.socket:
    line = _socket.socket(_socket.AF_UNIX)
    line.connect(address)
    if unpack_from("i", line.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12))[0] != tester:
        raise OSError("its sandbox has closed")
    return line


def _leave_a_watcher(tester: int, line: _socket.socket | None) -> None:
    """Kill the seal when the tester, the sandbox or the command ends, however that comes.

    bubblewrap's --die-with-parent misses a parent that dies while the seal is being made.
    """
    if os.getpgrp() != os.getpid():
        os.setsid()
    ends = [_check("pidfd", _libc.syscall(_PIDFD_OPEN, pid, 0)) for pid in (tester, os.getpid())]
    ends += [line.fileno()] if line else []
    if os.fork() == 0:
        try:
            _signal.signal(_signal.SIGTERM, _signal.SIG_IGN)
            os.closerange(0, 3)
            select.select(ends, [], [])
        finally:
            os.killpg(0, _signal.SIGKILL)


def _unshare(kinds: int) -> None:
    powers = int(_read("/proc/self/status").partition(b"CapEff:")[2].split()[0], 16)
    user, group = os.geteuid(), os.getegid()
    if user == 0 and powers & _ROOTS_POWERS == _ROOTS_POWERS:
        # In a user namespace, root could not read other users' files.
        _check("unshare", _libc.unshare(kinds))
    else:
        _check("unshare", _libc.unshare(kinds | _NEW_USERS))
        _write("/proc/self/setgroups", b"deny")
        _write("/proc/self/uid_map", b"%d %d 1" % (user, user))
        _write("/proc/self/gid_map", b"%d %d 1" % (group, group))
    _mount("none", "/", flags=_RECURSIVE | _SLAVE)  # Or the host would see the mounts to come.


def _mount_all(
    layers: list[str], writable: list[str], covers: list[tuple[bytes, str, list[str]]]
) -> list[str]:
    """Returns the folders that may take writes."""
    real = {folder: _handle(folder) for folder in writable}
    _mount("tmpfs", _SCRATCH, "tmpfs")
    layered: list[str] = []
    for number, folder in enumerate(layers):
        inside_one = any(f"{folder}/".startswith(f"{each}/") for each in layered)
        if not inside_one and _add_layer(folder, f"{_SCRATCH}/layer{number}"):
            layered.append(folder)
    for folder, handle in real.items():
        _mount(handle, folder, flags=_BIND | _RECURSIVE)
    for number, (content, more, paths) in enumerate(covers):
        _write(f"{_SCRATCH}/{number}", content + (_read(more) if more else b""))
        for path in paths:
            _mount(f"{_SCRATCH}/{number}", path, flags=_BIND)
    _check("umount", _libc.umount2(_SCRATCH.encode(), _DETACH))
    return [*layered, *writable]


def _add_layer(folder: str, place: str) -> bool:
    """Send a folder's writes to memory. Where the kernel will not, it stays read-only."""
    try:
        os.mkdir(place, os.stat(folder).st_mode)
        os.mkdir(f"{place}.work")
        options = f"lowerdir={_handle(folder)},upperdir={place},workdir={place}.work,userxattr"
        _mount("overlay", folder, "overlay", options=options)
    except OSError:
        return False
    return True


def _listeners(address: str, mask: str) -> list[_socket.socket]:
    """The name server's socket, then where connections end, for each IP version that there is."""
    names = _socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM)
    # With no address but 127.0.0.1, getaddrinfo takes it that there is no IPv4.
    for request, setting in (
        (_SET_FLAGS, pack("16sh22x", b"lo", _UP)),
        (_SET_ADDRESS, pack("16sh2x4s16x", b"lo:1", _socket.AF_INET, _socket.inet_aton(address))),
        (_SET_MASK, pack("16sh2x4s16x", b"lo:1", _socket.AF_INET, _socket.inet_aton(mask))),
    ):
        _check("ioctl", _libc.ioctl(names.fileno(), request, ctypes.create_string_buffer(setting)))
    names.bind(("127.0.0.1", 53))
    made = [names]
    for family, host in ((_socket.AF_INET, "127.0.0.1"), (_socket.AF_INET6, "::1")):
        try:
            listener = _socket.socket(family)
            listener.bind((host, 1))  # A port that no server will want.
        except OSError:
            if family == _socket.AF_INET:
                raise
        else:
            listener.listen(512)
            made.append(listener)
    return made


def _hand_over(
    line: _socket.socket, listeners: list[_socket.socket], seccomp: int, program: bytes
) -> None:
    steps = ctypes.create_string_buffer(program)
    described = pack("HP", len(program) // 8, ctypes.addressof(steps))
    trap = _libc.syscall(seccomp, _SET_FILTER, _WITH_LISTENER | _NOT_INTERRUPTED, described)
    if trap < 0:  # Before Linux 5.19.
        trap = _check("seccomp", _libc.syscall(seccomp, _SET_FILTER, _WITH_LISTENER, described))
    numbers = b"".join(pack("i", each) for each in [trap, *(each.fileno() for each in listeners)])
    line.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, numbers)])


def _mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    paths = map(os.fsencode, (source, target, kind))
    _check(f"mount {target}", _libc.mount(*paths, ctypes.c_ulong(flags), options.encode()))


def _handle(path: str) -> str:
    """A name for a folder that later mounts do not hide, and that needs no quoting."""
    return f"/proc/self/fd/{os.open(path, os.O_PATH)}"


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _write(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)


def _check(step: str, result: int) -> int:
    if result < 0:
        raise OSError(f"{step}: {os.strerror(ctypes.get_errno())}")
    return result


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except OSError as failure:
        sys.exit(f"The seal could not be made: {failure}")
