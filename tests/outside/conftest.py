"""Programs from outside the project, which `.ci/outside` installs under .tools/."""

import os
import shutil
import socket
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from subprocess import Popen

import pytest

from tests.services import free_port, wait_until_ready

TOOLS = Path(__file__).parents[2] / ".tools"
FOLDERS = [
    TOOLS / "node/bin",
    TOOLS / "npm/node_modules/.bin",
    TOOLS / "python/bin",
    TOOLS / "go/bin",
]


@pytest.fixture
def outside(monkeypatch):
    """A function from a program's name to its path. Node 22 is first on PATH meanwhile."""
    if not (TOOLS / "installed").exists():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("Run .ci/outside first.")
    monkeypatch.setenv("PATH", str(FOLDERS[0]), prepend=os.pathsep)
    search = os.pathsep.join([*map(str, FOLDERS), os.environ["PATH"]])

    def path_of(program):
        return shutil.which(program, path=search) or pytest.fail(f"{program} is not installed.")

    return path_of


@pytest.fixture
def served(tmp_path):
    """A function that starts a Python module with `--port`, and gives its MCP URL."""
    with ExitStack() as stack:

        def serve(*arguments, cwd=TOOLS.parent):
            port, log = free_port(), tmp_path / "server.log"
            output = stack.enter_context(log.open("w"))
            command = [sys.executable, "-m", *arguments, "--port", str(port)]
            process = stack.enter_context(Popen(command, cwd=cwd, stdout=output, stderr=output))
            stack.callback(process.terminate)
            connect = partial(socket.create_connection, ("127.0.0.1", port))
            wait_until_ready(process, connect, OSError, log).close()
            return f"http://127.0.0.1:{port}/mcp"

        yield serve
