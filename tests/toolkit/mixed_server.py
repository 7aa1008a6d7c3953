"""A FastMCP server with a tool of its own, and some of an App's actions."""

from fastmcp import FastMCP

from tests.toolkit import pets
from toolrig.common.environment import THROWAWAY
from toolrig.surfaces.mcp.fastmcp import add_to_fastmcp


def build(app):
    server = FastMCP("old")

    @server.tool
    def ping() -> str:
        """Answer."""
        return "pong"

    add_to_fastmcp(server, app, ["find_pet", "photo"], journal=THROWAWAY)
    add_to_fastmcp(server, app, ["feed", "rehome", "records"])
    return server


if __name__ == "__main__":
    build(pets.build()).run(show_banner=False)
