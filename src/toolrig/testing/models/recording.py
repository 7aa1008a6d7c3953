"""A model's answers in a file, and choosing who answers: a named model, its recording or a script.

An answer is found by digests of all that the model was shown. Of the prompt, the file keeps only
the question, for whoever reads a diff.
"""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

from pydantic import BaseModel, JsonValue, ValidationError

from toolrig.client import Tool
from toolrig.common.json import dotted, each_text
from toolrig.common.text import unknown
from toolrig.testing.config import Config
from toolrig.testing.models.model import (
    Message,
    Model,
    NotRecorded,
    Prompt,
    ToolCall,
    ToolResult,
    Turn,
    digest,
)
from toolrig.testing.results import CannotRun
from toolrig.testing.secrets import Secrets

if TYPE_CHECKING:
    from pydantic_ai.models import Model as ProviderModel


#: The model, the digests of the prompt and of the tools, and the run.
Key = tuple[str, str, str, int]

_WORD = re.compile(r"[\w.:+-]+")


class RecordedTurn(BaseModel):
    model: str
    question: str
    #: Digests: of the tool definitions, and of the rest of the prompt.
    tools: str
    prompt: str
    run: int
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    tokens: int = 0
    seconds: float = 0
    cut: bool = False


class Contents(BaseModel):
    version: Literal[1]
    #: The model that was recorded last, and is replayed unless another is asked for.
    model: str
    #: A digest of each definition in each set of tools, to tell which of them has changed.
    tools: dict[str, dict[str, str]]
    answers: list[RecordedTurn]


class Recording:
    def __init__(self, file: Path, settings: Mapping[str, JsonValue], secrets: Secrets) -> None:
        self.file, self._settings, self._secrets = file, settings, secrets
        contents = _read(file)
        self.last_model, self._toolsets = contents.model, contents.tools
        self._answers = {(a.model, a.prompt, a.tools, a.run): a for a in contents.answers}
        self._by_question: dict[tuple[str, str], list[RecordedTurn]] = {}
        for answer in contents.answers:
            self._by_question.setdefault((answer.model, answer.question), []).append(answer)
        self._used: set[Key] = set()
        self._digested: dict[int, tuple[Sequence[Tool], str]] = {}
        self._changed = False

    @property
    def models(self) -> list[str]:
        return sorted({answer.model for answer in self._answers.values()})

    def find(self, model: str, prompt: Prompt, *, new: bool = False) -> Turn | None:
        """With `new`, only an answer that was added since the file was read."""
        answer = self._answers.get(key := self.key(model, prompt))
        if answer is None or (new and key not in self._used):
            return None
        self._used.add(key)
        return Turn(answer.text, answer.calls, answer.tokens, answer.seconds, cut=answer.cut)

    def add(self, model: str, prompt: Prompt, turn: Turn) -> None:
        key = _, shown, tools, run = self.key(model, prompt)
        turn = self._redacted(turn)
        self._answers[key] = RecordedTurn(
            model=model,
            question=self._stored(prompt.question),
            tools=tools,
            prompt=shown,
            run=run,
            text=turn.text,
            calls=turn.calls,
            tokens=turn.tokens,
            seconds=round(turn.seconds, 1),
            cut=turn.cut,
        )
        self._used.add(key)
        self.last_model, self._changed = model, True

    def why_missing(self, model: str, prompt: Prompt) -> str:
        _, shown, tools, run = self.key(model, prompt)
        asked = self._by_question.get((model, self._stored(prompt.question)))
        if not asked:
            return "This case has not been recorded."
        alike = [answer for answer in asked if answer.prompt == shown]
        if run and any(answer.tools == tools for answer in alike):
            return f"Run {run + 1} of this case was not recorded."
        if alike:
            now = self._toolsets[tools].items()
            changes = [
                now ^ self._toolsets.get(old, {}).items() for old in {a.tools for a in alike}
            ]
            names = sorted({name for name, _ in min(changes, key=len)})
            return f"These tools have changed since the recording: {', '.join(names)}."
        what = "A tool's answer" if prompt.since else "The prompt"
        return f"{what}, or a setting, has changed since the recording."

    def forget_unused(self, model: str) -> None:
        for key in [key for key in self._answers if key[0] == model and key not in self._used]:
            del self._answers[key]
            self._changed = True

    def save(self) -> None:
        """One answer to a line, in a fixed order, so that a diff shows what moved."""
        if not self._changed:
            return
        answers = sorted(
            self._answers.values(), key=lambda a: (a.model, a.question, a.tools, a.run, a.prompt)
        )
        toolsets = {each.tools: self._toolsets.get(each.tools, {}) for each in answers}
        head = json.dumps({"version": 1, "model": self.last_model, "tools": toolsets}, indent=1)
        lines = ",\n".join(f"  {each.model_dump_json(exclude_defaults=True)}" for each in answers)
        text = f'{head[:-2]},\n "answers": [\n{lines}\n ]\n}}\n'
        partial = self.file.with_name(f"{self.file.name}.partial")
        try:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            partial.write_text(text, encoding="utf-8")
            partial.replace(self.file)
        except OSError as error:
            raise CannotRun(f"{self.file} could not be written: {error.strerror}.") from error

    def key(self, model: str, prompt: Prompt) -> Key:
        before = [self._shown(each) for each in prompt.messages[: len(prompt.earlier) + 1]]
        since = [self._shown(each, volatile=True) for each in prompt.since]
        shown = digest([prompt.system, self._settings, before, since])
        return model, shown, self._digest_of(prompt.tools), prompt.run

    def _shown(self, message: Message, *, volatile: bool = False) -> object:
        if isinstance(message, ToolResult):
            # Ids, times and references differ from run to run. The wording around them must not.
            return _WORD.sub(_masked, message.text) if volatile else message.text
        if isinstance(message, Turn):
            turn = self._redacted(message)
            return [turn.text, [vars(call) for call in turn.calls]]
        return self._secrets.redact_all_but_words(message)

    def _digest_of(self, tools: Sequence[Tool]) -> str:
        # Every prompt of one caller holds the same list, which may be long.
        if id(tools) not in self._digested:
            each = {tool.name: digest([tool.description, tool.input_schema]) for tool in tools}
            self._toolsets[digest(each)] = each
            self._digested[id(tools)] = tools, digest(each)
        return self._digested[id(tools)][1]

    def _redacted(self, turn: Turn) -> Turn:
        redact = self._stored
        calls = tuple(ToolCall(redact(c.name), each_text(c.arguments, redact)) for c in turn.calls)
        return replace(turn, text=redact(turn.text), calls=calls)

    def _stored(self, text: str) -> str:
        """A reply that was cut off may end in half a character, which no file can hold."""
        return self._secrets.redact_all_but_words(text).encode(errors="replace").decode()


def _read(file: Path) -> Contents:
    try:
        return Contents.model_validate_json(file.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return Contents(version=1, model="", tools={}, answers=[])
    except ValidationError as error:
        first = error.errors()[0]
        if first["loc"] == ("version",) and isinstance(first["input"], int):
            raise CannotRun(f"{file} is from a newer toolrig. Upgrade this one.") from None
        why = f"{dotted(first['loc'], quoted=True)}: {first['msg']}".removeprefix(": ")
    except (OSError, ValueError) as error:
        why = str(error)
    raise CannotRun(f"{file} cannot be read as a recording ({why}). Restore or remove it.")


def _masked(word: re.Match[str]) -> str:
    # A case's `{tmp}` folder has a random name, which need not hold a digit.
    is_made_up = any(map(str.isdigit, word[0])) or word[0].startswith("toolrig-")
    return "#" if is_made_up else word[0]


ModelLike: TypeAlias = "str | Model | ProviderModel | None"

CONCURRENCY = 16
BUDGET = 2_000_000


@dataclass(frozen=True, kw_only=True)
class Choice:
    """With no `model`, the recording is replayed. With one, a recording is written."""

    model: ModelLike = None
    recording: Path | str | None = None
    #: Whose answers to replay, where a recording holds several models'.
    replay: str | None = None
    #: Ask the model only what the recording cannot answer.
    only_stale: bool = False
    concurrency: int = CONCURRENCY
    #: In tokens.
    budget: int = BUDGET


def recording_beside(config: Config, layer: str) -> Path:
    """`toolrig.selection.json`, for toolrig.toml."""
    return config.folder / f"{config.source.file.stem}.{layer}.json"


class Replay(Model):
    source = "recorded"

    def __init__(self, recording: Recording, name: str | None = None) -> None:
        if not recording.models:
            raise CannotRun(
                f"There is no recording at {recording.file}. "
                "Name a model to make one, such as --model anthropic:NAME."
            )
        self.name, self._recording = name or recording.last_model, recording
        if self.name not in recording.models:
            raise CannotRun(unknown("recorded model", self.name, recording.models))

    async def answer(self, prompt: Prompt) -> Turn:
        if (turn := self._recording.find(self.name, prompt)) is None:
            raise NotRecorded(self._recording.why_missing(self.name, prompt))
        return turn


class Recorder(Model):
    source = "live"

    def __init__(self, live: Model, recording: Recording, *, only_stale: bool) -> None:
        self.name, self.recording = live.name, recording
        self._live, self._only_stale = live, only_stale
        self._asked: dict[object, asyncio.Lock] = {}

    async def answer(self, prompt: Prompt) -> Turn:
        # Cases with one prompt share its place in the file, so they must share its answer too.
        key = self.recording.key(self.name, prompt)
        reuse = self._only_stale or key in self._asked
        async with self._asked.setdefault(key, asyncio.Lock()):
            if reuse and (turn := self.recording.find(self.name, prompt, new=not self._only_stale)):
                return turn
            try:
                turn = await self._live.answer(prompt)
            finally:
                self.requests, self.tokens = self._live.requests, self._live.tokens
                self.estimated = self._live.estimated
            self.recording.add(self.name, prompt, turn)
            return turn


@asynccontextmanager
async def open_model(
    choice: Choice, settings: Mapping[str, JsonValue], secrets: Secrets
) -> AsyncIterator[Model]:
    """Whatever happens in the block, the answers that were paid for are saved."""
    if isinstance(choice.model, Model):
        yield choice.model
        return
    recording = Recording(Path(choice.recording), settings, secrets) if choice.recording else None
    if choice.model is None:
        if recording is None:
            raise CannotRun("Give a model, or a recording to replay.")
        yield Replay(recording, choice.replay)
        return
    try:
        from toolrig.testing.models.live import Live
    except ImportError:
        raise CannotRun("Calling a model needs: pip install 'toolrig[models]'") from None
    live = Live(
        choice.model, settings=settings, concurrency=choice.concurrency, budget=choice.budget
    )
    secrets.add(*live.api_keys)
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(live.provided)
        # Scripted answers are never recorded, so that no recording can pass them off as a model's.
        if recording is None or live.source == "scripted":
            yield live
        else:
            stack.callback(recording.save)
            yield Recorder(live, recording, only_stale=choice.only_stale)
