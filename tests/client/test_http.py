import asyncio
import socket

import pytest
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, StreamingResponse

from tests.client.serving import Scripted, by_url, in_memory
from toolrig.client import (
    AsyncClient,
    ConnectionLost,
    ProtocolError,
    TimedOut,
    ToolError,
    UnreadableAnswer,
)
from toolrig.contract.errors import Forbidden, RateLimited, Unauthenticated, Unavailable


@pytest.fixture(params=[in_memory, by_url])
def connect(request):
    return request.param


def text(said):
    return {"content": [{"type": "text", "text": said}]}


def events(*parts, then_hang=False):
    async def body():
        for part in parts:
            yield part
        if then_hang:
            await asyncio.Event().wait()

    return StreamingResponse(body(), media_type="text/event-stream")


def refusing(status, **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return PlainTextResponse("No.", status, named)


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (refusing(401), Unauthenticated()),
        (refusing(403, www_authenticate='Bearer scope="a b"'), Forbidden(scopes=["a", "b"])),
        (refusing(429, retry_after="7"), RateLimited(retry_after=7)),
        (refusing(503), Unavailable("The server answered HTTP 503.")),
        (JSONResponse({"error": {"code": 5, "message": "No"}}), ProtocolError("No", code=5)),
        ({**text("Out of stock"), "isError": True}, ToolError("Out of stock")),
    ],
)
async def test_every_kind_of_refusal_is_an_error(answer, error):
    async with in_memory(Scripted(call=lambda _: answer)) as client:
        assert (await client.attempt("tool")).error == error
        with pytest.raises(type(error)):
            await client.call("tool")


@pytest.mark.parametrize(
    "answer",
    [
        PlainTextResponse("<html>"),
        refusing(502),
        JSONResponse({"error": "down"}),
        JSONResponse([]),
        JSONResponse({"id": "of another call", "result": text("Theirs")}),
        {},
        None,
        {"content": "text"},
        {"content": [1]},
    ],
)
async def test_an_answer_that_cannot_be_read_is_kept(answer):
    async with in_memory(Scripted(call=lambda _: answer)) as client:
        reply = await client.attempt("tool", key="k")
    assert isinstance(reply.error, UnreadableAnswer)
    assert (reply.error.body, reply.error.key) == (reply.body.decode(), "k")


@pytest.mark.parametrize(
    ("result", "value"),
    [
        (text('{"a": 1}'), {"a": 1}),
        (text("123"), "123"),
        (text("[not json"), "[not json"),
        ({"content": []}, None),
        ({**text("Done"), "structuredContent": {"result": 5}}, {"result": 5}),
        ({**text("5"), "structuredContent": {"result": 5}}, 5),
        ({**text("null"), "structuredContent": None}, None),
        ({**text("0"), "structuredContent": 0}, 0),
    ],
)
async def test_the_value_is_what_the_tool_returned(result, value):
    async with in_memory(Scripted(call=lambda _: result)) as client:
        assert await client.call("tool") == value


@pytest.mark.parametrize("as_events", [False, True])
async def test_an_answer_that_is_not_utf8_is_named_at_once(as_events):
    body = b'{"id": 3, "result": {"content": [{"type": "text", "text": "caf\xe9"}]}}'
    answer = (
        events(b"data: %b\n\n" % body, then_hang=True) if as_events else PlainTextResponse(body)
    )
    async with in_memory(Scripted(call=lambda _: answer), deadline=10) as client:
        assert "not UTF-8" in (await client.attempt("tool")).error.message


async def test_pages_are_followed_but_not_forever():
    def page(params):
        at = int(params.get("cursor", 0))
        return {"tools": [{"name": f"t{at}"}], "nextCursor": str(at + 1) if at < last else None}

    last = 2
    async with in_memory(Scripted(list=page), reply_limit=2000) as client:
        assert [tool.name for tool in await client.tools()] == ["t0", "t1", "t2"]
        last = 10**9
        with pytest.raises(UnreadableAnswer, match="pages do not end"):
            await client.tools()
    async with in_memory(Scripted(list=lambda _: {"tools": [], "nextCursor": "same"})) as client:
        with pytest.raises(UnreadableAnswer, match="pages do not end"):
            await client.tools()


async def test_a_redirect_is_not_followed(connect):
    server = Scripted(call=lambda _: RedirectResponse("/elsewhere"))
    async with connect(server) as client:
        reply = await client.attempt("tool")
    assert "redirects to '/elsewhere'" in reply.error.message
    assert [message["method"] for message, _ in server.requests].count("tools/call") == 1


async def test_a_cookie_does_not_pass_from_one_caller_to_another():
    server = Scripted(call=lambda _: refusing(200, set_cookie="who=ada"))
    async with by_url(server) as client:
        await client.attempt("tool", token="ada")
        await client.attempt("tool", token=None)
    assert not {"cookie", "authorization"} & set(server.requests[-1][1])


@pytest.mark.parametrize("kind", ["application/json", "text/event-stream"])
async def test_an_endless_answer_is_cut_short(connect, kind):
    async def endless():
        while True:
            yield b"x" * 5000
            await asyncio.sleep(0)

    server = Scripted(call=lambda _: StreamingResponse(endless(), media_type=kind))
    async with connect(server, reply_limit=20_000) as client:
        reply = await client.attempt("tool")
    assert "reply_limit" in reply.error.message
    assert len(reply.body) == 20_000


async def test_a_stream_need_not_end_after_its_answer(connect):
    parts = b": hello\n\n", b'data: {"id": 3, "result"', b': {"content": []}}\r\n\r\n'
    async with connect(Scripted(call=lambda _: events(*parts, then_hang=True))) as client:
        assert (await client.attempt("tool")).body == b"".join(parts)


async def test_a_stream_that_ends_or_stalls_is_no_answer(connect):
    server = Scripted(call=lambda params: events(b": hi\n\n", then_hang=params["name"] == "stall"))
    async with connect(server) as client:
        with pytest.raises(ConnectionLost, match=r"If this was a write.* key='k'"):
            await client.attempt("end", key="k")
        with pytest.raises(TimedOut):
            await client.attempt("stall", deadline=0.05)


async def test_a_closed_port_is_named_without_the_rest_of_the_url():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        place = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        async with AsyncClient(f"{place}/mcp?key=s3cret") as client:
            with pytest.raises(ConnectionLost, match=f"No answer from {place}:") as caught:
                await client.tools()
    assert "s3cret" not in str(caught.value)


async def test_a_raw_request_stays_on_its_server():
    async with by_url(Scripted()) as client:
        request = await client.prepare("tools/list")
        request.path = "//localhost/mcp"
        with pytest.raises(ValueError, match="speaks only to"):
            await client.send(request)


async def test_a_raw_request_can_change_anything(connect):
    server = Scripted()
    async with connect(server, token="t") as client:
        changed = {"Origin": "https://a.example", "Mcp-Method": None, "authorization": None}
        response = await client.request("tools/list", headers=changed)
    (_, handshake), (_, sent) = server.requests
    assert (response.status, response.result) == (200, {"tools": []})
    assert (sent["origin"], sent.get("mcp-method")) == ("https://a.example", None)
    assert (handshake["authorization"], sent.get("authorization")) == ("Bearer t", None)


def tool(name, **properties):
    return {"name": name, "inputSchema": {"type": "object", "properties": properties}}


def marked(kind, header):
    return {"type": kind, "x-mcp-header": header}


async def test_marked_arguments_are_repeated_in_headers(caplog):
    nested = {"properties": {"dry": marked("boolean", "Dry")}}
    listed = [
        tool("sql", region=marked("string", "Region"), n=marked("integer", "N"), options=nested),
        tool("on_a_number", a=marked("number", "A")),
        tool("twice", a=marked("string", "A"), b=marked("string", "a")),
        tool("in_a_list", a={"items": marked("string", "A")}),
        tool("bad_name", a=marked("string", "A\r\nB")),
    ]
    server = Scripted(list=lambda _: {"tools": listed}, call=lambda _: text("ok"))
    async with in_memory(server) as client:
        await client.call("sql", {"region": "é\n", "n": None, "options": {"dry": False}})
        sent = {k: v for k, v in server.requests[-1][1].items() if k.startswith("mcp-param")}
        assert [each.name for each in await client.tools()] == ["sql"]
    assert sent == {"mcp-param-region": "=?base64?w6kK?=", "mcp-param-dry": "false"}
    assert "Leaving out the tool 'twice'" in caplog.text


async def test_a_header_mismatch_is_mended_from_a_new_listing():
    def call(_):
        if "mcp-param-a" in server.requests[-1][1]:
            return text("ok")
        listed[0] = tool("sql", a=marked("string", "A"))
        return JSONResponse({"error": {"code": -32020, "message": "Mismatch"}}, 400)

    listed = [tool("sql")]
    server = Scripted(list=lambda _: {"tools": listed}, call=call)
    async with in_memory(server) as client:
        assert await client.call("sql", {"a": "x"}) == "ok"


async def test_a_key_is_made_only_for_a_tool_that_takes_one():
    listed = {"tools": [tool("pay", idempotency_key={}), tool("look")]}
    server = Scripted(list=lambda _: listed, call=lambda p: {"structuredContent": p["arguments"]})
    async with in_memory(server) as client:
        first, second = await client.attempt("pay"), await client.attempt("pay")
        assert first.value == {"idempotency_key": first.key} != second.value
        assert (await client.attempt("pay", {"idempotency_key": "mine"})).key == "mine"
        assert await client.call("pay", key="given") == {"idempotency_key": "given"}
        assert await client.call("pay", key=False) == await client.call("look") == {}


async def test_a_server_that_asks_forever_is_given_up():
    server = Scripted(call=lambda _: {"resultType": "input_required", "requestState": "s"})
    async with in_memory(server) as client:
        assert (await client.attempt("tool")).error.error == "approval_required"
    assert server.requests[-1][0]["params"]["requestState"] == "s"


@pytest.mark.parametrize(
    ("target", "options", "complaint"),
    [
        ("python server.py", {}, "A command is a list"),
        ("http://localhost:port", {}, "URL is not valid"),
        ([], {}, "list of words"),
        (["server"], {"revision": "2025"}, "No MCP revision"),
        (["server"], {"tokn": "t"}, "Did you mean 'token'"),
        (["server"], {"token": "s3cret\n"}, "no line breaks"),
    ],
)
def test_mistakes_are_named(target, options, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        AsyncClient(target, **options)


async def test_a_proxys_503_to_a_write_does_not_say_that_nothing_changed():
    server = Scripted(call=lambda _: refusing(503))
    async with in_memory(server) as client:
        error = (await client.attempt("pay", {"idempotency_key": "k"})).error
    assert (type(error), error.key) == (UnreadableAnswer, "k")
