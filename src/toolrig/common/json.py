"""JSON values: places in them, and reading and writing whatever a test can think of."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from pydantic import JsonValue
from pydantic_core import PydanticSerializationError, from_json, to_json, to_jsonable_python

Path = tuple[str | int, ...]


def dotted(path: Iterable[str | int]) -> str:
    """As `lines[0].sku`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return "".join(steps).removeprefix(".")


def leaves(value: object, path: Path = ()) -> Iterator[tuple[Path, object]]:
    if isinstance(value, dict):
        for name, member in value.items():
            yield from leaves(member, (*path, name))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from leaves(item, (*path, index))
    else:
        yield path, value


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
