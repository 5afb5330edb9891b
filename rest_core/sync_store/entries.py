"""Entry tables, and batched access to the rows of one scope."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sqlalchemy
from sqlalchemy.schema import CreateIndex, CreateTable

from rest_core.sync_store.database import Database, Row

type ColumnTypes = Mapping[str, type[bytes] | type[int]]
type Condition = sqlalchemy.ColumnElement[bool]

DEFAULT_PAGE_SIZE = 2000

_SQL_TYPES: dict[type, Any] = {bytes: sqlalchemy.LargeBinary, int: sqlalchemy.BigInteger}
_DIGEST_SUFFIX = "_sha256"


class EntryTable:
    """The definition of a table whose rows each belong to a scope.

    A row is a tuple of its key columns and then its value columns, in the order of their definition.

    Attributes:
        columns: The columns by name, for conditions such as `table.columns.run < 5`.
    """

    def __init__(self, name: str, *, keys: ColumnTypes, values: ColumnTypes, indexes: Sequence[str] = ()) -> None:
        """Define a table.

        Args:
            name: The table's name, which starts with `sync_store_`.
            keys: The columns that identify a row within its scope. They are never null, and have no size limit.
            values: The other columns, which may be null.
            indexes: Integer value columns to index. Rows in which such a column is null are not in its index.
        """
        self.name = name
        self.key_types = keys
        self.value_types = values
        self.indexed_names = indexes
        self.sql_table = sqlalchemy.Table(name, sqlalchemy.MetaData(), *self._build_columns())
        self.columns = self.sql_table.columns

    def get_digest_names(self, database: Database) -> dict[str, str]:
        """Return the name of the generated digest column that replaces each binary key column in the primary key."""
        if not database.limits_index_entry_size:
            return {}
        return {name: name + _DIGEST_SUFFIX for name, key_type in self.key_types.items() if key_type is bytes}

    def create(self, database: Database) -> None:
        """Create the table and its indexes, in the current transaction."""
        digest_names = self.get_digest_names(database)
        digest_columns = [
            sqlalchemy.Column(digest_name, sqlalchemy.LargeBinary, sqlalchemy.Computed(f'sha256("{name}")', True))
            for name, digest_name in digest_names.items()
        ]
        key_names = [digest_names.get(name, name) for name in self.key_types]
        table = sqlalchemy.Table(
            self.name,
            sqlalchemy.MetaData(),
            *self._build_columns(),
            *digest_columns,
            sqlalchemy.PrimaryKeyConstraint("scope_id", *key_names),
            sqlite_with_rowid=False,
        )
        database.execute(CreateTable(table))
        for name in self.indexed_names:
            is_set = table.columns[name].is_not(None)
            index_columns = table.columns.scope_id, table.columns[name]
            index = sqlalchemy.Index(
                f"{self.name}_{name}", *index_columns, sqlite_where=is_set, postgresql_where=is_set
            )
            database.execute(CreateIndex(index))

    def _build_columns(self) -> list[sqlalchemy.Column[Any]]:
        column_types = {"scope_id": int, **self.key_types, **self.value_types}
        return [
            sqlalchemy.Column(name, _SQL_TYPES[column_type], nullable=name in self.value_types)
            for name, column_type in column_types.items()
        ]


class Entries:
    """The rows of one scope in one table. Each write is a transaction, unless it is inside `store.transaction()`.

    In each method, `prefix` holds values of the leading key columns, and `conditions` further restrict the rows.
    """

    def __init__(self, database: Database, table: EntryTable, scope_id: int, *, table_exists: bool = True) -> None:
        self._database = database
        self._table = table
        self._scope_id = scope_id
        self._table_exists = table_exists
        self._key_names = list(table.key_types)
        self._digest_names = table.get_digest_names(database)
        self._index_names = [self._digest_names.get(name, name) for name in self._key_names]

    def get_rows(self, keys: Sequence[Row], value_names: Sequence[str] | None = None) -> list[Row]:
        """Return the rows that exist for `keys`, in any order, with only `value_names` after the key if given."""
        if not self._table_exists:
            return []
        statement = self._build_lookup(_join_names(self._get_row_names(value_names)))
        return self._database.run_batch(statement, self._get_columns(self._key_names), keys, is_query=True)

    def upsert_rows(self, rows: Sequence[Row], value_names: Sequence[str] | None = None) -> None:
        """Insert or update `rows`. Of several rows with the same key, the last is stored.

        Args:
            rows: The key and the values of each row.
            value_names: The value columns that the rows have; by default all. The other columns keep their
                values, and are null in a new row.
        """
        if not rows:
            return
        row_names = self._get_row_names(value_names)
        key_count = len(self._key_names)
        assignments = ", ".join(f'"{name}" = excluded."{name}"' for name in row_names[key_count:])
        action = f"UPDATE SET {assignments}" if assignments else "NOTHING"
        statement = (
            f"INSERT INTO {self._table.name} (scope_id, {_join_names(row_names)}) "
            f"SELECT {self._scope_id}, batch.* FROM {{batch}} WHERE true "
            f"ON CONFLICT (scope_id, {_join_names(self._index_names)}) DO {action}"
        )
        if self._digest_names:  # PostgreSQL rejects a statement that updates a row twice.
            rows = list({row[:key_count]: row for row in rows}.values())
        self._database.write_batch(statement, self._get_columns(row_names), rows)

    def delete_rows(self, keys: Sequence[Row]) -> None:
        """Delete the rows that exist for `keys`."""
        if not keys:
            return
        if self._digest_names:
            condition = f"ctid = ANY(ARRAY({self._build_lookup('ctid')}))"
        else:
            key_names = f"scope_id, {_join_names(self._key_names)}"
            condition = f"({key_names}) IN ({self._build_lookup(key_names)})"
        statement = f"DELETE FROM {self._table.name} WHERE {condition}"
        self._database.write_batch(statement, self._get_columns(self._key_names), keys)

    def scan_pages(
        self, *conditions: Condition, prefix: Row = (), page_size: int = DEFAULT_PAGE_SIZE
    ) -> Iterator[list[Row]]:
        """Yield the matching rows in pages. The caller may write between pages.

        Rows with the same leading key columns are adjacent. Their order otherwise depends on the database.
        """
        if not self._table_exists:
            return
        order_names = self._index_names[len(prefix) :]
        order_columns: list[sqlalchemy.ColumnClause[Any]] = [sqlalchemy.column(name) for name in order_names]
        first_query = (
            sqlalchemy.select(*self._get_columns(self._get_row_names(None)))
            .where(*self._build_filter(prefix), *conditions)
            .order_by(*order_columns)
            .limit(page_size)
        )
        query = first_query
        while rows := self._database.fetch_rows(query):
            yield rows
            if len(rows) < page_size or not order_columns:
                return
            last_key = self._bind_key(rows[-1])[len(prefix) :]
            query = first_query.where(sqlalchemy.tuple_(*order_columns) > sqlalchemy.tuple_(*last_key))

    def count_rows(self, *conditions: Condition, prefix: Row = ()) -> int:
        """Return the number of matching rows."""
        if not self._table_exists:
            return 0
        query = sqlalchemy.select(sqlalchemy.func.count()).where(*self._build_filter(prefix), *conditions)
        [(row_count,)] = self._database.fetch_rows(query)
        return int(row_count)

    def update_where(self, values: Mapping[str, Any], *conditions: Condition, prefix: Row = ()) -> int:
        """Set `values` in the matching rows, and return the number of those rows."""
        statement = self._table.sql_table.update().where(*self._build_filter(prefix), *conditions).values(values)
        with self._database.transaction():
            return self._database.execute(statement)

    def delete_where(self, *conditions: Condition, prefix: Row = ()) -> int:
        """Delete the matching rows, and return their number."""
        statement = self._table.sql_table.delete().where(*self._build_filter(prefix), *conditions)
        with self._database.transaction():
            return self._database.execute(statement)

    def _get_row_names(self, value_names: Sequence[str] | None) -> list[str]:
        if value_names is None:
            return [*self._key_names, *self._table.value_types]
        return [*self._key_names, *value_names]

    def _get_columns(self, names: Sequence[str]) -> list[sqlalchemy.Column[Any]]:
        return [self._table.columns[name] for name in names]

    def _build_lookup(self, selected_names: str) -> str:
        """Return a query that does one index lookup for each key in the batch, whatever the table's statistics are."""
        comparisons = [f"scope_id = {self._scope_id}"]
        for number, name in enumerate(self._key_names, start=1):
            if name in self._digest_names:
                comparisons.append(f'"{self._digest_names[name]}" = sha256(column{number})')
            else:
                comparisons.append(f'"{name}" = column{number}')
        source = f"{self._table.name} WHERE {' AND '.join(comparisons)}"

        if not self._digest_names:
            return f"SELECT {selected_names} FROM {{batch}} CROSS JOIN {source}"
        lookup = f"SELECT {selected_names} FROM {source} LIMIT 1"
        return f"SELECT entry.* FROM {{batch}} CROSS JOIN LATERAL ({lookup}) AS entry"

    def _bind_key(self, key: Row) -> list[sqlalchemy.ColumnElement[Any]]:
        """Return the primary key expression for each of the leading key values in `key`."""
        expressions: list[sqlalchemy.ColumnElement[Any]] = []
        for name, value in zip(self._key_names, key, strict=False):
            parameter = sqlalchemy.literal(value, self._table.columns[name].type)
            expressions.append(sqlalchemy.func.sha256(parameter) if name in self._digest_names else parameter)
        return expressions

    def _build_filter(self, prefix: Row) -> list[Condition]:
        conditions = [self._table.columns.scope_id == self._scope_id]
        for name, value in zip(self._index_names, self._bind_key(prefix), strict=False):
            conditions.append(sqlalchemy.column(name) == value)
        return conditions


def _join_names(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)
