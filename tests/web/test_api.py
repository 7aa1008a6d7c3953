"""POST /api/<name>, as it is on the wire."""

import asyncio

import pytest

from tests.web.shop import shop
from toolrig import Limits
from toolrig.surfaces import exchange
from toolrig.surfaces.asgi import routes
from toolrig.testing import Rig

JSON = {"content-type": "application/json"}


async def test_the_body_is_the_input_and_the_answer_is_the_result(served):
    for path in ("/api/add", "/api/add/"):
        answer = await served.request("POST", path, json={"a": 1, "b": 2})
        assert (answer.status, answer.body) == (200, b"3")
        assert answer.headers == {"content-length": "1", "content-type": "application/json"}


async def test_a_body_as_an_editor_saves_it_is_read(served):
    kind = {"content-type": "Application/JSON; charset=utf-8"}
    body = b'\xef\xbb\xbf{"a": 4}\r\n'
    assert (await served.request("POST", "/api/add", headers=kind, body=body)).json() == 4


@pytest.mark.parametrize("path", ["/api/add", "/api/payroll", "/api/nothing", "/rpc"])
async def test_no_answer_to_a_signed_in_caller_is_stored(served, path):
    body = {"jsonrpc": "2.0", "id": 1, "method": "whoami"}
    answer = await served.request("POST", path, json=body, token="bob")
    assert answer.headers["cache-control"] == "no-store"


@pytest.mark.parametrize(
    ("headers", "body", "status", "says"),
    [
        ({"content-type": "text/plain"}, b"{}", 415, "application/json"),
        ({}, b"{}", 415, "application/json"),
        (JSON, b"{nope", 400, "not valid JSON"),
        (JSON, b"", 400, "not valid JSON"),
        (JSON, b"[]", 400, "JSON object"),
        (JSON, b"[" * 500, 400, "nested deeper"),
        (JSON, b" " * 1001, 413, "1000 bytes"),
    ],
)
async def test_who_is_calling_is_settled_before_what_was_sent(headers, body, status, says):
    async with Rig(shop(limits=Limits(message_bytes=1000))) as rig:

        async def post(name, token):
            return await rig.request(
                "POST", f"/api/{name}", headers=headers, body=body, token=token
            )

        assert (await post("payroll", None)).status == 401
        assert (await post("add", "forged")).status == 401
        assert (await post("payroll", "bob")).status == 404
        assert (await post("ledger", "bob")).status == 403
        answer = await post("payroll", "ada")
    assert (answer.status, answer.json()["error"]) == (status, "invalid_input")
    assert says in answer.json()["message"]


@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_a_hidden_write_is_answered_as_an_unknown_name_headers_and_all(served, method):
    hidden = await served.request(method, "/api/refund", json={}, token="bob")
    unknown = await served.request(method, "/api/refudn", json={}, token="bob")
    assert (hidden.status, hidden.headers) == (unknown.status, unknown.headers)
    assert hidden.body.replace(b"refund", b"refudn") == unknown.body


async def test_other_methods_and_paths_are_refused_in_the_usual_json(served):
    answer = await served.request("GET", "/api/add")
    assert (answer.status, answer.headers["allow"]) == (405, "POST")
    answer = await served.request("GET", "/")
    assert (answer.status, answer.json()["error"]) == (404, "not_found")
    assert "/docs" in answer.json()["message"]


async def test_a_rate_limit_says_when_to_come_back(served):
    await served.request("POST", "/api/scarce", json={}, token="bob")
    answer = await served.request("POST", "/api/scarce", json={}, token="bob")
    assert answer.status == 429
    assert 0 < int(answer.headers["retry-after"]) == answer.json()["retry_after"] <= 60


async def order(rig, item="tea", **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return await rig.request("POST", "/api/order", json={"item": item}, token="bob", headers=named)


async def test_a_key_that_the_server_made_is_told_and_replays(served, till):
    first = await order(served)
    again = await order(served, idempotency_key=first.headers["idempotency-key"])
    assert "idempotent-replayed" not in first.headers
    assert (again.body, again.headers["idempotent-replayed"]) == (first.body, "true")
    assert (await order(served)).json() == 2
    assert till.orders == ["tea", "tea"]


async def test_a_declared_error_has_its_status_and_is_replayed_too(served):
    await order(served, "unicorn", idempotency_key="k")
    again = await order(served, "unicorn", idempotency_key="k")
    assert (again.status, again.json()["item"]) == (410, "unicorn")
    assert again.headers["idempotent-replayed"] == "true"


async def test_an_empty_key_is_refused_and_not_replaced(served, till):
    assert (await order(served, idempotency_key="")).status == 400
    assert till.orders == []


@pytest.mark.parametrize(
    "key", ["plain", "clé", " two\r\nlines ", "=?base64?aGk=?=", "\0", "k" * 300]
)
async def test_a_key_is_the_same_key_on_every_surface(served, till, key):
    for via in ("http", "rpc", "websocket", "mcp"):
        reply = await served.client(token="bob", via=via).attempt("order", {"item": "a"}, key=key)
        assert (reply.value, reply.key, reply.replayed) == (1, key, via != "http")


async def test_approval_is_the_state_sent_back_under_the_same_key(served, till):
    async def refund(amount, headers):
        body = {"amount": amount}
        return await served.request("POST", "/api/refund", json=body, token="ada", headers=headers)

    asked = (await refund(5, {})).json()
    key = {"Idempotency-Key": asked["key"]}
    assert (await refund(500, key | {"Toolrig-Approve": asked["state"]})).status == 409
    both = {"Toolrig-Approve": asked["state"], "Toolrig-Decline": asked["state"]}
    assert (await refund(5, key | both)).json()["error"] == "precondition_failed"
    assert till.orders == []
    assert (await refund(5, key | {"Toolrig-Approve": asked["state"]})).json() == 5


@pytest.mark.parametrize("via", ["http", "rpc", "websocket"])
async def test_a_caller_who_leaves_ends_a_read(served, till, via):
    call = asyncio.create_task(served.client(via=via).call("wait", {"name": "x"}))
    await till.reached("x began")
    call.cancel()
    await till.reached("x ended")


@pytest.mark.parametrize("via", ["http", "rpc", "websocket"])
async def test_a_write_whose_caller_left_ends_and_is_not_taken_for_delivered(served, till, via):
    client = served.client(token="bob", via=via)
    call = asyncio.create_task(client.call("order", {"item": "slow"}))
    await till.reached("slow began")
    call.cancel()
    await asyncio.wait([call])
    await client.call("add", {"a": 1})  # On a socket, this follows the cancellation.
    till.events["slow"].set()
    await till.reached("ordered 1")
    assert (await client.attempt("order", {"item": "slow"})).error.error == "duplicate_write"
    assert till.orders == ["slow"]


async def post_in_parts(rig, path, parts, headers=()):
    """Straight on ASGI. After `parts` the client says no more, and stays."""
    events, sent = asyncio.Queue(), asyncio.Queue()
    for body, more in parts:
        events.put_nowait({"type": "http.request", "body": body, "more_body": more})
    headers = [(b"content-type", b"application/json"), (b"authorization", b"Bearer bob"), *headers]
    scope = {"type": "http", "method": "POST", "path": path, "headers": headers}
    await asyncio.wait_for(routes(rig.build)(scope, events.get, sent.put), 5)
    return sent.get_nowait()["status"], sent.get_nowait()["body"]


@pytest.mark.parametrize("path", ["/api/add", "/rpc", "/mcp"])
@pytest.mark.parametrize("parts", [[], [(b"{", True), (b'"a"', True)]])
async def test_a_body_that_stalls_is_given_up_on(served, monkeypatch, path, parts):
    monkeypatch.setattr(exchange, "_SECONDS_FOR_A_BODY", 0)
    status, body = await post_in_parts(served, path, parts)
    assert status == 408 and b"too slowly" in body


async def test_a_body_in_parts_is_read_whole_and_up_to_the_limit():
    async with Rig(shop(limits=Limits(message_bytes=20))) as rig:
        start = [(b'{"a"', True), (b":12", True)]
        assert await post_in_parts(rig, "/api/add", [*start, (b"}", False)]) == (200, b"12")
        for more in (True, False):
            assert (await post_in_parts(rig, "/api/add", [*start, (b" " * 14, more)]))[0] == 413


async def test_keys_that_are_not_utf_8_are_still_told_apart(served, till):
    for key in (b"caf\xe9", b"caf\xe8", b"caf\xe9"):
        parts = [(b'{"item": "tea"}', False)]
        await post_in_parts(served, "/api/order", parts, [(b"idempotency-key", key)])
    assert till.orders == ["tea", "tea"]


async def test_a_long_key_is_not_sent_back_in_a_header_that_a_proxy_would_refuse(served):
    answer = await order(served, idempotency_key="k" * 5000)
    assert (answer.status, answer.headers.get("idempotency-key")) == (200, None)


@pytest.mark.parametrize("name", ["item", "idempotency_key"])
async def test_input_in_the_query_is_refused_and_not_ignored(served, till, name):
    async def post(path):
        return await served.request("POST", path, json={"item": "tea"}, token="bob")

    answer = await post(f"/api/order?{name}=x")
    assert (answer.status, answer.json()["message"]) == (
        400,
        f"Send {name} in the JSON body, not in the URL.",
    )
    assert (await post("/api/refund?amount=1")).status == 404
    assert till.orders == []
    assert (await post("/api/order?tenant=acme")).status == 200
