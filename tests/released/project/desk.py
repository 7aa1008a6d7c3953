"""A help desk and its fake CRM. The recordings and the snapshot hold these tools' definitions."""

import os
from datetime import date
from typing import Annotated, Literal

import httpx2
from pydantic import BaseModel, Field
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from toolrig import (
    App,
    Approval,
    Caller,
    Context,
    DidNotHappen,
    NotFound,
    Unavailable,
    api_key,
    roles,
    signed_in,
)

CALLERS = {f"{name}-token": Caller(name, roles=[name]) for name in ("clerk", "boss", "guest")}
STAFF = roles("clerk", "boss")


def crm():
    tickets = [{"id": "first", "title": "Printer", "cost": 435}]

    async def all_tickets(request):
        if request.method == "POST":
            new = await request.json()
            if new["id"] not in [each["id"] for each in tickets]:
                tickets.append(new | {"cost": 0})
        return JSONResponse({"rows": tickets}, 201 if request.method == "POST" else 200)

    return Starlette(routes=[Route("/tickets", all_tickets, methods=["GET", "POST"])])


def weather():
    return Starlette(routes=[Route("/today", lambda request: JSONResponse({"sky": "clear"}))])


async def tickets(method="GET", **options):
    headers = {"X-Crm-Key": "Key crm-token"}
    async with httpx2.AsyncClient(headers=headers, timeout=2) as http:
        answer = await http.request(method, f"{os.environ['CRM_URL']}/tickets", **options)
    return answer.raise_for_status().json()["rows"]


class Ticket(BaseModel):
    title: str
    cost: int | None
    sky: str | None
    trace: str


def count_notes(services):
    return len(services)


def notes():
    yield []


async def find_ticket(ctx: Context) -> str:
    if ctx.idempotency_key not in [each["id"] for each in await tickets()]:
        raise DidNotHappen
    return "Opened."


def build():
    app = App("desk", auth=api_key(CALLERS, header="X-Desk-Key"), services=notes)

    @app.read(allow=STAFF)
    async def get_ticket(id: str, ctx: Context) -> Ticket:
        """Get a ticket, with today's weather if it is known.

        Args:
            id: The ticket's id.
        """
        try:
            found = [each for each in await tickets() if each["id"] == id]
        except (httpx2.HTTPError, ValueError):
            raise Unavailable("The CRM is down.") from None
        if not found:
            raise NotFound("No such ticket.")
        try:
            async with httpx2.AsyncClient(timeout=2) as http:
                sky = (await http.get("https://weather.example/v2/today")).json()["sky"]
        except (httpx2.HTTPError, ValueError, KeyError):
            sky = None
        cost = found[0]["cost"] if ctx.caller.id == "boss" else None
        return Ticket(title=found[0]["title"], cost=cost, sky=sky, trace=os.urandom(4).hex())

    @app.write(allow=STAFF, reconcile=find_ticket)
    async def open_ticket(
        title: Annotated[str, Field(max_length=80, description="What is wrong.")],
        ctx: Context,
        urgency: Literal["low", "high"] = "low",
        due: date | None = None,
    ) -> str:
        """Open a ticket."""
        await tickets("POST", json={"id": ctx.idempotency_key, "title": title})
        return "Opened."

    @app.write(allow=roles("boss"), approval=Approval())
    def add_note(text: Annotated[str, Field(description="The note.")], ctx: Context) -> str:
        """Add a note to the desk's log."""
        ctx.services.append(text)
        return "Noted."

    @app.read(allow=signed_in)
    def list_notes(
        ctx: Context, limit: Annotated[int, Field(ge=1, description="How many.")] = 20
    ) -> list[str]:
        """List the notes in the desk's log."""
        return ctx.services[:limit]

    @app.read(allow=signed_in)
    def motto() -> str:
        """Say the desk's motto."""
        return os.environ["DESK_MOTTO"]

    return app


def site():
    """The desk under /desk, beside a CRM that stands for the real one."""
    desk, real_crm = build().asgi(), crm()

    async def route(scope, receive, send):
        if scope.get("path") == "/tickets":
            return await real_crm(scope, receive, send)
        return await desk({**scope, "root_path": "/desk"}, receive, send)

    return route
