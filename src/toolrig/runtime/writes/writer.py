"""A write: looking in the journal, running under a claim, and what its caller is told."""

import asyncio
import math
import os
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from pydantic_core import from_json

from toolrig.contract.errors import (
    ActionError,
    DidNotHappen,
    DuplicateWrite,
    Internal,
    KeyConflict,
    OutcomeUnknown,
    Unavailable,
    UndeclaredError,
    error_from_json,
)
from toolrig.contract.results import BadResult
from toolrig.journal.entries import (
    Applicant,
    Entry,
    Intent,
    Obstacle,
    Operation,
    StoredOutcome,
    doubt,
    finish,
)
from toolrig.runtime.call import Resources, RunningCall
from toolrig.runtime.messages import (
    Outcome,
    as_error,
    internal,
    is_outage,
    log,
    must_propagate,
    refusal,
    sole,
)
from toolrig.runtime.threads import NoThread
from toolrig.runtime.writes.ledger import Ledger
from toolrig.runtime.writes.reconciling import dump, reconcile

_IN_DOUBT = "The write may or may not have happened."
SAFE_TO_REPEAT = f"{_IN_DOUBT} It is safe to send it again."

#: Our advice, for a model that has no key argument: each of its calls gets a new key. Sending the
#: same arguments is safe there, since it is a `duplicate_write` until the outcome has been told.
WITHOUT_KEYS = {
    "with the same key": "with the same arguments",
    "with that key": "with the same arguments",
    " under another key": "",
    "under a new key": "again",
    "use a new key": "call the tool again",
    KeyConflict().message: "This tool call's id was used before. Call the tool again.",
}


def replay(ledger: Ledger, call: RunningCall, entry: Entry) -> Outcome:
    assert entry.outcome is not None
    error = _error(from_json(entry.outcome), call.action.contract.errors) if entry.failed else None
    outcome = Outcome(entry.outcome, error, replayed=True)
    return (
        outcome if entry.delivery == "sent" else ledger.tracked(outcome, entry.slot, entry.attempt)
    )


def _error(sent: dict[str, Any], declared: tuple[type[ActionError], ...]) -> ActionError:
    error = error_from_json(sent, declared)
    if not isinstance(error, UndeclaredError):
        return error
    # A handler may raise an error that it did not declare, and only its class knows its status.
    kinds = [ActionError]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return error_from_json(sent, kinds)


def too_slow() -> Outcome:
    return refusal(
        Unavailable("The journal was too slow. Nothing was done: retry with the same key.")
    )


def still_running(call: RunningCall) -> Outcome:
    if not call.action.journaled:
        return refusal(OutcomeUnknown(SAFE_TO_REPEAT))
    message = "The write had not finished by the deadline. Retry with the same key to find out."
    return refusal(OutcomeUnknown(message, key=call.key))


def unknown(call: RunningCall, wait: float = 0) -> Outcome:
    if call.action.reconcile is None:
        advice = "Do not send it under a new key: an operator must check, and settle it."
    elif wait:
        advice = f"It has not landed so far. Retry with the same key in {math.ceil(wait)} s."
    else:
        advice = "Retry with the same key to find out."
    return refusal(OutcomeUnknown(f"{_IN_DOUBT} {advice}", key=call.key))


async def duplicate(ledger: Ledger, call: RunningCall, twin: Entry) -> Outcome:
    opening = "The same write was already sent under another key, so this one was not run."
    if twin.answer is None:
        message = f"{opening} Its outcome is not known yet: retry with that key to find out."
        return refusal(DuplicateWrite(message, key=twin.key))
    message = f"{opening} Here is its outcome. Only if a second one is wanted, use a new key."
    told: Any = from_json(twin.answer.json)
    outcome = refusal(
        DuplicateWrite(message, key=twin.key, outcome=told if twin.failed else {"result": told})
    )
    # Telling the outcome lifts the guard, and then a mere resend of this call must not run.
    await ledger.refuse(call.applicant, StoredOutcome(outcome.json, failed=True))
    return ledger.tracked(outcome, twin.slot, twin.attempt)


class Attempt:
    def __init__(self, ledger: Ledger, call: RunningCall) -> None:
        self._ledger, self._call = ledger, call
        self._slot, self._name = call.applicant.intent.slot, os.urandom(12).hex()
        self._keep = call.running.app.keep_writes
        self.started = self._abandoned = False

    async def run(self) -> Outcome | Obstacle:
        call = self._call
        try:
            entry = await self._ledger.claim(call.applicant, self._name, dump(call))
        except Unavailable as error:
            return refusal(error)
        if isinstance(entry, Obstacle):
            return entry
        if self._abandoned or call.running.clock.now() >= call.ends:
            return await self._release()
        self.started = True
        call.context.idempotency_key = entry.id
        try:
            outcome = await _run_handler(call)
        except BaseException as raised:
            if must_propagate(raised):
                self._ledger.leases.drop(self._name)  # it lapses, as after a crash
                raise
            if isinstance(sole(raised), DidNotHappen | NoThread):
                log.warning("%s did not happen.", call.action.name, exc_info=raised)
                return await self._release()
            return await self._doubt(entry, raised)
        return await self._finish(entry, outcome)

    def abandon(self) -> None:
        """Its caller goes without a final outcome. A handler that has not started never will."""
        self._abandoned = True
        if self.started:
            self._ledger.report(self._slot, self._name, "lost")

    async def _release(self) -> Outcome:
        await self._ledger.end(self._ledger.release(self._slot, self._name), self._name)
        return refusal(Unavailable("The write did not happen. Try again with the same key."))

    async def _doubt(self, entry: Entry, cause: BaseException) -> Outcome:
        log.error("The outcome of %s is unknown. Entry: %s", entry.action, entry.id, exc_info=cause)
        self.abandon()
        slot, name = self._slot, self._name
        await self._ledger.end(Operation(lambda page: doubt(page, slot, name), slot), name)
        return unknown(self._call)

    async def _finish(self, claimed: Entry, outcome: Outcome) -> Outcome:
        slot, name, answer = (
            self._slot,
            self._name,
            StoredOutcome(outcome.json, bool(outcome.error)),
        )
        step = Operation(lambda page: finish(page, slot, name, answer, self._keep), slot)
        entry = await self._ledger.end(step, name)
        if entry and (entry.attempt, entry.answer) != (name, answer):
            log.error("%s finished after it was settled. Entry: %s", claimed.action, claimed.id)
            if entry.answer and entry.id == claimed.id:
                return replay(self._ledger, self._call, entry)
        return self._ledger.tracked(outcome, slot, name)


async def run_idempotent(call: RunningCall) -> Outcome:
    """A write that is safe to repeat needs no claim and no record."""
    try:
        return await _run_handler(call)
    except BaseException as raised:
        if must_propagate(raised):
            raise
        cause = sole(raised)
        if is_outage(cause) or (isinstance(cause, Unavailable) and not isinstance(cause, NoThread)):
            log.warning("%s may or may not have happened.", call.action.name, exc_info=raised)
            return refusal(OutcomeUnknown(SAFE_TO_REPEAT))
        return refusal(as_error(raised, call.action.name))


async def _run_handler(call: RunningCall) -> Outcome:
    """The handler's final outcome. Whatever is not one is raised."""
    handler = call.action.handler
    try:
        if handler.is_async:
            with call.deadline():
                result = await call.run(handler)
        else:  # a thread cannot be stopped, so it keeps its lease and may still report
            result = await call.run(handler)
    except Exception as raised:
        error = sole(raised)
        if isinstance(error, ActionError) and _is_refusal(error):
            return refusal(error)
        raise
    try:
        return Outcome(call.action.contract.result.encode(result))
    except BadResult as problem:
        return refusal(internal(problem, f"Encoding the result of {call.action.name}"))


def _is_refusal(error: ActionError) -> bool:
    # People raise Unavailable on a time-out, when the write may have landed.
    return not isinstance(error, Unavailable | Internal) and error.error_class != "unknown"


T = TypeVar("T")

#: Seconds, past its deadline, for a cancelled handler to unwind and for its end to be recorded.
_UNWINDING = 0.5
_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.1


class Writer:
    def __init__(self, running: Resources[Any]) -> None:
        self.ledger = running.ledger
        self._tasks: dict[asyncio.Task[Any], RunningCall] = {}

    async def recall(self, call: RunningCall) -> Outcome | None:
        """The answer that an earlier write gives this call, once it is known. Else None."""
        # Imports and a migration can outlast a short deadline, which is meant for the handler.
        arrived = call.running.clock.now()
        await self.ledger.wait_until_open()
        call.ends += call.running.clock.now() - arrived
        caller = call.context.caller.id or None
        intent = Intent.of(
            call.running.app.name, call.action.name, caller, call.key, call.fingerprint
        )
        call.applicant = Applicant(intent, self.ledger.leases, self.ledger.leases.abandoned)
        # The claim looks too, so where no gate comes between, one look will do.
        return await self._await_turn(call) if call.action.has_gates else None

    async def run(self, call: RunningCall) -> Outcome:
        if not call.action.journaled:
            return await self._attend(call, run_idempotent(call)) or still_running(call)
        while True:
            attempt = Attempt(self.ledger, call)
            ending = None
            try:
                ending = await self._attend(call, attempt.run())
            finally:
                if ending is None:  # this call was cancelled, or is out of time
                    attempt.abandon()
            if ending is None:
                return still_running(call) if attempt.started else too_slow()
            if not isinstance(ending, Obstacle):
                return ending
            if earlier := await self._await_turn(call):
                return earlier

    async def idle(self) -> None:
        """Wait until no write is running, even one whose caller has gone."""
        while self._tasks:
            await asyncio.wait(self._tasks)
        await self.ledger.journal.flush()

    async def wait_for_running(self) -> None:
        """Wait for the writes that run now, each up to its deadline."""
        for task, call in list(self._tasks.items()):
            await _until_deadline(call, task)

    async def aclose(self) -> None:
        """Let running writes finish, each up to its deadline."""
        while self._tasks:
            task, call = self._tasks.popitem()
            await _until_deadline(call, task)
            task.cancel()
        await self.ledger.aclose()

    async def _await_turn(self, call: RunningCall) -> Outcome | None:
        obstacle, pause = None, _FIRST_PAUSE
        try:
            with call.deadline():
                while obstacle := await self.ledger.look(call.applicant):
                    if obstacle.pending:
                        await self.ledger.await_news(obstacle.entry, pause)
                        pause = min(2 * pause, _LONGEST_PAUSE)
                    elif outcome := await self._answer(call, obstacle):
                        return outcome
                return None
        except TimeoutError:
            if obstacle is None:
                return too_slow()
            if obstacle.kind == "repeat":
                return still_running(call)
            return await duplicate(self.ledger, call, obstacle.entry)

    async def _answer(self, call: RunningCall, obstacle: Obstacle) -> Outcome | None:
        """None if `reconcile` has just settled the earlier write."""
        kind, entry, state, seen_at = obstacle
        if kind == "conflict":
            return refusal(KeyConflict())
        if state == "unknown":
            finding = await reconcile(call.running, entry, seen_at, retry=call)
            if finding.settled:
                return None
            if kind == "repeat":
                return unknown(call, wait=finding.wait)
        if kind == "duplicate":
            return await duplicate(self.ledger, call, entry)
        return replay(self.ledger, call, entry)

    async def _attend(self, call: RunningCall, work: Coroutine[None, None, T]) -> T | None:
        """Run `work` where no cancellation reaches it. None if it outlasts the deadline."""
        task = asyncio.create_task(work)
        self._tasks[task] = call
        task.add_done_callback(lambda task: self._tasks.pop(task, None))
        await _until_deadline(call, task)
        return task.result() if task.done() and not task.cancelled() else None


async def _until_deadline(call: RunningCall, task: asyncio.Task[Any]) -> None:
    with suppress(TimeoutError), call.deadline():
        await asyncio.wait([task])
    if not task.done() and call.action.handler.is_async:
        await asyncio.wait([task], timeout=_UNWINDING)
