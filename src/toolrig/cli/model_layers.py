"""What `toolrig select` and `toolrig e2e` share: their options, and one way to run and report."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from toolrig.cli.reporting import Reporter, quiet, reported
from toolrig.testing.config import load
from toolrig.testing.engine.run import Run
from toolrig.testing.engine.setup import ProjectModules
from toolrig.testing.models.grading import confusion
from toolrig.testing.models.layers import Layer
from toolrig.testing.models.model import Model
from toolrig.testing.models.recording import (
    BUDGET,
    CONCURRENCY,
    Choice,
    Recorder,
    open_model,
    recording_beside,
)
from toolrig.testing.results import CannotRun, Result, Status

COUNT = click.IntRange(1)
FILE = click.Path(dir_okay=False, path_type=Path)
OPTIONS: list[Callable[[Any], Any]] = [
    click.argument("path", type=click.Path(path_type=Path), default="."),
    click.option("--model", metavar="NAME", help="Ask and record it, as in anthropic:NAME."),
    click.option("--only-stale", is_flag=True, help="Ask only what the recording cannot answer."),
    click.option("--replay", metavar="NAME", help="Whose answers to replay. [default: the last]"),
    click.option("--recording", type=FILE, help="[default: a file beside the TOML file]"),
    click.option("--runs", type=COUNT, help="Times to ask each case. [default: the file's, or 3]"),
    click.option(
        "--concurrency",
        type=COUNT,
        default=CONCURRENCY,
        show_default=True,
        help="Requests at once.",
    ),
    click.option(
        "--budget", type=COUNT, default=BUDGET, show_default=True, help="Stop at this many tokens."
    ),
    reported,
]


def model_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(OPTIONS):
        command = option(command)
    return command


def run_layer(
    layer: Layer,
    *,
    path: Path,
    reporter: Reporter,
    runs: int | None,
    recording: Path | None,
    allow_writes: bool = False,
    **chosen: Any,
) -> None:
    if chosen["model"] and chosen["replay"]:
        raise click.UsageError("Give --model or --replay, not both.")
    if chosen["only_stale"] and not chosen["model"]:
        raise click.UsageError("--only-stale needs --model.")
    config = layer.prepared(load(path), runs)
    reporter.follow(config)
    file = recording.absolute() if recording else recording_beside(config, layer.name)
    choice = Choice(recording=file, **chosen)
    title = f"toolrig {click.get_current_context().info_name}"
    rerun = [*title.split(), *([str(path)] if path != Path() else [])]
    again = {"model": choice.model, "replay": choice.replay, "recording": recording, "runs": runs}
    rerun += [word for name, value in again.items() if value for word in (f"--{name}", str(value))]
    rerun += ["--allow-writes"] if allow_writes else []

    async def run_checks() -> tuple[list[Result], Model]:
        run = Run(config, allow_writes=allow_writes)
        reporter.secrets = run.secrets
        async with AsyncExitStack() as stack:
            with reporter.progress("Starting"):
                opening = open_model(choice, config.model.settings, run.secrets)
                model = await stack.enter_async_context(opening)
                await stack.enter_async_context(run)
                checks = await layer.checks(run, model, config.source)
            results = await reporter.run(
                checks,
                rerun=rerun,
                workers=run.workers if layer.executes else choice.concurrency,
            )
            # A file that was named may hold other cases' answers too.
            whole = not (reporter.selection.filters or runs or recording)
            if isinstance(model, Recorder) and whole and all("runs" in r.facts for r in results):
                model.recording.forget_unused(model.name)
        return results, model

    with ProjectModules(config).active(), quiet():
        results, model = asyncio.run(run_checks())
    scores, matrix = layer.scores(results), confusion(results)
    requests = f"{model.requests:,} request{'s' * (model.requests != 1)}"
    spent = f"Spent {requests}, {'about ' * model.estimated}{model.tokens:,} tokens."
    extra: dict[str, Any] = {**model.facts, "requests": model.requests, "tokens": model.tokens}
    extra |= {"tokens_estimated": model.estimated}
    extra |= {"scores": asdict(scores), **({} if layer.executes else {"confusion": matrix})}
    try:
        reporter.finish(results, title=f"{title}: {model.label}", closing=[spent], extra=extra)
    except click.exceptions.Exit:
        if missed := sum("could_not_run" in each.facts for each in results):
            kept = " The answers so far are kept, so --only-stale goes on from here."
            told = f"{missed} of {len(results)} cases got no answer.{kept * file.exists()}"
            raise CannotRun(told) from None
        if all(each.status is Status.SKIPPED for each in results):
            raise CannotRun("Every case was skipped, so nothing was checked.") from None
        raise
