"""Reading results: whether two say the same, and whether one is an empty list."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from operator import and_
from typing import Any

from pydantic import JsonValue

from toolrig.common.json import as_text, unpacked
from toolrig.common.schemas import alternatives

#: Field names. A list adds no step, so its order is free.
Field = tuple[str, ...]
#: A field's values, or the words of its text, each at its position.
Values = Counter[tuple[int, str]]
#: Dots, colons and dashes stay inside a word, so that a time or an id is one.
_WORD = re.compile(r"[^\s,;=|&\"'()\[\]]+")
_NOT_A_WORD = -1


def differing_fields(
    value: JsonValue, clean: Sequence[JsonValue], volatile: Iterable[str] = ()
) -> list[str]:
    """The fields in which `value` is unlike all of `clean`, though those agree with each other."""
    found, *known = (_fields(each) for each in (value, *clean))
    ignored = [f".{name}." for name in volatile]
    names = []
    for field in dict.fromkeys([*known[0], *found]):
        name = ".".join(["result", *field])
        seen, usual = found[field], [each[field] for each in known]
        differs = _differs_in_place(seen, usual) and not _only_reordered(seen, usual)
        if differs and not any(part in f".{name}." for part in ignored):
            names.append(name)
    return names


def _differs_in_place(seen: Values, usual: Sequence[Values]) -> bool:
    """Where the values vary, as ids do, only their number is compared."""
    found, *known = (_by_position(each) for each in (seen, *usual))
    for position in {*found, *known[0]}:
        now, before = found[position], [each[position] for each in known]
        if all(each == before[0] for each in before):
            if now != before[0]:
                return True
            continue
        # A list that grows between clean runs may grow again, but has no reason to shrink.
        totals = [each.total() for each in before]
        if now.total() < min(totals) or (len(set(totals)) == 1 and now.total() > totals[0]):
            return True
    return False


def _only_reordered(seen: Values, usual: Sequence[Values]) -> bool:
    """Words in a random order can keep their places in a few clean runs, by chance."""
    now, *before = (Counter(text for _, text in each.elements()) for each in (seen, *usual))
    return reduce(and_, before) <= now and now.total() in {each.total() for each in before}


def _by_position(values: Values) -> defaultdict[int, Counter[str]]:
    positions: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for (position, text), count in values.items():
        positions[position][text] = count
    return positions


def _fields(value: JsonValue) -> defaultdict[Field, Values]:
    fields: defaultdict[Field, Values] = defaultdict(Counter)
    for field, position, text in _leaves(value, ()):
        fields[field][position, text] += 1
    return fields


def _leaves(value: JsonValue, field: Field) -> Iterator[tuple[Field, int, str]]:
    if isinstance(value, str) and value.startswith(("{", "[")):
        value = unpacked(value)
    if isinstance(value, dict):
        yield field, _NOT_A_WORD, "{}"
        for name, inner in value.items():
            yield from _leaves(inner, (*field, name))
    elif isinstance(value, list):
        yield field, _NOT_A_WORD, "[]"
        for inner in value:
            yield from _leaves(inner, field)
    elif isinstance(value, str):
        # Word by word, so that a time in a sentence does not excuse the rest of it.
        for position, word in enumerate(_WORD.findall(value) or [""]):
            yield field, position, as_text(word.rstrip(".:!?"))
    else:
        yield field, _NOT_A_WORD, as_text(value)


Schema = dict[str, Any]


def is_empty(result: object) -> bool:
    """For the result of a tool that `may_be_empty`, so an object here holds one list."""
    return result in ([], {}) or (isinstance(result, dict) and [] in result.values())


def may_be_empty(result: Schema, *, envelopes: bool) -> bool:
    def forms(schema: Any) -> Iterator[Schema]:
        return alternatives([schema], result, ("anyOf",))

    def is_list(schema: Any) -> bool:
        return any("array" in _types(each) and not each.get("minItems") for each in forms(schema))

    def is_paging(schema: Any) -> bool:
        types = {kind for each in forms(schema) for kind in _types(each)}
        return types in ({"integer"}, {"boolean"}) or ("null" in types and "array" not in types)

    def is_envelope(schema: Schema) -> bool:
        """A record's own list, such as an order's lines, may rightly never be empty."""
        fields = schema.get("properties") or {"": schema.get("additionalProperties")}
        contents = [each for each in fields.values() if not is_paging(each)]
        is_record = any(name == "id" or name.endswith(("_id", "Id")) for name in fields)
        return not is_record and len(contents) == 1 and is_list(contents[0])

    return is_list(result) or (envelopes and any(map(is_envelope, forms(result))))


def _types(schema: Schema) -> list[str]:
    kind = schema.get("type", [])
    return kind if isinstance(kind, list) else [kind]
