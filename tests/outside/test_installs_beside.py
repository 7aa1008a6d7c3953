"""toolrig goes into a server's own environment, changes no version there, and finds a fault."""

import shutil
import sys
from functools import partial

import pytest

from tests.outside.test_package import ROOT, must, run

FAULT = "fault:place_order:timeout_after_commit"
SDK_SERVER = '''
from mcp.server.fastmcp import FastMCP

server = FastMCP("old")

@server.tool(annotations={"readOnlyHint": True})
def greet(name: str) -> str:
    """Greet someone."""
    return f"Hello, {name}."
'''


@pytest.mark.parametrize(
    ("package", "brings_fastmcp"),
    [
        ("mcp-atlassian==0.23.1", True),
        ("mcp-server-qdrant==0.8.1", True),
        ("fastapi==0.128.0", False),
        ("google-adk==2.17.1", False),
    ],
)
def test_the_readmes_fault_is_found(package, brings_fastmcp, tmp_path):
    uv, venv = partial(must, sys.executable, "-m", "uv", "--quiet"), tmp_path / "venv"
    uv("venv", "--python", sys.executable, venv)
    uv("pip", "install", "--python", venv, package)
    (tmp_path / "theirs.txt").write_text(theirs := uv("pip", "freeze", "--python", venv))
    assert package in theirs
    uv("pip", "install", "--python", venv, "--constraints", tmp_path / "theirs.txt", ROOT)
    assert set(theirs.split()) < set(uv("pip", "freeze", "--python", venv).split())

    examples = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    toolrig, file = venv / "bin/toolrig", examples / "double_write/faulty.toml"
    if not brings_fastmcp:  # so the server is a command, with the FastMCP of our own environment
        command = [sys.executable, "-c", "import faulty_shop; faulty_shop.build().run()"]
        target = 'target = "faulty_shop:build"'
        file.write_text(file.read_text().replace(target, f"command = {command}"))
    ended = run(toolrig, "test", file, "-k", FAULT)
    assert ended.returncode == 1, ended.stdout + ended.stderr
    assert f"FAILED {FAULT}" in ended.stdout
    assert "orders moved by +2" in ended.stdout

    must(toolrig, "test", examples / "hello")  # an App is served there too
    if brings_fastmcp:  # and with it version 1 of the official SDK
        (tmp_path / "old.py").write_text(SDK_SERVER)
        (tmp_path / "toolrig.toml").write_text(
            'target = "old:server"\ntools.greet.examples = [{ name = "Ada" }]'
        )
        assert "1 passed" in must(toolrig, "test", tmp_path, "-k", "example")
