"""What is sent fits its type, whatever happened to the model after it was built."""

from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    Field,
    SecretStr,
    computed_field,
    create_model,
    dataclasses,
    field_validator,
    model_validator,
)
from typing_extensions import TypedDict

from toolrig.contract.inputs import InputCodec
from toolrig.contract.results import BadResult, ResultCodec


class Entry(TypedDict):
    id: int


class Inner(BaseModel):
    note: str


@pytest.mark.parametrize(
    ("annotation", "sound", "changed"),
    [
        (str, "null", None),
        (SecretStr, "a", None),
        (Inner, Inner(note="a"), None),
        (Inner, Inner(note="a"), Inner.model_construct(note=None)),
        (list[int], [1], [1, None]),
        (dict[str, int], {"note": 1}, {"note": None}),
        (Literal["open"], "open", "shut"),
        (Entry, {"id": 1}, {}),
        (Annotated[float, Field(lt=1)], 0.5, 1.0),
        (Annotated[int, AfterValidator(abs), Field(le=5)], 1, 6),
        (Annotated[Decimal, AfterValidator(abs), Field(le=5)], Decimal(1), Decimal(6)),
        (Annotated[list[int], Field(max_length=1)], [1], [1, 2]),
        (Annotated[str, Field(min_length=1)], "a", ""),
        (Annotated[str, Field(pattern=r"^\w+$")], "é", "a b"),
        (Annotated[Decimal, Field(ge=0)], Decimal("1E+3"), Decimal(-5)),
        (Annotated[Decimal, Field(decimal_places=2)], Decimal("0.10"), Decimal("0.001")),
        (Annotated[date, Field(ge=date(2000, 1, 1))], date(2027, 1, 2), date(1999, 1, 1)),
        (AwareDatetime, datetime(2027, 1, 2, tzinfo=UTC), datetime(2027, 1, 2)),
    ],
    ids=repr,
)
def test_a_change_that_breaks_the_type_is_found(annotation, sound, changed):
    # Beside a field that may be null, which must excuse no other.
    kind = create_model("Row", value=(annotation, ...), note=(str | None, None))
    codec, row = ResultCodec(kind), kind(value=sound)
    assert codec.encode(row) == row.model_dump_json().encode()
    row.value = changed
    with pytest.raises(BadResult):
        codec.encode(row)


def test_a_pydantic_dataclass_and_a_computed_field_are_held_to_their_types():
    @dataclasses.dataclass
    class Count:
        value: int = Field(ge=0)

    class Total(BaseModel):
        @computed_field
        def value(self) -> int:
            return None

    count = Count(1)
    count.value = -1
    for value in (count, Total()):
        with pytest.raises(BadResult, match=r"result\.value"):
            ResultCodec(type(value)).encode(value)


def test_a_sound_change_is_sent_and_no_validator_runs_twice():
    class Price(BaseModel):
        cents: int = Field(ge=0)

        @field_validator("cents")
        @classmethod
        def from_dollars(cls, value):
            return value * 100

    price = Price(cents=2)
    price.cents += 1
    assert ResultCodec(Price).encode(price) == b'{"cents":201}'


def test_only_a_format_that_every_value_meets_is_published():
    kind = create_model("Times", day=(date, ...), aware=(AwareDatetime, ...), any=(datetime, ...))
    assert ResultCodec(kind).schema["properties"] == {
        "day": {"type": "string", "format": "date"},
        "aware": {"type": "string", "format": "date-time"},
        "any": {"type": "string"},
    }


def test_a_model_that_turns_aliases_off_does_so_for_itself_alone():
    class Line(BaseModel):
        unit_price: int = Field(1, alias="unitPrice")

    class Order(BaseModel, serialize_by_alias=False, validate_by_alias=False):
        first_line: Line = Field(alias="firstLine")

        @model_validator(mode="before")
        @classmethod
        def unchanged(cls, value):
            return value

        @computed_field(alias="lineCount")
        def line_count(self) -> int:
            return 1

    order, sent = Order(first_line=Line()), {"first_line": {"unitPrice": 1}}
    result, given = ResultCodec(Order), InputCodec(Order, "")
    assert result.encode(order) == b'{"first_line":{"unitPrice":1},"line_count":1}'
    assert list(result.schema["properties"]) == ["first_line", "line_count"]
    assert (given.encode(order), given.decode(sent)) == (sent, order)


def test_a_dataclass_can_turn_aliases_off_too():
    @dataclasses.dataclass(config={"serialize_by_alias": False})
    class Line:
        unit_price: int = Field(alias="unitPrice")

    assert ResultCodec(Line).encode(Line(unitPrice=1)) == b'{"unit_price":1}'
