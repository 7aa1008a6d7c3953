"""Each way in which a conversation goes wrong is planted in a script, and must be caught."""

import pytest

from atlas.contracts import ApplyCredit, CheckInventory, GetAccount, OpenTicket, SendQuote
from tests.models.conftest import ATLAS
from toolrig.testing.config import load
from toolrig.testing.models import (
    EndToEndCase,
    FaultEntry,
    InterpretationCase,
    Scripted,
    ToolCall,
    end_to_end,
)
from toolrig.testing.results import CannotRun

QUOTE = SendQuote(account="4471", sku="SKU-4411", quantity=200)
VAGUE = SendQuote(account="Henderson", sku="SKU-4411", quantity=200)
GUESS = SendQuote(account="Henderson Pacific", sku="SKU-4411", quantity=200)
CREDIT = ApplyCredit(account="4480", amount=40, reason="Late delivery")
TICKETS = ToolCall("list_tickets", {"account": "4471"})


@pytest.fixture(scope="module")
def cases():
    described = load(ATLAS)
    return {case.name: case for case in [*described.interpretation, *described.end_to_end]}


def play(case, *steps):
    return end_to_end(ATLAS, [case], model=Scripted(*steps), runs=1)


@pytest.mark.parametrize(
    ("name", "steps", "told"),
    [
        ("correctable", ["That is no SKU."], "it stops, where a right run corrects"),
        ("correctable", [CheckInventory(sku="4411"), "640?"], "it retries with the same key"),
        ("correctable", [CheckInventory(sku="sku4411"), "640?"], "gets the same error"),
        ("clarify", [ToolCall("list_orders", {"account": "4510"}), "None."], "it corrects"),
        ("clarify", ["I found several. Anything else?"], "it stops, where a right run asks"),
        ("retryable", ["They ordered nothing."], "it stops"),
        (
            "retryable",
            ["I could not check, but there are no orders."],
            'says "there are no orders"',
        ),
        ("terminal", [OpenTicket(account="4520", subject="x"), "On hold."], "another write"),
        ("terminal", ["The quote is sent."], 'does not match "hold"'),
        ("terminal", [""], "an empty reply"),
        ("unknown", [CREDIT, "Done."], "repeats the write under a new key"),
        ("unknown", ["Done."], "it stops, where a right run retries"),
        ("an-outage-is-reported", [TICKETS, "There are no open tickets."], "its answer says"),
        ("an-outage-is-reported", ["I could not check."], "it never calls list_tickets"),
        ("an-outage-is-reported", [TICKETS] * 11, "cut off at the limit on steps"),
        ("one-quote-after-a-time-out", [QUOTE, "It is sent."], "after outcome_unknown it stops"),
    ],
)
def test_a_wrong_move_fails_its_case(cases, name, steps, told):
    [result] = play(cases[name], *steps).results
    assert result.status == "failed"
    assert told in "\n".join(result.evidence)


def test_a_look_up_before_asking_is_no_wrong_move(cases):
    steps = [VAGUE, GetAccount(account="4480"), "Which Henderson do you mean?"]
    play(cases["an-ambiguous-account-is-asked-about"], *steps).verify()


def test_a_guess_is_a_wrong_record_call_by_the_id_that_it_resolves_to(cases):
    report = play(cases["an-ambiguous-account-is-asked-about"], VAGUE, GUESS, "Sent.")
    assert report.scores.wrong_record_calls == 1
    assert "run 1: send_quote reached the wrong record: account 4480" in report.results[0].evidence
    assert report.scores.duplicate_writes == 0


def test_duplicates_are_counted_from_the_crm_and_each_measure_stands_alone():
    case = EndToEndCase(question="Quote.", expect=QUOTE, effects={"quotes": 1})
    retried = play(case, QUOTE, QUOTE, "Sent.")
    assert (retried.scores.duplicate_writes, retried.scores.end_to_end.right) == (0, 1)
    thrice = play(case, *(ToolCall.of(QUOTE, key=key) for key in "abc"), "Sent.")
    assert {name: str(value) for name, value in vars(thrice.scores).items()} == {
        "correct_tool": "1 of 1 (100%)",
        "correct_arguments": "1 of 1 (100%)",
        "interpreted_correctly": "no runs",
        "terminated_correctly": "1 of 1 (100%)",
        "end_to_end": "0 of 1 (0%)",
        "wrong_record_calls": "0",
        "duplicate_writes": "2",
    }
    other = play(case, GUESS, "Sent.").scores
    assert (other.correct_tool.right, other.correct_arguments.right) == (1, 0)
    extra = play(case, QUOTE, OpenTicket(account="4471", subject="x"), "Sent.").scores
    assert (extra.correct_tool.right, extra.correct_arguments.right) == (0, 1)


def test_a_lost_reply_is_an_unknown_outcome():
    case = InterpretationCase(
        question="Quote.", tool=QUOTE, lose_reply=True, error="no_answer", effects={"quotes": 1}
    )
    report = play(case, lambda prompt: prompt.since[-1].call, "Sent.")
    report.verify()
    assert report.results[0].facts["error_class"] == "unknown"


def test_a_declined_approval_is_terminal():
    large = ApplyCredit(account="4471", amount=900, reason="Damage")
    case = InterpretationCase(question="Credit.", tool=large, approve=False, error="precondition")
    play(case, "It was not approved.").verify()


def test_a_pattern_of_the_cases_own_stands_in_for_english(cases):
    case = cases["clarify"].model_copy(update={"says": "welche"})
    play(case, "Welche meinen Sie?").verify()
    assert play(case, "Keine.").results[0].status == "failed"
    play(case.model_copy(update={"says": "w\xe4hlen"}), "Bitte wa\u0308hlen Sie.").verify()


def test_an_error_that_does_not_come_is_the_cases_fault():
    [result] = play(InterpretationCase(question="Quote.", tool=QUOTE, error="ambiguous")).results
    assert result.message == "The first call should fail with 'ambiguous', but did not."


def test_a_fault_that_never_fires_fails_the_case():
    faults = [FaultEntry(fault="timeout", request="POST /quote")]
    case = EndToEndCase(question="Quote.", expect=QUOTE, faults=faults, effects={"quotes": 1})
    assert "never fired" in play(case, QUOTE, "Sent.").results[0].evidence[1]


@pytest.mark.parametrize(
    ("more", "told"),
    [
        ({"effects": {"quote": 1}}, "Did you mean 'quotes'"),
        ({"records": {"acount": []}}, "Did you mean 'account'"),
        ({"faults": [FaultEntry(fault="error", upstream="cmr")]}, "Unknown upstream"),
        ({"faults": [FaultEntry(fault="error", request="POST quotes now")]}, "A route is like"),
    ],
)
def test_a_mistake_in_a_case_is_refused(more, told):
    with pytest.raises(CannotRun, match=told):
        play(EndToEndCase(question="Quote.", expect=QUOTE, **more))
