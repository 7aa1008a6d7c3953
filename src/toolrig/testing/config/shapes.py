"""The shape of an upstream's JSON, written briefly: `{ id = "string", "tags?" = ["string"] }`."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import JsonValue

from toolrig.common.json import TYPE_NAMES
from toolrig.common.text import did_you_mean

_WORDS = [*TYPE_NAMES.values(), "any"]


@dataclass(frozen=True)
class Difference:
    """It never quotes the answer, which may be a real customer's record."""

    path: str
    complaint: str
    #: False where the answer only held nothing to compare.
    is_drift: bool = True

    def __str__(self) -> str:
        return f"{self.path} {self.complaint}"


def checked_shape(shape: JsonValue) -> JsonValue:
    """The shape, or a ValueError that says what is wrong with it."""
    match shape:
        case dict():
            for inner in shape.values():
                checked_shape(inner)
        case [inner]:
            checked_shape(inner)
        case [_, _, *_]:
            raise ValueError('A list holds the one shape of all its items, such as ["string"].')
        case str():
            for word in _choices(shape):
                if word not in _WORDS and not word.startswith("="):
                    raise ValueError(
                        f"{word!r} is not a type.{did_you_mean(word, _WORDS)}"
                        f' For exactly that text, write "={word}".'
                    )
    return shape


def differences(shape: JsonValue, value: JsonValue, path: str = "$") -> Iterator[Difference]:
    """Fields that the shape does not name may come and go."""
    kind = TYPE_NAMES[type(value)]
    if isinstance(shape, dict) and isinstance(value, dict):
        for key, inner in shape.items():
            name = key.removesuffix("?")
            place = f"{path}.{name}" if name.isidentifier() else f"{path}[{json.dumps(name)}]"
            if name == key and name not in value:
                yield Difference(place, f"is missing; {path} has {_keys(value)}")
            elif name == key or value.get(name) is not None:
                yield from differences(inner, value[name], place)
    elif isinstance(shape, list) and isinstance(value, list):
        if not shape and value:
            yield Difference(path, "should be empty")
        elif shape and not value:
            yield Difference(path, "is empty, so its items were not checked", is_drift=False)
        for position, item in enumerate(value if shape else ()):
            yield from differences(shape[0], item, f"{path}[{position}]")
    elif isinstance(shape, dict | list):
        yield Difference(path, f"should be {TYPE_NAMES[type(shape)]}, but is {kind}")
    elif isinstance(shape, str):
        fits = {"any", kind, "number" if kind == "integer" else kind}
        if fits.isdisjoint(_choices(shape)) and not (
            isinstance(value, str) and f"={value}" in _choices(shape)
        ):
            other = "other text" if kind == "string" and "=" in shape else kind
            yield Difference(path, f"should be {shape}, but is {other}")
    elif shape != value or isinstance(shape, bool) != isinstance(value, bool):
        yield Difference(path, f"should be exactly {json.dumps(shape)}")


def _choices(shape: str) -> list[str]:
    return [word.strip() for word in shape.split("|")]


def _keys(value: dict[str, JsonValue]) -> str:
    return ", ".join(list(value)[:12]) or "no fields"
