from rich.console import Console

from toolrig.testing.details import plain_details
from toolrig.testing.reports.terminal import print_report
from toolrig.testing.results import Event, failed


def test_one_cause_on_every_surface_is_told_briefly_and_the_gate_comes_last():
    gap = failed("Nothing raised it.").named("gate:quote:errors", "quote")
    results = [
        failed("It failed.", evidence=["same"]).named(f"example:quote:{number}{via}", "quote")
        for number in range(20)
        for via in ("", "@http", "@cli")
    ]
    console = Console(width=100)
    with console.capture() as printed:
        print_report(console, [*results, gap], seconds=0)
    lines = printed.get().splitlines()
    assert "✗ example:quote:1 (on 3 surfaces)  It failed." in lines
    assert lines[-6:-2] == [
        "  and 24 more",
        "",
        "✗ FAILED gate:quote:errors",
        "  Nothing raised it.",
    ]


def test_only_a_rule_has_a_source():
    rule = failed("No.", facts={"rule": "schema:name", "source": "docs/check.md"})
    model = failed("No.", facts={"source": "live"})
    assert "docs/check.md" in plain_details(rule.named("schema:name"))
    assert plain_details(model.named("selection:1")) == "No."


def test_a_long_timeline_line_hangs_under_its_text():
    timeline = [Event("call", "one two three four five six"), Event("answer", "done")]
    console = Console(width=42)
    with console.capture() as printed:
        print_report(console, [failed("No.", timeline=timeline).named("fault:a")], seconds=0)
    assert printed.get().splitlines()[4:7] == [
        "  timeline  call    one two three four",
        "                    five six",
        "            answer  done",
    ]
