"""`toolrig record`: run the examples against the real upstreams, and keep what they answered."""

from contextlib import AsyncExitStack, closing
from pathlib import Path

import click

from toolrig.cli.reporting import Reporter, quiet, reported
from toolrig.common.loops import Portal
from toolrig.testing.config import load
from toolrig.testing.engine.setup import ProjectModules
from toolrig.testing.inspection.subjects import title_of
from toolrig.testing.recorder import UpstreamRecorder
from toolrig.testing.results import CannotRun, Result


@click.command("record")
@click.argument("path", type=click.Path(path_type=Path), default=".")
@click.option("--allow-writes", is_flag=True, help="Also run writes, on the real service.")
@reported
def command(path: Path, allow_writes: bool, reporter: Reporter) -> None:
    """Record the real upstreams, to use as fakes.

    Runs each example once, and saves each upstream's `recording` with no credential in it. PATH is
    a TOML file, or a folder with a toolrig.toml. Exits 0 if no example failed, 1 if one did, and
    2 if none was run.
    """
    config = load(path)
    reporter.follow(config)
    rerun = ["toolrig", "record", *([str(path)] if path != Path() else [])]
    rerun += ["--allow-writes"] if allow_writes else []

    async def record() -> list[Result]:
        async with AsyncExitStack() as stack:
            with reporter.progress("Starting"):
                await stack.enter_async_context(recorder.run)
            if not (checks := recorder.checks()):
                raise CannotRun("The file gives no examples to record.")
            return await reporter.run(checks, rerun=rerun)

    with ProjectModules(config).active(), quiet(), closing(Portal()) as portal:
        recorder = UpstreamRecorder(config, allow_writes=allow_writes)
        try:
            results = portal.run(record)
        finally:  # After Ctrl-C too: a write that was made should not have to be made again.
            saved = list(recorder.save())
    reporter.finish(
        results,
        title=f"toolrig record: {title_of(config)}",
        closing=saved or ["Nothing was recorded."],
        exit_code=0 if saved else 2,
    )
