"""The journal as an event loop sees it: where it is, shared commits, and this process's leases."""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

from toolrig.common.environment import THROWAWAY
from toolrig.contract.clock import Clock
from toolrig.journal.entries import JournalError, Operation, Page, about, deliver, renew

if TYPE_CHECKING:
    from toolrig.journal.store import Store

T = TypeVar("T")

STEPS_PER_COMMIT = 500
EXPIRED_PER_COMMIT = 200
_EXPIRY_INTERVAL = 60.0

logger = logging.getLogger("toolrig.journal")


class Journal:
    """Opens on first use. Any use may raise JournalError; the next one tries afresh."""

    def __init__(self, url: str | None, clock: Clock) -> None:
        self._given_url = url
        self._clock = clock
        self._store: Store | None = None
        # A journal in memory has nothing to wait for, so it needs no thread.
        self.shared = url != THROWAWAY
        self._thread = ThreadPoolExecutor(1, "toolrig-journal") if self.shared else None
        self._waiting: deque[tuple[Operation[Any], asyncio.Future[Any]]] = deque()
        self._committer: asyncio.Task[None] | None = None
        self._expirer: asyncio.Task[None] | None = None
        self.closed = False

    def apply(self, step: Operation[T]) -> asyncio.Future[T]:
        """Queue a step behind all earlier ones. Its result comes once it is durable."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append((step, future))
        if self._committer is None:
            self._committer = asyncio.create_task(self._commit_waiting())
        return future

    async def use(self, work: Callable[["Store"], T]) -> T:
        """Run blocking work on the store, off the event loop."""
        if self._thread is None:
            return work(self._opened())
        return await asyncio.wrap_future(self._submit(work))

    def apply_blocking(self, steps: Sequence[Operation[object]]) -> None:
        """For another thread, on a shared journal. It does not need the event loop."""
        self._submit(lambda store: store.apply(steps)).result()

    async def flush(self) -> None:
        """Wait until every queued step has been tried."""
        while self._committer:
            await asyncio.wait([self._committer])

    async def aclose(self) -> None:
        await self.flush()
        if self._expirer:
            self._expirer.cancel()
            await asyncio.wait([self._expirer])
        was_closed, self.closed = self.closed, True
        if self._store and not was_closed:
            if self._thread:
                await asyncio.wrap_future(self._thread.submit(self._store.close))
            else:
                self._store.close()
        if self._thread:
            self._thread.shutdown(wait=False)

    def _submit(self, work: Callable[["Store"], T]) -> Future[T]:
        assert self._thread is not None
        try:
            return self._thread.submit(lambda: work(self._opened()))
        except RuntimeError:  # it has been shut down
            raise JournalError("The journal is closed.") from None

    def _opened(self) -> "Store":
        if self.closed:
            raise JournalError("The journal is closed.")
        if self._store is None:
            from toolrig.journal.store import Store

            self._store = Store(self._given_url, self._clock)
        return self._store

    async def _commit_waiting(self) -> None:
        try:
            while self._waiting:
                size = min(len(self._waiting), STEPS_PER_COMMIT)
                await self._commit([self._waiting.popleft() for _ in range(size)])
        finally:
            self._committer = None

    async def _commit(self, batch: list[tuple[Operation[Any], asyncio.Future[Any]]]) -> None:
        try:
            results = await self.use(lambda store: store.apply([step for step, _ in batch]))
        except Exception as error:
            for _, future in batch:
                if not future.done():
                    future.set_exception(error)
            return
        for (_, future), result in zip(batch, results, strict=True):
            if not future.done():
                future.set_result(result)
        if self._expirer is None and not self.closed:
            self._expirer = asyncio.create_task(self._expire_forever())

    async def _expire_forever(self) -> None:
        """Reclaim space, a little at a time. An expired entry is ignored even before this."""
        pause = 0.0 if self.shared else _EXPIRY_INTERVAL
        while True:
            await asyncio.sleep(pause)
            try:
                pause = await self.use(_expire_some)
            except JournalError as error:
                logger.warning("Expired entries were not deleted. %s", error)
                pause = _EXPIRY_INTERVAL


def _expire_some(store: "Store") -> float:
    """Gives the seconds until the next round. A backlog gets a tenth of the journal's time."""
    started = time.monotonic()
    if store.expire(EXPIRED_PER_COMMIT) < EXPIRED_PER_COMMIT:
        return _EXPIRY_INTERVAL
    return 9 * (time.monotonic() - started)


RENEWALS_PER_LEASE = 5


class Leases:
    """Renewed from a thread, so that a handler which blocks the event loop still has its lease."""

    def __init__(self, journal: Journal, seconds: float) -> None:
        self._journal, self._seconds = journal, seconds
        self._renewals: dict[str, Operation[object]] = {}
        #: Attempts whose caller has gone without the outcome, until the journal has that too.
        self.abandoned: set[str] = set()
        self._closed = threading.Event()
        self._renewer: threading.Thread | None = None

    def __contains__(self, name: object) -> bool:
        return name in self._renewals

    def hold_attempt(self, attempt: str, slot: str) -> None:
        self.hold(attempt, about(slot, self._renew, attempt))

    def hold(self, name: str, renewal: Operation[Any]) -> None:
        self._renewals[name] = renewal
        if self._renewer is None and self._journal.shared:
            self._renewer = threading.Thread(target=self._keep, name="toolrig-leases", daemon=True)
            self._renewer.start()

    def drop(self, name: str) -> None:
        self._renewals.pop(name, None)

    def close(self) -> None:
        self._closed.set()

    def renewals(self) -> list[Operation[object]]:
        return list(self._renewals.copy().values())

    def _renew(self, page: Page, slot: str, attempt: str) -> None:
        if attempt in self.abandoned:  # or this sign of life would let a duplicate run beside it
            deliver(page, slot, attempt, "lost")
        renew(page, slot, attempt, self._seconds)

    def _keep(self) -> None:
        while not self._closed.wait(self._seconds / RENEWALS_PER_LEASE):
            try:
                if steps := self.renewals():
                    self._journal.apply_blocking(steps)
            except JournalError as error:
                logger.warning("Leases were not renewed. %s", error)
