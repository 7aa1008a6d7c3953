"""`toolrig test` on a command, once the file names an upstream."""

import select
import socket

import pytest

from tests.engine.conftest import Project
from toolrig.testing import seal

SERVER = """
    import json, os, socket, sys, urllib.request

    def call():
        open("called", "w").close()
        if port := os.environ.get("DATABASE"):
            socket.create_connection(("127.0.0.1", port)).close()
        return urllib.request.urlopen(os.environ["MAIL"] + "/inbox", timeout=10).read().decode()

    def answer(method):
        if method == "initialize":
            info = {"name": "mail", "version": "1"}
            return {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": info}
        if method == "tools/list":
            hints, schema = {"readOnlyHint": True}, {"type": "object"}
            return {"tools": [{"name": "inbox", "inputSchema": schema, "annotations": hints}]}
        try:
            return {"content": [{"type": "text", "text": call()}]} if "/call" in method else None
        except OSError as error:
            return {"content": [{"type": "text", "text": repr(error)}], "isError": True}

    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = answer(request["method"])
            reply = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


@pytest.fixture
def mail(tmp_path):
    def write(*, top="", env="", url="https://mail.test"):
        file = f"""
            command = ["{{python}}", "server.py"]
            env = {{ MAIL = "{url}" {env} }}
            {top}
            [upstreams.mail]
            app = "tests.seal.conftest:echo"
            url = "{url}"
            [tools.inbox]
            examples = [{{}}]
        """
        return Project(tmp_path).write("server.py", SERVER).write("toolrig.toml", file)

    return write


def test_its_url_is_routed_and_it_still_writes_files(needs_seal, mail):
    project = mail()
    outcome = project.test(only="example or upstream or refused")
    assert {"upstream:mail", "fault:inbox:refused"} < outcome.having("passed"), outcome.output
    assert outcome.exit_code == 0
    assert "ConnectionRefusedError" in str(outcome.checks["fault:inbox:refused"])
    assert (project.folder / "called").exists()


def test_it_reaches_another_address_only_with_reach(needs_seal, mail):
    with socket.create_server(("127.0.0.1", 0)) as database:
        port = database.getsockname()[1]
        outcome = mail(env=f', DATABASE = "{port}"').test(only="example")
        assert outcome.exit_code == 1
        assert f'reach = ["localhost:{port}"]' in outcome.output
        assert not select.select([database], [], [], 0)[0]

        allowed = mail(env=f', DATABASE = "{port}"', top=f'reach = ["127.0.0.1:{port}"]')
        assert allowed.test(only="example").exit_code == 0
        assert select.select([database], [], [], 0)[0]


def test_where_there_is_no_seal_it_says_so_and_goes_on(mail, monkeypatch):
    monkeypatch.setattr(seal, "obstacle", lambda **_: "The seal needs Linux.")
    with socket.create_server(("127.0.0.1", 0)) as real:
        project = mail(url=f"https://localhost:{real.getsockname()[1]}")
        outcome = project.test(only="example or upstream")
    assert outcome.exit_code == 0
    assert "upstream:mail" in outcome.having("passed")
    assert "network is not closed" in outcome.output and "needs Linux" in outcome.output
