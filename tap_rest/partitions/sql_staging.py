"""Stages the records of streams in SQLite tables, which the SQL in `for_each` can query."""

import re
import tempfile
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any
lazy import sqlite3

from rest_core.errors import RestError
from rest_core.helpers.json import Record
from rest_core.templates.context import TemplateContext
from tap_rest.config.dependencies import iter_sql_table_names
lazy from rest_core.sql import MissingTableError, execute_query, to_sqlite_value
lazy from tap_rest.partitions.sql_collation import COLLATION_NAME, NumericTextCollation
lazy from tap_rest.partitions.sql_validation import validate_numeric_comparisons


class SqlStagingDatabase:
    """A temporary SQLite file with one table for each staged stream.

    The file is created on the first insert, and keeps memory use constant.
    Objects and arrays are stored as JSON text. A column of strings has TEXT
    affinity and `NumericTextCollation`, so that it can be compared with numbers.

    Attributes:
        incomplete_tables: The tables of streams that failed. A query over one
            of them would silently return only some of its values.
    """

    def __init__(self) -> None:
        self.incomplete_tables: set[str] = set()
        # SQLite identifiers are case-insensitive, so each table maps a lowercase name to its record field.
        self._columns_by_table: dict[str, dict[str, str]] = {}
        # Maps (lowercase table name, field) to the earlier field whose name differs from it only in case.
        self._shadowed_fields: dict[tuple[str, str], str] = {}
        self._string_columns: set[tuple[str, str]] = set()  # Lowercase table and column names.
        self._empty_tables: set[str] = set()  # Lowercase names.
        self._temporary_directory: tempfile.TemporaryDirectory[str] | None = None

    def register_table(self, table_name: str) -> None:
        """Declare a table, so that it can be queried even if its stream has no records."""
        self._empty_tables.add(table_name.lower())

    def has_rows(self, table_name: str) -> bool:
        """Return whether any record was inserted into a registered table."""
        return table_name.lower() not in self._empty_tables

    def insert_records(
        self, table_name: str, records: list[Record], typed_columns: Collection[str] | None = None
    ) -> None:
        """Insert records, creating the table and its columns as necessary.

        Args:
            table_name: The name of the stream.
            records: The transformed records.
            typed_columns: For a format in which every value is a string, such as
                CSV, the columns that have a declared type. The others are
                columns of strings, even if they are null in `records`.

        Raises:
            RestError: SQLite cannot store the records, for example because
                there are more than 2,000 fields or the disk is full.
        """
        try:
            with self._connection:
                self._add_missing_columns(table_name, records, typed_columns)
                self._insert_rows(table_name, records)
        except (sqlite3.Error, ValueError) as error:
            raise RestError(
                f"Cannot stage the records in SQLite for the SQL in `for_each`: {error}. "
                "Use `only_columns` to select fewer fields."
            ) from error

    def execute_query(self, sql: str, template_context: TemplateContext) -> list[Record]:
        """Run a `for_each` query.

        A stream with no records has no known columns and therefore no table. A
        query over it returns no rows.

        Raises:
            RestError: The query is invalid, or uses an ambiguous column name.
        """
        self._raise_if_field_shadowed(sql)
        database_url = f"sqlite:///{self._database_path}" if self._columns_by_table else None
        try:
            return list(execute_query(sql, database_url, template_context, on_connect=self._prepare_connection))
        except MissingTableError as error:
            if error.table_name.lower() in self._empty_tables:
                return []
            raise

    def close(self) -> None:
        """Close and delete the database, if it was created."""
        if self._temporary_directory:
            self._connection.close()
            self._temporary_directory.cleanup()

    @cached_property
    def _database_path(self) -> Path:
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="tap-rest-")
        return Path(self._temporary_directory.name, "streams.db")

    @cached_property
    def _connection(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._database_path)
        connection.execute("pragma synchronous = off")
        connection.create_collation(COLLATION_NAME, NumericTextCollation())
        return connection

    def _add_missing_columns(
        self, table_name: str, records: list[Record], typed_columns: Collection[str] | None
    ) -> None:
        columns = self._columns_by_table.setdefault(table_name, {})
        quoted_table = _quote_identifier(table_name)
        field_names = dict.fromkeys(name for record in records for name in record)
        for field_name in field_names:
            existing_name = columns.get(field_name.lower())
            if existing_name is not None:
                if existing_name != field_name:
                    self._shadowed_fields[table_name.lower(), field_name] = existing_name
                continue

            column_definition = _quote_identifier(field_name)
            is_untyped = typed_columns is not None and field_name not in typed_columns
            if is_untyped or _has_only_strings(records, field_name):
                column_definition += f" text collate {COLLATION_NAME}"
                self._string_columns.add((table_name.lower(), field_name.lower()))
            if columns:
                self._connection.execute(f"alter table {quoted_table} add column {column_definition}")
            else:
                self._connection.execute(f"create table {quoted_table} ({column_definition})")
            columns[field_name.lower()] = field_name

    def _insert_rows(self, table_name: str, records: list[Record]) -> None:
        field_names = self._columns_by_table[table_name].values()
        if not records or not field_names:
            return
        placeholders = ", ".join("?" * len(field_names))
        rows = ([to_sqlite_value(record.get(name)) for name in field_names] for record in records)
        self._connection.executemany(f"insert into {_quote_identifier(table_name)} values ({placeholders})", rows)
        self._empty_tables.discard(table_name.lower())

    def _prepare_connection(self, connection: sqlite3.Connection, query: str, parameters: dict[str, Any]) -> None:
        """Register the collation for `query`, and validate its comparisons with numbers."""
        connection.create_collation(COLLATION_NAME, NumericTextCollation(query, parameters.values()))

        def read_string_column(column_name: str) -> Iterator[str] | None:
            for table_name in iter_sql_table_names(query):
                if (table_name, column_name) in self._string_columns:
                    column = _quote_identifier(column_name)
                    select = f"select {column} from {_quote_identifier(table_name)} where {column} is not null"
                    return (value for (value,) in connection.execute(select))
            return None

        validate_numeric_comparisons(query, parameters, read_string_column)

    def _raise_if_field_shadowed(self, sql: str) -> None:
        """Fail if `sql` names a field for which SQLite would return the values of another field."""
        # Iterate over a copy, because the event loop may insert records while this runs on a worker thread.
        for (table_name, field_name), existing_name in list(self._shadowed_fields.items()):
            if table_name in iter_sql_table_names(sql) and field_name in re.findall(r"\w+", sql):
                raise RestError(
                    f"Ambiguous column name: SQL cannot distinguish the field `{field_name}` from `{existing_name}`. "
                    "Rename it with `columns`."
                )


def _has_only_strings(records: list[Record], field_name: str) -> bool:
    return {type(record[field_name]) for record in records if record.get(field_name) is not None} == {str}


def _quote_identifier(name: str) -> str:
    escaped_name = name.replace('"', '""')
    return f'"{escaped_name}"'
