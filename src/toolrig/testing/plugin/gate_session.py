"""The gate in one pytest run. Evidence travels on reports, so xdist brings it to the controller."""

import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator
from typing import Any

import pytest
from pydantic import TypeAdapter

from toolrig.testing.coverage.evidence import Evidence, Examiner, evidence_of
from toolrig.testing.coverage.judgement import Gate, unjudged
from toolrig.testing.details import plain_details
from toolrig.testing.observations import Observation, listening
from toolrig.testing.plugin.items import CheckItem, ConfigFile, filter_of
from toolrig.testing.results import Result, Status, any_failed
from toolrig.testing.secrets import Secrets

_ON_REPORTS = _FROM_WORKERS = "toolrig_gate"
_EVIDENCE, _GATE = TypeAdapter(Evidence), TypeAdapter(Gate)
_SIGHTINGS = pytest.StashKey[list[Observation]]()


class GateSession:
    name = "toolrig-gate"

    def __init__(self, config: pytest.Config) -> None:
        #: By the path of each toolrig.toml, once the session has finished.
        self.results: dict[str, list[Result]] = {}
        self._config = config
        self._examiners: dict[str, Examiner] = {}
        self._gates: dict[str, Any] = {}
        self._evidence: dict[str, Evidence] = defaultdict(Evidence)
        self._running: dict[str, list[pytest.TestReport]] = defaultdict(list)
        self._collected: set[str] = set()
        self._ran: set[str] = set()

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        """Before any plugin can drop an item."""
        self._collected.add(item.nodeid)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, ConfigFile) and report.passed:
            file = self._name_of(collector)
            examiner = self._examiners[file] = collector.with_run(Examiner.of)
            ids = {each.name for each in report.result}
            rerun = shlex.join(["pytest", "--toolrig-gate", *self._config.args])
            gate = collector.with_run(lambda run: Gate.of(run, ids, rerun))
            as_json = _GATE.dump_python(gate, mode="json")
            self._gates[file] = examiner.run.secrets.clean_json(as_json)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        """Not its fixtures: what they call would be earned by an empty test."""
        with listening() as item.stash[_SIGHTINGS]:
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "teardown":
            setattr(report, _ON_REPORTS, dict(self._seen_in(item)))
            item.stash[_SIGHTINGS] = []
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        reports = self._running[report.nodeid]
        reports.append(report)
        if report.when == "call" or not report.passed:
            self._ran.add(report.nodeid)
        if report.when != "teardown":
            return
        del self._running[report.nodeid]
        # Setup, each subtest and teardown too.
        passed = all(each.passed and not hasattr(each, "wasxfail") for each in reports)
        for file, sent in getattr(report, _ON_REPORTS, {}).items():
            evidence = _EVIDENCE.validate_python(sent)
            self._evidence[file].add(evidence if passed else Evidence(setbacks=evidence.setbacks))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        gates, collected = getattr(node, "workeroutput", {}).get(_FROM_WORKERS, ({}, ()))
        self._gates |= gates
        self._collected.update(collected)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if (output := getattr(self._config, "workeroutput", None)) is not None:
            output[_FROM_WORKERS] = self._gates, sorted(self._collected)
            return
        if why := self._why_not_judged(session):
            self.results = {"": [unjudged(why)]}
        else:
            self.results = {
                file: _GATE.validate_python(gate).judge(self._evidence[file], Secrets())
                for file, gate in self._gates.items()
            }
        if any(map(any_failed, self.results.values())) and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for file, results in self.results.items():
            terminalreporter.section(f"toolrig gate{file and ': '}{file}")
            gaps = [each for each in results if each.status is Status.FAILED]
            for gap in gaps:
                terminalreporter.line(f"FAILED {gap.id}", red=True, bold=True)
                terminalreporter.line(plain_details(gap) + "\n")
            notes = Counter(each.message for each in results if each.status is Status.SKIPPED)
            for note in notes:
                terminalreporter.line(note, yellow=True)
            met = len(results) - len(gaps) - notes.total()
            tally = f"{met} met, {notes.total()} waived, {len(gaps)} failed"
            verdict = f"The gate {'failed' if gaps else 'passed'}: {tally}."
            terminalreporter.line(verdict, red=bool(gaps), green=not gaps)

    def _seen_in(self, item: pytest.Item) -> Iterator[tuple[str, Any]]:
        observations = item.stash.get(_SIGHTINGS, [])
        for file, examiner in self._examiners.items():
            if isinstance(item, CheckItem):
                if not (item.result and self._name_of(item) == file):
                    continue
                evidence = evidence_of(examiner.run, [item.result])
            elif observations:
                evidence = examiner.evidence_of(observations)
            else:
                continue
            as_json = _EVIDENCE.dump_python(evidence, mode="json")
            yield file, examiner.run.secrets.clean_json(as_json)

    def _name_of(self, node: pytest.Item | pytest.Collector) -> str:
        """The file's node id, except outside the root, where two files can share one."""
        return os.path.relpath(node.path, self._config.rootpath)

    def _why_not_judged(self, session: pytest.Session) -> str | None:
        if given := filter_of(self._config):
            return f"{given} filters the run"
        # Under `--dist loadgroup`, xdist adds a group's name to an id.
        ran = self._ran | {id.rpartition("@")[0] for id in self._ran}
        if left_out := len(self._collected - ran):
            return f"{left_out} of {len(self._collected)} tests did not run"
        if session.exitstatus == pytest.ExitCode.INTERRUPTED:
            return "the run was cut short"
        return None if self._gates else "no toolrig.toml was collected"
