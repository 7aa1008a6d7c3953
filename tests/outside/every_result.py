"""A tool for each type that a result may have. `n` seeds its value, so a failure can be rerun."""

import dataclasses
import datetime as dt
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from enum import Enum, IntEnum, IntFlag
from fractions import Fraction
from ipaddress import IPv4Address, IPv4Network, IPv6Address
from pathlib import Path
from random import Random
from typing import Annotated, Any, Literal, NamedTuple, NotRequired
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic as p
from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypedDict

from toolrig import App, Audio, Content, Image, Resource, ResourceLink, Text, anyone

ZONES = [dt.UTC, ZoneInfo("Europe/Amsterdam"), dt.timezone(-dt.timedelta(hours=23, minutes=59))]


def one_of(*values):
    return lambda random: random.choice(values)


def several(make, into=list):
    return lambda random: into(make(random) for _ in range(random.randrange(4)))


def pairs(key, value, into=dict):
    return several(lambda random: (key(random), value(random)), into)


def text(random):
    pieces = ["a", "null", " ", '"', "\\", "\n", "\0", "é", "\u2028", "😀", "NaN", "__proto__"]
    return "".join(random.choices(pieces, k=random.randrange(4)))


def integer(random):
    return random.randrange(-(10 ** random.randrange(30)), 10 ** random.randrange(30))


def number(random):
    return random.choice([0.0, -0.0, 1.0, 5e-324, 1.7e308, random.uniform(-1e6, 1e6)])


def raw(random):
    return random.randbytes(random.randrange(9))


def naive(random):
    seconds = random.randrange(9990 * 365 * 86400) + random.choice([0, 0.5])
    return dt.datetime(1, 1, 3) + dt.timedelta(seconds=seconds)


def aware(random):
    return naive(random).replace(tzinfo=random.choice(ZONES))


def moment(random):
    return random.choice([naive, aware])(random)


def duration(random):
    return dt.timedelta(seconds=random.choice([0, 1.5, -90, 400 * 86400, random.uniform(0, 1e6)]))


class Colour(Enum):
    red = "red"
    green = "green"


class Level(IntEnum):
    low = 1
    high = 2


class Access(IntFlag):
    read = 1
    write = 2


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Named(BaseModel):
    name: str


class Labelled(BaseModel):
    name: str
    label: str = ""


class Tree(BaseModel):
    born: dt.datetime
    children: list["Tree"] = []


class Point(NamedTuple):
    x: int
    at: dt.time


class Loose(TypedDict):
    id: int
    note: NotRequired[str]


@dataclasses.dataclass
class Plain:
    took: dt.timedelta
    note: str | None = None


class Defaults(BaseModel):
    name: str = Field("", min_length=1, pattern="^[a-z]+$")
    count: int = Field(0, ge=1)
    price: Decimal = Field(Decimal(0), gt=0)
    cost: Decimal = Field(0, ge=0)
    note: str = None
    hidden: str = Field("x", exclude=True)


class Aliased(BaseModel):
    model_config = ConfigDict(extra="forbid", use_enum_values=True, ser_json_timedelta="float")
    unit_price: int = Field(serialization_alias="unitPrice")
    colour: Colour
    took: dt.timedelta

    @p.computed_field
    def double(self) -> int:
        return 2 * self.unit_price


class Unaliased(Aliased):
    model_config = ConfigDict(serialize_by_alias=False)


class Stamped(BaseModel):
    at: dt.datetime

    @p.field_serializer("at")
    def as_year(self, at):
        return at.year


class Sparse(BaseModel):
    note: str | None

    @p.model_serializer(mode="wrap")
    def without_nulls(self, write):
        return {name: value for name, value in write(self).items() if value is not None}


def aliased(kind):
    return lambda r: kind(unit_price=integer(r), colour=r.choice([*Colour]), took=duration(r))


urls = one_of("https://a.example/?sort[by]=a|b", "http://bücher.example/{x}^", "http://[::1]/%")
Overlapping = Annotated[
    Annotated[Named, p.Tag("Named")] | Annotated[Labelled, p.Tag("Labelled")],
    p.Discriminator(lambda value: type(value).__name__),
]
TYPES = {
    "none": (None, one_of(None)),
    "any": (Any, one_of(None, 0, False, "", [], {}, {"__proto__": [1]})),
    "json_value": (p.JsonValue, one_of(None, 0, "a", [1], {"a": {}})),
    "bool": (bool, one_of(True, False)),
    "int": (int, integer),
    "float": (float, number),
    "cents": (Annotated[float, Field(multiple_of=0.01)], lambda r: r.randrange(1000) / 100),
    "complex": (complex, lambda r: complex(r.random(), -1)),
    "fraction": (Fraction, lambda r: Fraction(integer(r), 7)),
    "decimal": (Decimal, one_of(*map(Decimal, ["0.10", "-1E+3", "1E-9", "0E-8"]))),
    "money": (p.condecimal(ge=0, max_digits=9, decimal_places=2), one_of(Decimal("1E+3"), 0)),
    "str": (str, text),
    "short": (Annotated[str, Field(max_length=2)], one_of("😀😀", "")),
    "word": (Annotated[str, Field(pattern=r"^\w+\-\d$")], one_of("é-٣", "a-1")),
    "caseless": (Annotated[str, Field(pattern=re.compile("(?i)^(?=a)ab$"))], one_of("AB")),
    "claimed": (Annotated[str, Field(json_schema_extra={"format": "email"})], text),
    "bytes": (bytes, raw),
    "base64": (p.Base64Bytes, raw),
    "date": (dt.date, lambda r: naive(r).date()),
    "datetime": (dt.datetime, moment),
    "naive": (p.NaiveDatetime, naive),
    "aware": (p.AwareDatetime, aware),
    "time": (dt.time, lambda r: naive(r).time().replace(tzinfo=r.choice([None, dt.UTC]))),
    "timedelta": (dt.timedelta, duration),
    "zone": (ZoneInfo, one_of(ZONES[1])),
    "uuid": (UUID, lambda r: UUID(int=r.getrandbits(128))),
    "uuid4": (p.UUID4, lambda r: UUID(int=r.getrandbits(128), version=4)),
    "url": (p.AnyUrl, urls),
    "http_url": (p.HttpUrl, urls),
    "dsn": (p.PostgresDsn, one_of("postgres://a:1,b:2/db")),
    "path": (Path, lambda r: Path(text(r))),
    "ipv4": (IPv4Address, lambda r: IPv4Address(r.getrandbits(32))),
    "ipv6": (IPv6Address, one_of(*map(IPv6Address, ["::1", "fe80::1%eth0", "::ffff:1.2.3.4"]))),
    "network": (IPv4Network, one_of(IPv4Network("10.0.0.0/8"))),
    "regex": (re.Pattern, one_of(re.compile(r"(?P<a>b)\Z"))),
    "secret": (Annotated[p.SecretStr, Field(max_length=4)], one_of(p.SecretStr("1234"))),
    "secret_int": (p.Secret[int], one_of(p.Secret[int](7))),
    "secret_bytes": (p.SecretBytes, one_of(p.SecretBytes(b"a"))),
    "json_text": (p.Json[list[int]], one_of("[1]")),
    "byte_size": (p.ByteSize, one_of("1kb", 7)),
    "enum": (Colour, one_of(*Colour)),
    "flag": (Access, lambda r: Access(r.randrange(4))),
    "literal": (Literal[1, "a", None], one_of(1, "a", None)),
    "union": (int | dt.datetime | None, lambda r: r.choice([1, moment(r), None])),
    "tagged": (Annotated[Cat | Dog, Field(discriminator="kind")], one_of(Cat(), Dog())),
    "overlapping": (Overlapping, one_of(Named(name="a"), Labelled(name="a"))),
    "list": (list[dt.datetime], several(moment)),
    "sequence": (Sequence[int], several(integer, tuple)),
    "iterable": (Iterable[int], several(integer)),
    "deque": (deque[int], several(integer, deque)),
    "tuple": (tuple[int, str], lambda r: (integer(r), text(r))),
    "open_tuple": (tuple[int, ...], several(integer, tuple)),
    "named_tuple": (Point, lambda r: Point(1, naive(r).time())),
    "set": (set[int], one_of({2**53, 2**53 + 1}, set())),
    "frozenset": (frozenset[str], several(text, frozenset)),
    "dict": (dict[str, float], pairs(text, number)),
    "mapping": (Mapping[int, str], pairs(integer, text)),
    "by_time": (dict[dt.datetime, int], pairs(moment, integer)),
    "by_level": (dict[Level, int], pairs(one_of(*Level), integer)),
    "by_word": (dict[p.constr(pattern=r"^\w\-$"), int], pairs(one_of("é-"), integer)),
    "ordered": (OrderedDict[str, int], pairs(text, integer, OrderedDict)),
    "defaultdict": (defaultdict[str, int], lambda r: defaultdict(int, a=1)),
    "counter": (Counter[str], several(text, Counter)),
    "typed_dict": (Loose, one_of({"id": 1}, {"id": 2, "note": ""})),
    "dataclass": (Plain, lambda r: Plain(duration(r))),
    "root_model": (p.RootModel[list[dt.datetime]], several(moment)),
    "tree": (Tree, lambda r: Tree(born=moment(r), children=[Tree(born=moment(r))])),
    "defaults": (Defaults, lambda r: Defaults()),
    "aliased": (Aliased, aliased(Aliased)),
    "unaliased": (Unaliased, aliased(Unaliased)),
    "field_serializer": (Stamped, lambda r: Stamped(at=moment(r))),
    "model_serializer": (Sparse, one_of(Sparse(note=None), Sparse(note="a"))),
}


def block(random):
    return random.choice(
        [
            Text(text(random)),
            Image(raw(random)),
            Audio(raw(random)),
            Resource(urls(random), text=text(random)),
            Resource("a b", blob=raw(random)),
            ResourceLink(urls(random), name=text(random)),
        ]
    )


app = App("every-result")


def add(name, annotation, make):
    async def tool(n: int) -> annotation:
        """Give a value."""
        return make(Random(f"{name} {n}"))

    app.read(name=name, allow=anyone)(tool)


def add_in_a_model(name, annotation, make):
    holder = p.create_model(f"Holds_{name}", value=(annotation, ...))
    add(f"holds_{name}", holder, lambda random: {"value": make(random)})


add("content", list[Content], several(block))
for name, (annotation, make) in TYPES.items():
    add(name, annotation, make)
    add_in_a_model(name, annotation, make)
