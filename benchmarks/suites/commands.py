"""A command's sweep of two reads and two writes, against a release that starts it for each case.

TOOLRIG_RELEASED names that release's `toolrig`. Unless it is set, one is installed under .tools/.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.rows import Row

ROOT = Path(__file__).parents[2]
RELEASE = "c9a7d3b"
NOTION = ROOT / ".tools/npm/node_modules/@notionhq/notion-mcp-server/bin/cli.mjs"
PAGE = "00000000-0000-4000-8000-000000000001"
SHARED = """
sandboxed = true
upstreams.api = { app = "desk:fake", env = "BASE_URL" }
"""
OWN = f"""
command = [{json.dumps(sys.executable)}, "desk.py"]
effects.tickets = {{ upstream = "api", get = "/tickets", path = "results" }}
effects.notes = {{ upstream = "api", get = "/notes", path = "results" }}
tools.list_tickets.examples = [{{}}]
tools.list_notes.examples = [{{}}]
""" + "".join(
    f'tools.add_to_{kind} = {{ key = "key", examples = [{{ text = "a" }}, {{ text = "b" }}], '
    f"effects = {{ {kind} = 1 }} }}\n"
    for kind in ("tickets", "notes")
)
PUBLISHED = f"""
command = ["node", {json.dumps(str(NOTION))}]
env.NOTION_TOKEN = "ntn_made_up"
deadline = 3
effects.pages = {{ upstream = "api", get = "/v1/pages", path = "results" }}
effects.comments = {{ upstream = "api", get = "/v1/comments", path = "results" }}
tools.API-get-self.examples = [{{}}]
tools.API-retrieve-a-page.examples = [{{ page_id = "{PAGE}" }}]
tools.API-post-page.examples = [{{ parent.page_id = "{PAGE}", properties = {{}} }}]
tools.API-post-page.effects.pages = 1
tools.API-create-a-comment.examples = [{{ parent.page_id = "{PAGE}", rich_text = [] }}]
tools.API-create-a-comment.effects.comments = 1
"""


class Sweep(NamedTuple):
    wall: float
    cpu: float
    #: By check, its status and the rule that it broke.
    verdicts: dict[str, tuple[str, str | None]]


def measure() -> Iterator[Row]:
    yield from compared("on the official SDK", OWN)
    if NOTION.exists():
        yield from compared("published, on Node", PUBLISHED)


def compared(server: str, file: str) -> Iterator[Row]:
    ours = sweep([sys.executable, "-m", "toolrig"], file)
    theirs = sweep([_released()], file)
    # Rules have been added since, so what differs is shown, for a person to judge.
    for id, verdict in theirs.verdicts.items():
        if ours.verdicts.get(id) != verdict:
            print(f"{id}: {verdict} is now {ours.verdicts.get(id)}", file=sys.stderr)
    work = f"A command's sweep, {server}, {len(ours.verdicts)} checks"
    other = f"a process for each case, {len(theirs.verdicts)} checks"
    yield Row(work, "s", ours.wall, {other: theirs.wall}, "10x")
    yield Row("The same: CPU, the server's included", "s", ours.cpu, {other: theirs.cpu})


def sweep(toolrig: list[str], file: str) -> Sweep:
    with TemporaryDirectory() as folder:
        shutil.copy(ROOT / "benchmarks/servers/desk.py", folder)
        Path(folder, "toolrig.toml").write_text(SHARED + file)
        path = os.pathsep.join([str(ROOT / ".tools/node/bin"), os.environ["PATH"]])
        command = [*toolrig, "test", "-k", "retry or fault", "--json", "out.json"]
        wall, cpu = time.perf_counter(), _cpu()
        ran = subprocess.run(
            command, cwd=folder, env={**os.environ, "PATH": path}, capture_output=True, check=False
        )
        wall, cpu = time.perf_counter() - wall, _cpu() - cpu
        assert ran.returncode in (0, 1), ran.stderr.decode()
        checks = json.loads(Path(folder, "out.json").read_text())["checks"]
    return Sweep(wall, cpu, {it["id"]: (it["status"], it["facts"].get("rule")) for it in checks})


def _cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _released() -> str:
    if given := os.environ.get("TOOLRIG_RELEASED"):
        return given
    home = ROOT / ".tools/released"
    if not (home / "bin/toolrig").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        source = f"git+{ROOT.as_uri()}@{RELEASE}"
        subprocess.run([home / "bin/pip", "install", "--quiet", source], check=True)
    return str(home / "bin/toolrig")
