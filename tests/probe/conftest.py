import json
import sys
from contextlib import chdir
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.engine.conftest import Outcome
from tests.seal.conftest import needs_seal as needs_seal
from toolrig.cli.main import main

TRACKER = [sys.executable, "-S", str(Path(__file__).with_name("tracker.py"))]
TOKEN = "trk_made-up-4471"


def toolrig(folder, command, *words):
    report = folder / "report.json"
    with chdir(folder):
        arguments = [command, "--json", str(report), *words]
        ran = CliRunner(env={"COLUMNS": "200"}).invoke(main, arguments, catch_exceptions=False)
    checks = json.loads(report.read_text("utf-8"))["checks"] if report.exists() else []
    return Outcome(ran.exit_code, ran.output, {check["id"]: check for check in checks})


def probe(folder, *options, tools=()):
    """The tracker, with only the tools whose names start so."""
    words = ["-e", f"TRACKER_TOKEN={TOKEN}", *options, "--", *TRACKER, *tools]
    return toolrig(folder, "probe", *words)


def blamed(outcome, *statuses):
    """Each tool, with each rule that it broke."""
    return {
        (check["tool"], check["facts"].get("rule"))
        for check in outcome.checks.values()
        if check["status"] in (statuses or ("failed", "warned")) and check["tool"]
    }


@pytest.fixture
def folder(tmp_path, needs_seal):
    return tmp_path
