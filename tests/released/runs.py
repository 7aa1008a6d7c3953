"""The commands whose reports are kept, and a copy of the project to run them in."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tests.services import free_port, wait_until_ready

PROJECT = Path(__file__).parent / "project"
RUNS = {
    "test": "test --gate",
    "command": "test command.toml -k example",
    "asgi": "test asgi.toml -k example",
    "url": "test url.toml -k example",
    "contract": "contract",
    "contract-url": "contract url.toml",
    "select": "select",
    "e2e": "e2e",
    "snapshot": "check --snapshot snapshot.json -k change desk:build",
}


@contextmanager
def copy_of_project(folder):
    """Gives a function from a command to its report. The desk is served meanwhile, for url.toml."""
    shutil.copytree(PROJECT, folder, dirs_exist_ok=True)
    port, crm_port, file, log = free_port(), free_port(), folder / "url.toml", folder / "log"
    file.write_text(file.read_text().replace("18001", str(port)).replace("18002", str(crm_port)))
    env = os.environ | {
        "BOSS_TOKEN": "boss-token",
        "REAL_CRM_URL": f"http://127.0.0.1:{port}",
        "REAL_CRM_TOKEN": "crm-token",
    }

    def run(command, **more):
        report = folder / "report.json"
        report.unlink(missing_ok=True)
        name, *options = command.split()
        words = [sys.executable, "-m", "toolrig", name, "--json", report.name, *options]
        more |= {"TOOLRIG_TOKEN": "boss-token"} if name == "check" else {}
        ended = subprocess.run(words, cwd=folder, env=env | more, capture_output=True, text=True)
        assert ended.returncode in (0, 1) and report.exists(), ended.stdout + ended.stderr
        return json.loads(report.read_text("utf-8"))

    serve = [sys.executable, "-m", "uvicorn", "--factory", "desk:site", "--port", str(port)]
    its_env = env | {"CRM_URL": f"http://127.0.0.1:{crm_port}", "TOOLRIG_JOURNAL": "sqlite://"}
    with (
        log.open("w") as output,
        subprocess.Popen(serve, cwd=folder, env=its_env, stdout=output, stderr=output) as server,
    ):
        try:
            connect = partial(socket.create_connection, ("127.0.0.1", port))
            wait_until_ready(server, connect, OSError, log).close()
            yield run
        finally:
            server.terminate()
