"""Finding one's way in a JSON Schema, which may be any JSON at all."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from toolrig.common.json import JsonObject, object_at

UNIONS = ("anyOf", "oneOf")
#: Subschemas that speak of the same value as their parent.
IN_PLACE = frozenset({*UNIONS, "allOf", "not", "if", "then", "else", "dependentSchemas"})
DEFINITIONS = ("$defs", "definitions")
_BY_NAME = frozenset({*DEFINITIONS, "properties", "patternProperties", "dependentSchemas"})
_HOLDS_SCHEMAS = (
    IN_PLACE
    | _BY_NAME
    | {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames"}
)

MISSING: Any = object()


class Node(NamedTuple):
    schema: JsonObject
    #: As a person would write it: `lines[].sku`. Empty at the root.
    place: str
    #: The keyword that it stands under.
    under: str
    #: The names that lead to it, if `properties` alone do.
    names: tuple[str, ...] | None = None

    @property
    def label(self) -> str:
        return self.place or "its input"

    @property
    def properties(self) -> JsonObject:
        return object_at(self.schema, "properties")

    @property
    def required(self) -> list[str]:
        return required_names(self.schema)

    def is_a(self, kind: str) -> bool:
        stated = self.schema.get("type")
        return stated == kind or (isinstance(stated, list) and kind in stated)


def required_names(schema: JsonObject) -> list[str]:
    names = schema.get("required")
    return [each for each in names if isinstance(each, str)] if isinstance(names, list) else []


def within(place: str, name: str) -> str:
    return f"{place}.{name}" if place else name


def nodes_of(root: object) -> list[Node]:
    """Every subschema, parents first. A property that is named like a keyword is not one."""
    nodes = [Node(root, "", "", ())] if isinstance(root, dict) else []
    for node in nodes:
        if not _HOLDS_SCHEMAS.isdisjoint(node.schema):
            nodes.extend(_children(node))
    return nodes


def _children(parent: Node) -> Iterator[Node]:
    for keyword, value in parent.schema.items():
        if keyword not in _HOLDS_SCHEMAS:
            continue
        if keyword in _BY_NAME:
            members = list(value.items()) if isinstance(value, dict) else []
        else:
            members = [("*", each) for each in (value if isinstance(value, list) else [value])]
        for name, schema in members:
            if isinstance(schema, dict):
                names = None
                if keyword == "properties" and parent.names is not None:
                    names = (*parent.names, name)
                yield Node(schema, _place(parent.place, keyword, name), keyword, names)


def _place(parent: str, keyword: str, name: str) -> str:
    if keyword in IN_PLACE:
        return parent
    if keyword in DEFINITIONS:
        return name
    return (
        f"{parent}[]" if keyword.lower().endswith(("items", "contains")) else within(parent, name)
    )


def pointed_at(root: object, reference: str) -> Any:
    """What `#` or `#/a/b` points at, or MISSING."""
    if reference != "#" and not reference.startswith("#/"):
        return MISSING
    for step in unquote(reference).split("/")[1:]:
        step = step.replace("~1", "/").replace("~0", "~")
        if isinstance(root, list):
            root = {str(index): each for index, each in enumerate(root)}
        if not isinstance(root, dict) or step not in root:
            return MISSING
        root = root[step]
    return root


def references(nodes: list[Node]) -> Iterator[tuple[Node, str]]:
    for node in nodes:
        if isinstance(reference := node.schema.get("$ref"), str):
            yield node, reference


def alternatives(
    schemas: Iterable[object],
    root: object,
    unions: tuple[str, ...] = UNIONS,
    followed: tuple[object, ...] = (),
) -> Iterator[JsonObject]:
    """The plain schemas that these stand for, with references followed and unions spread."""
    for schema in schemas:
        if not isinstance(schema, dict):
            continue
        if "$ref" in schema:
            if (reference := str(schema["$ref"])) not in followed:
                target = pointed_at(root, reference)
                yield from alternatives([target], root, unions, (*followed, reference))
        elif union := next(filter(None, map(schema.get, unions)), None):
            yield from alternatives(union, root, unions, followed)
        else:
            yield schema
