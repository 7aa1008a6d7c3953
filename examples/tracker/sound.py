"""careless.py, with its three faults mended."""

import os
import uuid
from typing import Annotated

import httpx2
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import Field

server = MCPServer("tracker")
api = httpx2.AsyncClient(
    base_url="https://api.tracker.example",
    headers={"Authorization": f"Bearer {os.environ['TRACKER_TOKEN']}"},
    timeout=2,
)


def checked(answer: httpx2.Response) -> dict:
    if answer.is_client_error:
        raise ToolError(f"The tracker refused that: {answer.text[:200]}")
    return answer.raise_for_status().json()


@server.tool(annotations={"readOnlyHint": True})
async def search_issues(text: str) -> list[dict]:
    """Find issues by their text."""
    return checked(await api.get("/issues", params={"q": text}))["items"]


@server.tool(annotations={"readOnlyHint": True})
async def get_issue(key: Annotated[str, Field(pattern=r"^[A-Z]+-\d+$")]) -> dict:
    """Read one issue."""
    return checked(await api.get(f"/issues/{key}"))


@server.tool()
async def create_issue(title: str) -> dict:
    """Open an issue."""
    request = {"json": {"title": title}, "headers": {"Idempotency-Key": str(uuid.uuid4())}}
    answer = await api.post("/issues", **request)
    if answer.is_server_error:
        answer = await api.post("/issues", **request)
    return checked(answer)


if __name__ == "__main__":
    server.run()
