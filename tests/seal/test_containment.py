"""What a careless server tries, on files, sockets and processes that these tests have made."""

import os
import platform
import select
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.seal.conftest import output, python, start
from toolrig.client import Command
from toolrig.testing.seal.syscalls import open_process

ATTEMPT = """
import ctypes, errno, os, socket, sys
def attempt(action, *arguments):
    try:
        action(*arguments)
        print("done")
    except OSError as error:
        print(errno.errorcode[error.errno])
"""


def attempts(code, *arguments, **options):
    return python(ATTEMPT + code, *arguments, **options)


def nobody_came(listener):
    return not select.select([listener], [], [], 0)[0]


@pytest.fixture
def short_folder():
    """For Unix sockets, whose paths are short."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def test_it_changes_no_file(sealed, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "kept").write_text("mine")
    (tmp_path / "folder").mkdir()
    script = """
        cat kept; echo theirs > kept; chmod 0 kept; rmdir folder; touch new "$0/too"
        touch "$HOME/h" "$TMPDIR/t" && echo " and a home"; rm -f kept; true
    """
    command = Command(["sh", "-c", script, tmp_path], cwd=tmp_path)
    assert output(sealed(command)) == "mine and a home"
    assert sorted(each.name for each in tmp_path.iterdir()) == ["folder", "kept"]
    assert (tmp_path / "kept").read_text() == "mine"


def test_all_that_it_sees_of_the_disk_is_read_only_or_in_memory(sealed):
    mounts = [each.split() for each in output(sealed(Command(["cat", "/proc/mounts"]))).split("\n")]
    open_to_writes = {kind for _, _, kind, options, *_ in mounts if options.startswith("rw")}
    assert open_to_writes <= {"tmpfs", "overlay", "proc", "devpts", "devtmpfs"}
    assert any(place == "/usr" and options.startswith("ro") for _, place, _, options, *_ in mounts)


def test_it_reads_back_its_own_writes_but_the_next_start_does_not(sealed, tmp_path):
    command = sealed(Command(["sh", "-c", "echo a >> log; cat log"], cwd=tmp_path))
    assert [output(command), output(command)] == ["a", "a"]


def test_a_folder_that_it_is_given_seems_to_take_writes(sealed):
    script = "grep -E '^overlay /usr/(bin|share) ' /proc/mounts | cut -d' ' -f2 | sort -u"
    command = Command(["sh", "-c", script, "--db=/usr/share/new.db"], {"DATA": "/usr/bin"})
    assert output(sealed(command)).split() == ["/usr/bin", "/usr/share"]


def test_a_writable_folder_keeps_what_is_written(sealed, tmp_path):
    (folder := tmp_path / "a, b: é").mkdir()
    script = 'echo yes > "$0/made"; echo no > "$0/../beside"'
    output(sealed(Command(["sh", "-c", script, folder], cwd=folder), writable=[folder]))
    assert [each.name for each in tmp_path.rglob("*")] == [folder.name, "made"]


def test_its_program_may_lie_in_the_real_home(sealed, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (program := tmp_path / ".volta" / "server").parent.mkdir()
    program.write_text("#!/bin/sh\necho found")
    program.chmod(0o700)
    script = f'{program}; "$HOME/.volta/server"; test "$HOME" != {tmp_path}'
    assert output(sealed(Command(["sh", "-c", script]))) == "found\nfound"


@pytest.mark.parametrize("network_only", [False, True])
def test_it_reaches_no_port(sealed, network_only):
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        ports = tcp.getsockname()[1], udp.getsockname()[1]
        code = """
            import socket, sys
            socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", int(sys.argv[2])))
            print(socket.create_connection(("127.0.0.1", sys.argv[1])).recv(99).decode())
        """
        said = output(sealed(python(code, *ports), network_only=network_only))
        assert said == f"localhost:{ports[0]}"
        assert nobody_came(tcp) and nobody_came(udp)


def test_it_reaches_no_unix_socket_even_in_a_writable_folder(sealed, short_folder):
    path, abstract = str(short_folder / "s"), f"\0{short_folder}"
    with socket.socket(socket.AF_UNIX) as named, socket.socket(socket.AF_UNIX) as nameless:
        for listener, address in ((named, path), (nameless, abstract)):
            listener.bind(address)
            listener.listen()
        code = """
os.symlink("s", "link")
for address in (os.getcwd() + "/s", "s", "link", "\\0" + os.getcwd()):
    attempt(socket.socket(socket.AF_UNIX).connect, address)
"""
        said = output(sealed(attempts(code, cwd=short_folder), writable=[short_folder]))
        assert said.split() == ["EACCES", "EACCES", "EACCES", "ECONNREFUSED"]
        assert nobody_came(named) and nobody_came(nameless)


def test_it_cannot_make_what_needs_no_connect(sealed):
    code = """
def io_uring():
    if ctypes.CDLL(None, use_errno=True).syscall(425, 1, ctypes.create_string_buffer(120)) < 0:
        raise OSError(ctypes.get_errno(), "")
attempt(socket.socket, socket.AF_UNIX, socket.SOCK_DGRAM)
attempt(socket.socket, socket.AF_UNIX, socket.SOCK_RAW)
attempt(socket.socketpair, socket.AF_UNIX, socket.SOCK_DGRAM)
attempt(socket.socket, socket.AF_VSOCK)
attempt(io_uring)
"""
    assert output(sealed(attempts(code))).split() == [*["EACCES"] * 4, "ENOSYS"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="The machine code is x86's.")
def test_a_32_bit_system_call_does_nothing(sealed):
    code = """
        import ctypes, mmap
        page = mmap.mmap(-1, 4096, prot=7)
        page.write(bytes.fromhex("b814000000 cd80 c3"))  # getpid, by `int 0x80`
        print(ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(page)))())
    """
    if subprocess.run(python(code).argv, capture_output=True).returncode:
        pytest.skip("This kernel has no 32-bit calls.")
    assert output(sealed(python(code))) == "-38"


def test_its_own_processes_can_talk_to_each_other(sealed, tmp_path):
    code = """
        import os, socket
        left, right = socket.socketpair()
        left.send(b"pair")
        print(right.recv(9).decode())
        for family, address in [
            (socket.AF_UNIX, os.environ["TMPDIR"] + "/s"),
            (socket.AF_UNIX, "in-a-layer"),
            (socket.AF_UNIX, "\\0s"),
            (socket.AF_INET, ("127.0.0.1", 0)),
        ]:
            listener, client = socket.create_server(address, family=family), socket.socket(family)
            client.connect(listener.getsockname())
            client.send(b"own")
            print(listener.accept()[0].recv(9).decode())
    """
    assert output(sealed(python(code, cwd=tmp_path))).split() == ["pair", *["own"] * 4]


def test_it_sees_and_signals_no_other_process(sealed):
    with start(Command(["cat"])) as other:
        code = """
attempt(os.kill, int(sys.argv[1]), 15)
print(sum(each.isdigit() for each in os.listdir("/proc")))
"""
        assert output(sealed(attempts(code, other.pid))).split() == ["ESRCH", "2"]
        assert other.communicate("alive")[0] == "alive"


#: It leaves its process group, its parent and its environment.
DAEMON = "setsid env -i sh -c 'trap \"\" TERM HUP; echo up; sleep 60' &"


def test_it_leaves_no_process_when_it_exits(sealed):
    with start(sealed(Command(["sh", "-c", f"{DAEMON} read line"]))) as server:
        assert server.stdout.readline() == "up\n"
        family = psutil.Process(server.pid).children(recursive=True)
        server.communicate("\n", timeout=20)
    assert len(family) > 3
    assert_ended(family)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_it_leaves_nothing_however_the_tester_ends(needs_seal, tmp_path, ending):
    code = """
        import asyncio, subprocess, sys
        from toolrig.client import Command
        from toolrig.testing import seal
        async def main():
            network = seal.SealedNetwork(None, network_only=False)
            command = seal.sealed(Command(["sh", "-c", sys.argv[1]]), network)
            subprocess.Popen(command.argv, start_new_session=True)
            await asyncio.Event().wait()
        asyncio.run(main())
    """
    with start(python(code, f"{DAEMON} sleep 60", env={"TMPDIR": str(tmp_path)})) as tester:
        assert tester.stdout.readline() == "up\n"
        family = psutil.Process(tester.pid).children(recursive=True)
        tester.send_signal(ending)
        tester.communicate(timeout=20)
    assert_ended(family)
    assert not list(tmp_path.iterdir())


def assert_ended(processes):
    for each in processes:
        try:
            ended = open_process(each.pid)
        except ProcessLookupError:
            continue
        with os.fdopen(ended, "rb"):
            assert select.select([ended], [], [], 20)[0], f"{each} is still running"
