"""Telling a crash from a refusal, on servers that report both as errors."""

import re
from collections.abc import Mapping

from pydantic import JsonValue

from toolrig.client import ProtocolError, UnreadableAnswer
from toolrig.contract.errors import RateLimited
from toolrig.testing.engine.case import CallResult, Case
from toolrig.testing.engine.tools import ToolUnderTest
from toolrig.wire.jsonrpc import INTERNAL_ERROR

#: With no `deadline` in the file, how long an answer may take before it counts as a hang.
HANG_SECONDS = 10.0

_CRASH = re.compile(
    # The official SDK and FastMCP say just this of an exception that they mask.
    r"^Error (executing|calling) tool \S+$"
    # A KeyError's text is only the key.
    r"|^Error (executing|calling) tool \S+: '[^']*'$"
    # What Python and JavaScript say by themselves, and no author writes for a caller.
    r"|Traceback \(most recent call last\)|(division|modulo) by zero|index out of range"
    r"|object (has no attribute|is not (subscriptable|iterable|callable))|unsupported operand type"
    r"|maximum recursion depth|too large to convert|math (domain|range) error"
    r"|codec can't (en|de)code|values to unpack|is an empty sequence|iterable argument is empty"
    r"|Cannot read propert(y|ies) of|is not a function|Maximum call stack size"
    r"|Cannot destructure|Cannot convert undefined or null|is not iterable|nil pointer dereference"
)


async def try_input(
    case: Case, tool: ToolUnderTest, arguments: Mapping[str, JsonValue]
) -> CallResult:
    """One call, with a timeline of its own."""
    case.timeline.clear()
    deadline = case.config.deadline or HANG_SECONDS
    answer = await case.call(tool, arguments, deadline=deadline)
    error = answer.reply and answer.reply.error
    wait = error.retry_after if isinstance(error, RateLimited) else None
    if wait and await case.rig.target.let_pass(wait):
        case.timeline.clear()
        return await case.call(tool, arguments, deadline=deadline)
    return answer


def crashed(answer: CallResult) -> bool:
    """Whether the tool died, hung, or ended in an error that nobody meant."""
    if answer.reply is None:
        return True
    error = answer.reply.error
    return error is not None and (
        isinstance(error, UnreadableAnswer)
        or (isinstance(error, ProtocolError) and error.code == INTERNAL_ERROR)
        or error.error in ("internal", "outcome_unknown")
        or bool(_CRASH.search(error.message))
    )
