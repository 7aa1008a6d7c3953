"""Valid input never gives a crash, a hang, or a result outside the output schema."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from random import Random
from typing import Any

import jsonschema_rs
from hypothesis import HealthCheck, Phase, Verbosity, find, settings
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample, Unsatisfiable
from hypothesis.strategies import SearchStrategy

# Not public API, so the `fuzz` extra holds Schemathesis to one major version. It is the only
# generator that handles tuples and recursion.
from schemathesis.generation.jsonschema.builder import build

from toolrig.common.json import as_text
from toolrig.testing.engine.case import Case
from toolrig.testing.engine.run import Run
from toolrig.testing.engine.tools import Json, ToolUnderTest
from toolrig.testing.families.example import outside_schema
from toolrig.testing.families.fuzz.crashes import crashed, try_input
from toolrig.testing.results import Verdict, failed, passed, skipped

_WORD = st.text("abcxyz019", min_size=1, max_size=8)
_HOST = _WORD.map("{}.invalid".format)
_ADDRESS = st.builds("https://{}/{}".format, _HOST, _WORD)
#: Addresses are from reserved ranges, so that a tool which follows one reaches nobody.
FORMATS: dict[str, st.SearchStrategy[str]] = {
    "date": st.dates().map(str),
    "date-time": st.datetimes().map(lambda each: f"{each.isoformat()}Z"),
    "time": st.times().map(lambda each: f"{each.isoformat()}Z"),
    "duration": st.integers(0, 10**6).map("PT{}S".format),
    "uuid": st.uuids().map(str),
    "ipv4": st.integers(1, 254).map("192.0.2.{}".format),
    "ipv6": st.integers(1, 0xFFFF).map("2001:db8::{:x}".format),
    **dict.fromkeys(("email", "idn-email"), st.builds("{}@{}".format, _WORD, _HOST)),
    **dict.fromkeys(("hostname", "idn-hostname"), _HOST),
    **dict.fromkeys(("uri", "url", "iri", "uri-reference", "iri-reference"), _ADDRESS),
}


def valid_inputs(tool: ToolUnderTest) -> st.SearchStrategy[Json]:
    """Wholly new input, or an example with one part new: real ids get past a tool's look-ups."""
    schema = tool.listing["inputSchema"]
    validator = jsonschema_rs.validator_for(schema, offline=True)
    is_draft_7 = "draft-07" in str(schema.get("$schema"))
    draft = jsonschema_rs.Draft7 if is_draft_7 else jsonschema_rs.Draft202012
    # Names that the schema merely does not forbid would only be ignored.
    closed = {"additionalProperties": False} if tool.parameters else {}
    composed = {"$ref", "allOf", "anyOf", "oneOf"} & schema.keys()
    new: st.SearchStrategy[Any] = build(
        schema if composed else closed | schema, draft=draft, formats=FORMATS
    )

    @st.composite
    def inputs(draw: st.DrawFn) -> Json:
        generated = {name: value for name, value in draw(new).items() if name != tool.key}
        example = draw(st.sampled_from([None, *tool.examples(), *tool.examples()]))
        if example is None or len(generated | example) < 2 or not generated:
            return generated
        name = draw(st.sampled_from(sorted(generated)))
        mixed = {**example, name: generated[name]}
        return mixed if validator.is_valid(tool.keyed(mixed)) else generated

    return inputs()


INPUTS = 100
#: Calls to spend on making a failure smaller. One that gets no answer is slow, so it costs more.
SHRINKING_BUDGET = 300
COST_OF_SILENCE = 60


class _Search:
    def __init__(self, case: Case, tool: ToolUnderTest) -> None:
        self._case, self._tool = case, tool
        #: Each input is sent once, so a server that has state cannot make a failure come and go.
        self.verdicts: dict[str, Verdict | None] = {}
        self.succeeded = 0
        self._budget: int | None = None

    async def fails(self, arguments: Json) -> bool:
        text = as_text(arguments)
        if text not in self.verdicts and (self._budget is None or self._budget > 0):
            self.verdicts[text] = await self._judge(arguments)
        return self.verdicts.get(text) is not None

    async def _judge(self, arguments: Json) -> Verdict | None:
        earlier = len(self._case.sandbox.requests)
        answer = await try_input(self._case, self._tool, arguments)
        self.succeeded += answer.ok
        if self._budget is not None:
            self._budget -= COST_OF_SILENCE if answer.unanswered else 1
        # Where the input broke a fake, an error is the tool's right answer.
        upstream = self._case.sandbox.requests[earlier:]
        excused = answer.reply and any((each.status or 0) >= 500 for each in upstream)
        verdict = outside_schema(self._tool, answer) if answer.ok else None
        if crashed(answer) and not excused:
            verdict = failed(
                "Valid input got no answer."
                if answer.unanswered
                else "Valid input crashed the tool.",
                fix="Handle it, refuse it with a clear error, or rule it out in the schema.",
            )
        if verdict is None:
            return None
        self._budget = SHRINKING_BUDGET if self._budget is None else self._budget
        return replace(
            verdict,
            evidence=[as_text(arguments), *verdict.evidence],
            timeline=list(self._case.timeline),
            facts={**verdict.facts, "arguments": arguments},
        )


async def survives(run: Run, tool: ToolUnderTest) -> Verdict:
    try:
        inputs = valid_inputs(tool)
    except Exception as error:  # The generator has many of its own.
        return _cannot_generate(error)
    loop = asyncio.get_running_loop()
    async with run.case(strict=False) as case:
        search = _Search(case, tool)

        def fails(arguments: Json) -> bool:
            return asyncio.run_coroutine_threadsafe(search.fails(arguments), loop).result()

        try:
            smallest = await asyncio.to_thread(_smallest, inputs, fails, run.fuzz_seed)
        except Unsatisfiable as error:
            return _cannot_generate(error)
    if smallest is not None and (verdict := search.verdicts[as_text(smallest)]):
        return verdict
    tried = len(search.verdicts)
    return passed(
        f"Answered {tried} valid input{'s' * (tried > 1)}: {search.succeeded} with a result.",
        facts={"inputs": tried, "succeeded": search.succeeded},
    )


def _smallest(
    inputs: SearchStrategy[Json], fails: Callable[[Json], bool], seed: int | None
) -> Json | None:
    limits = settings(
        max_examples=INPUTS,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    with suppress(NoSuchExample):
        return find(inputs, fails, settings=limits, random=Random(seed))
    return None


def _cannot_generate(error: Exception) -> Verdict:
    reason = str(error).partition("\n")[0] or type(error).__name__
    return skipped("No input could be generated from its schema.", evidence=[reason])
