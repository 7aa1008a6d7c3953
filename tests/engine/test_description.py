"""A mistake in the file exits 2, and names the place and the nearest valid word."""

import pytest

from toolrig.testing.config import load
from toolrig.testing.results import CannotRun

IN_THE_FILE = [
    ("sandboxed", "sandboxd", ":3: sandboxd: Unknown key 'sandboxd'. Did you mean 'sandboxed'?"),
    ("deny =", "denny =", ":14: tools.add_note.denny: Unknown key 'denny'. Did you mean 'deny'?"),
    (
        '["reader"]',
        '["raeder"]',
        ":14: tools.add_note.deny: Unknown caller 'raeder'. Did you mean 'reader'?",
    ),
    (
        "{ notes = 1 }",
        "{ note = 1 }",
        ":17: tools.add_note.effects: Unknown effect 'note'. Did you mean 'notes'?",
    ),
    (
        "{ notes = 1 }",
        "{ notes = true }",
        'effects.notes: Give the number that the count moves by, or "changed"',
    ),
    (
        "{ reader = [",
        "{ readers = [",
        "tools.get_author.hides: Unknown caller 'readers'. Did you mean 'reader'?",
    ),
    ('["Zürich"]', '[""]', "hides.reader[0]: This cannot be empty."),
    (
        'tool = "list_notes"',
        'upstream = "crm", get = "/"',
        "effects.notes.upstream: Unknown upstream 'crm'. There are none.",
    ),
    (
        'path = "notes"',
        'pth = "notes"',
        ":10: effects.notes.pth: Unknown key 'pth'. Did you mean 'path'?",
    ),
    (
        'token = "reader-secret"',
        'token_env = "UNSET_TOKEN"',
        ":7: callers.reader.token_env: The variable UNSET_TOKEN is not set.",
    ),
    (
        '{ token = "reader-secret" }',
        '"reader-secret"',
        'callers.reader: This should be { token = "..." }',
    ),
    ("reader = { token", "anonymous = { token", "callers.anonymous: This caller is built in"),
    ('deny = ["reader"]', 'deny = ["writer"]', "'writer' is both allowed and denied."),
    ('deny = ["reader"]', 'deny = "reader"', "tools.add_note.deny: This should be a list"),
    ("sandboxed = true", 'sandboxed = "false"', "sandboxed: This should be true or false"),
    (
        "sandboxed = true",
        'denied = "hiden"',
        "denied: Unknown value 'hiden'. Did you mean 'hidden'?",
    ),
    (
        "sandboxed = true",
        'target = "a:b"',
        "Give one of target, command or url, not target and command.",
    ),
    ("sandboxed = true", "version = 2\nnovelty = 1", "version: This toolrig reads version 1."),
    ("sandboxed = true", "sandboxed = yes", "is not valid TOML: Invalid value (at line 3"),
    ('"request_id"', "\u201crequest_id\u201d", "There is a left double quotation mark there."),
    ("[tools.get_author]", "[tools.get.author]", 'needs quotes: [tools."get.author"].'),
    ("examples = [{}]", "deadline = 5", "move it above the first [table]."),
    ("examples = [{}]", "examples_for.writer = [{}]", "'reader' is allowed but has no example."),
    (
        "examples = [{}]",
        'failing_examples = [{ eror = "x" }]',
        "failing_examples[0].eror: Unknown key 'eror'. Did you mean 'error'?",
    ),
    (
        "[callers]",
        '[known_failures]\n"a:b" = " "\n[callers]',
        'known_failures."a:b": This cannot be empty.',
    ),
    (
        "[callers]",
        'selection = [{ question = "Add milk", expect = "add_note" }]\n'
        'known_failures."selection:add_note:chosen:2" = "Soon."\n[callers]',
        "Did you mean 'selection:add_note:chosen:1'?",
    ),
    (
        "[callers]",
        'known_failures."contract:crm:fake:x" = "Soon."\n[callers]',
        "Unknown check 'contract:crm:fake:x'.",
    ),
]
AGAINST_THE_TARGET = [
    (
        "[tools.add_note]",
        "[tools.add_notes]",
        ":12: tools.add_notes: Unknown tool 'add_notes'. Did you mean 'add_note'?",
    ),
    (
        '"list_notes"',
        '"list_note"',
        "effects.notes.tool: Unknown tool 'list_note'. Did you mean 'list_notes'?",
    ),
    (
        '"request_id"',
        '"requestId"',
        "add_note.key: Unknown argument 'requestId'. Did you mean 'request_id'?",
    ),
    (
        'path = "notes"',
        'path = "nots"',
        "effects.notes: Unknown field 'nots'. Did you mean 'notes'?",
    ),
    (', path = "notes"', "", "it is no list or number. Pick one with `path`."),
    ('"{python}"', '"no-such-program"', "Could not start no-such-program"),
    ('"server.py"', '"missing.py"', "exited with code 2"),
]


@pytest.mark.parametrize(("old", "new", "complaint"), IN_THE_FILE + AGAINST_THE_TARGET)
def test_a_mistake(notes, old, new, complaint):
    outcome = notes.edit("toolrig.toml", old, new).test()
    assert outcome.exit_code == 2
    assert complaint in outcome.output
    assert "reader-secret" not in outcome.output


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        (
            "server:build",
            "server:biuld",
            ":2: target: 'shop.server' has no 'biuld'. Did you mean 'build'?",
        ),
        ("shop.server:build", "shop.sever:build", "No module named 'shop.sever'"),
        ("fakes:order_service", "fakes:order_servise", "Did you mean 'order_service'?"),
        (
            'upstream = "orders"',
            'upstream = "order"',
            "Unknown upstream 'order'. Did you mean 'orders'?",
        ),
        ('get = "/orders"', 'get = "/order"', "effects.orders: orders GET /order answered 404"),
    ],
)
def test_a_bad_import_or_upstream(shop, old, new, complaint):
    outcome = shop.edit("toolrig.toml", old, new).test()
    assert outcome.exit_code == 2
    assert complaint in outcome.output


def test_every_mistake_is_told_at_once(notes):
    notes.edit("toolrig.toml", "deny =", "denny =").edit("toolrig.toml", "hides", "hide")
    with pytest.raises(CannotRun, match=r"(?s)2 mistakes.*denny.*hide"):
        load(notes.folder)


def test_a_missing_file(project):
    outcome = project.test()
    assert outcome.exit_code == 2
    assert "There is no" in outcome.output


def test_a_file_saved_on_windows_reads_like_a_clean_one(notes):
    file = notes.folder / "toolrig.toml"
    clean = load(file).model_dump()
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert load(file).model_dump() == clean


def test_toml_dates_are_sent_as_text(notes):
    notes.edit("toolrig.toml", '{ text = "milk" }', "{ text = 2026-01-31, at = [10:30:00] }")
    assert load(notes.folder).tools["add_note"].examples == [
        {"text": "2026-01-31", "at": ["10:30:00"]}
    ]


def test_a_token_can_come_from_the_environment(notes, monkeypatch):
    monkeypatch.setenv("READER", "reader-secret\n")
    notes.edit("toolrig.toml", 'token = "reader-secret"', 'token_env = "READER"')
    assert notes.test(only="permission:get_author:reader").exit_code == 0


def test_text_that_the_locale_cannot_pass_on(notes, monkeypatch):
    monkeypatch.setattr("os.fsencode", lambda text: text.encode("ascii"))
    outcome = notes.edit("toolrig.toml", '"none"', '"Zürich"').test()
    assert outcome.exit_code == 2 and "env.FAULT: The locale is ascii" in outcome.output


def test_secrets_in_a_commands_options_and_environment_stay_out(notes, monkeypatch):
    monkeypatch.setenv("CRM_API_KEY", "inherited-secret-value")
    notes.edit("toolrig.toml", '"server.py"', '"server.py", "--api-key", "given-secret"')
    notes.write("server.py", "import os, sys; sys.exit(f'{sys.argv} {os.getenv(\"CRM_API_KEY\")}')")
    outcome = notes.test()
    assert "'--api-key', '[redacted]'] [redacted]" in outcome.output
