"""pytest collects a toolrig.toml as one item for each check."""

import subprocess
import sys

from tests.engine.conftest import Project
from tests.engine.test_server_styles import FILE, NOTES

SERVER = '''
    from toolrig import App, anyone

    app = App("{name}")

    @app.read(allow=anyone)
    def {name}() -> int:
        """Give a number."""
        from number import NUMBER
        return NUMBER
'''
MARKS = '''
    from pathlib import Path
    from toolrig import App, anyone

    app = App("marks")

    @app.read(allow=anyone)
    def mark() -> None:
        """Leave a mark."""
        Path("ran").touch()
'''
MARKS_FILE = """
    target = "marks:app"
    upstreams.bank = { app = "tests.sweep.servers.bank:build", env = "BANK_URL" }
    tools.mark.examples = [{}]
"""
ONLY_OURS = ["--disable-plugin-autoload", "--assert=plain", "-p", "toolrig.testing.plugin"]


def test_each_status_is_its_pytest_outcome(notes, pytester):
    notes.edit("toolrig.toml", '"none"', '"widened"').edit("toolrig.toml", "Zürich", "Zurich")
    notes.edit("toolrig.toml", "notes = 1", "notes = 2")
    notes.edit(
        "toolrig.toml", "[callers]", 'known_failures."example:add_note:1" = "Soon."\n[callers]'
    )
    only = "example: or permission: or leak:"
    result = pytester.runpytest_inprocess(notes.folder, *ONLY_OURS, "-W", "error", "-k", only)
    result.assert_outcomes(passed=7, failed=1, skipped=1, xfailed=1, warnings=1)
    result.stdout.fnmatch_lines(
        [
            "reader is denied, but the call succeeded.",
            "rerun *toolrig test * -k permission:add_note:reader",
        ]
    )
    result.stdout.no_fnmatch_line("*reader-secret*")


def test_a_mistake_in_the_file_is_a_collection_error(notes, pytester):
    notes.edit("toolrig.toml", "deny =", "denny =")
    result = pytester.runpytest_inprocess(notes.folder, *ONLY_OURS)
    assert result.ret == 2
    result.stdout.fnmatch_lines(["*toolrig.toml:14: tools.add_note.denny: *Did you mean 'deny'?"])


def test_two_projects_with_the_same_module_names_under_xdist(pytester):
    for name, number in ("safe", 1), ("huge", 2**60):
        project = Project(pytester.path / name).write("server.py", SERVER.format(name=name))
        project.write("number.py", f"NUMBER = {number}")
        project.write(
            "toolrig.toml",
            f'target = "server:app"\nsurfaces = ["mcp"]\ntools.{name}.examples = [{{}}]',
        )
    result = pytester.runpytest_subprocess(
        *ONLY_OURS, "-p", "xdist.plugin", "-n", "2", "-k", "example:", timeout=120
    )
    assert result.ret == 0
    result.stdout.fnmatch_lines(["*example:huge:1: The result holds values*"])
    result.stdout.no_fnmatch_line("*example:safe:1: The result holds values*")


def test_the_plugin_loads_nothing_until_it_is_used():
    script = (
        "import sys, pytest; before = set(sys.modules); import toolrig.testing.plugin;"
        "print(*set(sys.modules) - before)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"pydantic", "rich", "click", "toolrig.client", "toolrig.runtime"} & set(loaded)
    assert len([name for name in loaded if name.startswith("toolrig")]) < 12


def test_a_handwritten_test_does_not_share_a_lifespan_with_the_checks(project, pytester):
    project.write("toolrig.toml", 'target = "tally:server"\ntools.count.examples = [{}]')
    project.write(
        "tally.py",
        """
        from contextlib import asynccontextmanager
        from itertools import count as numbers
        from fastmcp import Context, FastMCP

        @asynccontextmanager
        async def lifespan(_):
            yield {"numbers": numbers()}

        server = FastMCP("tally", lifespan=lifespan)

        @server.tool(annotations={"readOnlyHint": True})
        def count(ctx: Context) -> int:
            return next(ctx.lifespan_context["numbers"])
        """,
    )
    project.write(
        "test_tally.py",
        """
        from tally import server

        def test_by_hand(rig):
            assert [rig(server).client().call("count", {})] == [0]

        test_again_by_hand = lambda rig: test_by_hand(rig)
        """,
    )
    result = pytester.runpytest_inprocess(project.folder, *ONLY_OURS, "-k", "example: or by_hand")
    result.assert_outcomes(passed=3)


def test_checks_run_before_a_lifespan_can_close_what_was_opened_at_import(project, pytester):
    project.write("notes.py", NOTES).write("toolrig.toml", FILE)
    unit = project.write("test_a_unit.py", "def test_by_hand(): pass").folder / "test_a_unit.py"
    paths = unit, project.folder / "toolrig.toml"
    result = pytester.runpytest_inprocess(*paths, *ONLY_OURS, "-k", "retry:add:again or by_hand")
    result.assert_outcomes(passed=2)


def test_only_collecting_runs_no_example(project, pytester):
    project.write("marks.py", MARKS).write("toolrig.toml", MARKS_FILE)
    result = pytester.runpytest_inprocess(project.folder, *ONLY_OURS, "--collect-only", "-q")
    result.stdout.fnmatch_lines(["*example:mark:1"])
    assert not (project.folder / "ran").exists()
    pytester.runpytest_inprocess(project.folder, *ONLY_OURS, "-k", "example:")
    assert (project.folder / "ran").exists()
