"""A real `toolrig serve` on loopback, and bare connections to it."""

import asyncio
import json
import os
import re
import resource
import signal
import socket
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager, suppress

import pytest

from benchmarks.serving import ROOT, Post
from tests.services import free_port, wait_until_ready

SERVE = [sys.executable, "-m", "toolrig", "serve", "benchmarks.servers.under_load:app"]


class Served:
    def __init__(self, process, port, folder):
        self.process, self.port, self.folder = process, port, folder

    def request(self, name, arguments, caller="ada", **headers):
        headers = {"authorization": f"Bearer {caller}", **headers}
        return Post(f"/api/{name}", arguments, b"", headers).encode(self.port)

    @asynccontextmanager
    async def connection(self):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        try:
            yield reader, writer
        finally:
            writer.transport.abort()
            with suppress(OSError):
                await writer.wait_closed()

    async def call(self, name, arguments, caller="ada", **headers):
        """The status and the body."""
        async with asyncio.timeout(60), self.connection() as (reader, writer):
            writer.write(self.request(name, arguments, caller, **headers))
            head = await reader.readuntil(b"\r\n\r\n")
            size = int(re.search(rb"content-length: (\d+)", head)[1])
            return int(head.split()[1]), json.loads(await reader.readexactly(size))

    def peak_megabytes(self):
        with open(f"/proc/{self.process.pid}/status") as status:  # noqa: PTH123
            return int(status.read().partition("VmHWM:")[2].split()[0]) / 1024


@contextmanager
def serve(folder, command=SERVE):
    port, log = free_port(), folder / "log"
    env = {"TOOLRIG_JOURNAL": f"sqlite:///{folder}/journal", "EFFECTS": str(folder / "effects")}
    with (
        log.open("a") as output,
        subprocess.Popen(
            [*command, f"--port={port}"],
            cwd=ROOT,
            env=os.environ | env,
            stderr=output,
            start_new_session=True,
        ) as process,
    ):
        try:
            address = ("127.0.0.1", port)
            wait_until_ready(
                process, lambda: socket.create_connection(address).close(), OSError, log
            )
            yield Served(process, port, folder)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with its workers


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    with serve(tmp_path_factory.mktemp("load")) as served:
        yield served
