"""The test engine: what its pytest plugin costs when unused, and how a run grows with the tools."""

import asyncio
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.rows import Row
from benchmarks.timing import children_cpu
from toolrig.testing.config import load
from toolrig.testing.engine.run import Run
from toolrig.testing.engine.runner import Runner, Selection
from toolrig.testing.engine.setup import ProjectModules
from toolrig.testing.plan import plan
from toolrig.testing.results import Status

SERVER = """
from toolrig import App, Caller, bearer, roles

app = App("many", auth=bearer(lambda token: Caller(token, roles=[token])))
for number in range({tools}):
    @app.read(allow=roles("staff"), name=f"double_{{number}}")
    def double(n: int) -> int:
        "Double a number."
        return 2 * n
"""
HEAD = """
target = "server:app"
surfaces = ["mcp"]
callers = { staff.token = "staff", guest.token = "guest" }
"""
TOOL = 'tools.double_{} = {{ allow = ["staff"], deny = ["guest"], examples = [{{ n = 2 }}] }}\n'


def measure() -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        Path(folder, "test_one.py").write_text("def test_one():\n    assert 1 + 1 == 2\n")
        plugin = ["-p", "toolrig.testing.plugin"]
        pairs = [(_pytest_cpu(folder, *plugin), _pytest_cpu(folder)) for _ in range(40)]
    loaded, bare = map(statistics.median, zip(*pairs, strict=True))
    work = "pytest on one test, with the plugin unused: CPU"
    yield Row(work, "ms", loaded, {"no plugin": bare}, "within 5%")
    _cpu_per_check(2)  # Imports.
    work = "toolrig test, a permission check among 200 tools: CPU"
    yield Row(work, "ms", _cpu_per_check(200), {"among 20 tools": _cpu_per_check(20)}, "level")


def _pytest_cpu(folder: str, *options: str) -> float:
    before = children_cpu()
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", *options]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return (children_cpu() - before) * 1000


def _cpu_per_check(tools: int) -> float:
    async def run_checks() -> float:
        async with Run(description) as run:
            started = time.process_time()
            checks = await plan(run, Selection(["permission:"]))
            results = [await Runner().run(check) for check in checks]
            assert [each.status for each in results] == [Status.PASSED] * 3 * tools
            return (time.process_time() - started) / len(results) * 1000

    with TemporaryDirectory() as folder:
        Path(folder, "server.py").write_text(SERVER.format(tools=tools))
        Path(folder, "toolrig.toml").write_text(HEAD + "".join(map(TOOL.format, range(tools))))
        description = load(folder)
        with ProjectModules(description).active():
            return asyncio.run(run_checks())
