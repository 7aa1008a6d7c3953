"""An OpenAPI document as a fake: the operation that a request means, and an answer that fits it.

A document may be tens of megabytes, so nothing is worked out for an operation until it is asked.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from pydantic import JsonValue

from toolrig.common.json import NOT_JSON, JsonObject, dump_json, load_json, object_at
from toolrig.common.schemas import pointed_at, required_names
from toolrig.testing.samples import Sampler
from toolrig.testing.sandbox.conformance import OperationRules
from toolrig.testing.sandbox.messages import Objection, UpstreamRequest, UpstreamResponse
from toolrig.testing.sandbox.operations import signs_in
from toolrig.testing.sandbox.stand_in import is_a_later_page

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
_VARIABLE = re.compile(r"\{([^{}]*)\}")
#: Past these, an answer gets only the fields that it must have.
_FULL_DEPTH, _MOST_FIELDS = 5, 1500
#: What leads to another page. An answer that always had one would keep a tool going for ever.
_MORE = re.compile(r"next|has.?more|^more$|cursor|^after$|continuation|^(is.?)?truncated$", re.I)
_NO_MORE = re.compile(r"(is.?)?last(.?page)?", re.IGNORECASE)


@dataclass(eq=False)
class ApiOperation:
    document: "ApiDocument"
    method: str
    template: str
    #: The document's entry for the path, which all of its methods share.
    shared: JsonObject

    @property
    def spec(self) -> JsonObject:
        return object_at(self.shared, self.method.lower())

    @cached_property
    def _path(self) -> str:
        return re.split("[?#]", self.template)[0].rstrip("/")

    @cached_property
    def literal(self) -> list[bool]:
        """Of two that fit, the one that is literal sooner is meant."""
        return ["{" not in step for step in self._path.split("/")]

    def variables(self, path: str, *, greedy: bool = False) -> dict[str, str] | None:
        """With `greedy`, one at the end may hold slashes, as a file's path does."""
        parts = _VARIABLE.split(self._path)
        if not path.startswith(parts[0]):
            return None
        pattern = "([^/]+)".join(map(re.escape, parts[::2]))
        if greedy and self._path.endswith("}"):
            pattern = pattern.removesuffix("([^/]+)") + "(.*)"
        found = re.fullmatch(pattern, path if greedy else path.rstrip("/"))
        return found and dict(zip(parts[1::2], map(unquote, found.groups()), strict=True))

    @cached_property
    def rules(self) -> OperationRules:
        return OperationRules(self.document.root, self.document.followed, self.shared, self.spec)

    @cached_property
    def success(self) -> tuple[int, str, Any] | None:
        """The status, media type and value of its first successful answer."""
        follow = self.document.followed
        answers = {str(code): it for code, it in object_at(self.spec, "responses").items()}
        codes = [*sorted(code for code in answers if code[:1] in "23" and code != "304"), "default"]
        if codes[0] not in answers:
            return None
        status = int(codes[0]) if codes[0].isdecimal() else 200
        answer = follow(answers[codes[0]])
        content = object_at(answer, "content")
        if "schema" in answer or "examples" in answer:  # Swagger 2
            example = next(iter(object_at(answer, "examples").values()), None)
            content = {"application/json": {"schema": answer.get("schema"), "example": example}}
        if status == 204:
            return status, "", None
        for media_type in sorted(content, key=lambda each: "json" not in each) * (status < 300):
            media = object_at(content, media_type)
            named = (follow(each).get("value") for each in object_at(media, "examples").values())
            value = next((it for it in (media.get("example"), *named) if it is not None), None)
            if value is None and media.get("schema"):
                value = _Filler(self.document.root).whole(media["schema"])
            is_json = "json" in media_type or "*" in media_type
            if is_json and isinstance(value, str) and load_json(value) is not NOT_JSON:
                value = load_json(value)
            if value not in (None, {}) and (is_json or isinstance(value, str)):
                return status, "application/json" if "*" in media_type else media_type, value
        return None


class ApiDocument:
    def __init__(self, path: Path) -> None:
        """Raises OSError, or a ValueError that says what is wrong."""
        self.name, self.root = path.name, _parsed(path)
        self._operations: dict[str, list[ApiOperation]] = defaultdict(list)
        for template, item in object_at(self.root, "paths").items():
            shared = self.followed(item)
            for method in filter(shared.__contains__, _METHODS):
                operation = ApiOperation(self, method.upper(), str(template), shared)
                self._operations[operation.method].append(operation)
        if not self._operations:
            raise ValueError("It describes no operation under `paths`.")
        self.servers = [urlsplit(each) for each in self._servers()]

    def followed(self, part: object) -> JsonObject:
        """What a `$ref` leads to. Nothing outside the document is ever fetched."""
        for _ in range(10):
            if isinstance(part, dict) and "$ref" in part:
                part = pointed_at(self.root, str(part["$ref"]))
        return part if isinstance(part, dict) else {}

    def at(self, url: str | None) -> "DocumentedApi":
        return DocumentedApi(self, url)

    def find(self, method: str, paths: list[str]) -> tuple[ApiOperation, dict[str, str]] | None:
        for greedy in (False, True):
            for path in paths:
                found = [
                    (each, variables)
                    for each in self._operations.get(method, ())
                    if (variables := each.variables(path, greedy=greedy)) is not None
                ]
                if found:
                    return max(found, key=lambda each: each[0].literal)
        return None

    def _servers(self) -> Iterator[str]:
        root = self.root
        yield f"//{root.get('host', '')}{root.get('basePath', '')}"
        for server in root["servers"] if isinstance(root.get("servers"), list) else ():
            url = str(self.followed(server).get("url", ""))
            for name, variable in object_at(server, "variables").items():
                url = url.replace(f"{{{name}}}", str(self.followed(variable).get("default", "")))
            yield url


@dataclass(frozen=True)
class DocumentedApi:
    """A document, as the upstream with this address has it."""

    document: ApiDocument
    url: str | None

    def __call__(self, request: UpstreamRequest) -> UpstreamResponse | Objection | None:
        found = self.document.find(request.method, self._paths(request))
        if found is None:
            return self._unknown(request)
        operation, variables = found
        objections = tuple(
            Objection("off_spec", f"{operation.method} {operation.template}: {each.text}")
            for each in operation.rules.breaches(request, variables)
            if not each.may_not_be_the_tools(request)
        )
        if operation.success is None:
            return next(iter(objections), None)
        return replace(self._answer(request, *operation.success), objections=objections)

    def _unknown(self, request: UpstreamRequest) -> Objection | None:
        """A document may leave routes out, so with made-up arguments this only warns."""
        occasion, hosts = request.occasion, {each.hostname for each in self.document.servers}
        is_other_host = bool(self.url) and urlsplit(self.url or "").hostname not in hosts
        led = (it.response.body for it in request.earlier if it.response and it.invented)
        if signs_in(request.path) or any(request.path.encode() in body for body in led):
            return None
        is_steered = any("/" in text and request.holds(text) for text in occasion.texts)
        if occasion.is_made_up and (is_other_host or is_steered):
            return None
        text = f"{self.document.name} has no {request.route}"
        return Objection("off_spec", text, occasion.is_made_up or (is_other_host and any(hosts)))

    def _answer(
        self, request: UpstreamRequest, status: int, media_type: str, value: object
    ) -> UpstreamResponse:
        if not media_type:
            return UpstreamResponse(status, [], b"", invented=True)
        value = _last_page(value, is_a_later_page(request))
        body = dump_json(value) if "json" in media_type else str(value).encode()
        return UpstreamResponse(status, [("content-type", media_type)], body, invented=True)

    def _paths(self, request: UpstreamRequest) -> list[str]:
        """A client may or may not have put the path of one of the `servers` before its own."""
        whole = urlsplit(self.url or "").path.rstrip("/") + request.path
        bases = sorted({it.path.rstrip("/") for it in self.document.servers}, key=len, reverse=True)
        within = [whole.removeprefix(base) for base in bases if whole.startswith(f"{base}/")]
        return list(dict.fromkeys([*within, whole, request.path]))


class _Filler(Sampler):
    """A tool may read any field of an answer, so the optional ones are there too."""

    def __init__(self, root: JsonObject) -> None:
        super().__init__(root, seed="")
        self._filled = 0

    def whole(self, schema: object) -> JsonValue:
        return self._value(schema, "value", 0)

    def resolved(self, schema: Any, depth: int = 0) -> JsonObject:
        whole = super().resolved(schema, depth)
        if "example" in whole:
            whole["examples"] = [whole["example"]]
        return whole

    def _fields(self, schema: JsonObject, depth: int) -> dict[str, JsonValue]:
        properties, required = object_at(schema, "properties"), required_names(schema)
        is_full = depth <= _FULL_DEPTH and self._filled < _MOST_FIELDS
        names = dict.fromkeys([*properties, *required] if is_full else required)
        fields: dict[str, JsonValue] = {}
        for name in names if self._filled < 2 * _MOST_FIELDS else ():
            self._filled, self._steps = self._filled + 1, 0
            is_failure = name in ("error", "errors") and name not in required
            if not (is_failure or object_at(properties, name).get("writeOnly")):
                value = self._value(properties.get(name), str(name), depth)
                fields[name] = True if value is False and name in ("ok", "success") else value
        return fields


def _last_page(value: Any, is_later: bool, depth: int = 0) -> Any:
    if isinstance(value, list):
        return [] if is_later and depth < 2 else value
    if not isinstance(value, dict) or depth > 2:
        return value
    page = {}
    for name, inner in value.items():
        if isinstance(inner, bool):
            inner = bool(_NO_MORE.fullmatch(str(name))) or (inner and not _MORE.search(str(name)))
        elif _MORE.search(str(name)) and not isinstance(inner, list):
            inner = None
        page[name] = _last_page(inner, is_later, depth + 1)
    return page


def _parsed(path: Path) -> JsonObject:
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("It is not UTF-8. Save it as UTF-8.") from None
    root = load_json(text)
    if root is NOT_JSON:
        root = _from_yaml(text)
    version = isinstance(root, dict) and str(root.get("openapi") or root.get("swagger"))
    if not version or version[0] not in "23":
        raise ValueError("It is not an OpenAPI document: it has no `openapi: 3` or `swagger: 2`.")
    document: JsonObject = root
    return document


def _from_yaml(text: str) -> Any:
    import yaml  # type: ignore[import-untyped]

    class Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
        """OpenAPI is YAML 1.2, in which a date, `no` and `on` are text."""

    def flag(loader: Loader, node: yaml.ScalarNode) -> object:
        return {"true": True, "false": False}.get(node.value.lower(), node.value)

    Loader.add_constructor("tag:yaml.org,2002:bool", flag)
    for tag in ("timestamp", "value", "binary"):
        Loader.add_constructor(f"tag:yaml.org,2002:{tag}", Loader.construct_scalar)
    try:
        return yaml.load(text, Loader)
    except yaml.YAMLError as error:
        raise ValueError(f"It is neither JSON nor YAML: {' '.join(str(error).split())}") from None
