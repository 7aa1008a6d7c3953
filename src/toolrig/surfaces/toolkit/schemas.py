"""Input schemas as providers accept them. Calls are still judged by the action's own."""

import re
from copy import deepcopy
from typing import Any

from pydantic_core import to_json

from toolrig.common.schemas import alternatives, nodes_of
from toolrig.contract.definitions import DefinitionError
from toolrig.contract.schemas import Schema

# What OpenAI, Anthropic and Gemini all take as a parameter's name.
_PORTABLE_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]{0,63}")
_TYPING = {"type", "$ref", "anyOf", "oneOf", "enum", "const"}
_NEVER_STRICT = {"prefixItems", "allOf", "not", "if"}


def stand_in_names(schema: Schema) -> dict[str, str]:
    """For each parameter whose own name a provider would refuse, the name that models see."""
    names: dict[str, str] = {}
    for name in schema["properties"]:
        if not _PORTABLE_NAME.fullmatch(name):
            stem = re.sub(r"[^a-zA-Z0-9]+", "_", name).strip("_")[:60]
            stand_in = stem = stem if stem[:1].isalpha() else f"_{stem}"
            number = 1
            while stand_in in schema["properties"] or stand_in in names.values():
                number += 1
                stand_in = f"{stem}{number}"
            names[name] = stand_in
    return names


def portable(schema: Schema) -> Schema:
    """A copy with names that every provider takes, and `items` on every array."""
    names, schema = stand_in_names(schema), deepcopy(schema)
    schema["properties"] = {
        names.get(name, name): member for name, member in schema["properties"].items()
    }
    if "required" in schema:
        schema["required"] = [names.get(name, name) for name in schema["required"]]
    for node in nodes_of(schema):
        if node.is_a("array"):
            node.schema.setdefault("items", {})
    return schema


def for_openai_strict(schema: Schema) -> Schema | None:
    """None where strict mode would leave a model no way to say what the action takes."""
    transformer = _transformers().openai.OpenAIJsonSchemaTransformer
    schema = portable(schema)
    nodes = [node.schema for node in nodes_of(schema)]
    if not all(map(_can_be_strict, nodes)):
        return None
    for node in nodes:
        for name in node.get("properties", {}).keys() - node.get("required", ()):
            node["properties"][name] = _omissible(node["properties"][name], schema)
        for keyword in ("contentEncoding", "contentMediaType", "examples", "writeOnly"):
            if keyword in node:
                _describe(node, f"{keyword}: {to_json(node.pop(keyword)).decode()}")
    strict: Schema = transformer(schema, strict=True).walk()
    return strict


def for_gemini(schema: Schema) -> Schema:
    adapted: Schema = _transformers().google.GoogleJsonSchemaTransformer(portable(schema)).walk()
    return adapted


def _can_be_strict(node: Schema) -> bool:
    is_free_map = node.get("type") == "object" and node.get("additionalProperties") is not False
    return not is_free_map and _NEVER_STRICT.isdisjoint(node) and not _TYPING.isdisjoint(node)


def _omissible(member: Schema, root: Schema) -> Schema:
    """Strict mode requires every field, so a model says null, which decoding reads as absent."""
    if "const" in member:  # a union's tag must be said, even if it has a default
        return member
    takes_null = any(
        option.get("type") == "null" or None in option.get("enum", ())
        for option in alternatives([member], root)
    )
    outer: Schema = member if takes_null else {"anyOf": [member, {"type": "null"}]}
    if "description" in member:
        outer["description"] = member.pop("description")
    if (default := member.pop("default", None)) is not None:
        _describe(outer, f"default: {to_json(default).decode()}")
    return outer


def _describe(node: Schema, note: str) -> None:
    node["description"] = f"{node.get('description', '')} ({note})".lstrip()


def _transformers() -> Any:
    try:
        import pydantic_ai.profiles.google
        import pydantic_ai.profiles.openai
    except ImportError as error:
        raise DefinitionError(
            "Strict and Gemini definitions need pydantic-ai: pip install 'toolrig[models]'."
        ) from error
    return pydantic_ai.profiles
