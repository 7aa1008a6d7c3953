"""Objects of FastMCP 2 and of the official SDK's version 1, in their own environment."""

import shutil
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.outside.test_package import ROOT, must


@pytest.mark.parametrize(
    "pins", ["fastmcp==2.12.5 mcp==1.16.0 pydantic<2.12", "fastmcp==2.14.7 mcp==1.30.0"]
)
def test_they_work_in_a_rig_and_in_the_commands(pins, tmp_path):
    uv, venv = partial(must, sys.executable, "-m", "uv", "--quiet"), tmp_path / "venv"
    uv("venv", "--python", sys.executable, venv)
    uv("pip", "install", "--python", venv, *pins.split(), ROOT)
    must(venv / "bin/python", shutil.copy(Path(__file__).with_name("older_servers.py"), tmp_path))

    for level in ("high", "low"):
        (tmp_path / "toolrig.toml").write_text(
            f'target = "older_servers:{level}"\nsandboxed = true\n'
            'tools.greet.examples = [{ name = "Ada" }]'
        )
        assert "example:greet:1" in must(venv / "bin/toolrig", "test", "-v", cwd=tmp_path)
