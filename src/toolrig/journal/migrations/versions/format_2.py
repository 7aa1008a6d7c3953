"""Tenants, projects, salted digests and turns at records. A settled entry loses its call."""

import json
import secrets
from typing import Any

import sqlalchemy as sa
from alembic import op

from toolrig.contract.tenants import tenants_in_claims
from toolrig.journal.entries import FORGOTTEN, SCOPE_DIGITS, digest, salted

revision = "2"
down_revision = "1"

_ROWS_AT_ONCE = 1000


def upgrade() -> None:
    salt = secrets.token_bytes(32)
    salts = op.create_table(
        "toolrig_journal_salt", sa.Column("salt", sa.LargeBinary, primary_key=True)
    )
    op.bulk_insert(salts, [{"salt": salt}])
    op.create_table(
        "toolrig_journal_turns",
        sa.Column("record", sa.Text, primary_key=True),
        sa.Column("holder", sa.Text, nullable=False),
        sa.Column("write", sa.Text, nullable=False),
        sa.Column("alive_until", sa.Double, nullable=False),
        sa.Column("lands_until", sa.Double, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
    op.create_index("toolrig_journal_turn_expiry", "toolrig_journal_turns", ["expires_at"])

    # Into a new table, so that no old version of a row stays on the disk.
    op.rename_table("toolrig_journal", "toolrig_journal_1")
    connection, new, last = op.get_bind(), _create_entries(), ""
    some = sa.text("SELECT * FROM toolrig_journal_1 WHERE slot > :last ORDER BY slot LIMIT :most")
    while rows := connection.execute(some, {"last": last, "most": _ROWS_AT_ONCE}).all():
        connection.execute(new.insert(), [_converted(row._asdict(), salt) for row in rows])
        last = rows[-1].slot
    op.drop_table("toolrig_journal_1")

    op.create_index("toolrig_journal_expiry", "toolrig_journal", ["expires_at"])
    for name, column, condition in [
        ("untold", "fingerprint", "delivery != 'sent'"),
        ("as_sent", "as_sent", "delivery != 'sent' AND as_sent IS NOT NULL"),
        ("latest", "latest", "latest IS NOT NULL"),
    ]:
        where = sa.text(condition)
        op.create_index(
            f"toolrig_journal_{name}",
            "toolrig_journal",
            [column],
            sqlite_where=where,
            postgresql_where=where,
        )


def _create_entries() -> sa.Table:
    return op.create_table(
        "toolrig_journal",
        sa.Column("slot", sa.Text, primary_key=True),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("as_sent", sa.Text),
        sa.Column("app", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("caller", sa.Text),
        # With no default, so that a process of format 1 that is caught midway can store nothing.
        sa.Column("tenants", sa.Text, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("project", sa.Text),
        sa.Column("origin", sa.Text),
        sa.Column("latest", sa.Text),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("call", sa.Text, nullable=False),
        sa.Column("attempt", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("delivery", sa.Text, nullable=False),
        sa.Column("claimed_at", sa.Double, nullable=False),
        sa.Column("heard_at", sa.Double, nullable=False),
        sa.Column("alive_until", sa.Double, nullable=False),
        sa.Column("told_at", sa.Double),
        sa.Column("expires_at", sa.Double),
        sa.Column("outcome", sa.LargeBinary),
        sa.Column("failed", sa.Boolean, nullable=False),
        sa.Column("shape", sa.Text),
    )


def _converted(row: dict[str, Any], salt: bytes) -> dict[str, Any]:
    caller = row["caller"] and row["caller"].encode("ascii").decode("unicode_escape")
    told = (row["state"], row["delivery"]) == ("done", "sent")
    return row | {
        "slot": digest(row["app"], caller)[:SCOPE_DIGITS] + row["slot"][SCOPE_DIGITS:],
        "fingerprint": salted(salt, row["fingerprint"]),
        "tenants": json.dumps(tenants_in_claims(json.loads(row["call"]).get("claims", {}))),
        "call": FORGOTTEN if row["state"] in ("done", "free") else row["call"],
        "told_at": row["heard_at"] if told else None,
    }
