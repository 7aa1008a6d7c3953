"""Bring a journal to the current format. Alembic is imported only when there is work for it."""

import secrets
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path

import sqlalchemy as sa

from toolrig.journal import tables
from toolrig.journal.entries import JournalError

# Alembic keeps the running migration in module globals.
_one_at_a_time = threading.Lock()


def is_current(connection: sa.Connection) -> bool:
    """False for an older journal, or none. A newer one is refused."""
    if not sa.inspect(connection).has_table(tables.version.name):
        return False
    found: str | None = connection.scalar(sa.select(tables.version.c.version_num))
    refuse_newer(found)
    return found == str(tables.FORMAT)


def refuse_newer(found: str | None) -> None:
    if found is not None and not (found.isdecimal() and int(found) <= tables.FORMAT):
        raise JournalError(
            f"it has format {found}, from a newer toolrig; this one reads up to format "
            f"{tables.FORMAT} and has left it untouched. Upgrade toolrig"
        )


def upgrade(connection: sa.Connection, lock: Callable[[], None]) -> None:
    """Run the missing migrations in the connection's transaction, one process at a time."""
    with _one_at_a_time:
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
        lock()
        if not is_current(connection):
            command.upgrade(config, "head")


def create(connection: sa.Connection) -> None:
    """Make the current tables at once, for a journal that will never be opened again."""
    for statement in _creation(connection.dialect):
        connection.exec_driver_sql(statement)
    connection.execute(tables.version.insert(), {"version_num": str(tables.FORMAT)})
    connection.execute(tables.salt.insert(), {"salt": secrets.token_bytes(32)})


@cache
def _creation(dialect: sa.Dialect) -> list[str]:
    parts: list[sa.schema.ExecutableDDLElement] = [
        *map(sa.schema.CreateTable, tables.metadata.sorted_tables),
        *map(sa.schema.CreateIndex, tables.entries.indexes),
    ]
    return [str(part.compile(dialect=dialect)) for part in parts]
