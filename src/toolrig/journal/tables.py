"""The journal's tables, as the latest migration leaves them."""

import sqlalchemy as sa

#: The journal's format: the number of the latest migration.
FORMAT = 2


def escaped(text: str | None) -> str | None:
    return text and text.encode("unicode_escape").decode("ascii")


def unescaped(text: str | None) -> str | None:
    return text and text.encode("ascii").decode("unicode_escape")


class EscapedText(sa.TypeDecorator[str]):
    """Any text at all. Databases refuse NUL and lone surrogates, which a key may hold."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return escaped(value)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return unescaped(value)


metadata = sa.MetaData()

# The columns are in the order of Entry's fields.
entries = sa.Table(
    "toolrig_journal",
    metadata,
    sa.Column("slot", sa.Text, primary_key=True),
    sa.Column("fingerprint", sa.Text, nullable=False),
    sa.Column("as_sent", sa.Text),
    sa.Column("app", sa.Text, nullable=False),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("caller", EscapedText),
    sa.Column("tenants", sa.Text, nullable=False),
    sa.Column("key", EscapedText, nullable=False),
    sa.Column("project", EscapedText),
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

_untold = entries.c.delivery != sa.literal_column("'sent'")
for _name, _column, _where in [
    ("untold", entries.c.fingerprint, _untold),
    ("as_sent", entries.c.as_sent, _untold & entries.c.as_sent.is_not(None)),
    ("latest", entries.c.latest, entries.c.latest.is_not(None)),
]:
    sa.Index(f"toolrig_journal_{_name}", _column, sqlite_where=_where, postgresql_where=_where)
sa.Index("toolrig_journal_expiry", entries.c.expires_at)

# The columns are in the order of Hold's fields.
turns = sa.Table(
    "toolrig_journal_turns",
    metadata,
    sa.Column("record", sa.Text, primary_key=True),
    sa.Column("holder", sa.Text, nullable=False),
    sa.Column("write", sa.Text, nullable=False),
    sa.Column("alive_until", sa.Double, nullable=False),
    sa.Column("lands_until", sa.Double, nullable=False),
    sa.Column("expires_at", sa.Double, nullable=False),
)
sa.Index("toolrig_journal_turn_expiry", turns.c.expires_at)

# One row.
salt = sa.Table(
    "toolrig_journal_salt", metadata, sa.Column("salt", sa.LargeBinary, primary_key=True)
)

secrets = sa.Table(
    "toolrig_journal_secrets",
    metadata,
    sa.Column("app", sa.Text, primary_key=True),
    sa.Column("secret", sa.LargeBinary, nullable=False),
)

# Alembic's version table, under our own name so that the database can hold other schemas.
version = sa.Table(
    "toolrig_journal_version", metadata, sa.Column("version_num", sa.String(32), primary_key=True)
)
