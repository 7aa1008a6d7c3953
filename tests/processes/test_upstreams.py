"""An upstream that is a program, and `setup`."""

import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx2
import psutil
import pytest

from toolrig.testing import Command, Sandbox, Upstream, programs
from toolrig.testing.sandbox import SandboxError

FAKE = ["{python}", "-S", str(Path(__file__).with_name("fake.py")), "{port}"]
SEED = "import sys, urllib.request as r; r.urlopen(sys.argv[1], b'seed')"


def has_ended(pid):
    with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
        psutil.Process(pid).wait(10)
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_it_is_struck_seeded_started_anew_and_ended(started):
    setup = ["{python}", "-S", "-c", SEED, "{upstreams.notes}"]
    with Sandbox({"notes": Upstream(command=FAKE)}, setup=setup) as sandbox:
        assert sandbox.requests == []
        with sandbox.inject("error_after_commit"):
            assert httpx2.post(sandbox.address("notes"), content="a").status_code == 504
        assert sandbox.get("notes", "/") == ["seed", "a"]
        sandbox.reset()
        assert sandbox.get("notes", "/") == ["seed"]
        filled = sandbox.filled(Command(["x", "--api={upstreams.notes}/v1", '{"a": 1}']))
        assert filled.argv == ["x", f"--api={sandbox.address('notes')}/v1", '{"a": 1}']
    assert list(map(psutil.pid_exists, started())) == [False, False]


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (["sh", "-c", "echo no table; echo bad >&2; exit 3"], r"code 3 before(?s:.*)no table"),
        (["sh", "-c", "sleep 60 &"], "must stay in the foreground"),
        (["sh", "-c", "echo on 8080; sleep 60"], r"did not listen(?s:.*)on 8080"),
        (["no-such-program"], "Could not start no-such-program"),
    ],
)
def test_one_that_does_not_come_up_is_reported_with_its_output(command, said, monkeypatch):
    if "did not listen" in said:
        monkeypatch.setattr(programs, "TIME_TO_START", 0.5)
    with (
        pytest.raises(SandboxError, match=f"'notes' did not come up: .*{said}"),
        Sandbox({"notes": Upstream(command=command)}),
    ):
        pass


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("table", ["setup =", "[upstreams.a]\nenv = 'A'\ncommand ="])
def test_none_is_left_behind(project, table, number):
    waits = "['sh', '-c', 'sleep 600 & echo $$ $! > started; wait']"
    project.write("toolrig.toml", f"command = ['cat']\n{table} {waits}")
    subprocess.run(["mkfifo", project.folder / "started"], check=True)
    command = [sys.executable, "-m", "toolrig", "test", project.folder]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as tester:
        pids = (project.folder / "started").read_text().split()
        while len(psutil.Process(tester.pid).children()) < 2:  # Its watcher comes just after it.
            pass
        tester.send_signal(number)
        assert b"Traceback" not in tester.communicate(timeout=20)[1]
    assert all(has_ended(int(pid)) for pid in pids)


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("setup = ['sh', '-c', 'echo no seed; exit 1']", "no seed"),
        ("env.A = '{upstreams.nots}'\nupstreams.notes.env = 'B'", "Did you mean 'notes'?"),
        ("upstreams.a.command = ['x']", '"{upstreams.a}"'),
        ("upstreams.a = { env = 'A', address = 'http://127.0.0.1:1' }", "A running one"),
        ("upstreams.a = { env = 'A', command = ['x'], address = 'http://localhost:80' }", "{port}"),
        ("upstreams.a = { env = 'A', command = ['x'], app = 'a:b' }", "give no other"),
    ],
)
def test_mistakes(project, lines, said):
    outcome = project.write("toolrig.toml", f"command = ['cat']\n{lines}").test()
    assert outcome.exit_code == 2
    assert said in outcome.output


def test_the_fixture_has_the_files_programs_and_call_effects(project, sandbox):
    project.write(
        "counts_of_files.py",
        """
        async def files(tmp):
            return [each.name for each in tmp.iterdir()]

        def rows(services):
            return services.rows
        """,
    ).write(
        "toolrig.toml",
        f"""
        command = ["cat"]
        setup = ["touch", "{{tmp}}/seed"]
        env = {{ NOTES = "{{upstreams.notes}}/notes" }}
        upstreams.notes.command = {FAKE}
        [effects]
        notes = {{ upstream = "notes", get = "/" }}
        files = {{ call = "counts_of_files:files" }}
        rows = {{ call = "counts_of_files:rows" }}
        """,
    )
    opened = sandbox(project.folder / "toolrig.toml")
    assert opened.effects() == {"notes": [], "files": ["seed"]}
    with opened.expect(notes=1, files=1):
        httpx2.post(opened.env["NOTES"], content="a")
        (opened.tmp / "more").touch()


def test_a_server_in_process_reaches_it_too(project):
    project.write(
        "note_taker.py",
        """
        import os, httpx2
        from toolrig import App, anyone

        app = App("notes")

        @app.write(allow=anyone)
        def add() -> str:
            "Add a note."
            return httpx2.post(os.environ["NOTES"], content="a").raise_for_status().text
        """,
    ).write(
        "toolrig.toml",
        f"""
        target = "note_taker:app"
        sandboxed = true
        env.NOTES = "{{upstreams.notes}}"
        upstreams.notes.command = {FAKE}
        effects.notes = {{ upstream = "notes", get = "/" }}
        tools.add = {{ examples = [{{}}], effects = {{ notes = 1 }} }}
        """,
    )
    outcome = project.test(only="retry:add:again")
    assert outcome.having("passed") == {"retry:add:again"}, outcome.output
