"""Opening a sync store: its format version, its identity and its scopes."""

import uuid
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, Self

import sqlalchemy
from sqlalchemy.schema import CreateTable

from rest_core.errors import ConfigError, RestError
from rest_core.helpers.files import expand_user_path
from rest_core.helpers.json import dumps, loads
from rest_core.sql import parse_database_url
from rest_core.sync_store.database import Database, ReleaseLock
from rest_core.sync_store.entries import Entries, EntryTable
from rest_core.sync_store.errors import ScopeLockedError, SyncStoreError
from rest_core.sync_store.keys import decode_key, encode_key, hash_content
from rest_core.sync_store.sqlite import SqliteDatabase
lazy from rest_core.sync_store.postgres import PostgresDatabase

FORMAT_VERSION = 1

_TABLE_PREFIX = "sync_store_"
_ABSENT_SCOPE_ID = 0
_METADATA = sqlalchemy.MetaData()
_INFO = sqlalchemy.Table(
    "sync_store_info",
    _METADATA,
    sqlalchemy.Column("format_version", sqlalchemy.Integer, primary_key=True, autoincrement=False),
    sqlalchemy.Column("identity", sqlalchemy.Text, nullable=False),
)
_SCOPES = sqlalchemy.Table(
    "sync_store_scopes",
    _METADATA,
    sqlalchemy.Column("id", sqlalchemy.Integer, primary_key=True),
    sqlalchemy.Column("name", sqlalchemy.LargeBinary, nullable=False, unique=True),
    sqlalchemy.Column("document", sqlalchemy.LargeBinary, nullable=False),
)


def open_sync_store(location: str, *, read_only: bool = False) -> SyncStore:
    """Open the store that the `sync_store` setting names, and create it if it does not exist.

    Args:
        location: A SQLite path, or a SQLite or PostgreSQL URL.
        read_only: Whether to create, change and lock nothing. A store that does not exist is then empty.

    Raises:
        ConfigError: If `location` is not a supported URL.
        SyncStoreError: If the store is inaccessible, corrupt, of another application or of a newer format.
    """
    database = _open_database(location, read_only=read_only)
    try:
        return SyncStore(database)
    except BaseException:
        database.close()
        raise


class SyncStore:
    """An open sync store, which threads can share. Each method raises `SyncStoreError` if the database fails.

    Attributes:
        database: The connection.
        identity: A random string that is assigned at creation. It is empty if the store does not exist.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        self._lock_releases: dict[bytes, ReleaseLock] = {}
        self._table_names = set(database.list_tables())
        self.identity = self._read_identity()
        if not database.is_read_only:
            database.prepare_for_writes()
            self._initialize()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def transaction(self) -> AbstractContextManager[None]:
        """Commit the writes of a block atomically and durably.

        The block excludes other threads and, on SQLite, other processes' writes. It must never wait for a request,
        a pipe or an `await`.
        """
        return self.database.transaction()

    def open_scope(self, command: str, stream: str, qualifier: str = "", *, lock: bool = True) -> Scope:
        """Return a scope, after creating and locking it unless the store is read-only.

        Args:
            command: `tap` or `target`.
            stream: The stream's name.
            qualifier: Distinguishes scopes of one stream, such as shards.
            lock: False to only read a scope that another process may be writing. It is then not created.

        Raises:
            ScopeLockedError: If the scope is already locked.
        """
        name = encode_key([command, stream, qualifier])
        is_writable = lock and not self.database.is_read_only
        if is_writable:
            self._lock_scope(name, stream)
        scope_id = self._find_scope_id(name)
        if is_writable and scope_id == _ABSENT_SCOPE_ID:
            with self.transaction():
                self.database.execute(_SCOPES.insert().values(name=name, document=b"{}"))
            scope_id = self._find_scope_id(name)
        return Scope(self, name, scope_id)

    def list_scopes(self, command: str) -> list[tuple[str, str]]:
        """Return the stream and the qualifier of each scope of `command`, in the order of their creation."""
        if not self.identity:
            return []
        rows = self.database.fetch_rows(sqlalchemy.select(_SCOPES.c.name).order_by(_SCOPES.c.id))
        names = [decode_key(name) for (name,) in rows]
        return [(stream, qualifier) for scope_command, stream, qualifier in names if scope_command == command]

    def ensure_table(self, table: EntryTable) -> bool:
        """Create `table` unless the store is read-only, and return whether it exists."""
        if table.name not in self._table_names and not self.database.is_read_only:
            with self.transaction():
                self.database.lock_schema()
                if table.name not in self.database.list_tables():
                    table.create(self.database)
            self._table_names.add(table.name)
        return table.name in self._table_names

    def unlock_scope(self, name: bytes) -> None:
        """Release the lock of the scope with this encoded name, if this store holds it."""
        if release_lock := self._lock_releases.pop(name, None):
            release_lock()

    def unlock_all_scopes(self) -> None:
        """Release all locks that this store holds."""
        for name in list(self._lock_releases):
            self.unlock_scope(name)

    def close(self) -> None:
        """Release all locks and close the connection."""
        self.unlock_all_scopes()
        self.database.close()

    def _read_identity(self) -> str:
        """Validate the format version and return the identity, or "" if the store has not been created."""
        location = self.database.location
        if _INFO.name not in self._table_names:
            # A PostgreSQL schema may be shared with other applications, but a file may not.
            is_file = isinstance(self.database, SqliteDatabase)
            other_names = sorted(name for name in self._table_names if is_file or name.startswith(_TABLE_PREFIX))
            if other_names:
                problem = f"the database is not a sync store: it has a table `{other_names[0]}` but no `{_INFO.name}`."
                raise SyncStoreError(location, f"{problem} Set `sync_store` to a new file or schema.")
            return ""

        versions = self.database.fetch_rows(sqlalchemy.select(_INFO.c.format_version))
        if len(versions) != 1:
            problem = f"the store is corrupt: `{_INFO.name}` has {len(versions)} rows. Restore it from a backup."
            raise SyncStoreError(location, problem)
        [(version,)] = versions
        if version != FORMAT_VERSION:
            problem = f"the store has format version {version}, from a newer release than this one ({FORMAT_VERSION})."
            raise SyncStoreError(location, f"{problem} Upgrade singer-rest.")
        if _SCOPES.name not in self._table_names:
            problem = f"the store is corrupt: it has no table `{_SCOPES.name}`. Restore it from a backup."
            raise SyncStoreError(location, problem)
        [(identity,)] = self.database.fetch_rows(sqlalchemy.select(_INFO.c.identity))
        return str(identity)

    def _initialize(self) -> None:
        """Create the store unless another process has, and fail now if it cannot be written."""
        with self.transaction():
            self.database.lock_schema()
            self._table_names = set(self.database.list_tables())
            self.identity = self._read_identity()
            if self.identity:
                self.database.execute(_INFO.update().values(identity=self.identity))
                return
            self.identity = uuid.uuid4().hex
            for table in _METADATA.sorted_tables:
                self.database.execute(CreateTable(table))
            self.database.execute(_INFO.insert().values(format_version=FORMAT_VERSION, identity=self.identity))

    def _lock_scope(self, name: bytes, stream: str) -> None:
        release_lock = None
        if name not in self._lock_releases:  # PostgreSQL would grant a session its own lock again.
            release_lock = self.database.try_lock(hash_content(decode_key(name)))
        if release_lock is None:
            raise ScopeLockedError(
                self.database.location,
                f"stream '{stream}' is locked by another process. "
                "Wait until that run ends, or give each pipeline its own `sync_store`.",
            )
        self._lock_releases[name] = release_lock

    def _find_scope_id(self, name: bytes) -> int:
        if not self.identity:
            return _ABSENT_SCOPE_ID
        rows = self.database.fetch_rows(sqlalchemy.select(_SCOPES.c.id).where(_SCOPES.c.name == name))
        return int(rows[0][0]) if rows else _ABSENT_SCOPE_ID


class Scope:
    """The metadata document and the entries of one stream of one command."""

    def __init__(self, store: SyncStore, name: bytes, scope_id: int) -> None:
        self.store = store
        self.id = scope_id
        self._name = name

    def load_metadata(self) -> dict[str, Any]:
        """Return the metadata document, which is empty in a new scope."""
        if self.id == _ABSENT_SCOPE_ID:
            return {}
        query = sqlalchemy.select(_SCOPES.c.document).where(_SCOPES.c.id == self.id)
        rows = self.store.database.fetch_rows(query)
        try:
            [(document,)] = rows
            return dict(loads(document))
        except ValueError, TypeError:
            problem = f"the store is corrupt: row {self.id} of `{_SCOPES.name}` is invalid. Restore it from a backup."
            raise SyncStoreError(self.store.database.location, problem) from None

    def save_metadata(self, document: Mapping[str, Any]) -> None:
        """Replace the metadata document."""
        statement = _SCOPES.update().where(_SCOPES.c.id == self.id).values(document=dumps(document))
        with self.store.transaction():
            self.store.database.execute(statement)

    def open_entries(self, table: EntryTable) -> Entries:
        """Return this scope's rows of `table`. Call it outside a transaction, because it may create the table."""
        table_exists = self.store.ensure_table(table)
        return Entries(self.store.database, table, self.id, table_exists=table_exists)

    def unlock(self) -> None:
        """Release the lock before the store is closed."""
        self.store.unlock_scope(self._name)


def _open_database(location: str, *, read_only: bool) -> Database:
    path = location
    if "://" in location:
        try:
            url = parse_database_url(location)
        except RestError as error:
            raise ConfigError(f"sync_store: {error}") from None
        if url.get_backend_name() == "postgresql":
            return PostgresDatabase(url, is_read_only=read_only)
        path = url.database or ""
    return SqliteDatabase(expand_user_path(path, "sync_store"), is_read_only=read_only)
