"""All that differs between SQLite and PostgreSQL: connecting, locking and the clock."""

import logging
import os
import sqlite3
import tempfile
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing, suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote

import sqlalchemy as sa
from pydantic_core import to_json

from toolrig.common.environment import THROWAWAY
from toolrig.journal.entries import JournalError
from toolrig.journal.location import with_hosts_in_query

#: Seconds to wait for a connection or a lock.
PATIENCE = 5

logger = logging.getLogger("toolrig.journal")

#: SQL for the driver, and its values.
Fragment = tuple[str, Iterable[object]]


class Database(Protocol):
    engine: sa.Engine
    now: sa.ColumnElement[float]

    def one_of(self, texts: Collection[str]) -> Fragment:
        """What follows a column's name, for it to be one of these."""

    def values(self, table: sa.Table, rows: Sequence[Sequence[object]]) -> Fragment:
        """These rows, to insert."""

    def may_exist(self) -> bool:
        """False where connecting would create the database."""

    def configure(self, connection: sa.Connection) -> None:
        """Make lasting settings, once the journal is known not to be a newer one."""

    def lock(self, connection: sa.Connection, scopes: Collection[int]) -> None:
        """Begin a transaction that no other with any of these scopes overlaps."""

    def is_detached(self, connection: sa.Connection) -> bool:
        """Whether the connection leads to a journal that nobody could open now. If there is none
        in its place, this puts a copy there."""


def database_at(url: str) -> Database:
    """`url` is as `journal_url` gives it."""
    if url == THROWAWAY:
        return _in_memory()
    if url.startswith("sqlite:///"):
        return SQLite(Path(unquote(url.removeprefix("sqlite:///"))))
    try:
        server = sa.make_url(with_hosts_in_query(url))
    except (sa.exc.ArgumentError, ValueError):
        raise JournalError("its host or port cannot be read") from None
    if sa.__version__.startswith("2.0.") and server.database:  # 2.1 unquotes it itself
        server = server.set(database=unquote(server.database))
    return PostgreSQL(server)


@cache
def _in_memory() -> Database:
    """Each connection is a new database. They share an engine for its compiled statements."""
    return SQLite(None)


class SQLite:
    now: sa.ColumnElement[float] = sa.func.clock()

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self.engine = sa.create_engine(
            "sqlite://", creator=self._connect, poolclass=sa.NullPool, hide_parameters=True
        )

    def one_of(self, texts: Collection[str]) -> Fragment:
        return f"IN ({','.join('?' * len(texts))})", texts

    def values(self, table: sa.Table, rows: Sequence[Sequence[object]]) -> Fragment:
        row = f"({','.join('?' * len(table.c))})"
        return f"VALUES {','.join([row] * len(rows))}", chain(*rows)

    def may_exist(self) -> bool:
        return self._path is not None and self._path.exists()

    def configure(self, connection: sa.Connection) -> None:
        connection.info["file"] = self._file()
        # Processes that start together collide here, and SQLite does not wait for this lock.
        give_up = time.monotonic() + PATIENCE
        while True:
            try:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL").close()
                return
            except sa.exc.OperationalError as error:
                if "locked" not in str(error.orig) or time.monotonic() > give_up:
                    raise
                time.sleep(0.01)

    def lock(self, connection: sa.Connection, scopes: Collection[int]) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def is_detached(self, connection: sa.Connection) -> bool:
        if self._path is None or (found := self._file()) == connection.info["file"]:
            return False
        if found is None:
            source = connection.connection.driver_connection
            assert source is not None
            _restore(source, self._path)
        what = "deleted. It is put back" if found is None else "replaced. The new one is used"
        logger.error("The journal at %s was %s.", self._path, what)
        return True

    def _file(self) -> tuple[int, int] | None:
        with suppress(FileNotFoundError):
            if self._path:
                status = self._path.stat()
                return status.st_dev, status.st_ino
        return None

    def _connect(self) -> sqlite3.Connection:
        if self._path:
            _create_private(self._path)
        connection = sqlite3.connect(
            self._path or ":memory:", timeout=PATIENCE, isolation_level=None
        )
        try:
            connection.executescript(
                "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON"
            )
        except sqlite3.Error:
            connection.close()
            raise
        connection.create_function("clock", 0, time.time)  # SQLite's own stops at milliseconds
        return connection


def _restore(source: sqlite3.Connection, path: Path) -> None:
    """From a deleted file that is still open. An empty journal would let every key run again."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        _create_private(copy := Path(folder, path.name))
        with closing(sqlite3.connect(copy)) as target:
            source.backup(target)
        with source:
            source.execute("BEGIN IMMEDIATE")  # other processes that have it open do this too
            if not path.exists():
                for side in ("-wal", "-shm"):
                    Path(os.fspath(path) + side).unlink(missing_ok=True)
                copy.replace(path)


def _create_private(path: Path) -> None:
    """SQLite gives its side files the mode of the main one."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):  # never open an existing one: closing it would drop its locks
        path.touch(mode=0o600, exist_ok=False)
    if path.is_file() and path.stat().st_size == 0:
        path.chmod(0o600)


class PostgreSQL:
    now: sa.ColumnElement[float] = sa.literal_column("date_part('epoch', clock_timestamp())")

    # Set for each transaction, which also works through a pooler. The idle limit frees the
    # locks of a replica that has frozen.
    _SETTINGS = sa.text(
        "SELECT set_config('synchronous_commit', 'on', true),"
        f" set_config('lock_timeout', '{PATIENCE}s', true),"
        f" set_config('idle_in_transaction_session_timeout', '{PATIENCE}s', true)"
    )
    _LOCK = sa.text("SELECT pg_advisory_xact_lock(s) FROM unnest(CAST(:scopes AS bigint[])) s")

    def __init__(self, url: sa.URL) -> None:
        defaults = {
            "connect_timeout": str(PATIENCE),
            "keepalives_idle": str(PATIENCE),
            "keepalives_interval": "1",
            "tcp_user_timeout": str(PATIENCE * 2000),
            "target_session_attrs": "read-write",  # of several hosts, not a standby
        }
        url = url.set(drivername="postgresql+psycopg", query={**defaults, **url.query})
        try:
            self.engine = sa.create_engine(
                url,
                isolation_level="READ COMMITTED",
                poolclass=sa.NullPool,
                hide_parameters=True,
                # A pooler may give each transaction another connection, with other statements.
                connect_args={"prepare_threshold": None},
            )
        except ImportError as error:
            raise JournalError("PostgreSQL needs: pip install 'toolrig[postgres]'") from error

    def one_of(self, texts: Collection[str]) -> Fragment:
        return "= ANY(CAST(%s AS text[]))", [f"{{{','.join(texts)}}}"]  # digests need no quotes

    def values(self, table: sa.Table, rows: Sequence[Sequence[object]]) -> Fragment:
        """As one text: psycopg is slow to read SQL with many values, and to convert arrays."""
        names = [str(column.name) for column in table.c]
        records = [dict(zip(names, row, strict=True)) for row in rows]
        for record in records:
            if isinstance(binary := record.get("outcome"), bytes):
                record["outcome"] = f"\\x{binary.hex()}"
        text = to_json(records, inf_nan_mode="strings").decode()
        return f"SELECT * FROM json_populate_recordset(NULL::{table.name}, %s::json)", [text]

    def may_exist(self) -> bool:
        return True

    def configure(self, connection: sa.Connection) -> None:
        pass

    def lock(self, connection: sa.Connection, scopes: Collection[int]) -> None:
        connection.execute(self._SETTINGS)
        connection.execute(self._LOCK, {"scopes": sorted(scopes)})  # one order, so no deadlock

    def is_detached(self, connection: sa.Connection) -> bool:
        return False
