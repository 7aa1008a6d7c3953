"""Other answers that a healthy service may give to a request, made from the one that it gave."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from toolrig.common.json import Path, dotted, dump_json, load_json, parts, with_value
from toolrig.testing.sandbox import MARKER
from toolrig.testing.sandbox.faults import Behaviour
from toolrig.testing.sandbox.messages import UpstreamRequest, UpstreamResponse

#: Of one answer, so that cost does not grow with its size.
MOST_PLACES = 8
REASON = f"{MARKER} is not a value that this field takes."
_TROUBLE = f"{MARKER} could not be resolved."
#: These hold a record or describe a page, and so are always there.
_WRAPPER = re.compile(
    r"data|results?|response|payload|fields|attributes|properties|node|_?links|_embedded|_source"
    r"|.*meta(data)?|pag(e_?info|ing|ination)",
    re.IGNORECASE,
)


def body_of(request: UpstreamRequest) -> Any:
    return load_json(request.response.body) if request.response else None


def changed(summary: str, values: Mapping[Path, object]) -> Behaviour:
    """The true answer, with other values at these places in its JSON."""

    def change(answer: UpstreamResponse) -> UpstreamResponse:
        held = {"": load_json(answer.body)}
        for path in values.keys() & dict(parts(held[""])).keys():
            held = with_value(held, ("", *path), values[path])
        return replace(answer, body=dump_json(held[""]))

    return Behaviour(summary, True, change)


def _places(body: object, wanted: Callable[[Path, Any], object]) -> list[Path]:
    """The outermost few. The first item of a list that has one stands for the others."""
    firsts: dict[Path, Path] = {}
    for path, value in parts(body):
        if wanted(path, value):
            firsts.setdefault(tuple(step for step in path if isinstance(step, str)), path)
    return sorted(firsts.values(), key=len)[:MOST_PLACES]


def nulls(request: UpstreamRequest) -> Iterator[Behaviour]:
    """A record's author has left, it has no assignee, or its parent was deleted."""
    body = body_of(request)
    values = dict(parts(body))

    def is_optional(path: Path, value: object) -> bool:
        if not (path and isinstance(value, dict) and isinstance(path[-1], str)):
            return False
        # What has no plain value beside it is the answer itself, in an envelope.
        beside = [it for it in values[path[:-1]].values() if not isinstance(it, dict | list | bool)]
        return bool(beside or len(path) > 1) and not _WRAPPER.fullmatch(path[-1])

    for path in _places(body, is_optional):
        yield changed(f"answers with null for `{dotted(path)}`", {path: None})


def empty_lists(request: UpstreamRequest) -> Iterator[Behaviour]:
    for path in _places(body_of(request), lambda _, value: isinstance(value, list) and value):
        where = f" for `{dotted(path)}`" if path else ""
        yield changed(f"answers with an empty list{where}", {path: []})


NO_CONTENT = Behaviour("answers 204, with no body", True, lambda _: UpstreamResponse(204, [], b""))

#: A reason where services put it: in flat fields, and in objects.
REFUSALS = tuple(
    Behaviour("answers 400 with a reason", False, UpstreamResponse.of_json(400, body))
    for body in (
        {
            **dict.fromkeys(["message", "error", "detail", "error_description", "reason"], REASON),
            "error_message": REASON,
            "errorMessages": [REASON],
            "code": "validation_error",
        },
        {
            "message": REASON,
            "error": {"code": 400, "message": REASON, "reason": REASON, "detail": REASON},
            "errors": [{"code": 400, "message": REASON, "detail": REASON}],
        },
    )
)


def errors_in_a_200(request: UpstreamRequest) -> Iterator[Behaviour]:
    """As GraphQL and JSON-RPC report any failure."""

    def answering(summary: str, body: object) -> Behaviour:
        return Behaviour(f"answers 200 with {summary}", False, UpstreamResponse.of_json(200, body))

    fields, error = request.fields, {"message": _TROUBLE}
    if "jsonrpc" in fields:
        body = {"jsonrpc": "2.0", "id": fields.get("id"), "error": {"code": -32000, **error}}
        yield answering("a JSON-RPC error", body)
    elif request.operation and (found := re.search(r"\{\s*(\w+)", str(fields.get("query")))):
        data = {found[1]: None}
        yield answering("GraphQL errors", {"data": data, "errors": [{**error, "path": [found[1]]}]})
        yield answering("GraphQL errors and no data", {"data": None, "errors": [error]})


def false_flags(request: UpstreamRequest) -> Iterator[Behaviour]:
    """A service that puts `"ok": true` beside its data has a reason to."""
    body = body_of(request)
    for name in ("ok", "success") if isinstance(body, dict) and len(body) > 1 else ():
        if body.get(name) is True:
            answer = UpstreamResponse.of_json(200, {name: False, "error": _TROUBLE})
            yield Behaviour(f'answers 200 with "{name}": false', False, answer)
