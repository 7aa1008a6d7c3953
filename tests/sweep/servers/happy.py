"""A fake help desk that only ever gives its happy answers."""

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

TICKETS = [{"id": 1, "owner": {"login": "ann"}}, {"id": 2, "owner": {"login": "bob"}}]
ANSWERS = {
    "/tickets": TICKETS,
    "/tickets/1": TICKETS[0],
    "/graphql": {"data": {"viewer": "ann"}},
    "/chat": {"ok": True, "ts": "17.1"},
    "/events": {"events": ["opened", "assigned"], "next_cursor": "c2"},
    "/events?cursor=c2": {"events": ["closed"], "next_cursor": None},
    "/rooms": {"rooms": ["red", "blue"], "has_more": False},
    "/oauth/token": {"access_token": "issued-4471", "expires_in": 3600},
    "/vaults": ["main"],
}


def build():
    async def answer(request):
        path = request.url.path
        return JSONResponse(ANSWERS.get(f"{path}?{request.url.query}") or ANSWERS[path])

    return Starlette(routes=[Route("/{path:path}", answer, methods=["GET", "POST", "DELETE"])])
