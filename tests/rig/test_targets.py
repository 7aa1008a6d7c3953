import logging
import os
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from fastapi import FastAPI
from fastmcp import FastMCP
from fastmcp.server.auth import StaticTokenVerifier
from fastmcp.server.dependencies import get_access_token
from mcp.server.lowlevel import Server
from mcp_types import ListToolsResult, Tool

from tests.client.test_stdio import scripted
from tests.rig import shop
from toolrig import Caller, Unauthenticated
from toolrig.client import ServerExited
from toolrig.testing import Command, Rig


def guarded_fastmcp():
    server = FastMCP("peer", auth=StaticTokenVerifier({"good": {"client_id": "ada"}}))

    @server.tool
    def whoami() -> str:
        return get_access_token().client_id

    @server.tool
    def crash() -> None:
        raise KeyError("the cause")

    return server


@pytest.mark.parametrize("revision", [None, "2025-11-25"])
def test_fastmcp_runs_its_real_authentication(revision):
    with Rig(guarded_fastmcp, revision=revision) as rig:
        assert (rig.kind, rig.client(token="good").call("whoami")) == ("fastmcp", "ada")
        refused = rig.client(token="forged").attempt("whoami")
        with pytest.raises(Unauthenticated):
            rig.client().tools()
    assert isinstance(refused.error, Unauthenticated)
    assert (refused.status, refused.challenge.split()[0]) == (401, "Bearer")


def test_fastmcp_takes_another_verifier_for_one_rig(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("fastmcp"), "propagate", True)  # as pytest 8 needs
    server = guarded_fastmcp()
    with Rig(server, verify={"mine": Caller("bo")}.get) as rig:
        assert rig.client(token="mine").call("whoami") == "bo"
        assert rig.client(token="good").attempt("whoami").status == 401
    with Rig(server) as rig:
        assert not rig.client(token="good").attempt("crash").ok
    assert "the cause" in caplog.text


def test_the_low_level_server_is_a_target():
    async def list_tools(*_):
        return ListToolsResult(tools=[Tool(name="only", input_schema={"type": "object"})])

    with Rig(Server("low", on_list_tools=list_tools)) as rig:
        assert (rig.kind, [tool.name for tool in rig.client().tools()]) == ("sdk", ["only"])


async def test_an_asgi_app_keeps_its_routes_and_lifespan_and_gets_a_throwaway_journal(
    tmp_path, monkeypatch
):
    tools, stages = shop.app.asgi(), []

    @asynccontextmanager
    async def lifespan(_):
        async with tools.lifespan():
            stages.append("up")
            yield
            stages.append("down")

    async def build():
        host = FastAPI(lifespan=lifespan)
        host.post("/double")(double)
        host.mount("/tools", tools)
        return host

    async def double(numbers: list[int]):
        return numbers * 2

    monkeypatch.setenv("TOOLRIG_JOURNAL", real := f"sqlite:///{tmp_path}/real")
    async with Rig(build, path="/tools/mcp") as rig:
        assert (await rig.request("POST", "/double", json=[1])).json() == [1, 1]
        assert (await rig.client(token="ada-token").call("send_quote", {"account": "1"}))["number"]
    assert (stages, os.environ["TOOLRIG_JOURNAL"]) == (["up", "down"], real)
    assert not list(tmp_path.iterdir())


async def test_rigs_that_overlap_leave_the_environment_as_it_was(monkeypatch):
    monkeypatch.delenv("TOOLRIG_JOURNAL", raising=False)
    first, second = [await Rig(FastAPI()).__aenter__() for _ in range(2)]
    await first.aclose()
    assert os.environ["TOOLRIG_JOURNAL"] == "sqlite://"
    await second.aclose()
    assert "TOOLRIG_JOURNAL" not in os.environ


def test_a_command_keeps_its_throwaway_journal_over_a_restart():
    with Rig(scripted()) as rig:
        client = rig.client()
        journal, pid = client.call("env", {"name": "TOOLRIG_JOURNAL"}), client.process().pid
        folder = Path(journal.removeprefix("sqlite:///")).parent
        assert rig.client().process().pid == pid
        rig.restart()
        assert client.call("env", {"name": "TOOLRIG_JOURNAL"}) == journal
        assert client.process().pid != pid
        assert folder.exists()
    assert not folder.exists()
    with Rig(Command(scripted(), env={"TOOLRIG_JOURNAL": "mine"})) as rig:
        assert rig.client().call("env", {"name": "TOOLRIG_JOURNAL"}) == "mine"


def test_a_commands_stderr_reaches_the_captured_log(caplog):
    with Rig(scripted()) as rig, pytest.raises(ServerExited, match="code 3"):
        rig.client(token="s3cret").call("die")
    assert "no database for [token]" in caplog.text


def test_a_target_can_be_named():
    with Rig("tests.rig.shop:app") as rig:
        assert rig.app is shop.app


@pytest.mark.parametrize(
    ("target", "options", "use", "complaint"),
    [
        (42, {}, None, "It got int"),
        (lambda: None, {}, None, "It got NoneType"),
        (shop.app, {"servces": 1}, None, "Did you mean 'services'"),
        (["server"], {"services": 1}, None, "services= cannot be given for a command"),
        (["server"], {}, lambda rig: rig.clock, "rig.clock needs a toolrig App"),
        (["server"], {}, lambda rig: rig.request("GET", "/"), "HTTP does not reach a command"),
        (shop.app, {}, lambda rig: rig.restart(), "Only a command"),
        (shop.app, {}, lambda rig: rig.client(via="proces"), "Did you mean 'process'"),
    ],
)
def test_mistakes_are_named(target, options, use, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint), Rig(target, **options) as rig:
        use(rig)


def test_a_rig_that_is_not_running_says_so():
    with pytest.raises(RuntimeError, match="Use it in `with`"):
        Rig(shop.app).client()
