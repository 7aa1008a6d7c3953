"""Plain arguments that fit a schema, for a person to correct. The schema may be any JSON at all."""

import math
from collections.abc import Collection
from typing import Any, cast

from pydantic import JsonValue

from toolrig.common.json import JsonObject, object_at
from toolrig.common.schemas import UNIONS, pointed_at, required_names

PLACEHOLDER = "TODO"
BY_FORMAT = {
    "date": "2030-01-31",
    "date-time": "2030-01-31T09:00:00Z",
    "time": "09:00:00Z",
    "duration": "PT1H",
    "email": "someone@example.com",
    "hostname": "example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}
#: Of schemas read for one example, of characters in a text, and of levels.
MOST_STEPS, LONGEST, DEEPEST = 300, 200, 12


class Sampler:
    def __init__(self, root: JsonObject) -> None:
        self._root, self._steps = root, 0

    def arguments(self, without: Collection[str] = ()) -> dict[str, JsonValue]:
        """The required ones."""
        fields = self._fields(self.resolved(self._root), 0)
        return {name: value for name, value in fields.items() if name not in without}

    def resolved(self, schema: Any, depth: int = 0) -> JsonObject:
        """As one schema: with what it refers to, all of `allOf`, and one branch of a union."""
        self._steps += 1
        if not isinstance(schema, dict) or self._steps > MOST_STEPS or depth > DEEPEST:
            return {}
        parts = [pointed_at(self._root, str(schema["$ref"]))] if "$ref" in schema else []
        parts += _list(schema, "allOf")
        for union in UNIONS:
            parts += [each for each in _list(schema, union) if each != {"type": "null"}][:1]
        whole: JsonObject = {}
        for part in (*(self.resolved(each, depth + 1) for each in parts), schema):
            properties = object_at(whole, "properties") | object_at(part, "properties")
            required = [*required_names(whole), *required_names(part)]
            whole |= {**part, "properties": properties, "required": required}
        return whole

    def _value(self, given: Any, depth: int) -> JsonValue:
        schema = self.resolved(given, depth)
        stated = [schema.get("const"), *_list(schema, "examples"), schema.get("default")]
        for found in (*stated, *_list(schema, "enum")):
            if found is not None:
                return cast(JsonValue, found)
        kinds = _list(schema, "type") or [schema.get("type")]
        kind = next((each for each in kinds if each != "null"), None)
        if kind == "object" or (kind is None and schema.get("properties")):
            return self._fields(schema, depth + 1)
        if kind == "array":
            return self._items(schema, depth + 1)
        if kind in ("integer", "number"):
            return _number_within(schema, whole=kind == "integer")
        if kind == "boolean":
            return False
        if (text := BY_FORMAT.get(str(schema.get("format")))) is not None:
            return text
        shortest = int(min(_number(schema, "minLength", 0), LONGEST))
        return PLACEHOLDER.ljust(shortest, "x")[: int(_number(schema, "maxLength", LONGEST))]

    def _fields(self, schema: JsonObject, depth: int) -> dict[str, JsonValue]:
        properties = object_at(schema, "properties")
        return {name: self._value(properties.get(name), depth) for name in required_names(schema)}

    def _items(self, schema: JsonObject, depth: int) -> JsonValue:
        count = min(max(_number(schema, "minItems", 1), 1), _number(schema, "maxItems", 10), 10)
        each = _list(schema, "prefixItems") or _list(schema, "items")
        return [self._value(item, depth) for item in each or [schema.get("items")] * int(count)]


def _number_within(schema: JsonObject, *, whole: bool) -> float:
    """The nearest to 1."""
    above = _number(schema, "exclusiveMinimum", -math.inf)
    below = _number(schema, "exclusiveMaximum", math.inf)
    low, high = _number(schema, "minimum", above), _number(schema, "maximum", below)
    step = max(_number(schema, "multipleOf", 1), 1e-9)
    nearest = round(min(max(1, low), high) / step)
    candidates = [step * (nearest + each) for each in (0, 1, -1) if nearest + each]
    candidates += [0] if whole else [(low + high) / 2]
    return next((n for n in candidates if low <= n <= high and above < n < below), 1)


def _number(schema: JsonObject, keyword: str, otherwise: float) -> float:
    found = schema.get(keyword)
    usable = isinstance(found, int | float) and not isinstance(found, bool) and abs(found) < 2**53
    return cast(float, found) if usable else otherwise


def _list(schema: JsonObject, keyword: str) -> list[Any]:
    found = schema.get(keyword)
    return found if isinstance(found, list) else []
