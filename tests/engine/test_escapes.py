"""A target in toolrig's own process reaches only what the file names, for as long as it lives."""

import select
import socket
import subprocess
import sys

import pytest

SERVER = """
    import atexit, os, socket, threading
    from contextlib import asynccontextmanager
    from pathlib import Path
    from urllib.request import urlopen
    from mcp.server import MCPServer
    from starlette.responses import JSONResponse

    WHEN, PORT = os.environ["WHEN"].split(), int(os.environ["PORT"])

    def note(line):
        with Path(__file__).with_name("notes").open("a") as file:
            print(line, file=file)

    async def fake(scope, receive, send):
        if scope["type"] == "http":
            note(scope["path"])
            await JSONResponse([])(scope, receive, send)

    def knock(when):
        if when in WHEN:
            try:
                socket.create_connection(("127.0.0.1", PORT)).close()
            except OSError:
                note(when)
                if "raises" in WHEN:
                    raise RuntimeError("no database") from None

    def once_the_run_is_over():
        threading.main_thread().join()
        knock("timer")

    @asynccontextmanager
    async def lifespan(_):
        knock("start")
        yield
        urlopen("https://mail.test/outbox", timeout=10).close()
        knock("end")

    def build():
        server = MCPServer("mail", lifespan=lifespan)

        @server.tool()
        def inbox() -> str:
            knock("call")
            if "timer" in WHEN:
                timer = threading.Timer(0, once_the_run_is_over)
                timer.daemon = False
                timer.start()
                atexit.register(knock, "exit")
            with urlopen("https://mail.test/inbox", timeout=10) as response:
                return response.read().decode()

        return server

    knock("import")
    server = build()
"""


@pytest.fixture
def database():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


def was_reached(listener):
    return bool(select.select([listener], [], [], 0)[0])


@pytest.fixture
def mail(project, database):
    def described(when, more="", target="server"):
        file = f"""
            target = "mail:{target}"
            sandboxed = true
            env = {{ WHEN = "{when}", PORT = "{database.getsockname()[1]}" }}
            upstreams.mail = {{ app = "mail:fake", url = "https://mail.test" }}
            tools.inbox.examples = [{{}}]
            {more}
        """
        return project.write("mail.py", SERVER).write("toolrig.toml", file)

    return described


@pytest.mark.parametrize("runner", [["toolrig", "test"], ["pytest"]])
def test_nothing_gets_out_from_its_import_to_the_end_of_the_process(mail, database, runner):
    folder = mail("import start end timer exit").folder
    command = [sys.executable, "-m", *runner, "toolrig.toml", "-k", "example or upstream"]
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "As it started, it tried to reach an address" in ran.stdout
    assert ("As it stopped: A request" in ran.stdout) == (runner != ["pytest"])
    notes = (folder / "notes").read_text().split()
    assert notes == ["import", "start", "/inbox", "/outbox", "end", "timer", "exit"]
    assert not was_reached(database)


@pytest.mark.parametrize(
    ("when", "target", "exit_code"),
    [("import", "server", 2), ("start", "server", 2), ("call", "server", 1), ("end", "build", 1)],
)
def test_a_server_with_a_local_database_is_told_the_line_to_add(
    mail, database, when, target, exit_code
):
    line = f'reach = ["localhost:{database.getsockname()[1]}"]'
    outcome = mail(f"{when} raises", target=target).test(only="example")
    assert outcome.exit_code == exit_code
    assert line in " ".join(outcome.output.split())
    assert not was_reached(database)

    assert mail(f"{when} raises", line, target).test(only="example").exit_code == 0
    assert was_reached(database)


def test_a_mistake_in_reach_is_shown_without_its_password(mail):
    outcome = mail("", 'reach = ["postgres://me:hunter22@db:5432"]').test()
    assert (outcome.exit_code, "hunter22" in outcome.output) == (2, False)
    assert "Give a host and a port" in outcome.output


@pytest.mark.parametrize(("sandboxed", "status"), [("sandboxed = true", "failed"), ("", "skipped")])
def test_an_upstream_that_no_example_reached_fails_the_run(mail, sandboxed, status):
    project = mail("", 'upstreams.crm = { app = "mail:fake", env = "CMR_URL" }')
    outcome = project.edit("toolrig.toml", "sandboxed = true", sandboxed).test(only="upstream")
    assert outcome.having(status) >= {"upstream:crm"}
    if sandboxed:
        assert (outcome.exit_code, outcome.having("passed")) == (1, {"upstream:mail"})
        assert "CMR_URL" in outcome.output
