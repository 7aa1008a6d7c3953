"""The toolkit, against pydantic-ai's own FunctionToolset. CPU time of this process."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any

from pydantic_ai import Agent, FunctionToolset, ModelResponse, RunContext, TextPart, ToolCallPart
from pydantic_ai.messages import ToolReturnPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel
from pydantic_ai.toolsets import AbstractToolset
from pydantic_ai.usage import RunUsage

from benchmarks.rows import Row
from benchmarks.servers import on_toolrig, work
from benchmarks.timing import compared, cpu_of_async
from toolrig.runtime.pipeline import RunningApp
from toolrig.surfaces.toolkit import AsyncToolkit
from toolrig.surfaces.toolkit.pydantic_ai import ActionToolset

Turn = Callable[[], Awaitable[object]]

PEER = "pydantic-ai's FunctionToolset"
WORK = (
    ("a small call", "add", json.dumps({"a": 40000, "b": 2}), "40002"),
    ("1,000 rows", "rows", "{}", "Item 999"),
)


def measure() -> Iterator[Row]:
    with asyncio.Runner() as runner:
        running = on_toolrig.app.start()
        build = runner.run(running.__aenter__())

        def row(name: str, ours: Turn, theirs: Turn) -> Row:
            def timed(turn: Turn) -> Callable[[], float]:
                return lambda: runner.run(cpu_of_async(turn))

            return compared(name, timed(ours), {PEER: timed(theirs)})

        for size, *call in WORK:
            yield row(
                f"Toolkit, {size}, from the model's text to the reply's",
                _by_toolkit(build, *call),
                runner.run(_by_toolset(FunctionToolset(work.TOOLS), *call)),
            )
        for size, *call in WORK:
            yield row(
                f"A pydantic-ai agent's run with a scripted model, {size}",
                _by_agent(ActionToolset(build), *call),
                _by_agent(FunctionToolset(work.TOOLS), *call),
            )
        runner.run(running.__aexit__(None, None, None))


def _by_toolkit(build: RunningApp[Any], name: str, arguments: str, expected: str) -> Turn:
    kit = AsyncToolkit(build)
    call = {"id": "c", "type": "function", "function": {"name": name, "arguments": arguments}}

    async def turn() -> None:
        assert expected in (await kit.run(call)).messages[0]["content"]

    return turn


async def _by_toolset(toolset: AbstractToolset, name: str, arguments: str, expected: str) -> Turn:
    """The least that an agent does for a call: validate, run, and make the text."""
    context = RunContext(deps=None, model=TestModel(), usage=RunUsage())
    tool = (await toolset.get_tools(context))[name]

    async def turn() -> None:
        validated = tool.args_validator.validate_json(arguments)
        returned = await toolset.call_tool(name, validated, context, tool)
        assert expected in ToolReturnPart(name, returned, "c").model_response_str()

    return turn


def _by_agent(toolset: AbstractToolset, name: str, arguments: str, expected: str) -> Turn:
    async def script(messages: list[Any], info: object) -> ModelResponse:
        if len(messages) == 1:
            return ModelResponse([ToolCallPart(name, arguments)])
        assert expected in messages[-1].parts[0].model_response_str()
        return ModelResponse([TextPart("Done.")])

    return partial(Agent(FunctionModel(script), toolsets=[toolset]).run, "Go.")
