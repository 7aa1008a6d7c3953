"""No output holds a value of the command or URL that could be a secret."""

import json
import shlex
import socket
import sys

import pytest

from tests.report.conftest import serve, toolrig
from toolrig.testing.engine.runner import Runner
from toolrig.testing.results import failed
from toolrig.testing.secrets import Secrets, possible_secrets, secrets_in

FORMS = ("json", "junit", "sarif", "html", "markdown")
#: Each holds "zq" in its secret, and nowhere else.
NAMED = [
    "https://h.test/mcp?api_key=zq+ab%2fzq",
    "http://zqzqzqzq@h.test/mcp",
    "https://zqzqzqzq:x-oauth-basic@h.test",
    "postgres://me:zq@zq/zq@h.test/db",
    "--password zqab",
    "--password=zq'zq&zq",
    "--db-pass 'zq and zq'",
    "env DB_PASS=zqab",
    "-e GITHUB_PAT=zqab",
    "--env=MYSQL_PWD=zqab",
    "--dsn 'host=h password=zqab user=me'",
    """--dsn "host=h password='zq zq'" """,
    "'Server=h;Pwd=zqab;Uid=me'",
    """--config '{"a": {"apiKey": "zq\\"zq", "b": 1}}'""",
    """--headers '{"Authorization":"Bearer zqzqzqzq"}'""",
    "--header 'Authorization: Bearer zqzqzqzq'",
    "--header X-Api-Key:zqab",
    "-accessToken zqab",
]
UNNAMED = [
    "--password zq",
    "-p zqab",
    "https://h.test/mcp?k=zqzqzqzq&x=1",
    "https://h.test/s/zq9f8e7d6c5b4a3zq/mcp",
    "sk-zqzqzqzqzq",
    "--anything ghp_zqzqzqzq",
]
HARMLESS = [
    "npx -y @modelcontextprotocol/server-github@2025.4.8",
    "uvx -p 3.12 mcp-server-time --local-timezone=Europe/London",
    "docker run -i --rm -p 8080:80 -e GITHUB_TOKEN ghcr.io/github/github-mcp-server",
    "python server.py --max-tokens 1000 --region us-east-1 --path /srv/data --no-auth production",
    "--token-env DEPLOY_TOKEN --key-file keys/server.pem --passive always --pattern something",
    "http://127.0.0.1:8000/mcp?debug=1",
]


def words_of(line):
    return [line] if "'" in line and " " not in line and line[0] == "-" else shlex.split(line)


def rerun_of(words):
    return Runner(["toolrig", "check"], ["--", *words]).settle(failed("No.").named("a:b")).rerun


@pytest.mark.parametrize("line", NAMED + UNNAMED)
def test_a_rerun_line_holds_none(line):
    rerun = rerun_of(words_of(line))
    assert "zq" not in rerun and "[redacted]" in rerun
    assert rerun.startswith("toolrig check -k a:b -- ")


@pytest.mark.parametrize("line", NAMED)
def test_a_server_that_repeats_its_command_gives_none_away(line):
    words = words_of(line)
    secrets = Secrets(*secrets_in(words, {}))
    assert "zq" not in secrets.clean(" ".join(words)) + secrets.clean(json.dumps(words))


@pytest.mark.parametrize("line", HARMLESS)
def test_the_rest_of_a_command_is_left_so_that_it_runs(line):
    assert rerun_of(line.split()) == shlex.join(
        ["toolrig", "check", "-k", "a:b", "--", *line.split()]
    )


def test_variables_are_read_by_name_and_within_their_values():
    env = {"PWD": "/home/someone", "PATH": "/usr/local/bin", "USE_TOKEN": "true", "DB_PASS": "abcd"}
    env |= {"DSN": "host=h password=efgh", "TEAM": "123e4567-e89b-12d3-a456-426614174000"}
    assert set(secrets_in([], env)) == {"abcd", "efgh"}
    assert set(possible_secrets([], env)) == {"abcd", "efgh", env["TEAM"]}


def test_no_report_of_a_real_run_holds_one(here):
    serve(here, {"name": "stock", "inputSchema": {"type": "objet"}})
    files = [word for form in FORMS for word in (f"--{form}", f"report.{form}")]
    words = [word for line in NAMED + UNNAMED for word in words_of(line)]
    ran = toolrig("check", *files, "-v", "--", sys.executable, "server.py", *words)
    assert ran.exit_code == 1
    for text in [ran.output, *((here / each).read_text("utf-8") for each in files[1::2])]:
        assert "[redacted]" in text and "zq" not in text


@pytest.mark.parametrize("url", ["http://zqzqzqzq@{}/mcp", "http://{}/?api_key=zq+%2fzq"])
def test_nor_does_that_of_a_run_that_reached_nothing(here, url):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        ran = toolrig("check", url.format(address), "--markdown", "r.md")
    assert ran.exit_code and "zq" not in ran.output + (here / "r.md").read_text("utf-8")


def test_a_password_that_is_one_of_toolrigs_words_changes_no_id_or_rule():
    runner = Runner(["toolrig", "test"], secrets=Secrets("example", "test", "echo"))
    result = runner.settle(failed("It is example.", facts={"rule": "echo"}).named("example:a:1"))
    assert (result.message, result.facts["rule"]) == ("It is [redacted].", "echo")
    assert result.rerun == "toolrig test -k example:a:1"
