"""What must hold on every pydantic that toolrig installs beside."""

from typing import Annotated

import pytest
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    Secret,
    SecretBytes,
    SecretStr,
    field_serializer,
    model_serializer,
)

from toolrig import InvalidInput, Write
from toolrig.contract.calls import Contract
from toolrig.contract.results import ResultCodec

STARS = "**********"


class Pin(Secret[int]):
    pass


class Login(BaseModel):
    password: SecretStr
    user: str

    @field_serializer("password", "user")
    def in_full(self, value):
        return value.get_secret_value() if isinstance(value, SecretStr) else value


class SignIn(Write[None]):
    """Sign in."""

    login: Login
    pin: Pin
    keys: list[SecretBytes]
    token: Annotated[SecretStr, PlainSerializer(SecretStr.get_secret_value)]
    code: Secret[int] | None = Field(None, alias="c", description="From the letter.")


def test_a_secret_is_found_by_its_type_whatever_serializes_it():
    codec = Contract.of(SignIn).input
    login = {"password": "p", "user": "ada"}
    sent = {"login": login, "pin": 7, "keys": ["YQ=="], "token": "t", "c": 1}
    call = codec.decode(sent)
    assert codec.encode(call) == sent
    hidden = {"login": login | {"password": STARS}, "keys": [STARS]}
    assert codec.masked(call) == dict.fromkeys(sent, STARS) | hidden


class Card(BaseModel):
    pin: Secret[int]
    spare: "Card | None" = None

    @model_serializer
    def in_full(self):
        return {"pin": self.pin.get_secret_value(), "spare": self.spare}


class Store(Write[None]):
    """Store secrets."""

    card: Card
    keys: Annotated[
        list[SecretStr], PlainSerializer(lambda keys: [each.get_secret_value() for each in keys])
    ]
    day: Annotated[int, PlainSerializer(str)]


def test_no_serializer_above_a_secret_reveals_it():
    codec = Contract.of(Store).input
    sent = {"card": {"pin": 1, "spare": {"pin": 2, "spare": None}}, "keys": ["k"], "day": "3"}
    call = codec.decode(sent)
    assert codec.encode(call) == sent
    card = {"pin": STARS, "spare": {"pin": STARS, "spare": None}}
    assert codec.masked(call) == {"card": card, "keys": [STARS], "day": "3"}


class Open(BaseModel):
    model_config = ConfigDict(extra="allow", polymorphic_serialization=True)
    __pydantic_extra__: dict[str, int]

    name: str


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str


class Secretive(Open):
    salary: int


def test_our_rules_win_over_a_models_own_config_and_leave_the_model_as_it_was():
    class Hire(Write[None]):
        """Hire."""

        people: list[Open]

    codec = Contract.of(Hire).input
    with pytest.raises(InvalidInput, match=r"people\[0\].age: Unknown field"):
        codec.decode({"people": [{"name": "Ada", "age": 36}]})
    assert codec.decode({"people": [{"name": "Ada"}]}).people[0].model_dump() == {"name": "Ada"}
    assert ResultCodec(Closed).decode({"name": "Ada", "new": 1}) == Closed(name="Ada")
    assert ResultCodec(list[Open]).encode([Secretive(name="A", salary=1)]) == b'[{"name":"A"}]'
    assert Open.__pydantic_complete__ and Open(name="Ada", age="36").age == 36
