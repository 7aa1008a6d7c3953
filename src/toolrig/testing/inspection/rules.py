"""A rule: a requirement, how to judge it, and what to say when it is broken."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Generic, TypeVar

from toolrig.testing.requirements import Requirement
from toolrig.testing.results import Result, Status
from toolrig.wire.mcp import LEGACY, MODERN

Judge = TypeVar("Judge", covariant=True)
Given = TypeVar("Given")

MOST_EVIDENCE = 8


class Mild(str):
    """Evidence that only warns, under a rule whose other evidence fails."""


class Usual(Mild):
    """Evidence of what common SDKs do, and a server's author seldom can change."""


class NotChecked(Exception):
    """The rule applies, but could not be judged. The message says why."""

    def __init__(self, why: str, fix: str = "") -> None:
        super().__init__(why)
        self.fix = fix


@dataclass(frozen=True)
class Rule(Requirement, Generic[Judge]):
    """Its id is `family:name`. Its judge yields evidence, and none means that it holds."""

    _: KW_ONLY
    judge: Judge
    problem: str
    fix: str
    warns: bool = False
    #: Whether most servers break it, so that one line says enough.
    brief: bool = False
    #: "http" or "stdio", for a rule of one of MCP's transports.
    only_on: str | None = None

    def applies_on(self, transport: str) -> bool:
        return self.only_on in (None, transport)

    def result(self, evidence: Sequence[str] = (), tool: str | None = None) -> Result:
        if not evidence:
            return self._result(Status.PASSED, self.behaviour, tool)
        grave = [] if self.warns else [each for each in evidence if not isinstance(each, Mild)]
        lines = [str(each) for each in dict.fromkeys([*grave, *evidence])]
        if (more := len(lines) - MOST_EVIDENCE) > 1:
            lines[MOST_EVIDENCE:] = [f"and {more:,} more"]
        status = Status.FAILED if grave else Status.WARNED
        result = self._result(status, self.problem, tool, lines, self.fix)
        if is_usual := all(isinstance(each, Usual) for each in evidence):
            result = replace(result, message=f"{lines[0]} Common SDKs do the same.")
        if is_usual or self.brief:
            result = replace(result, facts={**result.facts, "brief": True})
        return result

    def not_checked(self, reason: NotChecked, tool: str | None = None) -> Result:
        return self._result(Status.SKIPPED, f"Not checked: {reason}", tool, fix=reason.fix)

    def id_for(self, tool: str | None) -> str:
        return self.id if tool is None else self.id.replace(":", f":{tool}:", 1)

    def _result(
        self,
        status: Status,
        message: str,
        tool: str | None,
        evidence: Sequence[str] = (),
        fix: str = "",
    ) -> Result:
        facts = {"rule": self.id, "source": self.source}
        return Result(status, message, evidence, fix, facts=facts, id=self.id_for(tool), tool=tool)


def rule(
    id: str,
    source: str,
    behaviour: str,
    *,
    problem: str,
    fix: str,
    warns: bool = False,
    brief: bool = False,
    only_on: str | None = None,
) -> Callable[[Given], Rule[Given]]:
    """Make a rule of its judge."""
    return lambda judge: Rule(
        id,
        source,
        behaviour,
        judge=judge,
        problem=problem,
        fix=fix,
        warns=warns,
        brief=brief,
        only_on=only_on,
    )


_SPECIFICATION = "https://modelcontextprotocol.io/specification"

JSON_RPC = "https://www.jsonrpc.org/specification"
#: For rules that are toolrig's own advice.
OWN = "docs/check.md"


def modern(page: str) -> str:
    return f"{_SPECIFICATION}/{MODERN}/{page}"


def legacy(page: str) -> str:
    return f"{_SPECIFICATION}/{LEGACY[0]}/{page}"
