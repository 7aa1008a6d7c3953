"""The three ways to read an effect: from an upstream, from a tool, or from a function."""

import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import JsonValue
from pydantic_core import to_jsonable_python

from toolrig.client import Reply
from toolrig.common.environment import environment
from toolrig.common.imports import ImportFailed, import_object
from toolrig.common.json import unpacked
from toolrig.common.text import unknown
from toolrig.testing.config.tables import EffectEntry
from toolrig.testing.effects import Unmeasurable, picked
from toolrig.testing.sandbox import SandboxError

if TYPE_CHECKING:
    from toolrig.testing.engine.case import Case


#: What a `call` function can ask for, by naming a parameter so.
OFFERED = {
    "tmp": lambda case: case.tmp,
    "sandbox": lambda case: case.sandbox,
    "server": lambda case: case.rig.server,
    "services": lambda case: case.rig.services,
}


def from_upstream(case: "Case", effect: EffectEntry) -> JsonValue:
    assert effect.upstream and effect.get
    try:
        return picked(case.sandbox.get(effect.upstream, effect.get), effect.path)
    except SandboxError as error:
        raise Unmeasurable(str(error)) from error


async def from_tool(
    case: "Case", effect: EffectEntry, callers: Sequence[str]
) -> tuple[JsonValue, str]:
    """Ask as the first of `callers` who gets an answer: a denied caller may not see the count."""
    assert effect.tool
    refusals = []
    for caller in callers:
        answer = await case.ask(effect.tool, effect.arguments, caller)
        if answer.reply and answer.ok:
            return picked(_result(case, effect, answer.reply), effect.path), caller
        refusals.append(f"{effect.tool}, asked as {caller}: {answer}")
    raise Unmeasurable(refusals[0])


def _result(case: "Case", effect: EffectEntry, reply: Reply) -> JsonValue:
    assert effect.tool
    value: JsonValue = reply.value
    if reply.structured is not None:
        # The client takes a list out of its {"result": ...} wrapper, but a path may name that.
        names_wrapper = (effect.path or "").split(".")[0] == "result"
        return unpacked(reply.structured if names_wrapper else value)
    # The official SDK sends an untyped list as a block an item, so one item looks like no list.
    if len(reply.content) != 1:
        case.run.sends_blocks.add(effect.tool)
        return value or []
    is_one_item = effect.tool in case.run.sends_blocks and not isinstance(value, list)
    return [value] if is_one_item else unpacked(value)


async def from_function(case: "Case", effect: EffectEntry) -> JsonValue:
    assert effect.call
    with environment(case.env):
        try:
            function = import_object(effect.call, case.run.config.folder)
        except ImportFailed as error:
            raise Unmeasurable(str(error)) from error
        if not callable(function):
            raise Unmeasurable(f"{effect.call} is not a function.")
        arguments = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if name in OFFERED:
                arguments[name] = OFFERED[name](case)
            elif parameter.default is parameter.empty:
                raise Unmeasurable(f"{effect.call}: {unknown('parameter', name, OFFERED)}")
        try:
            value = function(**arguments)
            # A copy, so that a list which the server goes on changing is not its own "before".
            copy = to_jsonable_python(
                await value if inspect.isawaitable(value) else value, fallback=repr
            )
        except Exception as error:
            raise Unmeasurable(f"{effect.call} raised {type(error).__name__}: {error}") from error
    return picked(copy, effect.path)
