"""The tool loop: ask the model, run its calls, and tell it how they ended, until it answers."""

import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from toolrig.client import NoAnswer, Reply
from toolrig.common.json import as_text
from toolrig.testing.config.cases import LoopLimits
from toolrig.testing.models.model import Json, Model, Prompt, ToolCall, ToolResult, Turn
from toolrig.testing.results import Event

Ending = Literal["answered", "empty", "cut", "steps", "seconds", "tokens"]
Execute = Callable[[ToolCall, Json], Awaitable[ToolResult]]

NO_ANSWER = "no_answer"


@dataclass(frozen=True)
class Conversation:
    """What a model and the tools said, and how it ended."""

    question: str
    #: The model's turns, each followed by the results of its calls.
    transcript: tuple[Turn | ToolResult, ...]
    #: With a final text, with an empty reply, with one cut at its length limit, or
    #: at the limit of that name.
    ending: Ending
    #: Who answered. A script says that it is one.
    label: str
    #: How far each count moved, or "changed" for a value that did.
    effects: Mapping[str, float | str] = field(default_factory=dict)

    @property
    def text(self) -> str:
        """The final answer. It is empty if a limit came first."""
        last = self.transcript[-1] if self.ending == "answered" else None
        return last.text if last else ""

    @property
    def results(self) -> list[ToolResult]:
        return [each for each in self.transcript if isinstance(each, ToolResult)]

    @property
    def tokens(self) -> int:
        return sum(each.tokens for each in self.transcript if isinstance(each, Turn))

    @property
    def timeline(self) -> list[Event]:
        events = [Event("user", self.question)]
        for each in self.transcript:
            if isinstance(each, ToolResult):
                events += [Event("call", str(each.call)), Event("answer", each.text)]
            elif each.text:
                events.append(Event("says", each.text))
        return events

    def __str__(self) -> str:
        lines = [f"{event.kind:<6}  {event.text}" for event in self.timeline]
        return "\n".join([f"({self.label})", *lines])


async def run_loop(
    model: Model,
    prompt: Prompt,
    execute: Execute,
    limits: LoopLimits,
    opening: ToolCall | None = None,
) -> Conversation:
    """Calls in parallel run in the order given, so that a replay sees what the recording saw.

    With an `opening`, the model finds that it has made that call already.
    """
    transcript: list[Turn | ToolResult] = []
    spent = {"steps": 0.0, "seconds": 0.0, "tokens": 0.0}
    listed = {tool.name for tool in prompt.tools}

    def ended(ending: Ending) -> Conversation:
        return Conversation(prompt.question, tuple(transcript), ending, model.label)

    turn = Turn(calls=(opening,)) if opening else None
    while True:
        if turn is None:
            turn = await model.answer(replace(prompt, since=tuple(transcript)))
            prompt = replace(prompt, step=prompt.step + 1)
        transcript.append(turn)
        # Only the answer's own time counts: waiting out a provider's 429 is not the model's fault.
        spent["seconds"] += turn.seconds
        spent["tokens"] += turn.tokens
        if turn.cut:  # A host would not run a call whose arguments may be half written.
            return ended("cut")
        if not turn.calls:
            return ended("answered" if turn.text.strip() else "empty")
        for call in turn.calls:
            if limit := _reached(limits, spent):
                return ended(limit)
            started = time.perf_counter()
            transcript.append(await _result(call, listed, execute))
            spent["seconds"] += time.perf_counter() - started
            spent["steps"] += 1
        turn = None


def _reached(limits: LoopLimits, spent: Mapping[str, float]) -> Ending | None:
    names: tuple[Ending, ...] = ("steps", "seconds", "tokens")
    return next((name for name in names if spent[name] >= getattr(limits, name)), None)


async def _result(call: ToolCall, listed: set[str], execute: Execute) -> ToolResult:
    """What a host would turn down is not sent."""
    if isinstance(call.arguments, str):
        text = "The arguments are not a JSON object."
        return ToolResult(call, text, "invalid_input", "correctable")
    if call.name not in listed:
        return ToolResult(call, "There is no tool of that name.", "not_found", "correctable")
    return await execute(call, call.arguments)


def result_of(call: ToolCall, reply: Reply | NoAnswer) -> ToolResult:
    """A reply as a host would put it to its model."""
    if isinstance(reply, NoAnswer):
        text = "The server did not answer. The call may or may not have taken effect."
        return ToolResult(call, text, NO_ANSWER, "unknown")
    blocks = [str(each.get("text", f"[{each.get('type')}]")) for each in reply.content]
    if reply.error is None:
        return ToolResult(call, "\n".join(blocks) or as_text(reply.value))
    # Approval state would let a model approve its own call.
    error = {name: value for name, value in reply.error.to_json().items() if name != "state"}
    text = "\n".join(blocks) or as_text(error)
    return ToolResult(call, text, reply.error.error, reply.error.error_class)
