"""A toolrig App: one build, which every surface and every client shares."""

import asyncio
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Self

from toolrig.client import Transport, web
from toolrig.client.asgi import AsgiServer
from toolrig.client.in_process import InProcess
from toolrig.client.mcp.transport import McpTransport
from toolrig.common.environment import THROWAWAY
from toolrig.common.loops import Held
from toolrig.runtime.pipeline import RunningApp
from toolrig.surfaces.asgi import routes
from toolrig.testing.rig.clock import MovableClock
from toolrig.testing.rig.targets import Target
from toolrig.wire.mcp import MODERN

_GRACE_SECONDS = 1.0


def _mcp(target: "AppTarget", revision: str | None) -> Transport:
    return _knowing_keys(McpTransport.over_http(target.http, "/mcp", revision or MODERN), target)


def _stdio(target: "AppTarget", revision: str | None) -> Transport:
    from toolrig.testing.rig.app_transports import MemoryProcess

    spawn = partial(MemoryProcess, target.build)
    return _knowing_keys(McpTransport.on_stdio(spawn, revision or MODERN), target)


def _process(target: "AppTarget", revision: str | None) -> Transport:
    return InProcess(target.build)


def _cli(target: "AppTarget", revision: str | None) -> Transport:
    from toolrig.testing.rig.app_transports import CommandLineTransport

    return CommandLineTransport(target.build)


def _toolkit(target: "AppTarget", revision: str | None) -> Transport:
    from toolrig.testing.rig.app_transports import ToolkitTransport

    return ToolkitTransport(target.build)


def _knowing_keys(transport: McpTransport, target: "AppTarget") -> Transport:
    actions = target.build.app.actions
    transport.takes_key = lambda name: name in actions and actions[name].journaled
    return transport


#: Each value of `via`, and its transport.
VIAS: dict[str, Callable[["AppTarget", str | None], Transport]] = {
    "mcp": _mcp,
    "stdio": _stdio,
    "process": _process,
    "cli": _cli,
    "toolkit": _toolkit,
}


class AppTarget(Target):
    kind = "app"
    noun = "an App"
    takes = frozenset({"services", "verify", "journal"})
    vias = (*VIAS, *web.VIAS)

    build: RunningApp[Any]
    clock: MovableClock

    @cached_property
    def http(self) -> AsgiServer:
        """Made on first use: an App that is only called in process needs no `auth`."""
        server = AsgiServer(routes(self.build))
        self.closing.push_async_callback(server.aclose)
        return server

    async def start(self) -> None:
        given = {name: value for name, value in self.options.items() if value is not None}
        self.clock = MovableClock()
        held = Held(self.server.start(clock=self.clock, **{"journal": THROWAWAY, **given}))
        self.closing.push_async_callback(held.aclose)
        self.build = await held.value()
        self.build.on_branch = self.observer.branched
        self.closing.push_async_callback(self._hurry_writes)

    async def idle(self) -> None:
        if "http" in vars(self):
            await self.http.idle()
        await self.build.writes.idle()

    def second_server(self) -> Self:
        twin = type(self)(self.server, self.options)
        twin.clock, twin.build, twin.observer = self.clock, self.build, self.observer
        return twin

    def transport(self, via: str, revision: str | None) -> Transport:
        return VIAS[via](self, revision) if via in VIAS else web.transport_over(via, self.http)

    async def _hurry_writes(self) -> None:
        """A build waits for running writes, up to their deadline. A test should not."""
        try:
            async with asyncio.timeout(_GRACE_SECONDS):
                await self.build.writes.idle()
        except TimeoutError:
            app = self.build.app
            deadlines = [action.deadline or app.deadline for action in app.actions.values()]
            await self.clock.advance(max(deadlines))
