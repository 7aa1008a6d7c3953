"""Where one schema refuses what another allowed.

For input, the old schema must fit in the new one. For results, the new one must fit in the old.
"""

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from toolrig.common.json import TYPE_NAMES, JsonObject, as_text, object_at
from toolrig.common.schemas import UNIONS, pointed_at, required_names, within
from toolrig.testing.inspection.rules import Mild

JSON_TYPES = ("object", "array", "string", "number", "boolean", "null")
_NUMBERS = ("number", "integer")
#: For each type: keywords that narrow it, and when a value of theirs is no tighter than before.
_LIMITS: dict[str, dict[str, Any]] = {
    "string": {"minLength": operator.le, "maxLength": operator.ge}
    | dict.fromkeys(("pattern", "format"), operator.eq),
    "array": {"minItems": operator.le, "maxItems": operator.ge, "uniqueItems": operator.le},
    "object": {"minProperties": operator.le, "maxProperties": operator.ge},
    "number": {"multipleOf": lambda new, old: old % new == 0},
}
_NOT_COMPARED = (
    *("allOf", "not", "if", "then", "else", "contains", "patternProperties", "propertyNames"),
    *("dependentRequired", "dependentSchemas", "unevaluatedProperties"),
)
_DEEPEST_REFERENCE = 20
#: Unions of unions multiply, so a small schema can have more alternatives than time allows.
_MOST_STEPS = 100_000


class TooComplex(Exception):
    pass


def input_breaks(old: JsonObject, new: JsonObject) -> list[str]:
    return _Comparison(old, new, results=False).misfits(old, new, "")


def result_breaks(old: JsonObject, new: JsonObject) -> list[str]:
    """Only fields and types count: a caller reads those, and seldom relies on a bound."""
    return _Comparison(new, old, results=True).misfits(new, old, "result")


@dataclass
class _Comparison:
    inner_root: JsonObject
    outer_root: JsonObject
    results: bool
    _steps: int = 0
    _known: dict[tuple[int, int], list[str]] = field(default_factory=dict)

    def misfits(self, inner: object, outer: object, place: str) -> list[str]:
        if not isinstance(outer, dict) and outer is not False:
            return []
        if not isinstance(inner, dict) and not isinstance(outer, dict):
            return self._misfits(inner, outer, place)
        pair = id(inner), id(outer)
        if pair not in self._known:
            self._known[pair] = []  # What a recursive schema finds when it comes round again.
            self._known[pair] = self._misfits(inner, outer, place)
        return self._known[pair]

    def _misfits(self, inner: object, outer: object, place: str) -> list[str]:
        found: list[str] = []
        lost: list[str] = []
        choices = list(self._counted(_branches(outer, self.outer_root)))
        values = {as_text(each["const"]) for each in choices if "const" in each}
        for branch in self._counted(_branches(inner, self.inner_root)):
            if "const" in branch and as_text(branch["const"]) in values:
                continue
            alike = [c for c in self._counted(choices) if _takes_type(c["type"], branch["type"])]
            if not alike:
                lost.append(branch["type"])
                continue
            attempts = [list(self._branch_misfits(branch, each, place)) for each in alike]
            found.extend(sorted(attempts, key=len)[0])
        if lost:
            verb = "can now be" if self.results else "can no longer be"
            found.append(f"{place or 'The input'} {verb} {' or '.join(dict.fromkeys(lost))}.")
        return list(dict.fromkeys(found))

    def _counted(self, branches: Iterable[JsonObject]) -> Iterator[JsonObject]:
        for branch in branches:
            self._steps += 1
            if self._steps > _MOST_STEPS:
                raise TooComplex
            yield branch

    def _branch_misfits(self, inner: JsonObject, outer: JsonObject, place: str) -> Iterator[str]:
        label = place or "The input"
        if "const" in outer and inner.get("const", ...) != outer["const"]:
            if "const" not in inner and not self.results:
                yield f"{label} now takes only certain values."
            elif "const" in inner:
                value = as_text(inner["const"])
                yield (
                    Mild(f"{label} can now be {value}.")
                    if self.results
                    else f"{label} can no longer be {value}."
                )
        elif not self.results and "const" not in inner:
            yield from (f"{label} {each}." for each in _tighter_limits(inner, outer))
        if inner["type"] == "object":
            yield from self._object_misfits(inner, outer, place)
        elif inner["type"] == "array":
            mine, theirs = _items(inner), _items(outer)
            for index in range(max(len(mine), len(theirs))):
                pair = mine[min(index, len(mine) - 1)], theirs[min(index, len(theirs) - 1)]
                yield from self.misfits(*pair, f"{place}[]")
        for keyword in _NOT_COMPARED:
            if keyword in outer and outer[keyword] != inner.get(keyword):
                yield Mild(f"{label} has a changed `{keyword}`, which was not compared.")

    def _object_misfits(self, inner: JsonObject, outer: JsonObject, place: str) -> Iterator[str]:
        mine, theirs = object_at(inner, "properties"), object_at(outer, "properties")
        old, new = (theirs, mine) if self.results else (mine, theirs)
        # An argument that is gone breaks callers even where it would only be ignored.
        yield from (f"{within(place, name)} is gone." for name in old if name not in new)
        for name in required_names(outer):
            if name in required_names(inner) or (self.results and name not in new):
                continue
            change = "may now be left out" if self.results else "is now required"
            yield f"{within(place, name)} {change}."
        for name in (name for name in old if name in new):
            yield from self.misfits(mine[name], theirs[name], within(place, name))
        # Refusing names that were never offered breaks nobody. Narrowing a map does.
        others = inner.get("additionalProperties", bool(place) and not mine)
        if others is not False and (not mine or isinstance(others, dict)):
            allowed = outer.get("additionalProperties", True)
            yield from self.misfits(others, allowed, within(place, "*"))


def _branches(schema: object, root: JsonObject, depth: int = 0) -> Iterator[JsonObject]:
    """The schema as alternatives, each with one type, no `$ref`, no union and no `enum`."""
    if depth > _DEEPEST_REFERENCE:
        raise TooComplex
    if schema is False:
        return
    rest = dict(schema) if isinstance(schema, dict) else {}
    parts: list[Any] = []
    if isinstance(rest.get("$ref"), str):
        parts = [pointed_at(root, rest.pop("$ref"))]
    elif isinstance(rest.get("allOf"), list) and len(rest["allOf"]) == 1:
        parts = rest.pop("allOf")
    elif union := next((each for each in UNIONS if isinstance(rest.get(each), list)), None):
        parts = rest.pop(union)
    for part in parts:
        yield from _branches(_joined(rest, part), root, depth + 1)
    if parts:
        return
    values = [rest["const"]] if "const" in rest else rest.get("enum")
    if isinstance(values, list):
        yield from ({"type": TYPE_NAMES[type(value)], "const": value} for value in values)
    else:
        kinds = rest.get("type", list(JSON_TYPES))
        yield from (
            {**rest, "type": str(k)} for k in (kinds if isinstance(kinds, list) else [kinds])
        )


def _joined(parent: JsonObject, part: object) -> object:
    if not isinstance(part, dict):
        return part is not False and parent
    return {
        **parent,
        **part,
        "properties": object_at(parent, "properties") | object_at(part, "properties"),
        "required": required_names(parent) + required_names(part),
    }


def _takes_type(outer: str, inner: str) -> bool:
    return outer == inner or (outer, inner) == _NUMBERS


def _items(schema: JsonObject) -> list[object]:
    """The schema of each position. The last stands for all that follow."""
    items, prefix = schema.get("items", True), schema.get("prefixItems")
    if isinstance(items, list):
        return [*items, schema.get("additionalItems", True)]
    return [*prefix, items] if isinstance(prefix, list) else [items]


def _tighter_limits(old: JsonObject, new: JsonObject) -> Iterator[str]:
    kind = "number" if old["type"] in _NUMBERS else old["type"]
    for keyword, is_no_tighter in _LIMITS.get(kind, {}).items():
        before, now = old.get(keyword), new.get(keyword)
        if now is None or now == before or (not now and not keyword.startswith("max")):
            continue
        comparable = isinstance(before, int | float) and isinstance(now, int | float)
        if not (comparable and is_no_tighter(now, before)):
            was = "" if before is None else f", not {as_text(before)}"
            yield f"now has {keyword} {as_text(now)}{was}"
    for sign, word, side in ((1, "Minimum", "lower"), (-1, "Maximum", "upper")):
        if kind == "number" and _bound(new, word, sign, old) > _bound(old, word, sign, old):
            yield f"has a tighter {side} bound"


def _bound(schema: JsonObject, word: str, sign: int, like: JsonObject) -> tuple[float, bool]:
    """A bound that is greater when it is tighter. For integers, > 0 is the same as >= 1."""
    bounds = [(float("-inf"), False)]
    for keyword, exclusive in ((word.lower(), False), (f"exclusive{word}", True)):
        value = schema.get(keyword)
        if isinstance(value, int | float) and not isinstance(value, bool):
            whole = exclusive and like["type"] == "integer" and value % 1 == 0
            bounds.append((sign * value + whole, exclusive and not whole))
    return max(bounds)
