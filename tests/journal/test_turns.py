"""Which writes wait for which, and for how long."""

import asyncio
import inspect
from typing import Annotated

import pytest

from tests.journal.bank import DEADLINE, SETTLE_AFTER, Bank, find_payment, pay, raising, told
from toolrig import App, Context, NotFound, Precondition, Resolver, anyone


def not_paid(ctx: Context[Bank]) -> bool:
    return not ctx.services.payments


def once_only(**options):
    app = App("bank")
    options = options or {"reconcile": find_payment}
    app.write(allow=anyone, requires=[Precondition(not_paid, "Paid.")], **options)(pay)
    return app


def passing(test):
    """A precondition that takes what `test` does, and needs no thread."""

    async def passes(**fields):
        return True

    passes.__signature__ = inspect.signature(test)
    return Precondition(passes, "No.")


async def waits(teller, action, arguments):
    """Whether the call is still to be answered, once the journal has had many more steps."""
    call = asyncio.create_task(teller.call(action, arguments, repr(arguments)))
    for _ in range(20):
        await teller.build.ledger.is_ready()
    call.cancel()
    return not call.done()


@pytest.mark.parametrize(
    ("test", "same", "other"),
    [
        (lambda order_id, note: True, {"order_id": 1, "note": "b"}, {"order_id": 2}),
        (lambda call: True, {"order_id": 1, "note": "b", "box": 8}, {"order_id": 2, "box": 9}),
        (lambda note, amount: True, {"note": " A", "amount": 2}, {"note": "b"}),
        (lambda order_id, box: True, {"order_id": 2, "box": 7}, {"order_id": 3, "box": 8}),
        (lambda amount: True, {"order_id": 2, "note": "b", "amount": 2}, None),
    ],
)
async def test_what_a_record_is(tellers, bank, test, same, other):
    app, started = App("bank"), asyncio.Event()

    @app.write(allow=anyone, requires=[passing(test)])
    async def ship(order_id: int = 1, note: str = "a", amount: int = 1, box: int = 7) -> int:
        """Ship. The first call never ends."""
        if not started.is_set():
            started.set()
            await asyncio.Event().wait()
        return 1

    teller = await tellers.start(app=app)
    first = asyncio.create_task(teller.call("ship", {}, "first"))
    await started.wait()
    assert await waits(teller, "ship", same)
    assert other is None or not await waits(teller, "ship", other)
    first.cancel()


@pytest.mark.parametrize(
    "tests",
    [
        [lambda call: True],
        [lambda invoice: True, lambda memo: True],
        [lambda invoice: True, lambda payer: True],
        [lambda code: True, lambda payer: True],
    ],
)
async def test_one_preconditions_record_does_not_stand_for_anothers(tellers, tests):
    app, started = App("bank"), asyncio.Event()
    has_payer = "payer" in inspect.signature(tests[-1]).parameters

    async def search(text, ctx):
        return [text]

    payer_or_none = Annotated[str | None, Resolver("payer", search, id=str, name=str)]

    @app.write(allow=anyone, requires=[*map(passing, tests)])
    async def pay(invoice: int, memo: str, code: str | None, payer: payer_or_none) -> None:
        """Pay. The first call never ends."""
        if not started.is_set():
            started.set()
            await asyncio.Event().wait()

    def payment(by):
        payer = {"payer": by, "code": "C"} if has_payer else {"payer": None, "code": None}
        return {"invoice": 7, "memo": by, **payer}

    teller = await tellers.start(app=app)
    first = asyncio.create_task(teller.call("pay", payment("a"), "first"))
    await started.wait()
    assert await waits(teller, "pay", payment("b"))
    assert not await waits(teller, "pay", payment("z") | {"invoice": 8, "code": "D"})
    first.cancel()


async def test_turns_hold_across_actions_and_a_quiet_record_is_resolved_once(tellers):
    app, searches, started = App("bank"), [], asyncio.Event()

    async def search(text, ctx):
        searches.append(text)
        return ["7"]

    orders = Resolver("order", search, id=str, name=lambda order: "lamp")

    async def is_open(order_id):
        return True

    @app.write(allow=anyone, takes_turns=True)
    async def ship(order: Annotated[str, orders]) -> None:
        """Ship."""
        started.set()
        await asyncio.Event().wait()

    @app.write(allow=anyone, idempotent=True, requires=[Precondition(is_open, "Shipped.")])
    async def cancel(order_id: int) -> None:
        """Cancel."""

    teller = await tellers.start(app=app)
    first = asyncio.create_task(teller.call("ship", {"order": "lamp"}, "k"))
    await started.wait()
    first.cancel()  # the handler goes on, and so does its turn
    assert [await waits(teller, "cancel", {"order_id": n}) for n in (7, 8)] == [True, False]
    assert searches == ["lamp"]


async def test_a_write_that_may_still_land_keeps_its_record(tellers, bank):
    teller = await tellers.start(app=once_only())
    bank.before.append(raising(TimeoutError()))
    assert told(await teller.pay("a", 1)) == "outcome_unknown"
    assert told(await teller.pay("b", 2)) == "unavailable"
    await teller.clock.advance(SETTLE_AFTER)
    assert told(await teller.pay("b", 2)) == 1


async def test_settling_a_write_frees_its_record(tellers, bank):
    teller = await tellers.start(app=once_only())
    bank.after.append(raising(TimeoutError()))
    await teller.pay("a", 1)
    await teller.build.reconcile()
    assert told(await teller.pay("b", 2)) == "precondition_failed"


async def test_a_repeat_does_not_free_the_record_of_its_first_try(tellers, bank):
    teller = await tellers.start(app=once_only(idempotent=True))
    bank.before += [raising(TimeoutError()), raising(NotFound())]
    assert [told(await teller.pay(None, 1)) for _ in "12"] == ["outcome_unknown", "not_found"]
    assert told(await teller.pay(None, 2)) == "unavailable"


async def test_a_turn_outlasts_the_lease(tellers, bank):
    teller = await tellers.start(app=once_only(deadline=2 * DEADLINE))
    first, gate = await teller.stalled(bank.before, "a", 1)
    second = asyncio.create_task(teller.pay("b", 2))
    await teller.clock.advance(DEADLINE)
    assert not second.done()
    gate.opened.set()
    assert [told(await first), told(await second)] == [1, "precondition_failed"]
