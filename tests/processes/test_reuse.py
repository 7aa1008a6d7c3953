"""A process serves many cases only where each comes to what it would in a fresh one."""

import psutil
import pytest

from tests.processes.conftest import BANK, ON_HTTP, ON_STDIO
from toolrig.testing.config import load
from toolrig.testing.engine.setup import CaseFactory


@pytest.fixture
def sweep(project, monkeypatch):
    def sweep(quirk, only, start=ON_STDIO, more="", options=()):
        monkeypatch.setenv("QUIRK", quirk)
        outcome = project.write("toolrig.toml", f"{more}\n{start}{BANK}").test(*options, only=only)
        assert outcome.checks, outcome.output
        return {id: it["facts"].get("rule", it["status"]) for id, it in outcome.checks.items()}

    return sweep


@pytest.mark.parametrize("start", [ON_STDIO, ON_HTTP], ids=["stdio", "http"])
def test_a_sound_server_is_swept_in_a_few_processes(sweep, started, start):
    verdicts = sweep("", "retry or fault", start)
    assert len(verdicts) == 72
    assert {id for id, it in verdicts.items() if it != "passed"} == {
        "retry:file_receipt:other_input"
    }
    assert len(started()) < 20
    assert not any(map(psutil.pid_exists, started()))


@pytest.mark.parametrize("quirk", ["caches", "serves_stale", "signs_in_once"])
def test_what_a_process_remembers_hides_no_fault(sweep, quirk):
    verdicts = sweep(quirk, "fault:payments:unavailable or fault:payments:error")
    assert list(verdicts.values()) == ["masked", "masked"]


def test_a_process_that_a_fault_has_changed_is_not_used_again(sweep):
    only = "fault:pay:unavailable or fault:pay:reset_after_commit"
    verdicts = sweep("trips", only, options=["--workers", "1"])
    assert verdicts["fault:pay:reset_after_commit"] == "doubled"


def test_a_request_among_waiting_calls_is_not_put_down_to_another(sweep):
    verdicts = sweep("leaves_a_note", "fault:pay:timeout or fault:file_receipt:timeout")
    assert list(verdicts.values()) == ["other", "other"]


def test_a_hang_is_reported_once_and_the_rest_is_still_judged(sweep):
    only = "fault:pay:timeout or fault:pay:late_commit or fault:account:late_commit"
    assert sweep("hangs", only, more="deadline = 1") == {
        "fault:pay:timeout": "hang",
        "fault:pay:late_commit": "passed",
        "fault:account:late_commit": "skipped",
    }


@pytest.mark.parametrize(
    ("more", "reuses"),
    [
        ("", True),
        ("effects.own = { tool = 'payments' }", False),
        ("effects.file = { call = 'counts:files' }", False),
        ("setup = ['seed', '{tmp}']", False),
        ("upstreams.real = { staging = 'http://127.0.0.1:9', env = 'A' }", False),
        (
            "upstreams.a = { command = ['a'], address = 'redis://localhost:{port}', env = 'A' }",
            False,
        ),
    ],
)
def test_only_where_new_fakes_make_a_new_case(project, more, reuses):
    project.write("toolrig.toml", f"{more}\n{ON_STDIO}{BANK}")
    assert CaseFactory(load(project.folder)).can_reuse is reuses
