"""A probe whose stand-in answers from a recording or an OpenAPI document."""

import json
import shlex
import tomllib

import pytest

from tests.probe.conftest import blamed, probe, toolrig
from tests.recording.conftest import entry, har

DOCUMENT = """
openapi: 3.0.3
servers: [{url: "https://api.tracker.test"}]
paths:
  /tasks/{id}:
    get:
      responses:
        200:
          content:
            application/json:
              schema: {properties: {no such field: {type: string, example: from the document}}}
"""
TASK = "https://api.tracker.test/tasks/7"
EXAMPLE = "example:sound_choking:1"


@pytest.mark.parametrize("kind", ["recording", "openapi"])
def test_a_tool_that_chokes_on_plain_json_runs_to_the_end(folder, kind):
    recorded = har(entry(f"GET {TASK}", {"no such field": "from the recording"}))
    (folder / "source").write_text(DOCUMENT if kind == "openapi" else json.dumps(recorded))
    outcome = probe(folder, f"--{kind}", "source", "--init", "-k", "example", tools=["sound_chok"])
    assert (outcome.having("passed"), blamed(outcome)) == ({EXAMPLE}, set()), outcome.output
    assert "from the " in outcome.checks[EXAMPLE]["timeline"][-1]["text"]
    assert f"--{kind} source" in shlex.join(shlex.split(outcome.checks[EXAMPLE]["rerun"]))

    written = tomllib.loads((folder / "toolrig.toml").read_text())
    assert written["upstreams"]["api.tracker.test"][kind] == "source"
    assert toolrig(folder, "test", "-k", "example").having("passed") == {EXAMPLE}


@pytest.mark.parametrize("kind", ["recording", "openapi"])
def test_a_file_of_another_kind_is_refused_before_the_server_starts(tmp_path, kind):
    (tmp_path / "other.json").write_text("{}")
    outcome = probe(tmp_path, f"--{kind}", "other.json")
    assert outcome.exit_code == 2 and "other.json: It is not a" in outcome.output
