"""What a FastMCP server does silently, and its author may not expect. Read from the object."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from toolrig.testing.inspection.rules import NotChecked, rule
from toolrig.testing.results import Result

_SOURCE = "https://github.com/PrefectHQ/fastmcp/blob/main/fastmcp_slim/fastmcp/server"


def _family(server: Any) -> Iterator[Any]:
    """The server, and those mounted in it."""
    from fastmcp import FastMCP

    yield server
    for provider in server.providers:
        while hasattr(provider, "_inner"):
            provider = provider._inner
        if isinstance(child := getattr(provider, "server", provider), FastMCP):
            yield from _family(child)


@rule(
    "auth:fastmcp-stdio",
    f"{_SOURCE}/server.py",
    "No FastMCP guard is one that stdio would skip.",
    problem="FastMCP skips these guards on stdio: there, anyone can list and call the tools.",
    fix="Serve it only over HTTP, or check the caller inside each guarded tool.",
    warns=True,
)
async def stdio_skips_guards(server: Any) -> AsyncIterator[str]:
    from fastmcp.server.middleware import AuthMiddleware

    for member in _family(server):
        if guarded := [each.name for each in await member.local_provider.list_tools() if each.auth]:
            yield f"auth= on {', '.join(guarded)}"
        if any(isinstance(each, AuthMiddleware) for each in member.middleware):
            yield f"AuthMiddleware on {member.name}"


@rule(
    "auth:fastmcp-routes",
    f"{_SOURCE}/http.py",
    "A FastMCP server with authentication has no custom route outside it.",
    problem="FastMCP's authentication does not cover custom routes: anyone can reach these.",
    fix="Check the token inside each route that is not meant to be public.",
    warns=True,
)
async def open_routes(server: Any) -> AsyncIterator[str]:
    # They are never requested: a route may do anything.
    for route in server._get_additional_http_routes() if server.auth else ():
        methods = sorted(set(getattr(route, "methods", None) or ()) - {"HEAD"})
        yield " ".join([*methods, route.path])


@rule(
    "auth:fastmcp-errors",
    f"{_SOURCE}/server.py",
    "A FastMCP server masks the text of exceptions.",
    problem="FastMCP sends the text of any exception to the caller, with whatever secret is in it.",
    fix="Pass mask_error_details=True, and raise ToolError for what callers should read.",
    warns=True,
)
async def unmasked_errors(server: Any) -> AsyncIterator[str]:
    for member in _family(server):
        if not member._mask_error_details:
            yield f"{member.name} does not set mask_error_details."


RULES = (stdio_skips_guards, open_routes, unmasked_errors)


async def results(server: object) -> AsyncIterator[Result]:
    for trap in RULES:
        try:
            yield trap.result([line async for line in trap.judge(server)])
        except (AttributeError, ImportError):
            yield trap.not_checked(NotChecked("this version of FastMCP is laid out differently."))
