"""A temporary, writable copy of the target's entries, so that a plan of any size needs little memory."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import override

import sqlalchemy

from rest_core.sync_store.database import ReleaseLock
from rest_core.sync_store.entries import Entries
from rest_core.sync_store.sqlite import SqliteDatabase
from rest_core.sync_store.store import SyncStore, open_sync_store
from rest_core.sync_store.target_tables import STREAM_TABLES
from target_rest.delivery.session import STORE_COMMAND, open_runs


@contextmanager
def open_scratch_store(location: str) -> Iterator[SyncStore]:
    """Provide a copy of the store at `location`, which is only read. Several sessions can use the copy in turn.

    Raises:
        SyncStoreError: If the store cannot be read, or the copy cannot be written.
    """
    with closing(_ScratchDatabase(Path())) as database:
        with open_sync_store(location, read_only=True) as source:
            database.location = source.database.location
            store = _ScratchStore(database)
            _copy_store(source, store)
        yield store


class _ScratchDatabase(SqliteDatabase):
    """A private SQLite file that has no directory entry, so that it is removed even after SIGKILL."""

    @override
    def prepare_for_writes(self) -> None:
        """Do nothing, because the file need not be durable."""

    @override
    def try_lock(self, digest: bytes) -> ReleaseLock:
        return lambda: None

    @override
    def _connect(self) -> sqlalchemy.Connection:
        return self._connect_to_uri("file:")  # An empty path selects a temporary database.

    @override
    def _describe_error(self, error: BaseException) -> str:
        return f"cannot write the temporary copy for --plan: {error}. Free some disk space, or set TMPDIR."


class _ScratchStore(SyncStore):
    @override
    def close(self) -> None:
        """Release the locks, but keep the connection, which has the only copy of the data."""
        self.unlock_all_scopes()


def _copy_store(source: SyncStore, destination: SyncStore) -> None:
    _copy_rows(open_runs(source), open_runs(destination))
    for stream_name, qualifier in source.list_scopes(STORE_COMMAND):
        source_scope = source.open_scope(STORE_COMMAND, stream_name, qualifier)
        destination_scope = destination.open_scope(STORE_COMMAND, stream_name, qualifier)
        destination_scope.save_metadata(source_scope.load_metadata())
        for table in STREAM_TABLES:
            _copy_rows(source_scope.open_entries(table), destination_scope.open_entries(table))
    destination.unlock_all_scopes()


def _copy_rows(source: Entries, destination: Entries) -> None:
    for rows in source.scan_pages():
        destination.upsert_rows(rows)
