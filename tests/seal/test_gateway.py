"""A Sandbox as a sealed command's network."""

import socket
import threading
from contextlib import contextmanager

import pytest

from tests.seal.conftest import echo, output, python, start
from toolrig.testing import Sandbox, Upstream

#: Asks for each URL that it is given, on connections that it keeps as a library would.
CLIENT = """
    import http.client, select, sys, urllib.parse
    kept = {}
    for line in sys.stdin:
        url = urllib.parse.urlsplit(line.strip())
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        connection = kept.setdefault(url[:2], kind(url.netloc, timeout=float(url.query or 20)))
        if connection.sock and select.select([connection.sock], [], [], 0)[0]:
            connection.close()
        reused = " again" * bool(connection.sock)
        try:
            connection.request("GET", url.path)
            print(connection.getresponse().read().decode() + reused, flush=True)
        except OSError as error:
            connection.close()
            print(type(error).__name__, flush=True)
"""


@contextmanager
def asking(command):
    def ask(url):
        print(url, file=process.stdin, flush=True)
        return process.stdout.readline().strip()

    with start(command) as process:
        yield ask


@pytest.fixture
def crm(needs_seal):
    upstreams = {"crm": Upstream(app=echo, url="https://crm.test/v2", env="CRM")}
    with Sandbox(upstreams, in_process=False, strict=False) as sandbox:
        yield sandbox


def test_each_host_is_an_upstream_on_any_port(any_host):
    origins = {
        "https://api.crm.test": "api.crm.test",
        "http://api.crm.test": "api.crm.test",
        "https://search.test:9200": "search.test:9200",
        "http://my_service:8080": "my_service:8080",
        "http://localhost:3000": "localhost:3000",
        "https://127.0.0.1:8443": "localhost:8443",
        "https://127.0.0.9": "127.0.0.9",
    }
    with asking(any_host.sealed(python(CLIENT))) as ask:
        assert [ask(f"{each}/a") for each in origins] == ["asked /a"] * len(origins)
        assert ask("https://api.crm.test/b") == "asked /b again"
    assert [each.upstream for each in any_host.requests[:-1]] == list(origins.values())
    assert any_host.upstreams["search.test:9200"].url == "https://search.test:9200"


def test_a_fault_can_wait_for_a_host_and_the_host_outlasts_a_reset(any_host):
    with asking(any_host.sealed(python(CLIENT))) as ask:
        with any_host.inject("reset_after_commit", upstream="crm.test"):
            assert ask("http://crm.test/a") == "ConnectionResetError"
        any_host.reset()
        assert ask("http://crm.test/a") == "asked /a"


def test_two_sandboxes_each_hear_only_their_own_command(any_host, crm):
    with asking(any_host.sealed(python(CLIENT))) as one, asking(crm.sealed(python(CLIENT))) as two:
        assert [one("https://crm.test/v2/1"), two("https://crm.test/v2/2")] == [
            "asked /v2/1",
            "asked /2",
        ]
    assert [str(each) for each in any_host.requests] == ["crm.test GET /v2/1"]
    assert [str(each) for each in crm.requests] == ["crm GET /2"]


def test_only_what_is_named_is_answered(crm):
    with asking(crm.sealed(python(CLIENT), network_only=True)) as ask:
        assert ask(crm.env["CRM"] + "/by-env") == "asked /by-env"
        assert ask("https://other.test/hook") == "ConnectionRefusedError"
        assert ask("https://crm.test/v1") == "RemoteDisconnected"
    assert crm.strays == ["a connection to other.test:443", "GET https://crm.test"]


def test_waiting_for_a_port_of_its_own_is_no_stray(crm):
    code = """
        import socket
        assert socket.socket().connect_ex(("127.0.0.1", 5000))
        listener = socket.create_server(("127.0.0.1", 5000))
        socket.create_connection(("localhost", 5000))
    """
    output(crm.sealed(python(code), network_only=True))
    assert crm.strays == []


def test_reach_lets_an_address_through_as_it_really_is(needs_seal):
    def shout():
        with listener.accept()[0] as connection, connection.makefile("rb") as stream:
            connection.sendall(stream.read().upper())

    code = """
        import errno, socket, sys
        with socket.create_connection(("localhost", sys.argv[1])) as connection:
            connection.sendall(b"x" * 1_000_000)
            connection.shutdown(socket.SHUT_WR)
            print(connection.makefile("rb").read() == b"X" * 1_000_000)
        print(errno.errorcode[socket.socket().connect_ex(("127.0.0.1", int(sys.argv[2])))])
    """
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ports = [each.getsockname()[1] for each in (listener, closed)]
        threading.Thread(target=shout, daemon=True).start()
        with Sandbox({}, in_process=False, reach=[f"127.0.0.1:{n}" for n in ports]) as sandbox:
            command = sandbox.sealed(python(code, *ports), network_only=True)
            assert output(command).split() == ["True", "ECONNREFUSED"]


def test_a_refused_connection_is_really_refused_even_after_one_was_kept(crm):
    with asking(crm.sealed(python(CLIENT))) as ask:
        assert ask("https://crm.test/v2/b") == "asked /b"
        with crm.inject("refused", "GET /b", upstream="crm") as refusal:
            refusal.expected = 2, crm.requests[0]
            said = [ask(f"https://crm.test/v2/{each}") for each in "abc"]
    assert said == ["asked /a", "ConnectionRefusedError", "asked /c"]
    assert crm.requests[2].summary == "crm GET /b ✗ refused"


def test_with_no_route_a_refusal_needs_no_earlier_run(crm):
    with asking(crm.sealed(python(CLIENT))) as ask, crm.inject("refused", nth=2, always=True):
        said = [ask("https://crm.test/v2/a") for _ in range(3)]
    assert said == ["asked /a", "ConnectionRefusedError", "ConnectionRefusedError"]
    assert crm.requests[1].summary == "crm connection ✗ refused"


def test_a_silent_upstream_leaves_the_client_to_time_out(crm):
    with asking(crm.sealed(python(CLIENT))) as ask, crm.inject("timeout") as silence:
        assert ask("https://crm.test/v2/a?1") == "TimeoutError"
        silence.fired.result(20)


def test_what_is_not_http_is_closed_and_noted(any_host):
    code = """
        import contextlib, socket, ssl
        def hear(connection, first):
            with connection, contextlib.suppress(ConnectionError):
                connection.sendall(first)
                assert connection.recv(9) == b""
        hear(socket.create_connection(("cache", 6379)), b"*1\\r\\n$4\\r\\nPING\\r\\n")
        hear(socket.create_connection(("localhost", 3306)), b"")
        trusting, wary = ssl.create_default_context(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        for host, context in [("grpc", trusting), ("pinned", wary)]:
            with contextlib.suppress(ssl.SSLCertVerificationError):
                plain = socket.create_connection((host, 443))
                hear(context.wrap_socket(plain, server_hostname=host), b"PRI * HTTP/2.0\\r\\n")
        socket.create_connection(("idle", 443)).close()
        hear(socket.create_connection(("cache", 6379)), b"PING\\r\\n")
    """
    output(any_host.sealed(python(code)))
    assert any_host.unanswered == [
        ("cache", 6379, "not HTTP"),
        ("localhost", 3306, "not HTTP"),
        ("grpc", 443, "not HTTP"),
        ("pinned", 443, "certificate refused"),
    ]
    assert any_host.upstreams == {}


def test_python_clients_trust_the_sandbox_however_they_choose_their_roots(any_host):
    code = """
        import certifi, httpx, requests, ssl, truststore, urllib.request
        url = "https://crm.test/a"
        bare = requests.Session()
        bare.trust_env = False
        print(requests.get(url).text, bare.get(url).text)
        print(httpx.get(url).text, httpx.get(url, trust_env=False).text)
        systems = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        for context in (ssl.create_default_context(cafile=certifi.where()), systems):
            print(urllib.request.urlopen(url, context=context).read().decode())
    """
    assert output(any_host.sealed(python(code))).split() == ["asked", "/a"] * 6


def test_closing_the_sandbox_ends_what_is_sealed_in_it(needs_seal):
    with Sandbox({}, in_process=False) as sandbox:
        command = sandbox.sealed(python("import time; print(flush=True); time.sleep(60)"))
        process = start(command)
        process.stdout.readline()
    process.communicate(timeout=20)
    with start(command) as late:
        assert "The seal could not be made" in late.communicate()[1]


def test_without_a_seal_a_proxy_answers_the_clients_that_heed_it():
    code = """
        import sys, urllib.request
        for url in sys.argv[1:]:
            print(urllib.request.urlopen(url).read().decode())
    """
    with (
        socket.create_server(("127.0.0.1", 0)) as real,
        Sandbox({}, in_process=False, others=lambda _: Upstream(app=echo)) as sandbox,
    ):
        host = f"localhost:{real.getsockname()[1]}"
        command = sandbox.proxied(python(code, f"https://{host}/a", f"http://{host}/b"))
        assert output(command) == "asked /a\nasked /b"
        assert [str(each) for each in sandbox.requests] == [f"{host} GET /a", f"{host} GET /b"]
