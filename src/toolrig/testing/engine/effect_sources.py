"""The ways to read an effect: from an upstream, a SQLite file, a tool or a function."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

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
from toolrig.testing.sandbox import SandboxError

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
