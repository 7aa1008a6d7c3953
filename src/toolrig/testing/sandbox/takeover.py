"""The sandbox in its own process: in memory for httpx and requests, on loopback for the rest."""

import asyncio
import os
import threading
from collections.abc import Collection
from contextlib import ExitStack
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from urllib.parse import urlsplit

from toolrig.common.addresses import Address
from toolrig.common.environment import environment
from toolrig.common.loops import Portal
from toolrig.testing.sandbox import loopback
from toolrig.testing.sandbox.dispatcher import Dispatcher
from toolrig.testing.sandbox.guard import NetworkGuard, process_guarded
from toolrig.testing.sandbox.in_process import InProcessRouter, patch_httpx
from toolrig.testing.sandbox.patch_native import patch_native
from toolrig.testing.sandbox.patch_sockets import patch_sockets


def take_over_process(
    dispatcher: Dispatcher,
    portal: Portal,
    urls: Collection[str],
    reach: Collection[Address],
    deadline: float | None,
    undo: ExitStack,
) -> None:
    """Until `undo` closes, the sandbox answers at `urls`, and only `reach` is really reached."""
    loop, thread = portal.run(_loop_and_thread)
    listening = undo.enter_context(ExitStack())

    def listen_as(url: str) -> int:
        """Only once a library connects, since a certificate takes time to make."""
        from toolrig.testing.seal import authority

        scheme, netloc, *_ = urlsplit(url)
        tls = authority.server_context(Address.of_url(url).host) if scheme == "https" else None
        listener, route = loopback.listen(), loopback.by_origin(dispatcher, f"{scheme}://{netloc}")
        port: int = listener.getsockname()[1]
        serving = loopback.serve(dispatcher, route, listener, tls)
        started = asyncio.run_coroutine_threadsafe(serving, loop)
        listening.callback(lambda: portal.run(started.result()))
        return port

    ports = {Address.of_url(url): cache(partial(listen_as, url)) for url in urls}
    undo.enter_context(process_guarded(NetworkGuard(reach, ports, dispatcher.stray)))
    undo.enter_context(environment(_no_proxy_for([*ports, *reach])))
    patch_sockets(undo)
    patch_native(undo)
    router = InProcessRouter(dispatcher, loop, thread, deadline)
    for library in filter(find_spec, ("httpx", "httpx2")):
        patch_httpx(import_module(library), router, undo)
    if find_spec("requests"):
        from toolrig.testing.sandbox.patch_requests import patch_requests

        patch_requests(router, undo)


def _no_proxy_for(addresses: Collection[Address]) -> dict[str, str]:
    """A proxy is one more address that nobody named."""
    hosts = ["127.0.0.1", *(each.host for each in addresses if each.port)]
    usual = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    listed = ",".join(dict.fromkeys(filter(None, [usual, *hosts])))
    return {} if usual == "*" else {"no_proxy": listed, "NO_PROXY": listed}


async def _loop_and_thread() -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
    return asyncio.get_running_loop(), threading.current_thread()
