"""A toolrig.toml as a pytest file, with one item for each check."""

import hashlib
import os
import warnings
from collections.abc import Callable, Coroutine, Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import pytest
from pydantic import TypeAdapter

from toolrig.common.loops import Portal
from toolrig.common.text import printable
from toolrig.testing.config import load
from toolrig.testing.details import plain_details
from toolrig.testing.engine.run import Run
from toolrig.testing.engine.runner import Check, Runner, Selection
from toolrig.testing.engine.setup import ProjectModules
from toolrig.testing.plan import plan
from toolrig.testing.reports.causes import MOST_TOOLS, causes, some
from toolrig.testing.results import CannotRun, Result, Status
from toolrig.testing.rule_names import given_levels, refuse_unknown_rules


@contextmanager
def turn(config: pytest.Config, run: Run) -> Iterator[None]:
    """Counts are differences, so one worker's write must not land inside another's case."""
    if not hasattr(config, "workerinput") or run.workers > 1:
        yield
        return
    import fcntl

    # Each worker's base folder is in one that the whole run shares.
    folder = config._tmp_path_factory.getbasetemp().parent  # type: ignore[attr-defined]
    name = hashlib.sha256(str(run.config.url or run.config.folder).encode()).hexdigest()
    with (folder / f"toolrig-{name[:16]}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


Value = TypeVar("Value")
RESULT = TypeAdapter(Result)


class CheckWarning(UserWarning):
    """A check whose status is `warned`."""


class ConfigFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        try:
            checks = self._plan()
        except CannotRun as error:
            raise self.CollectError(str(error)) from None
        for check in checks:
            yield CheckItem.from_parent(self, name=check.id, check=check)

    def run(self, check: Check) -> Result:
        return self._call(self._runner.run, check)

    def with_run(self, work: Callable[[Run], Coroutine[Any, Any, Value]]) -> Value:
        return self._call(work, self._run)

    def make_way(self) -> None:
        """FastMCP shares a running lifespan, so another test would not get one of its own."""
        if self._run.factory.holds_object:
            self._call(self._run.factory.let_go)

    def redact(self, text: str) -> str:
        return self._run.secrets.redact(text)

    def _plan(self) -> list[Check]:
        path = Path(os.path.relpath(self.path, self.config.invocation_params.dir))
        config = load(path)
        refuse_unknown_rules(config)
        rules = given_levels(self.config.getoption("toolrig_rule"))
        allow_writes = self.config.getoption("toolrig_allow_writes")
        self._run = Run(config, allow_writes=allow_writes)
        self._modules = ProjectModules(config)
        rerun = ["toolrig", "test", str(path), *(["--allow-writes"] if allow_writes else [])]
        self._runner = Runner(rerun, (), self._run.secrets, config, rules)
        # One loop for the file, on a thread of its own, whatever async plugin pytest has.
        self._portal = Portal()
        self.config.add_cleanup(self._portal.close)
        self._call(self._run.__aenter__)
        self.config.add_cleanup(lambda: self._call(self._run.__aexit__))
        self.config.pluginmanager.register(_MakingWay(self))
        if not self.config.pluginmanager.has_plugin(_Findings.name):
            self.config.pluginmanager.register(_Findings(), _Findings.name)
        # These checks can be listed only by running examples.
        cheap = Selection(["not fault: and not argument: and not answer:"])
        selection = cheap if self.config.option.collectonly else None
        return self._call(plan, self._run, selection, self.config.getoption("toolrig_gate"))

    def _call(
        self, function: Callable[..., Coroutine[Any, Any, Value]], *arguments: object
    ) -> Value:
        try:
            with self._modules.active(), turn(self.config, self._run):
                return self._portal.run(function, *arguments)
        except CannotRun as error:
            reason = printable(self.redact(str(error)))
        raise CannotRun(reason)


class _MakingWay:
    def __init__(self, file: ConfigFile) -> None:
        self._file = file

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Checks go first: a lifespan that ends may close for good what was opened at import."""
        items.sort(key=lambda item: not isinstance(item, CheckItem))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if not isinstance(item, CheckItem):
            self._file.make_way()


class _Findings:
    """Puts a failed check's result on pytest's report, which travels across xdist."""

    name = "toolrig-findings"

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, CheckItem) and item.result and report.failed:
            report.toolrig_failure = RESULT.dump_python(item.result, mode="json")  # type: ignore[attr-defined]
        return report


def summed_up(failures: Iterable[object]) -> Iterator[str]:
    """A line for each cause of the failures that `_Findings` put on reports."""
    for cause in causes(map(RESULT.validate_python, failures)):
        if cause.status is Status.FAILED:
            tools = ", ".join(some(cause.tools, MOST_TOOLS)) or cause.extent
            yield f"{cause.rule}: {cause.headline} ({tools})"


class CheckItem(pytest.Item):
    def __init__(self, *, check: Check, **options: Any) -> None:
        super().__init__(**options)
        self.check = check
        self.result: Result | None = None

    def runtest(self) -> None:
        assert isinstance(self.parent, ConfigFile)
        self.result = result = self.parent.run(self.check)
        if result.status is Status.FAILED:
            pytest.fail(plain_details(result), pytrace=False)
        if result.status is Status.KNOWN_FAILURE:
            pytest.xfail(str(result.facts["note"]))
        if result.status is Status.SKIPPED:
            raise pytest.skip.Exception(f"{result.message} {result.fix}", _use_item_location=True)
        if result.status is Status.WARNED:
            # Told, not raised: `-W error` must not give pytest another verdict than the command's.
            warning = CheckWarning(f"{result.id}: {plain_details(result)}")
            self.ihook.pytest_warning_recorded.call_historic(
                kwargs={
                    "warning_message": warnings.WarningMessage(
                        warning, CheckWarning, str(self.path), 0
                    ),
                    "when": "runtest",
                    "nodeid": self.nodeid,
                    "location": None,
                }
            )

    def add_report_section(self, when: str, key: str, content: str) -> None:
        """The server's own logs and prints may hold a token."""
        assert isinstance(self.parent, ConfigFile)
        super().add_report_section(when, key, self.parent.redact(content))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


_FLAGS = {
    "keyword": "-k",
    "markexpr": "-m",
    "deselect": "--deselect",
    "lf": "--lf",
    "stepwise": "--stepwise",
    "toolrig_requirements": "--toolrig-requirements",
}


def filter_of(config: pytest.Config) -> str | None:
    given = (flag for option, flag in _FLAGS.items() if config.getoption(option, None))
    return next(given, "a node id" if any("::" in each for each in config.args) else None)
