"""An app whose one write can be made to stall or fail at any point."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from toolrig import ActionError, App, Caller, Context, DidNotHappen, anyone, bearer
from toolrig.common.environment import THROWAWAY
from toolrig.journal.entries import Operation
from toolrig.runtime.messages import Request
from toolrig.testing.rig.clock import MovableClock

SETTLE_AFTER, DEADLINE, LEASE, DAY = 30, 60, 10, 86_400


class OnHold(ActionError):
    """The account is on hold."""

    since: int


class Gate:
    """Holds whoever passes it until it is opened."""

    def __init__(self):
        self.reached, self.opened = asyncio.Event(), asyncio.Event()

    async def __call__(self):
        self.reached.set()
        await self.opened.wait()


def raising(error):
    async def step():
        raise error

    return step


@dataclass
class Bank:
    """`before`, `after` and `looking` are steps for the next runs, each used once."""

    payments: list = field(default_factory=list)
    attempts: list = field(default_factory=list)
    before: list = field(default_factory=list)
    after: list = field(default_factory=list)
    looking: list = field(default_factory=list)

    @property
    def amounts(self):
        return [amount for _, amount in self.payments]


async def take(steps):
    if steps:
        await steps.pop(0)()


async def find_payment(ctx: Context[Bank]) -> int:
    keys = [key for key, _ in ctx.services.payments]
    await take(ctx.services.looking)
    if ctx.idempotency_key not in keys:
        raise DidNotHappen
    return keys.index(ctx.idempotency_key) + 1


async def pay(amount: int, ctx: Context[Bank], memo: str = "") -> int:
    """Pay, and give the payment's number."""
    bank = ctx.services
    bank.attempts.append(ctx.idempotency_key)
    await take(bank.before)
    bank.payments.append((ctx.idempotency_key, amount))
    number = len(bank.payments)
    await take(bank.after)
    return number


async def verify(token):
    return Caller(token)


def bank_app(name="bank", **options):
    app = App(name, auth=bearer(verify), **options)
    app.write(allow=anyone, errors=[OnHold], reconcile=find_payment)(pay)
    app.write(allow=anyone, name="pay_blind")(pay)
    app.write(allow=anyone, name="pay_idempotent", idempotent=True)(pay)

    @app.read(allow=anyone)
    async def total(ctx: Context[Bank]) -> int:
        """The sum of the payments."""
        return sum(ctx.services.amounts)

    return app


app = bank_app()


class Teller:
    """Calls a build as a surface does."""

    def __init__(self, build):
        self.build, self.clock, self.bank = build, build.clock, build.services

    async def pay(self, key, amount=5, *, action="pay", caller="ann", arrives=True, **more):
        return await self.call(action, {"amount": amount, **more}, key, caller, arrives)

    async def call(self, action, arguments, key=None, caller="ann", arrives=True):
        async with asyncio.timeout(30):
            outcome = await self.build.call(Request(action, arguments, credential=caller, key=key))
        if arrives is not None:
            outcome.sent() if arrives else outcome.lost()
        return outcome

    async def begun(self, key):
        """Start a payment, and give its task once it has looked in the journal."""
        await self.build.writes.ledger.wait_until_open()
        task = asyncio.create_task(self.pay(key))
        await self.clock.advance(0)
        await self.build.writes.ledger.journal.apply(Operation(lambda page: None))
        return task

    async def stalled(self, steps, key, amount=5, **options):
        """Start a payment, and give its task and its gate once it is held there."""
        steps.append(gate := Gate())
        task = asyncio.create_task(self.pay(key, amount, **options))
        await asyncio.wait_for(gate.reached.wait(), 30)
        return task, gate


class Tellers(AsyncExitStack):
    """Starts builds that share a bank and a clock, as the processes of one deployment do."""

    def __init__(self):
        super().__init__()
        self.bank, self.clock = Bank(), MovableClock()

    async def start(self, journal=THROWAWAY, app=app):
        started = app.start(services=self.bank, clock=self.clock, journal=journal)
        return Teller(await self.enter_async_context(started))


def told(outcome):
    """A result, or an error's name."""
    return outcome.error.error if outcome.error else int(outcome.json)
