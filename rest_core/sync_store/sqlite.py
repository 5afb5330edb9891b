"""A sync store in a SQLite file."""

import os
import sqlite3
import time
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any, override

import filelock
import sqlalchemy

from rest_core.helpers.files import sync_directory
from rest_core.sync_store.database import Database, ReleaseLock, Row
from rest_core.sync_store.errors import SyncStoreError

BUSY_TIMEOUT_SECONDS = 15.0

_PAGE_CACHE_KIB = 8 * 1024
_MAX_RETAINED_WAL_BYTES = 16 * 1024 * 1024
_MIN_FILE_BYTES = 512
_CACHED_STATEMENT_COUNT = 32
_RETRY_INTERVAL_SECONDS = 0.02
_PRIMARY_RESULT_CODE_MASK = 0xFF

_RESTORE_HINT = "Restore it from a backup, or set `sync_store` to a new file; see docs/sync-store.md."
_PERMISSION_HINT = "The file and its directory must be readable and writable by this user."
_MESSAGES_BY_RESULT_CODE = {
    sqlite3.SQLITE_BUSY: "the file is locked by another process ({error}). End that process's transaction.",
    sqlite3.SQLITE_CORRUPT: f"the file is corrupt ({{error}}). {_RESTORE_HINT}",
    sqlite3.SQLITE_NOTADB: f"the file is corrupt or is not a sync store ({{error}}). {_RESTORE_HINT}",
    sqlite3.SQLITE_READONLY: f"the store is read-only ({{error}}). {_PERMISSION_HINT}",
    sqlite3.SQLITE_CANTOPEN: f"the file cannot be opened ({{error}}). {_PERMISSION_HINT}",
    sqlite3.SQLITE_FULL: "the disk is full ({error}). Committed entries are intact; free some space and run again.",
    sqlite3.SQLITE_IOERR: "{error}; the disk may be full. Committed entries are intact; check the disk and run again.",
}


class SqliteDatabase(Database):
    """A SQLite file in WAL mode. Its locks are files in the directory `<path>-locks`."""

    begin_statement = "BEGIN IMMEDIATE"
    limits_index_entry_size = False
    rows_per_statement = 500

    def __init__(
        self, path: Path, *, is_read_only: bool = False, busy_timeout_seconds: float = BUSY_TIMEOUT_SECONDS
    ) -> None:
        """Open the file. If it does not exist, create it, or with `is_read_only` use an empty database in memory."""
        self._path = Path(os.path.realpath(path))  # Each path to the file must lead to the same locks.
        self._busy_timeout_seconds = busy_timeout_seconds
        super().__init__(str(path), is_read_only=is_read_only)
        try:
            self.execute(f"PRAGMA cache_size = -{_PAGE_CACHE_KIB}")
            self.execute(f"PRAGMA query_only = {int(is_read_only)}")
            self._check_integrity()
        except SyncStoreError:
            self.close()
            raise

    @override
    def prepare_for_writes(self) -> None:
        self._enable_wal()
        self.execute("PRAGMA synchronous = FULL")
        self.execute("PRAGMA fullfsync = ON")  # On macOS, `fsync` does not flush the drive's cache.
        self.execute(f"PRAGMA journal_size_limit = {_MAX_RETAINED_WAL_BYTES}")

    @override
    def lock_schema(self) -> None:
        """Do nothing, because `BEGIN IMMEDIATE` has already excluded other writers."""

    @override
    def try_lock(self, digest: bytes) -> ReleaseLock | None:
        directory = Path(f"{self._path}-locks")
        lock = filelock.FileLock(directory / f"{digest.hex()}.lock", thread_local=False)
        with self._thread_lock, self.convert_errors():
            directory.mkdir(exist_ok=True)
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                return None
        return lock.release

    @override
    def run_batch(
        self, statement: str, columns: Sequence[sqlalchemy.Column[Any]], rows: Sequence[Row], *, is_query: bool = False
    ) -> list[Row]:
        row_placeholder = f"({','.join('?' * len(columns))})"
        result_rows = []
        for start in range(0, len(rows), self.rows_per_statement):
            chunk = rows[start : start + self.rows_per_statement]
            placeholders = ",".join([row_placeholder] * len(chunk))
            sql = statement.format(batch=f"(VALUES {placeholders}) AS batch")
            parameters = tuple(chain.from_iterable(chunk))
            if is_query:
                result_rows += self.fetch_rows(sql, parameters)
            else:
                self.execute(sql, parameters)
        return result_rows

    @override
    def _connect(self) -> sqlalchemy.Connection:
        if not self._path.parent.is_dir():
            problem = (
                f"the directory {self._path.parent} does not exist or is inaccessible. Create it, or fix the path."
            )
            raise SyncStoreError(self.location, problem)
        if self._path.is_dir():
            raise SyncStoreError(self.location, "the path is a directory. Set it to a file, such as `sync.db`.")
        if not self.is_read_only:
            self._create_file()
            if not self._is_writable():  # SQLite would open it read-only, and leave read-only WAL files behind.
                raise SyncStoreError(self.location, f"the store is read-only. {_PERMISSION_HINT}")
        if self._path.exists() and 0 < self._path.stat().st_size < _MIN_FILE_BYTES:  # SQLite would overwrite one byte.
            raise SyncStoreError(
                self.location, _MESSAGES_BY_RESULT_CODE[sqlite3.SQLITE_NOTADB].format(error="too short")
            )
        return self._connect_to_uri(self._build_uri())

    def _connect_to_uri(self, uri: str) -> sqlalchemy.Connection:
        def open_connection() -> sqlite3.Connection:
            return sqlite3.connect(
                uri,
                uri=True,
                timeout=self._busy_timeout_seconds,
                check_same_thread=False,
                cached_statements=_CACHED_STATEMENT_COUNT,
            )

        engine = sqlalchemy.create_engine(
            "sqlite://", creator=open_connection, poolclass=sqlalchemy.NullPool, hide_parameters=True
        )
        return engine.connect()

    @override
    def _get_error_types(self) -> tuple[type[Exception], ...]:
        return sqlalchemy.exc.SQLAlchemyError, sqlite3.Error, OSError

    @override
    def _describe_error(self, error: BaseException) -> str:
        if isinstance(error, PermissionError):
            return f"{error.filename} is read-only or inaccessible ({error.strerror}). {_PERMISSION_HINT}"
        if isinstance(error, OSError):
            return f"cannot write {error.filename or self._path}: {error.strerror}."
        return _MESSAGES_BY_RESULT_CODE.get(_get_result_code(error), "{error}.").format(error=error)

    def _create_file(self) -> None:
        """Create an empty file that only its owner can read. SQLite gives its WAL files the same mode."""
        try:
            self._path.touch(mode=0o600, exist_ok=False)
        except FileExistsError:
            return
        sync_directory(self._path.parent)

    def _is_writable(self) -> bool:
        return os.access(self._path, os.W_OK) and os.access(self._path.parent, os.W_OK)

    def _build_uri(self) -> str:
        uri = self._path.as_uri()
        if not self.is_read_only:
            return f"{uri}?mode=rw"
        if not self._path.exists():
            return ":memory:"
        if Path(f"{self._path}-wal").exists():
            return f"{uri}?mode=ro"
        # `mode=ro` would create the WAL files and leave them behind. A writable connection removes them.
        if self._is_writable():
            return f"{uri}?mode=rw"
        return f"{uri}?immutable=1"

    def _check_integrity(self) -> None:
        [(result,)] = self.fetch_rows("PRAGMA quick_check(1)")
        if result != "ok":
            message = _MESSAGES_BY_RESULT_CODE[sqlite3.SQLITE_CORRUPT]
            raise SyncStoreError(self.location, message.format(error=result.splitlines()[-1]))

    def _enable_wal(self) -> None:
        """Switch to WAL mode. SQLite does not apply its busy timeout if two processes switch at once."""
        deadline = time.monotonic() + self._busy_timeout_seconds
        with self.convert_errors():
            while True:
                try:
                    self._connection.exec_driver_sql("PRAGMA journal_mode = WAL").close()
                    return
                except sqlalchemy.exc.OperationalError as error:
                    if _get_result_code(error.orig) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                        raise
                time.sleep(_RETRY_INTERVAL_SECONDS)


def _get_result_code(error: BaseException | None) -> int:
    return getattr(error, "sqlite_errorcode", 0) & _PRIMARY_RESULT_CODE_MASK
