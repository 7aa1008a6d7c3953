"""A server on HTTP that toolrig starts, and callers that differ by more than a token."""

import dataclasses
import json
import sys

import psutil
import pytest
from click.testing import CliRunner

from tests.processes.conftest import BANK, ON_HTTP, ON_STDIO, TELLER, URL
from tests.sweep.servers.bank import build
from toolrig.cli.main import main
from toolrig.testing import ListeningCommand, Rig, Sandbox, Upstream, seal

RULE = "allow = ['boss']\ndeny = ['clerk']\n"


def test_it_is_started_killed_in_a_crash_and_ended(project, started):
    outcome = project.write("toolrig.toml", ON_HTTP + BANK).test(only="fault:pay:crash")
    assert outcome.having("passed") == {"fault:pay:crash"}, outcome.output
    assert len(started()) > 1
    assert not any(map(psutil.pid_exists, started()))


def test_one_that_does_not_come_up_is_reported_with_its_output(project):
    file = f"command = ['sh', '-c', 'echo no licence; exit 2']\nurl = '{URL}'"
    outcome = project.write("toolrig.toml", file).test()
    assert outcome.exit_code == 2
    assert "code 2 before it listened" in outcome.output and "no licence" in outcome.output


def test_one_that_dies_in_a_call_is_reported_with_its_output(project, monkeypatch):
    monkeypatch.setenv("QUIRK", "dies")
    outcome = project.write("toolrig.toml", ON_HTTP + BANK).test(only="example:account")
    assert outcome.exit_code == 1
    assert "code 7" in outcome.output and "out of memory" in outcome.output


@pytest.mark.parametrize(
    ("start", "clerk", "failed"),
    [
        (ON_STDIO, "env = { READ_ONLY = '1' }", set()),
        (ON_STDIO, "env = { MISSPELT = '1' }", {"permission:pay:clerk"}),
        (ON_HTTP, "args = ['--read-only']", set()),
        # The server takes a caller with no header for the boss.
        (ON_HTTP, "headers = { X-Role = 'clerk' }", {"permission:pay:anonymous"}),
    ],
    ids=["env", "no env", "args", "headers"],
)
def test_callers_differ(project, start, clerk, failed):
    project.write("toolrig.toml", f"{start}{BANK}{RULE}[callers]\nboss = {{}}\nclerk.{clerk}")
    outcome = project.test(only="permission:pay")
    assert outcome.failed == failed, outcome.output
    assert outcome.having("passed") == {"permission:pay:boss", "permission:pay:clerk"} - failed


def test_claims_are_judged_by_the_servers_own_verifier(project):
    project.write(
        "claimed.py",
        """
        import os
        from toolrig import App, jwt, roles

        def build():
            app = App("a", auth=jwt(issuer=os.environ["ISS"], audience=os.environ["AUD"]))

            @app.read(allow=roles("boss"))
            def pay() -> str:
                "Pay."
                return "paid"

            return app
        """,
    ).write(
        "toolrig.toml",
        f"""target = "claimed:build"
env = {{ ISS = "{{issuer}}", AUD = "{{issuer.audience}}" }}
surfaces = ["mcp"]
callers.boss.claims = {{ sub = "ann", roles = ["boss"] }}
callers.clerk.claims = {{ sub = "bob" }}
[tools.pay]
examples = [{{}}]
{RULE}""",
    )
    outcome = project.test(only="permission")
    assert len(outcome.having("passed")) == len(outcome.checks) == 3, outcome.output


@pytest.mark.parametrize(
    ("file", "said"),
    [
        (f"{ON_STDIO}\nurl = 'http://127.0.0.1:8000/mcp'", "{port}"),
        (f"{ON_STDIO}\nurl = 'http://example.test:{{port}}/mcp'", "127.0.0.1"),
        (f"{ON_STDIO}\ncallers.a.headers = {{ A = 'b' }}", "has no headers"),
        (f"{ON_HTTP}\ncallers.a.headers = {{ 'A B' = 'c' }}", "only letters"),
        (f"{ON_HTTP}\ncallers.a.headers = {{ A = 'é' }}", "printable ASCII"),
        (f"{ON_STDIO}\ncallers.a.claims = {{}}", "Tell the server"),
        (f"{ON_STDIO}\nenv.A = '{{issuer}}'", "only once a caller has"),
        (f"{ON_STDIO}\nenv.A = '{{issuer.jwks}}'\ncallers.a.claims = {{}}", "issuer.jwks_url"),
        (f"{ON_STDIO}\ncallers.a = {{ token = 't', claims = {{}} }}", "not token and claims"),
        ("target = 'a:b'\ncallers.a.env = { A = 'b' }", "need a `command`"),
    ],
    ids=range(10),
)
def test_mistakes(project, file, said):
    outcome = project.write("toolrig.toml", file).test()
    assert outcome.exit_code == 2
    assert said in outcome.output


@pytest.mark.parametrize(
    ("command", "only"), [("check", "schema"), ("probe", "fault:account:unavailable")]
)
def test_check_and_probe_start_it_too(command, only, tmp_path, monkeypatch):
    if command == "probe" and (obstacle := seal.obstacle()):
        pytest.skip(obstacle)
    monkeypatch.setenv("BANK_URL", "http://bank.test")
    monkeypatch.chdir(tmp_path)
    words = [command, URL, "--json", "out.json", "-k", only, "--", sys.executable, *TELLER[1:]]
    ran = CliRunner().invoke(main, [*words, "--http"])
    assert ran.exit_code == 0, ran.output
    checks = json.loads((tmp_path / "out.json").read_text())["checks"]
    assert "passed" in {each["status"] for each in checks}


def test_by_hand():
    server = ListeningCommand([*TELLER, "--http"], {"BANK_URL": "{upstreams.bank}"}, url=URL)
    kiosk = dataclasses.replace(server, env={**server.env, "READ_ONLY": "1"})
    payment = {"amount": 1, "key": "k"}
    with (
        Sandbox({"bank": Upstream(app=build)}) as sandbox,
        Rig(sandbox.filled(server), variants={"kiosk": sandbox.filled(kiosk)}) as rig,
    ):
        assert not rig.client(variant="kiosk").attempt("pay", payment).ok
        assert rig.client().attempt("pay", payment).ok
        rig.restart()
        assert rig.client().attempt("pay", payment).ok
        assert len(sandbox.requests_to("POST /payments")) == 2
        with pytest.raises(ValueError, match="Did you mean 'kiosk'"):
            rig.client(variant="kiosc")
