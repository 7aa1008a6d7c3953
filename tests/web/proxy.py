"""A reverse proxy at /tools, on a port of its own, which can lose or hold back a call's answer."""

import asyncio

import httpx2
from starlette.requests import Request
from starlette.responses import Response


class Proxy:
    def __init__(self, keeps_host=False):
        self.to, self._keeps_host = None, keeps_host
        #: What to send in place of the next calls' answers, once the app has given them.
        self.instead = []
        #: While this is clear, calls get no answer.
        self.flowing = asyncio.Event()
        self.flowing.set()
        self.calls = 0

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            await (await self._answer(Request(scope, receive)))(scope, receive, send)

    async def _answer(self, request):
        if not request.url.path.startswith("/tools/"):
            return Response("Not found", 404)
        headers = [each for each in request.headers.raw if self._keeps_host or each[0] != b"host"]
        url = self.to + request.url.path.removeprefix("/tools")
        async with httpx2.AsyncClient(trust_env=False, verify=False) as client:
            got = await client.request(
                request.method, url, headers=headers, content=await request.body()
            )
        if request.method == "POST":
            self.calls += 1
            await self.flowing.wait()
            if self.instead:
                return self.instead.pop(0)
        return Response(got.content, got.status_code, dict(got.headers))
