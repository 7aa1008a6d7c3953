"""`toolrig contract`: hold the fakes and the real dependencies to the same list of requests."""

import asyncio
from pathlib import Path

import click

from toolrig.cli.reporting import Reporter, quiet, reported
from toolrig.testing.config import load
from toolrig.testing.engine.setup import ProjectModules
from toolrig.testing.families.contract import Side, contract_checks
from toolrig.testing.results import CannotRun, Status


@click.command("contract")
@click.argument("path", type=click.Path(path_type=Path), default=".")
@click.option(
    "--on",
    "side",
    type=click.Choice(["fake", "real"]),
    help="Only this side. By default both, the real one where its variables are set.",
)
@reported
def command(path: Path, side: Side | None, reporter: Reporter) -> None:
    """Check upstreams against their contracts.

    PATH is a TOML file, or a folder with a toolrig.toml. Exits 0 if no case failed, 1 if one
    did, and 2 if none could run.
    """
    config = load(path, needs_tokens=False)
    reporter.follow(config)
    checks = list(contract_checks(config, side))
    if not checks:
        raise CannotRun(
            "The file has no contract cases. Add [[upstreams.NAME.contract]] or a recording."
        )
    rerun = ["toolrig", "contract", *([str(path)] if path != Path() else [])]
    with ProjectModules(config).active(), quiet():
        results = asyncio.run(reporter.run(checks, rerun=rerun))
    if all(result.status is Status.SKIPPED for result in results):
        raise CannotRun(f"No case could run. {results[0].message}")
    reporter.finish(results, title=f"toolrig contract: {', '.join(config.upstreams)}")
