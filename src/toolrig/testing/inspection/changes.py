"""Rules on how each tool has changed since a snapshot."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from toolrig.client import Tool
from toolrig.common.json import JsonObject, as_text
from toolrig.common.schemas import nodes_of
from toolrig.testing.inspection.catalogue import by_tool
from toolrig.testing.inspection.compatibility import TooComplex, input_breaks, result_breaks
from toolrig.testing.inspection.rules import OWN, Mild, Rule, rule
from toolrig.testing.results import Result

ChangeRule = Rule[Callable[[Tool, Tool], Iterable[str]]]

ACCEPT = "If you mean it, accept it with --update-snapshot."

GONE = Rule(
    "change:gone",
    OWN,
    "Each tool in the snapshot is still listed.",
    judge=None,
    problem="The tool is gone.",
    fix=f"Keep it until its callers have moved on. {ACCEPT}",
)


@rule(
    "change:input",
    OWN,
    "Each tool still takes every input that it took.",
    problem="Input that the tool used to take may now be refused.",
    fix=f"Make new arguments optional, and only widen types. {ACCEPT}",
)
def input_schema(old: Tool, new: Tool) -> Iterable[str]:
    return input_breaks(old.input_schema, new.input_schema)


@rule(
    "change:result",
    OWN,
    "Each tool's result still has its fields, with their types.",
    problem="The result has changed in a way that its readers may not expect.",
    fix=f"Add fields, and keep the old ones as they were. {ACCEPT}",
)
def output_schema(old: Tool, new: Tool) -> Iterable[str]:
    if old.output_schema is None:
        return []
    if new.output_schema is None:
        return ["It no longer has an output schema."]
    return result_breaks(old.output_schema, new.output_schema)


@rule(
    "change:safety",
    OWN,
    "No read has become a write, and no write has become riskier.",
    problem="The tool is less safe than it was, and hosts may still run it without asking.",
    fix=f"Give the new behaviour a new name. {ACCEPT}",
)
def safety(old: Tool, new: Tool) -> Iterator[str]:
    before, now = old.annotations, new.annotations
    if new.read_only:
        return
    if old.read_only:
        yield "It was read-only, and is now a write."
        return
    if before.get("idempotentHint") and not now.get("idempotentHint"):
        yield "It is no longer idempotent."
    if before.get("destructiveHint") is False and now.get("destructiveHint") is not False:
        yield "It may now be destructive."


@rule(
    "change:description",
    OWN,
    "Each tool and argument is described as it was, with the same defaults.",
    problem="A description or a default has changed, which can change what a model picks.",
    fix=f"Run your selection cases again. {ACCEPT}",
    warns=True,
)
def description(old: Tool, new: Tool) -> Iterator[str]:
    if old.description != new.description:
        yield f"{old.name} was: {as_text(old.description)}"
        yield f"{new.name} is:  {as_text(new.description)}"
    before, now = _wording(old), _wording(new)
    for (place, keyword), value in before.items():
        if (later := now.get((place, keyword), value)) != value:
            yield f"{old.name}: the {keyword} of {place} was {as_text(value)}, is {as_text(later)}"


def _wording(tool: Tool) -> dict[tuple[str, str], object]:
    """A default that comes or goes is left to the rule on input."""
    wording: dict[tuple[str, str], object] = {}
    for node in nodes_of(tool.input_schema)[1:]:
        if node.under == "properties":
            wording.setdefault((node.place, "description"), node.schema.get("description", ""))
            if "default" in node.schema:
                wording.setdefault((node.place, "default"), node.schema["default"])
    return wording


RULES: tuple[ChangeRule, ...] = (input_schema, output_schema, safety, description)


def results(
    saved: Mapping[str, JsonObject], listed: Mapping[str, JsonObject], wanted: Callable[[str], bool]
) -> Iterator[Result]:
    arrived = [name for name in listed if name not in saved]
    hint = f" New since the snapshot: {', '.join(arrived[:5])}." if arrived else ""
    gone = {name: [] if name in listed else [f"{name} is not listed.{hint}"] for name in saved}
    yield from by_tool(GONE, gone, wanted)
    pairs = {name: (Tool(raw), Tool(listed[name])) for name, raw in saved.items() if name in listed}
    for each in RULES:
        evidence = {name: _evidence(each, *pair) for name, pair in pairs.items()}
        yield from by_tool(each, evidence, wanted)


def _evidence(change_rule: ChangeRule, old: Tool, new: Tool) -> list[str]:
    try:
        return [] if old == new else list(change_rule.judge(old, new))
    except (TooComplex, RecursionError):
        return [Mild("The schemas differ, and are too complex to be compared.")]
