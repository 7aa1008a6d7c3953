"""The Rig, and finding the target for whatever it is given. The blocking one wraps it."""

import asyncio
import inspect
import sys
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self, TypedDict, Unpack, cast

from typing_extensions import TypeVar

from toolrig.client import AsyncClient, Command, Response, Transport
from toolrig.client.asgi import accepts, is_asgi_app
from toolrig.client.http import bearer
from toolrig.client.mcp.transport import McpTransport
from toolrig.client.options import DEADLINE, ClientOptions, Deadline, RequestOptions, check_options
from toolrig.client.transport import Approver
from toolrig.common.imports import import_object
from toolrig.common.json import dump_json
from toolrig.common.text import did_you_mean
from toolrig.testing.observations import Observer
from toolrig.testing.programs import ListeningCommand
from toolrig.testing.rig.clock import MovableClock
from toolrig.testing.rig.commands import CommandTarget, ListeningTarget
from toolrig.testing.rig.targets import (
    AsgiTarget,
    FastMcpTarget,
    Kind,
    SdkTarget,
    Target,
    TargetOptions,
    UrlTarget,
)

if TYPE_CHECKING:
    from toolrig.app import App
    from toolrig.runtime.pipeline import RunningApp
    from toolrig.runtime.writes.reconciling import Finding
    from toolrig.testing.rig.app import AppTarget


class ClientDefaults(TypedDict, total=False):
    """What the Rig's clients get, unless they are given their own."""

    via: str
    revision: str | None
    approve: Approver | None
    deadline: float | None


class RigOptions(TargetOptions, ClientDefaults, total=False):
    pass


class RigClientOptions(RequestOptions, total=False):
    #: One of the Rig's `variants`.
    variant: str | None
    via: str
    revision: str | None
    approve: Approver | None


class HttpOptions(TypedDict, total=False):
    token: str | None
    headers: Mapping[str, str]
    body: bytes
    json: object
    deadline: float | None


async def target_for(server: object, options: TargetOptions) -> Target:
    """Not yet started. A `module:name` is imported, and a factory is called."""
    if isinstance(server, str) and "://" not in server:
        server = import_object(server, Path.cwd())
    kind = _kind_of(server)
    if kind is None and callable(server) and accepts(server, 0):
        server = server()
        if inspect.isawaitable(server):
            server = await server
        kind = _kind_of(server)
    if kind is None:
        raise TypeError(
            "A Rig takes an App, a FastMCP or official SDK server, an ASGI app, a command, a URL,"
            f" or a function with no arguments that returns one. It got {type(server).__name__}."
        )
    return kind(server, options)


def _kind_of(server: object) -> type[Target] | None:
    if _is_a(server, "toolrig.app", "App"):
        from toolrig.testing.rig.app import AppTarget

        return AppTarget
    if isinstance(server, str):
        return UrlTarget
    if isinstance(server, Command | Sequence):
        return ListeningTarget if isinstance(server, ListeningCommand) else CommandTarget
    if _is_a(server, "fastmcp.server.server", "FastMCP"):
        return FastMcpTarget
    is_low_level = _is_a(server, "mcp.server.lowlevel.server", "Server")
    if is_low_level or hasattr(type(server), "streamable_http_app"):
        return SdkTarget
    return AsgiTarget if is_asgi_app(server) else None


def _is_a(server: object, module: str, name: str) -> bool:
    """`isinstance`, with no import: an instance's module is loaded already."""
    return isinstance(server, getattr(sys.modules.get(module), name, ()))


__tracebackhide__ = True

S = TypeVar("S", default=Any)


class AsyncRig(Generic[S]):
    """Runs a server on the test's own loop, for as long as an `async with` block."""

    def __init__(self, target: object, **options: Unpack[RigOptions]) -> None:
        check_options(options, RigOptions)
        self._given, self._options = target, options
        self._defaults = cast(ClientDefaults, _only(options, ClientDefaults))
        self._running: Target | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._transports: dict[tuple[str, str | None, str | None], Transport] = {}
        self._closing = AsyncExitStack()

    @property
    def kind(self) -> Kind:
        return self.target.kind

    @property
    def server(self) -> object:
        """The target itself, or what its factory gave."""
        return self.target.server

    @property
    def app(self) -> "App[S] | None":
        return self.target.server if self.kind == "app" else None

    @property
    def vias(self) -> tuple[str, ...]:
        """The ways in which a client can reach this server."""
        return self.target.vias

    @property
    def build(self) -> "RunningApp[S]":
        return self._app_target("build").build

    @property
    def services(self) -> S:
        """What the handlers see as `ctx.services`."""
        return cast(S, self._app_target("services").build.services)

    @property
    def clock(self) -> MovableClock:
        return self._app_target("clock").clock

    @property
    def observer(self) -> Observer:
        """What the coverage gate sees of this server."""
        return self.target.observer

    def client(self, **options: Unpack[RigClientOptions]) -> AsyncClient:
        """A client for one caller. The Rig closes it."""
        transport, defaults = self.client_parts(options)
        return AsyncClient(transport, owns_transport=False, **defaults)

    def client_parts(self, options: RigClientOptions) -> tuple[Transport, ClientOptions]:
        """The transport and the options of such a client."""
        check_options(options, RigClientOptions)
        target = self.target
        chosen: dict[str, Any] = {**self._defaults, **options}
        via, revision = chosen.pop("via", "mcp"), chosen.pop("revision", None)
        route = via, revision, (variant := chosen.pop("variant", None))
        if via not in target.vias:
            hint = did_you_mean(via, target.vias) or f" Choose from {list(target.vias)}."
            raise ValueError(f"via={via!r} does not reach {target.noun}.{hint}")
        if route not in self._transports:
            self._transports[route] = transport = target.variant(variant).transport(via, revision)
            transport.loop = self._loop
            transport.on_call = partial(target.observer.called, transport)
            self._closing.push_async_callback(transport.aclose)
        return self._transports[route], cast(ClientOptions, chosen)

    def new_transport(self, revision: str | None = None, variant: str | None = None) -> Transport:
        """An MCP transport that shares no session with any other. The caller closes it."""
        return self.target.variant(variant).transport("mcp", revision)

    async def request(self, method: str, path: str, **options: Unpack[HttpOptions]) -> Response:
        """Any HTTP request to the server, such as one for a route of its own."""
        check_options(options, HttpOptions)
        headers, body = bearer(options.get("token")), options.get("body", b"")
        if "json" in options:
            headers["content-type"], body = "application/json", dump_json(options["json"])
        headers |= {name.lower(): value for name, value in options.get("headers", {}).items()}
        seconds = options.get("deadline") or self._defaults.get("deadline") or DEADLINE
        async with Deadline(seconds, f"{method} {path}"):
            return await self.target.http.request(method, path, headers=headers, body=body)

    async def reconcile(self) -> "list[Finding]":
        """Ask `reconcile` about every write whose outcome is unknown."""
        return await self._app_target("reconcile").build.reconcile()

    async def restart(self) -> None:
        """Kill a command's processes, as a crash would. The next call starts another."""
        if not isinstance(self.target, CommandTarget):
            raise TypeError(f"Only a command can be restarted, and this is {self.target.noun}.")
        await self.target.kill()
        for transport in self._transports.values():
            if isinstance(transport, McpTransport):
                await transport.kill()

    async def idle(self) -> None:
        """Wait for a server in memory to finish every request, even those that were given up."""
        async with Deadline(self._defaults.get("deadline") or DEADLINE, "a running request"):
            await self.target.idle()

    def second_server(self) -> "AsyncRig[S]":
        """Other routes on the same services, journal and clock. It ends with this Rig."""
        twin = AsyncRig[S](self._given, **self._options)
        twin._loop = self._loop
        twin._adopt(self._app_target("second_server").second_server())
        self._closing.push_async_callback(twin.aclose)
        return twin

    async def start(self) -> None:
        if self._running:
            return
        self._loop = asyncio.get_running_loop()
        options = cast(TargetOptions, _only(self._options, TargetOptions))
        self._adopt(target := await target_for(self._given, options))
        try:
            await target.start()
        except BaseException:
            await self.aclose()
            raise

    async def aclose(self) -> None:
        self._running = None
        self._transports.clear()
        await self._closing.aclose()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    @property
    def target(self) -> Target:
        """The running server, as the engine asks about it."""
        if self._running is None:
            raise RuntimeError("This Rig is not running. Use it in `with` or `async with`.")
        return self._running

    def _adopt(self, target: Target) -> None:
        self._running = target
        self._closing.push_async_callback(target.closing.aclose)

    def _app_target(self, wanted: str) -> "AppTarget":
        if self.kind != "app":
            raise TypeError(f"rig.{wanted} needs a toolrig App, and this is {self.target.noun}.")
        return cast("AppTarget", self.target)


def _only(options: RigOptions, kind: type) -> dict[str, object]:
    return {name: value for name, value in options.items() if name in kind.__annotations__}
