"""The stand-in: an answer for any request to any service. Its successes are invented."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from urllib.parse import parse_qsl

from toolrig.common.json import JsonObject
from toolrig.testing.sandbox.messages import Objection, UpstreamRequest, UpstreamResponse

#: Knows the answer to some requests, as a recording or an OpenAPI document does.
AnswerSource = Callable[[UpstreamRequest], UpstreamResponse | Objection | None]

_LISTS = ("data", "items", "results", "values", "value", "records", "nodes")
_CURSOR = re.compile(r"cursor|^next|(page|continuation).?token", re.IGNORECASE)
_TOKEN = {"access_token": "stand-in", "token_type": "Bearer", "expires_in": 3600}


def _record(request: UpstreamRequest) -> JsonObject:
    # A cursor that came back would promise another page, for ever.
    sent = {name: it for name, it in request.fields.items() if not _CURSOR.search(name)}
    return {"name": "Stand-in", "title": "Stand-in", "key": "TQ-1001", **sent, "id": "1001"}


def is_a_later_page(request: UpstreamRequest) -> bool:
    """Such a page is empty, or a tool that reads every page would never end."""
    return any(
        value not in ("", "0", "1") if re.fullmatch(r"page|offset|skip|start_?(at)?", name) else 0
        for name, value in parse_qsl(request.query.lower())
    )


def _records(request: UpstreamRequest) -> list[JsonObject]:
    return [] if is_a_later_page(request) else [_record(request)]


def _envelope(request: UpstreamRequest) -> JsonObject:
    """A record that is also a page of records, under the names that services most often use."""
    names = (*_LISTS, request.path.rstrip("/").rpartition("/")[2])
    page = {**dict.fromkeys(names, _records(request)), "total": 1, "ok": True, "success": True}
    token = _TOKEN if "token" in request.path else {}
    return {**page, "status": "success", **_record(request), **token}


def _wrapped(request: UpstreamRequest) -> JsonObject:
    inner = {request.operation or "record": _record(request), **_envelope(request)}
    return {"status": "OK", "data": inner, "result": inner}


#: In the order that they are tried. A client with strict types takes only the last two.
SHAPES: Sequence[Callable[[UpstreamRequest], object]] = (
    _envelope,
    _records,
    _wrapped,
    lambda request: {},
    lambda request: [],
)


class StandIn:
    """Answers from the first source that knows the request, and else with plain JSON."""

    def __init__(self) -> None:
        #: By request, as `str` gives it: which of SHAPES its tool was seen to take.
        self.shapes: dict[str, int] = {}

    def __call__(
        self, request: UpstreamRequest, sources: Sequence[AnswerSource] = ()
    ) -> UpstreamResponse:
        said = [source(request) for source in sources]
        known = next((each for each in said if isinstance(each, UpstreamResponse)), None)
        shape = self.shapes.get(str(request), 0)
        if known is None or (known.invented and shape):
            # What a source made up has taken the first turn.
            plain = SHAPES[shape - bool(known)](request)
            known = replace(UpstreamResponse.of_json(200, plain), invented=True)
        return replace(known, objections=tuple(_objections(said, known)))


def _objections(
    said: Sequence[UpstreamResponse | Objection | None], answer: UpstreamResponse
) -> Iterator[Objection]:
    for place, each in enumerate(said, 1):
        for objection in [each] if isinstance(each, Objection) else each.objections if each else ():
            # A later source is there for what an earlier one lacks, and the service knows best.
            is_mild = place < len(said) or (not answer.invented and answer.status < 400)
            yield objection._replace(only_warns=objection.only_warns or is_mild)
