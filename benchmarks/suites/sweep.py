"""The sweep: what a fault costs in memory and on loopback, and how it grows with the tools."""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks.rows import Row
from toolrig.cli.reporting import quiet
from toolrig.common.addresses import own_traffic
from toolrig.testing.config import load
from toolrig.testing.engine.run import Run
from toolrig.testing.engine.runner import Runner, Selection
from toolrig.testing.engine.setup import ProjectModules
from toolrig.testing.families.fault import run_fault
from toolrig.testing.families.scenario import baseline
from toolrig.testing.plan import plan
from toolrig.testing.results import Status

ATLAS = Path(__file__).parents[2] / "examples" / "atlas"
SERVER = """
import httpx2
from toolrig import App, Context, anyone

async def connect():
    async with httpx2.AsyncClient(base_url="http://ledger.test", verify=False) as http:
        yield http

app = App("many", services=connect)
for number in range({tools} // 2):
    @app.read(allow=anyone, name=f"read_{{number}}")
    async def read(ctx: Context) -> list[dict]:
        "List the rows."
        return (await ctx.services.get("/rows")).raise_for_status().json()

    @app.write(allow=anyone, name=f"write_{{number}}")
    async def write(n: int, ctx: Context) -> dict:
        "Add a row."
        return (await ctx.services.post("/rows", json={{"n": n}})).raise_for_status().json()
"""
HEAD = """
target = "server:app"
sandboxed = true
upstreams.ledger = { app = "tests.sandbox.ledger:ledger", url = "http://ledger.test" }
effects.rows = { upstream = "ledger", get = "/rows" }
"""
TOOLS = """
tools.read_{0}.examples = [{{}}]
tools.write_{0} = {{ examples = [{{ n = 1 }}, {{ n = 2 }}], effects = {{ rows = 1 }} }}
"""


def measure() -> Iterator[Row]:
    for tool, fault in (("send_quote", "timeout_after_commit"), ("check_inventory", "timeout")):
        in_memory = _case_on_atlas(tool, fault, loopback=False, repeats=60)
        loopback = {
            "loopback, 0.3 s time-out": _case_on_atlas(tool, fault, loopback=True, repeats=5)
        }
        yield Row(f"One fault case on Atlas: {fault} in {tool}", "ms", in_memory, loopback, "20x")
    _sweep_per_tool(2)  # Imports.
    few = {"among 8 tools": _sweep_per_tool(8)}
    yield Row("The whole sweep of one tool among 80", "ms", _sweep_per_tool(80), few, "level")


def _case_on_atlas(tool: str, fault: str, *, loopback: bool, repeats: int) -> float:
    """From a new fake and a new build to the verdict, with the retry and the counts. The best."""

    async def cases() -> list[float]:
        async with Run(description) as run:
            clean = await baseline(run, run.tools[tool])
            last_request = (await clean.sites())[-1]
            assert clean.first.requests[0].in_memory is not loopback
            times = []
            for _ in range(repeats + 1):
                started = time.perf_counter()
                verdict = await run_fault(clean, last_request, fault, "main")
                times.append(time.perf_counter() - started)
                assert verdict.status is Status.PASSED, verdict
            return times[1:]

    description = load(ATLAS)
    with (
        patch.dict(os.environ, CRM_TIMEOUT="0.3"),
        ProjectModules(description).active(),
        own_traffic() if loopback else nullcontext(),
        quiet(),
    ):
        return min(asyncio.run(cases())) * 1000


def _sweep_per_tool(tools: int) -> float:
    async def sweep() -> float:
        started = time.perf_counter()
        async with Run(description) as run:
            checks = await plan(run, Selection(["retry: or fault:"]))
            results = [await Runner().run(check) for check in checks]
        assert len(results) > tools * 10 and {each.status for each in results} == {Status.PASSED}
        return (time.perf_counter() - started) / tools * 1000

    with TemporaryDirectory() as folder:
        Path(folder, "server.py").write_text(SERVER.format(tools=tools))
        Path(folder, "toolrig.toml").write_text(
            HEAD + "".join(map(TOOLS.format, range(tools // 2)))
        )
        description = load(folder)
        with ProjectModules(description).active(), quiet():
            return asyncio.run(sweep())
