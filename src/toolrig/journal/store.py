"""The journal's SQL. Every method blocks, and is one transaction."""

import secrets
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import sqlalchemy as sa

from toolrig.common.environment import THROWAWAY
from toolrig.contract.clock import Clock
from toolrig.journal import migrations, tables
from toolrig.journal.databases import Database, database_at
from toolrig.journal.entries import (
    CommitInDoubt,
    Entry,
    Hold,
    JournalError,
    Operation,
    Page,
    T,
    salted,
    scope_of,
)
from toolrig.journal.location import journal_url, shown
from toolrig.journal.rows import Rows
from toolrig.journal.tables import entries, turns

_WHOLE_JOURNAL = [-0x746F6F6C726967]  # a lock number that no scope has


def _expiry(table: sa.Table, key: sa.Column[str]) -> sa.Delete:
    expired = (
        sa.select(key)
        .where(table.c.expires_at <= sa.bindparam("now"))
        .order_by(table.c.expires_at)
        .limit(sa.bindparam("limit"))
        .with_for_update(skip_locked=True)
    )
    return table.delete().where(key.in_(expired))


_EXPIRIES = _expiry(entries, entries.c.slot), _expiry(turns, turns.c.record)


class Store:
    """One connection, opened on first use and again after a failure. For one thread only."""

    def __init__(self, url: str | None, clock: Clock) -> None:
        url = journal_url(url)
        #: The URL as it may be shown.
        self.place = shown(url)
        self._clock = clock
        self._throwaway = url == THROWAWAY
        with self._explained():
            self._database: Database = database_at(url)
        salt = sa.select(tables.salt.c.salt).scalar_subquery()
        self._header = sa.select(self._database.now, tables.version.c.version_num, salt)
        self._entries = Rows(entries, Entry._make, self._database)
        self._turns = Rows(turns, Hold._make, self._database)
        self._connection: sa.Connection | None = None
        self._salt = b""

    def exists(self) -> bool:
        """Whether there is a journal here yet. Unlike the other methods, it does not make one."""
        with self._explained():
            return self._database.may_exist() and sa.inspect(self._database.engine).has_table(
                tables.version.name
            )

    def apply(self, steps: Sequence[Operation[T]]) -> list[T]:
        """Load what the steps need, apply their rules in order, and store what they changed."""
        scopes = {scope_of(name) for step in steps for name in (*step.slots, *step.records)}
        may_be_stale, stored, in_doubt = self._connection is not None, False, False
        while True:
            try:
                with self._transaction(scopes) as (connection, now):
                    page = self._load(connection, now, steps)
                    results = [step.rule(page) for step in steps]
                    stored |= self._store(connection, page)
                # Asked after the commit, so that no step is told of one that went nowhere.
                in_doubt |= stored
                with self._explained():
                    if not self._database.is_detached(connection):
                        return results
                self.close()
            except JournalError as error:
                broken = getattr(error.__cause__, "connection_invalidated", False)
                in_doubt |= stored and broken
                if broken and may_be_stale:  # the database has restarted, and may be back
                    may_be_stale = False
                elif in_doubt:
                    raise CommitInDoubt(str(error)) from error
                else:
                    raise

    def search(
        self,
        *,
        app: str | None = None,
        action: str | None = None,
        name: str | None = None,
        unsettled: bool = False,
        limit: int | None = None,
    ) -> tuple[float, list[Entry]]:
        """The time, and matching entries, newest first. `name` is an entry's id or key."""
        query = entries.select().order_by(entries.c.claimed_at.desc()).limit(limit)
        if app is not None:
            query = query.where(entries.c.app == app)
        if action is not None:
            query = query.where(entries.c.action == action)
        if name is not None:
            escaped_id = sa.type_coerce(entries.c.id, tables.EscapedText)
            query = query.where((escaped_id == name) | (entries.c.key == name))
        with self._transaction(None) as (connection, now):
            lasting = entries.c.expires_at.is_(None)
            query = query.where(lasting if unsettled else lasting | (entries.c.expires_at > now))
            return now, [Entry._make(row) for row in connection.execute(query)]

    def expire(self, limit: int) -> int:
        """Delete up to `limit` expired rows of each table, and say how many there were."""
        with self._transaction(()) as (connection, now):
            wanted = {"now": now, "limit": limit}
            return max(connection.execute(each, wanted).rowcount for each in _EXPIRIES)

    def secret(self, app: str) -> bytes:
        """Random bytes that every process of this app shares."""
        query = sa.select(tables.secrets.c.secret).where(tables.secrets.c.app == app)
        with self._transaction(_WHOLE_JOURNAL) as (connection, _):
            secret: bytes | None = connection.scalar(query)
            if secret is None:
                secret = secrets.token_bytes(32)
                connection.execute(tables.secrets.insert(), {"app": app, "secret": secret})
            return secret

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def _load(self, connection: sa.Connection, now: float, steps: Sequence[Operation[T]]) -> Page:
        salt = partial(salted, self._salt)
        inputs = [*map(salt, {each for step in steps for each in step.inputs})]
        # Each condition is that of an index.
        wanted = {
            "slot {}": {slot for step in steps for slot in step.slots},
            "fingerprint {} AND delivery != 'sent'": inputs,
            "as_sent {} AND delivery != 'sent'": inputs,
            "latest {}": [*map(salt, {each for step in steps for each in step.callers})],
        }
        records = {"record {}": {record for step in steps for record in step.records}}
        held = self._turns.load(connection, records)
        return Page(now, self._entries.load(connection, wanted), held, self._salt)

    def _store(self, connection: sa.Connection, page: Page) -> bool:
        self._entries.store(connection, [*page.changed.values()])
        self._turns.store(connection, [*page.changed_turns.values()])
        return bool(page.changed or page.changed_turns)

    @contextmanager
    def _transaction(self, scopes: Collection[int] | None) -> Iterator[tuple[sa.Connection, float]]:
        """A connection and the time. With scopes of None it only reads, and locks nothing."""
        with self._explained():
            try:
                connection = self._connection or self._open()
                with connection.begin():
                    if scopes is not None:
                        self._database.lock(connection, scopes)
                    now, format, self._salt = connection.execute(self._header).one()
                    migrations.refuse_newer(format)  # another replica may have been upgraded
                    yield connection, now + self._clock.offset
            except (sa.exc.SQLAlchemyError, OSError, JournalError):
                if not self._throwaway:
                    self.close()
                raise

    def _open(self) -> sa.Connection:
        connection = self._connection = self._database.engine.connect()
        if self._throwaway:
            migrations.create(connection)
        else:
            current = migrations.is_current(connection)
            self._database.configure(connection)
            if not current:
                lock = partial(self._database.lock, connection, _WHOLE_JOURNAL)
                migrations.upgrade(connection, lock)
        connection.commit()
        return connection

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.SQLAlchemyError, sqlite3.Error, OSError, JournalError) as error:
            # SQLAlchemy's own text quotes the statement's values.
            reason = str(getattr(error, "orig", error)).partition("\n")[0].rstrip(".")
            raise JournalError(f"The journal at {self.place} cannot be used: {reason}.") from error
