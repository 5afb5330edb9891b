"""Buffered writes to the sync store, which concurrent threads commit together (group commit)."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from rest_core.sync_store.database import Row
from rest_core.sync_store.entries import Entries
from rest_core.sync_store.store import SyncStore


class WriteBuffer:
    """Commits the staged rows of all tables in one transaction. It is thread-safe.

    With a read-only store nothing is committed, so the staged rows remain visible to this run only.

    Attributes:
        last_commit_time: The monotonic time at which the last commit ended.
    """

    def __init__(self, store: SyncStore) -> None:
        self.last_commit_time = 0.0
        self._store = store
        self._lock = threading.Lock()
        self._commit_ended = threading.Condition(self._lock)
        self._modified_tables: set[BufferedTable] = set()
        self._staged_generation = 0
        self._committed_generation = 0
        self._is_committing = False

    def stage_row(self, table: BufferedTable, row: Row) -> None:
        """Make `row` visible to reads, and include it in the next commit."""
        with self._lock:
            table.staged_rows[row[0]] = row
            self._modified_tables.add(table)
            self._staged_generation += 1

    def commit(self) -> None:
        """Return when all rows that were staged before this call are durable.

        Raises:
            SyncStoreError: If the store cannot be written. The rows remain staged.
        """
        if self._store.database.is_read_only:
            return
        with self._lock:
            required_generation = self._staged_generation
            while self._is_committing and self._committed_generation < required_generation:
                self._commit_ended.wait()
            if self._committed_generation >= required_generation:
                return
            self._is_committing = True
        try:
            self._write_staged_rows()
        finally:
            with self._lock:
                self._is_committing = False
                self._commit_ended.notify_all()

    def _write_staged_rows(self) -> None:
        with self._lock:
            generation = self._staged_generation
            rows_by_table = {table: list(table.staged_rows.values()) for table in self._modified_tables}
        # Each statement releases the GIL, and must then wait for it while requests wait for this commit.
        with self._store.transaction() if len(rows_by_table) > 1 else nullcontext():
            for table, rows in rows_by_table.items():
                table.entries.upsert_rows(rows)
        with self._lock:
            for table, rows in rows_by_table.items():
                for row in rows:
                    if table.staged_rows[row[0]] is row:
                        del table.staged_rows[row[0]]
                if not table.staged_rows:
                    self._modified_tables.remove(table)
            self._committed_generation = generation
            self.last_commit_time = time.monotonic()


class BufferedTable:
    """The rows of one scope in a table that has one key column, including those that are not yet committed.

    Attributes:
        entries: The committed rows.
        staged_rows: The other rows, by key. Only `WriteBuffer` modifies it.
        listeners: Each is called with every row after it is staged, on the thread that staged it.
    """

    def __init__(self, buffer: WriteBuffer, entries: Entries) -> None:
        self.entries = entries
        self.staged_rows: dict[bytes, Row] = {}
        self.listeners: list[Callable[[Row], None]] = []
        self._buffer = buffer

    def stage_row(self, row: Row) -> None:
        """Insert or replace `row` in the next commit."""
        self._buffer.stage_row(self, row)
        for listener in self.listeners:
            listener(row)

    def fetch_rows(self, keys: Sequence[bytes]) -> dict[bytes, Row]:
        """Return the current row of each of `keys` that has one."""
        # The staged rows are read first, because another thread may commit them at any time.
        staged_rows = self.find_staged_rows(keys)
        committed_rows = self.entries.get_rows(list(zip(keys, strict=True)))
        return {row[0]: row for row in committed_rows} | staged_rows

    def find_staged_rows(self, keys: Sequence[bytes]) -> dict[bytes, Row]:
        """Return the row of each of `keys` that is not yet committed."""
        if not self.staged_rows:
            return {}
        return {row[0]: row for row in filter(None, map(self.staged_rows.get, keys))}
