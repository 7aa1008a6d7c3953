"""How an answer is judged. The answers here are scripted."""

from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel, ValidationError

from toolrig import App, Context, Read, Write, anyone
from toolrig.client import Tool
from toolrig.testing import Rig
from toolrig.testing.models import Scripted, SelectionCase, ToolCall, select
from toolrig.testing.results import CannotRun


class Address(BaseModel):
    city: str
    street: str = ""


class Pay(Write[None]):
    """Pay."""

    amount: Decimal
    due: date | None = None
    to: Address | None = None
    copies: int = 1


class Balance(Read[int]):
    """Look."""

    account: str


@pytest.fixture(scope="module")
def tools():
    app = App("bank")

    @app.handle(allow=anyone)
    def pay(call: Pay, ctx: Context) -> None: ...

    @app.handle(allow=anyone)
    def balance(call: Balance) -> int: ...

    with Rig(app) as rig:
        return rig.client().tools()


def judge(tools, answer, runs=1, **case):
    cases = [SelectionCase(question="Do it.", **case)]
    return select(tools, cases, model=Scripted(answer), runs=runs).results[0]


@pytest.mark.parametrize("expect", ["pay", Pay], ids=["by schema", "by contract"])
@pytest.mark.parametrize(
    ("given", "case", "complaint"),
    [
        ({"copies": 2, "due": "2027-01-02"}, {"arguments": {"copies": 2}}, None),
        ({"copies": "2"}, {"arguments": {"copies": 2}}, None),
        ({"copies": 2.0}, {"arguments": {"copies": 2}}, None),
        ({}, {"arguments": {"copies": 1}}, None),
        ({"copies": None}, {"arguments": {"copies": 1}}, None),
        ({"due": "2027-01-02"}, {"arguments": {"due": date(2027, 1, 2)}}, None),
        ({"idempotency_key": "a"}, {"arguments": {"idempotency_key": "b"}}, None),
        ({"to": {"city": "Oslo", "street": "A"}}, {"arguments": {"to": {"city": "Oslo"}}}, None),
        ({"to": {"city": "Zu\u0308rich"}}, {"arguments": {"to": {"city": "Z\xfcrich"}}}, None),
        ({"to": {"city": "Z\xfcrich"}}, {"arguments": {"to": {"city": "Zu\u0308rich"}}}, None),
        ({"copies": 3}, {"one_of": {"copies": [2, 3]}}, None),
        ({"copies": 1, "idempotency_key": "a"}, {"arguments": {"amount": 5}, "exact": True}, None),
        ({"copies": 3}, {"arguments": {"copies": 2}}, "copies is 3, not 2"),
        ({}, {"arguments": {"copies": 2}}, "copies is missing, not 2"),
        ({"copies": True}, {"arguments": {"copies": 1}}, "integer"),
        ({"copeis": 1}, {}, "copeis"),
        ({"to": {"city": "Bergen"}}, {"arguments": {"to": {"city": "Oslo"}}}, "Bergen"),
        ({"copies": 4}, {"one_of": {"copies": [2, 3]}}, "not 2 or 3"),
        ({"copies": 2}, {"arguments": {"amount": 5}, "exact": True}, "copies should not be given"),
        (
            {"to": {"city": "Oslo", "street": "A"}},
            {"arguments": {"amount": 5, "to": {"city": "Oslo"}}, "exact": True},
            "to is",
        ),
    ],
)
def test_arguments_are_compared_after_decoding(tools, expect, given, case, complaint):
    result = judge(tools, ToolCall("pay", {"amount": 5, **given}), expect=expect, **case)
    assert result.status == ("failed" if complaint else "passed")
    assert not complaint or complaint in result.evidence[1].partition("}: ")[2]
    assert result.facts["runs"][0]["tool"] is True


def test_a_typed_call_is_the_expectation_and_its_defaults_are_left_free(tools):
    expect = Pay(amount=Decimal("5.50"))
    answer = ToolCall("pay", {"amount": 5.5, "copies": 3})
    assert judge(tools, answer, expect=expect).status == "passed"
    assert judge(tools, answer, expect=expect, exact=True).status == "failed"
    assert judge(tools, Pay(amount=Decimal(6)), expect=expect).status == "failed"


def test_a_schema_that_is_not_valid_is_not_held_against_the_model():
    schema = {"type": "object", "properties": {"a": {"$ref": "#/$defs/gone"}}, "required": ["a"]}
    tools = [Tool({"name": "odd", "inputSchema": schema})]
    case = {"expect": "odd", "arguments": {"a": 1}}
    assert judge(tools, ToolCall("odd", {"a": 1}), **case).status == "passed"
    assert judge(tools, ToolCall("odd", {"a": 2}), **case).status == "failed"


def test_two_reads_at_once_may_be_right_but_two_writes_are_not(tools):
    reads = [Balance(account="a"), Balance(account="b")]
    assert judge(tools, reads, expect=reads[1]).status == "passed"
    write = Pay(amount=Decimal(5))
    assert "2 writes" in judge(tools, [write, write], expect=write).evidence[1]


@pytest.mark.parametrize(
    ("right", "runs", "status"),
    [(3, 3, "passed"), (2, 3, "warned"), (1, 3, "failed"), (1, 2, "failed"), (3, 5, "warned")],
)
def test_a_case_needs_a_majority(tools, right, runs, status):
    def answer(prompt):
        return Balance(account="a") if prompt.run < right else "No."

    result = judge(tools, answer, runs, expect="balance")
    assert (result.status, result.tool) == (status, "balance")
    assert result.message == f"Right in {right} of {runs} scripted runs."


def test_each_kind_of_case_is_counted_for_its_tool_and_scored(tools):
    cases = [
        SelectionCase(question="pay", expect="pay", arguments={"amount": 5}),
        SelectionCase(question="chat", expect=None, avoid="pay"),
        SelectionCase(question="look", expect="balance", avoid=Pay),
        SelectionCase(question="invent", expect="balance", name="made-up"),
    ]
    six = [Pay(amount=Decimal(6))]
    script = {"pay": six, "chat": ["Hi."], "look": six, "invent": [ToolCall("peek")]}
    report = select(tools, cases, model=Scripted.by_question(script))
    assert [(each.id, each.tool, each.facts["kind"]) for each in report.results] == [
        ("selection:pay:chosen:1", "pay", "chosen"),
        ("selection:pay:not_chosen:1", "pay", "not_chosen"),
        ("selection:pay:near_miss:1", "pay", "near_miss"),
        ("selection:balance:chosen:made-up", "balance", "chosen"),
    ]
    assert str(report.scores.tool_accuracy) == "6 of 12 (50%)"
    assert str(report.scores.argument_accuracy) == "0 of 3 (0%)"
    assert report.confusion == {
        "pay": {"pay": 3},
        "balance": {"pay": 3, "(unlisted)": 3},
        "(no tool)": {"(no tool)": 3},
    }


def test_a_script_says_so_and_is_never_recorded(tools, tmp_path):
    case, file = SelectionCase(question="Hi.", expect="pay"), tmp_path / "answers.json"
    report = select(tools, [case], model=Scripted("Hello."), recording=file)
    assert report.results[0].facts.items() >= {"source": "scripted", "model": None}.items()
    with pytest.raises(AssertionError, match="With scripted answers, not a model's"):
        report.verify()
    assert not file.exists()


def test_no_cases_and_no_model_are_mistakes(tools):
    with pytest.raises(CannotRun, match="There are none"):
        select(tools, [], model=Scripted())
    with pytest.raises(CannotRun, match="Give a model"):
        select(tools, [SelectionCase(question="Hi.", expect=None)])
    with pytest.raises(ValidationError, match="no arguments to compare"):
        SelectionCase(question="Hi.", expect=None, arguments={"a": 1})
