"""The official TypeScript clients call our servers, on both transports and in both eras."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.outside import every_result
from tests.outside.conftest import TOOLS

ATLAS = TOOLS.parent / "examples" / "atlas"


@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_it_lists_reads_writes_and_is_refused(outside, served, tmp_path, transport, revision):
    node = outside("node")
    # Node looks for a script's packages beside it.
    script = shutil.copy(Path(__file__).with_name("call_atlas.mjs"), tmp_path)
    (tmp_path / "node_modules").symlink_to(TOOLS / "npm" / "node_modules")
    on_stdio = [sys.executable, "-m", "atlas", "--stdio"]
    target = on_stdio if transport == "stdio" else [served("atlas", cwd=ATLAS)]

    command = [node, script, revision, "senior-sales-token", *target]
    ran = subprocess.run(command, cwd=ATLAS, capture_output=True, text=True, timeout=120)
    assert ran.returncode == 0, ran.stderr
    seen = json.loads(ran.stdout)

    assert seen["revision"] == revision
    assert "send_quote" in seen["tools"]
    assert "set_reorder_level" not in seen["tools"]
    assert "SKU-4411" in json.dumps(seen["stock"]["structuredContent"])
    assert seen["again"]["structuredContent"] == seen["quote"]["structuredContent"]
    assert seen["again"]["_meta"]["toolrig/replayed"] is True
    assert seen["refused"]["isError"] is True
    assert json.loads(seen["refused"]["content"][0]["text"])["error"] == "invalid_input"
    assert seen["hidden"] == -32602


@pytest.mark.parametrize(
    ("major", "revision"), [("1", "2025-11-25"), ("2", "2025-11-25"), ("2", "2026-07-28")]
)
def test_it_accepts_results_of_every_type(outside, served, tmp_path, major, revision):
    node, calls = outside("node"), 5
    script = shutil.copy(Path(__file__).with_name("call_every_tool.mjs"), tmp_path)
    (tmp_path / "node_modules").symlink_to(TOOLS / "npm" / "node_modules")
    url = served("toolrig", "serve", f"{every_result.__name__}:app")

    command = [node, script, major, revision, str(calls), url]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (ran.returncode, ran.stderr) == (0, "")
    accepted = calls * len(every_result.app.actions)
    assert json.loads(ran.stdout) == {"accepted": accepted, "refused": {}}
