"""What a server's messages must look like in each revision, as the TypeScript clients hold them.

They are the strictest in wide use, and refuse a whole message for one field. In particular, an
optional field may be left out, but may not be null. Unknown fields are fine.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from itertools import islice
from typing import Any

from toolrig.client import Response
from toolrig.common.json import JsonObject, Path, as_text, dotted
from toolrig.testing.results import Verdict, failed
from toolrig.testing.rulebook import broke
from toolrig.wire.mcp import MODERN

_MOST_EVIDENCE = 10


@dataclass(frozen=True)
class Leaf:
    what: str
    fits: Callable[[Any], object]


#: A Leaf; a list of one shape; a function from the value to its shape; or an object's fields,
#: where "name?" is optional and "*" stands for every field.
Shape = Leaf | list[Any] | Mapping[str, Any] | Callable[[Any], Any]


def misfits(value: object, shape: Shape, path: Path = ()) -> Iterator[str]:
    """Each place where the value does not have the shape, in words."""
    if callable(shape):
        shape = shape(value)
    if isinstance(shape, list) and isinstance(value, list):
        for index, item in enumerate(value):
            yield from misfits(item, shape[0], (*path, index))
    elif isinstance(shape, dict) and isinstance(value, dict):
        fields: JsonObject = dict.fromkeys(value, shape["*"]) if "*" in shape else shape
        for field, inner in fields.items():
            name = field.removesuffix("?") if fields is shape else field
            if name not in value:
                if name == field:
                    yield f"{dotted((*path, name))} is missing"
            elif value[name] is None and name != field:
                yield f"{dotted((*path, name))} is null: leave it out instead"
            else:
                yield from misfits(value[name], inner, (*path, name))
    elif not (isinstance(shape, Leaf) and shape.fits(value)):
        kind = "a list" if isinstance(shape, list) else "an object"
        what = shape.what if isinstance(shape, Leaf) else kind
        yield f"{dotted(path) or 'it'} must be {what}, not {_in_brief(value)}"


def _in_brief(value: object) -> str:
    """Never part of a text: a secret that was cut in two could no longer be hidden."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return "a long text" if isinstance(value, str) and len(value) > 60 else as_text(value)


def _one_of(*words: str) -> Leaf:
    return Leaf(" or ".join(map(as_text, words)), lambda value: value in words)


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def _is_whole(value: Any) -> bool:
    return _is_number(value) and value % 1 == 0 and abs(value) < 2**53


def _is_base64(value: object) -> bool:
    """As JavaScript's `atob` has it: white space is skipped, and padding is optional."""
    if not isinstance(value, str):
        return False
    text = re.sub(r"[ \t\n\f\r]", "", value)
    bare = text if len(text) % 4 else text.removesuffix("=").removesuffix("=")
    return len(bare) % 4 != 1 and not re.search(r"[^A-Za-z0-9+/]", bare)


def _dated(rest: str) -> Callable[[object], bool]:
    """A real date, and then what the pattern matches."""

    def fits(value: object) -> bool:
        found = isinstance(value, str) and re.fullmatch(rf"(\d{{4}}-\d\d-\d\d){rest}", value, re.A)
        try:
            return bool(found and date.fromisoformat(found[1]))
        except ValueError:
            return False

    return fits


_HOUR = r"([01]\d|2[0-3])"
_CLOCK = rf"{_HOUR}:[0-5]\d:[0-5]\d(\.\d+)?"

TEXT = Leaf("text", lambda value: isinstance(value, str))
FLAG = Leaf("true or false", lambda value: isinstance(value, bool))
INTEGER = Leaf("an integer", _is_whole)
OBJECT: Shape = {}
_BASE64 = Leaf("base64", _is_base64)
_MOMENT = Leaf("a time with its zone", _dated(rf"T{_CLOCK}(Z|[+-]{_HOUR}:[0-5]\d)"))

_ICON = {"src": TEXT, "mimeType?": TEXT, "sizes?": [TEXT], "theme?": _one_of("light", "dark")}
_NAMED = {"name": TEXT, "title?": TEXT, "description?": TEXT, "icons?": [_ICON]}
_META = {"_meta?": OBJECT}
_ANNOTATED = _META | {
    "annotations?": {
        "audience?": [_one_of("user", "assistant")],
        "priority?": Leaf("from 0 to 1", lambda value: _is_number(value) and 0 <= value <= 1),
        "lastModified?": _MOMENT,
    }
}
_TEMPLATE = _NAMED | _ANNOTATED | {"mimeType?": TEXT}
_RESOURCE = _TEMPLATE | {"uri": TEXT, "size?": Leaf("a number", _is_number)}
_ARGUMENT = {"name": TEXT, "description?": TEXT, "required?": FLAG}
_PROMPT = _NAMED | _META | {"arguments?": [_ARGUMENT]}


def _contents(value: object) -> Shape:
    held = value if isinstance(value, dict) else {}
    is_blob = "blob" in held and not isinstance(held.get("text"), str)
    body = {"blob": _BASE64} if is_blob else {"text": TEXT}
    return {"uri": TEXT, "mimeType?": TEXT, **_META, **body}


_MEDIA = _ANNOTATED | {"data": _BASE64, "mimeType": TEXT}
_BLOCKS: dict[str, Shape] = {
    "text": _ANNOTATED | {"text": TEXT},
    "image": _MEDIA,
    "audio": _MEDIA,
    "resource_link": _RESOURCE,
    "resource": _ANNOTATED | {"resource": _contents},
}


def _block(value: object) -> Shape:
    kind = value.get("type") if isinstance(value, dict) else None
    return _BLOCKS.get(str(kind)) or {"type": _one_of(*_BLOCKS)}


_CHANGES = {"listChanged?": FLAG}
_CAPABILITIES = {
    **dict.fromkeys(("tools?", "prompts?"), _CHANGES),
    **dict.fromkeys(("logging?", "completions?"), OBJECT),
    "experimental?": {"*": OBJECT},
    "extensions?": {"*": OBJECT},
    "resources?": _CHANGES | {"subscribe?": FLAG},
}
_TASKS = {"list?": OBJECT, "cancel?": OBJECT, "requests?": {"tools?": {"call?": OBJECT}}}
_HINTS = ("readOnlyHint?", "destructiveHint?", "idempotentHint?", "openWorldHint?")
_TOOL = _NAMED | _META | {"annotations?": {"title?": TEXT, **dict.fromkeys(_HINTS, FLAG)}}
#: Whether a schema is there, and has the type "object", is a rule of its own.
_OLDER_SCHEMA = {"properties?": {"*": OBJECT}, "required?": [TEXT]}
_OLDER_TOOL = _TOOL | {
    "inputSchema?": _OLDER_SCHEMA,
    "outputSchema?": _OLDER_SCHEMA,
    "execution?": {"taskSupport?": _one_of("required", "optional", "forbidden")},
}
_MODERN_TOOL = _TOOL | {"inputSchema?": {"$schema?": TEXT}, "outputSchema?": {"$schema?": TEXT}}

#: How long a 2026 listing or discovery may be kept.
CACHE_HINTS = {
    "ttlMs": Leaf("an integer, 0 or more", lambda value: _is_whole(value) and value >= 0),
    "cacheScope": _one_of("public", "private"),
}
#: For each listing: the field that holds its entries, and their shape. Tools are judged one by one.
LISTINGS: dict[str, tuple[str, Shape]] = {
    "tools/list": ("tools", OBJECT),
    "resources/list": ("resources", _RESOURCE),
    "resources/templates/list": ("resourceTemplates", _TEMPLATE | {"uriTemplate": TEXT}),
    "prompts/list": ("prompts", _PROMPT),
}
_PAGES = {
    method: {field: [entry], "nextCursor?": TEXT} for method, (field, entry) in LISTINGS.items()
}
_OLDER_RESULTS: dict[str, JsonObject] = {
    **_PAGES,
    "initialize": {
        "capabilities": _CAPABILITIES | {"tasks?": _TASKS},
        "serverInfo": _NAMED | {"version": TEXT, "websiteUrl?": TEXT},
        "instructions?": TEXT,
    },
    "tools/call": {"content?": [_block], "isError?": FLAG, "structuredContent?": OBJECT},
}
_MODERN_RESULTS: dict[str, JsonObject] = {
    **{method: page | CACHE_HINTS for method, page in _PAGES.items()},
    "server/discover": {
        "supportedVersions": [TEXT],
        "capabilities": _CAPABILITIES,
        "instructions?": TEXT,
    },
    "tools/call": {"content": [_block], "isError?": FLAG},
}


def result_faults(method: str, result: JsonObject, revision: str | None) -> Iterator[str]:
    results = _MODERN_RESULTS if revision == MODERN else _OLDER_RESULTS
    return misfits(result, {**results[method], **_META})


def tool_faults(tool: JsonObject, revision: str) -> Iterator[str]:
    return misfits(tool, _MODERN_TOOL if revision == MODERN else _OLDER_TOOL)


def envelope_faults(message: JsonObject, revision: str | None) -> Iterator[str]:
    """Of a JSON-RPC answer. Each completes the words "The answer"."""
    if message.get("jsonrpc") != "2.0":
        yield 'lacks "jsonrpc": "2.0"'
    if others := message.keys() - {"jsonrpc", "id", "result", "error"}:
        yield f"has a field that JSON-RPC does not: {', '.join(sorted(others))}"
    result = message.get("result")
    if ("result" in message) == ("error" in message):
        yield "must have a result or an error, and not both"
    elif "error" in message:
        for fault in misfits(message, {"error": {"code": INTEGER, "message": TEXT}}):
            yield f"is malformed: {fault}"
    elif not isinstance(result, dict):
        yield "has a result that is not an object"
    elif revision == MODERN and "resultType" not in result:
        yield "has no resultType"
    elif revision == MODERN and result["resultType"] not in ("complete", "input_required"):
        yield f"has an unknown resultType, {_in_brief(result['resultType'])}"


def _matching(pattern: str) -> Callable[[str], bool]:
    return lambda text: bool(re.fullmatch(pattern, text, re.A | re.I))


_TIME = rf"({_CLOCK}|23:59:60(\.\d+)?)([Zz]|[+-]{_HOUR}(:?[0-5]\d)?)"
_ATOM, _LABEL = r"[\w!#$%&'*+/=?^`{|}~-]+", r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
#: Where the clients read a format otherwise than our validator does, or do not know it.
_FORMATS: dict[str, Callable[[str], bool]] = {
    "date-time": _dated(rf"[Tt\s]{_TIME}"),
    "time": _matching(_TIME),
    "email": _matching(rf"{_ATOM}(\.{_ATOM})*@({_LABEL}\.)+{_LABEL}"),
    "uuid": _matching(r"(urn:uuid:)?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"),
    "duration": _matching(r"P(?=.)((\d+Y)?(\d+M)?(\d+D)?(T(?=.)(\d+H)?(\d+M)?(\d+S)?)?|\d+W)"),
    "hostname": _matching(rf"{_LABEL}(\.{_LABEL})*\.?"),
    "url": _matching(r"(https?|ftp)://\S+"),
    "byte": lambda text: "\n" in text or (len(text) % 4 == 0 and _is_base64(text)),
    **dict.fromkeys(("iri", "iri-reference", "idn-email", "idn-hostname"), lambda text: True),
}


def refused_result(response: Response, output_schema: Any) -> Verdict | None:
    """The verdict on the answer to a tool call, if clients would refuse it."""
    if response.message is None:
        return None
    result, revision = response.result or {}, response.revision
    faults = [f"The answer {each}" for each in envelope_faults(response.message, revision)]
    is_final = response.result is not None and result.get("resultType") != "input_required"
    faults += result_faults("tools/call", result, revision) if is_final else ()
    if faults:
        verdict = failed(
            "The answer is malformed, so clients refuse it, and the model never sees it.",
            evidence=faults[:_MOST_EVIDENCE],
            fix="Give each field the type that MCP's CallToolResult has for it.",
        )
        return broke("bad_result", verdict)
    misfit = _outside(output_schema, result) if is_final and output_schema is not None else None
    return misfit and broke("output_schema", misfit)


def _outside(schema: Any, result: JsonObject) -> Verdict | None:
    if "structuredContent" not in result:
        if result.get("isError"):
            return None
        return failed(
            "The tool declares an output schema, but sent no structured content.",
            fix="Return structuredContent, or drop the schema: clients refuse this result.",
        )
    import jsonschema_rs

    try:
        validator = jsonschema_rs.validator_for(
            schema, offline=True, validate_formats=True, formats=_FORMATS
        )
    except Exception as error:
        message = "The output schema is not valid, so no result can be checked against it."
        return failed(message, evidence=[str(error).partition("\n")[0]], fix="Correct the schema.")
    mismatches = [
        f"{'.'.join(map(str, ['result', *error.instance_path]))}: {error.message}"
        for error in islice(validator.iter_errors(result["structuredContent"]), _MOST_EVIDENCE)
    ]
    if not mismatches:
        return None
    return failed(
        "The result does not fit the tool's own output schema.",
        evidence=mismatches,
        fix="Make the two agree. Clients that check the schema refuse this result.",
    )
