"""Holding a result's JSON to its schema, where building and writing it have not done so."""

import re
from functools import cached_property
from typing import Any

from pydantic_core import from_json, to_json

from toolrig.common.json import dotted
from toolrig.common.schemas import alternatives, nodes_of
from toolrig.contract.pydantic_compat import Node, nodes_in
from toolrig.contract.schemas import BOUNDS, Schema, Tests, schema_to_check

#: Types whose values can change after they were validated, or are made by the user's code.
_UNVOUCHED = {"model", "dataclass", "computed-field"}
#: Types in which the serializer itself refuses every wrong value, but for None.
_WRITTEN_STRICTLY = {
    *("any", "none", "bool", "int", "float", "str", "bytes", "decimal", "uuid", "enum"),
    *("date", "time", "datetime", "timedelta", "list", "set", "frozenset", "tuple", "dict"),
    *("nullable", "default", "union", "definitions", "definition-ref", "computed-field"),
    *("model", "model-fields", "model-field", "dataclass", "dataclass-args", "dataclass-field"),
    *("function-before", "function-after", "function-wrap"),
}
_BEYOND_TYPES = BOUNDS | {"serialization"}


class Fit:
    """pydantic checks a model once, as it is built, and its user's validators must not run twice.

    So what was written is checked, against the schema. That takes longer than writing it, and is
    skipped where the only possible fault is a null, and each null stands where one may.
    """

    def __init__(self, core: Node) -> None:
        self._core = core
        nodes = nodes_in(core)
        self._is_vouched_for = not any(map(_is_unvouched, nodes))
        self._only_null_can_fail = all(map(_is_written_strictly, nodes))

    def fault(self, json: bytes) -> str | None:
        if self._is_vouched_for:
            return None
        if self._only_null_can_fail and (json.rfind(b"null") < 0 or not self._stray.search(json)):
            return None
        value = from_json(json)
        if self._validator.is_valid(value):
            return None
        error = next(iter(self._validator.iter_errors(value)))
        return f"{dotted(('result', *error.instance_path))}: {error.message[:500]}"

    @cached_property
    def _schema(self) -> tuple[Schema, Tests]:
        return schema_to_check(self._core)

    @cached_property
    def _validator(self) -> Any:
        from jsonschema_rs import Draft202012Validator

        schema, tests = self._schema
        return Draft202012Validator(schema, formats=tests, validate_formats=True, offline=True)

    @cached_property
    def _stray(self) -> re.Pattern[bytes]:
        """Finds a null that does not follow a name which may be null wherever it stands."""
        root = self._schema[0]
        nodes = nodes_of(root)
        fields = [each for node in nodes for each in node.properties.items()]
        names = dict(fields).keys() - {name for name, of in fields if not _takes_null(of, root)}
        maps = [node.schema for node in nodes if node.under == "additionalProperties"]
        if not all(_takes_null(values, root) for values in maps):  # a key may be any name
            names = set()
        return re.compile(
            b"null" + b"".join(rb"(?<![{,]%b:null)" % re.escape(to_json(each)) for each in names)
        )


def _takes_null(schema: Schema, root: Schema) -> bool:
    return any(each in ({}, {"type": "null"}) for each in alternatives([schema], root))


def _is_unvouched(node: Node) -> bool:
    if node["type"] == "dataclass" and not hasattr(node["cls"], "__pydantic_validator__"):
        return False  # a plain one is validated again
    return node["type"] in _UNVOUCHED or node["type"].startswith("function-")


def _is_written_strictly(node: Node) -> bool:
    is_bounded = "pydantic_js_updates" in node.get("metadata", ()) and "function" in node
    return node["type"] in _WRITTEN_STRICTLY and _BEYOND_TYPES.isdisjoint(node) and not is_bounded
