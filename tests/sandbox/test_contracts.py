import json
from contextlib import contextmanager

import pytest
from click.testing import CliRunner
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.sandbox.ledger import ledger
from toolrig.cli.main import main
from toolrig.testing.config.shapes import differences
from toolrig.testing.sandbox import Credential, Sandbox, Upstream

FILE = """
target = "never.imported:app"

[upstreams.ledger]
app = "tests.sandbox.ledger:ledger"
env = "LEDGER_URL"
credential = { token = "fake-key", header = "X-Key" }
real = { url_env = "REAL_URL", token_env = "REAL_KEY" }

[[upstreams.ledger.contract]]
request = "GET /rows/9"
status = 404
shape = { error = "=not_found" }

[[upstreams.ledger.contract]]
request = "GET /rows"
authenticated = false
status = 401

[[upstreams.ledger.contract]]
request = "POST /rows"
body = { due = 2027-01-02 }
status = 201
shape = { id = "integer", due = "string" }
"""


@pytest.fixture
def contract(tmp_path):
    def run(*options, text=FILE):
        (tmp_path / "toolrig.toml").write_text(text)
        report = tmp_path / "report.json"
        arguments = ["contract", str(tmp_path), "--json", str(report), *options]
        ran = CliRunner(env={"COLUMNS": "200"}).invoke(main, arguments, catch_exceptions=False)
        checks = json.loads(report.read_text())["checks"] if report.exists() else []
        return ran, {c["id"].removeprefix("contract:ledger:"): c["status"] for c in checks}

    return run


@pytest.fixture
def real(monkeypatch):
    @contextmanager
    def stand_in(app):
        upstream = Upstream(app=app, credential=Credential("real-s3cret", "X-Key"))
        with Sandbox({"real": upstream}, in_process=False) as box:
            monkeypatch.setenv("REAL_URL", box.address("real"))
            monkeypatch.setenv("REAL_KEY", "real-s3cret")
            yield box

    return stand_in


def test_the_same_cases_run_on_both_sides_but_a_write_only_on_the_fake(contract, real):
    with real(ledger) as box:
        ran, statuses = contract()
    assert ran.exit_code == 0
    assert statuses.pop("real:POST:/rows:201") == "skipped"
    assert list(statuses.values()) == ["passed"] * 5
    assert [request.method for request in box.requests] == ["GET", "GET"]


def test_a_case_can_opt_in_to_writing(contract, real):
    with real(ledger) as box:
        _, statuses = contract("--on", "real", text=FILE + "on_real = true")
        assert box.get("real", "/rows") == [{"id": 1, "due": "2027-01-02"}]
    assert list(statuses.values()) == ["passed"] * 3


def test_a_changed_404_body_fails_with_its_path_and_none_of_its_values(contract, real):
    changed, body = ledger(), {"error": {"code": "Ada Lovelace real-s3cret"}}
    changed.routes.insert(0, Route("/rows/{id}", lambda request: JSONResponse(body, 404)))
    with real(changed):
        ran, statuses = contract()
    assert ran.exit_code == 1
    assert [id for id in statuses if statuses[id] == "failed"] == ["real:GET:/rows/9:404"]
    assert "$.error should be =not_found, but is object" in ran.output
    assert "Lovelace" not in ran.output and "s3cret" not in ran.output


def test_a_fake_that_drifts_fails_too(contract):
    ran, statuses = contract("--on", "fake", text=FILE.replace("status = 404", "status = 410"))
    assert (ran.exit_code, statuses["fake:GET:/rows/9:410"]) == (1, "failed")
    assert "should be 410, but is 404" in ran.output


def test_a_real_side_that_is_down_fails(contract, real):
    with real(ledger):
        pass
    ran, statuses = contract("--on", "real")
    assert (ran.exit_code, statuses["real:GET:/rows:401"]) == (1, "failed")


def test_without_its_variables_the_real_side_is_skipped_unless_asked_for(contract):
    ran, statuses = contract()
    assert (ran.exit_code, statuses["real"]) == (0, "skipped")
    ran, _ = contract("--on", "real")
    assert ran.exit_code == 2 and "REAL_KEY is not set" in ran.output


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"integer"', '"intger"', "Did you mean 'integer'"),
        ('"=not_found"', '"not_found"', 'write "=not_found"'),
        ("GET /rows/9", "/rows/9", "Give a method and a path"),
        ("authenticated", "authenticate", "Did you mean 'authenticated'"),
        ('env = "LEDGER_URL"', 'env = "L"\nrate_limit = "often"', "like '10/second'"),
        ('env = "LEDGER_URL"', 'env = "L"\nstaging = "https://a.test"', "either `app`"),
        ("ledger:ledger", "ledger:leger", "Did you mean 'ledger'"),
        (FILE[FILE.index("[[") :], "", "no contract cases"),
    ],
)
def test_a_mistake_in_the_file_exits_2(contract, old, new, message):
    ran, _ = contract(text=FILE.replace(old, new, 1))
    assert ran.exit_code == 2 and message in ran.output, ran.output


@pytest.mark.parametrize(
    ("shape", "value", "expected"),
    [
        ({"a": "number", "b?": "string"}, {"a": 1, "new": 2}, []),
        ({"b?": "string"}, {"b": None}, []),
        ({"a": "string|null", "b": "any"}, {"a": None, "b": []}, []),
        ("=open|=closed", "closed", []),
        ("=open|=closed", "shut", ["$ should be =open|=closed, but is other text"]),
        ({"a": "integer"}, {"a": True}, ["$.a should be integer, but is boolean"]),
        ({"a": True}, {"a": 1}, ["$.a should be exactly true"]),
        ({"a b": "string"}, {"c": 1}, ['$["a b"] is missing; $ has c']),
        (
            [{"id": "string"}],
            [{"id": "1"}, {"id": 2}],
            ["$[1].id should be string, but is integer"],
        ),
        (["string"], {}, ["$ should be array, but is object"]),
        (["string"], [], ["$ is empty, so its items were not checked"]),
        ([], [1], ["$ should be empty"]),
    ],
)
def test_shapes(shape, value, expected):
    assert [str(each) for each in differences(shape, value)] == expected


def test_a_known_failure_excuses_a_case_until_it_passes(contract):
    noted = FILE + '[known_failures]\n"contract:ledger:fake:GET:/rows/9:404" = "Soon."'
    ran, statuses = contract("--on", "fake", text=noted.replace("=not_found", "=gone"))
    assert (ran.exit_code, statuses["fake:GET:/rows/9:404"]) == (0, "known_failure")
    assert contract("--on", "fake", text=noted)[0].exit_code == 1
