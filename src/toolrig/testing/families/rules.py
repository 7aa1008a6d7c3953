"""What must hold whatever goes wrong. Each rule gives a verdict only when it is broken."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from enum import StrEnum

from toolrig.client import TimedOut
from toolrig.common.json import as_text
from toolrig.testing.effects import CHANGED, EffectDiff
from toolrig.testing.engine.tools import ToolUnderTest
from toolrig.testing.families.scenario import Scenario
from toolrig.testing.results import Status, Verdict, failed, warned
from toolrig.testing.rulebook import broke
from toolrig.testing.sandbox import MARKER
from toolrig.testing.sandbox.faults import Behaviour
from toolrig.testing.sandbox.protocols import RelayedExchange
from toolrig.testing.secrets import find


class Happened(StrEnum):
    NEVER = "never"
    PARTLY = "partly"
    ONCE = "once"
    REPEATEDLY = "repeatedly"
    #: A count moved that should not have, or by an amount that no repeat explains.
    OTHERWISE = "otherwise"


def happened(tool: ToolUnderTest, moved: EffectDiff, optional: Collection[str] = ()) -> Happened:
    """`optional` effects may be missing from a write that still counts as done."""
    expected = {
        name: amount
        for name, amount in tool.effects.items()
        if name in moved.before and (name not in optional or moved.changed(name))
    }
    if not moved.differences(expected):
        return Happened.ONCE
    if not moved.differences({}):
        return Happened.NEVER
    shares = {
        name: float(moved.changed(name)) if amount == CHANGED else (moved.by(name) or 0) / amount
        for name, amount in expected.items()
        if amount
    }
    if any(share > 1 + 1e-9 for share in shares.values()):
        return Happened.REPEATEDLY
    others = [name for name in moved.before if name not in shares]
    unmoved = not EffectDiff(
        {name: moved.before[name] for name in others}, moved.after
    ).differences({})
    return Happened.PARTLY if unmoved and min(shares.values()) >= 0 else Happened.OTHERWISE


def has_effects(tool: ToolUnderTest) -> bool:
    return tool.writes and any(tool.effects.values())


#: With no deadline in the file, how long an answer may take before it gets a warning.
LONG_SECONDS = 60
_GIVE_TIME_OUTS = "Give each upstream request a time-out that is shorter than the deadline."
ONCE_IN_A_DATABASE = (
    "A write whose answer is lost may have landed. Do not retry it, in the tool or in its client "
    "library, unless the database can tell a repeat: store a key with it, in the same transaction."
)


def stays_in_the_sandbox(scenario: Scenario) -> Verdict | None:
    if strays := scenario.case.sandbox.stray_problems():
        message = "It tried to reach an address that the file does not name. Nothing was sent."
        return broke(
            "stray",
            failed(message, evidence=strays, fix="Name it under [upstreams], or in `reach`."),
        )
    return None


def answers_in_time(scenario: Scenario) -> Verdict | None:
    """Judged right after the first call, while the sandbox's record holds only that."""
    answer = scenario.answers[-1]
    requests = scenario.case.sandbox.requests
    if hung := [request for request in requests if request.hung]:
        message = f"It hangs: {hung[0]} has no time-out."
        return broke("hang", failed(message, fix=_GIVE_TIME_OUTS))
    if answer.unanswered and not isinstance(answer.unanswered, TimedOut):
        fix = "Catch the failure, and answer with an error."
        return broke("silent", failed("It never answered.", evidence=[answer.message], fix=fix))
    seconds = answer.seconds + max((request.waited for request in requests), default=0)
    seconds = min(seconds, scenario.tool.traits.deadline)
    deadline = scenario.case.config.deadline
    if not answer.unanswered and seconds <= (deadline or LONG_SECONDS):
        return None
    stuck = answer.unanswered or answer.seconds > (deadline or LONG_SECONDS)
    rule, took = ("hang", "was still waiting") if stuck else ("late", "would answer only")
    message = f"It {took} after {seconds:.1f} s"
    if deadline is None:
        fix = f"{_GIVE_TIME_OUTS} With `deadline`, or a probe's --timeout, this fails."
        return broke(rule, warned(f"{message}.", fix=fix))
    return broke(rule, failed(f"{message}; the deadline is {deadline:g} s.", fix=_GIVE_TIME_OUTS))


def retry_is_answered(scenario: Scenario) -> Verdict:
    fix = "Free or settle a key whose first attempt has died, so that a retry need not wait for it."
    evidence = [scenario.answers[-1].message]
    return broke("hang", failed("The retry was never answered.", evidence=evidence, fix=fix))


def keeps_the_body(scenario: Scenario) -> Verdict | None:
    for answer in scenario.answers:
        # A log message is where that body belongs.
        if answer.reply and find(MARKER, as_text(answer.reply.response.message or answer.sent)):
            verdict = warned(
                "It passed the upstream's body on to the caller.",
                evidence=[str(answer)],
                fix="Log that body, and answer in your own words. It can hold secrets, and "
                "text that a model will take for an instruction.",
            )
            return broke("echo", verdict)
    return None


async def error_class_is_true(scenario: Scenario, fault: Behaviour) -> Verdict | None:
    """toolrig's error classes tell a model what to do next, so a wrong one misleads it."""
    answer, classified = scenario.answers[-1], scenario.tool.traits.classifies_errors
    # The client also makes `unavailable` of any server's HTTP 503, which promises nothing.
    if not answer.reply or not (classified or answer.reply.status in (None, 200)):
        return None
    if answer.error == "unavailable" and (effects := (await scenario.moved()).differences({})):
        verdict = failed(
            "It answered `unavailable`, which says that nothing changed, but something did.",
            evidence=effects,
            fix="Raise DidNotHappen only when no step can have landed: the first connection was "
            "refused, say. Let a time-out or a broken connection escape, as an unknown outcome.",
        )
        return broke("untrue_class", verdict)
    if classified and answer.error_class in ("correctable", "clarify") and fault.status != 404:
        verdict = failed(
            f"It answered `{answer.error}`, which blames the call, but the upstream was at fault.",
            evidence=[str(answer)],
            fix="Raise that error only for the status that means it. Otherwise raise Unavailable.",
        )
        return broke("untrue_class", verdict)
    return None


def happens_at_most_once(
    scenario: Scenario, moved: EffectDiff, optional: Collection[str] = ()
) -> Verdict | None:
    """Judged at the end: all of its effects happened once, or, unless it said so, none did."""
    tool, last = scenario.tool, scenario.answers[-1]
    how = happened(tool, moved, optional)
    if how is Happened.ONCE or (how is Happened.NEVER and not last.ok):
        return _misleads(scenario, bool(moved.differences({})))
    evidence = moved.differences(tool.effects)
    if how is Happened.REPEATEDLY:
        verdict = failed(
            "It wrote more than once.", evidence=evidence, fix=_fix_for_doubling(scenario)
        )
        return broke("doubled", verdict)
    if how is Happened.OTHERWISE:
        fix = f"Undo them, or change tools.{tool.name}.effects."
        return broke(
            "other", failed("It left effects of another kind.", evidence=evidence, fix=fix)
        )
    if last.ok:
        what = "the write" if how is Happened.NEVER else "part of the write"
        verdict = failed(
            f"It said that it succeeded, but {what} did not happen.",
            evidence=evidence,
            fix="Check the status of every upstream answer, and report a failure as an error "
            "(isError), not as a result that tells of one. "
            "Remember a key as done only once all of the work is. "
            "If a step is optional, name its upstream in `degrades`.",
        )
        return broke("lost", verdict)
    # An unknown outcome is at least kept for an operator to settle.
    status = Status.WARNED if last.error == "outcome_unknown" else Status.FAILED
    fix = "Give each step its own key, derived from the call's, so that a retry finishes the work."
    return broke("partial", Verdict(status, "It left the write half done.", evidence, fix))


def _misleads(scenario: Scenario, took_effect: bool) -> Verdict | None:
    """An App's last word on a journaled write, once the upstream is well again."""
    traits, last = scenario.tool.traits, scenario.answers[-1]
    if last.ok or not traits.journaled:
        return None
    if last.error_class == "unknown":
        if not traits.reconciles:
            return None
        message = "`reconcile` could not settle the write, though the upstream was well again."
        fix = "Return the result if the write took effect, and raise DidNotHappen if it did not."
        return broke("unsettled", warned(message, fix=fix))
    if not took_effect or (last.reply and getattr(last.reply.error, "happened", None)):
        return None
    message = f"It answered `{last.error}`, but the write happened."
    fix = "Let a failure after which the write may have landed escape, as an unknown outcome."
    return broke("untrue_class", warned(message, evidence=[str(last)], fix=fix))


def _fix_for_doubling(scenario: Scenario) -> str:
    if any(it.fault and isinstance(it, RelayedExchange) for it in scenario.case.sandbox.exchanges):
        return ONCE_IN_A_DATABASE
    if scenario.attempts == 1:
        return (
            "It repeats a request whose outcome it does not know. Send the upstream an "
            "idempotency key, the same in each attempt, or do not retry inside the tool."
        )
    if scenario.tool.traits.journaled:
        return (
            "Pass ctx.idempotency_key upstream. Raise DidNotHappen, in the handler or in "
            "`reconcile`, only when it is certain, and leave `settle_after` long enough."
        )
    return (
        "Pass a key upstream, made of the caller and the call's key, for each step that writes. "
        "Neither a record kept afterwards nor a look beforehand helps when an answer is lost."
    )


def worst(found: Iterable[Verdict | None]) -> Verdict | None:
    """The first failure, or else the first warning, with the rest as its `others`."""
    broken = sorted(filter(None, found), key=lambda each: each.status != Status.FAILED)
    broken = [each for each in broken if each.status is not Status.SKIPPED] or broken[:1]
    return replace(broken[0], others=(*broken[0].others, *broken[1:])) if broken else None
