"""Two reads and two writes on the official SDK, over stdio, and a fake for any such server."""

import os

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route


def fake() -> Starlette:
    """A POST adds a record to its path, once for each idempotency key. A GET lists them."""
    records: dict[str, dict[object, object]] = {}

    async def handle(request):
        rows = records.setdefault(request.url.path, {})
        if request.method == "GET":
            return JSONResponse({"path": request.url.path, "results": list(rows.values())})
        key = request.headers.get("idempotency-key") or len(rows)
        return JSONResponse(rows.setdefault(key, await request.json()))

    return Starlette(routes=[Route("/{path:path}", handle, methods=["GET", "POST"])])


def serve() -> None:
    import httpx2
    from mcp.server.mcpserver import MCPServer
    from mcp.types import ToolAnnotations

    server = MCPServer("desk", log_level="CRITICAL")
    http = httpx2.AsyncClient(base_url=os.environ["BASE_URL"], timeout=2, trust_env=False)
    for kind in ("tickets", "notes"):

        def add_tools(path: str) -> None:
            @server.tool(f"list_{path}", annotations=ToolAnnotations(read_only_hint=True))
            async def read() -> dict:
                return (await http.get(f"/{path}")).raise_for_status().json()

            @server.tool(f"add_to_{path}")
            async def write(text: str, key: str) -> dict:
                headers = {"idempotency-key": f"{key} {text}"}
                answer = await http.post(f"/{path}", json={"text": text}, headers=headers)
                return answer.raise_for_status().json()

        add_tools(kind)
    server.run()


if __name__ == "__main__":
    serve()
