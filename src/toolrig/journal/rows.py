"""Reading and writing whole rows, as each commit does.

The SQL is plain text and the rows are tuples: SQLAlchemy's work for each value would be a
quarter of a write's time.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, Generic, TypeVar

import sqlalchemy as sa

from toolrig.journal.tables import EscapedText, escaped, unescaped

Row = TypeVar("Row", bound=tuple[Any, ...])

_AT_ONCE = 500  # a statement has room for 32,766 values


class Rows(Generic[Row]):
    def __init__(self, table: sa.Table, make: Callable[[Iterable[Any]], Row], marker: str) -> None:
        self._make, self._marker = make, marker
        self._texts = [at for at, each in enumerate(table.c) if isinstance(each.type, EscapedText)]
        key, *others = names = [f'"{each.name}"' for each in table.c]
        self._select = f"SELECT {', '.join(names)} FROM {table.name} WHERE "
        self._values = f"({','.join([marker] * len(names))})"
        self._upsert = (
            f"INSERT INTO {table.name} ({', '.join(names)}) VALUES {{}} ON CONFLICT ({key}) "
            f"DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in others)}"
        )

    def load(self, connection: sa.Connection, wanted: Mapping[str, Collection[str]]) -> list[Row]:
        """`wanted` has conditions, each with the values for the list that is its `{}`."""
        queries = [
            self._select + condition.format(",".join([self._marker] * len(values)))
            for condition, values in wanted.items()
            if values
        ]
        if not queries:
            return []
        found = connection.exec_driver_sql(" UNION ALL ".join(queries), (*chain(*wanted.values()),))
        return [self._make(self._with_texts(unescaped, row)) for row in found.all()]

    def store(self, connection: sa.Connection, rows: Sequence[Row]) -> None:
        """In one statement, as each costs a wait for the GIL when the event loop is busy."""
        for start in range(0, len(rows), _AT_ONCE):
            some = [self._with_texts(escaped, row) for row in rows[start : start + _AT_ONCE]]
            statement = self._upsert.format(",".join([self._values] * len(some)))
            connection.exec_driver_sql(statement, (*chain(*some),))

    def _with_texts(self, change: Callable[[Any], object], row: Iterable[Any]) -> list[Any]:
        values = list(row)
        for at in self._texts:
            values[at] = change(values[at])
        return values
