"""Fixtures that yield a client, under each way of running tests."""

import subprocess
import sys
import threading
from importlib import import_module

import pytest

from tests.rig import shop
from tests.rig.test_targets import guarded_fastmcp
from toolrig.testing import Rig

SERVERS = """
import anyio, pytest
from contextlib import asynccontextmanager
from fastmcp import FastMCP
from toolrig import App, anyone
from toolrig.testing import Rig

closed = []

@asynccontextmanager
async def lifespan(*_):
    async with anyio.create_task_group() as group:  # must be left by the task that entered it
        group.start_soon(anyio.sleep_forever)
        try:
            yield {}
        finally:
            closed.append(True)
            group.cancel_scope.cancel()

async def ping() -> str:
    "Answer."
    return "pong"

def ours():
    app = App("ours", services=lifespan)
    app.read(allow=anyone)(ping)
    return app

def theirs():
    return FastMCP("theirs", lifespan=lifespan, tools=[ping])
"""
ASYNC_TESTS = """
@{fixture}(params=[ours, theirs])
async def client(request):
    async with Rig(request.param) as rig:
        yield rig.client()

@pytest.fixture
def anyio_backend():
    return "asyncio"

@pytest.mark.{mark}
async def test_call(client):
    assert await client.call("ping") == "pong"
"""
BLOCKING_TESTS = """
from toolrig.testing.plugin.hooks import rig

@pytest.fixture(params=[ours, theirs])
def client(request, rig):
    return rig(request.param).client()

def test_call(client):
    assert client.call("ping") == "pong"
"""
RUNNERS = {
    "pytest-asyncio": (
        ["-p", "pytest_asyncio.plugin", "-o", "asyncio_default_fixture_loop_scope=function"],
        "import pytest_asyncio"
        + ASYNC_TESTS.format(fixture="pytest_asyncio.fixture", mark="asyncio"),
    ),
    "anyio": (
        ["-p", "anyio.pytest_plugin"],
        ASYNC_TESTS.format(fixture="pytest.fixture", mark="anyio"),
    ),
    "neither": ([], BLOCKING_TESTS),
}


@pytest.fixture(scope="module", autouse=True)
def loaded():
    """pytester unloads whatever it sees loaded, which compiled libraries do not survive."""
    import_module("toolrig.client.url")
    for target, token in ((shop.app, None), (guarded_fastmcp, "good")):
        with Rig(target) as rig:
            rig.client(token=token).attempt("whoami")


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_fixture_that_yields_a_client_is_torn_down_cleanly(runner, pytester, monkeypatch):
    arguments, tests = RUNNERS[runner]
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makepyfile(f"{SERVERS}\n{tests}\ndef test_after():\n    assert closed == [True, True]")
    before = set(threading.enumerate())
    result = pytester.runpytest_inprocess(*arguments, "-W", "error", "--assert=plain")
    result.assert_outcomes(passed=3)
    assert not [each for each in set(threading.enumerate()) - before if each.name == "toolrig"]


def test_a_failing_test_shows_no_token(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("REAL_TOKEN", "s3cret")
    pytester.makepyfile("""
        import os, socket, sys, pytest
        from toolrig import App, Client
        from toolrig.testing import Rig

        @pytest.fixture(params=["app", "url", "command"])
        def target(request):
            with socket.socket() as closed:
                closed.bind(("127.0.0.1", 0))
                url = f"http://127.0.0.1:{closed.getsockname()[1]}"
                command = [sys.executable, "-S", "-c", ""]
                yield {"app": App("empty"), "url": url, "command": command}[request.param]

        def test_call(target):
            with Rig(target) as rig:
                rig.client().call("nothing", token=os.environ["REAL_TOKEN"])
    """)
    result = pytester.runpytest_inprocess("--tb=long")
    result.assert_outcomes(failed=3)
    assert "s3cret" not in result.stdout.str()


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, toolrig.testing; print({'asyncio', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
