"""The seal's network, below HTTP."""

import socket
import sys

import pytest

from tests.seal.conftest import output, python, start
from toolrig.client import Command

either_seal = pytest.mark.parametrize("network_only", [False, True])


@either_seal
def test_a_connection_tells_its_host_and_port(sealed, network_only):
    code = """
        import socket
        for address in [("API.crm.test", 443), ("db", 5432), ("localhost", 81), ("127.0.0.9", 1)]:
            with socket.create_connection(address) as connection:
                print(connection.recv(99).decode())
        print(len(socket.getaddrinfo("crm.test", 80, 0, 1, flags=socket.AI_ADDRCONFIG)))
    """
    said = output(sealed(python(code), network_only=network_only))
    assert said.split() == ["api.crm.test:443", "db:5432", "localhost:81", "127.0.0.9:1", "1"]


def test_a_connection_that_is_not_accepted_is_refused(sealed):
    code = """
        import errno, socket
        print(errno.errorcode[socket.socket().connect_ex(("crm.test", 9))])
    """
    assert output(sealed(python(code))) == "ECONNREFUSED"


def test_many_connections_at_once_are_not_mixed_up(sealed):
    code = """
        import asyncio, socket
        def blocking(port):
            with socket.create_connection(("crm.test", port)) as connection:
                return connection.recv(99)
        async def ask(port):
            if port % 2:
                return await asyncio.to_thread(blocking, port)
            reader, writer = await asyncio.open_connection("crm.test", port)
            return await reader.read()
        async def main():
            return await asyncio.gather(*map(ask, range(100, 200)))
        print(*(each.decode() for each in asyncio.run(main())))
    """
    assert output(sealed(python(code))).split() == [f"crm.test:{n}" for n in range(100, 200)]


@either_seal
def test_a_port_that_it_serves_is_reached_from_outside(sealed, network_only):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    code = """
        import socket, sys
        listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
        print(flush=True)
        listener.accept()[0].send(b"inside")
    """
    with start(sealed(python(code, port), network_only=network_only, serves=[port])) as server:
        server.stdout.readline()
        with socket.create_connection(("127.0.0.1", port)) as connection:
            assert connection.recv(9) == b"inside"


def test_with_only_the_network_closed_the_rest_is_as_it_was(sealed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as named, socket.socket(socket.AF_UNIX) as nameless:
        for listener, address in ((named, "s"), (nameless, f"\0{tmp_path.name}")):
            listener.bind(address)
            listener.listen()
            listener.settimeout(5)
        code = """
            import os, socket, sys
            open("made", "w").write(f"{os.getpid()} {os.getuid()} {os.environ['HOME']}")
            for address in ("s", "\\0" + sys.argv[1]):
                with socket.socket(socket.AF_UNIX) as client:
                    client.connect(address)
                    client.send(b"hello")
            sys.exit(7)
        """
        command = python(code, tmp_path.name, env={"HOME": "/home/them"})
        with start(sealed(command, network_only=True)) as server:
            assert server.communicate()[1] == ""
        for listener in (named, nameless):
            with listener.accept()[0] as connection:
                assert connection.recv(9) == b"hello"
    assert server.returncode == 7
    assert (tmp_path / "made").read_text() == f"{server.pid} {tmp_path.stat().st_uid} /home/them"


@either_seal
def test_the_launcher_leaves_no_trace_in_the_command(sealed, network_only, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    script = "ls /proc/self/fd; grep SigIgn /proc/self/status; echo $https_proxy$LC_CTYPE$KEY"
    command = Command(["sh", "-c", script], {"KEY": "é $x", "LC_ALL": "", "LANG": "C"})
    plain = output(command).replace("http://127.0.0.1:9", "")
    assert output(sealed(command, network_only=network_only)) == plain
    assert sealed(python("")).title == sys.executable
