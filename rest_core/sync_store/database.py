"""One connection to the database of a sync store, with transactions and error conversion."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

import sqlalchemy

from rest_core.sync_store.errors import SyncStoreError

type Row = tuple[Any, ...]
type ReleaseLock = Callable[[], None]


class Database(ABC):
    """A connection that threads can share. It never reconnects, because a new session would not hold the locks.

    Attributes:
        location: The path or URL for messages, without a password.
        is_read_only: Whether writes are rejected.
    """

    begin_statement: ClassVar[str]
    limits_index_entry_size: ClassVar[bool]
    rows_per_statement: ClassVar[int]

    def __init__(self, location: str, *, is_read_only: bool) -> None:
        self.location = location
        self.is_read_only = is_read_only
        self._thread_lock = threading.RLock()
        self._is_in_transaction = False
        self._transaction_error: SyncStoreError | None = None
        with self.convert_errors():
            self._connection = self._connect().execution_options(isolation_level="AUTOCOMMIT")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit the writes of the block atomically and durably. A nested block joins the outer one."""
        with self._thread_lock:
            if self._is_in_transaction:
                yield
                return
            if self.is_read_only:
                raise SyncStoreError(self.location, "cannot write, because this run opened the store read-only.")
            self.execute(self.begin_statement)
            self._is_in_transaction = True
            try:
                yield
                self.execute("COMMIT")
            except BaseException:
                self._transaction_error = None
                with suppress(SyncStoreError):  # The database may have ended the transaction itself.
                    self.execute("ROLLBACK")
                raise
            finally:
                self._is_in_transaction = False
                self._transaction_error = None

    def execute(self, statement: str | sqlalchemy.Executable, parameters: Row = ()) -> int:
        """Run a statement and return the number of rows that it changed."""
        with self._thread_lock, self.convert_errors():
            return self._run_statement(statement, parameters).rowcount

    def fetch_rows(self, statement: str | sqlalchemy.Executable, parameters: Row = ()) -> list[Row]:
        """Run a query and return all its rows."""
        with self._thread_lock, self.convert_errors(), self._run_statement(statement, parameters) as result:
            return list(result.cursor.fetchall())  # SQLAlchemy's rows would double the cost.

    def write_batch(self, statement: str, columns: Sequence[sqlalchemy.Column[Any]], rows: Sequence[Row]) -> None:
        """Apply `run_batch` atomically. A single statement is atomic by itself, so it needs no BEGIN and COMMIT."""
        if len(rows) <= self.rows_per_statement and not self.is_read_only:
            self.run_batch(statement, columns, rows)
            return
        with self.transaction():
            self.run_batch(statement, columns, rows)

    def list_tables(self) -> list[str]:
        """Return the names of the tables in the default schema."""
        with self._thread_lock, self.convert_errors():
            return sqlalchemy.inspect(self._connection).get_table_names()

    def close(self) -> None:
        """Close the connection."""
        with self._thread_lock, suppress(SyncStoreError), self.convert_errors():
            self._connection.close()

    @contextmanager
    def convert_errors(self) -> Iterator[None]:
        """Convert each database error in the block to a `SyncStoreError`."""
        try:
            yield
        except self._get_error_types() as error:
            driver_error = getattr(error, "orig", None) or error
            store_error = SyncStoreError(self.location, self._describe_error(driver_error))
            if self._is_in_transaction:
                self._transaction_error = store_error
            raise store_error from None  # The cause may contain the password.

    @abstractmethod
    def prepare_for_writes(self) -> None:
        """Configure durability and check that the store is writable."""

    @abstractmethod
    def lock_schema(self) -> None:
        """Stop other processes from creating tables until the current transaction ends."""

    @abstractmethod
    def try_lock(self, digest: bytes) -> ReleaseLock | None:
        """Take the exclusive lock that `digest` identifies, or return None if another process holds it."""

    @abstractmethod
    def run_batch(
        self, statement: str, columns: Sequence[sqlalchemy.Column[Any]], rows: Sequence[Row], *, is_query: bool = False
    ) -> list[Row]:
        """Run a statement over many rows.

        Args:
            statement: SQL in which `{batch}` stands for a table of `rows`, with columns `column1`, `column2`, ….
            columns: The type of each value in a row.
            rows: The rows.
            is_query: Whether the statement returns rows.
        """

    @abstractmethod
    def _connect(self) -> sqlalchemy.Connection:
        """Open the connection."""

    @abstractmethod
    def _get_error_types(self) -> tuple[type[Exception], ...]:
        """Return the exceptions to convert: those of SQLAlchemy, and those that it may not have wrapped."""

    @abstractmethod
    def _describe_error(self, error: BaseException) -> str:
        """Return the cause of a driver's error, and a remedy."""

    def _run_statement(self, statement: str | sqlalchemy.Executable, parameters: Row) -> sqlalchemy.CursorResult[Any]:
        if self._transaction_error:  # The database may have rolled back, so the rest would not be atomic.
            raise self._transaction_error
        if isinstance(statement, str):
            return self._connection.exec_driver_sql(statement, parameters)
        return self._connection.execute(statement)
