"""Setting a case against a target: who asks, which tools they see, and what the case gets wrong."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from pydantic import JsonValue

from toolrig.client import Tool
from toolrig.common.text import unknown
from toolrig.testing.config.cases import (
    Expecting,
    ModelCase,
    ModelSettings,
    contract_of,
    ids_of,
    name_of,
)
from toolrig.testing.config.source import Mistake
from toolrig.testing.config.tables import ANONYMOUS
from toolrig.testing.engine.run import Run
from toolrig.testing.models.arguments import Decoder, arguments_of, mismatches
from toolrig.testing.models.model import Json, Prompt, history

C = TypeVar("C", bound=ModelCase, covariant=True)


@dataclass(frozen=True)
class View:
    """The tools that one caller sees."""

    caller: str
    tools: Sequence[Tool]
    decoders: Mapping[str, Decoder]

    @classmethod
    def of(cls, tools: Sequence[Tool], caller: str = ANONYMOUS, run: Run | None = None) -> "View":
        def decoder(tool: Tool) -> Decoder:
            tested = run.tools.get(tool.name) if run else None
            return Decoder(tool, tested.traits.contract, tested.key) if tested else Decoder(tool)

        return cls(caller, tools, {tool.name: decoder(tool) for tool in tools})


async def views_of(run: Run) -> dict[str, View]:
    """By caller, since a server may describe one tool differently to each."""
    callers = run.config.caller_names
    async with run.case(strict=False) as case:
        listings = await asyncio.gather(*map(case.listing, callers))
    return {
        caller: View.of(tools if isinstance(tools, list) else [], caller, run)
        for caller, tools in zip(callers, listings, strict=True)
    }


@dataclass(frozen=True)
class CaseSetup(Generic[C]):
    """A case, with its id and its caller's view."""

    id: str
    case: C
    view: View

    def prompt(self, settings: ModelSettings, run: int) -> Prompt:
        case = self.case
        system = case.system or settings.system
        return Prompt(case.question, self.view.tools, system, history(case.earlier), run=run)

    def decoder(self, key: str) -> Decoder:
        """For the tool that the case names under `key`."""
        tool = self.case.tools[key]
        decoder = self.view.decoders[str(name_of(tool))]
        contract = contract_of(tool)
        return Decoder(decoder.tool, contract, decoder.key) if contract else decoder

    def arguments(self, key: str) -> Json:
        return arguments_of(self.case.tools[key], self.case.arguments, self.decoder(key))

    def wrong_in(self: "CaseSetup[Expecting]", given: Json | str) -> list[str]:
        """What is wrong with arguments for the expected tool."""
        decoder = self.decoder("expect")
        stated = decoder.keyless(self.arguments("expect"))
        accepted = {name: [value] for name, value in stated.items()} | self.case.one_of
        return list(mismatches(given, accepted, decoder, exact=self.case.exact))

    @property
    def facts(self) -> dict[str, JsonValue]:
        return {"question": self.case.question, "caller": self.view.caller}


def cast(
    family: str, cases: Sequence[C], views: Mapping[str, View]
) -> tuple[list[CaseSetup[C]], list[Mistake]]:
    parts: list[CaseSetup[C]] = []
    mistakes: list[Mistake] = []
    for position, (id, case) in enumerate(zip(ids_of(family, cases), cases, strict=True)):
        part = CaseSetup(id, case, _view_for(case, views))
        found = list(_mistakes(part, views))
        if any(id == other.id for other in parts[: len(parts) if case.name else 0]):
            found.append((("name",), f"Another case is {id} too. Give each its own name."))
        mistakes += [((family, position, *place), message) for place, message in found]
        parts.append(part)
    return parts, mistakes


def _view_for(case: ModelCase, views: Mapping[str, View]) -> View:
    """The case's own caller, else the first who sees the most of the tools that it names."""
    named = set(map(name_of, case.tools.values()))
    best = max(
        views.values(), key=lambda view: (len(named & view.decoders.keys()), any(view.tools))
    )
    return views.get(case.caller or "", best)


def _mistakes(part: CaseSetup[ModelCase], views: Mapping[str, View]) -> Iterator[Mistake]:
    case, view = part.case, part.view
    if case.caller and case.caller not in views:
        yield ("as",), unknown("caller", case.caller, views)
        return
    if not view.tools:
        yield (), f"{view.caller} sees no tools, so there is nothing to choose among."
        return
    every_tool = {name: None for each in views.values() for name in each.decoders}
    for key, tool in case.tools.items():
        name = str(name_of(tool))
        if name not in every_tool:
            hint = " For no tool, write expect = false." if name.lower() in ("none", "null") else ""
            yield (key,), unknown("tool", name, every_tool) + hint
        elif name not in view.decoders:
            yield (key,), f"{view.caller} does not see {name}. Name a caller who does, with `as`."
        elif key == "expect" and isinstance(case, Expecting):
            yield from _impossible_arguments(case, part.decoder(key))


def _impossible_arguments(case: Expecting, decoder: Decoder) -> Iterator[Mistake]:
    stated = [("arguments", name, value) for name, value in case.arguments.items()]
    stated += [("one_of", name, each) for name, values in case.one_of.items() for each in values]
    for table, name, value in stated:
        if decoder.parameters and name not in decoder.parameters:
            yield (table, name), unknown("argument", name, decoder.parameters)
        elif refusal := decoder.refusal(name, value):
            yield (table, name), f"No answer could match this. {refusal}"
