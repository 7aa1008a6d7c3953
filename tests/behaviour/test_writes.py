import asyncio

import pytest

from tests.behaviour.people import guarded_app
from toolrig import (
    DidNotHappen,
    DuplicateWrite,
    Internal,
    KeyConflict,
    OutcomeUnknown,
    Write,
    anyone,
)


class Pay(Write[int]):
    """Pay."""

    amount: int


class Bank:
    """`then` runs between a payment and its answer."""

    def __init__(self, then=None):
        self.paid, self.app = [], guarded_app()

        async def find(call: Pay) -> int:
            if call.amount not in self.paid:
                raise DidNotHappen
            return len(self.paid)

        @self.app.handle(allow=anyone, reconcile=find)
        async def pay(call: Pay) -> int:
            self.paid.append(call.amount)
            return await then() if then else len(self.paid)


async def time_out():
    raise TimeoutError


@pytest.mark.verifies("toolrig:write:replay")
async def test_the_same_key_gives_the_first_outcome(wire):
    bank = Bank()
    async with wire(bank.app) as rig:
        replies = [await rig.client().reply(Pay(amount=5), key="k") for _ in range(2)]
    assert [(each.value, each.replayed) for each in replies] == [(1, False), (1, True)]
    assert bank.paid == [5]


@pytest.mark.verifies("toolrig:write:equal-input")
async def test_equal_input_under_new_keys_is_new_writes(wire):
    bank = Bank()
    async with wire(bank.app) as rig:
        assert [await rig.client().call(Pay(amount=each)) for each in (1, 0, 1, 1)] == [1, 2, 3, 4]


@pytest.mark.verifies("toolrig:error:key_conflict")
async def test_the_same_key_with_other_input_is_refused(wire):
    bank = Bank()
    async with wire(bank.app) as rig:
        await rig.client().call(Pay(amount=5), key="k")
        assert await rig.client().attempt(Pay(amount=6), key="k") == KeyConflict()
    assert bank.paid == [5]


@pytest.mark.verifies("toolrig:error:outcome_unknown")
async def test_a_write_that_timed_out_is_reconciled_by_its_retry(wire):
    bank = Bank(time_out)
    async with wire(bank.app) as rig:
        unknown = await rig.client().attempt(Pay(amount=5), key="k")
        assert (type(unknown), unknown.error_class) == (OutcomeUnknown, "unknown")
        assert await rig.client().call(Pay(amount=5), key="k") == 1
    assert bank.paid == [5]


@pytest.mark.verifies("toolrig:error:duplicate_write")
async def test_a_retry_under_a_new_key_does_not_pay_again(wire):
    bank = Bank(time_out)
    async with wire(bank.app) as rig:
        unknown = await rig.client(token="ada").attempt(Pay(amount=5))
        duplicate = await rig.client(token="ada").attempt(Pay(amount=5))
    assert (type(duplicate), duplicate.key) == (DuplicateWrite, unknown.key)
    assert bank.paid == [5]


@pytest.mark.verifies("toolrig:write:bad-result")
async def test_a_write_with_a_wrong_result_is_not_run_again(wire):
    async def wrong():
        return "not a number"

    bank = Bank(wrong)
    async with wire(bank.app) as rig:
        for _ in "12":
            error = await rig.client().attempt(Pay(amount=5), key="k")
            assert (type(error), "The write happened" in error.message) == (Internal, True)
            assert error.happened
    assert bank.paid == [5]


@pytest.mark.verifies("toolrig:write:caller-leaves")
async def test_a_write_finishes_after_its_caller_has_left(wire, transport_name):
    debited, go_on = asyncio.Event(), asyncio.Event()

    async def credit():
        debited.set()
        await go_on.wait()
        bank.paid.append("credit")
        return 7

    bank, reading, read_stopped = Bank(credit), asyncio.Event(), asyncio.Event()

    @bank.app.read(allow=anyone)
    async def wait() -> None:
        """Show, by being cancelled, that the server has seen its callers leave."""
        reading.set()
        try:
            await asyncio.Event().wait()
        finally:
            read_stopped.set()

    async with wire(bank.app) as rig:
        calls = [asyncio.create_task(rig.client().call(Pay(amount=5), key="k"))]
        await debited.wait()
        calls.append(asyncio.create_task(rig.client().call("wait")))
        await reading.wait()
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)
        if transport_name != "websocket":  # where one call's end does not close the socket
            await asyncio.wait_for(read_stopped.wait(), 20)
        go_on.set()
        assert await rig.client().call(Pay(amount=5), key="k") == 7
    assert bank.paid == [5, "credit"]
