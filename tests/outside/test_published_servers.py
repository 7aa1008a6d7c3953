"""`toolrig check` on four published servers: none fails, and these are all of their warnings."""

import json
import subprocess
import sys
from collections import Counter

import pytest

from tests.inspection.conftest import faults, inspected
from tests.outside.conftest import TOOLS

PYTHON_SDK = {"protocol:malformed": 1}
TYPESCRIPT_SDK = {"protocol:malformed": 1, "protocol:unknown-tool": 1}

#: Tools, revisions, and how many times each rule warns. No tool of theirs closes its input.
SERVERS = {
    "mcp-server-time": (2, 5, PYTHON_SDK),
    "mcp-server-git": (12, 5, {**PYTHON_SDK, "schema:retry": 3}),
    "mcp-server-filesystem": (14, 4, TYPESCRIPT_SDK),
    "mcp-server-sequential-thinking": (1, 4, TYPESCRIPT_SDK),
}


@pytest.mark.parametrize("name", SERVERS)
def test_the_findings(outside, tmp_path, name):
    tools, revisions, warnings = SERVERS[name]
    server = [outside(name), *([tmp_path] if name == "mcp-server-filesystem" else [])]
    command = [sys.executable, "-m", "toolrig", "check", "--json", "report.json", "--", *server]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert ran.returncode == 0, ran.stdout + ran.stderr

    report = json.loads((tmp_path / "report.json").read_text("utf-8"))
    found = Counter(
        each["facts"]["rule"] for each in report["checks"] if each["status"] != "passed"
    )
    assert (len(report["tools"]), len(report["revisions"])) == (tools, revisions)
    assert found == {"schema:closed": tools, **warnings}


HELLO = """
import { McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
serveStdio(() => {
  const server = new McpServer({ name: "hello", version: "1" });
  server.registerTool("hello", { description: "Greet." }, () => ({ content: [] }));
  return server;
});
"""


@pytest.mark.parametrize("patience", [0, 30], ids=["slow to start", "prompt"])
async def test_the_typescript_sdk_2_fails_nothing(outside, monkeypatch, patience):
    monkeypatch.setattr("toolrig.client.mcp.session.PROBE_SECONDS", patience)
    monkeypatch.chdir(TOOLS / "npm")
    results = await inspected([outside("node"), "--input-type=module", "-e", HELLO], timeout=30)

    assert "failed" not in faults(results).values()
    assert results["protocol:discovery"].status == results["protocol:handshake"].status == "passed"
