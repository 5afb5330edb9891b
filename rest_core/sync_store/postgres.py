"""A sync store in a PostgreSQL database."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, override

import sqlalchemy
lazy import psycopg

from rest_core.helpers.masking import mask_text
from rest_core.sync_store.database import Database, ReleaseLock, Row
from rest_core.sync_store.errors import SyncStoreError
from rest_core.sync_store.keys import hash_content

# With these, each side notices within about a minute that the other has gone, and the server releases the locks.
_DEFAULT_CONNECTION_OPTIONS = {
    "connect_timeout": "30",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",
    "application_name": "singer-rest",
}
_SESSION_SETTINGS = {
    "tcp_keepalives_idle": "30",
    "tcp_keepalives_interval": "10",
    "tcp_keepalives_count": "3",
    "default_transaction_isolation": "read committed",
    "lock_timeout": "30s",
    "jit": "off",
    # A table grows faster than its statistics, and any other plan would read the whole scope for each batch.
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_sort": "off",
}
_LOCK_ID_BYTES = 8

_WRITE_HINT = "Use the primary server, and a role that can create and write tables in its default schema."
_HINTS_BY_SQLSTATE = {
    "25006": _WRITE_HINT,
    "3F000": _WRITE_HINT,
    "42501": _WRITE_HINT,
    "53100": "Committed entries are intact; free some disk space and run again.",
    "55P03": "A table is locked by another session. End that session's transaction.",
}


class PostgresDatabase(Database):
    """The default schema of a PostgreSQL database. Its locks are advisory locks of the session."""

    begin_statement = "BEGIN"
    limits_index_entry_size = True
    rows_per_statement = 5000

    def __init__(self, url: sqlalchemy.URL, *, is_read_only: bool = False) -> None:
        self._url = url
        self._has_connected = False
        location = url.set(drivername="postgresql", query={}).render_as_string(hide_password=True)
        try:
            self._error_type: type[Exception] = psycopg.Error
        except ImportError:
            problem = "the PostgreSQL driver is not installed. Install `singer-rest[postgres]`."
            raise SyncStoreError(location, problem) from None
        super().__init__(location, is_read_only=is_read_only)
        self._has_connected = True

        for name, value in _SESSION_SETTINGS.items():
            self.execute(f"SET {name} = '{value}'")
        if is_read_only:
            self.execute("SET default_transaction_read_only = on")
        [(self._schema_name,)] = self.fetch_rows("SELECT current_schema()")

    @override
    def prepare_for_writes(self) -> None:
        if self.fetch_rows("SHOW synchronous_commit") == [("off",)]:
            self.execute("SET synchronous_commit = on")

    @override
    def lock_schema(self) -> None:
        self.execute(f"SELECT pg_advisory_xact_lock({self._compute_lock_id(b'')})")

    @override
    def try_lock(self, digest: bytes) -> ReleaseLock | None:
        lock_id = self._compute_lock_id(digest)
        if self.fetch_rows(f"SELECT pg_try_advisory_lock({lock_id})") != [(True,)]:
            return None

        def release_lock() -> None:
            with suppress(SyncStoreError):  # A lost connection has already released it.
                self.execute(f"SELECT pg_advisory_unlock({lock_id})")

        return release_lock

    @override
    def run_batch(
        self, statement: str, columns: Sequence[sqlalchemy.Column[Any]], rows: Sequence[Row], *, is_query: bool = False
    ) -> list[Row]:
        arrays = ", ".join(f"%b::{column.type.compile(self._connection.dialect)}[]" for column in columns)
        column_names = ", ".join(f"column{number}" for number in range(1, len(columns) + 1))
        sql = statement.format(batch=f"unnest({arrays}) AS batch({column_names})")
        result_rows = []
        for start in range(0, len(rows), self.rows_per_statement):
            parameters = tuple(map(list, zip(*rows[start : start + self.rows_per_statement], strict=True)))
            if is_query:
                result_rows += self.fetch_rows(sql, parameters)
            else:
                self.execute(sql, parameters)
        return result_rows

    @override
    def _connect(self) -> sqlalchemy.Connection:
        url = self._url.set(drivername="postgresql+psycopg", query=_DEFAULT_CONNECTION_OPTIONS | dict(self._url.query))
        # A prepared statement would keep a plan that was made for an empty table.
        engine = sqlalchemy.create_engine(
            url, poolclass=sqlalchemy.NullPool, hide_parameters=True, connect_args={"prepare_threshold": None}
        )
        return engine.connect()

    @override
    def _get_error_types(self) -> tuple[type[Exception], ...]:
        return sqlalchemy.exc.SQLAlchemyError, self._error_type

    @override
    def _describe_error(self, error: BaseException) -> str:
        # The lines after the first can quote stored values.
        cause = mask_text(str(error).partition("\n")[0]).rstrip(".")
        if not self._has_connected:
            return f"cannot connect: {cause}. Check the URL, and that the server is running and the database exists."
        if self._connection.invalidated:
            return "the connection to the database was lost. Committed entries are intact; run again."
        hint = _HINTS_BY_SQLSTATE.get(getattr(error, "sqlstate", ""), "")
        return f"{cause}. {hint}".rstrip()

    def _compute_lock_id(self, digest: bytes) -> int:
        """Return the number of an advisory lock. These are shared by all schemas, which may be different stores."""
        lock_hash = hash_content([self._schema_name, digest.hex()])
        return int.from_bytes(lock_hash[:_LOCK_ID_BYTES]) >> 1
