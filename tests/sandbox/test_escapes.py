"""In process, every library is answered at an upstream's `url`, and stopped anywhere else."""

import _socket
import asyncio
import errno
import json
import select
import socket
import ssl
import subprocess
import sys
from contextlib import suppress
from urllib.request import build_opener, urlopen

import aiohttp
import boto3
import botocore.config
import httpx
import psycopg
import psycopg2
import pytest
import requests
import urllib3
import uvloop
from psycopg import AsyncConnection
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.sandbox.ledger import ledger
from tests.services import free_port
from toolrig.client import Client
from toolrig.testing.sandbox import Sandbox, Upstream


def by_urllib(url):
    with build_opener().open(url, timeout=10) as response:
        return response.read()


def by_urllib3(url):
    with urllib3.PoolManager(retries=False, timeout=10) as pool:
        return pool.request("GET", url).data


async def _by_aiohttp(url):
    async with aiohttp.ClientSession(trust_env=True) as session, session.get(url) as response:
        return await response.read()


def by_boto3(url):
    endpoint, bucket, key = url.rsplit("/", 2)
    config = botocore.config.Config(retries={"max_attempts": 0}, s3={"addressing_style": "path"})
    keys = {"aws_access_key_id": "made-up", "aws_secret_access_key": "made-up"}
    s3 = boto3.client("s3", "eu-west-1", endpoint_url=endpoint, config=config, **keys)
    try:
        return s3.get_object(Bucket=bucket, Key=key)["Body"].read()
    finally:
        s3.close()


async def _by_streams(url):
    parts = urllib3.util.parse_url(url)
    is_tls = parts.scheme == "https"
    port, tls = (
        parts.port or (443 if is_tls else 80),
        ssl.create_default_context() if is_tls else None,
    )
    reader, writer = await asyncio.open_connection(parts.host, port, ssl=tls)
    writer.write(f"GET {parts.path} HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n".encode())
    answer = await reader.read()
    writer.close()
    await writer.wait_closed()
    return answer.partition(b"\r\n\r\n")[2]


WAYS = {
    "urllib": by_urllib,
    "urllib3": by_urllib3,
    "boto3": by_boto3,
    "aiohttp": lambda url: asyncio.run(_by_aiohttp(url)),
    "aiohttp on uvloop": lambda url: uvloop.run(_by_aiohttp(url)),
    "streams": lambda url: asyncio.run(_by_streams(url)),
    "streams on uvloop": lambda url: uvloop.run(_by_streams(url)),
    "httpx": lambda url: httpx.get(url).content,
    "requests": lambda url: requests.get(url).content,
}


@pytest.fixture(params=WAYS)
def get(request):
    return WAYS[request.param]


@pytest.fixture
def bystander():
    """The port of a listener, which nothing may have connected to by the test's end."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]
        assert not select.select([listener], [], [], 0)[0]


@pytest.mark.parametrize(
    "url", ["https://ledger.test", "http://ledger.test:8080", "https://localhost:{}"]
)
def test_an_upstreams_url_is_answered_by_the_sandbox(get, url, bystander, monkeypatch):
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{bystander}")
    url = url.format(bystander) + "/api"
    with Sandbox({"ledger": Upstream(app=ledger, url=url)}) as box:
        assert json.loads(get(f"{url}/rows")) == []
        assert [each.summary for each in box.requests] == ["ledger GET /rows → 200"]


@pytest.mark.parametrize("host", ["127.0.0.1", "unnamed.test"])
def test_any_other_address_is_stopped_and_the_error_says_how_to_allow_it(get, host, bystander):
    with Sandbox({}, strict=False) as box, pytest.raises(Exception):  # noqa: B017
        get(f"http://{host}:{bystander}/api/rows")
    [problem] = box.problems()
    assert f'reach = ["{host.replace("127.0.0.1", "localhost")}:{bystander}"]' in problem


def test_reach_lets_one_address_through(get, bystander):
    mounted = Upstream(app=lambda: Starlette(routes=[Mount("/api", ledger())]))
    with (
        Sandbox({"real": mounted}, in_process=False) as real,
        Sandbox({}, reach=[real.address("real").removeprefix("http://")], strict=False) as box,
    ):
        assert json.loads(get(f"{real.address('real')}/api/rows")) == []
        with pytest.raises(ConnectionRefusedError, match="reach = "):
            socket.create_connection(("127.0.0.1", bystander))
    assert len(box.strays) == 1


def test_a_path_outside_the_upstreams_url_is_a_stray(get):
    upstreams = {"ledger": Upstream(app=ledger, url="https://ledger.test/api")}
    with Sandbox(upstreams, strict=False) as box, suppress(Exception):
        get("https://ledger.test/other/rows")
    assert (box.requests, box.strays) == ([], ["GET https://ledger.test"])


def test_a_fault_strikes_through_tls(box):
    with box.expect(rows=1), box.inject("reset_after_commit"), pytest.raises(OSError):
        urlopen("https://ledger.test/rows", b"{}", timeout=10)


def test_raw_sockets_of_every_kind_are_stopped(bystander, tmp_path):
    path, tcp = str(tmp_path / "db"), ("127.0.0.1", bystander)
    with socket.socket(socket.AF_UNIX) as unix, socket.socket(type=socket.SOCK_DGRAM) as udp:
        unix.bind(path)
        unix.listen()
        udp.bind(("127.0.0.1", 0))
        attempts = [
            (_socket.socket(), "connect", tcp),
            (socket.socket(socket.AF_UNIX), "connect", path),
            (socket.socket(type=socket.SOCK_DGRAM), "sendto", b"x", udp.getsockname()),
        ]
        with Sandbox({}, strict=False) as box:
            for sock, method, *arguments in attempts:
                with pytest.raises(ConnectionRefusedError):
                    getattr(sock, method)(*arguments)
                sock.close()
            with socket.socket() as sock:
                assert sock.connect_ex(tcp) == errno.ECONNREFUSED
            with pytest.raises(ConnectionRefusedError):
                uvloop.run(asyncio.open_unix_connection(path))
        assert len(box.strays) == 3
        assert not select.select([unix, udp], [], [], 0)[0]
        with Sandbox({}, reach=[path]), socket.socket(socket.AF_UNIX) as sock:
            sock.connect(path)


@pytest.mark.parametrize(
    "connect",
    [
        lambda dsn: psycopg.connect(dsn),
        lambda dsn: psycopg2.connect(dsn),
        lambda dsn: asyncio.run(AsyncConnection.connect(dsn)),
    ],
    ids=["psycopg", "psycopg2", "async"],
)
def test_postgresqls_drivers_are_held_though_they_connect_in_c(connect, bystander):
    errors = psycopg.OperationalError, psycopg2.OperationalError
    with Sandbox({}, reach=[f"127.0.0.1:{(closed := free_port())}"], strict=False) as box:
        with pytest.raises(errors, match=f"stopped a connection to localhost:{bystander}"):
            connect(f"postgresql://me@127.0.0.1:{bystander}/shop?connect_timeout=2")
        with pytest.raises(errors, match="Connection refused"):  # By the system, this time.
            connect(f"host=localhost port={closed}")
    assert len(box.strays) == 1


def test_a_driver_that_is_imported_inside_the_sandbox_is_held_too(bystander):
    code = f"""if True:
        from toolrig.testing import Sandbox
        with Sandbox({{}}):
            from psycopg2 import connect
            connect(host="127.0.0.1", port={bystander}, connect_timeout=2)
    """
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert "sandbox stopped a connection" in ran.stderr


def test_the_code_under_test_may_connect_to_itself():
    with Sandbox({}), socket.create_server(("127.0.0.1", 0)) as own:
        socket.create_connection(own.getsockname()).close()


def test_toolrigs_client_in_the_code_under_test_is_a_library_like_any_other(bystander):
    fails = pytest.raises(AssertionError, match="was not sent")
    client = Client(f"http://127.0.0.1:{bystander}/mcp", deadline=2)
    with fails, Sandbox({}), client, pytest.raises(Exception, match="refused"):
        client.tools()


@pytest.mark.parametrize("address", ["db", "db:x", "db:99999", "postgres://me:pw@db:5432", "*:80"])
def test_reach_takes_only_a_host_and_a_port(address):
    with pytest.raises(ValueError, match=r'^Give a host and a port, such as "127'):
        Sandbox({}, reach=[address])
