"""One key, one write: replays, conflicts and waiting repeats."""

import asyncio
import sys

import pytest

from tests.journal.bank import DAY, DEADLINE, Gate, OnHold, bank_app, raising, take, told
from toolrig import ActionError, App, DidNotHappen, NotFound, Precondition, anyone


async def test_the_same_key_and_input_is_a_replay(teller, bank):
    first, again = await teller.pay("k"), await teller.pay("k")
    assert [(told(each), each.replayed) for each in (first, again)] == [(1, False), (1, True)]
    assert bank.amounts == [5]


async def test_input_that_is_only_spelt_differently_is_the_same(teller):
    await teller.pay("k", 5)
    assert (await teller.pay("k", 5.0, memo="")).replayed
    assert (await teller.pay("k", 5, memo=None)).replayed


async def test_the_same_key_with_other_input_is_a_conflict(teller, bank):
    await teller.pay("k", 5)
    assert told(await teller.pay("k", 6)) == "key_conflict"
    assert bank.amounts == [5]


async def test_equal_input_is_never_merged(teller, bank):
    for key, amount in enumerate([1, 0, 1, 1]):
        await teller.pay(str(key), amount)
    assert bank.amounts == [1, 0, 1, 1]


async def test_a_key_belongs_to_an_app_an_action_and_a_caller(tellers, sqlite_url):
    teller = await tellers.start(sqlite_url)
    other_app = await tellers.start(sqlite_url, bank_app("another"))
    outcomes = [
        await teller.pay("k"),
        await teller.pay("k", caller="bob"),
        await teller.pay("k", caller=None),
        await teller.pay("k", action="pay_blind"),
        await other_app.pay("k"),
        await teller.pay("k", caller=None),
    ]
    assert list(map(told, outcomes)) == [1, 2, 3, 4, 5, 3]
    assert len(set(tellers.bank.attempts)) == 5


async def test_repeats_in_any_process_wait_for_the_first(tellers, url):
    here, there = await tellers.start(url), await tellers.start(url)
    first, gate = await here.stalled(tellers.bank.before, "k")
    repeats = [await each.begun("k") for each in (here, there, there)]
    assert told(await there.pay("k", 6)) == "key_conflict"
    gate.opened.set()
    outcomes = await asyncio.gather(first, *repeats)
    assert [(told(each), each.replayed) for each in outcomes] == [(1, False)] + [(1, True)] * 3


async def test_a_burst_under_one_key_runs_once(tellers, url):
    both = [await tellers.start(url), await tellers.start(url)]
    outcomes = await asyncio.gather(*(teller.pay("k") for teller in both * 20))
    assert set(map(told, outcomes)) == {1}
    assert [each.replayed for each in outcomes].count(False) == 1


async def test_a_waiting_repeat_runs_the_write_if_the_first_did_not_happen(teller, bank):
    async def give_up():
        await proceed.wait()
        raise DidNotHappen

    proceed = asyncio.Event()
    bank.before.append(give_up)
    calls = asyncio.gather(teller.pay("k"), teller.pay("k"))
    await teller.clock.advance(1)
    proceed.set()
    assert list(map(told, await calls)) == ["unavailable", 1]


async def test_a_replay_does_not_pass_the_gates_again(tellers):
    app = App("door")
    state = {"open": False}

    @app.write(allow=anyone, requires=[Precondition(lambda: not state["open"], "It is open.")])
    async def open_door() -> int:
        """Open it."""
        state["open"] = True
        return 1

    teller = await tellers.start(app=app)
    await teller.call("open_door", {}, "k", caller=None, arrives=False)
    names = [told(await teller.call("open_door", {}, key, None)) for key in ("new", "k", "newer")]
    assert names == ["duplicate_write", 1, "precondition_failed"]


async def test_a_repeat_held_in_a_gate_is_not_refused_for_what_its_own_key_did(tellers):
    app, gates, opened = App("door"), [gate := Gate()], []

    async def is_closed():
        await take(gates)
        return not opened

    @app.write(allow=anyone, requires=[Precondition(is_closed, "It is open.")], takes_turns=False)
    async def open_door() -> int:
        """Open it."""
        opened.append(True)
        return 1

    teller = await tellers.start(app=app)
    held = asyncio.create_task(teller.call("open_door", {}, "k", None))
    await gate.reached.wait()
    await teller.call("open_door", {}, "k", None)
    gate.opened.set()
    assert told(await held) == 1


class NeverDeclared(ActionError):
    status = 402


@pytest.mark.parametrize("error", [OnHold(since=3), NotFound("No such payee."), NeverDeclared()])
async def test_a_refusal_is_the_outcome(teller, bank, error):
    bank.after.append(raising(error))
    first, again = await teller.pay("k"), await teller.pay("k")
    assert (first.error, again.error, again.json, again.replayed) == (
        error,
        error,
        first.json,
        True,
    )
    assert bank.amounts == [5]


async def test_a_result_of_the_wrong_shape_is_internal_and_not_run_again(tellers):
    app, runs = App("careless"), []

    @app.write(allow=anyone)
    async def save() -> int:
        """Save."""
        runs.append(1)
        return "saved"

    teller = await tellers.start(app=app)
    assert [told(await teller.call("save", {}, "k", None)) for _ in "12"] == ["internal"] * 2
    assert runs == [1]


async def test_did_not_happen_frees_the_key(teller, bank):
    bank.before += [raising(DidNotHappen("secret"))] * 2
    refused = await teller.pay("k")
    assert (told(refused), b"secret" in refused.json) == ("unavailable", False)
    assert told(await teller.pay("k")) == "unavailable"
    assert told(await teller.pay("k", 6)) == 1
    first, second, other_input = bank.attempts
    assert first == second != other_input


async def test_a_cancelled_call_does_not_stop_its_write(teller, bank):
    call, gate = await teller.stalled(bank.before, "k")
    call.cancel()
    await asyncio.wait([call])
    gate.opened.set()
    again = await teller.pay("k")
    assert (told(again), again.replayed, bank.amounts) == (1, True, [5])


@pytest.mark.parametrize("turns", range(12))
async def test_a_call_cancelled_at_any_moment_leaves_its_key_usable(teller, bank, turns):
    call = asyncio.create_task(teller.pay("k"))
    for _ in range(turns):
        await asyncio.sleep(0)
    call.cancel()
    assert (told(await teller.pay("k")), bank.amounts) == (1, [5])


async def test_a_settled_entry_expires(tellers):
    teller = await tellers.start(app=bank_app(keep_writes=100))
    await teller.pay("k")
    await teller.clock.advance(90)
    assert told(await teller.pay("k")) == 1
    await teller.clock.advance(10)
    assert told(await teller.pay("k")) == 2
    assert len(set(tellers.bank.attempts)) == 2


async def test_an_entry_is_kept_for_a_day_unless_set(teller):
    await teller.pay("k")
    await teller.clock.advance(DAY - DEADLINE)
    assert (await teller.pay("k")).replayed
    await teller.clock.advance(DEADLINE)
    assert not (await teller.pay("k")).replayed


async def test_reads_and_idempotent_writes_never_open_the_journal(tellers, sqlite_url, tmp_path):
    teller = await tellers.start(sqlite_url)
    assert [told(await teller.pay(None, action="pay_idempotent")) for _ in "12"] == [1, 2]
    assert told(await teller.call("total", {})) == 10
    assert list(tmp_path.iterdir()) == []


async def test_the_journal_comes_from_the_environment(tellers, sqlite_url, monkeypatch):
    monkeypatch.setenv("TOOLRIG_JOURNAL", sqlite_url)
    await (await tellers.start(None)).pay("k")
    assert (await (await tellers.start(sqlite_url)).pay("k")).replayed


async def test_postgresql_without_its_driver_says_what_to_install(tellers, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    teller = await tellers.start("postgresql:///journal")
    assert told(await teller.pay("k")) == "unavailable"
    assert "toolrig[postgres]" in caplog.text
