"""`toolrig test` fails a tool's result that clients would refuse."""

import pytest

from tests.engine.conftest import Project
from tests.inspection.plain_server import tool

WHEN = {"type": "object", "properties": {"at": {"type": "string", "format": "date-time"}}}
IMAGE = {"type": "image", "data": "aGk="}


def example_of(folder, result, *faults, examples="examples = [{ order = 'a' }]", **changes):
    server = f"Plain(*{faults}, tools={[tool(**changes)]}, adding={{'tools/call': {result}}})"
    project = Project(folder)
    project.write("odd.py", f"from tests.inspection.plain_server import Plain\napp = {server}")
    project.write("toolrig.toml", f'target = "odd:app"\n[tools.find_order]\n{examples}')
    (check,) = project.test(only="example").checks.values()
    return check["status"], check["facts"].get("rule"), " ".join(check["evidence"])


@pytest.mark.parametrize(
    ("result", "evidence"),
    [
        ({"content": [{"type": "text", "text": {"a": 1}}]}, "text must be text, not an object"),
        ({"content": [{"type": "json", "json": {}}]}, 'not "json"'),
        ({"content": [IMAGE]}, "content[0].mimeType is missing"),
        ({"content": [{**IMAGE, "mimeType": "image/png", "data": "data:,a"}]}, "must be base64"),
        ({"isError": None}, "isError is null"),
    ],
)
def test_a_malformed_result_fails(tmp_path, result, evidence):
    status, rule, said = example_of(tmp_path, result)
    assert (status, rule) == ("failed", "bad_result")
    assert evidence in said


def test_a_malformed_refusal_fails(tmp_path):
    refusal = {"isError": True, "content": [{"type": "text", "text": "No.", "annotations": None}]}
    failing = "failing_examples = [{ arguments = { order = 'a' }, error = 'No.' }]"
    assert example_of(tmp_path, refusal, examples=failing)[:2] == ("failed", "bad_result")


def test_the_revision_decides_whether_structured_content_may_be_a_list(tmp_path):
    result = {"structuredContent": [1]}
    assert example_of(tmp_path / "new", result)[0] == "passed"
    assert example_of(tmp_path / "old", result, "legacy")[:2] == ("failed", "bad_result")


def test_a_format_in_the_output_schema_is_held_to(tmp_path):
    def at(text):
        result = {"structuredContent": {"at": text}}
        return example_of(tmp_path / text[:3], result, outputSchema=WHEN)[:2]

    assert at("yesterday") == ("failed", "output_schema")
    assert at("2026-01-02 03:04:05+0100")[0] == "passed"
