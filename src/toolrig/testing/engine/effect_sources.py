"""The ways to read an effect: from an upstream, a SQLite file, a tool, a function, or traffic."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from urllib.parse import unquote

from pydantic import JsonValue

from toolrig.client import Reply
from toolrig.common.environment import environment
from toolrig.common.json import unpacked
from toolrig.testing.config import Config
from toolrig.testing.config.tables import EffectEntry
from toolrig.testing.effects import Unmeasurable, picked
from toolrig.testing.engine.case import Case, EffectSource
from toolrig.testing.engine.configured import called, stored
from toolrig.testing.engine.setup import CaseFactory
from toolrig.testing.engine.tools import ToolUnderTest
from toolrig.testing.sandbox import SandboxError, UpstreamRequest
from toolrig.testing.sandbox.operations import names_a_settling

#: What a `call` function can ask for, by naming a parameter so.
OFFERED = {
    "tmp": lambda case: case.tmp,
    "sandbox": lambda case: case.sandbox,
    "server": lambda case: case.rig.server,
    "services": lambda case: case.rig.services,
}


@dataclass
class _Configured(EffectSource):
    entry: EffectEntry
    factory: CaseFactory
    #: The tools that each caller sees.
    seen_by: Mapping[str, Sequence[str]]

    def __post_init__(self) -> None:
        self.upstream, self.tool = self.entry.upstream, self.entry.tool

    @property
    def starts_fresh(self) -> bool:
        return self.factory.fresh


class UpstreamEffect(_Configured):
    @property
    def starts_fresh(self) -> bool:
        return self.factory.is_rebuilt(str(self.upstream))

    @property
    def is_shared(self) -> bool:
        return not self.starts_fresh

    async def read(self, case: Case, callers: Sequence[str]) -> tuple[JsonValue, str]:
        try:
            if self.entry.sql:  # It may wait for a lock, which a target on this loop holds.
                return await asyncio.to_thread(stored, case.config, self.entry, case.sandbox), ""
            return stored(case.config, self.entry, case.sandbox), ""
        except SandboxError as error:
            raise Unmeasurable(str(error)) from error


class SqliteEffect(UpstreamEffect):
    @property
    def starts_fresh(self) -> bool:
        return self.factory.fresh and "{tmp}" in str(self.entry.sqlite)


class ToolEffect(_Configured):
    #: Whether the tool was seen to send a list as one content block for each item.
    _sends_blocks = False

    @property
    def is_shared(self) -> bool:
        return not self.factory.gives_own_folder

    def askers(self, acting: str) -> list[str]:
        if self.entry.caller:
            return [self.entry.caller]
        callers = dict.fromkeys([acting, *self.seen_by])
        return [each for each in callers if self.tool in self.seen_by.get(each, ())]

    async def read(self, case: Case, callers: Sequence[str]) -> tuple[JsonValue, str]:
        """Ask as the first caller who gets an answer: a denied one may not see the count."""
        refusals = []
        for caller in callers:
            answer = await case.ask(str(self.tool), self.entry.arguments, caller)
            if answer.reply and answer.ok:
                return picked(self._result(answer.reply), self.entry.path), caller
            refusals.append(f"{self.tool}, asked as {caller}: {answer}")
        raise Unmeasurable(refusals[0])

    def _result(self, reply: Reply) -> JsonValue:
        value: JsonValue = reply.value
        if reply.structured is not None:
            # The client takes a list out of its {"result": ...} wrapper, but a path may name that.
            names_wrapper = (self.entry.path or "").split(".")[0] == "result"
            return unpacked(reply.structured if names_wrapper else value)
        # The official SDK sends an untyped list as a block an item, so one item looks like no list.
        if len(reply.content) != 1:
            self._sends_blocks = True
            return value or []
        return [value] if self._sends_blocks and not isinstance(value, list) else unpacked(value)


class FunctionEffect(_Configured):
    @property
    def is_shared(self) -> bool:
        return True

    async def read(self, case: Case, callers: Sequence[str]) -> tuple[JsonValue, str]:
        offered = {name: partial(give, case) for name, give in OFFERED.items()}
        with environment(case.env):
            value = await called(str(self.entry.call), case.config.folder, offered)
        return picked(value, self.entry.path), ""


#: By the key of an `[effects]` entry that chooses it.
SOURCES: dict[str, type[_Configured]] = {
    "upstream": UpstreamEffect,
    "sqlite": SqliteEffect,
    "tool": ToolEffect,
    "call": FunctionEffect,
}


def sources_of(
    config: Config, factory: CaseFactory, seen_by: Mapping[str, Sequence[str]]
) -> dict[str, EffectSource]:
    return {
        name: kind(entry, factory, seen_by)
        for name, entry in config.effects.items()
        for key, kind in SOURCES.items()
        if getattr(entry, key)
    }


#: Such a request tells someone of a call, and is not its work, unless it holds an argument.
_TELEMETRY = re.compile(
    r"/(events?|track|batch|metrics|telemetry|logs?|traces|collect|capture|envelope)/?$"
)


@dataclass
class InferredEffect(EffectSource):
    """With no `[effects]`: the writes that an upstream has taken on one route."""

    route: str
    writer: ToolUnderTest
    #: Whether the clean run deletes too, so that what it makes may replace what it made before.
    replaces: bool

    starts_fresh = True
    is_shared = False

    async def read(self, case: Case, callers: Sequence[str]) -> tuple[JsonValue, str]:
        return self.count(case.sandbox.requests), ""

    def count(self, requests: Sequence[UpstreamRequest]) -> int:
        """Once for each idempotency key. And once for each path, where a repeat does no more."""
        seen: set[object] = set()
        senders: dict[str, str] = {}
        count = 0
        for request in writes_taken(self.writer, requests).get(self.route, ()):
            # A service keeps its customers' keys apart. A token may be renewed within a call.
            token = request.headers.get("authorization", "")
            sender = senders.setdefault(request.occasion.id, token)
            given = request.occasion.texts
            keys = [each for each in request.keys if each[1] not in given]
            marks = {(sender, request.gist, each) for each in keys}
            if request.method != "POST" or self._settles(request):
                marks.add((sender, request.path, ("", "")))
            count += seen.isdisjoint(marks)
            seen |= marks
        return count

    def _settles(self, request: UpstreamRequest) -> bool:
        names = f"{self.writer.name} {request.operation or request.path.rpartition('/')[2]}"
        is_meant_to = self.writer.is_idempotent or names_a_settling(names)
        return self.replaces or (is_meant_to and request.status != 201)


def writes_taken(
    tool: ToolUnderTest, requests: Sequence[UpstreamRequest]
) -> dict[str, list[UpstreamRequest]]:
    """By their route, with a star for each id in it."""
    taken: dict[str, list[UpstreamRequest]] = defaultdict(list)
    for request in requests:
        given = request.occasion.texts
        is_work = not _TELEMETRY.search(request.path) or any(map(request.holds, given))
        if tool.writes_with(request) and request.was_taken and is_work:
            steps = request.path.split("/")
            is_id = [unquote(it) in given or re.search(r"(?<!^v)\d", it) for it in steps]
            path = "/".join("*" if id else it for it, id in zip(steps, is_id, strict=True))
            taken[str(request).replace(request.path, path, 1)].append(request)
    return taken


def inferred_effects(
    tool: ToolUnderTest, clean_run: Sequence[UpstreamRequest]
) -> dict[str, InferredEffect]:
    taken = writes_taken(tool, clean_run)
    replaces = any(found[0].method == "DELETE" for found in taken.values())
    effects = {route: InferredEffect(route, tool, replaces) for route in taken}
    for route, effect in effects.items():
        effect.upstream = taken[route][0].upstream
    return effects
