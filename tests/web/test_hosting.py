"""Choosing surfaces, CORS, and living inside another app."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from fastapi import FastAPI, Response
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.routing import Mount
from starlette.testclient import TestClient

from tests.web.shop import Order, shop
from toolrig import DefinitionError, NotFound
from toolrig.surfaces import exchange
from toolrig.surfaces.asgi import routes
from toolrig.testing import Rig

VIAS = ["mcp", "http", "rpc", "websocket"]
PAGE = {"Origin": "https://app.example.test"}


async def test_each_surface_exposes_its_own_list():
    asgi = shop().asgi(mcp=["add"], http=iter(["whoami", "add"]), rpc=["whoami"])
    async with Rig(asgi) as rig:
        listed = [[tool.name for tool in await rig.client(via=via).tools()] for via in VIAS]
        assert listed == [["add"], ["add", "whoami"], ["whoami"], ["whoami"]]
        for via in VIAS:
            error = await rig.client(via=via, token="ada").attempt(Order(item="tea"))
            assert error == NotFound("Unknown tool: order")


@pytest.mark.parametrize(
    ("option", "gone"),
    [
        ("mcp", {"/mcp"}),
        ("rpc", {"/rpc"}),
        ("http", {"/api/add", "/openapi.json", "/docs"}),
        ("docs", {"/docs"}),
    ],
)
async def test_a_surface_can_be_turned_off(option, gone):
    paths = ["/mcp", "/rpc", "/api/add", "/openapi.json", "/docs", "/healthz"]
    async with Rig(shop().asgi(**{option: False})) as rig:
        assert {path for path in paths if (await rig.request("GET", path)).status == 404} == gone
        assert (await rig.client(via="websocket").attempt("whoami")).ok == (option != "rpc")


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"http": ["ad"]}, "Did you mean 'add'"),
        ({"http": "add"}, "list of action names"),
        ({"rpc": None}, "list of action names"),
        ({"allowed_origin": []}, "allowed_origins"),
    ],
)
def test_a_mistake_is_told_before_anything_is_served(options, says):
    with pytest.raises(DefinitionError, match=says):
        shop().asgi(**options)


@pytest.mark.parametrize("path", ["/mcp", "/rpc", "/api/payroll", "/openapi.json"])
async def test_an_allowed_origin_may_read_every_answer_and_no_other_gets_in(path):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "mcp-name"}
    async with Rig(shop().asgi(allowed_origins=["https://*.example.test"])) as rig:
        preflight = await rig.request("OPTIONS", path, headers=PAGE | asking)
        assert preflight.headers["access-control-allow-origin"] == PAGE["Origin"]
        assert preflight.headers["access-control-allow-headers"] == "mcp-name"
        assert "access-control-allow-credentials" not in preflight.headers
        refusal = await rig.request("POST", path, json={}, headers=PAGE, token="forged")
        assert refusal.headers["access-control-allow-origin"] == PAGE["Origin"]
        assert "WWW-Authenticate" in refusal.headers["access-control-expose-headers"]
        other = {"Origin": "https://app.example.test.elsewhere.test"}
        for method, headers in (("OPTIONS", other | asking), ("POST", other)):
            refusal = await rig.request(method, path, json={}, headers=headers)
            assert refusal.status in (400, 403)
            assert "access-control-allow-origin" not in refusal.headers


def with_tenant(app):
    async def middleware(scope, receive, send):
        if scope["type"] != "lifespan":
            scope.setdefault("state", {})["tenant"] = dict(scope["headers"])[b"x-tenant"].decode()
        await app(scope, receive, send)

    return middleware


@pytest.mark.parametrize("via", VIAS)
async def test_mounted_in_starlette_a_handler_reads_what_middleware_left(via):
    tools = shop().asgi()
    parent = Starlette(
        routes=[Mount("/v1/{region}", tools)],
        middleware=[Middleware(with_tenant)],
        lifespan=tools.lifespan,
    )
    async with Rig(parent, path="/v1/eu/mcp") as rig:
        for tenant in ("acme", "globex"):
            client = rig.client(via=via, token="bob", headers={"x-tenant": tenant})
            assert await client.call("whoami") == ["bob", tenant]


@pytest.mark.parametrize("at", ["/tools", ""])
async def test_mounted_in_fastapi_beside_its_routes_and_middleware(till, at):
    tools = shop(till).asgi()
    parent = FastAPI(lifespan=tools.lifespan, openapi_url=None)
    parent.get("/own")(lambda: "the host's")
    parent.mount(at, tools)

    @parent.middleware("http")
    async def add_tenant(request, call_next):
        request.state.tenant = "acme"
        return await call_next(request)

    async with Rig(parent, path=f"{at}/mcp") as rig:
        assert (await rig.request("GET", "/own")).json() == "the host's"
        document = (await rig.request("GET", f"{at}/openapi.json")).json()
        assert document["servers"] == [{"url": at or "/"}]
        for via in VIAS[:3]:
            client = rig.client(via=via, token="bob")
            assert await client.call("whoami") == ["bob", "acme"]
            await client.call(Order(item="tea"))
    assert till.orders == ["tea"] * 3


@pytest.mark.parametrize("options", [{}, {"websocket": True}, {"websocket": False}])
async def test_a_socket_does_not_pass_by_the_parents_check_unless_that_is_chosen(options):
    tools = shop().asgi(**options)
    parent = FastAPI(lifespan=tools.lifespan)
    parent.mount("/tools", tools)

    @parent.middleware("http")
    async def staff_only(request, call_next):
        return Response(status_code=401)

    async with Rig(parent, path="/tools/mcp") as rig:
        replies = {via: await rig.client(via=via).attempt("add", {"a": 1}) for via in VIAS}
    let_in = [via for via, reply in replies.items() if reply.ok]
    assert let_in == (["websocket"] if options.get("websocket") else [])
    assert options or "websocket=True" in replies["websocket"].error.message


@pytest.mark.filterwarnings("ignore:The `root_path` parameter is deprecated")
async def test_behind_a_proxy_that_takes_off_a_prefix():
    tools = shop().asgi()
    parent = FastAPI(lifespan=tools.lifespan, root_path="/edge")
    parent.mount("/tools", tools)
    async with Rig(parent) as rig:
        for path in ("/tools/openapi.json", "/edge/tools/openapi.json"):
            assert (await rig.request("GET", path)).json()["servers"] == [{"url": "/edge/tools"}]


def test_with_no_lifespan_from_its_parent_it_starts_once_on_the_first_request():
    story = []

    @asynccontextmanager
    async def services():
        story.append("started")
        yield
        story.append("stopped")

    with TestClient(Starlette(routes=[Mount("/t", shop(services=services).asgi())])) as client:
        with client.websocket_connect("/t/rpc") as socket:
            socket.send_json({"jsonrpc": "2.0", "id": 1, "method": "add", "params": {"a": 1}})
            assert socket.receive_json()["result"] == 1
        assert client.post("/t/api/add", json={"a": 2}).json() == 2
    assert story == ["started", "stopped"]


def behind_middleware(tools, layers):
    async def pass_on(request, call_next):
        return await call_next(request)

    parent = FastAPI()
    parent.mount("/t", tools)
    for _ in range(layers):
        parent.middleware("http")(pass_on)
    return parent


async def order_until(left, parent, item):
    """As a web server calls an app, for a client that goes once `left` is set."""
    body = [{"type": "http.request", "body": b'{"item": "%b"}' % item.encode()}]

    async def receive():
        if body:
            return body.pop()
        await left.wait()
        return {"type": "http.disconnect"}

    headers = [(b"content-type", b"application/json"), (b"authorization", b"Bearer bob")]
    scope = {"type": "http", "method": "POST", "path": "/t/api/order", "headers": headers}
    await parent(scope | {"query_string": b""}, receive, asyncio.Queue().put)


@pytest.mark.parametrize("layers", [0, 1, 8])
async def test_middleware_does_not_hide_that_a_quick_writes_caller_left(
    served, till, monkeypatch, layers
):
    monkeypatch.setattr(exchange, "_NOTICE_AFTER", 60)
    await order_until(
        till.events["ordered 1"], behind_middleware(routes(served.build), layers), "tea"
    )
    again = await served.client(token="bob").attempt("order", {"item": "tea"})
    assert till.orders == ["tea"] and again.error.error == "duplicate_write"


def test_with_no_lifespan_a_request_outlasts_its_write_as_shutdown_waits_only_for_that(
    till, monkeypatch
):
    monkeypatch.setenv("TOOLRIG_JOURNAL", "sqlite://")
    tools = shop(till).asgi()

    async def let_go_once_the_caller_has_left(scope, receive, send):
        async def sending(event):
            asyncio.get_running_loop().call_later(0.05, till.events["slow"].set)
            await send(event)

        await tools(scope, receive, sending)

    async def main():
        parent = behind_middleware(let_go_once_the_caller_has_left, 1)
        await order_until(till.events["slow began"], parent, "slow")
        assert till.orders == ["slow"]

    asyncio.run(main())
