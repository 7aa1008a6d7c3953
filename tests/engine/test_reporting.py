"""What `toolrig test` prints and writes, `-k`, and known failures."""

import asyncio
import shlex
from xml.etree import ElementTree

import pytest

from toolrig.testing.config import load
from toolrig.testing.engine.run import Run
from toolrig.testing.engine.runner import Selection, in_order
from toolrig.testing.secrets import Secrets

WIDENED = "permission:add_note:reader"


@pytest.fixture
def widened(notes):
    return notes.edit("toolrig.toml", '"none"', '"widened"')


def known(project, id):
    note = f'[known_failures]\n"{id}" = "Readers are locked out next week."\n[callers]'
    return project.edit("toolrig.toml", "[callers]", note)


def test_a_failure_shows_the_grid_its_evidence_a_fix_and_a_command_that_reruns_it_alone(widened):
    outcome = widened.test()
    lines = [" ".join(line.split()) for line in outcome.output.splitlines()]
    assert "Permissions writer reader anonymous" in lines
    assert "add_note ✓ allowed ✗ got in ✓ denied" in lines
    assert "notes moved by +1 (0 → 1), but should not move" in lines
    assert any(line.startswith("fix Narrow the tool's rule") for line in lines)
    rerun = outcome.checks[WIDENED]["rerun"]
    assert f"rerun {rerun}" in lines
    assert shlex.split(rerun)[:3] == ["toolrig", "test", str(widened.folder)]
    assert list(widened.test(*shlex.split(rerun)[3:], only=None).checks) == [WIDENED]


def test_junit(widened, tmp_path):
    outcome = widened.test("--junit", str(tmp_path / "new" / "junit.xml"))
    suite = ElementTree.parse(tmp_path / "new" / "junit.xml").find("testsuite")
    assert [case.get("name") for case in suite] == list(outcome.checks)
    assert (suite.get("failures"), suite.get("skipped")) == ("1", "1")
    assert "--junit" not in suite.find(f"testcase[@name='{WIDENED}']/failure").text


def test_a_servers_text_stays_text_and_tokens_stay_out(notes, tmp_path):
    hostile = r'raise Refused("\x1b[2J[bold]\x00\u202e" + os.environ["TOOLRIG_TOKEN"])'
    notes.edit("server.py", "return add_note(**arguments)", hostile)
    junit = tmp_path / "junit.xml"
    outcome = notes.test("--junit", str(junit), "-v", only="example:add_note")
    shown = [outcome.output, outcome.checks["example:add_note:1"]["evidence"][0]]
    for text in [*shown, ElementTree.parse(junit).findtext(".//failure")]:
        assert r"\x1b[2J[bold]\x00\u202e[redacted]" in text
        assert "writer-secret" not in text


def test_a_token_is_redacted_before_text_is_cut_and_in_its_escaped_forms():
    secrets = Secrets("s3cr/t+token", "a")
    assert "s3cr" not in secrets.clean("x" * 3995 + "s3cr/t+token")
    assert secrets.clean("?t=s3cr%2Ft%2Btoken and a cat") == "?t=[redacted] and [redacted] cat"


def test_a_known_failure_does_not_fail_the_run(widened):
    outcome = known(widened, WIDENED).test(only="permission")
    assert (outcome.exit_code, outcome.having("known_failure")) == (0, {WIDENED})
    assert "Readers are locked out next week." in outcome.output


def test_a_known_failure_that_passes_fails_the_run(notes):
    outcome = known(notes, WIDENED).test(only="permission")
    assert (outcome.exit_code, outcome.failed) == (1, {WIDENED})


def test_a_known_failure_that_names_no_check_fails_the_run(notes):
    outcome = known(notes, "permission:add_note:raeder").test(only="known_failures")
    assert outcome.exit_code == 1
    assert f"Did you mean '{WIDENED}'?" in outcome.output


def test_a_filter_that_matches_nothing_is_not_a_pass(notes):
    outcome = notes.test(only="permision")
    assert outcome.exit_code == 2
    assert "Did you mean 'permission'?" in outcome.output


@pytest.mark.parametrize(
    ("expression", "selected"),
    [
        ("QUOTE", [0, 1, 2]),
        ("example:quote:1", [0]),
        ("quote:sales", [2]),
        ("example:", [0, 1]),
        ("sales and not leak", [2]),
        ("leak or :10", [1, 3]),
    ],
)
def test_selection(expression, selected):
    ids = ["example:quote:1", "example:quote:10", "permission:quote:sales", "leak:stock:sales_lead"]
    selection = Selection([expression])
    assert [n for n, id in enumerate(ids) if selection.matches(id)] == selected
    prefixes = [ids[n].rpartition(":")[0] for n in selected]
    assert all(selection.may_match(each, ["example", "permission", "leak"]) for each in prefixes)


async def test_work_overlaps_and_keeps_its_order():
    second_is_done = asyncio.Event()

    async def work(number):
        await second_is_done.wait() if number == 1 else second_is_done.set()
        return number

    async with asyncio.timeout(5):
        assert await in_order(work, [1, 2, 3], workers=2) == [1, 2, 3]


def test_a_commands_cases_overlap_only_if_each_has_state_of_its_own(notes):
    assert Run(load(notes.folder)).workers > 1
    assert Run(load(notes.edit("toolrig.toml", "{tmp}/db", "db").folder)).workers == 1


def test_naming_one_tool_runs_no_other(shop):
    shop.edit("shop/server.py", "order = {", 'open("ran", "w").close(); order = {')
    assert shop.test(only="list_orders and not fault and not protocol").exit_code == 0
    assert not (shop.folder / "ran").exists()
