"""`toolrig journal`."""

import asyncio
import json

import pytest
from click.testing import CliRunner

from tests.journal.bank import SETTLE_AFTER, Bank, bank_app, raising, told
from toolrig.cli.main import main

APP = "tests.journal.bank:app"


def app_with_an_empty_bank():
    def services():
        yield Bank()

    return bank_app(services=services)


@pytest.fixture
def journal(sqlite_url):
    async def run(*arguments, exit_code=0, url=sqlite_url):
        command = ["journal", *arguments]
        ran = await asyncio.to_thread(
            CliRunner().invoke, main, command, env={"TOOLRIG_JOURNAL": url}, catch_exceptions=False
        )
        assert ran.exit_code == exit_code, ran.output
        return ran.output

    return run


@pytest.fixture
async def teller(tellers, sqlite_url):
    return await tellers.start(sqlite_url)


async def leave_unknown(teller, key, *, ago=SETTLE_AFTER, action="pay_blind"):
    teller.bank.before.append(raising(TimeoutError()))
    teller.clock.offset = -ago
    await teller.pay(key, action=action)
    teller.clock.offset = 0
    return teller.bank.attempts[-1]


async def test_list_and_show(journal, tellers, url):
    teller = await tellers.start(url)
    await teller.pay("fine", 7)
    id = await leave_unknown(teller, "stuck", ago=0)
    header, newest, oldest = map(str.split, (await journal("list", url=url)).splitlines())
    assert header == ["ID", "STATE", "STARTED", "APP", "ACTION", "CALLER", "KEY"]
    assert newest[:2] + newest[3:] == [id, "unknown", "bank", "pay_blind", "ann", "stuck"]
    assert oldest[1] == "succeeded"
    for only in (["--unsettled"], ["--action", "pay_blind"]):
        listed = json.loads(await journal("list", "--json", "--journal", url, *only))
        assert [each["id"] for each in listed] == [id]
    assert "No such writes" in await journal("list", "--app", "other", url=url)
    assert "raise --limit" in await journal("list", "--limit", "1", url=url)
    shown = json.loads(await journal("show", "fine", url=url))
    assert (shown.get("input"), shown["outcome"]) == (None, {"result": 1})
    assert json.loads(await journal("show", id, url=url))["expires"] is None
    assert "has the id or key" in await journal("show", "none\0", exit_code=1, url=url)


async def test_a_key_cannot_drive_the_terminal_or_stand_for_an_id(journal, teller):
    id = await leave_unknown(teller, "\x1b[2J\nforged \ud800")
    await teller.pay(id, 6)
    listed = await journal("list")
    assert (len(listed.splitlines()), "\\x1b[2J\\nforged" in listed) == (3, True)
    assert json.loads(await journal("show", id))["state"] == "unknown"


async def test_a_key_that_several_writes_have_is_not_guessed(journal, teller):
    await teller.pay("k")
    id = await leave_unknown(teller, "k")
    assert id in await journal("settle", APP, "k", "--result", "1", exit_code=1)


async def test_looking_creates_no_journal(journal, tmp_path):
    assert "No such writes" in await journal("list")
    assert "no unknown writes" in await journal("reconcile", APP)
    assert list(tmp_path.iterdir()) == []


async def test_a_journal_that_cannot_be_read_exits_with_2(journal, tmp_path):
    (tmp_path / "notes").write_text("text" * 100)
    assert "not a database" in await journal("list", url=f"sqlite:///{tmp_path}/notes", exit_code=2)


async def test_reconcile_exits_with_1_while_any_write_is_unknown(journal, teller):
    target = f"{__name__}:app_with_an_empty_bank"
    id = await leave_unknown(teller, "old", action="pay")
    assert (await journal("reconcile", target)).split()[:5] == [id, "pay", "did", "not", "happen;"]
    await leave_unknown(teller, "recent", action="pay", ago=0)
    await leave_unknown(teller, "blind")
    output = await journal("reconcile", target, exit_code=1)
    assert "s more" in output
    assert "toolrig journal settle" in output


@pytest.mark.parametrize(
    ("word", "retry"),
    [
        (["--result", "42"], 42),
        (["--failed", "No."], "precondition_failed"),
        (["--failed", "Refus\udce9."], "precondition_failed"),
        (["--did-not-happen"], 1),
    ],
)
async def test_settle(journal, teller, word, retry):
    id = await leave_unknown(teller, "k")
    await journal("settle", APP, id, *word)
    assert "settled already" in await journal("settle", APP, id, "--result", "7", exit_code=1)
    assert told(await teller.pay("k", action="pay_blind")) == retry


async def test_settle_refuses_what_could_be_wrong(journal, teller):
    id = await leave_unknown(teller, "k", ago=0)
    assert "Give one of" in await journal("settle", APP, id, exit_code=2)
    for result in ('"paid"', "{", "NaN"):
        output = await journal("settle", APP, id, "--result", result, exit_code=2)
        assert "what pay_blind returns" in output and "pydantic" not in output
    assert "could still land" in await journal("settle", APP, id, "--did-not-happen", exit_code=1)
    running, gate = await teller.stalled(teller.bank.before, "running")
    assert "still running" in await journal("settle", APP, "running", "--result", "1", exit_code=1)
    gate.opened.set()
    await running
