"""`toolrig test`: run the checks that a toolrig.toml describes."""

from contextlib import AsyncExitStack, closing
from pathlib import Path

import click

from toolrig.cli.reporting import Reporter, quiet, reported
from toolrig.common.loops import Portal
from toolrig.testing.config import load
from toolrig.testing.engine import known_failures
from toolrig.testing.engine.run import Run
from toolrig.testing.engine.setup import ProjectModules
from toolrig.testing.inspection.subjects import title_of
from toolrig.testing.plan import plan
from toolrig.testing.results import Result


@click.command("test")
@click.argument("path", type=click.Path(path_type=Path), default=".")
@click.option("--gate", is_flag=True, help="Also fail unless what passed covers every tool.")
@click.option("--allow-writes", is_flag=True, help="Run writes, though the file is not sandboxed.")
@click.option("--workers", type=click.IntRange(1), help="Cases at a time, for a command.")
@click.option("--fuzz", is_flag=True, help="Also send generated input, valid and invalid.")
@click.option("--seed", type=int, default=0, help="The seed for --fuzz.")
@click.option("--accept", is_flag=True, help="List what fails today under [known_failures].")
@reported
def command(
    path: Path,
    gate: bool,
    allow_writes: bool,
    workers: int | None,
    fuzz: bool,
    seed: int,
    accept: bool,
    reporter: Reporter,
) -> None:
    """Test a tool server against its description.

    PATH is a TOML file, or a folder with a toolrig.toml. Exits 0 if no check failed, 1 if one
    did, and 2 if the tests could not run.
    """
    config = load(path)
    reporter.follow(config)
    rerun = ["toolrig", "test"]
    rerun += [str(path)] if path != Path() else []
    rerun += ["--allow-writes"] if allow_writes else []
    rerun += ["--fuzz", "--seed", str(seed)] if fuzz else []

    ending: list[str] = []

    async def run_checks() -> list[Result]:
        run = Run(
            config,
            allow_writes=allow_writes,
            workers=workers,
            fuzz_seed=seed if fuzz else None,
        )
        async with AsyncExitStack() as stack:
            stack.callback(lambda: ending.extend(run.factory.strays_at_stop))
            with reporter.progress("Starting"):
                await stack.enter_async_context(run)
                checks = await plan(run, reporter.selection, gate)
            results = await reporter.run(checks, rerun=rerun, workers=run.workers)
            if gate:
                from toolrig.testing.coverage.judgement import judge_checks

                results += await judge_checks(
                    run, results, reporter.selection, [*rerun, *reporter.options]
                )
            return results

    with ProjectModules(config).active(), quiet(), closing(Portal()) as portal:
        # Unlike `asyncio.run`, this outlives a `sys.exit()` in one of the target's handlers.
        results = portal.run(run_checks)
    if accept:
        accepted = known_failures.accept(config.source.file, results)
        results, count = accepted.results, len(accepted.added)
        ending += [f"Removed from [known_failures]: {entry}" for entry in accepted.removed]
        ending += [f"Added {count} known failure{'s' * (count != 1)} to {config.source.file}."]
    reporter.finish(results, title=f"toolrig test: {title_of(config)}", closing=ending)
