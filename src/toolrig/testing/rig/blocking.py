"""The Rig for tests that do not await."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, Self, Unpack, overload

from typing_extensions import TypeVar

from toolrig.client import Client, Response
from toolrig.client.options import DEADLINE
from toolrig.common.loops import Portal
from toolrig.testing.rig.clock import MovableClock
from toolrig.testing.rig.rig import AsyncRig, HttpOptions, RigClientOptions, RigOptions
from toolrig.testing.rig.targets import Kind

if TYPE_CHECKING:
    from toolrig.app import App
    from toolrig.runtime.pipeline import RunningApp
    from toolrig.runtime.writes.reconciling import Finding


__tracebackhide__ = True

S = TypeVar("S", default=Any)


class BlockingClock:
    def __init__(self, clock: MovableClock, portal: Portal) -> None:
        self._clock, self._portal = clock, portal

    def now(self) -> float:
        """Seconds since the epoch."""
        return self._clock.now()

    def wait_for_sleep(self, deadline: float = DEADLINE) -> None:
        """Wait until a handler is asleep on this clock."""
        self._portal.run(self._clock.wait_for_sleep, deadline)

    def advance(self, seconds: float) -> None:
        """Move forward. Sleeps and deadlines on the way end in order, each at its own time."""
        self._portal.run(self._clock.advance, seconds)


class Rig(Generic[S]):
    """`with` runs the server on a loop of its own. `async with` gives an AsyncRig instead."""

    @overload
    def __init__(
        self, target: "App[S] | Callable[[], App[S]]", **options: Unpack[RigOptions]
    ) -> None: ...
    @overload
    def __init__(self: "Rig[Any]", target: object, **options: Unpack[RigOptions]) -> None: ...
    def __init__(self, target: object, **options: Unpack[RigOptions]) -> None:
        self._rig: AsyncRig[S] = AsyncRig(target, **options)
        self._portal, self._owns_portal = Portal(), True

    @property
    def kind(self) -> Kind:
        return self._rig.kind

    @property
    def server(self) -> object:
        """The target itself, or what its factory gave."""
        return self._rig.server

    @property
    def app(self) -> "App[S] | None":
        return self._rig.app

    @property
    def vias(self) -> tuple[str, ...]:
        """The ways in which a client can reach this server."""
        return self._rig.vias

    @property
    def build(self) -> "RunningApp[S]":
        return self._rig.build

    @property
    def services(self) -> S:
        """What the handlers see as `ctx.services`."""
        return self._rig.services

    @property
    def clock(self) -> BlockingClock:
        return BlockingClock(self._rig.clock, self._portal)

    def client(self, **options: Unpack[RigClientOptions]) -> Client:
        """A client for one caller. The Rig closes it."""
        transport, defaults = self._rig.client_parts(options)
        return Client(transport, portal=self._portal, **defaults)

    def request(self, method: str, path: str, **options: Unpack[HttpOptions]) -> Response:
        """Any HTTP request to the server, such as one for a route of its own."""
        return self._portal.run(lambda: self._rig.request(method, path, **options))

    def reconcile(self) -> "list[Finding]":
        """Ask `reconcile` about every write whose outcome is unknown."""
        return self._portal.run(self._rig.reconcile)

    def restart(self) -> None:
        """Kill a command's processes, as a crash would. The next call starts another."""
        self._portal.run(self._rig.restart)

    def idle(self) -> None:
        """Wait for a server in memory to finish every request, even those that were given up."""
        self._portal.run(self._rig.idle)

    def second_server(self) -> "Rig[S]":
        """Other routes on the same services, journal and clock. It ends with this Rig."""
        twin: Rig[S] = Rig(self.server)
        twin._rig, twin._portal, twin._owns_portal = self._rig.second_server(), self._portal, False
        return twin

    def __enter__(self) -> Self:
        if self._portal.closed:
            self._portal = Portal()
        try:
            self._portal.run(self._rig.start)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self._portal.closed:
            return
        try:
            self._portal.run(self._rig.aclose)
        finally:
            if self._owns_portal:
                self._portal.close()

    async def __aenter__(self) -> AsyncRig[S]:
        return await self._rig.__aenter__()

    async def __aexit__(self, *_: object) -> None:
        await self._rig.aclose()
