"""Rules that belong to one transport."""

from toolrig.client import ConnectionLost
from toolrig.client.mcp.http import SESSION_HEADER
from toolrig.testing.inspection.connection import Evidence, Visit, code_of, is_stream, told
from toolrig.testing.inspection.protocol.lifecycle import NO_SUCH_REVISION, VERSION_HEADER
from toolrig.testing.inspection.rules import legacy, modern, rule
from toolrig.wire import mcp

FOREIGN_HOST = "toolrig.invalid"


@rule(
    "protocol:headers",
    modern("basic/transports/streamable-http#server-validation"),
    "A request whose MCP headers are missing, or disagree with its body, gets HTTP 400.",
    problem="MCP's headers are not checked, so a gateway and the server can disagree on a request.",
    fix="Refuse such a request with HTTP 400 and, in 2026, error -32020.",
    only_on="http",
)
async def headers(visit: Visit) -> Evidence:
    talk = visit.talk
    visit.only_if(talk.info.revision > mcp.OLDEST)
    cases = [(talk.harmless, VERSION_HEADER, NO_SUCH_REVISION)]
    if talk.modern:
        cases += [
            (talk.harmless, "mcp-method", "tools/list"),
            (talk.harmless, "mcp-method", ""),
            (talk.call_to_nothing, "mcp-name", "toolrig_no_such_tool_either"),
            (talk.call_to_nothing, "mcp-name", ""),
        ]
    for sound, name, value in cases:
        request = await sound()
        request.headers[name] = value or None
        response = await talk.send(request)
        # The wrong revision is both a mismatch and unsupported.
        codes = [mcp.HEADER_MISMATCH, *[mcp.UNSUPPORTED_VERSION] * (name == VERSION_HEADER)]
        if response.status != 400 or (talk.modern and code_of(response) not in codes):
            yield f"A {'wrong' if value else 'missing'} {name} got {told(response)}."


@rule(
    "protocol:origin",
    modern("basic/transports/streamable-http#security--endpoint"),
    "A request from a foreign Origin is refused, under the server's own Host or a foreign one.",
    problem="A request from a foreign web page is served.",
    fix="Answer HTTP 403 to any Origin that is not on a list of your own.",
    warns=True,
    only_on="http",
)
async def origin(visit: Visit) -> Evidence:
    async def serves(**headers: str) -> bool:
        request = await visit.talk.harmless()
        request.headers.update(headers, origin=f"http://{FOREIGN_HOST}")
        try:
            return 200 <= ((await visit.talk.client.send(request)).status or 0) < 300
        except ConnectionLost:  # One way for a proxy to refuse a name.
            return False

    # After DNS rebinding, a page's own name leads to the server: it is in both headers.
    if await serves(host=FOREIGN_HOST):
        yield (
            f"A request with {FOREIGN_HOST} as its Host and its Origin was served. On a local "
            "address and with no token, such a server is open to DNS rebinding."
        )
    elif await serves():
        yield "Origin is ignored. A foreign Host is refused, which does stop DNS rebinding."


@rule(
    "protocol:session",
    legacy("basic/transports#session-management"),
    "Where there are sessions, an unknown one gets HTTP 404.",
    problem="An unknown session does not get HTTP 404, so clients will not recover from a restart.",
    fix="Answer HTTP 404 to an Mcp-Session-Id that you do not hold.",
    warns=True,
    only_on="http",
)
async def session(visit: Visit) -> Evidence:
    request = await visit.talk.harmless()
    visit.only_if(SESSION_HEADER in request.headers)
    request.headers[SESSION_HEADER] = "0" * 32
    if (response := await visit.talk.send(request)).status != 404:
        yield f"It got {told(response)}."


@rule(
    "protocol:get",
    legacy("basic/transports#listening-for-messages-from-the-server"),
    "Before 2026, GET opens an event stream or gets HTTP 405.",
    problem="GET neither opens an event stream nor gets HTTP 405, which clients log as an error.",
    fix="Answer GET with HTTP 405 if you have no stream to offer.",
    warns=True,
    only_on="http",
)
async def get(visit: Visit) -> Evidence:
    visit.only_if(not visit.talk.modern)
    response = await visit.talk.get((await visit.talk.harmless()).headers)
    if response.status != 405 and not is_stream(response):
        yield f"It got HTTP {response.status}."


@rule(
    "protocol:exit",
    modern("basic/transports/stdio#shutdown"),
    "The server exits cleanly when its stdin closes.",
    problem="The server does not exit cleanly when its stdin closes, so hosts must kill it.",
    fix="At the end of input, stop your timers and threads and exit with code 0.",
    warns=True,
    only_on="stdio",
)
async def clean_exit(visit: Visit) -> Evidence:
    visit.only_if(visit.first)
    await visit.talk.harmless()
    process, seconds = await visit.talk.client.process(), visit.talk.timeout / 2
    if (code := await process.close_stdin(seconds)) is None:
        yield f"It was still running after {seconds:g} s."
    elif code != 0:
        yield f"It exited with code {code}."


@rule(
    "protocol:stdout",
    modern("basic/transports/stdio"),
    "Nothing but protocol is written to stdout.",
    problem="The server writes other things than protocol to stdout, which breaks hosts.",
    fix="Send logs and banners to stderr: print(..., file=sys.stderr), or console.error.",
    only_on="stdio",
)
async def stdout(visit: Visit) -> Evidence:
    assert visit.talk.stdio
    for process in visit.talk.stdio.processes:
        for line in process.stray_lines:
            yield f"It wrote: {line}"
