from dataclasses import dataclass
from typing import Annotated, Any, Literal
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, PositiveInt
from typing_extensions import TypedDict

from toolrig import App, InvalidInput, Issue, Limits, anyone


class Model(BaseModel):
    retries: int = 0


@dataclass
class Data:
    retries: int = 0


class Typed(TypedDict, total=False):
    retries: int


class Card(BaseModel):
    kind: Literal["card"]


class Cash(BaseModel):
    kind: Literal["cash"]


def echo_app(**options):
    app = App("test", **options)

    @app.read(allow=anyone)
    async def echo(
        dry_run: bool = False,
        limit: PositiveInt = 20,
        ratio: float = 1,
        text: str = "",
        tags: list[int] | None = None,
        model: Model | None = None,
        data: Data | None = None,
        typed: Typed | None = None,
        payment: Annotated[Card | Cash, Field(discriminator="kind")] | None = None,
        anything: Any = None,
    ) -> dict[str, Any]:
        """Say what the handler got."""
        return locals()

    return app


async def refusal(client, arguments):
    error = (await client.attempt("echo", arguments)).error
    assert type(error) is InvalidInput
    return error


@pytest.mark.verifies("toolrig:error:invalid_input")
async def test_every_issue_is_told_with_its_path(wire):
    async with wire(echo_app()) as rig:
        error = await refusal(rig.client(), {"limit": 0, "tags": [1, "x"], "payment": {}})
    assert set(error.issues) == {
        Issue("limit", "Input should be greater than 0."),
        Issue("tags[1]", "Input should be a valid integer."),
        Issue("payment", "Needs 'kind', one of 'card', 'cash'."),
    }
    assert error.error_class == "correctable"


@pytest.mark.verifies("toolrig:input:unknown-field")
async def test_a_misspelt_field_is_refused_at_any_depth(wire):
    async with wire(echo_app()) as rig:
        error = await refusal(rig.client(), {"dryrun": True})
        assert error.issues == [Issue("dryrun", "Unknown field. Did you mean 'dry_run'?")]
        assert error.suggestion == {"dry_run": True}
        for holder in ("model", "data", "typed"):
            error = await refusal(rig.client(), {holder: {"retrys": 3}})
            assert [issue.path for issue in error.issues] == [f"{holder}.retrys"]
            assert error.suggestion == {f"{holder}.retries": 3}


@pytest.mark.verifies("toolrig:input:strict")
async def test_a_wrong_type_is_never_converted(wire):
    wrong = [("limit", True), ("limit", 5.5), ("dry_run", 1), ("text", 5), ("ratio", "NaN")]
    async with wire(echo_app()) as rig:
        for name, value in wrong:
            error = await refusal(rig.client(), {name: value})
            assert [issue.path for issue in error.issues] == [name]


@pytest.mark.verifies("toolrig:input:repair")
async def test_the_three_repairs(wire):
    async with wire(echo_app()) as rig:
        client = rig.client()
        got = await client.call(
            "echo", {"tags": "[1, 2.0]", "model": '{"retries": 2}', "limit": None}
        )
        assert (got["tags"], got["model"], got["limit"]) == ([1, 2], {"retries": 2}, 20)
        for text in ("[1]", "123", "null"):
            got = await client.call("echo", {"text": text, "anything": text, "limit": 5.0})
            assert (got["text"], got["anything"], got["limit"]) == (text, text, 5)


@pytest.mark.verifies("toolrig:input:any-name")
async def test_any_parameter_name_works(wire):
    app = App("test")

    @app.read(allow=anyone)
    async def odd(schema: int, model_config: int, _own: int, help: int, ctx: int, call: int) -> int:
        """Add."""
        return schema + model_config + _own + help + ctx + call

    names = ["schema", "model_config", "_own", "help", "ctx", "call"]
    async with wire(app) as rig:
        assert await rig.client().call("odd", dict.fromkeys(names, 1)) == 6


@pytest.mark.verifies("toolrig:input:limits")
async def test_input_past_a_limit_is_refused(wire):
    async with wire(echo_app(limits=Limits(message_bytes=2000, depth=4))) as rig:
        client = rig.client()
        deep = await refusal(client, {"anything": [[[[1]]]]})
        assert "deeper than the limit of 4" in deep.message
        large = await client.attempt("echo", {"text": "x" * 2001})
        assert "limit of 2000 bytes" in large.error.message
        assert (await client.call("echo", {"anything": [[[1]]]}))["anything"] == [[[1]]]


@pytest.mark.verifies("toolrig:input:stand-in")
async def test_a_name_that_providers_refuse_has_a_stand_in(wire):
    app = App("test")

    @app.write(allow=anyone)
    async def order(
        by: Annotated[str, Field(alias="sort[by]")],
        id: Annotated[UUID, Field(default_factory=uuid4)],
    ) -> str:
        """Put in order."""
        return by

    async with wire(app) as rig:
        client = rig.client()
        for name in ("sort_by", "sort[by]", "sort_by"):
            assert await client.call("order", {name: "age"}, key="k") == "age"
        both = await client.attempt("order", {"sort_by": "a", "sort[by]": "b"})
        assert type(both.error) is InvalidInput
