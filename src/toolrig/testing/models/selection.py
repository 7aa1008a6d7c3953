"""Selection: does the model choose the right tool, with the right arguments? Nothing is run."""

import asyncio
from collections.abc import Sequence
from functools import partial

from toolrig.common.json import as_text
from toolrig.testing.config.cases import ModelSettings, SelectionCase, name_of
from toolrig.testing.engine.runner import Check
from toolrig.testing.models.case_setup import CaseSetup
from toolrig.testing.models.grading import Sample, by_majority
from toolrig.testing.models.model import Json, Model, Turn
from toolrig.testing.results import Verdict

# No tool can have these names, so they can stand beside tools in the confusion matrix.
NO_TOOL = "(no tool)"
EMPTY = "(empty)"
CUT = "(cut)"
UNLISTED = "(unlisted)"

FIX = "Say in the descriptions when each tool is to be used, and what each argument takes."


def selection_checks(
    parts: Sequence[CaseSetup[SelectionCase]], model: Model, settings: ModelSettings
) -> list[Check]:
    return [
        Check(
            part.id,
            part.case.subject,
            partial(_judge, part, model, settings),
            {**part.facts, **model.facts, "kind": part.case.kind, "expected": _expected(part)},
        )
        for part in parts
    ]


async def _judge(part: CaseSetup[SelectionCase], model: Model, settings: ModelSettings) -> Verdict:
    async def sample() -> list[Sample]:
        asked = [model.answer(part.prompt(settings, run)) for run in range(settings.runs)]
        # Each run is waited for, even after one has failed: its answer is paid for.
        answers = await asyncio.gather(*asked, return_exceptions=True)
        return [_graded(part, answer) for answer in answers]

    goal = f"{part.view.caller} asks {as_text(part.case.question)}, which needs {_expected(part)}"
    return await by_majority(
        model, sample, goal=goal.replace(NO_TOOL, "no tool"), fix=FIX, command="select"
    )


def _expected(part: CaseSetup[SelectionCase]) -> str:
    return name_of(part.case.expect) or NO_TOOL


def _graded(part: CaseSetup[SelectionCase], turn: Turn | BaseException) -> Sample:
    if isinstance(turn, BaseException):
        raise turn
    chose = _choice(part, turn)
    tool_right = chose == _expected(part)
    if not (tool_right and turn.calls):
        facts: Json = {"chose": chose, "tool": tool_right, "arguments": None}
        return Sample([] if tool_right else [str(turn)], facts)
    faults = min((part.wrong_in(call.arguments) for call in turn.calls), key=len)
    if len(turn.calls) > 1 and not part.decoder("expect").tool.read_only:
        faults.append(f"it asks for {len(turn.calls)} writes, not one")
    told = [f"{turn}: {'; '.join(faults)}"] if faults else []
    return Sample(told, {"chose": chose, "tool": True, "arguments": not faults})


def _choice(part: CaseSetup[SelectionCase], turn: Turn) -> str:
    """Of calls in parallel, the first that nobody asked for: a host would run them all."""
    if turn.cut:
        return CUT
    if not turn.calls:
        return NO_TOOL if turn.text.strip() else EMPTY
    expected = _expected(part)
    name = next((call.name for call in turn.calls if call.name != expected), expected)
    return name if name in part.view.decoders else UNLISTED
