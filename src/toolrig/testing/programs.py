"""Programs that do not speak on stdio: one that listens on a port, and one that runs to its end."""

import asyncio
import os
import re
import secrets
import signal
import socket
import subprocess
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, TypeVar
from urllib.parse import urlsplit

from toolrig.client import Command, NoAnswer
from toolrig.client.process import ChildProcess, Listener
from toolrig.common.addresses import Address, own_traffic

TIME_TO_START = 30.0
TIME_TO_FINISH = 300.0
PORT = "{port}"
#: Below those that the system hands out, so that none is taken between our choice and its use.
_PORTS = range(20_000, 32_000)
_recent_ports: deque[int] = deque(maxlen=1000)
#: To kill one of these would leave its container running.
_CONTAINER_CLIENTS = ("docker", "podman", "nerdctl")
#: Its stdin ends when toolrig does, even if that is killed.
_WATCHER = 'read _; kill -TERM "-$0"; sleep 2; kill -KILL "-$0"'

AnyCommand = TypeVar("AnyCommand", bound=Command)


class ProgramFailed(Exception):
    """The message says how, and ends with the program's last output."""


def fill(text: str, values: Mapping[str, object]) -> str:
    """With each "{name}" that `values` has. Other braces are the text's own."""
    return re.sub(r"\{([^{}]+)\}", lambda found: str(values.get(found[1], found[0])), text)


def fill_command(command: AnyCommand, values: Mapping[str, object]) -> AnyCommand:
    argv = [fill(os.fspath(word), values) for word in command.argv]
    env = {name: fill(value, values) for name, value in command.env.items()}
    return replace(command, argv=argv, env=env)


def check_own_address(name: str, address: str) -> None:
    with suppress(ValueError):
        parts = urlsplit(address.replace(PORT, "1"))
        is_here = Address.of(parts.hostname or "?", 1).host == "localhost"
        if parts.scheme not in ("", "https") and is_here and f":{PORT}" in address:
            return
    raise ValueError(
        f"With a command, {name} should be like http://127.0.0.1:{PORT}, without TLS. "
        f"toolrig picks the port, and gives it to the command as {PORT} and in PORT."
    )


@dataclass(frozen=True)
class ListeningCommand(Command):
    """How to start a server that listens at `url`. A free port takes the place of each "{port}"."""

    url: str = field(default=f"http://127.0.0.1:{PORT}/mcp", kw_only=True, repr=False)

    def on_a_port(self) -> Self:
        if PORT not in self.url:
            return self
        port = {"port": free_port()}
        given = replace(self, env={"PORT": PORT, **self.env}, url=fill(self.url, port))
        return fill_command(given, port)


def free_port() -> int:
    while True:
        if (port := secrets.choice(_PORTS)) not in _recent_ports:
            with suppress(OSError), socket.socket() as trial:
                trial.bind(("127.0.0.1", port))
                _recent_ports.append(port)
                return port


class Program(ChildProcess):
    """All that it prints is its output, and it ends with toolrig, however that ends."""

    def __init__(self, command: Command) -> None:
        super().__init__(command, None, Listener(1, lambda _: None, lambda: None))
        self._watcher: subprocess.Popen[bytes] | None = None

    async def start(self) -> None:
        try:
            await super().start()
        except NoAnswer as error:
            raise ProgramFailed(str(error)) from None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._watcher = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHER, str(self.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    async def ends_within(self, seconds: float) -> bool:
        await asyncio.wait([self._ended], timeout=seconds)
        return self.has_ended

    async def listens_at(self, url: str) -> None:
        address, loop = Address.of_url(url), asyncio.get_running_loop()
        host, started = str(urlsplit(url).hostname), loop.time()
        while (waited := loop.time() - started) < TIME_TO_START:
            with suppress(OSError), own_traffic():
                connection, _ = await loop.create_connection(asyncio.Protocol, host, address.port)
                return connection.close()
            if await self.ends_within(min(0.005 + waited / 20, 0.1)):
                hint = " It must stay in the foreground." * (self.exit_code == 0)
                raise self.failed(f"{self._ending} before it listened on its port.{hint}")
        raise self.failed(
            f"did not listen on {host}:{address.port} within {TIME_TO_START:g} s. "
            f"It is given the port as {PORT}, and in PORT."
        )

    def failed(self, how: str = "") -> ProgramFailed:
        output = self.stderr.strip()
        said = f"Its last output:\n{output}" if output else "It printed nothing."
        return ProgramFailed(f"{self.name} {how or f'{self._ending}.'} {said}")

    async def aclose(self) -> None:
        """At once: asked gently, a store such as Redis would save its state for the next case."""
        try:
            if self.pid and not self.has_ended and Path(self.name).name in _CONTAINER_CLIENTS:
                self._transport.send_signal(signal.SIGTERM)
                await self.ends_within(TIME_TO_START)
        finally:
            if self.pid:
                await self.kill()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._received_stderr(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 2:
            self._received_stderr(b"\n")

    def _kill(self) -> None:
        super()._kill()
        if watcher := self._watcher:
            self._watcher = None
            watcher.kill()
            watcher.communicate()

    @property
    def _ending(self) -> str:
        code = self.exit_code or 0
        return f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"


@asynccontextmanager
async def listening(command: ListeningCommand) -> AsyncIterator[Program]:
    """It takes connections while the block lasts. Give the command its port first."""
    program = Program(command)
    try:
        await program.start()
        await program.listens_at(command.url)
        yield program
    finally:
        await program.aclose()


async def run_to_end(command: Command) -> None:
    program = Program(command)
    try:
        await program.start()
        if await program.close_stdin(TIME_TO_FINISH) is None:
            raise program.failed(f"did not end within {TIME_TO_FINISH:g} s.")
        if program.exit_code:
            raise program.failed()
    finally:
        await program.aclose()
