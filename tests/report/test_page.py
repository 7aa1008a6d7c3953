"""The HTML report, in a browser, and the Markdown summary, through a parser."""

import re

import pytest
from markdown_it import MarkdownIt

from tests.browser import browser, chromium  # noqa: F401
from tests.report.conftest import READS, serve, toolrig
from toolrig.testing.reports.pages import as_html, as_markdown
from toolrig.testing.reports.report import RunReport, ServerResults
from toolrig.testing.results import Event, Result, Status
from toolrig.testing.sandbox import FAULTS

# ruff: noqa: F811

NAME = "</style><img src=x onerror=alert(1)>\"'|`[a](b) @octocat \\| *x*"
ERROR = "<script>document.title='owned'</script>\n```\n# Big\n</details><b>{token}</b> {{ 7*7 }}"
FILE = f"""
command = ["{{python}}", "-S", "server.py"]

[callers]
clerk = {{ token = "clerk-s3cret" }}
"<i>boss</i>" = {{ token = "boss-s3cret" }}
newcomer = {{ token = "newcomer-s3cret" }}

[tools.margins]
allow = ["<i>boss</i>"]
deny = ["clerk"]
examples = [{{}}]

[tools.payroll]
allow = ["<i>boss</i>"]
deny = ["clerk"]
examples = [{{}}]

[tools."{NAME.replace(chr(92), chr(92) * 2).replace('"', chr(92) + '"')}"]
allow = ["clerk"]
examples = [{{}}]
"""
CELLS = """[...document.querySelectorAll('[data-table="%s"] tr')]
  .map(row => [...row.cells].map(cell => (cell.firstElementChild ?? cell).textContent.trim()))"""
OPEN = "document.querySelector(':modal')?.innerText"


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """Of a real run, on a server that has markup wherever it can."""
    folder = tmp_path_factory.mktemp("hostile")
    tools = [{"name": "margins"}, {"name": "payroll", "only": "boss-s3cret"}, {"name": "untried"}]
    serve(folder, *({**each, **READS} for each in [*tools, {"name": NAME, "says": ERROR}]))
    (folder / "toolrig.toml").write_text(FILE)
    files = ["--html", folder / "new/report.html", "--markdown", folder / "summary.md"]
    assert toolrig("test", folder, *files).exit_code == 1
    return folder / "new/report.html", (folder / "summary.md").read_text(encoding="utf-8")


def press(browser, key, code, text="", **more):
    for kind in ("keyDown", "keyUp"):
        browser.ask(
            "Input.dispatchKeyEvent",
            type=kind,
            key=key,
            windowsVirtualKeyCode=code,
            text=text,
            **more,
        )


def test_a_rules_owner_reads_the_failures_and_then_the_grid(reports, browser):
    browser.open(reports[0].as_uri())
    assert browser.text("h1").startswith("✗ Failed")
    headings = browser.run("[...document.querySelectorAll('h2')].map(each => each.innerText)")
    assert headings[:3] == ["Failures", "Permissions", "Coverage by tool"]
    assert "permission, in 1 tool, 2 checks: margins" in browser.text("#failures")
    assert {name: row for name, *row in browser.run(CELLS % "Permissions")} == {
        "Tool": ["clerk", "<i>boss</i>", "newcomer", "anonymous"],
        "margins": ["✗ got in", "✓ allowed", "! undecided", "✗ got in"],
        "payroll": ["✓ denied", "✓ allowed", "! undecided", "✓ denied"],
        NAME: ["✗ shut out", "! undecided", "! undecided", "✗ bad refusal"],
        "untried": ["! not run"] * 4,
    }


def test_a_servers_text_stays_text_and_the_page_asks_for_nothing(reports, browser):
    browser.open(reports[0].as_uri())
    text = browser.run("document.body.textContent")
    assert NAME in text and "<script>document.title='owned'</script>" in text
    assert "<b>[redacted]</b> {{ 7*7 }}" in text
    assert browser.run("document.querySelectorAll('script, img, i, samp *, code *').length") == 0
    assert [each for each in browser.requests if each != "data:,"] == [reports[0].as_uri()]
    assert browser.errors == []


def test_no_token_is_in_either_file(reports):
    assert "s3cret" not in reports[0].read_text(encoding="utf-8") + reports[1]


def test_a_cell_opens_its_timeline_by_keyboard(reports, browser):
    browser.open(reports[0].as_uri())
    browser.run("document.querySelector('[data-table=Permissions] .scroll').focus()")
    press(browser, "Tab", 9)
    assert browser.run(OPEN) is None
    press(browser, "Enter", 13, "\r")
    assert "margins {} as clerk" in browser.until(OPEN)
    press(browser, "Escape", 27)
    browser.until(f"!{OPEN}")
    press(browser, "Tab", 9)
    assert browser.run("document.activeElement.innerText") == "✓ allowed"


def test_an_open_cell_keeps_the_keyboard_and_names_its_tool_and_the_refusal(reports, browser):
    browser.open(reports[0].as_uri())
    browser.click("[data-table=Permissions] .refusal.passed > button")
    proof = browser.until(OPEN)
    assert "payroll, clerk: denied" in proof and "clerk is refused" in proof
    for _ in range(4):
        press(browser, "Tab", 9)
        assert browser.run("document.activeElement.matches('body, :modal, :modal *')")
    browser.click(":modal .close")
    browser.until(f"!{OPEN}")


IN_SIGHT = """(each => {
  const box = each.getBoundingClientRect(), y = box.top + box.height / 2;
  return [box.left + 3, box.right - 3].some(x => each.contains(document.elementFromPoint(x, y)));
})"""


def sweep_of_one_tool():
    results = [
        Result(status, "So.", facts={"fault": fault}, id=f"fault:t:{fault}", tool="a_long_name" * 3)
        for fault, status in zip(FAULTS, [Status.FAILED, *[Status.PASSED] * 99], strict=False)
    ]
    return RunReport("one", [ServerResults(results)], 1.0)


def test_on_a_phone_each_cell_is_on_the_page_under_its_columns_name(reports, browser, tmp_path):
    (tmp_path / "report.html").write_text(as_html(sweep_of_one_tool()), encoding="utf-8")
    browser.resize(390, 800)
    for page in (reports[0], tmp_path / "report.html"):
        browser.open(page.as_uri())
        cells = browser.run("""[...document.querySelectorAll('td:not(.empty)')].map(each =>
          [each.getBoundingClientRect().right, getComputedStyle(each, '::before').content])""")
        assert all(0 < right <= 390 and name != "none" for right, name in cells)
    assert '"late commit"' in [name for _, name in cells]


@pytest.mark.parametrize("width", [390, 700])
def test_the_focus_stays_in_sight_there_and_back(browser, tmp_path, width):
    (tmp_path / "report.html").write_text(as_html(sweep_of_one_tool()), encoding="utf-8")
    browser.resize(width, 600)
    browser.open((tmp_path / "report.html").as_uri())
    browser.run("document.querySelector('[data-table=Faults] .scroll').focus()")
    for shift in [0] * len(FAULTS) + [8] * (len(FAULTS) - 1):
        press(browser, "Tab", 9, modifiers=shift)
        assert browser.run(f"{IN_SIGHT}(document.activeElement)")


def test_a_count_says_what_it_counts():
    assert f"**✗ 1 of {len(FAULTS)} failed**" in as_markdown(sweep_of_one_tool())


def test_nine_failures_of_one_cause_are_one_finding_after_a_worse_one(browser, tmp_path):
    results = [
        Result(Status.FAILED, "So.", facts={"rule": rule}, id=f"fault:{tool}:{n}", tool=tool)
        for n, (rule, tool) in enumerate(
            [("echo", each) for each in "abc" * 3] + [("doubled", "d")]
        )
    ]
    report = RunReport("ten", [ServerResults(results)], 1.0)
    (tmp_path / "report.html").write_text(as_html(report), encoding="utf-8")
    browser.open((tmp_path / "report.html").as_uri())
    cards = "[...document.querySelectorAll('.failure > summary .quiet')].map(e => e.innerText)"
    assert browser.run(cards) == ["doubled, in 1 tool: d", "echo, in 3 tools, 9 checks: a, b, c"]
    assert re.findall(r"✗ \*\*`(\w+)`", as_markdown(report)) == ["doubled", "echo"]


COLOURS = """[...document.querySelectorAll('td, .mark, .quiet, a, samp')].map(each => {
  let behind = each;
  while (getComputedStyle(behind).backgroundColor == 'rgba(0, 0, 0, 0)') behind = behind.parentNode;
  return [getComputedStyle(each).color, getComputedStyle(behind).backgroundColor];
})"""


def luminance(colour):
    """As WCAG defines it."""
    parts = [int(each) / 255 for each in re.findall(r"\d+", colour)]
    linear = [
        each / 12.92 if each <= 0.04045 else ((each + 0.055) / 1.055) ** 2.4 for each in parts
    ]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_can_be_read_in_light_and_dark_and_on_a_phone(reports, browser, scheme):
    feature = {"name": "prefers-color-scheme", "value": scheme}
    browser.ask("Emulation.setEmulatedMedia", features=[feature])
    browser.resize(400, 800)
    browser.open(reports[0].as_uri())
    for pair in set(map(tuple, browser.run(COLOURS))):
        text, behind = map(luminance, pair)
        assert (text / behind if scheme == "dark" else behind / text) >= 4.5, pair
    assert browser.run("document.documentElement.scrollWidth") <= 400


def test_in_markdown_a_servers_text_is_only_ever_code(reports):
    blocks = MarkdownIt("commonmark").enable("table").parse(reports[1])
    tokens = [each for block in blocks for each in block.children or [block]]
    code = [each.content for each in tokens if each.type in ("code_inline", "fence")]
    rest = "".join(each.content for each in tokens if each.type not in ("code_inline", "fence"))
    assert code.count(NAME) > 2  # a row of each table, and its findings
    assert any("<script>" in each for each in code)
    assert not re.search("img|script|octocat|boss|Big", rest)
    assert rest.count("<details>") == rest.count("</details>")
    assert "| `margins` | **✗ got in** | ✓ allowed | ! undecided | **✗ got in** |" in reports[1]


def five_hundred_tools(broken):
    def result(family, tool, column, **facts):
        status = Status.FAILED if broken(tool, column) else Status.PASSED
        timeline = [Event("call", f"{tool} under {column}, step {step}") for step in range(5)]
        id = f"{family}:{tool}:{column}"
        return Result(status, "It went so.", timeline=timeline, facts=facts, id=id, tool=tool)

    results = []
    for tool in (f"tool_{number}" for number in range(500)):
        for caller in ("clerk", "manager", "anonymous"):
            results.append(result("permission", tool, caller, caller=caller, expected="allow"))
        results += [result("fault", tool, each, fault=each, rule="doubled") for each in FAULTS]
    return RunReport("many", [ServerResults(results)], 1.0)


def test_among_500_tools_the_broken_one_stands_out_and_none_is_lost(browser, tmp_path):
    report = five_hundred_tools(lambda *cell: cell == ("tool_432", "late_commit"))
    (tmp_path / "report.html").write_text(as_html(report), encoding="utf-8")
    browser.open((tmp_path / "report.html").as_uri())
    shown = browser.text("[data-table=Faults]")
    assert re.findall(r"tool_\d+", shown) == ["tool_432"]
    assert browser.run(CELLS % "Faults")[0][:3] == ["Tool", "late commit", "unavailable"]
    assert "499 more rows with nothing wrong" in shown
    browser.click("[data-table=Faults] td.failed button")
    assert "tool_432 under late_commit, step 4" in browser.until(OPEN)
    press(browser, "Escape", 27)

    browser.click("[data-table=Faults] .folded summary")
    browser.click("[data-table=Faults] .folded tr:last-child td button")
    browser.until(f"{OPEN}?.includes('tool_499 under late_commit')")
    assert browser.run("document.querySelectorAll('[data-table=Faults] tbody tr').length") == 500
    assert "| `tool_432` |" in as_markdown(report)


def test_the_summary_of_500_broken_tools_fits_in_a_comment():
    summary = as_markdown(five_hundred_tools(lambda *cell: True))
    assert len(summary) < 65_536
    assert (
        f"{500 * (3 + len(FAULTS)):,} failed" in summary and "470 more rows need a look" in summary
    )
