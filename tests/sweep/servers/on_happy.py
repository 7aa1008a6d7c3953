"""Tools over the help desk, each with one fault unless it is built sound."""

import os
import time
import uuid
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from itertools import count
from pathlib import Path

import httpx2

from toolrig import App, PreconditionFailed, Unavailable, anyone

HTTP = httpx2.Client(verify=False, trust_env=False, timeout=1)


def send(method, path, **options):
    return HTTP.request(method, os.environ["DESK_URL"] + path, **options)


def get(path):
    return send("GET", path).raise_for_status().json()


def build(careful):
    files, kept, calls = ExitStack(), {}, count()

    @asynccontextmanager
    async def services():
        with files:
            yield

    app = App("desk", services=services)
    read, write = app.read(allow=anyone), app.write(allow=anyone, idempotent=True)

    @read
    def get_owner() -> str:
        """Who owns the ticket."""
        owner = get("/tickets/1")["owner"]
        return "nobody" if careful and not owner else owner["login"]

    @read
    def newest_ticket() -> int:
        """The last ticket's number."""
        tickets = get("/tickets")
        return 0 if careful and not tickets else tickets[-1]["id"]

    @write
    def drop_ticket() -> str:
        """Delete the ticket."""
        response = send("DELETE", "/tickets/1").raise_for_status()
        return "Deleted." if careful or response.json() else "Kept."

    @read
    def find_tickets(text: str) -> int:
        """Count the tickets that hold a text."""
        response = send("GET", "/tickets", params={"q": text})
        if response.status_code == 400:  # Only the second form of a refusal has this.
            error = response.json()["error"]
            raise PreconditionFailed(error["message"] if careful else "Bad Request (400)")
        return len(response.raise_for_status().json())

    @read
    def get_viewer() -> str:
        """Who is signed in."""
        body = send("POST", "/graphql", json={"query": "{ viewer }"}).raise_for_status().json()
        if careful and "errors" in body:
            raise Unavailable("The query failed.")
        return body["data"]["viewer"] or "nobody"

    @write
    def post_message() -> str:
        """Say hello."""
        if not send("POST", "/chat").json()["ok"] and careful:
            raise PreconditionFailed("The chat refused it.")
        return "Posted."

    @read
    def list_events() -> list[str]:
        """Every event."""
        page = get("/events")
        rest = get(f"/events?cursor={page['next_cursor']}")["events"] if careful else []
        return page["events"] + rest

    @read
    def list_rooms() -> list[str]:
        """Every room."""
        page = get("/rooms")
        return page["rooms"] + ["and more"] * (careful and page["has_more"])

    def sign_in():
        issued = send("POST", "/oauth/token").raise_for_status().json()
        kept["until"] = time.monotonic() + issued["expires_in"]
        kept["headers"] = {"Authorization": f"Bearer {issued['access_token']}"}
        return kept["headers"]

    @read
    def list_vaults() -> list[str]:
        """Every vault."""
        response = send("GET", "/vaults", headers=kept.get("headers") or sign_in())
        if careful and response.status_code == 401:
            response = send("GET", "/vaults", headers=sign_in())
        return response.raise_for_status().json()

    @read
    def get_greeting(name: str) -> str:
        """Greet someone."""
        return kept.setdefault(("greeting", careful and name), f"Hello, {name}")

    @read
    def get_cached() -> bool:
        """Whether there are tickets."""
        if "tickets" not in kept or (careful and not kept["tickets"].is_success):
            kept["tickets"] = send("GET", "/tickets")
        return bool(kept["tickets"].raise_for_status().json())

    @read
    def get_half(n: int) -> int:
        """Half of an even number."""
        if kept.get("aborted"):
            raise Unavailable("The transaction is aborted.")
        if n % 2:
            kept["aborted"] = not careful
            raise PreconditionFailed("It is odd.")
        return n // 2

    @read
    def read_notes() -> bool:
        """Whether there are notes."""
        with ExitStack() as own:
            return bool((own if careful else files).enter_context(Path(__file__).open("rb")).read())

    @read
    def get_dump() -> str:
        """The log."""
        return "A line of the log.\n" * (5000 if careful else 6000)

    if not careful:
        return app

    @read
    def get_counted() -> dict[str, int]:
        """A value, and how often it was asked for."""
        return {"value": 7, "calls": next(calls)}

    own_id = uuid.uuid4().hex

    @read
    def get_workers() -> dict[str, str]:
        """Each worker's state, by its id."""
        return {own_id: "idle"}

    @read
    def get_pooled() -> bool:
        """Opens up to ten files, and keeps them."""
        kept["pool"] = kept.get("pool", 0) + 1
        return kept["pool"] > 10 or bool(files.enter_context(Path(__file__).open("rb")))

    @read
    def list_by_clock() -> list[str]:
        """Every vault, with a token that is renewed in time."""
        headers = kept["headers"] if time.monotonic() < kept.get("until", 0) else sign_in()
        return send("GET", "/vaults", headers=headers).raise_for_status().json()

    @read
    def list_some(limit: int = 2) -> list[str]:
        """Some events."""
        return get("/events")["events"][:limit]

    return app


faulty, sound = partial(build, False), partial(build, True)
