"""Named checks: choosing among them, running them, and what each result means for this project."""

import asyncio
import shlex
import time
from collections.abc import Awaitable, Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from pydantic import JsonValue

from toolrig.testing.results import CannotRun, Result, Status, Verdict, failed
from toolrig.testing.secrets import Secrets


@dataclass(frozen=True)
class Check:
    """A question with a stable id, `family:tool:detail`. It needs no other check to run first."""

    id: str
    tool: str | None
    judge: Callable[[], Awaitable[Verdict]]
    #: Known before it runs. The verdict's facts are added to these.
    facts: Mapping[str, JsonValue] = field(default_factory=dict)
    #: For a failure to list checks: no filter may hide it, since it may have asked for those.
    stands_for_others: bool = False

    @classmethod
    def decided(cls, id: str, tool: str | None, verdict: Verdict) -> "Check":
        async def judge() -> Verdict:
            return verdict

        return cls(id, tool, judge)


class Selection:
    """Words joined by `and`, `or` and `not`. With no expression, everything is selected.

    A word matches any part of an id. One with a colon matches whole segments only, so that
    `example:quote:1` leaves out `example:quote:10`.
    """

    def __init__(self, expressions: Sequence[str] = ()) -> None:
        self.expressions = [each for each in expressions if each.strip()]
        self._alternatives = [
            [word.strip() for word in alternative.split(" and ")]
            for expression in self.expressions
            for alternative in expression.split(" or ")
        ]

    @property
    def filters(self) -> bool:
        return bool(self.expressions)

    def matches(self, id: str) -> bool:
        return not self.filters or any(
            all(_matches(word, id) for word in words) for words in self._alternatives
        )

    def may_match(self, prefix: str, families: Container[str], tools: Container[str] = ()) -> bool:
        """Whether an id that starts with `prefix` could match. Listing some checks is costly."""

        def possible(word: str) -> bool:
            if word.startswith("not "):
                return _matches(word, prefix)
            segments = word.strip(":").split(":")
            if segments[0] not in families:
                return segments[0] not in tools or segments[0].lower() in prefix.lower()
            if ":" not in word:
                return word in prefix.lower()
            return all(a == b for a, b in zip(segments, prefix.split(":"), strict=False))

        return not self.filters or any(all(map(possible, words)) for words in self._alternatives)


def _matches(word: str, id: str) -> bool:
    if word.startswith("not "):
        return not _matches(word.removeprefix("not ").strip(), id)
    return f":{word.strip(':')}:" in f":{id}:" if ":" in word else word.lower() in id.lower()


Item = TypeVar("Item")
Value = TypeVar("Value")


class Stopped(Exception):
    """Ends a check early, from any depth, with this verdict."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.message)
        self.verdict = verdict


@dataclass(frozen=True)
class Runner:
    #: The command that reruns a check is `rerun`, then `-k ID`, then `after`.
    rerun: Sequence[str] = ()
    after: Sequence[str] = ()
    secrets: Secrets = field(default_factory=Secrets)
    known_failures: Mapping[str, str] = field(default_factory=dict)
    strict: bool = False

    async def run(self, check: Check) -> Result:
        started = time.perf_counter()
        try:
            verdict = await check.judge()
        except Exception as error:
            verdict = verdict_on(error)
        result = verdict.named(check.id, check.tool)
        seconds = time.perf_counter() - started
        return self.settle(replace(result, facts={**check.facts, **result.facts}, seconds=seconds))

    def settle(self, result: Result) -> Result:
        """Apply `--strict` and `known_failures`, say how to rerun it, and make it safe to show."""
        if self.strict and result.status is Status.WARNED:
            result = replace(result, status=Status.FAILED)
        result = self._against_known_failures(result)
        if self.rerun:
            result = replace(result, rerun=shlex.join([*self.rerun, "-k", result.id, *self.after]))
        return self.secrets.clean_result(result)

    def _against_known_failures(self, result: Result) -> Result:
        note = self.known_failures.get(result.id)
        if note is None:
            return result
        if result.status is Status.FAILED:
            facts = {**result.facts, "note": note}
            return replace(result, status=Status.KNOWN_FAILURE, facts=facts)
        if result.status is Status.PASSED:
            return replace(
                result,
                status=Status.FAILED,
                message="This check passes now, but it is listed as a known failure.",
                evidence=[f"The note says: {note}"],
                fix=f'Remove "{result.id}" from [known_failures], so that it cannot break unseen.',
                timeline=(),
            )
        return result


def verdict_on(error: Exception) -> Verdict:
    """The verdict on a check that raised. `CannotRun` is raised again, since it ends the run."""
    while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    if isinstance(error, CannotRun):
        raise error
    if isinstance(error, Stopped):
        return error.verdict
    return failed(f"The check could not finish: {type(error).__name__}: {error}")


async def in_order(
    work: Callable[[Item], Awaitable[Value]], items: Iterable[Item], workers: int
) -> list[Value]:
    """`work` on each item, `workers` at a time. Items start, and are returned, in their order."""
    waiting = enumerate(items)
    done: dict[int, Value] = {}

    async def worker() -> None:
        for position, item in waiting:
            done[position] = await work(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(workers):
                group.create_task(worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [done[position] for position in range(len(done))]
