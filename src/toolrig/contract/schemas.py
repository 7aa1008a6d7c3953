"""JSON Schemas: making them from types, and finding one's way in them."""

from typing import Any, Literal

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from toolrig.common.json import non_finite
from toolrig.common.schemas import alternatives, pointed_at
from toolrig.contract.pydantic_compat import admitting_null_default

Schema = dict[str, Any]


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def default_schema(self, schema: Any) -> Schema:
        if self.mode == "serialization":
            schema = admitting_null_default(schema)
        built = super().default_schema(schema)
        if non_finite(to_json(built.get("default"))):  # it would break the whole listing's JSON
            del built["default"]
        return built

    def field_is_present(self, field: Any) -> bool:
        computed = self.mode == "validation" and field.get("init") is False
        return not computed and super().field_is_present(field)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # a title that repeats the name costs a model tokens and tells it nothing

    def sort(self, value: Schema, parent_key: str | None = None) -> Schema:
        return value

    def bytes_schema(self, schema: Any) -> Schema:
        return {"type": "string", "contentEncoding": "base64"}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {}

    def model_schema(self, schema: Any) -> Schema:
        built = super().model_schema(schema)
        return built if schema.get("root_model") else self._closed(built)

    def dataclass_schema(self, schema: Any) -> Schema:
        return self._closed(super().dataclass_schema(schema))

    def typed_dict_schema(self, schema: Any) -> Schema:
        return self._closed(super().typed_dict_schema(schema))

    def _closed(self, built: Schema) -> Schema:
        if self.mode == "validation" and "properties" in built:
            built["additionalProperties"] = False
        return built


def json_schema(core_schema: Any, mode: Literal["validation", "serialization"]) -> Schema:
    """A 2020-12 schema whose root is never a `$ref`."""
    schema = _Generator().generate(core_schema, mode)
    if "$ref" in schema:
        schema = {**pointed_at(schema, schema.pop("$ref")), **schema}
    return schema


def children(options: list[Schema], step: str | int) -> list[Schema]:
    """The schemas of one member or item of a value that fits one of `options`."""
    found = []
    child: Schema | bool | None
    for option in options:
        if "type" not in option:
            child = {} if not option.keys() & {"enum", "const"} else None
        elif isinstance(step, str) and option["type"] == "object":
            patterned = next(iter(option.get("patternProperties", {}).values()), True)
            other = option.get("additionalProperties", patterned)
            child = option.get("properties", {}).get(step, other)
        elif isinstance(step, int) and option["type"] == "array":
            prefix = option.get("prefixItems", ())
            child = prefix[step] if step < len(prefix) else option.get("items", True)
        else:
            child = None
        if child is not None and child is not False:
            found.append({} if child is True else child)
    return found


def fitting(schemas: list[Schema], value: object, root: Schema) -> list[Schema]:
    """The alternatives, less those whose tag contradicts the value's."""
    options = list(alternatives(schemas, root))
    if len(options) < 2 or not isinstance(value, dict):
        return options
    agreeing = [
        option
        for option in options
        if all(
            field["const"] == value[name]
            for name, field in option.get("properties", {}).items()
            if "const" in field and name in value
        )
    ]
    return agreeing or options
