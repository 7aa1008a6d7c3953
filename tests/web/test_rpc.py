"""JSON-RPC 2.0 as it is on the wire, in a POST and on a socket."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from tests.web.shop import shop
from toolrig import Limits
from toolrig.client.asgi import AsgiServer
from toolrig.client.sockets import SocketRefused, open_in_memory
from toolrig.surfaces.asgi import routes
from toolrig.testing import Rig


def call(method, params=None, id=1, **meta):
    message = {"jsonrpc": "2.0", "id": id, "method": method, "params": params or {}}
    return message | ({"meta": meta} if meta else {})


def notification(method, params=None):
    return {"jsonrpc": "2.0", "method": method, "params": params or {}}


class Line:
    def __init__(self, socket):
        self.socket = socket

    async def send(self, *messages):
        for each in messages:
            await self.socket.send(each if isinstance(each, bytes) else json.dumps(each).encode())

    async def receive(self):
        return json.loads(await asyncio.wait_for(self.socket.receive(), 10))

    async def ask(self, message):
        await self.send(message)
        return await self.receive()


@asynccontextmanager
async def line_to(rig, path="/rpc", **headers):
    socket = await open_in_memory(AsgiServer(routes(rig.build)), path, list(headers.items()))
    try:
        yield Line(socket)
    finally:
        await socket.aclose()


@pytest.fixture(params=["post", "socket"])
async def ask(request, served):
    """Sends one message with bob's token in the header, and gives the answer."""

    async def post(message):
        body = message if isinstance(message, bytes) else json.dumps(message).encode()
        kind = {"content-type": "application/json"}
        return (await served.request("POST", "/rpc", body=body, headers=kind, token="bob")).json()

    async with line_to(served, authorization="Bearer bob") as line:
        yield post if request.param == "post" else line.ask


@pytest.mark.parametrize("id", [1, 0, "a", 1.5, None, 2**70])
async def test_an_answer_has_its_requests_id_and_only_the_standard_members(ask, id):
    assert await ask(call("add", {"a": 2}, id)) == {"jsonrpc": "2.0", "id": id, "result": 2}


async def test_params_may_be_left_out_or_empty(ask):
    for params in ({}, {"params": []}, {"params": None}):
        answer = await ask({"jsonrpc": "2.0", "id": 1, "method": "whoami", **params})
        assert answer["result"] == ["bob", ""]


@pytest.mark.parametrize(
    ("message", "code", "id"),
    [
        (b'{"jsonrpc": "2.0", "method": "foobar, "params": "bar", "baz]', -32700, None),
        ({"jsonrpc": "2.0", "method": 1, "params": "bar"}, -32600, None),
        ({"method": "add", "id": 4}, -32600, 4),
        (call("add", id=True), -32600, None),
        (b'{"jsonrpc": "2.0", "method": "add", "id": NaN}', -32600, None),
        ([], -32600, None),
        ([call("add")] * 1001, -32600, None),
        (call("nothing"), -32601, 1),
        (call("payroll"), -32601, 1),
        (call("add", [1, 2]), -32602, 1),
        (call("add", {"a": "x"}), -32602, 1),
        (call("whoami", tokn="ada"), -32600, 1),
        (call("whoami", token=7), -32600, 1),
        (call("whoami", token="forged"), 401, 1),
        (call("ledger"), 403, 1),
        (call("order", {"item": "unicorn"}), 410, 1),
    ],
)
async def test_each_failure_has_its_code_and_ends_only_its_call(ask, message, code, id):
    answer = await ask(message)
    assert (answer["error"]["code"], answer["id"]) == (code, id)
    assert (await ask(call("add", {"a": 1})))["result"] == 1


async def test_a_messages_own_credential_replaces_the_headers_for_it_alone(ask):
    batch = [call("whoami", token="ada"), call("whoami"), call("whoami", token=None)]
    assert [each["result"][0] for each in await ask(batch)] == ["ada", "bob", ""]


async def test_a_batch_answers_all_but_its_notifications(ask, till):
    batch = [call("add", {"a": 1}), notification("order", {"item": "tea"}), 7, notification("no")]
    first, second = await ask(batch)
    assert (first["result"], second["error"]["code"], till.orders) == (1, -32600, ["tea"])


async def test_a_batchs_calls_run_side_by_side(ask, till):
    answers = asyncio.create_task(ask([call("wait", {"name": name}) for name in "xy"]))
    await till.reached("y began")
    for name in "xy":
        till.events[name].set()
    assert [each["result"] for each in await answers] == ["x", "y"]


async def test_a_made_key_is_told_and_a_replay_is_marked(ask):
    first = await ask(call("order", {"item": "tea"}))
    again = await ask(call("order", {"item": "tea", "idempotency_key": first["meta"]["key"]}))
    assert (first["result"], list(first["meta"])) == (1, ["key"])
    assert (again["result"], again["meta"]) == (1, {"replayed": True})


async def test_http_says_how_to_get_in_only_where_every_call_needs_it(served):
    async def post(body, token=None):
        answer = await served.request("POST", "/rpc", json=body, token=token)
        return answer.status, answer.challenge

    assert await post(call("payroll")) == (401, "Bearer")
    assert await post(notification("payroll")) == (401, "Bearer")
    assert await post([call("payroll"), call("ledger")]) == (401, "Bearer")
    assert await post([call("payroll"), call("whoami")]) == (200, None)
    assert await post(call("payroll"), "bob") == (200, None)
    assert (await post(call("ledger"), "bob"))[0] == 403


async def test_the_same_notification_twice_is_two_writes(served, till):
    for _ in range(2):
        body = notification("order", {"item": "tea"})
        answer = await served.request("POST", "/rpc", json=body, token="bob")
        assert (answer.status, answer.body) == (204, b"")
    assert till.orders == ["tea", "tea"]


async def test_a_notification_is_done_though_its_sender_leaves_at_once(served, till):
    async with line_to(served, authorization="Bearer bob") as line:
        await line.send(notification("order", {"item": "tea"}))
    await till.reached("ordered 1")


async def test_a_slow_call_holds_up_no_other_and_ends_with_its_socket(served, till):
    async with line_to(served) as line:
        await line.send(call("wait", {"name": "x"}, id=1))
        assert (await line.ask(call("add", {"a": 1}, id=2)))["id"] == 2
    await till.reached("x ended")


async def test_past_the_limits_a_call_is_refused_and_the_socket_goes_on(till):
    app = shop(till, limits=Limits(in_flight=2, message_bytes=1000))
    async with Rig(app) as rig, line_to(rig) as line:
        large = await line.ask(call("wait", {"name": "x" * 1000}, id=12345))
        assert (large["id"], large["error"]["data"]["error"]) == (12345, "invalid_input")
        await line.send(*(call("wait", {"name": "x"}, id) for id in range(9)))
        refused = [await line.receive() for _ in range(7)]
        assert {each["error"]["code"] for each in refused} == {503}
        till.events["x"].set()
        assert [(await line.receive())["result"] for _ in range(2)] == ["x", "x"]


async def test_a_client_that_never_reads_is_no_longer_read():
    taken, gone = [], asyncio.Event()

    async def receive():
        taken.append(1)
        await asyncio.sleep(0)
        if gone.is_set():
            return {"type": "websocket.disconnect"}
        return {"type": "websocket.receive", "text": json.dumps(call("whoami"))}

    async def send(event):
        if event["type"] == "websocket.send":
            await gone.wait()
            raise ConnectionResetError

    async with Rig(shop(limits=Limits(in_flight=5))) as rig:
        scope = {"type": "websocket", "path": "/rpc", "headers": []}
        serving = asyncio.create_task(routes(rig.build)(scope, receive, send))
        for _ in range(200):
            await asyncio.sleep(0)
        assert len(taken) == 1 + 2 * 5
        gone.set()
        await asyncio.wait_for(serving, 10)


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/rpc", {"origin": "https://elsewhere.test"}, 403),
        ("/rpc", {"origin": "null"}, 403),
        ("/rpc", {"host": "rebound.test"}, 421),
        ("/mcp", {}, 404),
    ],
)
async def test_a_socket_is_refused_before_it_opens(served, path, headers, status):
    with pytest.raises(SocketRefused) as refused:
        async with line_to(served, path, **headers):
            pass
    assert refused.value.response.status == status


async def test_a_posts_key_header_is_its_calls_key(served, till):
    async def post(message):
        headers = {"Idempotency-Key": "k"}
        return await served.request("POST", "/rpc", json=message, token="bob", headers=headers)

    order = call("order", {"item": "tea"})
    await post(order)
    again = await post(order | {"meta": {"token": "bob"}})
    assert again.json()["meta"] == {"replayed": True, "key": "k"}
    batch = await post([order, order])
    assert batch.status == 400 and "Give each" in batch.json()["error"]["message"]
    assert till.orders == ["tea"]


@pytest.mark.parametrize("member", ["idempotency_key", "token", "param"])
async def test_a_misplaced_member_is_refused_and_not_ignored(served, till, member):
    message = call("order", {"item": "tea"}) | {member: "x"}
    error = (await served.request("POST", "/rpc", json=message, token="bob")).json()["error"]
    assert (error["code"], till.orders) == (-32600, []) and repr(member) in error["message"]


async def test_half_an_emoji_ends_only_its_call_and_is_answered_under_its_id(ask):
    cut = {"jsonrpc": "2.0", "method": "add", "params": {"a": "\ud83d"}, "id": 7}
    alone, (beside, sound) = await ask(cut), await ask([cut, call("add", {"a": 2})])
    assert (alone["id"], alone["error"]["data"]["error"]) == (7, "invalid_input")
    assert (beside["id"], beside["error"]["data"]["error"]) == (7, "invalid_input")
    assert sound["result"] == 2
    assert (await ask({**cut, "id": "\ud83d"}))["id"] is None
