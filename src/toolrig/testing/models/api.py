"""Selection and end to end, for handwritten tests. Each blocking function works in any test."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypedDict, TypeVar, Unpack

from toolrig.client import AsyncClient, Client, NoAnswer, Reply, Tool
from toolrig.common.loops import Portal
from toolrig.testing import observations
from toolrig.testing.config import load
from toolrig.testing.config.cases import Earlier as Earlier
from toolrig.testing.config.cases import EndToEndCase as EndToEndCase
from toolrig.testing.config.cases import FaultEntry as FaultEntry
from toolrig.testing.config.cases import InterpretationCase as InterpretationCase
from toolrig.testing.config.cases import LoopLimits as LoopLimits
from toolrig.testing.config.cases import (
    ModelSettings,
)
from toolrig.testing.config.cases import SelectionCase as SelectionCase
from toolrig.testing.config.source import Source
from toolrig.testing.config.tables import ANONYMOUS
from toolrig.testing.details import plain_details
from toolrig.testing.effects import CHANGED, EffectDiff
from toolrig.testing.engine.run import Run
from toolrig.testing.engine.runner import Runner, in_order
from toolrig.testing.engine.setup import ProjectModules
from toolrig.testing.models import grading as scores
from toolrig.testing.models.case_setup import View, cast
from toolrig.testing.models.layers import END_TO_END, SELECTION, Layer
from toolrig.testing.models.loop import Conversation, result_of, run_loop
from toolrig.testing.models.model import Json, Prompt, ToolCall, ToolResult, history
from toolrig.testing.models.recording import Choice, ModelLike, open_model, recording_beside
from toolrig.testing.models.selection import selection_checks
from toolrig.testing.results import Result, Status
from toolrig.testing.sandbox import Sandbox
from toolrig.testing.secrets import Secrets

Scores = TypeVar("Scores")
Value = TypeVar("Value")

_IN_PYTHON = Source(Path("The cases"), "")


class ModelOptions(TypedDict, total=False):
    """As `Choice`."""

    model: ModelLike
    recording: Path | str | None
    replay: str | None
    only_stale: bool
    concurrency: int
    budget: int


class Talk(ModelOptions, total=False):
    system: str
    earlier: Sequence[Earlier]
    limits: LoopLimits
    #: Its effects are counted.
    sandbox: Sandbox


@dataclass(frozen=True)
class Report(Generic[Scores]):
    """The results and scores of a model's cases."""

    #: Who answered. A script says that it is one.
    label: str
    scores: Scores
    results: Sequence[Result]
    tokens: int

    @property
    def confusion(self) -> dict[str, dict[str, int]]:
        return scores.confusion(self.results)

    def verify(self) -> None:
        """Raise AssertionError unless every case ran, and a majority of its runs were right."""
        __tracebackhide__ = True
        bad = [each for each in self.results if each.status in (Status.FAILED, Status.SKIPPED)]
        if bad:
            told = [f"{each.id}: {plain_details(each)}" for each in bad]
            raise AssertionError("\n\n".join([f"With {self.label}:", *told]))


def select(
    target: Path | str | Sequence[Tool],
    cases: Sequence[SelectionCase] | None = None,
    *,
    runs: int | None = None,
    **options: Unpack[ModelOptions],
) -> Report[scores.SelectionScores]:
    """Ask the cases over a client's `tools()`, or over the target of a toolrig.toml."""
    if isinstance(target, Path | str):
        tables = {} if cases is None else {"selection": list(cases)}
        return _described(SELECTION, target, tables, runs, Choice(**options))
    parts, mistakes = cast("selection", cases or (), {ANONYMOUS: View.of(target)})
    _IN_PYTHON.refuse(mistakes if parts else [((), "There are none.")])
    settings, choice = ModelSettings(runs=runs) if runs else ModelSettings(), Choice(**options)

    async def work() -> Report[scores.SelectionScores]:
        runner = Runner()
        async with open_model(choice, {}, runner.secrets) as model:
            checks = selection_checks(parts, model, settings)
            results = await in_order(runner.run, checks, choice.concurrency)
        observations.tell(observations.Graded([tool.name for tool in target], results))
        return Report(model.label, scores.selection_scores(results), results, model.tokens)

    return _blocking(work)


def end_to_end(
    path: Path | str,
    cases: Sequence[EndToEndCase | InterpretationCase] | None = None,
    *,
    runs: int | None = None,
    **options: Unpack[ModelOptions],
) -> Report[scores.EndToEndScores]:
    """Play these cases, or the file's own, on the target and upstreams of a toolrig.toml."""
    kinds = {"interpretation": InterpretationCase, "end_to_end": EndToEndCase}
    tables = {
        family: [case for case in cases if isinstance(case, kind)]
        for family, kind in kinds.items()
        if cases is not None
    }
    return _described(END_TO_END, path, tables, runs, Choice(**options))


def converse(client: Client, question: str, **options: Unpack[Talk]) -> Conversation:
    """Let a model use the client's tools until it answers the question, or reaches a limit."""
    attempt = partial(asyncio.to_thread, partial(client.reply, key=False))
    return _blocking(partial(_converse, client.tools(), attempt, question, options))


async def converse_async(
    client: AsyncClient, question: str, **options: Unpack[Talk]
) -> Conversation:
    """As `converse`."""
    attempt = partial(client.reply, key=False)
    return await _converse(await client.tools(), attempt, question, options)


async def _converse(
    tools: Sequence[Tool],
    attempt: Callable[[str, Json], Awaitable[Reply]],
    question: str,
    options: Talk,
) -> Conversation:
    async def execute(call: ToolCall, arguments: Json) -> ToolResult:
        try:
            return result_of(call, await attempt(call.name, arguments))
        except NoAnswer as silence:
            return result_of(call, silence)

    async def read_effects() -> Json:
        return await asyncio.to_thread(sandbox.effects) if sandbox else {}

    sandbox, limits = options.pop("sandbox", None), options.pop("limits", LoopLimits())
    earlier = history(options.pop("earlier", ()))
    prompt = Prompt(question, tools, options.pop("system", None), earlier)
    before = await read_effects()
    async with open_model(Choice(**options), {}, Secrets()) as model:  # type: ignore[misc]
        conversation = await run_loop(model, prompt, execute, limits)
    moved = EffectDiff(before, await read_effects())
    effects = {name: moved.by(name) or (CHANGED if moved.changed(name) else 0) for name in before}
    return replace(conversation, effects=effects)


def _described(
    layer: Layer, path: Path | str, tables: dict[str, Any], runs: int | None, choice: Choice
) -> Report[Any]:
    config = load(path)
    source = _IN_PYTHON if tables else config.source
    if tables:
        _IN_PYTHON.refuse([] if any(tables.values()) else [((), "There are none.")])
        # The file's known failures are for its own cases, whose ids these may share.
        config = config.model_copy(update={**tables, "known_failures": {}})
    config = layer.prepared(config, runs)
    # The recording beside the file is for the file's own cases.
    default = None if tables else recording_beside(config, layer.name)
    file = choice.recording or default
    choice = replace(choice, recording=file and Path(file).absolute())

    async def work() -> Report[Any]:
        run = Run(config)
        async with open_model(choice, config.model.settings, run.secrets) as model, run:
            runner = Runner(secrets=run.secrets, config=config)
            checks = await layer.checks(run, model, source)
            workers = run.workers if layer.executes else choice.concurrency
            results = await in_order(runner.run, checks, workers)
        observations.tell(observations.Graded(config.folder, results))
        return Report(model.label, layer.scores(results), results, model.tokens)

    with ProjectModules(config).active():
        return _blocking(work)


def _blocking(work: Callable[[], Coroutine[Any, Any, Value]]) -> Value:
    with closing(Portal()) as portal:
        return portal.run(work)
