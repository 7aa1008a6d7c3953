import json
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.engine.conftest import Outcome
from toolrig.cli.main import main
from toolrig.testing import AsyncRig
from toolrig.testing.inspection.connection import CallerCredential, Server
from toolrig.testing.inspection.inspector import Scope, inspect
from toolrig.testing.results import Status

PLAIN = Path(__file__).with_name("plain_server.py")


def on_stdio(*faults):
    return [sys.executable, "-S", str(PLAIN), *faults]


async def inspected(target, token=None, timeout=10, **scope):
    """Results by their ids."""
    async with AsyncRig(target) as rig:
        found = await inspect(
            Server(rig, timeout), {"caller": CallerCredential(token)}, Scope(**scope)
        )
    return {each.id: each for each in found.results}


def faults(results):
    """The status of each result that failed or warned."""
    grave = (Status.FAILED, Status.WARNED)
    return {id: each.status for id, each in results.items() if each.status in grave}


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Runs `toolrig check` as a user would, in a folder of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(*arguments, tools=None, **env):
        report = tmp_path / "report.json"
        report.unlink(missing_ok=True)
        if tools is not None:
            (tmp_path / "tools.json").write_text(json.dumps(tools))
            env["TOOLS"] = str(tmp_path / "tools.json")
        ran = CliRunner(env={"COLUMNS": "200", **env}).invoke(
            main, ["check", "--json", str(report), *map(str, arguments)], catch_exceptions=False
        )
        checks = json.loads(report.read_text("utf-8"))["checks"] if report.exists() else []
        return Outcome(ran.exit_code, ran.output, {each["id"]: each for each in checks})

    return run
