"""Contracts in the styles that people write them."""

import json
import math
import socket
import sys
import typing
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from typing import Annotated, ClassVar, Generic, Literal, NotRequired, TypeVar

import pytest
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from toolrig import ActionError, DefinitionError, Image, InvalidInput, Read, Text, check
from toolrig.contract.calls import Contract
from toolrig.contract.definitions import read_docstring
from toolrig.contract.errors import error_from_json
from toolrig.contract.results import BadResult

T = TypeVar("T")


def contract(annotation=int, result=int, errors=()):
    kind = TypedDict("kind", {"x": annotation})  # noqa: UP013
    return Contract("act", "Act.", writes=False, input=kind, result=result, errors=errors)


def decoded(annotation, value):
    return contract(annotation).input.decode({"x": value})["x"]


def refusal(annotation, value):
    with pytest.raises(InvalidInput) as raised:
        decoded(annotation, value)
    return raised.value


class Place(TypedDict):
    city: str


class Address(Place):
    floor: NotRequired[int]


@dataclass
class Person:
    homes: list[Address]


def test_a_typed_dict_works_at_any_depth():
    sent = {"homes": [{"city": "Oslo"}]}
    assert decoded(Person, sent) == Person([{"city": "Oslo"}])
    assert refusal(Address, {"city": "Oslo", "flor": 1}).suggestion == {"x.floor": 1}
    assert contract(result=Address).result.encode({"city": "A", "pin": 1}) == b'{"city":"A"}'


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="pydantic takes it from 3.12 on")
def test_the_standard_typed_dict_is_refused_with_what_to_import():
    class Old(typing.TypedDict):
        city: str

    with pytest.raises(DefinitionError, match=r"typing_extensions\.TypedDict"):
        contract(Old)


class Purge(BaseModel):
    days: int = 1
    dry_run: bool = False

    def __init__(self, **fields):
        super().__init__(**{"days": 7, **fields})


def test_a_model_with_its_own_init_is_decoded_as_strictly_as_any():
    assert decoded(list[Purge], [{"dry_run": True}]) == [Purge(days=7, dry_run=True)]
    assert refusal(Purge, {"dryrun": True}).suggestion == {"x.dry_run": True}
    assert refusal(Purge, {"days": True}).issues[0].path == "x.days"


class Level(IntEnum):
    LOW = 1


class Colour(Enum):
    RED = "red"


def test_a_key_may_be_an_integer_choice():
    assert decoded(dict[Level, Level], {"1": 1}) == {Level.LOW: Level.LOW}
    assert decoded(dict[Literal[1, 2], str], {"2": "b"}) == {2: "b"}
    assert refusal(dict[Level, int], {"true": 1}).message == "x: Input should be 1."
    assert refusal(dict[Colour, Colour], {"tan": "red"}).message == "x: Input should be 'red'."


def test_an_iterable_is_checked_before_the_handler_reads_it():
    assert decoded(Iterable[int], [1, 2]) == [1, 2]
    assert refusal(Iterable[int], [1, "two"]).issues[0].path == "x[1]"


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: int = 0


def test_a_union_with_tags_but_no_discriminator_is_explained_as_one_with():
    assert refusal(Cat | Dog, {}).message == "x.kind: Field required: one of 'cat', 'dog'."
    error = refusal(Cat | Dog, {"kind": "dog", "tricks": True})
    assert error.message == "x.tricks: Input should be a valid integer."


@pytest.mark.parametrize("result", [bytes, bytes | None, int | bytes, bytes | str])
def test_bytes_are_written_in_the_alphabet_that_the_schema_names(result):
    codec = contract(result=result).result
    assert codec.encode(b"\xff\xff\xfe") == b'"///+"'
    assert contract(result=bytes | str).result.encode("a-b_c") == b'"a-b_c"'
    assert contract(result=bytes).result.decode("///+") == b"\xff\xff\xfe"


class Login(BaseModel):
    name: str
    password: str = Field(exclude=True)


def test_a_client_reads_a_result_whose_required_field_is_never_sent():
    codec = contract(result=Login).result
    read = codec.decode_json(codec.encode(Login(name="ada", password="secret")))
    assert (read.name, read.password) == ("ada", None)


@dataclass
class Range:
    most: float = math.inf
    marker: int = Field(default=object())
    width: float = field(init=False, default=0)


def test_a_schema_holds_only_json_and_only_what_can_be_sent():
    properties = contract(Range).input.schema["$defs"]["Range"]["properties"]
    assert properties == {"most": {"type": "number"}, "marker": {"type": "integer"}}


class Listing(Read[list[T]], Generic[T]):
    tags: list[str] = []  # noqa: RUF012
    more: list[str] = Field(default=[])
    sorts: ClassVar[list[str]] = ["name"]


class ListUsers(Listing["User"]):
    """List users."""


class ListStaff(ListUsers):
    """List staff."""


class GetUser(Read["User"]):
    """Get a user."""


@dataclass
class User:
    id: int


def test_a_generic_or_quoted_result_is_still_checked():
    row = {"id": 1, "password": "secret"}
    for kind in (ListUsers, ListStaff):
        assert json.loads(Contract.of(kind).result.encode([row])) == [{"id": 1}]
    assert Contract.of(GetUser).result.decode(row) == User(1)
    with pytest.raises(DefinitionError, match="what T is"):
        Contract.of(Listing)


def test_each_call_gets_its_own_copy_of_a_mutable_default():
    ListUsers().tags.append("a")
    ListUsers().more.append("a")
    assert (ListUsers().tags, ListUsers().more, ListUsers.sorts) == ([], [], ["name"])


class Refused(ActionError):
    pass


class OnHold(Refused):
    account: str


class Unsendable(ActionError):
    connection: socket.socket


def test_declaring_an_error_declares_its_subclasses():
    assert error_from_json(OnHold(account="1").to_json(), [Refused]) == OnHold(account="1")


def test_an_error_that_cannot_cross_json_is_told():
    with pytest.raises(DefinitionError, match="socket"):
        contract(errors=(Unsendable,))
    with pytest.raises(BadResult, match="socket"):
        Unsendable(connection=None).to_json()


@pytest.mark.parametrize("result", [Image | None, list[str | Image], Text | list[Image]])
def test_content_mixed_with_data_is_a_mistake(result):
    with pytest.raises(DefinitionError, match="mixes content with data"):
        contract(result=result)


def test_a_pattern_that_cannot_be_compiled_is_a_mistake():
    with pytest.raises(DefinitionError, match="look-around"):
        contract(Annotated[str, Field(pattern="(?!a)")])


def test_a_field_check_refuses_in_its_own_words_whatever_it_is_given():
    positive = check(lambda text: int(text) > 0, "Not positive", suggest=lambda text: text[9])
    assert refusal(Annotated[str, positive], "abc").message == "x: Not positive."


def test_an_async_field_check_never_passes_unasked():
    async def never(text):
        return False

    with pytest.raises(DefinitionError, match="cannot be async"):
        check(never, "No")
    with pytest.raises(TypeError, match="coroutine"):
        decoded(Annotated[str, check(lambda text: never(text), "No")], "a")


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    days (int): How old.\n\n    keep: What\n        to keep.",
        "Parameters\n----------\ndays : int\n    How old.\nkeep\n    What to keep.",
        ":param days: How old.\n:type days: int\n:param keep: What\n    to keep.",
    ],
)
def test_only_the_arguments_are_taken_out_of_a_description(section):
    rest = "Returns\n-------\nint" if "---" in section else "Never do this on a Friday."
    description, arguments = read_docstring(f"Purge.\n\n{section}\n\n{rest}")
    assert description == f"Purge.\n\n{rest}"
    assert arguments["days"] == "How old."
