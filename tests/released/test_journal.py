"""A journal of format 1 keeps every promise that was made to the callers in it."""

import json
import re
import shutil
from pathlib import Path

import pytest
import sqlalchemy as sa
from click.testing import CliRunner

from tests.released.journal import bank
from toolrig import Caller, NotFound
from toolrig.cli.main import main
from toolrig.testing import Rig

STORED = Path(__file__).parent / "journal"
ANN, ZOE, NOBODY = *bank.CALLERS, None
ZOE_ID = bank.CALLERS[ZOE].id

ENTRIES = {
    ("other", "pay", "ann", "succeeded"): "succeeded",
    ("bank", "pay", "ann", "succeeded"): "succeeded",
    ("bank", "pay", None, "succeeded"): "succeeded",
    ("bank", "pay", "ann", "declared-error"): "refused",
    ("bank", "pay", "ann", "built-in-error"): "refused",
    ("bank", "pay", "ann", "free"): "free",
    ("bank", "pay", ZOE_ID, bank.ODD_KEY): "succeeded",
    ("bank", "pay_approved", "ann", "approved"): "succeeded",
    ("bank", "pay", "ann", "unknown-landed"): "unknown",
    ("bank", "pay", ZOE_ID, "unknown-not-landed"): "unknown",
    ("bank", "pay", None, "unknown-signed-out"): "unknown",
    ("bank", "pay_blind", "ann", "unknown-blind"): "unknown",
    ("bank", "pay_blind", None, "unknown-blind-signed-out"): "unknown",
    ("bank", "pay_blind", "ann", "settled-result"): "succeeded",
    ("bank", "pay_blind", "ann", "settled-failed"): "refused",
    ("bank", "invoice", "ann", "invoice"): "succeeded",
    ("bank", "invoice", "ann", "invoice-unknown"): "unknown",
    ("bank", "pay", "ann", "lost"): "succeeded",
    ("bank", "pay", None, "lost"): "succeeded",
    ("bank", "pay", "ann", "told"): "succeeded",
    ("bank", "pay", "ann", "duplicate"): "refused",
    ("bank", "pay", "ann", "running-landed"): "unknown",
    ("bank", "pay", None, "running-not-landed"): "unknown",
    ("bank", "pay_blind", ZOE_ID, "running-blind"): "unknown",
}


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{shutil.copy(STORED / 'format-1.sqlite3', tmp_path)}"
    url = request.getfixturevalue("postgres_url")
    import psycopg

    with psycopg.connect(url, client_encoding="utf8") as connection:
        connection.execute((STORED / "format-1.sql").read_text("utf-8"))
    return url


def rows(url, query):
    engine = sa.create_engine(
        re.sub("^postgresql", "postgresql+psycopg", url), poolclass=sa.NullPool
    )
    with engine.connect() as connection:
        return connection.exec_driver_sql(query).all()


@pytest.fixture
def ids(url):
    """Each entry's id by its key, read before toolrig opens the journal."""
    return dict(rows(url, "SELECT key, id FROM toolrig_journal"))


@pytest.fixture
def server(url, ids):
    with Rig(bank.app, services=bank.Bank(landed={10, 12, 30}), journal=url) as rig:
        yield rig


def pay(server, token, amount, key, action="pay"):
    return server.client(token=token).attempt(action, {"amount": amount}, key=key)


def journal(url, *words):
    ran = CliRunner().invoke(main, ["journal", *words, "--journal", url], catch_exceptions=False)
    assert ran.exit_code == 0, ran.output
    return ran.stdout


def test_every_entry_is_listed_and_shown(url, ids):
    secrets = rows(url, "SELECT app, secret FROM toolrig_journal_secrets")
    listed = json.loads(journal(url, "list", "--json"))
    assert {(e["app"], e["action"], e["caller"], e["key"]): e["state"] for e in listed} == ENTRIES
    assert len(listed) == len(ENTRIES)
    assert all(entry["started"].startswith("2001-09-09T") for entry in listed)

    shown = json.loads(journal(url, "show", "unknown-landed"))
    assert (shown["id"], shown["input"]) == (ids["unknown-landed"], {"amount": 10, "memo": ""})
    assert (shown["roles"], shown["scopes"]) == (["finance"], ["pay"])
    assert json.loads(journal(url, "show", "approved"))["outcome"] == {"result": "Paid 7."}
    assert rows(url, "SELECT app, secret FROM toolrig_journal_secrets") == secrets != []


def test_a_retry_is_a_replay(server):
    for token, amount, key, action, result in [
        (ANN, 1, "succeeded", "pay", "Paid 1."),
        (NOBODY, 2, "succeeded", "pay", "Paid 2."),
        (ZOE, 6, bank.ODD_KEY, "pay", "Paid 6."),
        (ANN, 7, "approved", "pay_approved", "Paid 7."),
        (ANN, 15, "settled-result", "pay_blind", "By hand."),
        (ANN, 20, "lost", "pay", "Paid 20."),
    ]:
        retry = pay(server, token, amount, key, action)
        assert (retry.value, retry.replayed) == (result, True), key
        assert pay(server, token, 99, key, action).error.error == "key_conflict", key

    held = pay(server, ANN, 3, "declared-error").error.to_json()
    assert (held["error"], held["since"]) == ("on_hold", "2001-09-01")
    missing = pay(server, ANN, 4, "built-in-error").error
    assert (type(missing), missing.message) == (NotFound, "No such payee.")
    closed = pay(server, ANN, 16, "settled-failed", "pay_blind").error
    assert (closed.error, closed.message) == ("precondition_failed", "Closed.")
    assert pay(server, ANN, 22, "duplicate").error.error == "duplicate_write"
    assert server.services.ran == server.services.asked == []


def test_input_of_every_type_is_known_again(server):
    ann = server.client(token=ANN)
    receipt = {"account": "4471", "total": "18.70", "due": "2001-10-31", "scan": "+/8A"}
    respelt = bank.INVOICE | {"tags": ["a", "b", "ü"], "note": None}
    for same in (bank.INVOICE, respelt):
        retry = ann.attempt("invoice", same, key="invoice")
        assert (retry.value, retry.replayed) == (receipt, True)
    other_secret = ann.attempt("invoice", bank.INVOICE | {"pin": "0000"}, key="invoice")
    assert other_secret.error.error == "key_conflict"

    found = ann.call("invoice", bank.INVOICE | {"account": "Ortega"}, key="invoice-unknown")
    assert found == receipt | {"account": "4480"}
    assert server.services.asked == [({"a", "b", "ü"}, "**********", bank.Speed.FAST)]
    assert server.services.ran == []


def test_a_key_belongs_to_its_app_and_caller_until_it_is_free_or_expires(url, server, ids):
    assert not pay(server, ZOE, 1, "succeeded").replayed
    assert not pay(server, ANN, 5, "free").replayed
    assert not pay(server, ANN, 40, "expired").replayed
    assert [amount for amount, _ in server.services.ran] == [1, 5, 40]
    assert server.services.ran[1] == (5, ids["free"])

    with Rig(bank.build("other"), services=bank.Bank(), journal=url) as other:
        assert pay(other, ANN, 41, "succeeded").replayed


def test_a_write_whose_caller_was_not_told_is_guarded(server):
    error = pay(server, ANN, 20, "new").error
    assert (error.error, error.key) == ("duplicate_write", "lost")
    assert error.outcome == {"result": "Paid 20."}
    error = pay(server, NOBODY, 21, "new").error
    assert (error.error, error.key, error.outcome) == ("duplicate_write", None, None)
    for token, amount, key in [
        (ANN, 13, "unknown-blind"),
        (NOBODY, 14, "unknown-blind-signed-out"),
        (ZOE, 32, "running-blind"),
    ]:
        assert pay(server, token, amount, key, "pay_blind").error.error == "outcome_unknown"
        error = pay(server, token, amount, "new", "pay_blind").error
        assert (error.error, error.key, error.outcome) == ("duplicate_write", token and key, None)
    assert server.services.ran == []

    assert pay(server, ANN, 22, "new-once-told").value == "Paid 22."
    assert len(server.services.ran) == 1


def test_a_stored_claim_keeps_a_write_from_another_tenant(url, ids):
    south = Caller("ann", claims={"tenant": "south"})
    with Rig(bank.app, services=bank.Bank(), journal=url, verify=lambda token: south) as server:
        assert not pay(server, ANN, 1, "succeeded").replayed
        assert pay(server, ANN, 13, "new", "pay_blind").ok


def test_it_loses_its_unsalted_digests_and_the_calls_of_settled_entries(url):
    before = {*rows(url, "SELECT fingerprint FROM toolrig_journal")}
    journal(url, "list")
    assert before.isdisjoint(rows(url, "SELECT fingerprint FROM toolrig_journal"))
    settled = "SELECT DISTINCT call FROM toolrig_journal WHERE state IN ('done', 'free')"
    assert rows(url, settled) == [("{}",)]


def test_a_retry_reconciles(server, ids):
    assert pay(server, ANN, 10, "unknown-landed").value == "Found 10."
    assert pay(server, NOBODY, 12, "unknown-signed-out").value == "Found 12."
    assert pay(server, ANN, 30, "running-landed").value == "Found 30."
    assert pay(server, ZOE, 11, "unknown-not-landed").value == "Paid 11."
    assert pay(server, NOBODY, 31, "running-not-landed").value == "Paid 31."
    assert server.services.ran == [(11, ids["unknown-not-landed"]), (31, ids["running-not-landed"])]


def test_reconcile_is_given_the_caller_that_was_stored(server, ids):
    assert {each.key: each.verdict for each in server.reconcile()} == {
        "unknown-landed": "happened",
        "unknown-signed-out": "happened",
        "invoice-unknown": "happened",
        "running-landed": "happened",
        "unknown-not-landed": "did_not_happen",
        "running-not-landed": "did_not_happen",
        "unknown-blind": "no_reconcile",
        "unknown-blind-signed-out": "no_reconcile",
        "running-blind": "no_reconcile",
    }
    asked = {each[0]: each[1:] for each in server.services.asked if isinstance(each[0], int)}
    ann, id = asked[10]
    assert (ann.id, {*ann.roles}, {*ann.scopes}) == ("ann", {"finance"}, {"pay"})
    assert (dict(ann.claims), id) == (
        {"tenant": "north", "groups": ["a", "b"]},
        ids["unknown-landed"],
    )
    assert (asked[11][0].id, asked[11][0].claims["tenant"]) == (ZOE_ID, "south")
    assert not asked[12][0].id


def test_an_operator_can_settle(url, server):
    settle = ["settle", "tests.released.journal.bank:app"]
    journal(url, *settle, "running-blind", "--did-not-happen")
    journal(url, *settle, "unknown-blind", "--result", '"Seen."')
    assert pay(server, ZOE, 32, "running-blind", "pay_blind").value == "Paid 32."
    assert pay(server, ANN, 13, "unknown-blind", "pay_blind").value == "Seen."
    assert [amount for amount, _ in server.services.ran] == [32]
