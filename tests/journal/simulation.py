"""Two processes, a journal and an upstream, on a clock that moves only when it is told to."""

import asyncio
import itertools
from contextlib import AsyncExitStack
from functools import cache
from types import SimpleNamespace
from typing import Literal, NamedTuple
from unittest.mock import patch

from toolrig import App, Context, DidNotHappen, NotFound, Precondition, anyone
from toolrig.common.environment import THROWAWAY
from toolrig.contract.clock import Clock
from toolrig.journal.entries import CommitInDoubt, JournalError
from toolrig.journal.store import Store

LATE = 20  # seconds that a slow request takes to land; less than settle_after
FAULTS = [
    "none",
    "lands late",
    "fails after",
    "fails before",
    "stalls after",
    "stalls before",
    "stalls in flight",
    "did not happen",
    "refuses",
]


class Payment(NamedTuple):
    id: str
    tenant: str
    amount: float
    invoice: int | None


@cache
def release(number, settle_after=30):
    """The app, as each of four deploys leaves it. The last refuses every call of the others."""
    app = App("simulated")
    Amount = float if number == 2 else int
    Speed = str if number < 3 else Literal["fast"]

    async def find(amount: Amount, ctx: Context) -> int:
        ids = [payment.id for payment in ctx.services.payments]
        if ctx.idempotency_key not in ids:
            raise DidNotHappen
        return ids.index(ctx.idempotency_key)

    async def is_unpaid(invoice_id, ctx):
        return (ctx.caller.tenant, invoice_id) not in [
            (payment.tenant, payment.invoice) for payment in ctx.services.payments
        ]

    async def pay(
        amount: Amount,
        ctx: Context,
        invoice_id: int | None = None,
        speed: Speed = "fast" if number else "slow",
    ) -> int:
        """Pay. The upstream ignores keys, so each request that lands is a payment."""
        world = ctx.services
        payment = Payment(ctx.idempotency_key, ctx.caller.tenant, amount, invoice_id)
        fault = world.faults.pop((payment.tenant, amount), "none")
        if fault in ("lands late", "stalls in flight"):
            world.loop.call_later(LATE, world.payments.append, payment)
            await (asyncio.Event().wait() if fault == "stalls in flight" else asyncio.sleep(0))
        if fault in ("lands late", "fails before"):
            raise TimeoutError
        if fault in ("did not happen", "refuses"):
            raise DidNotHappen if fault == "did not happen" else NotFound
        if fault == "stalls before":
            await world.unstalled.wait()
        world.payments.append(payment)
        number = len(world.payments) - 1
        if fault == "stalls after":
            await world.unstalled.wait()
        if fault == "fails after":
            raise TimeoutError
        return number

    options = {"allow": anyone, "reconcile": find, "settle_after": settle_after}
    app.write(**options)(pay)
    app.write(name="pay_invoice", requires=[Precondition(is_unpaid, "Paid.")], **options)(pay)
    return app


class Link:
    """One process's connection to the shared store."""

    def __init__(self, store):
        self.store, self.state = store, "up"

    def apply(self, steps):
        if self.state == "down once":
            self.state = "up"
            raise JournalError("down")
        if self.state == "down":
            raise JournalError("down")
        results = self.store.apply(steps)
        if self.state == "answers lost":
            raise CommitInDoubt("committed, but the answer was lost")
        return results

    def __getattr__(self, name):
        return getattr(self.store, name)

    def close(self):
        pass


class World(Clock):
    def __init__(self, app):
        super().__init__()
        self.app, self.seconds = app, 0.0
        self.payments, self.faults, self.unstalled = [], {}, asyncio.Event()
        self.loop = asyncio.new_event_loop()
        self.loop.time = self.now
        ticks = itertools.count()
        database_time = SimpleNamespace(time=lambda: self.seconds + next(ticks) / 1e6)
        self.stack = AsyncExitStack()
        self.stack.enter_context(patch("toolrig.journal.databases.time", database_time))
        self.store = Store(THROWAWAY, self)
        self.stack.callback(self.store.close)
        self.builds, self.links = [None, None], [None, None]
        for process in (0, 1):
            self._start(process)

    def now(self):
        return self.seconds

    def run_until_idle(self):
        while True:
            self.loop.call_soon(self.loop.stop)
            self.loop.run_forever()
            if not self.loop._ready:
                return

    def advance(self, seconds):
        for link in self.links:
            link.state = "up"
        while seconds > 0:
            step = min(seconds, self.app.lease / 2)
            seconds, self.seconds = seconds - step, self.seconds + step
            for build in self.builds:
                if renewals := build.writes.ledger.leases.renewals():
                    self.store.apply(renewals)
            self.run_until_idle()

    def unstall(self):
        self.unstalled.set()
        self.unstalled = asyncio.Event()

    def crash(self, process):
        """Nothing more that the process does reaches the journal or the upstream."""
        writes = self.builds[process].writes
        writes.ledger.journal.closed = True
        for task in writes._tasks:
            task.cancel()
        self._start(process)

    def close(self):
        for process in (0, 1):
            self.crash(process)
        while tasks := asyncio.all_tasks(self.loop):
            for task in tasks:
                task.cancel()
            self.run_until_idle()
        self.loop.run_until_complete(self.stack.aclose())
        self.loop.close()

    def _start(self, process):
        started = self.app.start(services=self, clock=self, journal=THROWAWAY)
        build = self.loop.run_until_complete(self.stack.enter_async_context(started))
        self.builds[process], self.links[process] = build, Link(self.store)
        build.writes.ledger.journal._store = self.links[process]
