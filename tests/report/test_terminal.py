"""One finding for each cause, the most harmful first."""

import asyncio
import io
from dataclasses import replace

import click
import pytest
from rich.console import Console

from toolrig.cli.reporting import Reporter
from toolrig.testing.details import plain_details
from toolrig.testing.engine.runner import Check
from toolrig.testing.reports.terminal import Screen
from toolrig.testing.results import Event, failed, passed, warned
from toolrig.testing.rulebook import broke

CALL = [Event("call", "it was called")]


def printed(results, width=100, **options):
    console = Console(width=width, file=io.StringIO())
    Screen(console, **options).report(results, seconds=0)
    return console.file.getvalue()


def under(rule, tool, fault, fix="Mend it."):
    verdict = broke(rule, failed(f"When {fault}: no.", fix=fix, timeline=CALL))
    return verdict.named(f"fault:{tool}:{fault}", tool)


def test_a_doubled_write_comes_before_nine_echoes_which_are_one_finding():
    echoes = [under("echo", f"tool{n % 3}", f"f{n}") for n in range(9)]
    results = [*echoes, under("doubled", "pay", "reset")]
    output = printed(results)
    headings = [line for line in output.splitlines() if "FAILED" in line]
    assert headings == ["✗ FAILED fault:pay:reset", "✗ FAILED echo  3 tools, 9 checks"]
    assert output.count("timeline") == 2 and "tools     tool0, tool1, tool2" in output
    assert printed(results, verbose=True).count("timeline") == 10


def test_each_rule_that_a_check_broke_has_its_finding():
    both = replace(under("doubled", "pay", "reset"), others=(broke("secret", failed("A key.")),))
    output = printed([both, under("secret", "find", "error")])
    assert output.index("FAILED secret  2 tools") < output.index("fault:pay:reset")


def test_what_takes_another_fix_under_one_rule_is_not_lost():
    output = printed(
        [under("doubled", "pay", "race"), under("doubled", "tip", "cut", "Use a key.")]
    )
    assert "also      tip: When cut: no. Use a key." in output


def test_failures_of_no_rule_go_by_their_fix_and_each_tools_evidence_is_shown():
    results = [
        failed("It failed.", evidence=[f"{tool} is down"], fix=f"Mend {tool}.").named(
            f"example:{tool}:{number}{via}", tool
        )
        for tool in ("quote", "stock")
        for number in range(20)
        for via in ("", "@http")
    ]
    other = failed("It moved a count.", fix="Name it.").named("example:pay:1", "pay")
    gap = failed("Nothing raised it.", facts={"rule": "permission"}).named("gate:a:permission", "a")
    output = printed([gap, *results, other])
    assert [line for line in output.splitlines() if "FAILED" in line] == [
        "✗ FAILED example  2 tools, 80 checks",
        "✗ FAILED example:pay:1",
        "✗ FAILED gate:a:permission",
    ]
    assert "evidence  quote is down" in output and "also      stock is down" in output


def test_a_warning_that_every_tool_earns_takes_a_few_lines_or_one():
    def of_each_tool(rule, **facts):
        verdict = warned("No.", evidence=["x"], fix="Mend.", facts={"rule": rule, **facts})
        return [verdict.named(f"schema:t{n}:{rule}", f"t{n}") for n in range(50)]

    lines = printed(of_each_tool("schema:a") + of_each_tool("schema:b", brief=True)).splitlines()
    assert lines[2:7] == [
        "! schema:a  No. (t0, t1, t2, and 47 more)",
        "  evidence  x",
        "  fix       Mend.",
        "! schema:b  No. (50 tools)",
        "",
    ]


def test_live_a_finding_is_printed_before_the_run_ends_and_only_summed_up_after():
    screen = io.StringIO()
    reporter = Reporter(console=Console(file=screen, width=100))

    async def sees_it():
        return passed("Seen.") if "FAILED masked" in screen.getvalue() else failed("Not yet.")

    masked = [under("masked", tool, "error") for tool in ("find", "count")]
    checks = [Check.decided(each.id, each.tool, each) for each in masked]
    checks.append(Check("fault:last", None, sees_it))
    results = asyncio.run(reporter.run(checks, rerun=["toolrig", "probe"], live=True))
    with pytest.raises(click.exceptions.Exit) as ending:
        reporter.finish(results, title="The title", closing=["2 of 2 reached it."], exit_code=2)
    before, after = screen.getvalue().split("The title")
    assert (ending.value.exit_code, before.count("FAILED"), after.count("FAILED")) == (1, 1, 0)
    assert "as if all were well. (find, count)\n\n2 of 2 reached it." in after
    assert "2 failed, 1 passed" in after


def test_only_a_rule_has_a_source():
    rule = failed("No.", facts={"rule": "schema:name", "source": "docs/check.md"})
    model = failed("No.", facts={"source": "live"})
    assert "docs/check.md" in plain_details(rule.named("schema:name"))
    assert plain_details(model.named("selection:1")) == "No."


def test_a_long_timeline_line_hangs_under_its_text():
    timeline = [Event("call", "one two three four five six"), Event("answer", "done")]
    output = printed([failed("No.", timeline=timeline).named("fault:a")], width=42)
    assert output.splitlines()[4:7] == [
        "  timeline  call    one two three four",
        "                    five six",
        "            answer  done",
    ]
