"""The report of one pytest run. Results travel on pytest's reports, and so across xdist."""

import shlex
import time
from collections import defaultdict
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from toolrig.testing.engine.run import Run
from toolrig.testing.plugin.items import RESULT, CheckItem, ConfigFile, filter_of
from toolrig.testing.plugin.manifest_session import ManifestSession
from toolrig.testing.reports.pages import write_pages
from toolrig.testing.reports.report import RunReport, ServerResults
from toolrig.testing.results import CannotRun, Result, Status, any_failed, failed
from toolrig.testing.secrets import Secrets

_ON_REPORTS = "toolrig_report"
#: The part for everything that no toolrig.toml made.
_TESTS = ""


class ReportSession:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._started = config, time.perf_counter()
        self._secrets = Secrets()
        self._callers: dict[str, list[str]] = {}
        self._order: dict[str, int] = {}
        #: By the node id of a toolrig.toml, then of the item, with its place in the collection.
        self._results: dict[str, dict[str, tuple[int, Result]]] = defaultdict(dict)
        self._notes: list[str] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, ConfigFile) and report.passed:
            config = collector.with_run(_itself).config
            self._secrets.add(*config.secrets())
            self._callers[collector.nodeid] = list(map(self._secrets.clean, config.caller_names))
        return report

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            verdict = failed("It could not be collected. pytest's output says why.")
            result = self._secrets.clean_result(verdict.named(f"test:{report.nodeid}"))
            self._results[_TESTS][report.nodeid] = (-1, result)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._order[item.nodeid] = len(self._order)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "call" or not report.passed:
            part, result = _TESTS, None
            if isinstance(item, CheckItem) and item.parent and report.when == "call":
                part, result = item.parent.nodeid, item.result
            result = result or self._secrets.clean_result(_of_a_test(report, call))
            as_json = RESULT.dump_python(result, mode="json")
            place = self._order.get(item.nodeid, 0)
            setattr(report, _ON_REPORTS, [part, self._callers.get(part, []), place, as_json])
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if sent := getattr(report, _ON_REPORTS, None):
            part, self._callers[sent[0]], place, result = sent
            self._results[part][report.nodeid] = (place, RESULT.validate_python(result))
        elif report.failed:
            crashed = failed("Its worker crashed.").named(f"test:{report.nodeid.partition('[')[0]}")
            self._results[_TESTS][report.nodeid] = (-1, crashed)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if hasattr(self._config, "workerinput") or self._config.getoption("collectonly"):
            return
        try:
            files = self._file("html"), self._file("markdown")
            write_pages(self._report(session), *files)
            self._notes += [f"toolrig wrote {file}" for file in files if file]
        except CannotRun as error:
            self._notes.append(str(error))
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for note in self._notes:
            terminalreporter.line(note)

    def _file(self, form: str) -> Path | None:
        given = self._config.getoption(f"toolrig_{form}")
        return self._config.invocation_params.dir / given if given else None

    def _report(self, session: pytest.Session) -> RunReport:
        found: dict[str, list[Result]] = defaultdict(list)
        for name in sorted(self._results, key=lambda name: (name == _TESTS, name)):
            ordered = sorted(self._results[name].values(), key=lambda each: each[0])
            found[name] = [result for _, result in ordered]
        gate: Any = self._config.pluginmanager.get_plugin("toolrig-gate")
        for name, results in gate.results.items() if gate else ():
            found[name] += results
        manifest: Any = self._config.pluginmanager.get_plugin(ManifestSession.name)
        coverage = manifest.coverage if manifest else None
        if coverage and self._config.getoption("toolrig_requirements_gate"):
            found[_TESTS] += _requirements_gate(list(coverage.gaps()))
        if session.exitstatus and not any(map(any_failed, found.values())):
            ending = f"pytest ended with exit code {session.exitstatus:d}. Its output says why."
            found[_TESTS].append(failed(ending).named("run"))
        several = len(found.keys() - {_TESTS}) > 1
        parts = [
            ServerResults(results, name if several else "", self._callers.get(name, ()))
            for name, results in found.items()
        ]
        return RunReport(
            f"pytest: {self._config.rootpath.name}",
            parts,
            time.perf_counter() - self._started,
            bool(filter_of(self._config) or session.shouldfail or session.shouldstop),
            coverage,
        )


async def _itself(run: Run) -> Run:
    return run


def _of_a_test(report: pytest.TestReport, call: pytest.CallInfo[None]) -> Result:
    """Without the text of its failure, which may quote a token that toolrig was never told of."""
    id, rerun = f"test:{report.nodeid}", shlex.join(["pytest", report.nodeid])
    if report.failed:
        raised = f" with {call.excinfo.typename}" if call.excinfo else ""
        step = "The test" if report.when == "call" else f"The test's {report.when}"
        return Result(Status.FAILED, f"{step} failed{raised}.", id=id, rerun=rerun)
    if report.skipped and hasattr(report, "wasxfail"):
        facts = {"note": report.wasxfail or "It is marked xfail."}
        return Result(Status.KNOWN_FAILURE, "The test failed, as expected.", facts=facts, id=id)
    if report.skipped and isinstance(report.longrepr, tuple):
        return Result(Status.SKIPPED, report.longrepr[2], id=id)
    return Result(Status.PASSED, "", id=id)


def _requirements_gate(gaps: list[str]) -> Iterator[Result]:
    if gaps:
        yield failed("Some requirements lack a test that ran.", evidence=gaps).named("requirements")
