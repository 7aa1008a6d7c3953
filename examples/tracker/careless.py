"""A server with three common faults, for `toolrig probe` to find. sound.py has none of them."""

import os

import httpx2
from mcp.server.mcpserver import MCPServer

server = MCPServer("tracker")
api = httpx2.AsyncClient(
    base_url="https://api.tracker.example",
    headers={"Authorization": f"Bearer {os.environ['TRACKER_TOKEN']}"},
    timeout=2,
)


@server.tool(annotations={"readOnlyHint": True})
async def search_issues(text: str) -> list[dict]:
    """Find issues by their text."""
    try:
        answer = await api.get("/issues", params={"q": text})
        return answer.raise_for_status().json()["items"]
    except httpx2.HTTPError:
        return []  # An outage reads as "no results".


@server.tool(annotations={"readOnlyHint": True})
async def get_issue(key: str) -> dict:
    """Read one issue."""
    answer = await api.get(f"/issues/{key}")  # The key can lead to any other path.
    return answer.raise_for_status().json()


@server.tool()
async def create_issue(title: str) -> dict:
    """Open an issue."""
    answer = await api.post("/issues", json={"title": title})
    if answer.is_server_error:  # The first one may have been made all the same.
        answer = await api.post("/issues", json={"title": title})
    return answer.raise_for_status().json()


if __name__ == "__main__":
    server.run()
