import json
import re
from typing import Annotated, Any, Literal

import jsonschema_rs
import pytest
from pydantic import BaseModel, Field

from tests.toolkit.test_calls import chat
from toolrig import App, anyone
from toolrig.surfaces.toolkit import AsyncToolkit, Toolkit


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]
    pups: list["Dog"] = []


def defined(annotation, provider="openai-responses", **options):
    app = App("x")

    @app.read(allow=anyone)
    async def take(value: annotation) -> None:
        """Take a value."""

    with Toolkit(app) as kit:
        return kit.definitions(provider, **options)[0]


def objects_in(node):
    if isinstance(node, dict):
        if node.get("type") == "object":
            yield node
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from objects_in(child)


async def test_a_caller_is_offered_only_what_it_may_see(build):
    async def names(token):
        tools = await AsyncToolkit(build, token=token).definitions("openai-chat")
        return {tool["function"]["name"] for tool in tools}

    public = {"find_pet", "search", "photo", "dossier"}
    assert await names(None) == public
    assert await names("guest-token") == public | {"records"}
    assert await names("vet-token") == public | {"records", "feed", "rehome"}


@pytest.mark.parametrize("provider", ["openai-chat", "openai-responses", "anthropic", "gemini"])
async def test_definitions_hold_no_key_and_are_the_users_to_change(build, provider):
    kit = AsyncToolkit(build, token="vet-token")
    first = await kit.definitions(provider)
    before = json.dumps(first)
    assert "What it answers to." in before and "idempotency_key" not in before
    first[0].clear()
    assert json.dumps(await kit.definitions(provider)) == before


async def test_a_name_that_providers_refuse_has_a_stand_in(build):
    kit = AsyncToolkit(build, actions=["search"])
    [tool] = await kit.definitions("anthropic")
    assert all(re.fullmatch(r"\w+", name) for name in tool["input_schema"]["properties"])
    assert (await kit.run(chat("search", {"sort_by": "age"}))).value["order"] == "age"


def test_stand_ins_do_not_clash():
    app = App("x")

    @app.read(allow=anyone)
    async def take(a_b: int, other: Annotated[int, Field(alias="a.b")]) -> list[int]:
        """Take two."""
        return [a_b, other]

    with Toolkit(app) as kit:
        assert kit.definitions("anthropic")[0]["input_schema"]["required"] == ["a_b", "a_b2"]
        assert kit.run(chat("take", {"a_b": 1, "a_b2": 2})).value == [1, 2]


async def test_in_strict_mode_null_stands_for_every_default(build):
    kit = AsyncToolkit(build, actions=["search"])
    [tool] = await kit.definitions("openai-responses", strict=True)
    schema = tool["parameters"]
    arguments = dict.fromkeys(schema["properties"]) | {"like": {"name": "Rex", "age": None}}
    assert tool["strict"] is True and jsonschema_rs.is_valid(schema, arguments)
    assert "default: 5" in schema["properties"]["most"]["description"]
    plain = await kit.run(chat("search", {"like": {"name": "Rex"}}))
    assert plain.ok and (await kit.run(chat("search", arguments))).value == plain.value


def test_strict_objects_are_closed_and_require_every_field():
    tool = defined(Annotated[Cat | Dog, Field(discriminator="kind")], strict=True)
    found = list(objects_in(tool["parameters"]))
    assert tool["strict"] is True and len(found) == 3
    for each in found:
        assert (each["additionalProperties"], each["required"]) == (False, [*each["properties"]])
    assert tool["parameters"]["properties"]["value"]["anyOf"][0]["properties"]["kind"]["enum"] == [
        "cat"
    ]
    assert not re.search('"(oneOf|default|discriminator)"', json.dumps(tool))


@pytest.mark.parametrize(
    ("annotation", "value"),
    [(dict[str, int], {"a": 1}), (tuple[int, str], [1, "a"]), (Any, {"a": 1}), (list[Any], [1])],
)
def test_a_tool_that_strict_mode_cannot_express_is_sent_plain(annotation, value):
    tool = defined(annotation, strict=True)
    assert tool["strict"] is False and jsonschema_rs.is_valid(tool["parameters"], {"value": value})


def test_a_tuple_has_items():
    assert "items" in defined(tuple[int, str])["parameters"]["properties"]["value"]


def test_a_rule_that_the_definition_lost_still_holds():
    app = App("x")

    @app.read(allow=anyone)
    async def take(count: Annotated[float, Field(gt=0)]) -> None:
        """Take some."""

    with Toolkit(app) as kit:
        [declared] = kit.definitions("gemini")[0]["function_declarations"]
        assert jsonschema_rs.is_valid(declared["parameters_json_schema"], {"count": 0})
        assert kit.run({"name": "take", "args": {"count": 0}}).error.error == "invalid_input"


def test_a_wrong_provider_is_refused():
    with pytest.raises(ValueError, match="Did you mean 'openai-chat'"):
        defined(int, "openai")
    with pytest.raises(ValueError, match="strict=True is for"):
        defined(int, "gemini", strict=True)
