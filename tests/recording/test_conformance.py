"""A request that breaks an OpenAPI document."""

import json

import pytest

from tests.recording.test_documents import answering
from tests.sweep.test_judgement import sweep as sweep
from toolrig.testing.sandbox.messages import Occasion

ORDER = {
    "required": ["id", "item"],
    "properties": {
        "id": {"type": "integer", "readOnly": True},
        "item": {"type": "string"},
        "kind": {"enum": ["sale", "gift"]},
        "count": {"type": "integer", "minimum": 0, "exclusiveMinimum": True},
        "parent": {"nullable": True, "allOf": [{"$ref": "#/components/schemas/Order"}]},
        "tag": {"oneOf": [{"type": "string"}, {"maxLength": 9}]},
        "far": {"$ref": "other.yaml#/Far"},
    },
}
BODY = {"application/json": {"schema": {"$ref": "#/components/schemas/Order"}}}
LIMIT = {"in": "query", "name": "limit", "required": True, "schema": {"type": "integer"}}
DOCUMENT = {
    "openapi": "3.0.3",
    "servers": [{"url": "https://api.shop.test"}],
    "components": {"schemas": {"Order": ORDER}},
    "paths": {
        "/orders": {
            "get": {"parameters": [LIMIT], **answering(example=[{"id": "first"}])},
            "post": {"requestBody": {"required": True, "content": BODY}, **answering(example=1)},
        },
        "/orders/{id}": {
            "parameters": [{"in": "path", "name": "id", "schema": {"type": "integer"}}],
            "get": answering(example=1),
        },
    },
}


def objections(client):
    return [it.text for each in client.sandbox.requests for it in each.objections]


@pytest.mark.parametrize(
    ("line", "body", "complaint"),
    [
        ("GET /orders?limit=5&other=1", None, None),
        ("POST /orders", {"item": "a", "count": 1, "parent": None, "tag": "a", "far": 1}, None),
        ("POST /oauth/token", None, None),
        ("GET /orders", None, "GET /orders: it lacks the query parameter `limit`"),
        ("GET /orders?limit=all", None, 'the query parameter `limit`: "all" is not of type'),
        ("GET /orders/x", None, "GET /orders/{id}: the path parameter `id`"),
        ("PUT /orders/1", None, "openapi has no PUT /orders/1"),
        ("POST /orders", None, "it lacks a body"),
        ("POST /orders", {}, '"item" is a required property'),
        ("POST /orders", {"item": "a", "count": 0}, "`count` in the body"),
        ("POST /orders", {"item": "a", "parent": {"item": 1}}, "`parent.item` in the body"),
    ],
)
def test_a_request_is_held_to_the_document(serving, line, body, complaint):
    with serving(openapi=DOCUMENT) as client:
        client.request(*line.split(), json=body)
        found = objections(client)
        assert [complaint in each for each in found] == [True] * bool(complaint), found
        if complaint:
            with pytest.raises(AssertionError):
                client.sandbox.verify()


def test_a_value_from_an_invented_answer_is_not_the_tools_fault(serving):
    with serving(openapi=DOCUMENT) as client:
        client.get(f"/orders/{client.get('/orders?limit=1').json()[0]['id']}")
        assert objections(client) == []


def test_made_up_arguments_are_not_the_tools_fault_but_its_own_values_are(serving):
    with serving(openapi=DOCUMENT) as client:
        for body in ({"item": "a", "kind": "KIND4471"}, {}, {"item": "kind4471", "kind": "loan"}):
            client.sandbox.reset()
            client.sandbox.begin(Occasion("make", ("kind4471",), is_made_up=True))
            client.post("/orders", json=body)
            assert len(objections(client)) == (body.get("kind") == "loan")


@pytest.mark.parametrize(("item", "rule"), [("5", "off_spec"), ('"pen"', None)])
def test_an_example_that_breaks_the_document_is_a_finding(project, sweep, item, rule):
    project.write("shop.json", json.dumps(DOCUMENT))
    code = f"""
        @server.tool()
        async def subject():
            return await bank("POST", "/orders", json={{"item": {item}}})
    """
    file = """target = "server:server"
        sandboxed = true
        upstreams.bank = { openapi = "shop.json", env = "BANK_URL" }
    """
    outcome = sweep(code, "tools.subject.examples = [{}]", "example", file)
    assert outcome.checks["example:subject:1"]["facts"].get("rule") == rule
    assert outcome.exit_code == bool(rule)
