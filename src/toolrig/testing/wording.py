"""What a result says in its own words: that it failed, or that it found nothing."""

import re

from pydantic import JsonValue

from toolrig.common.json import as_text, parts, unpacked

_TROUBLE = re.compile(
    r"error|\bfail|exception|unavailable|unable to|could ?n[o']t|cannot|can't|timed? ?out|refused"
    r"|unauthori[sz]ed|forbidden|denied|not authenticated|invalid|unreachable|rate.limit|try again"
    r"|went wrong|warning|incomplete|partial|\bE(CONN|PIPE)|toolrigUpstream"
    r"|\b(40[13]|429|50[034])\b",
    re.IGNORECASE,
)
#: How a text opens when all of it is about a failure.
_FAILURE = re.compile(
    r"\W*((\w+ ){0,3}\w*(error|exception)( \d+)?[:!]|error\b(?! (rate|count|budget|log|code))"
    r"|(\w+ ){0,2}failed( to\b| with\b|[:.!])|unable to\b|could ?n[o']t\b|an error occurred"
    r"|traceback \(|something went wrong)",
    re.IGNORECASE,
)
_NOTHING = re.compile(
    r"\b(no|0|zero)\b[^.\n]{0,60}\b(found|results?|match|available|returned)|not found"
    r"|\bfound (no|0)\b|does(n't| not) exist",
    re.IGNORECASE,
)
_OUTCOMES = ("success", "ok", "succeeded")
_ERRORS = ("error", "error_message", "errorMessage", "isError", "is_error")


def says_it_failed(value: JsonValue) -> bool:
    """Whether the result as a whole tells of a failure, as "Error: ..." and {"ok": false} do."""
    value = unpacked(value)
    if isinstance(value, list) and len(value) == 1:
        value = unpacked(value[0])
    if isinstance(value, str):
        return bool(_FAILURE.match(value))
    if not isinstance(value, dict) or "id" in value:  # A record's own status is no verdict.
        return False
    return (
        any(value.get(name) for name in _ERRORS)
        or any(value.get(name) is False for name in _OUTCOMES)
        or value.get("status") == "error"
        or (len(value) == 1 and says_it_failed(next(iter(value.values()))))
    )


def complaints(value: JsonValue) -> set[str]:
    """Each part of a result that mentions trouble. A reader who sees one has been told."""
    found = set()
    for path, part in parts(unpacked(value)):
        name = str(path[-1]) if path else ""
        if (part and _TROUBLE.search(name)) or (part is False and name in _OUTCOMES):
            found.add(f"{name}: {as_text(part)}")
        elif isinstance(part, str):
            found.update(filter(_TROUBLE.search, part.splitlines()))
    return found


def says_nothing(value: JsonValue) -> bool:
    """Whether it reads as "no results": empty, an envelope of empty lists, or those words."""
    value = unpacked(value)
    if isinstance(value, dict):
        inner = [each for each in value.values() if isinstance(each, list | dict)]
        texts = [each for each in value.values() if isinstance(each, str)]
        lists = [each for _, each in parts(value) if isinstance(each, list)]
        if value.get("exists") is False or any(map(_NOTHING.search, texts)):
            return True
        return not any(lists) and (bool(lists) or not any(inner or value.values()))
    if isinstance(value, str):
        # A long text says so at its start, and goes on to give advice.
        said = _NOTHING.search(value) if len(value) < 400 else _NOTHING.match(value)
        return bool(said) or not value.strip()
    return value is None or value == []
