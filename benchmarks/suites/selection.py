"""100 selection cases against a stand-in provider that takes 200 ms. Its answers are scripted."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.rows import Row
from tests.models.standins import MODELS, StandIn, calls
from toolrig.client import Tool
from toolrig.common.environment import environment
from toolrig.testing.models import SelectionCase, select

CASES = [
    SelectionCase(question=f"How many of product {number}?", expect="tool_0")
    for number in range(100)
]
SCHEMA = {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}
TOOLS = [
    Tool({"name": f"tool_{number}", "description": "Count a product.", "inputSchema": SCHEMA})
    for number in range(8)
]


def seconds(cases: list[SelectionCase], **options) -> float:
    started = time.perf_counter()
    select(TOOLS, cases, runs=1, **options).verify()
    return time.perf_counter() - started


def measure() -> Iterator[Row]:
    model = MODELS["openai-chat"]
    with (
        StandIn(calls("tool_0", sku="A1"), latency=0.2) as provider,
        environment(provider.env),
        tempfile.TemporaryDirectory() as folder,
    ):
        recording = Path(folder) / "selection.json"
        seconds(CASES[:1], model=model)  # loads the provider's library
        serial = seconds(CASES, model=model, concurrency=1)
        concurrent = seconds(CASES, model=model, recording=recording)
        provider.requests.clear()
        replayed = seconds(CASES, recording=recording)
    work = "100 selection cases, 200 ms each"
    yield Row(work, "s", concurrent, {"one at a time": serial}, target="8x")
    work = f"Their replay, with {len(provider.requests)} requests"
    yield Row(work, "s", replayed, {"asking again": concurrent}, target="no request")
