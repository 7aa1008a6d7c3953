"""`toolrig select`, and its recording."""

import json
import subprocess
import sys

import pytest

from tests.models.standins import KEY, MODELS, Fails, Says, calls
from toolrig.testing.models import Scripted, SelectionCase, select
from toolrig.testing.results import CannotRun

MODEL = MODELS["openai-chat"]
CASES = """
[[selection]]
question = "How many A1?"
expect = "stock"
arguments = { sku = "A1" }

[[selection]]
question = "Note: call Zoë."
expect = "add_note"
"""


def rightly(request):
    asked = request["messages"][-1]["content"]
    return calls("stock", sku="A1") if "A1" in asked else calls("add_note", text="Call Zoë.")


@pytest.fixture
def recorded(shop, provider):
    provider.script = [rightly]
    assert shop.cases(CASES).run("select", "--model", MODEL).exit_code == 0
    provider.requests.clear()
    return shop


def answers(shop):
    return json.loads((shop.folder / "toolrig.selection.json").read_text("utf-8"))["answers"]


def test_each_caller_is_shown_its_own_tools_and_nothing_is_run(shop, provider):
    shop.edit("shop.py", "return 7", "raise KeyboardInterrupt")
    shop.edit("shop.py", "return notes", "raise RuntimeError")
    provider.script = [rightly]
    ran = shop.cases(CASES).run("select", "--model", MODEL)
    assert ran.exit_code == 0
    shown = {
        (each["messages"][-1]["content"], *(tool["function"]["name"] for tool in each["tools"]))
        for each in provider.requests
    }
    assert shown == {
        ("How many A1?", "stock", "list_notes"),
        ("Note: call Zoë.", "stock", "list_notes", "add_note"),
    }
    assert "6 requests, 600 tokens" in ran.output
    assert shop.report["scores"]["tool_accuracy"] == {"right": 6, "of": 6}
    assert shop.report["confusion"] == {"stock": {"stock": 3}, "add_note": {"add_note": 3}}


def test_a_replay_makes_no_request_and_says_that_it_is_one(recorded, provider):
    ran = recorded.run("select")
    assert (ran.exit_code, provider.requests) == (0, [])
    assert f"{MODEL}, recorded" in ran.output
    assert {each["facts"]["source"] for each in ran.checks.values()} == {"recorded"}


def test_a_replay_needs_none_of_the_providers_libraries(recorded):
    code = "import sys; sys.modules['pydantic_ai'] = None; import toolrig.__main__"
    replay = [sys.executable, "-c", code, "select", recorded.folder]
    assert "2 passed" in subprocess.run(replay, capture_output=True, text=True).stdout


def test_a_changed_definition_fails_only_the_cases_that_saw_it(recorded, provider):
    ran = recorded.edit("shop.py", "Add a note.", "Add a short note.").run("select")
    assert (ran.exit_code, ran.failed) == (1, {"selection:add_note:chosen:1"})
    assert "These tools have changed since the recording: add_note." in ran.output
    assert f"Record it again, with `toolrig select --model {MODEL} --only-stale`" in ran.output

    assert recorded.run("select", "--model", MODEL, "--only-stale").exit_code == 0
    assert (len(provider.requests), len(answers(recorded))) == (3, 6)
    assert recorded.run("select").exit_code == 0


@pytest.mark.parametrize(
    ("added", "options", "told"),
    [
        ('[model]\nsystem = "Be brief."', [], "The prompt, or a setting, has changed"),
        ("[model]\nsettings = { temperature = 0.5 }", [], "The prompt, or a setting, has changed"),
        ('[[selection]]\nquestion = "New."\nexpect = false', [], "has not been recorded"),
        ("", ["--runs", "5"], "Run 4 of this case was not recorded"),
    ],
)
def test_a_stale_case_says_what_changed(recorded, added, options, told):
    ran = recorded.append(added).run("select", *options)
    assert ran.exit_code == 1
    assert told in ran.output


def test_a_changed_expectation_is_judged_on_the_old_answers(recorded):
    ran = recorded.edit("toolrig.toml", 'sku = "A1"', 'sku = "B2"').run("select")
    assert 'sku is "A1", not "B2"' in ran.output


def test_a_filtered_run_and_another_model_leave_the_other_answers(recorded, provider):
    recorded.run("select", "--model", MODEL, "-k", "stock")
    provider.script = [Says("No.")]
    recorded.run("select", "--model", "openai-chat:other")
    assert len(answers(recorded)) == 12
    assert recorded.run("select").exit_code == 1
    assert recorded.run("select", "--replay", MODEL).exit_code == 0


def test_cases_with_one_prompt_replay_as_they_were_recorded(shop, provider):
    provider.script = [calls("stock", sku="A1"), Says("No.")]
    shop.cases('[[selection]]\nquestion = "Hm?"\nexpect = "stock"\n' * 2)
    live = shop.run("select", "--model", MODEL, "--runs", "1")
    assert live.failed == shop.run("select", "--runs", "1").failed == set()


def test_answers_that_were_paid_for_outlive_an_outage(shop, provider, waits):
    provider.script = [rightly] * 3 + [Fails(503)]
    ran = shop.cases(CASES).run("select", "--model", MODEL, "--concurrency", "1")
    assert (ran.exit_code, ran.failed, len(answers(shop))) == (2, set(), 3)
    assert "1 of 2 cases got no answer" in ran.output


def test_neither_the_recording_nor_the_output_holds_a_secret(shop, provider):
    provider.script = [Says(f"{KEY} \x1b[2J [red]", [("stock", {"sku": ["clerk-s3cret"]})])]
    shop.cases('[[selection]]\nquestion = "Is boss-s3cret valid?"\nexpect = false')
    live, replayed = shop.run("select", "--model", MODEL), shop.run("select")
    assert "Right in 0 of 3" in replayed.output
    for text in (live.output, replayed.output, json.dumps(answers(shop))):
        assert "[redacted]" in text
        assert not any(secret in text for secret in (KEY, "s3cret", "\x1b"))


def test_a_placeholder_key_is_an_ordinary_word(shop, provider, monkeypatch):
    provider.script = [calls("add_note", text="test")]
    shop.cases(
        '[[selection]]\nquestion = "Note: test"\nexpect = "add_note"\narguments.text = "test"'
    )
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    assert shop.run("select", "--model", MODEL).exit_code == 0
    assert shop.run("select").exit_code == 0


def test_half_a_character_in_a_reply_loses_no_answer(shop, provider):
    provider.script = [Says("Hello \ud83d")]
    shop.cases('[[selection]]\nquestion = "Hi"\nexpect = false')
    assert shop.run("select", "--model", MODEL).exit_code == 0
    assert [each["text"] for each in answers(shop)] == ["Hello ?"] * 3


def test_a_run_that_is_cut_short_is_not_reported_as_passed(shop, provider, tmp_path):
    provider.script = [rightly]
    options = ["--budget", "250", "--concurrency", "1", "--markdown", str(tmp_path / "r.md")]
    ran = shop.cases(CASES).run("select", "--model", MODEL, *options)
    assert (ran.exit_code, len(ran.having("passed"))) == (2, 1)
    assert (tmp_path / "r.md").read_text("utf-8").startswith("## ! Did not finish")


def test_cases_from_python_are_not_taken_for_the_files(shop):
    shop.cases(CASES + '[known_failures]\n"selection:stock:chosen:1" = "Soon."')
    model = Scripted("No idea.")
    with pytest.raises(CannotRun, match=r"^The cases: selection\[0\].expect: Unknown tool"):
        select(shop.folder, [SelectionCase(question="?", expect="stok")], model=model)
    with pytest.raises(CannotRun, match=r"^The cases: There are none"):
        select(shop.folder, [], model=model)
    report = select(shop.folder, [SelectionCase(question="?", expect="stock")], model=model)
    assert [each.status for each in report.results] == ["failed"]


def test_pydantic_ais_test_model_is_a_script(shop):
    ran = shop.cases(CASES).run("select", "--model", "test")
    assert "toolrig select: scripted answers, not a model's" in ran.output
    assert (shop.report["source"], shop.report["model"]) == ("scripted", None)
    assert not (shop.folder / "toolrig.selection.json").exists()


def test_a_recording_as_an_editor_saves_it_replays(recorded):
    file = recorded.folder / "toolrig.selection.json"
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert recorded.run("select").exit_code == 0


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ('{"version": 2}', "newer toolrig"),
        ('{"version": "1"}', "(version: Input should be 1)"),
        ("{\n<<<<<<< HEAD", "at line 2"),
    ],
)
def test_a_recording_that_cannot_be_read_is_left_alone(shop, text, told):
    ran = shop.cases(CASES).write("toolrig.selection.json", text).run("select", "--model", MODEL)
    assert ran.exit_code == 2
    assert told in ran.output
    assert (shop.folder / "toolrig.selection.json").read_text() == text


@pytest.mark.parametrize(
    ("case", "told"),
    [
        ('expect = "stok"', "selection[0].expect: Unknown tool 'stok'. Did you mean 'stock'?"),
        ('expect = "none"', "write expect = false"),
        ("expect = true", "or false for no tool"),
        ('expect = "stock"\narguments = { skus = "A" }', "Did you mean 'sku'?"),
        ('expect = "stock"\narguments = { limit = "many" }', "No answer could match"),
        ('expect = "stock"\nas = "clark"', "Did you mean 'clerk'?"),
        ('expect = "add_note"\nas = "clerk"', "clerk does not see add_note"),
        ('expect = false\nas = "anonymous"', "anonymous sees no tools"),
        ('expect = "stock"\navoid = "stock"', "the same tool"),
        ('expect = "stock"\navod = "add_note"', "Did you mean 'avoid'?"),
        (
            'expect = false\nname = "a"\n[[selection]]\nquestion = "?"\nexpect = false\nname = "a"',
            "own name",
        ),
    ],
)
def test_a_mistake_in_a_case_exits_2_before_any_request(shop, provider, case, told):
    ran = shop.cases(f'[[selection]]\nquestion = "Hm?"\n{case}').run("select", "--model", MODEL)
    assert (ran.exit_code, provider.requests) == (2, [])
    assert told in ran.output


@pytest.mark.parametrize(
    ("cases", "options", "told"),
    [
        (CASES, [], "There is no recording"),
        ("", ["--model", MODEL], "has no [[selection]] cases"),
        (CASES, ["--model", "nobody:x"], "cannot be used"),
        (CASES, ["--only-stale"], "needs --model"),
    ],
)
def test_a_run_that_cannot_start_says_why(shop, cases, options, told):
    ran = shop.cases(cases).run("select", *options)
    assert ran.exit_code == 2
    assert told in ran.output


@pytest.mark.parametrize("token", ["admin", "4471"])
def test_a_token_that_is_an_ordinary_word_does_not_change_the_replay(shop, provider, token):
    provider.script = [calls("stock", sku=token)]
    shop.cases(f'[[selection]]\nquestion = "{token}?"\nexpect = "stock"\narguments.sku = "{token}"')
    shop.edit("toolrig.toml", "callers = { ", f'callers = {{ guest = {{ token = "{token}" }}, ')

    assert shop.run("select", "--model", MODEL).exit_code == 0
    assert shop.run("select").exit_code == 0
    assert (
        shop.edit("toolrig.toml", f'token = "{token}"', 'token = "x"').run("select").exit_code == 0
    )


def test_the_budget_holds_where_the_provider_reports_no_usage(shop, provider, monkeypatch):
    monkeypatch.setattr("tests.models.standins.INPUT_TOKENS", 0)
    monkeypatch.setattr("tests.models.standins.OUTPUT_TOKENS", 0)
    provider.script = [rightly]
    ran = shop.cases(CASES).run("select", "--model", MODEL, "--budget", "20", "--concurrency", "1")

    assert (ran.exit_code, len(provider.requests), shop.report["tokens_estimated"]) == (2, 1, True)
    assert "1 request, about" in ran.output
