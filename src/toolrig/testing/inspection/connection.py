"""The server under inspection: talking to it as one caller, and noting what is amiss."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from toolrig.client import AsyncClient, Command, NoAnswer, RawRequest, Response, TimedOut
from toolrig.client.errors import refusal
from toolrig.client.http import REPLY_LIMIT
from toolrig.client.mcp.session import ServerInfo
from toolrig.client.mcp.stdio import WatchedStdio
from toolrig.client.mcp.transport import McpTransport
from toolrig.client.transport import Transport
from toolrig.common.json import JsonObject, as_text
from toolrig.contract.errors import Forbidden, RateLimited, Unauthenticated, Unavailable
from toolrig.testing.inspection.rules import NotChecked, Rule
from toolrig.testing.rig import AsyncRig
from toolrig.wire import mcp
from toolrig.wire.mcp import MODERN

_MEDIA_TYPES = ("application/json", "text/event-stream")
_DEFINED_CODES = (mcp.HEADER_MISMATCH, mcp.MISSING_CAPABILITY, mcp.UNSUPPORTED_VERSION)
_KINDS = {str: "text", dict: "an object", list: "a list", bool: "true or false", int: "an integer"}


def id_faults(method: str, sent: object, response: Response) -> Iterator[str]:
    # An HTTP error may come from in front of the server, where no id has been read.
    if response.message is None or response.status not in (None, 200):
        return
    echoed = response.message.get("id")
    if echoed != sent or isinstance(echoed, bool):
        yield f"{method} with id {as_text(sent)} was answered with id {as_text(echoed)}."


def envelope_faults(response: Response, *, modern: bool) -> Iterator[str]:
    if (message := response.message) is None:
        return
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    if response.status == 200 and media_type not in _MEDIA_TYPES:
        yield f"has the Content-Type {as_text(media_type)}"
    if message.get("jsonrpc") != "2.0":
        yield 'lacks "jsonrpc": "2.0"'
    if ("result" in message) == ("error" in message):
        yield "must have a result or an error, and not both"
    elif "error" in message:
        error = response.rpc_error or {}
        for fault in wrong_fields(error, {"code": int, "message": str}):
            yield f"is an error whose {fault}"
        code = error.get("code")
        if modern and code in range(-32099, -32019) and code not in _DEFINED_CODES:
            yield f"uses the code {code}, which MCP reserves"
    elif response.result is None:
        yield "has a result that is not an object"
    elif modern and "resultType" not in response.result:
        yield "has no resultType"


def cache_faults(result: JsonObject) -> Iterator[str]:
    """A 2026 server must say how long its listing and its discovery may be kept."""
    ttl = result.get("ttlMs")
    if not isinstance(ttl, int | float) or ttl < 0:
        yield "ttlMs must be a number, 0 or more"
    if result.get("cacheScope") not in ("public", "private"):
        yield 'cacheScope must be "public" or "private"'


def wrong_fields(
    holder: JsonObject, kinds: Mapping[str, type], *, required: bool = True
) -> Iterator[str]:
    for name, kind in kinds.items():
        if holder.get(name) is None:
            if required:
                yield f"{name} is missing"
        elif type(holder[name]) is not kind:
            yield f"{name} must be {_KINDS[kind]}"


GIVE_A_TOKEN = "Put a token in TOOLRIG_TOKEN, or name callers in a toolrig.toml."
#: After the answer to a later request, how long an earlier message may still get one.
_STRAGGLER_SECONDS = 0.02


class ServerConnection:
    info: ServerInfo

    def __init__(self, client: AsyncClient, stdio: WatchedStdio | None, timeout: float) -> None:
        self.client, self.stdio, self.timeout = client, stdio, timeout
        self.wrong_ids: dict[str, None] = {}
        self.wrong_envelopes: dict[str, None] = {}

    @property
    def modern(self) -> bool:
        return self.info.revision == MODERN

    async def start(self) -> None:
        self.info = await self.client.connect(deadline=2 * self.timeout)
        opening = "server/discover" if self.modern else "initialize"
        self._note_envelope(opening, self.info.response)

    async def prepare(self, method: str, params: JsonObject | None = None) -> RawRequest:
        """A process that has died is started again."""
        return await self.client.prepare(method, params, deadline=2 * self.timeout)

    async def harmless(self) -> RawRequest:
        """The cheapest request that the revision has."""
        return await self.prepare("server/discover" if self.modern else "ping")

    async def call_to_nothing(self) -> RawRequest:
        """The only `tools/call` that is ever made. No server can have listed its name."""
        name = f"toolrig_no_such_tool_{secrets.token_hex(6)}"
        return await self.prepare("tools/call", {"name": name, "arguments": {}})

    async def ask(self, request: RawRequest) -> Response:
        """Send a sound request. Raises NotChecked if it is turned away unread."""
        response = await self.send(request)
        method = body_of(request)["method"]
        self.wrong_ids |= dict.fromkeys(id_faults(method, request.id, response))
        self._note_envelope(method, response)
        return response

    async def send(self, request: RawRequest) -> Response:
        """As `ask`, for a request that is wrong on purpose."""
        response = await self.client.send(request)
        if response.result is None:
            error = refusal(response)
            if isinstance(error, Unauthenticated | Forbidden):
                raise NotChecked("the server turned this caller away.", GIVE_A_TOKEN)
            if isinstance(error, RateLimited | Unavailable):
                raise NotChecked("the server was busy, or limits the rate.", "Run it again.")
        return response

    async def overhear(self, request: RawRequest) -> Response | None:
        """The answer to a message that may get none.

        On stdio, silence is not waited out: it shows once later requests have been answered.
        """
        if self.stdio is None:
            return await self.send(request)
        self.stdio.unasked.clear()
        (await self.stdio.open()).write(request.encode())
        await self.client.send(await self.harmless())
        if not self.stdio.unasked:
            await asyncio.sleep(_STRAGGLER_SECONDS)
            await self.client.send(await self.harmless())
        return self.stdio.unasked.pop() if self.stdio.unasked else None

    def _note_envelope(self, method: str, response: Response) -> None:
        faults = envelope_faults(response, modern=self.modern)
        self.wrong_envelopes |= dict.fromkeys(f"The answer to {method} {each}." for each in faults)


def body_of(request: RawRequest) -> JsonObject:
    assert isinstance(request.body, dict)
    return request.body


def code_of(response: Response) -> object:
    return (response.rpc_error or {}).get("code")


def told(response: Response) -> str:
    """What came back, in a few words."""
    status = [] if response.status in (None, 200) else [f"HTTP {response.status}"]
    if (error := response.rpc_error) is not None:
        what = f"error {as_text(error.get('code'))} {as_text(error.get('message'))}"
    elif response.result is not None:
        what = "a result with isError" if response.result.get("isError") else "a success"
    elif response.cut_short:
        what = "an answer too large to read"
    else:
        what = as_text(response.text) if response.body else "an empty body"
    return " with ".join([*status, what])


MOST_PAGES = 5000
#: All the pages together may take this many times as long as one answer.
TIMEOUTS_FOR_ALL_PAGES = 3


@dataclass
class Listing:
    tools: list[JsonObject] = field(default_factory=list)
    pages: int = 0
    complete: bool = False
    faults: list[str] = field(default_factory=list)
    #: Why the pages were not read to their end, where they have none.
    endless: str | None = None
    turned_away: NotChecked | None = None
    timed_out: bool = False

    @property
    def names(self) -> list[str]:
        return [name_of(tool) for tool in self.tools]


def name_of(tool: JsonObject) -> str:
    name = tool.get("name")
    return name if isinstance(name, str) and name else "(unnamed)"


async def read_listing(talk: ServerConnection) -> Listing:
    listing = Listing()
    try:
        await _read_pages(talk, listing)
    except NotChecked as reason:
        listing.turned_away = reason
    except NoAnswer as silence:
        listing.faults.append(f"tools/list got no answer. {silence}")
        listing.timed_out = isinstance(silence, TimedOut)
    if listing.endless:  # Its pages repeat, which does not make their tools duplicates.
        listing.tools = list({name_of(tool): tool for tool in listing.tools}.values())
    return listing


async def _read_pages(talk: ServerConnection, listing: Listing) -> None:
    cursors: set[str] = set()
    params, size, seconds = None, 0, TIMEOUTS_FOR_ALL_PAGES * talk.timeout
    started = time.monotonic()
    while not listing.endless:
        response = await talk.ask(await talk.prepare("tools/list", params))
        where = f"Page {listing.pages + 1} of tools/list" if params else "tools/list"
        if (result := response.result) is None:
            listing.faults.append(f"{where} got {told(response)}.")
            return
        listing.pages += 1
        listing.faults += [f"In the result, {each}." for each in _page_faults(result, talk.modern)]
        if not isinstance(page := result.get("tools"), list):
            return
        listing.tools += [each for each in page if isinstance(each, dict)]
        if (cursor := result.get("nextCursor")) is None:
            listing.complete = True
            return
        size += len(response.body)
        if as_text(cursor) in cursors:
            listing.endless = f"{where} gives the cursor {as_text(cursor)} again."
        elif listing.pages >= MOST_PAGES or size > REPLY_LIMIT:
            listing.endless = f"There was more after {listing.pages:,} pages and {size:,} bytes."
        elif time.monotonic() - started > seconds:
            listing.endless = f"There was more after {listing.pages:,} pages and {seconds:g} s."
        cursors.add(as_text(cursor))
        params = {"cursor": cursor}


def _page_faults(result: JsonObject, modern: bool) -> list[str]:
    faults = [
        *wrong_fields(result, {"tools": list}),
        *wrong_fields(result, {"nextCursor": str}, required=False),
        *(cache_faults(result) if modern else ()),
    ]
    page = result.get("tools")
    if isinstance(page, list) and not all(isinstance(each, dict) for each in page):
        faults.append("each tool must be an object")
    return faults


TIMEOUT = 10.0


@dataclass(frozen=True)
class CallerCredential:
    token: str | None = field(default=None, repr=False)
    #: Headers that are credentials, such as an API key.
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    #: Headers that every caller needs, signed in or not.
    plain_headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def signed_in(self) -> bool:
        return bool(self.token or self.headers)

    def signed_out(self) -> "CallerCredential":
        return CallerCredential(plain_headers=self.plain_headers)


@dataclass(frozen=True)
class Server:
    """The target. Each connection to it has its own session or process."""

    rig: AsyncRig
    #: Seconds for one answer. Starting may take twice as long.
    timeout: float = TIMEOUT

    @property
    def transport(self) -> str:
        return "stdio" if self.rig.kind == "command" else "http"

    @asynccontextmanager
    async def connect(
        self, credential: CallerCredential, revision: str | None = None
    ) -> AsyncIterator[ServerConnection]:
        """Nothing is sent until `start`."""
        transport, stdio = self._channel(credential.token, revision)
        async with AsyncClient(
            transport,
            token=credential.token,
            headers={**credential.plain_headers, **credential.headers},
            deadline=self.timeout,
            approve=False,  # Some servers list a tool only to a client that can answer questions.
        ) as client:
            yield ServerConnection(client, stdio, self.timeout)

    def _channel(
        self, token: str | None, revision: str | None
    ) -> tuple[Transport, WatchedStdio | None]:
        if self.transport == "http":
            return self.rig.new_transport(revision), None
        given = self.rig.server
        stdio = WatchedStdio(given if isinstance(given, Command) else Command(given), token)  # type: ignore[arg-type]
        return McpTransport(lambda _: stdio, revision), stdio


class DoesNotApply(Exception):
    """The rule says nothing of this revision, or of a server like this one."""


@dataclass(frozen=True)
class Visit:
    talk: ServerConnection
    listing: Listing
    #: Whether this is the revision that a new client would choose.
    first: bool

    def only_if(self, applies: object) -> None:
        if not applies:
            raise DoesNotApply


Evidence = AsyncIterator[str]
ProtocolRule = Rule[Callable[[Visit], Evidence]]
