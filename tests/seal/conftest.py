import asyncio
import subprocess
import sys
import textwrap
from contextlib import closing

import pytest

from toolrig.client import Command
from toolrig.common.loops import Portal
from toolrig.testing import Sandbox, Upstream, seal


def python(code, *arguments, **options):
    return Command([sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)], **options)


def start(command):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    env = command.environment(None)
    return subprocess.Popen(command.argv, env=env, cwd=command.cwd, text=True, **pipes)


def output(command):
    """What a command that must succeed prints."""
    with start(command) as process:
        printed, complaints = process.communicate(timeout=120)
    assert process.returncode == 0, complaints
    return printed.strip()


@pytest.fixture
def needs_seal():
    if obstacle := seal.obstacle():
        # On Linux it is a fault of the machine, which a skip would hide.
        (pytest.fail if sys.platform == "linux" else pytest.skip)(obstacle)


@pytest.fixture
def sealed(needs_seal):
    """Seals a command in a network that tells each connection which address it asked for."""

    async def gate(address, accept):
        if address.port != 9:
            with await accept() as connection:
                await asyncio.get_running_loop().sock_sendall(connection, str(address).encode())

    async def open_network(**options):
        networks.append(seal.SealedNetwork(gate, **options))
        return networks[-1]

    def make(command, *, network_only=False, serves=(), **options):
        network = portal.run(open_network, network_only=network_only, serves=serves)
        return seal.sealed(command, network, **options)

    networks = []
    with closing(Portal()) as portal:
        yield make
        for each in networks:
            portal.run(each.aclose)


async def echo(scope, receive, send):
    """An upstream that says what it was asked."""
    if scope["type"] == "http":
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": f"asked {scope['path']}".encode()})


@pytest.fixture
def any_host(needs_seal):
    """A sandbox in which each host is an upstream."""
    with Sandbox({}, in_process=False, strict=False, others=lambda _: Upstream(app=echo)) as it:
        yield it
