"""`[rules]` and `--rule`, patterns in `[known_failures]`, and `--accept`."""

import codecs
import runpy
import shlex
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

from tests.engine.conftest import Project
from tests.report.conftest import READS, serve, toolrig
from toolrig.testing.config import Config
from toolrig.testing.engine.runner import Runner
from toolrig.testing.results import Status, failed, warned
from toolrig.testing.rulebook import broke, ids_matching

FILE = """\
# Our server, café and all.
command = ["{python}", "-S", "server.py"]   # quick

[tools.stock]
examples = [
  {},      # the usual
  { n = 1 },
]

[tools.price]
examples = [{}]

[tools.ping]
examples = [{}]
"""
BROKEN = {"example:stock:1", "example:stock:2", "example:price:1"}
SOME = "example or schema or known_failures"


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project").write("toolrig.toml", FILE)
    broken = [{"name": name, "says": "Down.", **READS} for name in ("stock", "price")]
    serve(project.folder, *broken, {"name": "ping", **READS})
    return project


def add(project, text):
    return project.write("toolrig.toml", f"{FILE}\n{text}\n")


def test_the_command_line_outranks_a_tools_rules_and_those_the_servers(project):
    add(project, '[rules]\nexample = "off"\n[tools.price.rules]\nexample = "warn"')
    outcome = project.test(only="example")
    assert (outcome.exit_code, outcome.having("warned")) == (0, {"example:price:1"})
    assert outcome.having("skipped") == BROKEN - {"example:price:1"}
    assert "stock" not in outcome.output

    outcome = project.test("--rule", "example=fail", only="example")
    assert outcome.failed == BROKEN
    rerun = shlex.split(outcome.checks["example:stock:2"]["rerun"])
    assert project.test(*rerun[3:], only=None).failed == {"example:stock:2"}


@pytest.mark.parametrize("name", ["schema:described", "described", "schema"])
def test_a_rule_of_check_takes_a_level_in_either_command(project, name, monkeypatch):
    option = ["--rule", f"{name}=fail"]
    assert "schema:ping:described" in project.test(*option, only="schema").failed
    monkeypatch.chdir(project.folder)
    words = ["-k", "described", "--", sys.executable, "-S", "server.py"]
    assert [toolrig("check", *each, *words).exit_code for each in ([], option)] == [0, 1]


@pytest.mark.parametrize(
    ("text", "option", "complaint"),
    [
        ('[rules]\necko = "off"', "echo=off", ":17: rules.ecko: Unknown rule 'ecko'. Did you mean"),
        ('[tools.ping.rules]\nnope = "off"', "echo=off", "tools.ping.rules.nope: Unknown rule"),
        ('[rules]\necho = "error"', "echo=off", "Known: fail, warn, off."),
        ('[rules]\ngate = "off"', "echo=off", "Use [[waivers]]."),
        ("", "schema:closd=off", "Did you mean 'schema:closed'?"),
        ("", "echo", "needs a level: echo=fail"),
    ],
)
def test_an_unknown_rule_or_level_is_refused(project, text, option, complaint):
    outcome = add(project, text).test("--rule", option)
    assert outcome.exit_code == 2 and complaint in outcome.output
    assert not (project.folder / "calls.log").exists()


def test_pytest_applies_the_files_levels_and_its_own_option(project, pytester):
    add(project, '[tools.stock.rules]\nexample = "off"')
    words = [str(project.folder), "-k", "example and (stock or price)", "-p", "no:asyncio"]
    pytester.runpytest_inprocess(*words).assert_outcomes(failed=1, skipped=2)
    pytester.runpytest_inprocess(*words, "--toolrig-rule", "example=warn").assert_outcomes(passed=3)
    ran = pytester.runpytest_inprocess(*words, "--toolrig-rule", "exampel=warn")
    ran.stdout.fnmatch_lines(["*Did you mean 'example'?"])


@pytest.mark.parametrize(
    ("rules", "status", "told"),
    [
        ({}, Status.FAILED, ["doubled", "masked", "echo"]),
        ({"doubled": "off"}, Status.FAILED, ["masked", "echo"]),
        ({"doubled": "warn", "echo": "fail"}, Status.FAILED, ["masked", "echo", "doubled"]),
        ({"doubled": "off", "masked": "off"}, Status.WARNED, ["echo"]),
        ({"fault": "off"}, Status.FAILED, ["doubled", "masked", "echo"]),
    ],
)
def test_a_level_on_one_rule_hides_no_other(rules, status, told):
    others = (broke("echo", warned("echo")), broke("doubled", failed("doubled")))
    verdict = replace(broke("masked", failed("masked", facts={"fault": "error"})), others=others)
    result = Runner(rules=rules).settle(verdict.named("fault:pay:error", "pay"))
    assert [each.facts["rule"] for each in (result, *result.others)] == told
    assert (result.status, result.message, result.facts["fault"]) == (status, told[0], "error")


def test_a_pattern_excuses_what_it_matches_and_costs_no_more_calls(project):
    project.test(only=SOME)
    calls = (project.folder / "calls.log").read_text()
    outcome = add(project, '[known_failures]\n"example:p*" = "Soon."').test(only=SOME)
    assert outcome.having("known_failure") == {"example:price:1"}
    assert outcome.failed == BROKEN - {"example:price:1"}
    assert (project.folder / "calls.log").read_text().count("price") == 2 * calls.count("price")


@pytest.mark.parametrize(
    ("pattern", "told"), [("example:ping:*", "passes now"), ("*:pang:*", "No check matches")]
)
def test_a_pattern_that_excuses_nothing_fails(project, pattern, told):
    outcome = add(project, f'[known_failures]\n"{pattern}" = "Soon."').test(only="known_failures")
    assert outcome.failed == {f"known_failures:{pattern}"} and told in outcome.output


def test_only_a_star_is_special_and_many_are_quick():
    assert ids_matching("a:[1]?.*", ["a:[1]?.x", "a:1x.x"]) == ["a:[1]?.x"]
    assert ids_matching("*a*b", ["ab", "aab:b", "aba"]) == ["ab", "aab:b"]
    assert ids_matching("*a" * 30 + "b", ["a" * 200]) == []


def test_a_listed_check_that_only_warns_does_not_fail_the_run(project):
    add(project, '[known_failures]\n"schema:ping:described" = "Soon."')
    outcome = project.test(only="schema or known_failures")
    assert (outcome.exit_code, outcome.checks["schema:ping:described"]["status"]) == (0, "warned")


def test_a_pattern_excuses_no_entry_that_is_out_of_date():
    runner = Runner(config=Config(target="a:b", known_failures={"*": "All of it."}))
    assert runner.settle(failed("No.").named("known_failures:x")).status is Status.FAILED


@pytest.mark.parametrize(("mark", "newline"), [(b"", b"\n"), (codecs.BOM_UTF8, b"\r\n")])
def test_accept_adds_todays_failures_and_changes_no_byte_before_them(project, mark, newline):
    file = project.folder / "toolrig.toml"
    before = mark + FILE.encode().replace(b"\n", newline)
    file.write_bytes(before)
    outcome = project.test("--accept", only="example")
    assert outcome.exit_code == 0 and "Added 3 known failures" in outcome.output
    after = file.read_bytes()
    assert after.startswith(before) and after.count(b"\n") == after.count(newline)
    assert tomllib.loads(after.decode("utf-8-sig"))["known_failures"].keys() == BROKEN

    again = project.test(only=SOME)
    assert (again.exit_code, again.having("known_failure")) == (0, BROKEN)
    assert project.test("--accept", only=SOME).exit_code == 0 and file.read_bytes() == after


@pytest.mark.parametrize(
    "entries",
    [
        '[known_failures]\n# Why.\n"example:price:1" = "Ours."\n"example:ping:1" = "Old."\n'
        '"x:*" = "Old."\n\n# Next.\n[env]',
        '# Why.\nknown_failures."example:price:1" = "Ours."\n# Next.',
        '# Why.\nknown_failures = { "example:price:1" = "Ours.", "x:*" = "Old." }\n# Next.',
    ],
    ids=["table", "dotted", "inline"],
)
def test_accept_keeps_notes_and_comments_and_drops_what_is_out_of_date(project, entries):
    project.edit("toolrig.toml", "[tools.stock]", f"{entries}\n[tools.stock]")
    assert project.test("--accept", only=SOME).exit_code == 0
    text = (project.folder / "toolrig.toml").read_text(encoding="utf-8")
    listed = tomllib.loads(text)["known_failures"]
    assert (listed.keys(), listed["example:price:1"]) == (BROKEN, "Ours.")
    assert "# Why.\n" in text and "# Next.\n" in text and text.endswith(FILE.partition("\n\n")[2])


@pytest.mark.parametrize(
    ("line", "moves"),
    [
        ("[callers.x]\ntoken = 't'\ndeadline = 5", True),
        ("[rules]\nsandboxed = true", True),
        ("[callers.x]\ntoken = 't'\nfoo = 1", False),
        ("[callers.x]\ntoken = 't'\nurl = 'http://127.0.0.1'", False),
        ("[callers.x]\ntoken = 't'\ncommand = ['a']", False),
        ("[callers]\nx = { token = 't', deadline = 5 }", False),
    ],
)
def test_a_key_is_sent_to_the_top_only_if_it_would_be_right_there(project, line, moves):
    outcome = add(project, line).test()
    assert (outcome.exit_code, "above the first [table]" in outcome.output) == (2, moves)


def test_the_page_on_rules_has_the_whole_table_in_its_order():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/rules_table.py"))
    assert script["PAGE"].read_text("utf-8") == script["page"](), "Run scripts/rules_table.py."
