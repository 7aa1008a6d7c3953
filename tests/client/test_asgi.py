import asyncio
from contextlib import asynccontextmanager

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from toolrig.client import ConnectionLost
from toolrig.client.asgi import AsgiServer, LifespanFailed


def app_of(endpoint, lifespan=None):
    return Starlette(routes=[Route("/{rest:path}", endpoint, methods=["POST"])], lifespan=lifespan)


async def test_a_request_arrives_as_it_would_over_a_socket():
    @asynccontextmanager
    async def lifespan(_):
        yield {"tenant": "acme"}
        stopped.append(True)

    async def echo(request):
        seen = [request.url.hostname, request.path_params["rest"], request.query_params["q"]]
        response = JSONResponse([*seen, await request.json(), request.state.tenant])
        response.raw_headers += [(b"vary", b"a"), (b"Vary", b"b")]
        return response

    stopped = []
    async with AsgiServer(app_of(echo, lifespan)) as server:
        response = await server.request("POST", "https://crm.example/a%20b?q=1", body=b"[2]")
    assert response.json() == ["crm.example", "a b", "1", [2], "acme"]
    assert response.headers["vary"] == "a, b"
    assert stopped


@pytest.mark.parametrize("step", ["startup", "shutdown"])
async def test_a_failed_lifespan_raises_with_its_cause(step):
    @asynccontextmanager
    async def lifespan(_):
        if step == "shutdown":
            yield
        raise KeyError("DATABASE_URL")

    with pytest.raises(LifespanFailed, match=f"{step} failed: KeyError") as caught:
        async with AsgiServer(Starlette(lifespan=lifespan)):
            pass
    assert isinstance(caught.value.__cause__, KeyError)


@pytest.mark.parametrize("failure", [ValueError("boom"), SystemExit("boom")])
async def test_an_app_with_no_lifespan_that_raises_gives_500_and_a_log(failure, caplog):
    async def app(scope, receive, send):
        raise failure

    async with AsgiServer(app) as server:
        assert (await server.request("GET", "/")).status == 500
    assert "boom" in caplog.text


async def test_an_app_that_reads_before_it_looks_at_the_scope_has_no_lifespan():
    async def app(scope, receive, send):
        await receive()
        await JSONResponse(scope["path"])(scope, receive, send)

    async with AsgiServer(app) as server:
        assert (await server.request("GET", "/a")).json() == "/a"


async def test_a_client_that_leaves_does_not_stop_the_app():
    async def slow(request):
        await request.body()
        began.set()
        seen.append((await request.receive())["type"])
        return JSONResponse(None)

    began, seen = asyncio.Event(), []
    async with AsgiServer(app_of(slow)) as server:
        call = asyncio.create_task(server.request("POST", "/"))
        await began.wait()
        call.cancel()
        await server.idle()
    assert seen == ["http.disconnect"]


async def test_a_body_that_breaks_off_is_a_lost_connection():
    async def parts():
        yield b"half"
        raise ValueError

    async with AsgiServer(app_of(lambda _: StreamingResponse(parts()))) as server:
        with pytest.raises(ConnectionLost):
            await server.request("POST", "/")
