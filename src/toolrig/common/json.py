"""JSON values: places in them, and reading and writing whatever a test can think of."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any

from pydantic import JsonValue
from pydantic_core import PydanticSerializationError, from_json, to_json, to_jsonable_python

Path = tuple[str | int, ...]

#: What JSON Schema calls each type of value.
TYPE_NAMES: dict[type, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    type(None): "null",
    list: "array",
    dict: "object",
}


def dotted(path: Iterable[str | int], *, quoted: bool = False) -> str:
    """As `lines[0].sku`. With `quoted`, a name that is no plain word is quoted, as in TOML."""

    def spelt(step: str | int) -> str:
        if isinstance(step, int):
            return f"[{step}]"
        return (
            f".{json.dumps(step)}" if quoted and not re.fullmatch(r"[\w-]+", step) else f".{step}"
        )

    return "".join(map(spelt, path)).removeprefix(".")


def parts(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The value and every value within it, parents first."""
    yield path, value
    if isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from parts(inner, (*path, step))


def leaves(value: object) -> Iterator[tuple[Path, object]]:
    return (each for each in parts(value) if not isinstance(each[1], dict | list))


def each_text(value: Any, change: Callable[[str], str]) -> Any:
    """A copy with every text changed, names included."""
    if isinstance(value, dict):
        return {change(name): each_text(each, change) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [each_text(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def non_finite(json: bytes) -> list[Path]:
    """Where NaN or an infinity stands. JSON has neither, though Python writes both."""
    if json.rfind(b"NaN") < 0 and json.rfind(b"Infinity") < 0:  # three times as fast as `in`
        return []
    return [
        path
        for path, leaf in leaves(from_json(json))
        if isinstance(leaf, float) and not math.isfinite(leaf)
    ]


NOT_JSON: Any = object()


def dump_json(value: object) -> bytes:
    try:
        return to_json(value)
    except PydanticSerializationError:  # Only the standard library writes a lone surrogate.
        return json.dumps(value, default=to_jsonable_python).encode()


def load_json(text: bytes | str) -> Any:
    """The value, or `NOT_JSON`."""
    try:
        return from_json(text)
    except (ValueError, TypeError):
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return NOT_JSON


JsonObject = dict[str, Any]


def object_at(holder: object, name: str) -> JsonObject:
    """The object under a name in another, or an empty one: a server may send anything."""
    found = holder.get(name) if isinstance(holder, dict) else None
    return found if isinstance(found, dict) else {}


def unpacked(value: JsonValue) -> JsonValue:
    """Text that spells JSON is that value: many tools return `json.dumps` of their result."""
    if isinstance(value, str):
        with suppress(ValueError):
            value = from_json(value, allow_inf_nan=False)
    return value


def as_text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def with_value(whole: JsonObject, path: Path, value: object) -> JsonObject:
    """A copy with another value at a path. With `NOT_JSON`, the member there is left out."""
    changed = deepcopy(whole)
    holder: Any = changed
    for step in path[:-1]:
        holder = holder[step]
    if value is NOT_JSON:
        holder.pop(path[-1], None)
    else:
        holder[path[-1]] = value
    return changed
