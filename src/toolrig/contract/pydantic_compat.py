"""pydantic's core schemas, corrected so that every type crosses JSON by the same strict rules.

A model's own config stops at its boundary, so settings that must hold at every depth are
written into a copy of the schema.
"""

import re
import threading
from collections.abc import Callable
from contextlib import ExitStack
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache, partial
from typing import Any, TypeVar
from uuid import UUID

from pydantic import VERSION, EncodedBytes, Secret, SecretBytes, SecretStr, TypeAdapter
from pydantic_core import (
    CoreConfig,
    PydanticKnownError,
    PydanticSerializationError,
    SchemaSerializer,
    SchemaValidator,
    core_schema,
    to_json,
)

from toolrig.common.json import leaves

Node = dict[str, Any]
Adjustment = Callable[[Node], Node]
_Compiled = TypeVar("_Compiled", SchemaValidator, SchemaSerializer)

SECRETS = (Secret, SecretStr, SecretBytes)
_BEFORE_2_13 = tuple(map(int, VERSION.split(".")[:2])) < (2, 13)
_COMPILING = threading.RLock()
_CONFIG = CoreConfig(
    ser_json_bytes="base64",
    val_json_bytes="base64",
    ser_json_inf_nan="constants",
    polymorphic_serialization=False,
)
# pydantic writes the URL-safe alphabet, whose two letters other decoders refuse or skip.
_STANDARD_BASE64 = core_schema.wrap_serializer_function_ser_schema(
    lambda data, serialize: serialize(data).replace("-", "+").replace("_", "/")
)
_ALIASES = {
    "serialize_by_alias": ("serialization_alias", "alias"),
    "validate_by_alias": ("validation_alias",),
}
_NESTED = frozenset(
    {"schema", "choices", "steps", "fields", "computed_fields", "definitions", "serialization"}
)


def schema_of(annotation: Any) -> Node:
    adapter: TypeAdapter[object] = TypeAdapter(annotation)
    adapter.rebuild(raise_errors=True)
    return dict(adapter.core_schema)


def without_unused_aliases(node: Node) -> Node:
    """We read and write by alias, unless a class says in so many words that it does not."""
    if "config" not in node or node.get("root_model"):
        return node
    options = [option for option in _ALIASES if node["config"].get(option) is False]
    return _without({key for each in options for key in _ALIASES[each]}, node) if options else node


def _without(keys: set[str], node: Node) -> Node:
    if "fields" not in node or (node["type"] == "dataclass"):
        return {**node, "schema": _without(keys, node["schema"])} if "schema" in node else node

    def bare(field: Node) -> Node:
        return {key: value for key, value in field.items() if key not in keys}

    fields = node["fields"]
    return node | {
        "fields": {name: bare(fields[name]) for name in fields}
        if isinstance(fields, dict)
        else list(map(bare, fields)),
        "computed_fields": list(map(bare, node.get("computed_fields", ()))),
    }


def nodes_in(schema: Node) -> list[Node]:
    nodes: list[Node] = []

    def note(node: Node) -> Node:
        nodes.append(node)
        return node

    _rewrite(schema, note)
    return nodes


def validator_for(schema: Node, adjust: Adjustment) -> SchemaValidator:
    return _compile(SchemaValidator, schema, adjust)


def serializer_for(schema: Node, adjust: Adjustment) -> SchemaSerializer:
    return _compile(SchemaSerializer, schema, adjust)


def _compile(kind: Callable[..., _Compiled], schema: Node, adjust: Adjustment) -> _Compiled:
    """For a complete class, pydantic would reuse what it has compiled, and skip our adjustments."""
    if not _BEFORE_2_13:
        return kind(
            _rewrite(schema, lambda node: adjust(_uniform(node))), _CONFIG, _use_prebuilt=False
        )
    classes: set[Any] = set()

    def noting_classes(node: Node) -> Node:
        if node["type"] in ("model", "dataclass"):
            classes.add(node["cls"])
        return adjust(_uniform(node))

    adjusted = _rewrite(schema, noting_classes)
    with _COMPILING, ExitStack() as restore:
        for each in classes:
            if vars(each).get("__pydantic_complete__"):
                restore.callback(setattr, each, "__pydantic_complete__", True)
                each.__pydantic_complete__ = False
        return kind(adjusted, _CONFIG)


def with_field_names(node: Node) -> list[tuple[str, Node]]:
    """The fields of a model, dataclass or TypedDict node. Other nodes have none."""
    fields = node.get("fields", ())
    if isinstance(fields, dict):
        return list(fields.items())
    return [(field["name"], field) for field in fields if isinstance(field, dict)]


def admitting_null_default(node: Node) -> Node:
    """A result's `note: str = None` is sent as null, so its schema and reader must allow that."""
    if node.get("default", ...) is None and node["schema"]["type"] not in ("nullable", "any"):
        return {**node, "schema": core_schema.nullable_schema(node["schema"])}
    return node


def writing_secrets(write: Callable[[object], object], node: Node) -> Node:
    """Every secret is written by `write`, even one that its model has a serializer for."""
    serializer = node.get("serialization", {})
    if (theirs := serializer.get("function")) in secret_serializers():
        node["serialization"] = core_schema.plain_serializer_function_ser_schema(write)
    elif theirs:

        def unless_secret(*arguments: object) -> object:
            value = arguments[bool(serializer.get("is_field_serializer"))]
            return write(value) if isinstance(value, SECRETS) else theirs(*arguments)

        node["serialization"] = {**serializer, "function": unless_secret}
    return node


def past_users_serializers(write: Callable[[object], object], node: Node) -> Node:
    """As `writing_secrets`, but no serializer of the user's runs: it could reach any below it."""
    if not has_users_serializer(node):
        return writing_secrets(write, node)
    serializer = core_schema.wrap_serializer_function_ser_schema(
        lambda value, serialize: write(value) if isinstance(value, SECRETS) else serialize(value)
    )
    return {**node, "serialization": serializer}


def has_users_serializer(node: Node) -> bool:
    function = node.get("serialization", {}).get("function")
    return (
        function is not None
        and is_users(function)
        and getattr(function, "__module__", "") != __name__
    )


@cache
def secret_serializers() -> list[object]:
    """The functions that pydantic gives its secret types."""
    nodes = (schema_of(kind) for kind in (Secret[str], SecretStr, SecretBytes))
    return [node.get("lax_schema", node)["serialization"]["function"] for node in nodes]


def _with_unknown_fields(behavior: str, node: Node) -> None:
    if node["type"] in ("model-fields", "dataclass-args", "typed-dict"):
        node["extra_behavior"] = behavior
        for allowing in ("extras_schema", "extras_keys_schema"):
            node.pop(allowing, None)


def _rewrite(node: Any, adjust: Adjustment) -> Any:
    if isinstance(node, list | tuple):
        return type(node)(_rewrite(each, adjust) for each in node)
    if not isinstance(node, dict):
        return node
    copy = dict(node := without_unused_aliases(node))
    for key, value in node.items():
        if key in ("fields", "choices") and isinstance(value, dict):
            copy[key] = {name: _rewrite(each, adjust) for name, each in value.items()}
        elif key in _NESTED or key.endswith("_schema"):
            copy[key] = _rewrite(value, adjust)
    return adjust(copy) if "type" in copy else copy  # a NamedTuple's field may have none


def _uniform(node: Node) -> Node:
    if node["type"] in ("model", "dataclass", "typed-dict"):
        node["config"] = {**node.get("config", {}), **_CONFIG}
    elif node["type"] == "bytes":
        node.setdefault("serialization", _STANDARD_BASE64)
    elif node["type"] == "function-after":
        encoded = getattr(node["function"]["function"], "__self__", None)
        if isinstance(encoded, EncodedBytes):
            return _encoded_once(encoded, node)
    return node


def _encoded_once(encoded: EncodedBytes, node: Node) -> Node:
    """Base64Bytes and its kin have an encoding of their own, which ours must not double."""
    text = core_schema.no_info_after_validator_function(str.encode, core_schema.str_schema())
    return dict(
        core_schema.json_or_python_schema(
            {**node, "schema": text},
            core_schema.bytes_schema(),
            serialization=core_schema.plain_serializer_function_ser_schema(
                lambda data: encoded.encode(data).decode()
            ),
        )
    )


KEY_AS_JSON = "<key as json>"
_NUMBER = re.compile(r"[+-]?[\d.]+(?:[eE][+-]?\d+)?")
_CROSS_JSON = (str, int, float, type(None), date, time, timedelta, Decimal, UUID, Enum)


def strict(node: Node) -> Node:
    _with_unknown_fields("forbid", node)
    match node["type"]:
        case "float":
            node["allow_inf_nan"] = False
        case "literal" if any(isinstance(each, int) for each in node["expected"]):
            return _guarded(partial(_no_true_for_one, node["expected"]), node)
        case "enum" if any(isinstance(each.value, int) for each in node["members"]):
            return _guarded(partial(_no_true_for_one, [m.value for m in node["members"]]), node)
        case "date" | "datetime":
            return _guarded(_no_timestamp, node)
        case "function-before" | "function-wrap":
            node["schema"] = _as_json_again(node["schema"])
        case "generator":  # an Iterable's items would be checked only as the handler read them
            node["type"] = "list"
        case "model" if node.get("custom_init"):
            return _checked_before_init(node)
        case _ if "keys_schema" in node:
            node["keys_schema"] = _as_key(node["keys_schema"])
    return node


def _checked_before_init(model: Node) -> Node:
    """A model's own `__init__` validates by the model's lax rules, so ours come first."""

    def construct(value: Any, check: Callable[[object], object]) -> object:
        checked = check(value)
        return model["cls"](**value) if isinstance(value, dict) else checked

    reference = model.pop("ref", None)
    inner = _as_json_again({**model, "custom_init": False})
    return dict(core_schema.no_info_wrap_validator_function(construct, inner, ref=reference))


def _as_key(schema: Any) -> Any:
    """A key is always text, so "1" is how an integer enum or literal is spelt there."""
    if schema["type"] not in ("function-before", "definition-ref"):
        return schema
    as_json = (core_schema.json_schema(schema), KEY_AS_JSON)
    return core_schema.union_schema([schema, as_json], mode="left_to_right")


def _guarded(guard: Callable[[object], object], node: Node) -> Node:
    reference = node.pop("ref", None)
    inner = _as_json_again(node)
    return dict(core_schema.no_info_before_validator_function(guard, inner, ref=reference))


def _no_true_for_one(expected: list[object], value: object) -> object:
    same_kind = [each for each in expected if isinstance(each, bool) == isinstance(value, bool)]
    if value in expected and value not in same_kind:
        raise PydanticKnownError("literal_error", {"expected": " or ".join(map(repr, expected))})
    return value


def _no_timestamp(value: object) -> object:
    """Else "20270102" would be read as a moment in August 1970."""
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        raise ValueError("Input should be in ISO 8601 form, such as 2027-01-31")
    return value


def _as_json_again(schema: Any) -> Any:
    """What a validator function returns is Python, in which strict mode takes no text as a date."""
    as_json = core_schema.no_info_before_validator_function(
        to_json, core_schema.json_schema(schema)
    )
    return core_schema.tagged_union_schema({"<json>": as_json, "<python>": schema}, _form_of)


def _form_of(value: object) -> str:
    crosses = all(isinstance(leaf, _CROSS_JSON) for _, leaf in leaves(value))
    return "<json>" if crosses else "<python>"


_NOT_TAKEN_FOR = {"int": (str, bytes, bool), "float": (str, bytes, bool), "bool": (str, bytes)}


def as_returned(node: Node) -> Node:
    """Lax, as a database's rows need. But text is no number or bool, and a bool is no number."""
    if node["type"] in _NOT_TAKEN_FOR and not node.get("strict"):
        return _only_its_kind(node)
    if "lax" in node.get("keys_schema", {}).get("metadata", ()):  # in JSON, every key is text
        node["keys_schema"] = node["keys_schema"]["metadata"]["lax"]
    return _checking_dataclasses(node)


def as_received(node: Node) -> Node:
    """Read the names that were written. A field that is never sent is None, or its default."""
    node = admitting_null_default(_checking_dataclasses(node))
    _with_unknown_fields("ignore", node)
    for name, field in with_field_names(node):
        field["validation_alias"] = field.get("serialization_alias", name)
        if field.get("serialization_exclude") and field["schema"]["type"] != "default":
            field["schema"] = core_schema.with_default_schema(field["schema"], default=None)
            field.pop("required", None)
    return node


def is_users_validator(node: Node) -> bool:
    if node["type"] not in ("function-before", "function-after", "function-wrap"):
        return False
    function = node["function"]
    function = function["function"] if isinstance(function, dict) else None  # else a serializer
    return function is not None and is_users(getattr(function, "func", function))


def is_users(function: object) -> bool:
    return str(getattr(function, "__module__", "")).partition(".")[0] != "pydantic"


def as_received_untouched(node: Node) -> Node:
    """As `as_received`, without the user's validators."""
    if is_users_validator(node):
        return {**node["schema"], **({"ref": node["ref"]} if "ref" in node else {})}
    return as_received(node)


def counting_fields(node: Node) -> Node:
    """pydantic would send a model that lacks a field (from `model_construct`, say) without it.

    So each model gets one more field, never sent, whose test for exclusion counts the others.
    """
    if node["type"] != "model-fields":
        return node
    names, count = node["fields"].keys(), len(node["fields"])

    def is_whole(values: dict[str, object]) -> bool:
        if len(values) < count:
            raise ValueError(f"A {node.get('model_name')} lacks {sorted(names - values.keys())}.")
        return True

    if _BEFORE_2_13:  # it has no such test, so the fields take a slower way, through Python

        def write(values: Any, serialize: Callable[[object], object]) -> object:
            is_whole(values[0] if isinstance(values, tuple) else values)  # a pair has extras too
            return serialize(values)

        return {**node, "serialization": core_schema.wrap_serializer_function_ser_schema(write)}
    counter = core_schema.computed_field(
        "__dict__", core_schema.none_schema(), serialization_exclude_if=is_whole
    )
    return {**node, "computed_fields": [*node.get("computed_fields", ()), counter]}


def converting_defaults(root: Node, node: Node) -> Node:
    """pydantic never checks a default, so `price: Decimal = 0` holds an int it cannot write."""
    if node["type"] != "default":
        return counting_fields(node)
    field = {**root, "schema": node["schema"]} if "definitions" in root else node["schema"]

    def write(value: object, serialize: Callable[[object], object]) -> object:
        try:
            return serialize(value)
        except PydanticSerializationError:
            if value != node.get("default", value):
                raise
        converted = validator_for(field, as_returned).validate_python(value, by_name=True)
        # Not by `serialize` again, which in pydantic 2.11 repeats its first complaint.
        serializer = serializer_for(field, counting_fields)
        return serializer.to_python(converted, mode="json", by_alias=True, warnings="error")

    writer = core_schema.wrap_serializer_function_ser_schema(write, schema=node["schema"])
    return {**node, "serialization": writer}


def _only_its_kind(node: Node) -> Node:
    def guard(value: object) -> object:
        if isinstance(value, _NOT_TAKEN_FOR[node["type"]]):
            raise ValueError(f"{node['type']} is declared, not {type(value).__name__}")
        return value

    reference = node.pop("ref", None)
    # The strict choice comes first, so that a sound value costs no call into Python.
    guarded = core_schema.no_info_before_validator_function(guard, node)
    return dict(
        core_schema.union_schema(
            [{**node, "strict": True}, guarded],
            mode="left_to_right",
            ref=reference,
            metadata={"lax": node},
        )
    )


def _checking_dataclasses(node: Node) -> Node:
    """A plain dataclass was never checked. A model was, and its validators must not run twice."""
    if node["type"] == "dataclass" and not hasattr(node["cls"], "__pydantic_validator__"):
        node.update(revalidate_instances="always", post_init=False)
        for _, field in with_field_names(node["schema"]):
            field.pop("init", None)
    return node
