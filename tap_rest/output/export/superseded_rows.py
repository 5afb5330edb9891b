"""Finds the rows of a stream's files whose primary key also occurs in a later row."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import pyarrow as pa


class KeyIndex:
    """The primary keys of the rows so far. It is on disk, so that its memory use is constant."""

    def __init__(self, connection: sqlite3.Connection, key_columns: Sequence[str]) -> None:
        self.key_columns = key_columns
        self._connection = connection

    def add_rows_in_reverse(self, table: pa.Table) -> list[bool]:
        """Add the rows of `table` from the last to the first, and return in that order whether each key is new.

        The tables must be added from the latest to the oldest. A key with a null is always new.
        """
        keys = list(zip(*(table[name].to_pylist() for name in self.key_columns), strict=True))
        is_new = []
        for key in reversed(keys):
            cursor = self._connection.execute("INSERT OR IGNORE INTO keys VALUES (?)", (ascii(key),))
            is_new.append(cursor.rowcount == 1 or None in key)
        return is_new


@contextmanager
def open_key_index(path: Path, key_columns: Sequence[str]) -> Iterator[KeyIndex]:
    """Create an empty index in a temporary file at `path`.

    Raises:
        OSError: If the file cannot be written.
    """
    try:
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA journal_mode = OFF")
            connection.execute("CREATE TABLE keys (key TEXT PRIMARY KEY) WITHOUT ROWID")
            yield KeyIndex(connection, key_columns)
    except sqlite3.OperationalError as error:
        raise OSError(str(error)) from error
    finally:
        path.unlink(missing_ok=True)
