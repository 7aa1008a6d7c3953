"""An app's use of the journal: what fails a call, and what is tried until it is recorded."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from toolrig.contract.clock import Clock
from toolrig.contract.errors import Unavailable
from toolrig.journal.entries import (
    Applicant,
    CommitInDoubt,
    Delivery,
    Entry,
    JournalError,
    Obstacle,
    Operation,
    Page,
    StoredOutcome,
    conclude,
    deliver,
    release,
)
from toolrig.journal.journal import Journal, Leases
from toolrig.runtime.definition import AppDefinition
from toolrig.runtime.messages import Outcome, log

T = TypeVar("T")

#: Seconds that shutdown waits for records that are still owed.
_LAST_CHANCE = 2
#: The most seconds that opening the journal adds to a call's deadline.
_OPENING = 5


class Ledger:
    def __init__(self, app: AppDefinition[Any], clock: Clock, url: str | None) -> None:
        self._app = app
        self.journal = Journal(url, clock)
        self.leases = Leases(self.journal, app.lease)
        self._opening: asyncio.Future[None] | None = None
        self._secret: bytes | None = None
        self._ended: dict[str, asyncio.Future[None]] = {}
        self._owed: set[asyncio.Task[None]] = set()

    async def wait_until_open(self) -> None:
        """Only the first try is waited for. If it fails, each later step tries again."""
        if self._opening is None:
            self._opening = self.journal.apply(Operation(lambda page: None, slot="0"))
            self._opening.add_done_callback(lambda tried: tried.exception())  # a later step logs it
        if not self._opening.done():
            await asyncio.wait([self._opening], timeout=_OPENING)

    async def secret(self) -> bytes:
        """What signs approval state, in every process of the app."""
        if self._secret is None:
            self._secret = await _needed(self.journal.use(lambda it: it.secret(self._app.name)))
        return self._secret

    async def look(self, applicant: Applicant) -> Obstacle | None:
        return await self._apply_for(applicant, applicant.look)

    async def claim(self, applicant: Applicant, attempt: str, call: str) -> Entry | Obstacle:
        """Take the key, and hold its lease until `end`."""
        claim = partial(applicant.claim, attempt=attempt, call=call, lease=self._app.lease)
        try:
            entry = await self._apply_for(applicant, claim)
        except Unavailable as error:
            if isinstance(error.__cause__, CommitInDoubt):
                self._insist(self.release(applicant.intent.slot, attempt))
            raise
        if isinstance(entry, Entry):
            self.leases.hold(attempt, entry.slot)
            self._ended[attempt] = asyncio.get_running_loop().create_future()
        return entry

    def release(self, slot: str, attempt: str) -> Operation[None]:
        keep = self._app.keep_writes
        return Operation(lambda page: release(page, slot, attempt, keep), slot)

    async def refuse(self, applicant: Applicant, answer: StoredOutcome) -> None:
        rule = partial(applicant.refuse, answer=answer, keep=self._app.keep_writes)
        await self._apply_for(applicant, rule)

    async def conclude(self, seen: Entry, answer: StoredOutcome | None) -> None:
        keep = self._app.keep_writes
        step = Operation(lambda page: conclude(page, seen, answer, keep), seen.slot)
        await _needed(self.journal.apply(step))

    async def end(self, step: Operation[T], attempt: str) -> T | None:
        """Record how an attempt ended. If that fails, it goes on trying behind the caller."""
        ended = self._ended[attempt]
        ended.add_done_callback(lambda _: self._ended.pop(attempt))
        try:
            return await self._insist(step, then=lambda: ended.set_result(None))
        except JournalError as error:
            log.error("A write's end is not recorded yet. %s", error)
            return None
        finally:
            self.leases.drop(attempt)

    def tracked(self, outcome: Outcome, slot: str, attempt: str) -> Outcome:
        """Have the journal told whether `outcome` reaches its caller."""
        outcome.on_sent = partial(self.report, slot, attempt, "sent")
        outcome.on_lost = partial(self.report, slot, attempt, "lost")
        return outcome

    def report(self, slot: str, attempt: str, delivery: Delivery) -> None:
        step = Operation(lambda page: deliver(page, slot, attempt, delivery), slot)
        if delivery == "lost":
            self.leases.abandoned.add(attempt)
            self._insist(step, then=lambda: self.leases.abandoned.discard(attempt))
        elif (ended := self._ended.get(attempt)) and not ended.done():
            ended.add_done_callback(lambda _: self._insist(step))
        else:
            self._insist(step)

    async def await_news(self, entry: Entry, pause: float) -> None:
        """Pause, or less if the entry's attempt runs here and ends."""
        if ended := self._ended.get(entry.attempt):
            await asyncio.wait([ended], timeout=pause)
        else:
            await asyncio.sleep(pause)

    async def aclose(self) -> None:
        await self.journal.flush()
        if self._owed:
            await asyncio.wait(self._owed, timeout=_LAST_CHANCE)
        self.leases.close()
        await self.journal.aclose()
        for task in self._owed:
            task.cancel()

    def _apply_for(self, applicant: Applicant, rule: Callable[[Page], T]) -> Awaitable[T]:
        intent = applicant.intent
        return _needed(self.journal.apply(Operation(rule, intent.slot, intent.fingerprint)))

    def _insist(
        self, step: Operation[T], then: Callable[[], object] = lambda: None
    ) -> asyncio.Future[T]:
        """The first try at a step. Others follow until it is recorded, and `then` is called."""

        def tried(first: asyncio.Future[T]) -> None:
            if not first.cancelled() and not first.exception():
                then()
            elif not self.journal.closed:
                self._owed.add(task := asyncio.create_task(self._retry(step, then)))
                task.add_done_callback(self._owed.discard)

        first = self.journal.apply(step)
        first.add_done_callback(tried)
        return first

    async def _retry(self, step: Operation[Any], then: Callable[[], object]) -> None:
        pause = 0.05
        while not self.journal.closed:
            await asyncio.sleep(pause)
            with suppress(JournalError):
                await self.journal.apply(step)
                then()
                return
            pause = min(2 * pause, 1)


async def _needed(work: Awaitable[T]) -> T:
    try:
        return await work
    except JournalError as error:
        log.error("%s", error)
        raise Unavailable(
            "The server cannot record writes now, so nothing was done. Retry with the same key."
        ) from error
