"""Run in an environment with FastMCP 2 and version 1 of the official SDK."""

import fastmcp
from fastmcp.server.auth.providers.jwt import JWTVerifier
from fastmcp.server.dependencies import get_access_token
from mcp import types
from mcp.server.fastmcp import Context, FastMCP
from mcp.server.lowlevel import Server
from pydantic import BaseModel

from toolrig import Caller
from toolrig.testing import Issuer, Rig

high = FastMCP("high", streamable_http_path="/elsewhere")


class Nothing(BaseModel):
    pass


@high.tool()
async def greet(name: str, ctx: Context) -> str:
    """Greet someone, if the person agrees."""
    answer = await ctx.elicit("Sure?", Nothing)
    return f"Hello, {name}." if answer.action == "accept" else "No."


low = Server("low")


@low.list_tools()
async def list_tools():
    schema = {"type": "object", "properties": {"name": {"type": "string"}}}
    return [types.Tool(name="greet", description="Greet someone.", inputSchema=schema)]


@low.call_tool()
async def call_tool(_, arguments):
    return [types.TextContent(type="text", text=f"Hello, {arguments['name']}.")]


own_verifier = JWTVerifier(jwks_uri="https://issuer.test/keys", audience="tools")
guarded = fastmcp.FastMCP("guarded", auth=own_verifier)


@guarded.tool
def whoami() -> str:
    """Say who calls."""
    return get_access_token().claims["sub"]


def main():
    for server in (high, low, high, low):  # Each starts a second time too.
        with Rig(server, approve=True) as rig:
            assert rig.client().call("greet", {"name": "Ada"}) == "Hello, Ada."
            rig.idle()
    issuer = Issuer(audience="tools")
    by_function = {"t": Caller("ann")}.get
    for verify, token in [(by_function, "t"), (issuer.verifier(guarded), issuer.token("ann"))]:
        with Rig(guarded, verify=verify) as rig:
            assert rig.client(token=token).call("whoami") == "ann"
            assert rig.client(token="wrong").attempt("whoami").status == 401
    assert guarded.auth is own_verifier


if __name__ == "__main__":
    main()
