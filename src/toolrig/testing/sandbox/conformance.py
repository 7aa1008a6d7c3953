"""What an OpenAPI operation asks of a request, and where a request breaks that."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import jsonschema_rs

from toolrig.common.json import NOT_JSON, JsonObject, dotted, leaves, load_json, object_at
from toolrig.common.schemas import MISSING, nodes_of, pointed_at, required_names
from toolrig.testing.sandbox.messages import UpstreamRequest
from toolrig.testing.secrets import shortened

#: The specification says that a parameter of one of these names is ignored.
_OWN_HEADERS = ("accept", "content-type", "authorization")


class Breach(NamedTuple):
    text: str
    #: What the request has there. None if it lacks something.
    value: object = None

    def may_not_be_the_tools(self, request: UpstreamRequest) -> bool:
        """Whether made-up arguments, or an invented answer before it, could be its cause."""
        invented = [it.response.body for it in request.earlier if it.response and it.invented]
        values = [it for _, it in leaves(self.value)]
        if request.occasion.is_made_up:
            invented += [text.encode(errors="replace") for text in request.occasion.texts]
        elif not invented:
            return False
        if not values or any(it in (None, "") or isinstance(it, bool) for it in values):
            return True
        ours = [str(each).lower().encode(errors="replace") for each in values]
        return any(a in b or b in a for a in ours for b in map(bytes.lower, invented) if b)


class OperationRules:
    def __init__(
        self, root: JsonObject, follow: Callable[[object], JsonObject], *entries: JsonObject
    ) -> None:
        """`entries` are those of the path and of the operation. The later one wins."""
        self._root, self._follow = root, follow
        lists = [each.get("parameters") for each in entries]
        given = [follow(it) for each in lists if isinstance(each, list) for it in each]
        self._parameters = {(str(it.get("in")), str(it.get("name"))): it for it in given}
        self._body = follow(entries[-1].get("requestBody"))
        for each in (it for it in given if it.get("in") == "body"):  # Swagger 2
            self._body = {**each, "content": {"application/json": each}}
        self._validators: dict[str, jsonschema_rs.Validator | None] = {}

    def breaches(self, request: UpstreamRequest, variables: Mapping[str, str]) -> Iterator[Breach]:
        query = dict(parse_qsl(request.query, keep_blank_values=True))
        sent = {"path": variables, "query": query, "header": request.headers}
        for (place, name), parameter in self._parameters.items():
            key = name.lower() if place == "header" else name
            if place not in sent or (place == "header" and key in _OWN_HEADERS):
                continue
            schema = self._follow(parameter.get("schema", parameter))
            label = f"the {place}{' parameter' * (place != 'header')} `{name}`"
            # A list or an object has too many spellings in a URL to be judged.
            is_plain = schema.get("type") in ("string", "integer", "number", "boolean")
            if key not in sent[place]:
                if parameter.get("required") and is_plain and place != "path":
                    yield Breach(f"it lacks {label}")
            elif is_plain and place != "header":
                text = sent[place][key]
                value = text if schema["type"] == "string" else load_json(text.lower())
                yield from self._against(label, schema, text if value is NOT_JSON else value)
        yield from self._of_the_body(request)

    def _of_the_body(self, request: UpstreamRequest) -> Iterator[Breach]:
        content = object_at(self._body, "content")
        if not request.body:
            yield from [Breach("it lacks a body")] if self._body.get("required") else ()
            return
        stated = request.headers.get("content-type", "").partition(";")[0].strip()
        media = object_at(content, stated) or object_at(content, "application/json")
        if "json" in stated and media:
            if (value := load_json(request.body)) is NOT_JSON:
                yield Breach("its body is not JSON")
            else:
                yield from self._against("the body", media.get("schema", {}), value)

    def _against(self, label: str, schema: Any, value: object) -> Iterator[Breach]:
        if label not in self._validators:
            self._validators[label] = None
            with suppress(ValueError, TypeError, RecursionError):  # The document's own fault.
                self._validators[label] = jsonschema_rs.Draft202012Validator(
                    self._standalone(schema), validate_formats=False
                )
        validator = self._validators[label]
        for error in validator.iter_errors(value) if validator else ():
            where = f"`{dotted(error.instance_path)}` in {label}" if error.instance_path else label
            lacks = error.schema_path[-1:] == ["required"]
            yield Breach(
                f"{where}: {shortened(error.message, 200)}", None if lacks else error.instance
            )

    def _standalone(self, schema: Any) -> JsonObject:
        """As plain JSON Schema, with a copy of just those parts of the document that it uses."""
        copies, places = [_copy(schema)], dict[str, int]()
        for copy in copies:
            for node in nodes_of(copy):
                part = node.schema
                self._modernise(part)
                if isinstance(reference := part.get("$ref"), str):
                    if reference not in places:
                        places[reference], target = len(copies), pointed_at(self._root, reference)
                        copies.append({} if target is MISSING else _copy(target))
                    part["$ref"] = f"#/$defs/{places[reference]}"
                if part.pop("nullable", None) or part.pop("x-nullable", None):
                    rest = {name: part.pop(name) for name in list(part)}
                    part |= {"if": {"type": "null"}, "else": rest}
        return {"$ref": "#/$defs/0", "$defs": {str(n): it for n, it in enumerate(copies)}}

    def _modernise(self, part: JsonObject) -> None:
        for name in ("$id", "$schema", "id"):
            part.pop(name, None)
        if "oneOf" in part and "anyOf" not in part:  # Its branches overlap more often than not.
            part["anyOf"] = part.pop("oneOf")
        for bound in ("minimum", "maximum"):
            exclusive = f"exclusive{bound.title()}"
            if isinstance(part.get(exclusive), bool) and part.pop(exclusive) and bound in part:
                part[exclusive] = part.pop(bound)
        if "required" in part:
            fields = object_at(part, "properties")
            names = required_names(part)
            part["required"] = [
                it for it in names if not self._follow(fields.get(it)).get("readOnly")
            ]


def _copy(value: Any) -> Any:
    """Unlike `deepcopy`, it shares nothing where YAML's anchors do."""
    if isinstance(value, dict):
        return {str(name): _copy(each) for name, each in value.items()}
    return [_copy(each) for each in value] if isinstance(value, list) else value
