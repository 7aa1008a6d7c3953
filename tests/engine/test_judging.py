"""The finer rules of the three families, on a server whose answers each test chooses."""

import base64
import html
import json
from urllib.parse import quote, quote_plus

import pytest

from toolrig.testing.secrets import find

AUTHOR = 'author = {"name": "Ann", "home": "Zürich"}'
UNKNOWN = 'raise Refused(f"Unknown tool: {name}")'
SECRET = 'Müller & "Söhne" 🏦/AG'


def in_base64(text):
    return base64.b64encode(text.encode()).decode()


@pytest.mark.parametrize(
    "escape",
    [
        str,
        str.upper,
        json.dumps,
        lambda text: json.dumps(json.dumps(text)),
        lambda text: json.dumps(text).replace("/", r"\/"),
        ascii,
        quote,
        quote_plus,
        html.escape,
        lambda text: in_base64(json.dumps({"client": text})),
        lambda text: text.replace("ü", "u\u0308"),
    ],
)
def test_hidden_text_is_found_in_any_escaping(escape):
    assert find(SECRET, json.dumps({"debug": escape(SECRET)}))
    assert not find(SECRET, json.dumps({"debug": escape(SECRET.replace("AG", "KG"))}))


def test_in_other_capitals_only_a_whole_word_is_a_leak():
    assert find("reno", "stock in Reno")
    assert not find("reno", "Renovation")


def test_a_leak_check_with_no_control_warns(notes):
    outcome = notes.edit("toolrig.toml", "Zürich", "Zurich").test(only="leak")
    assert (outcome.exit_code, outcome.having("warned")) == (0, {"leak:get_author:reader"})
    assert "proves nothing" in outcome.output
    assert notes.test("--strict", only="leak").exit_code == 1


@pytest.mark.parametrize(
    ("value", "warning"),
    [
        ("2**53 + 1", "result.at is 9007199254740993, an integer above 2^53"),
        (
            '["2026-01-31T10:00:00"]',
            'result.at.0 is "2026-01-31T10:00:00", a datetime with no zone',
        ),
        ('[2**53, "2026-01-31T10:00:00Z", "2026-01-31T10:00:00+01:00", "2026-01-31"]', None),
    ],
)
def test_values_that_hosts_misread_warn(notes, value, warning):
    notes.edit("server.py", AUTHOR, f'author = {{"at": {value}}}')
    outcome = notes.test(only="example:get_author")
    assert outcome.checks["example:get_author:1"]["status"] == ("warned" if warning else "passed")
    assert (warning or "") in outcome.output


def test_a_result_outside_its_schema_fails(notes):
    schema = '"outputSchema": {"type": "object", "properties": {"home": {"type": "integer"}}},'
    outcome = notes.edit("server.py", '"annotations":', f'{schema} "annotations":').test()
    assert outcome.failed == {"example:get_author:1"}
    assert 'result.home: "Zürich" is not of type "integer"' in outcome.output


def test_an_answer_past_the_deadline_fails(notes):
    notes.edit("server.py", AUTHOR, f"sys.stdin.read(); {AUTHOR}")
    notes.write(
        "toolrig.toml",
        """
        command = ["{python}", "-S", "server.py"]
        deadline = 0.2
        callers.writer.token = "writer-secret"
        tools.get_author.examples = [{}]
    """,
    )
    outcome = notes.test(only="example:get_author")
    assert outcome.failed == {"example:get_author:1"}
    assert "no answer" in outcome.output


def test_a_trace_id_in_every_refusal_is_no_telling_denial(notes):
    notes.edit("server.py", UNKNOWN, UNKNOWN.replace("{name}", "{name} ({os.urandom(8).hex()})"))
    assert notes.test(only="permission:add_note").exit_code == 0


def test_a_suggestion_that_names_the_hidden_tool_tells(notes):
    hint = 'raise Refused(f"Unknown tool: {name}" + ("" if name in TOOLS else ". Try add_note"))'
    outcome = notes.edit("server.py", UNKNOWN, hint).test(only="permission:add_note:reader")
    assert outcome.exit_code == 1


def test_a_server_that_will_not_start_without_a_token_refuses_anonymous(notes):
    notes.edit("server.py", "for line in sys.stdin:", "assert ROLE\nfor line in sys.stdin:")
    outcome = notes.test(only="permission:add_note:anonymous")
    assert outcome.having("passed") == {"permission:add_note:anonymous"}


def test_a_tool_with_no_decision_is_not_passed(notes):
    notes.edit("toolrig.toml", 'allow = ["writer", "reader"]', "")
    outcome = notes.test(only="get_author and not reuse")
    assert outcome.having("skipped") == {"permission:get_author"}
    assert outcome.having("passed") == {"example:get_author:1", "leak:get_author:reader"}
