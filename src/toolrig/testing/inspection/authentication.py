"""Rules on how a server treats a caller with no token, or with a false one."""

import re
import secrets
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from dataclasses import dataclass, replace
from urllib.parse import SplitResult, urlsplit

from toolrig.client import NoAnswer, Response, TimedOut
from toolrig.common.json import JsonObject, as_text, load_json
from toolrig.contract.errors import ActionError
from toolrig.testing.inspection.connection import CallerCredential, Server, read_listing
from toolrig.testing.inspection.rules import Mild, NotChecked, Rule, modern, rule
from toolrig.testing.results import Result

_OUTAGES = (429, 502, 503, 504)


@dataclass(frozen=True)
class Reception:
    """How one caller was met."""

    tools: frozenset[str] = frozenset()
    #: Whether it got a listing, even an empty one.
    admitted: bool = False
    #: On HTTP, the first answer that turned it away.
    refusal: Response | None = None
    #: Whether it met an outage, which says nothing of its token.
    unclear: bool = False

    @property
    def status(self) -> int | None:
        return self.refusal.status if self.refusal else None


async def receive_impostors(
    server: Server, real: CallerCredential, revision: str | None
) -> dict[str, Reception]:
    credentials = _false_credentials(real, server.transport)
    return {what: await _receive(server, each, revision) for what, each in credentials.items()}


async def receive_anonymous(
    server: Server, real: CallerCredential, revision: str | None, impostors: Iterable[Reception]
) -> Reception:
    """What the impostors are measured against."""
    shown = {name for each in impostors for name in each.tools}
    # On stdio each caller costs a process, and an impostor that saw nothing settles it.
    if server.transport == "stdio" and not shown:
        return Reception()
    met = await _receive(server, real.signed_out(), revision)
    if met.tools and shown - met.tools:
        # A listing that varies by itself says nothing of a token.
        again = await _receive(server, real.signed_out(), revision)
        return replace(met, unclear=met.unclear or again.tools != met.tools)
    return met


def _altered(secret: str) -> str:
    """With other characters near its end. In a JWT, only the signature is then wrong."""
    kept = max(len(secret) - 8, len(secret) // 2)
    other = "".join("B" if each in "Aa" else "A" for each in secret[kept:-1] or "?")
    return secret[:kept] + other + secret[-1:]


def _false_credentials(real: CallerCredential, transport: str) -> dict[str, CallerCredential]:
    made_up = replace(real.signed_out(), token=f"toolrig-false-{secrets.token_hex(12)}")
    found = {"A made-up token": made_up} if transport == "http" else {}
    if real.signed_in:
        headers = {name: _altered(value) for name, value in real.headers.items()}
        token = real.token and _altered(real.token)
        found["A real token with its end altered"] = replace(real, token=token, headers=headers)
    return found


async def _receive(server: Server, credential: CallerCredential, revision: str | None) -> Reception:
    async with server.connect(credential, revision) as talk:
        try:
            if server.transport == "http":
                response = await talk.client.request("tools/list")
                if (response.status or 0) >= 400:
                    return Reception(refusal=response, unclear=response.status in _OUTAGES)
            await talk.start()
            listing = await read_listing(talk)
            # Some servers list to anyone, and ask for a token on a call.
            call = await talk.client.send(await talk.call_to_nothing())
        except (NoAnswer, ActionError) as error:
            # On stdio, to exit is one way to refuse.
            return Reception(unclear=isinstance(error, TimedOut) or server.transport == "http")
        refusal = call if call.status in (401, 403) else None
        return Reception(frozenset(listing.names), listing.pages > 0, refusal, listing.timed_out)


WELL_KNOWN = "/.well-known/oauth-protected-resource"
_METADATA_URL = re.compile(r'resource_metadata\s*=\s*"?([^"\s,]+)', re.IGNORECASE)
_OPEN_TO_ALL = "the server showed the same to every caller, with a token or without."


@dataclass(frozen=True)
class Door:
    server: Server
    anonymous: Reception
    #: By what the false credential was. What the server says to it is never quoted: it may
    #: repeat the altered token, which is most of the real one.
    impostors: dict[str, Reception]
    #: The tools that callers with real tokens see.
    known: Collection[str]

    @property
    def unauthorized(self) -> Response:
        for each in (self.anonymous, *self.impostors.values()):
            if each.refusal and each.status == 401:
                return each.refusal
        if self.anonymous.refusal or set(self.known) - self.anonymous.tools:
            raise NotChecked("the server never answered HTTP 401.")
        raise NotChecked(_OPEN_TO_ALL)


AuthRule = Rule[Callable[[Door], AsyncIterator[str]]]


@rule(
    "auth:false-token",
    modern("basic/authorization#token-handling"),
    "A false token is refused: on HTTP, with 401.",
    problem="A false token is not refused as it must be.",
    fix="Verify each token in full (signature, expiry, audience), and answer HTTP 401 if it fails.",
)
async def false_token(door: Door) -> AsyncIterator[str]:
    anonymous, on_http = door.anonymous, door.server.transport == "http"
    guarded = anonymous.refusal or not anonymous.tools or set(door.known) - anonymous.tools
    if not guarded and not any(each.refusal for each in door.impostors.values()):
        raise NotChecked(_OPEN_TO_ALL)
    for what, met in door.impostors.items():
        if shown := sorted(met.tools - anonymous.tools):
            yield f"{what} was let in, and saw {', '.join(shown)}."
        elif met.admitted and not met.refusal and anonymous.refusal:
            yield f"{what} was let in, where a caller with none got HTTP {anonymous.status}."
        elif on_http and met.status != 401:
            how = "was taken for none" if met.admitted else "got no answer"
            yield Mild(f"{what} {f'got HTTP {met.status}' if met.status else how}, not 401.")


@rule(
    "auth:challenge",
    modern("basic/authorization#error-handling"),
    "A caller that needs a token gets HTTP 401, with a WWW-Authenticate challenge.",
    problem="A caller with no token is not challenged, so a host will not offer to sign in.",
    fix="Answer HTTP 401 with `WWW-Authenticate: Bearer`.",
    warns=True,
    only_on="http",
)
async def challenge(door: Door) -> AsyncIterator[str]:
    if door.anonymous.status not in (None, 401):
        yield f"It got HTTP {door.anonymous.status}."
    elif not door.unauthorized.challenge:
        yield "The 401 has no WWW-Authenticate header."


@rule(
    "auth:metadata",
    modern("basic/authorization/authorization-server-discovery"),
    "Protected resource metadata names the resource and an authorization server.",
    problem="There is no usable resource metadata, so a host cannot sign its user in.",
    fix=f"Serve {WELL_KNOWN}, with the server's URL as `resource`. If you hand out tokens "
    "yourself, you can do without.",
    only_on="http",
)
async def metadata(door: Door) -> AsyncIterator[str]:
    rig = door.server.rig
    own = urlsplit(str(rig.server) if rig.kind == "url" else "/mcp")
    named = _METADATA_URL.search(door.unauthorized.challenge or "")
    # Only a path is ever taken from the server, and it is asked of the target itself.
    host, _, path = (named[1].partition("://")[2] if named else "").partition("/")
    paths = [f"/{path.lstrip('/')}"] if named else [WELL_KNOWN + own.path.rstrip("/"), WELL_KNOWN]
    for each in paths:
        if (document := await _document(door.server, each)) is not None:
            if not isinstance(resource := document.get("resource"), str):
                yield Mild(f"{each} has no `resource`.")
            # A server in memory has no address to compare with.
            elif own.scheme and not _covers(resource, own):
                yield f"Its `resource` is {as_text(resource)}, not this URL, so clients refuse it."
            issuers = document.get("authorization_servers")
            if not isinstance(issuers, list) or not issuers:
                yield Mild(f"{each} has no `authorization_servers`.")
            return
    if named and host != own.netloc.rpartition("@")[2]:
        raise NotChecked(f"the metadata is on another host, {as_text(host)}, which is left alone.")
    yield Mild(f"There is none at {' or '.join(dict.fromkeys(paths))}.")


def _covers(resource: str, url: SplitResult) -> bool:
    """As the official clients ask: the same origin, and the same path or one above it."""

    def parts(address: SplitResult) -> tuple[object, str]:
        port = address.port or {"http": 80, "https": 443}.get(address.scheme)
        return (address.scheme, address.hostname, port), address.path.rstrip("/") + "/"

    try:
        (origin, path), (own_origin, own_path) = parts(urlsplit(resource)), parts(url)
    except ValueError:
        return False
    return origin == own_origin and own_path.startswith(path)


async def _document(server: Server, path: str) -> JsonObject | None:
    try:
        response = await server.rig.request("GET", path, deadline=server.timeout)
    except (NoAnswer, ValueError):
        return None
    document = load_json(response.body) if response.status == 200 else None
    return document if isinstance(document, dict) else None


RULES: tuple[AuthRule, ...] = (false_token, challenge, metadata)


async def results(
    server: Server, real: CallerCredential, revision: str | None, known: Collection[str]
) -> list[Result]:
    if not (impostors := await receive_impostors(server, real, revision)):
        return []
    anonymous = await receive_anonymous(server, real, revision, impostors.values())
    door = Door(server, anonymous, impostors, known if real.signed_in else ())
    return [await _judge(each, door) for each in RULES if each.applies_on(server.transport)]


async def _judge(auth_rule: AuthRule, door: Door) -> Result:
    try:
        if any(each.unclear for each in (door.anonymous, *door.impostors.values())):
            raise NotChecked("a caller with no token, or a false one, got no clear answer.")
        return auth_rule.result([line async for line in auth_rule.judge(door)])
    except NotChecked as reason:
        return auth_rule.not_checked(reason)
