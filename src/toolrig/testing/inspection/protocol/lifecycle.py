"""Rules on how a conversation opens, and on the revision that it is held in."""

from toolrig.client import RawRequest
from toolrig.client.mcp.http import SESSION_HEADER
from toolrig.common.json import object_at
from toolrig.testing.inspection.connection import Evidence, Visit, body_of, code_of, told
from toolrig.testing.inspection.rules import Mild, legacy, modern, rule
from toolrig.testing.message_shapes import CACHE_HINTS, misfits, result_faults
from toolrig.wire import mcp
from toolrig.wire.jsonrpc import INVALID_PARAMS

NO_SUCH_REVISION = "2099-01-01"
VERSION_HEADER = "mcp-protocol-version"


@rule(
    "protocol:discovery",
    modern("server/discover"),
    "server/discover gives the revisions, the capabilities and cache hints.",
    problem="The answer to server/discover is malformed, so clients may refuse it.",
    fix="Send supportedVersions, capabilities, ttlMs and cacheScope, and no null field.",
)
async def discovery(visit: Visit) -> Evidence:
    visit.only_if(visit.talk.modern)
    result = visit.talk.info.response.result or {}
    for fault in result_faults("server/discover", result, mcp.MODERN):
        yield f"{fault}."
    for fault in misfits(result, CACHE_HINTS):  # Clients do without them here.
        yield Mild(f"{fault}.")


@rule(
    "protocol:handshake",
    legacy("basic/lifecycle#initialization"),
    "initialize gives the revision, the capabilities, and the server's name and version.",
    problem="The answer to initialize is malformed, so clients refuse the server.",
    fix="Send protocolVersion, capabilities, serverInfo with name and version, and no null field.",
)
async def handshake(visit: Visit) -> Evidence:
    visit.only_if(not visit.talk.modern)
    result = visit.talk.info.response.result or {}
    for fault in result_faults("initialize", result, visit.talk.info.revision):
        yield f"{fault}."


@rule(
    "protocol:capability",
    modern("server/tools#capabilities"),
    "A server with tools declares the tools capability.",
    problem="The tools capability is not declared, so a host will not ask for the tools.",
    fix='Add "tools": {} to the capabilities.',
)
async def capability(visit: Visit) -> Evidence:
    visit.only_if(visit.listing.entries)
    capabilities = visit.talk.info.capabilities
    if "tools" not in capabilities:
        yield f"It declares {', '.join(capabilities) or 'nothing'}."


@rule(
    "protocol:unknown-revision",
    modern("basic/versioning#protocol-version-negotiation"),
    "A revision that the server does not know is refused, or met with one that it does.",
    problem="A revision that does not exist is not turned down properly, as newer clients need.",
    fix="Answer initialize with a revision that you speak. In 2026, send error -32022 "
    "with data.supported, and HTTP 400.",
)
async def unknown_revision(visit: Visit) -> Evidence:
    talk = visit.talk
    if talk.modern:
        request = await talk.prepare("server/discover")
        body_of(request)["params"]["_meta"][mcp.PROTOCOL_VERSION] = NO_SUCH_REVISION
        request.headers[VERSION_HEADER] = NO_SUCH_REVISION
        response = await talk.send(request)
        if code_of(response) != mcp.UNSUPPORTED_VERSION or response.status not in (None, 400):
            yield f"A request in {NO_SUCH_REVISION} got {told(response)}."
        elif not object_at(response.rpc_error, "data").get("supported"):
            yield "The error does not list the supported revisions."
        return
    client = {"name": "toolrig", "version": "1"}
    params = {"protocolVersion": NO_SUCH_REVISION, "capabilities": {}, "clientInfo": client}
    # On stdio this is a second handshake, so the server is free to refuse or to ignore it.
    request = await talk.prepare("initialize", params)
    answer = await talk.overhear(request)
    if answer and (session := answer.headers.get(SESSION_HEADER)):
        await talk.client.send(RawRequest(b"", {SESSION_HEADER: session}, method="DELETE"))
    if answer and (answer.result or {}).get("protocolVersion") == NO_SUCH_REVISION:
        yield f"initialize agreed to {NO_SUCH_REVISION}."


@rule(
    "protocol:request-meta",
    modern("basic#meta"),
    "A request that lacks a required _meta field is refused.",
    problem="A request with no client capabilities is not refused as malformed.",
    fix="Answer it with error -32602, and HTTP 400.",
)
async def request_meta(visit: Visit) -> Evidence:
    visit.only_if(visit.talk.modern)
    request = await visit.talk.prepare("server/discover")
    del body_of(request)["params"]["_meta"][mcp.CLIENT_CAPABILITIES]
    response = await visit.talk.send(request)
    if code_of(response) != INVALID_PARAMS or response.status not in (None, 400):
        yield f"It got {told(response)}."


@rule(
    "protocol:ping",
    legacy("basic/utilities/ping"),
    "ping is answered with an empty result.",
    problem="ping is not answered with a result, so a host may take the server for dead.",
    fix="Answer ping with {}.",
)
async def ping(visit: Visit) -> Evidence:
    visit.only_if(not visit.talk.modern)
    response = await visit.talk.ask(await visit.talk.prepare("ping"))
    if response.result is None:  # The specification calls the mechanism optional.
        yield Mild(f"It got {told(response)}.")
