import asyncio
import socket

import pytest

from tests.rig import shop
from tests.rig.shop import Quote, Refund, SendQuote, Services
from toolrig import App, Caller, Context, Forbidden, OutcomeUnknown, Unauthenticated, anyone, roles
from toolrig.client import ConnectionLost, TimedOut
from toolrig.testing import Rig


def test_a_token_meets_the_real_authentication_on_no_port(monkeypatch):
    monkeypatch.setattr(socket.socket, "listen", None)
    with Rig(shop.app) as rig:
        assert rig.client(token="ada-token").call("whoami") == "ada"
        wrong = rig.client(token="forged").attempt("whoami")
        short = rig.client(token="ada-token").attempt("audit")
        with pytest.raises(TypeError, match="only by its credential"):
            rig.client(caller=Caller("ada")).call("whoami")
    assert isinstance(wrong.error, Unauthenticated)
    assert (wrong.status, 'error="invalid_token"' in wrong.challenge) == (401, True)
    assert isinstance(short.error, Forbidden)
    assert (short.status, short.error.scopes) == (403, ["audit"])


def test_each_rig_has_its_own_services_and_journal(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLRIG_JOURNAL", f"sqlite:///{tmp_path}/real")
    for _ in range(2):
        with Rig(shop.app) as rig:
            reply = rig.client(token="ada-token").reply(SendQuote(account="1"), key="same")
            services = rig.services
            assert (len(services.quotes), services.open, reply.replayed) == (1, True, False)
        assert not services.open
    assert not list(tmp_path.iterdir())


def test_a_test_brings_its_own_services_and_verifier():
    mine = Services()
    with Rig(shop.app, services=mine, verify=lambda name: Caller(name, roles=["sales"])) as rig:
        rig.client(token="anybody").call(SendQuote(account="1"))
        assert rig.services is mine
    assert list(mine.quotes.values()) == [Quote(1, "1")]


def test_two_servers_share_one_build():
    with Rig(shop.app) as rig:
        with rig.second_server() as other:
            other.client(token="ada-token").call(SendQuote(account="1"), key="k")
        client = rig.client(token="ada-token")
        assert client.reply(SendQuote(account="1"), key="k").replayed
        assert client.call(SendQuote(account="2")) == Quote(2, "2")


def test_the_rig_approves_for_its_clients():
    with Rig(shop.app, approve=True) as rig:
        assert rig.client(token="bo-token").call(Refund()) == ["refunded"]
        assert not rig.client(token="bo-token", approve=False).reply(Refund()).ok


def test_reconcile_settles_an_unknown_write():
    with Rig(shop.app, services=Services(breaks_after_commit=True)) as rig:
        client = rig.client(token="ada-token")
        assert isinstance(client.attempt(SendQuote(account="1"), key="k"), OutcomeUnknown)
        assert len(rig.reconcile()) == 1
        assert not rig.reconcile()
        assert client.call(SendQuote(account="1"), key="k") == Quote(1, "1")


@pytest.mark.parametrize("via", ["mcp", "process"])
async def test_the_server_knows_when_a_reply_was_lost(via):
    async with Rig(shop.app, via=via) as rig:
        client = rig.client(token="ada-token")
        with pytest.raises(ConnectionLost) as lost:
            await client.call(SendQuote(account="1"), lose_reply=True)
        assert (await client.attempt(SendQuote(account="1"))).key == lost.value.key
        assert len(rig.services.quotes) == 1


def test_the_cause_of_an_internal_error_is_in_the_captured_log(caplog):
    with Rig(shop.app) as rig:
        error = rig.client().attempt("crash").error
    assert error.reference in caplog.text
    assert "the cause" in caplog.text


def test_raw_requests_reach_the_real_routes():
    with Rig(shop.app) as rig:
        client = rig.client()
        assert rig.request("GET", "/healthz").json() == {"status": "ok"}
        assert client.request("tools/list", headers={"origin": "https://a.example"}).status == 403
        assert client.send(b"{").rpc_error["code"] == -32700
        request = client.prepare("tools/call", {"name": "chart"})
        request.headers["Mcp-Name"] = "crash"
        assert client.send(request).rpc_error["code"] == -32020


async def test_stdio_in_memory_has_the_real_framing_and_a_caller_for_each_token():
    async with Rig(shop.app, via="stdio") as rig:
        ada, bo = rig.client(token="ada-token"), rig.client(token="bo-token")
        assert [await each.call("whoami") for each in (ada, bo)] == ["ada", "bo"]
        assert (await ada.send(b"{")).rpc_error["code"] == -32700
        assert await (await ada.process()).close_stdin() == 0


async def test_the_clock_ends_each_sleep_at_its_own_time():
    async with Rig(shop.app, deadline=20) as rig:
        call = asyncio.create_task(rig.client().call("wait", {"seconds": 1000, "times": 3}))
        await rig.clock.wait_for_sleep()
        await rig.clock.advance(2500)
        assert not call.done()
        await rig.clock.advance(500)
        assert [round(late, -2) for late in await call] == [1000, 2000, 3000]
        with pytest.raises(ValueError, match="only moves forward"):
            await rig.clock.advance(-1)


async def test_the_clock_brings_a_deadline():
    async with Rig(shop.app) as rig:
        call = asyncio.create_task(rig.client().attempt("wait", {"seconds": 5000}))
        await rig.clock.wait_for_sleep()
        await rig.clock.advance(6000)
        assert (await call).error.error == "unavailable"


@pytest.mark.parametrize("waits", [True, False])
async def test_a_write_whose_caller_left_is_waited_for_or_hurried_on_close(waits, monkeypatch):
    monkeypatch.setattr("toolrig.testing.rig.app._GRACE_SECONDS", 0.01)
    app, done = App("slow"), []

    @app.write(allow=anyone, deadline=3600)
    async def stall(ctx: Context) -> None:
        """Take a while."""
        await ctx.sleep(60 if waits else 5000)
        await asyncio.to_thread(done.append, True)

    async with asyncio.timeout(20), Rig(app) as rig:
        call = asyncio.create_task(rig.client().call("stall"))
        await rig.clock.wait_for_sleep()
        call.cancel()
        if waits:
            await rig.clock.advance(60)
            await rig.idle()
        assert bool(done) == waits


def test_a_blocking_test_moves_the_clock_and_real_time_passes_too():
    with Rig(shop.app) as rig:
        before = rig.clock.now()
        rig.clock.advance(86400)
        assert rig.clock.now() >= before + 86400
        assert len(rig.client().call("wait", {"seconds": 0})) == 1
        with pytest.raises(TimedOut):
            rig.client(deadline=0.01).call("wait", {"seconds": 1000})


async def test_a_rig_from_another_loop_is_refused_and_does_not_hang():
    async with Rig(shop.app) as rig:
        with pytest.raises(RuntimeError, match="another event loop"):
            await asyncio.to_thread(asyncio.run, rig.client().call("chart"))


def test_an_app_with_no_authentication_is_tested_in_process():
    app = App("local")

    @app.read(allow=roles("admin"))
    async def secret() -> int:
        """For admins."""
        return 7

    with Rig(app, via="process") as rig:
        assert rig.client(caller=Caller("a", roles=["admin"])).call("secret") == 7
        assert rig.client(caller=Caller("b")).tools() == []


def test_services_that_fail_to_start_raise_their_own_error():
    async def services():
        raise KeyError("DATABASE_URL")
        yield

    with pytest.raises(KeyError, match="DATABASE_URL"), Rig(App("a", services=services)):
        pass
