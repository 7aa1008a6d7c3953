from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated
from uuid import UUID

import pytest
from pydantic import AfterValidator, BaseModel, Field, PlainSerializer

from toolrig import (
    ActionError,
    App,
    Audio,
    Content,
    Image,
    Internal,
    Read,
    Resource,
    ResourceLink,
    Text,
    anyone,
)


class Product(BaseModel):
    price: float


class CostedProduct(Product):
    cost: str


@dataclass
class Plain:
    price: float


def returning(annotation, value):
    """An app with one action, and its call."""

    class Get(Read[annotation]):
        """Get it."""

    app = App("test")

    @app.handle(allow=anyone)
    async def get(call: Get):
        if isinstance(value, Exception):
            raise value
        return value

    return app, Get()


@pytest.mark.verifies("toolrig:error:internal")
async def test_a_failure_is_internal_and_only_the_log_has_its_cause(wire, caplog):
    failures = [
        (int, RuntimeError("password=hunter2"), "hunter2"),
        (Product, {"hunter2": 1}, "price"),
        (Plain, Plain("hunter2"), "hunter2"),
        (Product, Product.model_construct(), "lacks ['price']"),
        (list[Product], [Product(price=1), Product(price=float("nan"))], "result[1].price"),
        (float, float("inf"), "NaN or infinity"),
        (str, "lone \ud800", "surrogates"),
    ]
    for annotation, value, logged in failures:
        caplog.clear()
        app, call = returning(annotation, value)
        async with wire(app) as rig:
            reply = await rig.client().reply(call)
        assert type(reply.error) is Internal
        assert b"hunter2" not in reply.body
        assert logged in caplog.text
        assert reply.error.reference in caplog.text


class OnHold(ActionError):
    """The account is on hold."""

    error_class = "clarify"
    since: date


@pytest.mark.verifies("toolrig:error:declared")
async def test_a_declared_error_arrives_as_it_was_raised(wire):
    class Check(Read[int, OnHold]):
        """Check."""

    app = App("test")

    @app.handle(allow=anyone)
    async def check(call: Check) -> int:
        raise OnHold(since=date(2027, 1, 2))

    async with wire(app) as rig:
        assert await rig.client().attempt(Check()) == OnHold(since=date(2027, 1, 2))
        with pytest.raises(OnHold, match="on hold"):
            await rig.client().call(Check())
        sent = (await rig.client().reply(Check())).error.to_json()
    assert sent == {
        "error": "on_hold",
        "class": "clarify",
        "message": "The account is on hold.",
        "since": "2027-01-02",
    }


@pytest.mark.verifies("toolrig:result:undeclared-field")
async def test_only_declared_fields_are_sent(wire):
    for value in (CostedProduct(price=2, cost="hunter2"), {"price": 2, "cost": "hunter2"}):
        app, call = returning(list[Product], [value])
        async with wire(app) as rig:
            reply = await rig.client().reply(call)
        assert reply.value == [{"price": 2}]
        assert b"hunter2" not in reply.body


class Awkward(BaseModel):
    raw: bytes
    day: date
    id: UUID
    amount: Decimal
    unit_price: int = Field(serialization_alias="unitPrice")


@pytest.mark.verifies("toolrig:result:round-trip")
async def test_a_typed_client_gets_the_same_value(wire):
    awkward = Awkward(
        raw=b"\xff\x00\xfe",
        day=date(2027, 1, 2),
        id=UUID(int=7),
        amount=Decimal("0.10"),
        unit_price=3,
    )
    values = [(Awkward, awkward), (list[int], []), (None, None), (str, "[1]"), (str, "é\n\u2028")]
    for annotation, value in [*values, (dict[str, int], {"result": 1}), (bytes, b"\xff")]:
        app, call = returning(annotation, value)
        async with wire(app) as rig:
            assert await rig.client().call(call) == value


@pytest.mark.verifies("toolrig:result:content")
async def test_content_arrives_whole(wire):
    image = Image(b"\x89PNG\xff\xfe\xfd")
    mixed = [
        Text("Look:"),
        image,
        Audio(b"RIFF\xff"),
        Resource("file:///a.txt", text="a", mime_type="text/plain"),
        Resource("file:///a.bin", blob=b"\xff"),
        ResourceLink("file:///b.txt", name="b"),
    ]
    for annotation, value in [(Image, image), (list[Content], mixed)]:
        app, call = returning(annotation, value)
        async with wire(app) as rig:
            assert await rig.client().call(call) == value


@pytest.mark.verifies("toolrig:result:changed-model")
async def test_a_model_that_was_changed_is_checked_again(wire, caplog):
    class Stock(BaseModel):
        name: str = "Widget"
        count: int = Field(1, ge=0)

    for field, value in [("name", None), ("count", -5)]:
        rows = [Stock(), Stock()]
        setattr(rows[1], field, value)
        app, call = returning(list[Stock], rows)
        async with wire(app) as rig:
            assert type(await rig.client().attempt(call)) is Internal
        assert f"result[1].{field}" in caplog.text


@pytest.mark.verifies("toolrig:result:own-names")
async def test_a_model_may_choose_its_own_names(wire):
    class Row(BaseModel, serialize_by_alias=False):
        unit_price: int = Field(alias="UNIT_PRICE")

    app, call = returning(Row, {"UNIT_PRICE": 3})
    async with wire(app) as rig:
        assert await rig.client().call("get") == {"unit_price": 3}
        assert await rig.client().call(call) == Row(UNIT_PRICE=3)


@pytest.mark.verifies("toolrig:result:round-trip")
async def test_a_validator_does_not_change_a_result_a_second_time(wire):
    class Price(BaseModel):
        cents: Annotated[int, AfterValidator(lambda dollars: dollars * 100)]
        day: date = date(2027, 1, 2)

    class SentInDollars(BaseModel):
        cents: Annotated[
            int, AfterValidator(lambda dollars: dollars * 100), PlainSerializer(lambda n: n // 100)
        ]

    for kind in (Price, SentInDollars):
        app, call = returning(list[kind], [kind(cents=2)])
        async with wire(app) as rig:
            assert await rig.client().call(call) == [kind(cents=2)]
