"""An OpenAPI document as a fake."""

import jsonschema
import pytest

from tests.recording.conftest import API, entry, har
from toolrig.testing.sandbox import SandboxError

ORDER = {
    "type": "object",
    "required": ["id"],
    "properties": {
        "id": {"type": "string", "pattern": "^[A-F]{3}-[0-9]{2}$"},
        "count": {"type": "integer", "minimum": 10},
        "state": {"enum": ["open", "shut"]},
        "parent": {"$ref": "#/components/schemas/Order"},
        "lines": {"type": "array", "items": {"$ref": "#/components/schemas/Order"}},
    },
}


def answering(**media):
    return {"responses": {"200": {"content": {"application/json": media}}}}


def document(paths, **more):
    return {"openapi": "3.1.0", "paths": paths, "components": {"schemas": {"Order": ORDER}}, **more}


def test_an_answer_is_an_example_or_else_fits_the_schema(serving):
    schema = {"$ref": "#/components/schemas/Order"}
    paths = {
        "/orders/{id}": {"get": answering(schema=schema), "delete": {"responses": {"204": {}}}},
        "/": {"get": answering(example="root")},
        "/orders/mine": {"get": answering(schema=schema, example={"id": "mine"})},
        "/files/{path}": {"get": answering(examples={"one": {"$ref": "#/one"}})},
    }
    with serving(openapi=document(paths, one={"value": ["file"]})) as client:
        order = client.get("/orders/7").json()
        jsonschema.validate(order, document({}, **schema))
        assert order.keys() == ORDER["properties"].keys()
        assert client.get("/orders/mine").json() == {"id": "mine"}
        assert client.get("/files/a/b.txt").json() == ["file"]
        assert client.get("/other/route").json()["name"] == "Stand-in"
        assert client.delete("/orders/7").status_code == 204
        assert all(each.invented for each in client.sandbox.requests)


def test_no_answer_leads_to_another_page_for_ever(serving):
    page = {"items": [1], "has_more": True, "next_cursor": "x", "links": {"next": "/2"}}
    with serving(openapi=document({"/all": {"get": answering(example=page)}})) as client:
        last = {"items": [1], "has_more": False, "next_cursor": None, "links": {"next": None}}
        assert client.get("/all").json() == last
        assert client.get("/all?page=2").json()["items"] == []


@pytest.mark.parametrize(("url", "path"), [(API, "/v2/me"), (f"{API}/v2", "/me"), (API, "/me")])
def test_the_path_of_a_server_may_be_in_the_url_or_the_request(serving, url, path):
    servers = [{"url": API + "/{version}", "variables": {"version": {"default": "v2"}}}]
    with serving(
        url, openapi=document({"/me": {"get": answering(example=1)}}, servers=servers)
    ) as c:
        assert c.get(path).json() == 1


def test_swagger_in_yaml_keeps_dates_and_words_as_text(serving):
    text = """\
swagger: "2.0"
basePath: /v1
paths:
  /me:
    get:
      responses:
        200:
          schema: {$ref: "#/definitions/Me"}
definitions:
  Me: {properties: {born: {example: 1990-01-31}, country: {enum: [NO]}, name: {example: Zoë}}}
"""
    with serving(openapi=text.replace("\n", "\r\n").encode("utf-8-sig")) as client:
        assert client.get("/v1/me").json() == {"born": "1990-01-31", "country": "NO", "name": "Zoë"}


def test_a_recording_answers_before_the_document(serving):
    paths = {each: {"get": answering(example="document")} for each in ("/a", "/b")}
    with serving(openapi=document(paths), recording=har(entry("GET /a", "recording"))) as client:
        assert [client.get(each).json() for each in paths] == ["recording", "document"]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("a: [", "neither JSON nor YAML"),
        ("a: 1", "not an OpenAPI"),
        ("openapi: 3.0", "no operation"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(serving, text, complaint):
    with pytest.raises(SandboxError, match=complaint), serving(openapi=text):
        pass
