"""pydantic-ai's real adapters, and the providers' real SDKs, against a stand-in on loopback."""

import json
import threading

import pytest

from tests.models.standins import KEY, MODELS, Fails, Says, calls
from tests.services import free_port
from toolrig import App, anyone
from toolrig.client import Tool
from toolrig.testing.models import Earlier, SelectionCase, converse, select

SCHEMA = {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}
TOOLS = [
    Tool({"name": "stock", "description": "Count a product.", "inputSchema": SCHEMA}),
    Tool({"name": "reorder", "description": "Buy more.", "inputSchema": SCHEMA}),
]
CASE = SelectionCase(question="How many A1?", expect="stock", arguments={"sku": "A1"})
RIGHT = calls("stock", sku="A1")
OPENAI = MODELS["openai-chat"]


@pytest.fixture(params=MODELS.values(), ids=MODELS)
def model(request):
    return request.param


def ask(provider, model, *script, cases=(CASE,), **options):
    provider.script = list(script)
    return select(TOOLS, cases, model=model, runs=1, **options)


def test_the_model_is_shown_the_tools_the_system_prompt_and_earlier_turns(provider, model):
    earlier = [
        Earlier(user="Look up B2."),
        Earlier(tool="stock", arguments={"sku": "B2"}, result="eleven"),
        Earlier(assistant="There are some."),
    ]
    case = CASE.model_copy(update={"system": "Be brief.", "earlier": earlier})
    report = ask(provider, model, RIGHT, cases=[case])
    report.verify()
    assert (report.label, report.tokens) == (model, 100)
    [sent] = map(json.dumps, provider.requests)
    assert all(text in sent for text in ["Be brief.", "Count a product.", "Buy more."])
    turns = ["Look up B2.", "eleven", "There are some.", "How many A1?"]
    assert sorted(turns, key=sent.index) == turns


def test_no_call(provider, model):
    none = SelectionCase(question="Hello.", expect=None)
    report = ask(provider, model, Says("Hello to you."), cases=[CASE, none])
    assert [each.status for each in report.results] == ["failed", "passed"]
    assert report.confusion == {"stock": {"(no tool)": 1}, "(no tool)": {"(no tool)": 1}}


@pytest.mark.parametrize("text", ["First I will look up the", ""])
def test_a_reply_cut_at_its_length_limit_is_not_a_choice(provider, model, text, tmp_path):
    cases, file = [CASE, SelectionCase(question="Hello.", expect=None)], tmp_path / "answers.json"
    live = ask(provider, model, Says(text, cut=True), cases=cases, recording=file)
    for report in (live, select(TOOLS, cases, runs=1, recording=file)):
        assert report.confusion == {"stock": {"(cut)": 1}, "(no tool)": {"(cut)": 1}}
        assert all("raise max_tokens" in each.evidence[1] for each in report.results)


def test_a_conversation_ends_where_a_reply_is_cut(provider, rig):
    provider.script = [Says("The stock is", cut=True)]
    talk = converse(rig(App("empty")).client(), "How many A1?", model=OPENAI)
    assert (talk.ending, talk.text) == ("cut", "")


def test_parallel_calls(provider, model):
    both = Says(calls=[("stock", {"sku": "A1"}), ("reorder", {"sku": "A1"})])
    report = ask(provider, model, both)
    assert report.confusion == {"stock": {"reorder": 1}}
    assert 'stock {"sku": "A1"} and reorder {"sku": "A1"}' in report.results[0].evidence[1]


def test_arguments_that_are_not_json_are_wrong_and_not_retried(provider, model, waits):
    [result] = ask(provider, model, Says(calls=[("stock", '{"sku": "A1')])).results
    assert (result.status, len(provider.requests)) == ("failed", 1)
    assert "not a JSON object" in result.evidence[1]


def test_a_429_is_retried_when_the_provider_says(provider, model, waits):
    ask(provider, model, Fails(429, {"retry-after": "7"}), RIGHT).verify()
    assert (waits, len(provider.requests)) == ([7], 2)


def test_an_empty_reply_is_not_a_choice_of_no_tool(provider, model, waits):
    report = ask(provider, model, Says(), cases=[SelectionCase(question="Hello.", expect=None)])
    assert report.results[0].status == "failed"
    assert report.confusion == {"(no tool)": {"(empty)": 1}}


def test_the_loop_sends_each_result_back_under_its_call(provider, model, rig):
    app = App("shop")

    @app.read(allow=anyone)
    def stock(sku: str) -> str:
        """Count a product."""
        return f"plenty of {sku}"

    two = Says(calls=[("stock", {"sku": "A1"}), ("stock", {"sku": 5})])
    provider.script = [two, Says("Plenty.")]
    talk = converse(rig(app).client(), "How many?", model=model)
    assert (talk.text, talk.tokens) == ("Plenty.", 200)
    assert [each.error for each in talk.results] == [None, "invalid_input"]
    sent = json.dumps(provider.requests[1])
    assert sent.index("plenty of A1") < sent.index("invalid_input")
    assert model == MODELS["gemini"] or sent.count('"c0"') == sent.count('"c1"') == 2


def test_a_provider_that_keeps_failing_is_neither_right_nor_wrong(provider, waits):
    report = ask(provider, OPENAI, Fails(503))
    [result] = report.results
    assert (result.status, result.facts["could_not_run"]) == ("skipped", True)
    assert report.scores.tool_accuracy.of == 0
    assert len(provider.requests) == 5
    assert all(0.75 <= wait / 2**at <= 1.25 for at, wait in enumerate(waits)) and len(waits) == 4
    with pytest.raises(AssertionError, match="could not run"):
        report.verify()


def test_a_provider_that_is_down_is_given_up_on(provider, waits, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{free_port()}")
    report = ask(provider, OPENAI, cases=[CASE] * 50, concurrency=1)
    assert {each.status for each in report.results} == {"skipped"}
    assert len(waits) == 5 * 4


def test_a_wait_of_an_hour_is_reported_and_not_sat_out(provider, waits):
    [result] = ask(provider, OPENAI, Fails(429, {"retry-after": "3600"})).results
    assert waits == []
    assert "a wait of 3600 s" in result.message


def test_a_wrong_key_is_tried_once_and_never_shown(provider, waits):
    refusal = Fails(401, message=f"Incorrect API key: {KEY}")
    report = ask(provider, OPENAI, refusal, cases=[CASE] * 3, concurrency=1)
    assert len(provider.requests) == 1
    assert all("Incorrect API key: [redacted]" in each.message for each in report.results)


def test_a_refusal_of_one_request_leaves_the_other_cases(provider, waits):
    report = ask(provider, OPENAI, Fails(400), RIGHT, cases=[CASE] * 2, concurrency=1)
    assert [each.status for each in report.results] == ["skipped", "passed"]


def test_no_request_starts_once_the_budget_is_spent(provider):
    report = ask(provider, OPENAI, RIGHT, cases=[CASE] * 5, concurrency=1, budget=200)
    assert [each.status for each in report.results] == ["passed"] * 2 + ["skipped"] * 3
    assert "budget of 200 tokens" in report.results[-1].message


def test_requests_run_side_by_side_up_to_the_cap(provider):
    four, waiting, most = threading.Barrier(4, timeout=20), [], []

    def when_four_wait(request):
        waiting.append(request)
        most.append(len(waiting))
        four.wait()
        waiting.pop()
        return RIGHT

    provider.script = [when_four_wait]
    select(TOOLS, [CASE] * 4, model=OPENAI, runs=3, concurrency=4).verify()
    assert (max(most), len(most)) == (4, 12)
