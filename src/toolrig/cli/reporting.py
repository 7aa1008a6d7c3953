"""How every command that runs checks reports: the terminal, files, and the exit code."""

import functools
import io
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import NoReturn, TextIO, TypeVar

import click
from pydantic import JsonValue
from rich import progress
from rich.console import Console, RenderableType
from rich.text import Text

from toolrig.common.text import did_you_mean, printable
from toolrig.testing.engine.runner import Check, Runner, Selection, in_order
from toolrig.testing.reports.report import (
    RunReport,
    ServerResults,
    as_json,
    as_junit,
    is_json_report,
    refuse_as_report,
    write_report,
)
from toolrig.testing.reports.terminal import print_report
from toolrig.testing.results import CannotRun, Result, any_failed, failed
from toolrig.testing.secrets import Secrets


@contextmanager
def ended_as_by_ctrl_c() -> Iterator[None]:
    """On SIGTERM or SIGHUP, Python would skip the clean-up that ends the servers."""
    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in {signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)}:  # Windows
                if signal.getsignal(number) == signal.SIG_DFL:  # nohup ignores one on purpose.
                    undo.callback(signal.signal, number, signal.signal(number, _interrupt))
        yield


def _interrupt(_: int, frame: FrameType | None) -> None:
    # A shell's background job ignores SIGINT, so raising that signal might do nothing.
    handler = signal.getsignal(signal.SIGINT)
    (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, frame)


Named = TypeVar("Named", Check, Result)
OUTPUT_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


def _console(stream: TextIO) -> Console:
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    return Console(file=stream, highlight=False)


@dataclass
class Reporter:
    selection: Selection = field(default_factory=Selection)
    json_file: Path | None = None
    junit_file: Path | None = None
    verbose: bool = False
    strict: bool = False
    html_file: Path | None = None
    markdown_file: Path | None = None
    secrets: Secrets = field(default_factory=Secrets)
    # Bound to the streams now, since what a target prints is diverted while it runs.
    console: Console = field(default_factory=lambda: _console(sys.stdout))
    errors: Console = field(default_factory=lambda: _console(sys.stderr))
    started: float = field(default_factory=time.perf_counter)
    _written: bool = field(default=False, init=False)

    async def run(
        self,
        checks: Iterable[Check],
        *,
        rerun: Sequence[str],
        after: Sequence[str] = (),
        workers: int = 1,
        known_failures: Mapping[str, str] | None = None,
    ) -> list[Result]:
        """Run the checks that `-k` selects, under a progress bar."""
        selected = self._selected(list(checks))
        runner = Runner(rerun, after, self.secrets, known_failures or {}, self.strict)
        with self.progress("Checking", len(selected)) as advance:

            async def run_one(check: Check) -> Result:
                result = await runner.run(check)
                advance()
                return result

            return await in_order(run_one, selected, workers)

    def settle(
        self,
        results: Iterable[Result],
        *,
        rerun: Sequence[str],
        after: Sequence[str] = (),
        known_failures: Mapping[str, str] | None = None,
    ) -> list[Result]:
        """As `run`, for results that are in hand already."""
        runner = Runner(rerun, after, self.secrets, known_failures or {}, self.strict)
        return [runner.settle(result) for result in self._selected(list(results))]

    @contextmanager
    def progress(self, label: str, total: int | None = None) -> Iterator[Callable[[], None]]:
        """A bar on stderr, if that is a terminal. Call what it yields after each step."""
        counts = [progress.MofNCompleteColumn()] if total else []
        with progress.Progress(
            label,
            progress.BarColumn(),
            *counts,
            progress.TimeElapsedColumn(),
            console=self.errors,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self.errors.is_terminal,
        ) as bar:
            yield functools.partial(bar.advance, bar.add_task(label, total=total))

    def finish(
        self,
        results: Sequence[Result],
        *,
        title: str,
        sections: Iterable[RenderableType] = (),
        extra: Mapping[str, JsonValue] | None = None,
        callers: Sequence[str] = (),
    ) -> NoReturn:
        """Print, write the files, and exit: 1 if a check failed, else 0."""
        title = self.secrets.clean(title)
        self.console.print(Text(title, "bold"), end="\n\n", soft_wrap=True)
        seconds = time.perf_counter() - self.started
        print_report(
            self.console, results, sections=sections, seconds=seconds, verbose=self.verbose
        )
        self._write(title, ServerResults(results, callers=callers), extra or {})
        raise click.exceptions.Exit(1 if any_failed(results) else 0)

    def give_up(self, reason: str) -> NoReturn:
        reason = printable(self.secrets.redact(reason))
        self.errors.print(Text.assemble(("Cannot run: ", "bold red"), reason), soft_wrap=True)
        # An earlier run's report must not pass for this one's.
        result = failed("It could not run.", evidence=reason.splitlines()).named("run")
        # In `check --json mcp.json`, which names no target, that file is no report.
        if self.json_file and not is_json_report(self.json_file):
            self.json_file = None
        with suppress(CannotRun):
            self._write("toolrig", ServerResults([result]), {})
        raise click.exceptions.Exit(2)

    def _write(self, title: str, part: ServerResults, extra: Mapping[str, JsonValue]) -> None:
        """Only once: what stops a run after it has reported does not replace the report."""
        if self._written:
            return
        self._written = True
        if self.json_file:
            write_report(self.json_file, as_json(part.results, self.secrets.clean_fields(extra)))
        if self.junit_file:
            write_report(self.junit_file, as_junit(part.results, title))
        report = RunReport(
            title, [part], time.perf_counter() - self.started, self.selection.filters
        )
        if self.html_file or self.markdown_file:
            from toolrig.testing.reports.pages import write_pages

            write_pages(report, self.html_file, self.markdown_file)

    def _selected(self, candidates: Sequence[Named]) -> list[Named]:
        selected = [
            each
            for each in candidates
            if self.selection.matches(each.id)
            or (isinstance(each, Check) and each.stands_for_others)
        ]
        if self.selection.filters and not selected:
            asked = " or ".join(self.selection.expressions)
            ids = [each.id for each in candidates]
            words = ids if ":" in asked else {word for id in ids for word in id.split(":")}
            raise CannotRun(f"No check matches -k {asked!r}.{did_you_mean(asked, words)}")
        return selected


def reported(command: Callable[..., None]) -> Callable[..., None]:
    """Give a click command the shared options, as its `reporter` argument."""

    @click.option(
        "-k",
        "keywords",
        multiple=True,
        metavar="WORDS",
        help="Only checks whose id matches. Takes and, or, not.",
    )
    @click.option("--json", "json_file", type=OUTPUT_FILE, help="Write the results as JSON.")
    @click.option("--junit", "junit_file", type=OUTPUT_FILE, help="Write the results as JUnit XML.")
    @click.option("--html", type=OUTPUT_FILE, help="Write a report, as one HTML file.")
    @click.option("--markdown", type=OUTPUT_FILE, help="Write a summary for a pull request.")
    @click.option("--strict", is_flag=True, help="Count warnings as failures.")
    @click.option("-v", "--verbose", is_flag=True, help="List every check, with all its evidence.")
    @functools.wraps(command)
    def with_reporter(
        *,
        keywords: Sequence[str],
        json_file: Path | None,
        junit_file: Path | None,
        html: Path | None,
        markdown: Path | None,
        strict: bool,
        verbose: bool,
        **options: object,
    ) -> None:
        reporter = Reporter(
            Selection(keywords), json_file, junit_file, verbose, strict, html, markdown
        )
        try:
            for file in filter(None, (json_file, junit_file, html, markdown)):
                refuse_as_report(file)
            with ended_as_by_ctrl_c():
                command(reporter=reporter, **options)
        except CannotRun as error:
            reporter.give_up(str(error))

    return with_reporter
