"""`toolrig check` on a stdio server: the whole command, in all five revisions."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.rows import Row
from benchmarks.timing import children_cpu

#: It starts in milliseconds, so that no server's start-up hides what the check costs.
SERVER = Path(__file__).parents[2] / "tests" / "inspection" / "plain_server.py"
ROUNDS = 3


def _tool(number: int) -> dict[str, object]:
    """As the SDKs list one. Its input is open, so it draws a warning."""
    properties = {
        "query": {"type": "string", "description": f"What to look for in shelf {number}."},
        "limit": {"type": "integer", "default": 20},
    }
    return {
        "name": f"search_{number}",
        "description": f"Search shelf {number}.",
        "inputSchema": {"type": "object", "properties": properties, "required": ["query"]},
        "annotations": {"readOnlyHint": True},
    }


def _milliseconds(listing: Path) -> float:
    """CPU time, the server's processes included."""
    server = [sys.executable, "-S", str(SERVER), "one_page"]
    started = children_cpu()
    subprocess.run(
        [sys.executable, "-m", "toolrig", "check", "--", *server],
        env={**os.environ, "TOOLS": str(listing)},
        capture_output=True,
        check=True,
    )
    return (children_cpu() - started) * 1000


def measure() -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        files = {count: Path(folder, f"{count}.json") for count in (5, 500, 2500, 5000)}
        for count, file in files.items():
            file.write_text(json.dumps([_tool(number) for number in range(count)]))
        rounds = [{n: _milliseconds(file) for n, file in files.items()} for _ in range(ROUNDS)]
    few, many, half, most = (min(each[count] for each in rounds) for count in files)
    yield Row("`toolrig check`, 500 tools: CPU", "ms", many, {"5 tools": few}, "over 0.5x")
    straight = few + (half - few) * (5000 - 5) / (2500 - 5)
    others = {"the line through 5 and 2,500": straight}
    yield Row("`toolrig check`, 5,000 tools: CPU", "ms", most, others, "about 1x")
