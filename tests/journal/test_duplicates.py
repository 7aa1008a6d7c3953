"""Models retry with new keys."""

import asyncio

import pytest

from tests.journal.bank import SETTLE_AFTER, Gate, OnHold, app, raising, told
from toolrig.client import ConnectionLost
from toolrig.journal.claims import SENDING_TIME
from toolrig.runtime.messages import Request
from toolrig.testing import AsyncRig


async def test_a_new_key_after_a_lost_reply_is_told_the_outcome(teller, bank):
    await teller.pay("first", arrives=False)
    error = (await teller.pay("second")).error
    assert (error.error, error.key, error.outcome) == ("duplicate_write", "first", {"result": 1})
    assert bank.amounts == [5]


async def test_a_refusal_is_told_too(teller, bank):
    bank.after.append(raising(OnHold(since=3)))
    await teller.pay("first", arrives=False)
    assert (await teller.pay("second")).error.outcome == OnHold(since=3).to_json()


async def test_the_guard_holds_until_the_outcome_has_been_sent(teller):
    await teller.pay("first", arrives=False)
    await teller.pay("first", arrives=False)
    assert told(await teller.pay("second", arrives=False)) == "duplicate_write"
    assert told(await teller.pay("third")) == "duplicate_write"
    assert told(await teller.pay("fourth")) == 2


async def test_a_replay_that_is_sent_lifts_the_guard(teller):
    await teller.pay("first", arrives=False)
    await teller.pay("first")
    assert told(await teller.pay("second")) == 2


async def test_resending_a_refused_duplicate_does_not_run_it(teller, bank):
    await teller.pay("first", arrives=False)
    assert [told(await teller.pay("second")) for _ in "12"] == ["duplicate_write"] * 2
    assert bank.amounts == [5]


async def test_other_callers_and_other_input_are_not_duplicates(teller):
    await teller.pay("first", arrives=False)
    assert told(await teller.pay("second", 6)) == 2
    assert told(await teller.pay("second", caller="bob")) == 3


async def test_an_outcome_never_reported_sent_counts_as_lost(teller):
    await teller.pay("first", arrives=None)
    second = asyncio.create_task(teller.pay("second"))
    await teller.clock.advance(SENDING_TIME)
    assert told(await second) == "duplicate_write"


async def test_a_report_that_is_a_little_late_is_waited_for(tellers, url, monkeypatch):
    here, there = await tellers.start(url), await tellers.start(url)
    monkeypatch.setattr("toolrig.journal.claims.SENDING_TIME", 30)  # for a busy machine
    first = await here.pay("first", arrives=None)
    second = await there.begun("second")
    first.sent()
    assert told(await second) == 2


async def test_calls_side_by_side_both_land(teller, bank):
    first, gate = await teller.stalled(bank.before, "first")
    assert told(await teller.pay("second")) == 1
    gate.opened.set()
    assert told(await first) == 2


async def test_a_burst_of_equal_calls_all_land(tellers, url):
    both = [await tellers.start(url), await tellers.start(url)]
    outcomes = await asyncio.gather(*(each.pay(str(n)) for n, each in enumerate(both * 10)))
    assert sorted(map(told, outcomes)) == list(range(1, 21))


async def test_a_running_write_whose_caller_left_is_not_side_by_side(teller, bank):
    first, gate = await teller.stalled(bank.before, "first")
    first.cancel()
    await asyncio.wait([first])
    error = (await teller.pay("second")).error
    assert (error.error, error.key, error.outcome) == ("duplicate_write", "first", None)
    gate.opened.set()
    assert (told(await teller.pay("first")), bank.amounts) == (1, [5])


async def test_an_unknown_write_guards_however_often_that_is_told(teller, bank):
    bank.after.append(raising(TimeoutError()))
    outcomes = [await teller.pay(key, action="pay_blind") for key in "abcab"]
    unknown, duplicate = "outcome_unknown", "duplicate_write"
    assert list(map(told, outcomes)) == [unknown, duplicate, duplicate, unknown, duplicate]


async def test_a_new_key_reconciles_a_write_that_landed(teller, bank):
    bank.after.append(raising(TimeoutError()))
    await teller.pay("first")
    assert (await teller.pay("second")).error.outcome == {"result": 1}


async def test_a_new_key_runs_once_the_first_is_known_not_to_have_happened(teller, bank):
    bank.before.append(raising(TimeoutError()))
    await teller.pay("first")
    assert told(await teller.pay("second")) == "duplicate_write"
    await teller.clock.advance(SETTLE_AFTER)
    assert (told(await teller.pay("second")), bank.amounts) == (1, [5])


@pytest.mark.parametrize("via", ["mcp", "process"])
async def test_a_surface_knows_a_lost_reply_from_a_sent_one(via, bank):
    async with AsyncRig(app, services=bank) as rig:
        client = rig.client(token="ann", via=via)
        assert [await client.call("pay", {"amount": 5}) for _ in "12"] == [1, 2]
        with pytest.raises(ConnectionLost):
            await client.call("pay", {"amount": 5}, lose_reply=True)
        await rig.clock.advance(SENDING_TIME)
        assert (await client.attempt("pay", {"amount": 5})).error.outcome == {"result": 3}


def by_a_model(teller, key, amount=5):
    request = Request("pay", {"amount": amount}, credential="ann", key=key, model_key=True)
    return asyncio.create_task(teller.build.call(request))


async def test_a_models_repeat_waits_for_a_write_whose_caller_seems_to_be_there(tellers, url, bank):
    here, there = await tellers.start(url), await tellers.start(url)
    bank.before.append(gate := Gate())
    first = by_a_model(here, "first")  # behind a proxy that has given up on it
    await gate.reached.wait()
    seconds = [by_a_model(here, "second"), by_a_model(there, "third")]
    assert told(await by_a_model(here, "another write", 6)) == 1
    gate.opened.set()
    (await first).sent()
    assert [(await each).error.outcome for each in seconds] == [{"result": 2}] * 2


async def test_a_models_write_that_was_refused_may_be_tried_again_at_once(teller, bank):
    bank.before.append(raising(OnHold(since=3)))
    (await by_a_model(teller, "first")).sent()
    assert told(await by_a_model(teller, "second")) == 1


async def test_a_conflict_with_a_write_in_doubt_does_not_invite_a_new_key(teller, bank):
    bank.after.append(raising(TimeoutError()))
    await teller.pay("k")
    error = (await teller.pay("k", memo="reworded")).error
    assert error.error == "key_conflict" and "may have happened" in error.message
