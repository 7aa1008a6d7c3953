"""Each fault at each upstream request of a tool: it must answer, truthfully, and write once."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import replace
from enum import StrEnum
from functools import partial

from pydantic import JsonValue

from toolrig.testing.engine.case import CallResult
from toolrig.testing.engine.run import Run
from toolrig.testing.engine.runner import Check
from toolrig.testing.engine.setup import PATIENCE
from toolrig.testing.engine.tools import ToolUnderTest
from toolrig.testing.families import rules
from toolrig.testing.families.compare import differing_fields
from toolrig.testing.families.retry import always_repeats
from toolrig.testing.families.rules import happened, has_effects
from toolrig.testing.families.scenario import (
    Baseline,
    FaultSite,
    Scenario,
    distinct_baselines,
    scenario_of,
)
from toolrig.testing.results import Status, Verdict, passed, skipped
from toolrig.testing.rulebook import broke
from toolrig.testing.sandbox import FAULTS, Fault, Injection
from toolrig.testing.sandbox.faults import faults_for


class Interruption(StrEnum):
    """What can befall the call itself, just after an upstream has committed."""

    DISCONNECT = "disconnect"
    CRASH = "crash"


FaultKind = Fault | Interruption

_SLOW_SECONDS = 0.02
#: The longest that an answer is held back while the client hangs up.
_HOLD_SECONDS = 0.25


async def run_fault(clean: Baseline, step: FaultSite, kind: FaultKind) -> Verdict:
    writes = has_effects(clean.tool)
    may_retry = writes and not await always_repeats(clean)
    if isinstance(kind, Interruption) and not may_retry:
        return skipped("Any repeat doubles this write, as the retry family reports.")
    async with scenario_of(clean, strict=False) as scenario:
        found: list[Verdict | None] = []
        if isinstance(kind, Interruption):
            injection = await _interrupt(scenario, step, kind)
        else:
            injection, found = await _fail(scenario, step, kind, may_retry)
        if scenario.answers[0].error == "duplicate_write":
            message = "An earlier case left this write unknown, in a journal that outlives a case."
            return scenario.told(skipped(message, fix="Name the App, or a command, as the target."))
        if not injection.struck:
            return scenario.told(skipped(f"It did not ask {step} this time."))
        first = scenario.answers[0]
        facts: dict[str, JsonValue] = {"error": first.error, "attempts": scenario.attempts}
        if writes and not scenario.answers[-1].unanswered:
            moved, optional = await scenario.moved(), _optional_effects(clean, step)
            found.append(rules.happens_at_most_once(scenario, moved, optional))
            facts["branches"] = [branch for _, branch in scenario.case.rig.observer.branches]
            facts["happened"] = str(happened(clean.tool, moved, optional))
        elif scenario.attempts > 1:
            found.append(rules.retry_is_answered(scenario))
    if not writes:
        found.append(await _says_the_same(clean, step, kind, first))
    found += [rules.keeps_the_body(scenario), rules.stays_in_the_sandbox(scenario)]
    held = passed(f"It answered {first.error or 'with success'}.")
    verdict = min(filter(None, found), key=lambda each: each.status != Status.FAILED, default=held)
    message = f"When {_circumstance(step, kind)}: {_lower(verdict.message)}"
    return scenario.told(replace(verdict, message=message, facts={**facts, **verdict.facts}))


async def _fail(
    scenario: Scenario, step: FaultSite, fault: Fault, may_retry: bool
) -> tuple[Injection, list[Verdict | None]]:
    injection = _aim(scenario, step, fault, _SLOW_SECONDS, always=FAULTS[fault].lasts)
    scenario.case.note("fault", _circumstance(step, fault))
    answer = await scenario.call()
    found = [rules.answers_in_time(scenario)]
    lands_later = FAULTS[fault].lands_later and injection.struck
    if not lands_later:
        injection.end()
    if answer.unanswered:
        return injection, found
    found.append(await rules.error_class_is_true(scenario))
    if may_retry and not answer.ok:
        scenario.case.note("retry", "the same call again")
        await scenario.call()
    if lands_later:
        injection.end()
        scenario.case.note("fault", f"the request that timed out lands: {injection.struck[0]}")
    if may_retry:
        await scenario.finish()
    return injection, found


async def _interrupt(scenario: Scenario, step: FaultSite, kind: Interruption) -> Injection:
    kill = kind is Interruption.CRASH
    injection = _aim(scenario, step, "timeout_after_commit" if kill else "slow", _HOLD_SECONDS)
    await scenario.call_until(injection.fired, kill=kill)
    scenario.case.note("fault", _circumstance(step, kind))
    injection.end()
    if not (scenario.answers and scenario.answers[-1].ok):
        scenario.case.note("retry", "the same call again")
        # A sound server may wait here for the first attempt, or for its lease to lapse.
        if not (await scenario.call(deadline=PATIENCE)).ok and not scenario.case.config.target:
            await asyncio.sleep(_HOLD_SECONDS)
        await scenario.finish(deadline=PATIENCE)
    await scenario.case.rig.idle()
    return injection


def _aim(
    scenario: Scenario, step: FaultSite, fault: Fault, seconds: float, always: bool = False
) -> Injection:
    return scenario.case.sandbox.inject(
        fault, step.route, upstream=step.upstream, nth=step.nth, always=always, seconds=seconds
    )


async def _says_the_same(
    clean: Baseline, step: FaultSite, kind: FaultKind, answer: CallResult
) -> Verdict | None:
    """A read that succeeds says what it said without the fault."""
    if not answer.ok or _may_degrade(clean, step):
        return None
    volatile = clean.tool.entry.volatile
    known = [_said(clean.first.answer), _said((await clean.second()).answer)]
    if not differing_fields(_said(answer), known, volatile):
        return None
    # A clock may have ticked, or another check written something, since the clean runs.
    if (latest := (await clean.run_again()).answer).ok:
        known.append(_said(latest))
    if not (fields := differing_fields(_said(answer), known, volatile)):
        return None
    # With no effects in the file, a tool that posts may be a write that rightly says "done before".
    landed = isinstance(kind, Interruption) or FAULTS[kind].commits
    maybe_a_write = clean.tool.writes and step.writes and landed
    verdict = Verdict(
        Status.WARNED if maybe_a_write else Status.FAILED,
        "It succeeded, but did not say what it says without the fault.",
        evidence=[
            f"without: {clean.first.answer}",
            f"with: {answer}",
            f"differs in: {', '.join(fields[:8])}",
        ],
        fix="Answer with an error (isError), or a model will take an outage for the truth. If it "
        "gives a poorer answer on purpose, set `degrades`; if a field just varies, `volatile`.",
    )
    return broke("masked", verdict)


def _said(answer: CallResult) -> JsonValue:
    content: JsonValue = list(answer.reply.content) if answer.reply else None
    return content if answer.value is None else answer.value


def _may_degrade(clean: Baseline, step: FaultSite) -> bool:
    degrades = clean.tool.entry.degrades
    return degrades if isinstance(degrades, bool) else step.upstream in degrades


def _optional_effects(clean: Baseline, step: FaultSite) -> list[str]:
    effects = clean.run.effects if _may_degrade(clean, step) else {}
    return [name for name, effect in effects.items() if effect.upstream == step.upstream]


def _circumstance(step: FaultSite, kind: FaultKind) -> str:
    match kind:
        case Interruption.DISCONNECT:
            return f"the client hangs up just after {step}"
        case Interruption.CRASH:
            return f"the server is killed just after {step}"
    return f"{step} {FAULTS[kind].summary}"


def _lower(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:]


async def checks(run: Run, tool: ToolUnderTest) -> Iterable[Check]:
    if not run.config.upstreams or tool.entry.allow == []:
        return []
    baselines = await distinct_baselines(run, tool)
    if not baselines:
        return []
    requests = [each for clean in baselines for each in clean.first.requests]
    kinds: list[FaultKind] = [*dict.fromkeys(f for each in requests for f in faults_for(each))]
    if has_effects(tool) and any(each.writes for each in requests):
        kinds += [Interruption.DISCONNECT]
        kinds += [Interruption.CRASH] if run.config.command else []
    return [
        Check(
            f"fault:{tool.name}:{kind}",
            tool.name,
            partial(sweep, baselines, kind),
            {"fault": str(kind)},
        )
        for kind in kinds
    ]


async def sweep(baselines: Sequence[Baseline], kind: FaultKind) -> Verdict:
    """Strike one request after another, each in a case of its own, up to the first failure."""
    verdicts: list[Verdict] = []
    for clean in baselines:
        for step in await clean.steps():
            if isinstance(kind, Interruption) and not step.writes:
                continue
            verdict = await _run_once(clean, step, kind)
            facts = {**verdict.facts, "request": str(step), "writes": step.writes}
            verdict = replace(verdict, facts=facts)
            if verdict.status is Status.FAILED:
                return verdict
            verdicts.append(verdict)
    if warnings := [each for each in verdicts if each.status is Status.WARNED]:
        return warnings[0]
    held = [each for each in verdicts if each.status is Status.PASSED]
    if not held:
        return verdicts[0] if verdicts else skipped("It makes no request that this could strike.")
    return passed(
        f"It held up at {len(held)} request{'s' * (len(held) > 1)}.",
        evidence=[each.message for each in verdicts],
        timeline=held[-1].timeline,
        facts={"cases": [dict(each.facts) for each in held]},
    )


async def _run_once(clean: Baseline, step: FaultSite, kind: FaultKind) -> Verdict:
    """A hang is one fault, and each look at it can take a whole deadline."""
    if isinstance(kind, Interruption) or not FAULTS[kind].is_silent:
        return await run_fault(clean, step, kind)
    key = ("timeout", clean.tool.name, repr(clean.arguments), step)
    timed_out = await clean.run.once(key, partial(run_fault, clean, step, "timeout"))
    if kind == "timeout":
        return timed_out
    if timed_out.facts.get("rule") == "hang":
        return skipped(f"It hangs on {step}, as `timeout` reports.")
    return await run_fault(clean, step, kind)
