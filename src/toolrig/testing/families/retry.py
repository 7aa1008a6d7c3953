"""A write that is sent again happens once, and a key stands for one caller's one call."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pydantic import JsonValue

from toolrig.testing.effects import CHANGED, EffectDiff
from toolrig.testing.engine.run import Run
from toolrig.testing.engine.runner import Check
from toolrig.testing.engine.tools import Json, ToolUnderTest
from toolrig.testing.families.compare import differing_fields
from toolrig.testing.families.example import MARK_REFUSALS
from toolrig.testing.families.rules import (
    Happened,
    happened,
    happens_at_most_once,
    has_effects,
)
from toolrig.testing.families.scenario import Baseline, Scenario, baseline, confirmed, scenario_of
from toolrig.testing.results import Status, Verdict, failed, passed, skipped, warned
from toolrig.testing.rulebook import broke


@dataclass(frozen=True)
class _Pair:
    scenario: Scenario
    moved: EffectDiff
    succeeded: int

    @property
    def outcome(self) -> JsonValue:
        """How far each count moved, and what each value became."""
        expected = self.scenario.tool.effects
        return {
            name: after if expected.get(name) == CHANGED else round(self.moved.by(name) or 0, 6)
            for name, after in self.moved.after.items()
        }


async def different_at_once(clean: Baseline) -> Verdict:
    tool = clean.tool
    if clean.inferred:
        return skipped("Only a count of state can show a lost update.", fix="Give it `effects`.")
    calls = [clean.arguments, clean.other_arguments or clean.arguments]
    raced = await _both(clean, calls, at_once=True)
    both_landed = raced.scenario.told(passed("Two calls at once both landed."))
    counts_only = CHANGED not in tool.effects.values()
    if counts_only and not raced.moved.differences(tool.effects, times=2):
        return both_landed
    if not counts_only and not clean.run.all_fresh:
        return skipped("Values can be compared only where each case starts anew.")

    in_turn = [await _both(clean, order, at_once=False) for order in (calls, calls[::-1])]
    if any(raced.outcome == each.outcome for each in in_turn):
        return raced.scenario.told(passed("Two calls at once did what they do in turn."))
    if not counts_only:
        # What differs between a run before the race and a run after it is only a time or an id.
        raced = await _both(clean, calls, at_once=True)
        for order, earlier in zip((calls, calls[::-1]), in_turn, strict=True):
            later = await _both(clean, order, at_once=False)
            known = [earlier.outcome, later.outcome]
            if not differing_fields(raced.outcome, known, tool.entry.volatile):
                return both_landed
    evidence = [f"at once: {raced.moved}", f"in turn: {in_turn[0].moved}"]
    as_told = not raced.moved.differences(tool.effects, times=raced.succeeded)
    if raced.succeeded < in_turn[0].succeeded and as_told:
        message = "Of two calls at once, one was refused, even when it was tried again."
        return raced.scenario.told(warned(message, evidence=evidence, fix="Let a retry succeed."))
    verdict = failed(
        "Two calls at once do not come to what they do in turn.",
        evidence=evidence,
        fix="Each reads, then writes over what the other did. Let the store make the change in "
        "one step, or write only if the version is the one that was read.",
    )
    return raced.scenario.told(broke("race", verdict))


async def _both(clean: Baseline, calls: Sequence[Json], *, at_once: bool) -> _Pair:
    tool = clean.tool
    async with scenario_of(clean) as scenario:
        scenarios = [
            Scenario(scenario.case, tool, each, scenario.before, tool.new_key()) for each in calls
        ]
        if at_once:
            with scenario.overlapping(len(scenarios)):
                await asyncio.gather(*(each.call() for each in scenarios))
        for each in scenarios:
            if not at_once:
                await each.call()
            await each.finish()
        return _Pair(
            scenario, await scenario.moved(), sum(each.answers[-1].ok for each in scenarios)
        )


async def again(clean: Baseline) -> Verdict:
    key = ("again", clean.tool.name, repr(clean.arguments))
    return await clean.run.once(key, partial(_confirmed, _again, clean))


async def _confirmed(check: "RetryCheck", clean: Baseline) -> Verdict:
    return await confirmed(clean.run, clean.tool, lambda group: check(replace(clean, group=group)))


async def always_repeats(clean: Baseline) -> bool:
    """Whether any retry doubles it. That is one fault, so only `again` reports it."""
    return (await again(clean)).facts.get("rule") == "again"


async def _again(clean: Baseline) -> Verdict:
    tool = clean.tool
    await clean.second()
    async with scenario_of(clean) as scenario:
        await scenario.first_call()
        once = await scenario.moved()
        scenario.case.note("retry", "the same call again")
        await scenario.call()
        twice = await scenario.moved()
    if happened(tool, twice) is not Happened.ONCE:
        promised = tool.key or tool.is_idempotent
        why = "though it claims idempotentHint" if promised else "and it has no key"
        verdict = Verdict(
            Status.FAILED if promised else Status.WARNED,
            f"The same call again repeats its effects, "
            f"{'though its key is the same' if tool.key else why}.",
            twice.differences(tool.effects),
            _fix(clean),
        )
        return scenario.told(broke("again", verdict))
    values = [name for name, amount in tool.effects.items() if amount == CHANGED]
    if restless := [name for name in values if once.after.get(name) != twice.after.get(name)]:
        verdict = warned(
            f"The same call again changed {', '.join(restless)} once more.",
            fix="If only a time or a version moved, pick the field that matters with `path`. "
            "If it is a count, give the amount that it moves by.",
        )
        return scenario.told(verdict)
    return scenario.told(passed("The same call again had no further effect."))


def _fix(clean: Baseline) -> str:
    tool = clean.tool
    if tool.key:
        return f"Pass `{tool.key}` upstream, or store it in one transaction with the write."
    if tool.traits.contract:
        return "It is not safe to repeat, so take idempotent=True off it."
    return (
        "A client whose connection breaks sends the call again, and cannot tell whether the first "
        "one landed. Take a key as an argument, do the write once for each key, and name that "
        f"argument in tools.{tool.name}.key."
    )


CALLS_AT_ONCE = 3
RetryCheck = Callable[[Baseline], Awaitable[Verdict]]


async def checks(run: Run, tool: ToolUnderTest) -> Iterable[Check]:
    if not tool.writes or tool.entry.allow == []:
        return []
    infers = run.has_upstreams and not run.config.effects
    if not has_effects(first.tool if infers and (first := await baseline(run, tool)) else tool):
        verdict = skipped(
            "The file gives it no effects, so a repeat could not be seen.",
            fix="Give it `effects`. If it only reads, mark it with readOnlyHint.",
        )
        return [Check.decided(f"retry:{tool.name}", tool.name, verdict)]
    repeats: list[RetryCheck] = [again, lost_reply, at_once, different_at_once]
    if tool.key:
        repeats += [other_input, *([other_caller] if len(tool.allowed) > 1 else [])]

    async def judge(check: RetryCheck) -> Verdict:
        clean = await baseline(run, tool)
        if clean is None:
            return skipped("The first example fails, so there is nothing to repeat.")
        await clean.second()
        if check in (lost_reply, at_once) and await always_repeats(clean):
            return skipped("Any repeat doubles this write, as `again` reports.")
        return await (again(clean) if check is again else _confirmed(check, clean))

    return [
        Check(f"retry:{tool.name}:{name}", tool.name, partial(judge, each), {"scenario": name})
        for each in repeats
        for name in [each.__name__]
    ]


async def lost_reply(clean: Baseline) -> Verdict:
    async with scenario_of(clean) as scenario:
        scenario.case.note("fault", "the server's reply is lost on its way to the client")
        await scenario.call(lose_reply=True)
        scenario.case.note("retry", "the same call again")
        await scenario.call()
        await scenario.finish()
        verdict = happens_at_most_once(scenario, await scenario.moved())
    return scenario.told(verdict or passed("A call whose reply was lost was safe to send again."))


async def at_once(clean: Baseline) -> Verdict:
    async with scenario_of(clean) as scenario:
        with scenario.overlapping(CALLS_AT_ONCE):
            await asyncio.gather(*(scenario.call() for _ in range(CALLS_AT_ONCE)))
        scenario.answers.sort(key=lambda answer: answer.ok)
        await scenario.finish()
        moved = await scenario.moved()
    if happened(clean.tool, moved) is Happened.REPEATEDLY:
        verdict = failed(
            f"The same call, sent {CALLS_AT_ONCE} times at once, happened more than once.",
            evidence=moved.differences(clean.tool.effects),
            fix="Each call looked before any had written. Claim the key before the work, in one "
            "atomic step, or pass it to an upstream that does.",
        )
        return scenario.told(broke("doubled", verdict))
    broken = happens_at_most_once(scenario, moved)
    return scenario.told(broken or passed(f"{CALLS_AT_ONCE} equal calls at once happened once."))


async def other_input(clean: Baseline) -> Verdict:
    if clean.other_arguments is None:
        return skipped("It has only one example.", fix="Add a second, with other input.")
    fix = "Store a digest of the input with the key, and refuse a call that does not match it."
    return await _reused_key(clean, clean.other_arguments, clean.tool.actor, "other input", fix)


async def other_caller(clean: Baseline) -> Verdict:
    caller = next(each for each in clean.tool.allowed if each != clean.tool.actor)
    fix = "Keep keys apart by caller, here and in any key that is passed upstream."
    arguments = clean.tool.examples(caller)[0]
    return await _reused_key(clean, arguments, caller, "another caller", fix)


async def _reused_key(
    clean: Baseline, arguments: Json, caller: str, what: str, fix: str
) -> Verdict:
    tool = clean.tool
    async with scenario_of(clean) as scenario:
        case = scenario.case
        await scenario.first_call()
        before = await case.measure(caller)
        case.note("retry", f"the same key, with {what}")
        answer = await case.call(tool, arguments, caller, scenario.key)
        moved = await case.moved(before)
        if not answer.ok:
            return scenario.told(passed(f"The same key with {what} was refused."))
        if happened(tool, moved) is not Happened.NEVER:
            return scenario.told(passed(f"The same key with {what} had effects of its own."))
        case.note("retry", "as a control, that call under a new key")
        await case.call(tool, arguments, caller)
        if happened(tool, await case.moved(before)) is Happened.NEVER:
            return scenario.told(skipped("The second call has no effect under any key."))
    verdict = failed(
        f"The same key with {what} was answered as a success, but nothing was written.",
        evidence=[str(answer), *moved.differences(tool.effects)],
        fix=f"{fix} {MARK_REFUSALS}",
    )
    return scenario.told(broke("lost", verdict))
