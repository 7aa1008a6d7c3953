"""Rules on whether a model can use a tool well and safely. They only warn."""

import re
from collections.abc import Iterator

from toolrig.common.schemas import IN_PLACE, UNIONS, Node
from toolrig.common.text import did_you_mean
from toolrig.testing.inspection.catalogue import ListedTool
from toolrig.testing.inspection.rules import OWN, modern, rule

KEY_NAME = re.compile(
    r"idempoten(cy|ce|t)([_-]?(id|key|token))?$|dedup(e|lication)?[_-]?(id|key|token)$"
    r"|^(client|request|operation)[_-]?(request[_-]?)?(id|key|token)$",
    re.IGNORECASE,
)
#: The first of these words in a tool's name says what a second call would do.
_ADDS = """add append buy charge clone copy create duplicate enqueue fork import increment insert
    invite new pay post publish push refund reply send submit transfer trigger upload"""
_REPEATS = """archive assign cancel clear close complete delete destroy disable drop edit enable
    leave mark modify move patch purge put remove rename replace reset revoke set stop unassign
    uninstall unlink unshare unwatch update upsert
    check count describe download fetch find get list query read search show view"""
_DOUBLES = dict.fromkeys(_ADDS.split(), True) | dict.fromkeys(_REPEATS.split(), False)
#: With one of these, an object's properties may be defined somewhere else.
_COMPOSED = IN_PLACE | {"$ref", "patternProperties"}


@rule(
    "schema:name",
    modern("server/tools#tool-names"),
    "Each name is 1 to 128 letters, digits, underscores, hyphens and dots.",
    problem="The tool's name is one that hosts may refuse.",
    fix="Use at most 128 ASCII letters, digits, underscores and hyphens.",
    warns=True,
)
def name(entry: ListedTool) -> Iterator[str]:
    given = entry.tool.raw.get("name")
    if isinstance(given, str) and not re.fullmatch(r"[A-Za-z0-9_.-]{1,128}", given):
        yield f"It is {given!r}."


@rule(
    "schema:described",
    modern("server/tools#tool"),
    "Each tool has a description.",
    problem="The tool has no description, so a model must guess from its name.",
    fix="Say what it does, and when to use it.",
    warns=True,
)
def described(entry: ListedTool) -> Iterator[str]:
    if not entry.tool.description.strip():
        yield f"{entry.tool.name} has none."


@rule(
    "schema:required",
    OWN,
    "Each required name is one of the object's properties.",
    problem="A required name is not among the properties, so a model will not know to send it.",
    fix="Describe it under properties, or take it out of required.",
    warns=True,
)
def required(entry: ListedTool) -> Iterator[str]:
    for part, nodes in (("input", entry.inputs), ("result", entry.outputs)):
        for node in filter(_stands_alone, nodes):
            if isinstance(node.schema.get("additionalProperties"), dict):
                continue
            for missing in (each for each in node.required if each not in node.properties):
                hint = did_you_mean(missing, node.properties.keys() - set(node.required))
                where = node.place or f"its {part}"
                yield f"{entry.tool.name}: {where} requires {missing!r}.{hint}"


def _stands_alone(node: Node) -> bool:
    """Whether the object is described here in full, and is not a part or a condition."""
    is_part = node.under in IN_PLACE and not (
        node.under in UNIONS and node.is_a("object") and node.place
    )
    return not is_part and _COMPOSED.isdisjoint(node.schema)


@rule(
    "schema:closed",
    modern("server/tools#tool"),
    "The input schema refuses arguments that it does not name.",
    problem="A misspelt argument is not ruled out.",
    fix='Set "additionalProperties": false on each object, and refuse unknown arguments.',
    warns=True,
    brief=True,
)
def closed(entry: ListedTool) -> Iterator[str]:
    places = [
        node.label
        for node in entry.inputs
        # A nested object with no properties is a map, whose keys are free on purpose.
        if (node.properties or (not node.under and node.is_a("object")))
        and node.schema.get("additionalProperties", True) in (True, {})
        and node.schema.get("unevaluatedProperties", True) is True
        and _stands_alone(node)
    ]
    # A definition may be one part of an object that is closed as a whole.
    if places and "unevaluatedProperties" not in entry.keywords:
        yield f"{entry.tool.name} allows them in {', '.join(dict.fromkeys(places))}."


@rule(
    "schema:annotated",
    modern("schema#toolannotations"),
    "Each tool says whether it reads or writes.",
    problem="The tool does not say whether it reads or writes, so hosts must assume the worst.",
    fix="Set annotations.readOnlyHint to true or false.",
    warns=True,
)
def annotated(entry: ListedTool) -> Iterator[str]:
    if not _is_annotated(entry):
        yield f"{entry.tool.name} has no readOnlyHint."


def _is_annotated(entry: ListedTool) -> bool:
    hints = entry.tool.annotations
    return hints.get("readOnlyHint") is not None or hints.get("destructiveHint") is not None


@rule(
    "schema:retry",
    OWN,
    "Each write can be retried safely: it is idempotent, or takes an idempotency key.",
    problem="If the reply to this write is lost, a retry may do it twice.",
    fix="Take an idempotency_key argument. If repeating it is harmless, set idempotentHint.",
    warns=True,
)
def retry(entry: ListedTool) -> Iterator[str]:
    tool = entry.tool
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z]+", " ", tool.name).lower()
    # A tool that was made from an OpenAPI document may be named for its HTTP method.
    words = re.sub(r"\bpost (?=search|query)", "", spaced).split()
    # A name that does not tell counts only where the tool says that it writes.
    doubles = next((_DOUBLES[each] for each in words if each in _DOUBLES), _is_annotated(entry))
    if not doubles or tool.read_only or tool.annotations.get("idempotentHint"):
        return
    arguments = (name for node in entry.inputs for name in node.properties)
    if not entry.key and not any(map(KEY_NAME.search, arguments)):
        yield f"{tool.name} has neither a key nor idempotentHint."


RULES = (name, described, required, closed, annotated, retry)
