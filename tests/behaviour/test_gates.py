import itertools
from dataclasses import dataclass
from typing import Annotated

import pytest

from tests.behaviour.people import guarded_app
from toolrig import (
    Ambiguous,
    Approval,
    ApprovalRequired,
    Candidate,
    InvalidInput,
    NotFound,
    Precondition,
    PreconditionFailed,
    RateLimit,
    RateLimited,
    Resolver,
    check,
    signed_in,
)


@dataclass
class Account:
    id: str
    name: str
    owner: str = "ada"
    on_hold: bool = False


ACCOUNTS = [
    Account("1", "Henderson"),
    Account("2", "Henderson Pacific"),
    Account("3", "Acme", owner="bob"),
    Account("4", "Overdue Ltd", on_hold=True),
]


async def owned(text, ctx):
    return [each for each in ACCOUNTS if each.owner == ctx.caller.id]


accounts = Resolver("account", owned, id=lambda each: each.id, name=lambda each: each.name)
Sku = Annotated[
    str, check(lambda sku: sku.startswith("SKU-"), "Not a SKU", suggest=lambda sku: f"SKU-{sku}")
]


def shop(credits):
    app = guarded_app()

    @app.read(allow=signed_in)
    async def look(account: Annotated[Account, accounts]) -> str:
        """Look at an account."""
        return account.id

    @app.read(allow=signed_in, rate_limit=RateLimit(2, per=600))
    async def stock(sku: Sku) -> str:
        """Check stock."""
        return sku

    @app.write(
        allow=signed_in,
        requires=[Precondition(lambda account: not account.on_hold, "The account is on hold.")],
        approval=Approval(when=lambda amount: amount > 100),
    )
    async def credit(account: Annotated[Account, accounts], amount: int) -> int:
        """Credit an account."""
        credits.append((account.id, amount))
        return len(credits)

    return app


@pytest.fixture
def credits():
    return []


@pytest.fixture
async def ada(wire, credits):
    async with wire(shop(credits)) as rig:
        yield rig.client(token="ada")


@pytest.mark.verifies("toolrig:gate:resolution")
async def test_a_name_or_an_id_becomes_a_record(ada, credits):
    for text, id in [
        ("2", "2"),
        ("pacific", "2"),
        (" henderson  PACIFIC", "2"),
        ("Henderson", "1"),
    ]:
        assert await ada.call("look", {"account": text}) == id
    await ada.call("credit", {"account": "1", "amount": 5})
    assert credits == [("1", 5)]


@pytest.mark.verifies("toolrig:error:not_found")
async def test_someone_elses_record_is_as_missing_as_any(ada):
    for text in ("Acme", "3", "Nobody", ""):
        reply = await ada.attempt("look", {"account": text})
        assert reply.error == NotFound(f"No account matches {text!r}.")


@pytest.mark.verifies("toolrig:error:ambiguous")
async def test_a_name_that_is_part_of_others_is_ambiguous_for_a_write(ada, credits):
    error = (await ada.attempt("credit", {"account": "Henderson", "amount": 5})).error
    assert type(error) is Ambiguous
    assert error.candidates == [Candidate("1", "Henderson"), Candidate("2", "Henderson Pacific")]
    assert credits == []


@pytest.mark.verifies("toolrig:error:precondition_failed")
async def test_a_failed_precondition_stops_the_handler(ada, credits):
    reply = await ada.attempt("credit", {"account": "Overdue", "amount": 5})
    assert reply.error == PreconditionFailed("The account is on hold.")
    assert credits == []


@pytest.mark.verifies("toolrig:gate:field-check")
async def test_a_check_offers_a_correction(ada):
    error = (await ada.attempt("stock", {"sku": "4411"})).error
    assert (type(error), error.suggestion) == (InvalidInput, {"sku": "SKU-4411"})
    assert await ada.call("stock", error.suggestion) == "SKU-4411"


@pytest.mark.verifies("toolrig:error:approval_required")
async def test_with_nobody_to_ask_nothing_runs(ada, credits):
    error = (await ada.attempt("credit", {"account": "pacific", "amount": 500})).error
    assert type(error) is ApprovalRequired
    assert error.summary == 'Credit an account.\naccount: "Henderson Pacific (2)"\namount: 500'
    assert credits == []


@pytest.mark.verifies("toolrig:gate:approval:approved")
async def test_an_approved_write_runs_once(ada, credits):
    asked = []

    def approve(question):
        asked.append(question.message)
        return True

    for _ in range(2):
        arguments = {"account": "2", "amount": 500}
        assert await ada.call("credit", arguments, key="k", approve=approve) == 1
    assert credits == [("2", 500)]
    assert len(asked) == 1
    assert "Henderson Pacific" in asked[0]


@pytest.mark.verifies("toolrig:gate:approval:declined")
async def test_a_declined_write_does_not_run(ada, credits):
    reply = await ada.attempt("credit", {"account": "2", "amount": 500}, approve=False)
    assert type(reply.error) is PreconditionFailed
    assert credits == []


@pytest.mark.verifies("toolrig:gate:approval:not-an-argument")
async def test_an_argument_approves_nothing(ada, credits):
    arguments = {"account": "2", "amount": 500}
    state = (await ada.attempt("credit", arguments, key="k")).error.state or "made up"
    for name in ("approval", "approved", "state", "requestState"):
        reply = await ada.attempt("credit", {**arguments, name: state}, key="k")
        assert type(reply.error) is InvalidInput
    assert credits == []


@pytest.mark.verifies("toolrig:error:rate_limited")
async def test_a_rate_limit_is_for_one_caller_and_one_action(wire):
    async with wire(shop([])) as rig:
        ada, sku = rig.client(token="ada"), {"sku": "SKU-1"}
        await ada.call("stock", sku)
        await rig.clock.advance(200)
        await ada.call("stock", sku)
        error = (await ada.attempt("stock", sku)).error
        assert type(error) is RateLimited
        assert 340 < error.retry_after <= 400
        assert (await ada.attempt("look", {"account": "1"})).ok
        assert (await ada.attempt("stock", sku, token="bob")).ok
        await rig.clock.advance(error.retry_after)
        assert [(await ada.attempt("stock", sku)).ok for _ in range(2)] == [True, False]


@dataclass
class Expense:
    id: int
    name: str
    amount: int = 20


def expenses_app(rows, paid, summary=None):
    app = guarded_app()
    expenses = Resolver("expense", lambda *_: rows, id=lambda e: e.id, name=lambda e: e.name)

    @app.write(allow=signed_in, approval=Approval(summary=summary))
    async def pay(expense: Annotated[Expense, expenses]) -> None:
        """Pay an expense."""
        paid.append(expense.amount)

    @app.write(allow=signed_in)
    async def delete_expense(expense: Annotated[Expense, expenses]) -> None:
        """Delete an expense."""
        rows.remove(expense)

    return app


@pytest.mark.verifies("toolrig:gate:approval:changed")
@pytest.mark.parametrize("second_answer", [True, False])
async def test_an_approval_is_for_the_record_as_it_was(wire, second_answer):
    rows, paid, asked = [Expense(1, "Taxi")], [], []

    def approve(question):
        asked.append(question.message)
        rows[0].amount = 20_000
        return len(asked) == 1 or second_answer

    async with wire(expenses_app(rows, paid)) as rig:
        await rig.client(token="ada").attempt("pay", {"expense": "1"}, approve=approve)
    assert ["has changed" in each for each in asked] == [False, True]
    assert paid == ([20_000] if second_answer else [])


@pytest.mark.verifies("toolrig:gate:approval:changed")
async def test_a_summary_that_keeps_changing_is_never_approved(wire):
    paid, rates = [], itertools.count(1)
    app = expenses_app([Expense(1, "Taxi")], paid, lambda: f"Pay at {next(rates)} to the dollar")
    async with wire(app) as rig:
        reply = await rig.client(token="ada").attempt("pay", {"expense": "1"}, approve=True)
    assert (type(reply.error), paid) == (ApprovalRequired, [])


@pytest.mark.verifies("toolrig:gate:resolution:gone")
async def test_a_repeated_delete_leaves_other_records(wire):
    rows = [Expense(6, "Taxi"), Expense(9, "Motel 6")]
    async with wire(expenses_app(rows, [])) as rig:
        ada = rig.client(token="ada")
        first, second = [await ada.attempt("delete_expense", {"expense": "6"}) for _ in range(2)]
    assert first.ok
    assert second.error.candidates == [Candidate("9", "Motel 6")]
    assert rows == [Expense(9, "Motel 6")]
