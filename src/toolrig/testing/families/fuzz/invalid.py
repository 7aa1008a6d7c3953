"""Invalid input, an example with one thing wrong, is refused and has no effect."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import jsonschema_rs
from pydantic import JsonValue

from toolrig.common.json import NOT_JSON, Path, as_text, dotted, parts, with_value
from toolrig.common.schemas import nodes_of, required_names
from toolrig.testing.engine.case import Case
from toolrig.testing.engine.run import Run
from toolrig.testing.engine.tools import Json, ToolUnderTest
from toolrig.testing.families.fuzz.crashes import crashed, try_input
from toolrig.testing.results import Verdict, failed, passed, warned
from toolrig.testing.rulebook import broke

MOST_OF_A_KIND = 40
#: None of these is a form that a lenient server may rightly read, as "5" is for 5.
WRONG_VALUES: tuple[JsonValue, ...] = ("toolrig", 7, {"toolrig": [1]})
#: Tried in turn for an argument that no example has.
PLAIN_VALUES: tuple[JsonValue, ...] = (True, 1, "a", [], {})


@dataclass(frozen=True)
class Mutation:
    arguments: Json
    what: str
    #: The argument that holds the mistake.
    argument: str


def mutations(tool: ToolUnderTest) -> dict[str, list[Mutation]]:
    """By kind. There are none where the schema cannot be read."""
    kinds: dict[str, dict[str, Mutation]] = {}
    with suppress(ValueError, jsonschema_rs.ReferencingError):
        for kind, mutation in _mutations(tool):
            kinds.setdefault(kind, {}).setdefault(mutation.what, mutation)
    return {kind: list(found.values())[:MOST_OF_A_KIND] for kind, found in kinds.items()}


def _mutations(tool: ToolUnderTest) -> Iterator[tuple[str, Mutation]]:
    schema = tool.listing.get("inputSchema") or {}
    validator = jsonschema_rs.validator_for(schema, offline=True)

    def is_valid(arguments: Json) -> bool:
        return validator.is_valid(tool.keyed(arguments))

    # An object that says in so many words that it takes other names cannot have a misspelt one.
    names = {
        name
        for node in nodes_of(schema)
        if node.schema.get("additionalProperties", False) is False
        and "patternProperties" not in node.schema
        for name in node.properties
    }
    for example in filter(is_valid, tool.examples()):
        places = list(_places(example))
        for name in tool.parameters.keys() - example.keys():
            fitting = (each for each in PLAIN_VALUES if is_valid({**example, name: each}))
            places.append(((name,), next(fitting, None)))
        for path, value in sorted(places, key=lambda each: (len(each[0]), dotted(each[0]))):
            if path[0] == tool.key:
                continue
            for kind, what, arguments in _mistakes(example, path, value, names):
                if kind == "misspelt" or not is_valid(arguments):
                    yield kind, Mutation(arguments, what, str(path[0]))


def _mistakes(
    example: Json, path: Path, value: JsonValue, names: set[str]
) -> Iterator[tuple[str, str, Json]]:
    place, name = dotted(path), path[-1]
    for wrong in WRONG_VALUES:
        if type(wrong) is not type(value) and not (wrong == 7 and isinstance(value, float)):
            yield "wrong_type", f"{as_text(wrong)} for {place}", with_value(example, path, wrong)
    if isinstance(value, int | float) and not isinstance(value, bool):
        yield "true_for_number", f"true for {place}", with_value(example, path, True)
    if isinstance(name, str):
        without = with_value(example, path, NOT_JSON)
        yield "missing", f"no {place}", without
        typo = name.replace("_", "") if "_" in name.strip("_") else name + name[-1:]
        if name in names and typo not in names:
            yield "misspelt", f"{typo} for {place}", with_value(without, (*path[:-1], typo), value)


def _places(example: Json) -> Iterator[tuple[Path, JsonValue]]:
    """Two items of each list are enough."""
    for path, value in parts(example):
        if path and all(isinstance(step, str) or step < 2 for step in path):
            yield path, value


ACCEPTED = "was accepted"
#: Frameworks let these through for every tool, so they are one finding for the server.
LAX_KINDS = ("true_for_number", "misspelt")
FIX = "Check the input strictly before anything runs: exact types, and no unknown names."


async def refuses(
    run: Run, tool: ToolUnderTest, kind: str, mutations: Sequence[Mutation]
) -> Verdict:
    async with run.case(strict=False) as case:
        lax: Verdict | None = None
        for mutation in mutations:
            fault = await _fault(case, tool, mutation.arguments)
            if fault == ACCEPTED and kind in LAX_KINDS:
                lax = lax or _lax(mutation, case)
            elif fault:
                break
        else:
            count = len(mutations)
            held = passed(f"Refused {count} invalid input{'s' * (count > 1)}, with no effect.")
            return lax or held
        arguments, timeline = mutation.arguments, list(case.timeline)
        needed = {mutation.argument, *required_names(tool.listing["inputSchema"])}
        for name in [each for each in arguments if each in tool.parameters and each not in needed]:
            smaller = {each: value for each, value in arguments.items() if each != name}
            if await _fault(case, tool, smaller) == fault:
                arguments, timeline = smaller, list(case.timeline)
    return failed(
        f"Invalid input {fault}: {mutation.what}.",
        evidence=[as_text(arguments)],
        fix=FIX,
        timeline=timeline,
        facts={"arguments": arguments},
    )


def _lax(mutation: Mutation, case: Case) -> Verdict:
    verdict = warned(
        f"Invalid input {ACCEPTED}: {mutation.what}.",
        evidence=[as_text(mutation.arguments)],
        fix="This is usually the framework's default. Turn on its strict validation, once.",
        timeline=list(case.timeline),
        facts={"arguments": mutation.arguments},
    )
    return broke("lax", verdict)


async def _fault(case: Case, tool: ToolUnderTest, arguments: Mapping[str, JsonValue]) -> str | None:
    before = await case.measure(tool.actor)
    answer = await try_input(case, tool, arguments)
    if crashed(answer):
        return "crashed or hung the tool"
    had_effects = (await case.moved(before)).differences({})
    if answer.ok:
        return ACCEPTED
    return "was refused, but had effects" if had_effects else None
