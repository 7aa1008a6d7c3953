"""The journal's SQL. Every method blocks, and is one transaction."""

import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from urllib.parse import unquote

import sqlalchemy as sa

from toolrig.contract.clock import Clock
from toolrig.journal import migrations, tables
from toolrig.journal.databases import Database, database_at
from toolrig.journal.entries import CommitInDoubt, Entry, JournalError, Operation, Page, T, scope_of
from toolrig.journal.tables import entries

_WHOLE_JOURNAL = [-0x746F6F6C726967]  # a lock number that no scope has

_LOAD = sa.union_all(
    entries.select().where(entries.c.slot.in_(sa.bindparam("slots"))),
    entries.select().where(entries.c.fingerprint.in_(sa.bindparam("fingerprints")), tables.untold),
)
_EXPIRED = (
    sa.select(entries.c.slot)
    .where(entries.c.expires_at <= sa.bindparam("now"))
    .order_by(entries.c.expires_at)
    .limit(sa.bindparam("limit"))
    .with_for_update(skip_locked=True)
)
_EXPIRE = entries.delete().where(entries.c.slot.in_(_EXPIRED))


class Store:
    """One connection, opened on first use and again after a failure. For one thread only."""

    def __init__(self, url: str, clock: Clock, *, throwaway: bool = False) -> None:
        try:
            self._url = sa.make_url(url)
        except (sa.exc.ArgumentError, ValueError):
            raise JournalError(
                "The journal's URL cannot be read. Give sqlite:///PATH or postgresql://HOST/NAME."
            ) from None
        if sa.__version__.startswith("2.0.") and self._url.database:  # 2.1 unquotes it itself
            self._url = self._url.set(database=unquote(self._url.database))
        #: The URL as it may be shown.
        self.place = self._url.set(query={}).render_as_string(hide_password=True)
        self._clock = clock
        self._throwaway = throwaway
        with self._explained():
            self._database: Database = database_at(self._url, entries)
        self._header = sa.select(self._database.now, tables.version.c.version_num)
        self._connection: sa.Connection | None = None

    def exists(self) -> bool:
        """Whether there is a journal here yet. Unlike the other methods, it does not make one."""
        with self._explained():
            return self._database.may_exist() and sa.inspect(self._database.engine).has_table(
                tables.version.name
            )

    def apply(self, steps: Sequence[Operation[T]]) -> list[T]:
        """Load what the steps need, apply their rules in order, and store what they changed."""
        wanted = {
            "slots": list({step.slot for step in steps}),
            "fingerprints": list({step.fingerprint for step in steps if step.fingerprint}),
        }
        scopes = {scope_of(step.slot) for step in steps}
        may_be_stale, stored, in_doubt = self._connection is not None, False, False
        while True:
            try:
                with self._transaction(scopes) as (connection, now):
                    page = Page(now, map(Entry._make, connection.execute(_LOAD, wanted).all()))
                    results = [step.rule(page) for step in steps]
                    if changed := [entry._asdict() for entry in page.changed.values()]:
                        connection.execute(self._database.upsert, changed)
                        stored = True
                return results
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
        """Delete up to `limit` expired entries, and say how many there were."""
        with self._transaction(()) as (connection, now):
            return connection.execute(_EXPIRE, {"now": now, "limit": limit}).rowcount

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

    @contextmanager
    def _transaction(self, scopes: Collection[int] | None) -> Iterator[tuple[sa.Connection, float]]:
        """A connection and the time. With scopes of None it only reads, and locks nothing."""
        with self._explained():
            try:
                connection = self._connection or self._open()
                with connection.begin():
                    if scopes is not None:
                        self._database.lock(connection, scopes)
                    now, format = connection.execute(self._header).one()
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
        except (sa.exc.SQLAlchemyError, OSError, JournalError) as error:
            # SQLAlchemy's own text quotes the statement's values.
            reason = str(getattr(error, "orig", error)).partition("\n")[0].rstrip(".")
            raise JournalError(f"The journal at {self.place} cannot be used: {reason}.") from error
