"""Reading and writing whole rows, as each commit does.

The SQL is plain text and the rows are tuples: SQLAlchemy's work for each value would be a
quarter of a write's time.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import sqlalchemy as sa

from toolrig.journal.databases import Database
from toolrig.journal.tables import EscapedText, escaped, unescaped

Row = TypeVar("Row", bound=tuple[Any, ...])

_AT_ONCE = 500  # a statement has room for 32,766 values


class Rows(Generic[Row]):
    def __init__(
        self, table: sa.Table, make: Callable[[Iterable[Any]], Row], database: Database
    ) -> None:
        self._table, self._make, self._database = table, make, database
        self._texts = [at for at, each in enumerate(table.c) if isinstance(each.type, EscapedText)]
        key, *others = names = [f'"{each.name}"' for each in table.c]
        self._select = f"SELECT {', '.join(names)} FROM {table.name} WHERE "
        self._upsert = (
            f"INSERT INTO {table.name} ({', '.join(names)}) {{}} ON CONFLICT ({key}) "
            f"DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in others)}"
        )

    def load(self, connection: sa.Connection, wanted: Mapping[str, Collection[str]]) -> list[Row]:
        """`wanted` has conditions, each with the digests that its `{}` is to match."""
        queries, values = [], list[object]()
        for condition, digests in wanted.items():
            if digests:
                test, its_values = self._database.one_of(digests)
                queries.append(self._select + condition.format(test))
                values += its_values
        if not queries:
            return []
        found = connection.exec_driver_sql(" UNION ALL ".join(queries), tuple(values))
        return [self._make(self._with_texts(unescaped, row)) for row in found.all()]

    def store(self, connection: sa.Connection, rows: Sequence[Row]) -> None:
        """In one statement, as each costs a wait for the GIL when the event loop is busy."""
        for start in range(0, len(rows), _AT_ONCE):
            some = [self._with_texts(escaped, row) for row in rows[start : start + _AT_ONCE]]
            source, values = self._database.values(self._table, some)
            connection.exec_driver_sql(self._upsert.format(source), tuple(values))

    def _with_texts(self, change: Callable[[Any], object], row: Iterable[Any]) -> list[Any]:
        values = list(row)
        for at in self._texts:
            values[at] = change(values[at])
        return values
