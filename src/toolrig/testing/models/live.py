"""A real model, through pydantic-ai: under a cap and a budget, and patient with its provider."""

import asyncio
import itertools
import json
import os
import random
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from pydantic_ai import exceptions
from pydantic_ai import messages as theirs
from pydantic_ai.direct import model_request
from pydantic_ai.models import Model as ProviderModel
from pydantic_ai.models import ModelRequestParameters, infer_model
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from toolrig.common.addresses import own_traffic
from toolrig.contract.clock import Clock
from toolrig.testing.models.model import Model, NoVerdict, Prompt, ToolCall, ToolResult, Turn
from toolrig.testing.results import CannotRun
from toolrig.testing.secrets import SHORTEST_SECRET

_MALFORMED = "MALFORMED_FUNCTION_CALL"


def parameters_of(prompt: Prompt) -> ModelRequestParameters:
    # Not strict: the model should see each schema as the server wrote it.
    tools = [
        ToolDefinition(
            name=tool.name,
            description=tool.description,
            parameters_json_schema=tool.input_schema,
            strict=False,
        )
        for tool in prompt.tools
    ]
    return ModelRequestParameters(function_tools=tools, allow_text_output=True)


def messages_of(prompt: Prompt) -> list[theirs.ModelMessage]:
    sent: list[theirs.ModelMessage] = []
    parts: list[theirs.ModelRequestPart] = []
    if prompt.system:
        parts.append(theirs.SystemPromptPart(prompt.system))
    unanswered: deque[theirs.ToolCallPart] = deque()
    for position, message in enumerate(prompt.messages):
        if isinstance(message, Turn):
            response = message.native or _response(message, position)
            sent += [theirs.ModelRequest(parts), response] if parts else [response]
            parts, unanswered = [], deque(response.tool_calls)
        elif isinstance(message, ToolResult):
            call = unanswered.popleft()
            part = theirs.ToolReturnPart(call.tool_name, message.text, call.tool_call_id)
            part.outcome = "failed" if message.error else "success"
            parts.append(part)
        else:
            parts.append(theirs.UserPromptPart(message))
    return [*sent, theirs.ModelRequest(parts)]


def turn_of(response: theirs.ModelResponse, seconds: float) -> Turn:
    calls = tuple(map(_call, response.tool_calls))
    # Gemini sends no part of a call that is not JSON, not even its name.
    if not calls and (response.provider_details or {}).get("finish_reason") == _MALFORMED:
        calls = (ToolCall("unnamed_call", _MALFORMED),)
        return Turn("", calls, response.usage.total_tokens, seconds)
    cut = response.finish_reason == "length"
    return Turn(response.text or "", calls, response.usage.total_tokens, seconds, response, cut)


def _call(part: theirs.ToolCallPart) -> ToolCall:
    try:
        return ToolCall(part.tool_name, part.args_as_dict(raise_if_invalid=True))
    except (ValueError, AssertionError):
        return ToolCall(part.tool_name, str(part.args))


def _response(turn: Turn, position: int) -> theirs.ModelResponse:
    calls = [
        theirs.ToolCallPart(call.name, call.arguments, f"call_{position}_{index}")
        for index, call in enumerate(turn.calls)
    ]
    return theirs.ModelResponse([*([theirs.TextPart(turn.text)] if turn.text else []), *calls])


ATTEMPTS = 5
FIRST_WAIT = 1.0
LONGEST_WAIT = 120.0
REQUEST_SECONDS = 120.0
#: After this many requests in a row have failed for good, the rest are not sent.
FAILURES_IN_A_ROW = 5
CHARACTERS_A_TOKEN = 4

# pydantic-ai's own stand-ins, which are no more a model than a script is.
_SCRIPTED_SYSTEMS = ("test", "function")
_PASSING = (
    exceptions.ModelRateLimitError,
    exceptions.ModelUnavailableError,
    exceptions.ModelServerError,
    exceptions.ModelConnectionError,
    exceptions.ModelRequestTimeout,
    exceptions.ModelEmptyResponseError,
)
_FOR_EVERY_REQUEST = (
    exceptions.ModelAuthenticationError,
    exceptions.ModelNotFoundError,
    exceptions.ModelQuotaExceededError,
)


class Live(Model):
    def __init__(
        self,
        model: str | ProviderModel,
        *,
        settings: Mapping[str, Any],
        concurrency: int,
        budget: int,
        clock: Clock | None = None,
    ) -> None:
        try:
            self.provided = infer_model(model)
        except (exceptions.UserError, ImportError) as error:
            raise CannotRun(f"The model {model!r} cannot be used. {error}") from None
        self.name = model if isinstance(model, str) else model.model_id
        self.source = "scripted" if self.provided.system in _SCRIPTED_SYSTEMS else "live"
        # The SDK's own retries would multiply ours.
        given = {"request_timeout": REQUEST_SECONDS, **settings, "max_retries": 0}
        self._settings = cast(ModelSettings, given)
        self._slots = asyncio.Semaphore(concurrency)
        self._budget, self._clock = budget, clock or Clock()
        self._failures = 0
        self._given_up: str | None = None

    @property
    def api_keys(self) -> list[str | None]:
        """What to keep out of the output: a provider's error may quote the key."""
        variables = getattr(self.provided.provider, "credential_env_vars", ())
        client = getattr(self.provided, "client", None)
        keys = [*map(os.environ.get, variables), getattr(client, "api_key", None)]
        # A local server is given a word such as "test". Hiding that would garble the recording.
        return [key for key in keys if isinstance(key, str) and len(key) >= SHORTEST_SECRET]

    async def answer(self, prompt: Prompt) -> Turn:
        # A request keeps its slot while it waits, so a provider that pushes back gets fewer.
        async with self._slots:
            attempts = itertools.count(1)
            while True:
                try:
                    return await self._request(prompt)
                except (exceptions.AgentRunError, exceptions.UserError) as error:
                    await self._clock.sleep(self._wait_after(error, next(attempts)))

    async def _request(self, prompt: Prompt) -> Turn:
        if self._given_up:
            raise NoVerdict(self._given_up)
        if self.tokens >= self._budget:
            raise NoVerdict(f"The budget of {self._budget:,} tokens is spent. --budget raises it.")
        self.requests += 1
        started = time.perf_counter()
        with own_traffic():
            response = await model_request(
                self.provided,
                messages_of(prompt),
                model_settings=self._settings,
                model_request_parameters=parameters_of(prompt),
            )
        turn = turn_of(response, time.perf_counter() - started)
        if not turn.tokens:
            turn, self.estimated = replace(turn, tokens=_estimated_tokens(prompt, turn)), True
        self.tokens += turn.tokens
        self._failures = 0
        return turn

    def _wait_after(self, error: Exception, attempt: int) -> float:
        """The seconds until the next attempt. Raises NoVerdict where there should be none."""
        wait: float | None = getattr(error, "retry_after", None)
        if wait is None:
            wait = FIRST_WAIT * 2 ** (attempt - 1) * random.uniform(0.75, 1.25)
        if isinstance(error, _PASSING) and attempt < ATTEMPTS and wait <= LONGEST_WAIT:
            return wait
        tries = f" after {attempt} attempts" if attempt > 1 else ""
        reason = f"The provider gave no answer{tries}: {error}"
        if wait > LONGEST_WAIT:
            reason += f" It asks for a wait of {wait:.0f} s."
        self._failures += 1
        if isinstance(error, _FOR_EVERY_REQUEST) or self._failures >= FAILURES_IN_A_ROW:
            self._given_up = self._given_up or reason
        raise NoVerdict(reason) from error


def _estimated_tokens(prompt: Prompt, turn: Turn) -> int:
    """Where a provider reports no usage, the budget and the loop's limit must still hold."""
    tools = [[tool.name, tool.description, tool.input_schema] for tool in prompt.tools]
    shown = json.dumps([prompt.system, tools, prompt.messages, turn], default=repr)
    return len(shown) // CHARACTERS_A_TOKEN
