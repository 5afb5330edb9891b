"""An index of the records in the errors files. SQLite moves it from memory to a temporary file as it grows."""

from functools import cached_property
from typing import Any, NamedTuple
lazy import sqlite3

from rest_core.errors import RestError

# Every query reads only the rows that it returns, so that a key with many failures takes linear time.
_SCHEMA_SQL = """
    CREATE TABLE lines (
        file_name, byte_offset, content, failure_id, replay_key, record_key, resource_hash, url_path,
        is_outdated, is_replaceable
    );
    CREATE INDEX by_replay_key ON lines (replay_key);
    CREATE INDEX by_failure_id ON lines (record_key, is_outdated, failure_id) WHERE record_key IS NOT NULL;
    CREATE INDEX by_resource ON lines (resource_hash, is_outdated, failure_id) WHERE resource_hash IS NOT NULL;
    CREATE INDEX by_url_path ON lines (record_key, is_replaceable, url_path) WHERE record_key IS NOT NULL;
"""


class ErrorLine(NamedTuple):
    """A RECORD message in an errors file.

    Attributes:
        file_name: The name of the file in `errors_dir`.
        byte_offset: The position of the line when it was indexed.
        content: The line, without trailing whitespace.
        failure_id: Identifies the failure. A later version of a record has a greater ID.
        replay_key: Identifies the line when its record is replayed.
        record_key: Equal for all versions of one record, or None if they cannot be identified.
        resource_hash: Equal for all replacement batches of one resource, or None for any other record.
        url_path: The path of the record's URL, or an empty string if it does not identify the record.
        is_outdated: Whether the record has the `outdated` flag.
        is_replaceable: Whether this run's own request failed, so that a later PUT or DELETE replaces it completely.
        rowid: The row in the index, or None before the line is added.
    """

    file_name: str
    byte_offset: int
    content: bytes
    failure_id: str
    replay_key: str
    record_key: str | None
    resource_hash: str | None
    url_path: str
    is_outdated: bool
    is_replaceable: bool
    rowid: int | None = None


class ErrorsIndex:
    """Finds lines by the record that they contain, and by the key of its other versions."""

    def add_line(self, line: ErrorLine) -> None:
        """Add `line` to the index."""
        self._execute("INSERT INTO lines VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *line[:-1])

    def remove_line(self, line: ErrorLine) -> None:
        """Remove a line that a query returned."""
        self._execute("DELETE FROM lines WHERE rowid = ?", line.rowid)

    def find_replayed_lines(self, replay_key: str, limit: int) -> list[ErrorLine]:
        """Return up to `limit` lines with `replay_key`. A negative `limit` returns all."""
        return self._select("by_replay_key", "replay_key = ? LIMIT ?", replay_key, limit)

    def find_current_lines(self, record_key: str, min_id: str, max_id: str) -> list[ErrorLine]:
        """Return the versions of a record that are not outdated, oldest first, from `min_id` up to before `max_id`."""
        condition = "record_key = ? AND is_outdated = 0 AND failure_id >= ? AND failure_id < ? ORDER BY failure_id"
        return self._select("by_failure_id", condition, record_key, min_id, max_id)

    def find_resource_lines(self, resource_hash: str, min_id: str, max_id: str) -> list[ErrorLine]:
        """Return the records of a resource that are not outdated, oldest first, from `min_id` up to before `max_id`."""
        condition = "resource_hash = ? AND is_outdated = 0 AND failure_id >= ? AND failure_id < ? ORDER BY failure_id"
        return self._select("by_resource", condition, resource_hash, min_id, max_id)

    def find_latest_line(self, record_key: str) -> ErrorLine | None:
        """Return the latest version of a record that is not outdated."""
        condition = "record_key = ? AND is_outdated = 0 ORDER BY failure_id DESC LIMIT 1"
        return next(iter(self._select("by_failure_id", condition, record_key)), None)

    def find_replaceable_lines(self, record_key: str, url_path: str, max_id: str) -> list[ErrorLine]:
        """Return the versions of a record before `max_id` that a PUT or DELETE to `url_path` replaces."""
        condition = "record_key = ? AND is_replaceable = 1 AND failure_id < ?"
        if not url_path:
            return self._select("by_url_path", condition, record_key, max_id)
        return self._select("by_url_path", f"{condition} AND url_path IN (?, '')", record_key, max_id, url_path)

    @cached_property
    def _connection(self) -> sqlite3.Connection:
        # In a host program, the run starts on one thread and continues on another.
        connection = sqlite3.connect("", check_same_thread=False)  # An empty name opens a temporary database.
        connection.executescript(_SCHEMA_SQL)
        return connection

    def _select(self, index_name: str, condition: str, *parameters: Any) -> list[ErrorLine]:
        rows = self._execute(f"SELECT *, rowid FROM lines INDEXED BY {index_name} WHERE {condition}", *parameters)
        return list(map(ErrorLine._make, rows))

    def _execute(self, sql: str, *parameters: Any) -> list[Any]:
        try:
            return self._connection.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise RestError(f"Cannot store the index of `errors_dir` in the temporary directory: {error}") from error
