"""The progress of a breadth-first traversal: which records were visited, and which await their own request."""

from collections.abc import Sequence
lazy import sqlite3

from rest_core.errors import RestError
from rest_core.helpers.json import Record, dumps, loads

_SCHEMA = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE visited (key BLOB PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE pending (id INTEGER PRIMARY KEY, record BLOB);
"""


class TraversalStore:
    """A set of visited keys and a queue of records. SQLite moves both to a temporary file if they outgrow its cache.

    Each method raises `RestError` if that file cannot be written.
    """

    def __init__(self, key_columns: Sequence[str]) -> None:
        self._key_columns = key_columns
        self._connection = sqlite3.connect("")
        self._connection.executescript(_SCHEMA)

    def mark_visited(self, record: Record) -> bool:
        """Mark the primary key of `record` as visited, and return whether this is its first visit."""
        key_values = [record.get(column) for column in self._key_columns]
        key = dumps(record if None in key_values else key_values)  # A null key does not identify a record.
        return self._execute("INSERT OR IGNORE INTO visited VALUES (?)", key).rowcount > 0

    def enqueue_record(self, record: Record) -> None:
        """Add `record` to the end of the queue."""
        self._execute("INSERT INTO pending (record) VALUES (?)", dumps(record))

    def dequeue_record(self) -> Record | None:
        """Remove and return the first record of the queue, or return None if it is empty."""
        row = self._execute("SELECT id, record FROM pending ORDER BY id LIMIT 1").fetchone()
        if row is None:
            return None
        row_id, serialized_record = row
        self._execute("DELETE FROM pending WHERE id = ?", row_id)
        record: Record = loads(serialized_record)
        return record

    def close(self) -> None:
        """Release the memory and delete the temporary file."""
        self._connection.close()

    def _execute(self, statement: str, *parameters: object) -> sqlite3.Cursor:
        try:
            return self._connection.execute(statement, parameters)
        except sqlite3.OperationalError as error:
            raise RestError(
                f"Cannot write the temporary file of `recursive`: {error}. Free disk space, or set `TMPDIR`."
            ) from error
